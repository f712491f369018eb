"""A run that is open for writing: its journal, and where its checkpoints are."""

import re
from collections.abc import Callable
from typing import Any, Protocol

from steadytune.checkpoint import Checkpoint, stored_checkpoint
from steadytune.errors import DamagedError
from steadytune.experiment.state import CheckpointState, RunState
from steadytune.experiment.transitions import FINISHED
from steadytune.storage.journal import DiskJournal, Journal, Reader
from steadytune.storage.manifest import CHECKPOINT_NAME, restore_folders, verify
from steadytune.storage.parallel import ordered_map
from steadytune.storage.run import PICKLES, Run
from steadytune.storage.store import Disk

FETCHED = ".fetched-"  # in a trial's local folder: an attempt's copy of what it started from


class Site(Protocol):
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


class DiskSite:
    """Workers write checkpoints in their final place, so storing one is syncing it."""

    is_remote = False
    journal: Journal

    def __init__(self, run: Run) -> None:
        assert isinstance(run.store, Disk)
        self.run = run
        self._disk = run.store

    def claim(self, read: Reader, state: RunState, read_on: Callable[[], object]) -> None:
        """The lock has seen to that."""

    def take_over(self, read: Reader, state: RunState, definition: str) -> None:
        self.journal = DiskJournal(self._disk, read)  # which makes all that was read durable
        self.delete(leftovers(self.run, state))

    def local_folder(self, folder: str) -> str:
        return self._disk.locate(folder)

    def checkpoint(self, checkpoint: CheckpointState) -> Checkpoint:
        return stored_checkpoint(self._disk, checkpoint.key, checkpoint.manifest)

    def store_checkpoint(self, checkpoint: CheckpointState, is_inherited: bool) -> None:
        key, manifest = checkpoint.key, checkpoint.manifest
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
        return folder

    def discard(self, keys: list[str]) -> None:
        """There are no copies."""

    def delete(self, keys: list[str]) -> None:
        self._disk.delete(keys)


def leftovers(run: Run, state: RunState) -> list[str]:
    """What drivers that died left in the run's own folders, and no record accounts for."""
    store = run.store
    current = {state.opened.definition, *(snapshot.key for snapshot in state.snapshots.values())}
    pickles = map(run.pickle_key, store.children(run.key(PICKLES)))
    keys = [key for key in pickles if key not in current]
    if state.tidy == state.drivers and not state.unswept:
        return keys
    folders = [
        trial.created.folder
        for trial in state.trials.values()
        if trial.driver > state.tidy or trial.status not in FINISHED or trial.id in state.unswept
    ]
    names = (map if isinstance(store, Disk) else ordered_map)(store.children, folders)
    for folder, inside in zip(folders, names, strict=True):
        found = (f"{folder}/{name}" for name in inside if CHECKPOINT_NAME.fullmatch(name))
        keys += [key for key in found if key not in state.checkpoints]
    # After a power cut, the journal may lack the last trials that were made.
    unborn = re.compile(
        re.escape(f"{folder_stem(state.opened.trainable)}_{state.opened.run_id}_") + r"(\d{5,})"
    )
    matches = map(unborn.fullmatch, store.children(""))
    return keys + [name[0] for name in matches if name and int(name[1]) >= len(state.trials)]


def folder_stem(trainable: str) -> str:
    """What the folders of this trainable's trials are named after."""
    return re.sub(r"\W", "", trainable, flags=re.ASCII)[:32] or "trial"
