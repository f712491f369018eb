"""A run in a folder that is open for writing."""

import contextlib
from collections.abc import Callable
from typing import Any

from steadytune.checkpoint import Checkpoint, stored_checkpoint
from steadytune.errors import DamagedError
from steadytune.experiment.state import CheckpointState, RunState
from steadytune.storage.journal.folder import FolderJournal
from steadytune.storage.journal.reader import Reader
from steadytune.storage.manifest import restore_executables, restore_folders, verify
from steadytune.storage.run import Run
from steadytune.storage.stores.base import Disk
from steadytune.storage.writer.base import started_together
from steadytune.storage.writer.leftovers import PostponedGarbage
from steadytune.storage.writer.sweep import sweep


class FolderWriter:
    """Implements `RunWriter` for a run on a `Disk`.

    Workers write checkpoints in their final place, so to store one is only to sync it.
    """

    is_remote = False

    def __init__(self, run: Run) -> None:
        assert isinstance(run.store, Disk)
        self.run = run
        self._disk = run.store
        self._journal: FolderJournal | None = None
        # Keys that outlived their deletion, because somebody had a file open on a network disk.
        self._still_open: list[str] = []

    @property
    def journal(self) -> FolderJournal:
        assert self._journal is not None
        return self._journal

    def claim(self, reader: Reader, state: RunState, read_on: Callable[[], object]) -> None:
        # A closed run has no writer to stop, so a resume that is refused leaves it untouched.
        if self._journal is None and state.drivers and not state.closed:
            self._journal = FolderJournal(self._disk, reader, read_on)

    def take_over(
        self, reader: Reader, state: RunState, definition: str, resumes_finished: bool
    ) -> PostponedGarbage | None:
        def expect_no_more() -> None:
            # The run was new or closed when it was read, so any further entry is a rival's.
            if next(reader.entries(), None):
                raise started_together(self._disk)

        if self._journal is None:
            self._journal = FolderJournal(self._disk, reader, expect_no_more)
        return sweep(self.run, state, self._journal.confirm, resumes_finished)

    def local_folder(self, folder: str) -> str:
        return self._disk.locate(folder)

    def checkpoint(self, checkpoint: CheckpointState) -> Checkpoint:
        return stored_checkpoint(self._disk, checkpoint.key, checkpoint.manifest)

    def store_checkpoint(self, checkpoint: CheckpointState, is_inherited: bool) -> None:
        key = checkpoint.key
        manifest = checkpoint.manifest
        if is_inherited:
            verify(self._disk, key, manifest)
        files = [f"{key}/{name}" for name in manifest.files]
        try:
            self._disk.sync(files or [key])  # a checkpoint with no files is just its folder
        except FileNotFoundError:
            raise DamagedError("it was deleted") from None

    def prepare(
        self, folder: str, attempt: int, checkpoint: CheckpointState | None, grant: Any
    ) -> str | None:
        if checkpoint is None:
            return None
        manifest = checkpoint.manifest
        verify(self._disk, checkpoint.key, manifest)
        path = self._disk.locate(checkpoint.key)
        # An experiment that was copied through a bucket has lost its empty folders and the
        # executable bits of its files.
        if not manifest.files or manifest.folders:
            restore_folders(path, manifest)
        restore_executables(path, manifest)
        return path

    def discard(self, keys: list[str]) -> None:
        """Does nothing, because a run in a folder has no local copies."""

    def delete(self, keys: list[str]) -> None:
        keys = [*self._still_open, *keys]
        self._disk.delete(keys)
        self._still_open = [key for key in keys if self._disk.exists(key)]

    def leave(self) -> None:
        """Close the journal, and try once more to delete what somebody had open."""
        if self._journal:
            self._journal.close()
        with contextlib.suppress(OSError):
            self.delete([])
