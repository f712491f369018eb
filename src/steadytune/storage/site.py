"""A run that is open for writing: its journal, and where its checkpoints are."""

import contextlib
import os
import re
import socket
from collections.abc import Iterator
from typing import Protocol

from steadytune.checkpoint import Checkpoint, stored_checkpoint
from steadytune.errors import DamagedError
from steadytune.experiment.state import CheckpointState, RunState
from steadytune.experiment.transitions import FINISHED
from steadytune.storage.journal import DiskJournal, Journal, Reader
from steadytune.storage.manifest import CHECKPOINT_NAME, verify
from steadytune.storage.run import LOCK, PICKLES, Run
from steadytune.storage.store import Disk, Store


class Site(Protocol):
    """All but `local_folder` and `checkpoint` may be slow, and are called on the driver's lanes."""

    run: Run
    journal: Journal

    def take_over(self, read: Reader) -> None:
        """Open the journal for writing, at the end of what `read` has read."""

    def local_folder(self, folder: str) -> str:
        """The path on this machine of a trial's folder."""

    def checkpoint(self, checkpoint: CheckpointState) -> Checkpoint:
        """A checkpoint as users see it, whether it is staged or stored."""

    def store_checkpoint(self, checkpoint: CheckpointState, is_inherited: bool) -> None:
        """Make a staged checkpoint durable, or raise `DamagedError`."""

    def fetch(self, checkpoint: CheckpointState) -> str:
        """The path of a verified local copy of a stored checkpoint, or raise `DamagedError`."""

    def delete(self, keys: list[str]) -> None: ...


@contextlib.contextmanager
def sole_writer(store: Store) -> Iterator[None]:
    """Hold an experiment, which is made if need be."""
    assert isinstance(store, Disk)
    with store.lock(LOCK, f"host {socket.gethostname()}, pid {os.getpid()}"):
        yield


class DiskSite:
    """Workers write checkpoints in their final place, so storing one is syncing it."""

    journal: Journal

    def __init__(self, run: Run) -> None:
        assert isinstance(run.store, Disk)
        self.run = run
        self._disk = run.store

    def take_over(self, read: Reader) -> None:
        self.journal = DiskJournal(self._disk, read)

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

    def fetch(self, checkpoint: CheckpointState) -> str:
        verify(self._disk, checkpoint.key, checkpoint.manifest)
        return self._disk.locate(checkpoint.key)

    def delete(self, keys: list[str]) -> None:
        self._disk.delete(keys)


def leftovers(run: Run, state: RunState) -> list[str]:
    """What drivers that died left in the run's own folders, and no record accounts for."""
    if 0 < state.tidy == state.drivers:
        return []
    store = run.store
    keys = [
        key
        for trial in state.trials.values()
        if trial.driver > state.tidy or trial.status not in FINISHED
        for name in store.children(trial.created.folder)
        if CHECKPOINT_NAME.fullmatch(name)
        and (key := f"{trial.created.folder}/{name}") not in state.checkpoints
    ]
    # After a power cut, the journal may lack the last trials that were made.
    known = {trial.created.folder for trial in state.trials.values()}
    default_name = re.compile(rf"\w+_{re.escape(state.opened.run_id)}_\d{{5,}}")
    keys += [
        name for name in store.children("") if name not in known and default_name.fullmatch(name)
    ]
    current = {state.opened.definition, *(snapshot.key for snapshot in state.snapshots.values())}
    pickles = [run.pickle_key(name) for name in store.children(run.key(PICKLES))]
    return keys + [key for key in pickles if key not in current]
