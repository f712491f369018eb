"""A run that is open for writing: its journal, and where its checkpoints are."""

import contextlib
from collections.abc import Callable
from typing import Any, Protocol

from steadytune.checkpoint import Checkpoint, stored_checkpoint
from steadytune.errors import DamagedError, StorageError
from steadytune.experiment.state import CheckpointState, RunState
from steadytune.storage.journal.folder import FolderJournal
from steadytune.storage.journal.reader import Journal, Reader
from steadytune.storage.manifest import restore_executables, restore_folders, verify
from steadytune.storage.run import Run
from steadytune.storage.stores.base import Disk, Store
from steadytune.storage.writer.sweep import sweep

FETCHED = ".fetched-"  # in a trial's local folder: an attempt's copy of what it started from


class RunWriter(Protocol):
    """All but `local_folder` and `checkpoint` may be slow, so the driver calls them on lanes."""

    run: Run
    is_remote: bool  # whether local folders are elsewhere than the run

    @property
    def journal(self) -> Journal: ...

    def claim(self, read: Reader, state: RunState, read_on: Callable[[], object]) -> None:
        """Make sure that nothing more is added to `read`. `read_on` folds what was."""

    def take_over(self, read: Reader, state: RunState, definition: str) -> None:
        """Open the journal for writing, and sweep what earlier drivers left half done.

        `definition` is the key that this driver's `Opened` will name, which no other's does.
        """

    def local_folder(self, folder: str) -> str:
        """The path on this machine of a trial's folder."""

    def checkpoint(self, checkpoint: CheckpointState) -> Checkpoint:
        """A checkpoint as users see it, whether it is staged or stored."""

    def store_checkpoint(self, checkpoint: CheckpointState, is_inherited: bool) -> None:
        """Make a staged checkpoint durable, or raise `DamagedError`."""

    def prepare(
        self, folder: str, attempt: int, checkpoint: CheckpointState | None, grant: Any
    ) -> str | None:
        """Get ready for an attempt. Returns its checkpoint's verified local folder, if it has one.

        Raises `DamagedError` if that checkpoint is not whole.
        """

    def discard(self, keys: list[str]) -> None:
        """Remove local copies, which no record counts on."""

    def delete(self, keys: list[str]) -> None: ...


class FolderWriter:
    """Workers write checkpoints in their final place, so storing one is syncing it."""

    is_remote = False

    def __init__(self, run: Run) -> None:
        assert isinstance(run.store, Disk)
        self.run = run
        self._disk = run.store
        self._journal: FolderJournal | None = None
        self._still_open: list[str] = []  # deleted, but for files that somebody had open

    @property
    def journal(self) -> FolderJournal:
        assert self._journal is not None
        return self._journal

    def claim(self, read: Reader, state: RunState, read_on: Callable[[], object]) -> None:
        # A closed run has no writer to stop, so a resume that is refused leaves it untouched.
        if self._journal is None and state.drivers and not state.closed:
            self._journal = FolderJournal(self._disk, read, read_on)

    def take_over(self, read: Reader, state: RunState, definition: str) -> None:
        def expect_no_more() -> None:
            if next(read.entries(), None):
                raise started_together(self._disk)

        if self._journal is None:
            self._journal = FolderJournal(self._disk, read, expect_no_more)
        sweep(self.run, state, self._journal.confirm)

    def local_folder(self, folder: str) -> str:
        return self._disk.locate(folder)

    def checkpoint(self, checkpoint: CheckpointState) -> Checkpoint:
        return stored_checkpoint(self._disk, checkpoint.key, checkpoint.manifest)

    def store_checkpoint(self, checkpoint: CheckpointState, is_inherited: bool) -> None:
        key = checkpoint.key
        manifest = checkpoint.manifest
        if is_inherited:
            verify(self._disk, key, manifest)
        try:
            self._disk.sync([f"{key}/{name}" for name in manifest.files] or [key])
        except FileNotFoundError:
            raise DamagedError("it was deleted") from None

    def prepare(
        self, folder: str, attempt: int, checkpoint: CheckpointState | None, grant: Any
    ) -> str | None:
        if checkpoint is None:
            return None
        verify(self._disk, checkpoint.key, checkpoint.manifest)
        folder = self._disk.locate(checkpoint.key)
        if not checkpoint.manifest.files or checkpoint.manifest.folders:
            restore_folders(folder, checkpoint.manifest)
        restore_executables(folder, checkpoint.manifest)  # which a copy through a bucket drops
        return folder

    def discard(self, keys: list[str]) -> None:
        """There are no copies."""

    def delete(self, keys: list[str]) -> None:
        keys = [*self._still_open, *keys]
        self._disk.delete(keys)
        self._still_open = list(filter(self._disk.exists, keys))

    def leave(self) -> None:
        """Close the journal, and try once more to delete what somebody had open."""
        if self._journal:
            self._journal.close()
        with contextlib.suppress(OSError):
            self.delete([])


def started_together(store: Store) -> StorageError:
    return StorageError(
        f"Another driver started {store.locate()} at the same moment, and both have stopped. "
        "Start one of them again, with RunConfig(resume=True)."
    )
