"""The interface behind which a run in a folder and a run in a bucket look alike to the driver."""

from collections.abc import Callable
from typing import Any, Protocol

from steadytune.checkpoint import Checkpoint
from steadytune.errors import StorageError
from steadytune.experiment.state import CheckpointState, RunState
from steadytune.storage.journal.base import Journal
from steadytune.storage.journal.reader import Reader
from steadytune.storage.run import Run
from steadytune.storage.stores.base import Store
from steadytune.storage.writer.leftovers import PostponedGarbage


class RunWriter(Protocol):
    """A run that is open for writing: its journal, and the places of its checkpoints.

    A driver reads the journal, calls `claim`, checks that it can go on with the run, and calls
    `take_over`. After that, all methods but `local_folder` and `checkpoint` may be slow, so the
    driver calls them on lanes.
    """

    run: Run
    is_remote: bool  # whether trials write to local folders that are not part of the run's store

    @property
    def journal(self) -> Journal:
        """The journal's writing end. It is open by the time that `take_over` returns."""

    def claim(self, reader: Reader, state: RunState, read_on: Callable[[], object]) -> None:
        """Stop any earlier driver from adding to the journal.

        `state` is the fold of what `reader` has read. `read_on` folds any later entries into it.
        """

    def take_over(
        self, reader: Reader, state: RunState, definition: str, resumes_finished: bool
    ) -> PostponedGarbage | None:
        """Open the journal for writing, and sweep what earlier drivers left half done.

        `definition` is the key that this driver's `Opened` record will name. No other driver uses
        the same key, so it also identifies this driver. `sweep` explains the last argument, and
        what is returned.
        """

    def local_folder(self, folder: str) -> str:
        """The path on this machine of a trial's folder."""

    def checkpoint(self, checkpoint: CheckpointState) -> Checkpoint:
        """A checkpoint as users see it, whether it is staged or stored."""

    def store_checkpoint(self, checkpoint: CheckpointState, is_inherited: bool) -> None:
        """Make a staged checkpoint durable, or raise `DamagedError`.

        `is_inherited` says that it was staged under an earlier driver, so it is verified first.
        """

    def prepare(
        self, folder: str, attempt: int, checkpoint: CheckpointState | None, grant: Any
    ) -> str | None:
        """Get ready for an attempt. Returns its checkpoint's verified local folder, if it has one.

        Raises `DamagedError` if that checkpoint is not whole.
        """

    def discard(self, keys: list[str]) -> None:
        """Remove the local copies of these keys. What is in the run's store stays."""

    def delete(self, keys: list[str]) -> None:
        """Remove these keys from the run's store."""


def started_together(store: Store) -> StorageError:
    """The error of a driver that finds a rival's entries while it opens the run."""
    return StorageError(
        f"Another driver started {store.locate()} at the same moment, and both have stopped. "
        "Start one of them again, with RunConfig(resume=True)."
    )
