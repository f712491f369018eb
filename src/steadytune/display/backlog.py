"""The checkpoints that a run in a bucket has yet to upload."""

from steadytune.display.text import counted, size
from steadytune.experiment import records as r
from steadytune.experiment.state import RunState
from steadytune.storage.run import Run
from steadytune.storage.stores.base import Disk


class Backlog:
    """Describes the uploads that remain. Once no trial runs, it also says how far they have got."""

    def __init__(self, run: Run, state: RunState) -> None:
        self._state = state
        # In a folder nothing is uploaded. A staged checkpoint there only waits to be synced.
        self._is_shown = not isinstance(run.store, Disk)
        self._bytes_to_drain = self._staged_bytes()  # what the percentage is of

    def _staged_bytes(self) -> int:
        return sum(checkpoint.manifest.size for checkpoint in self._state.staged.values())

    def observe(self, record: r.Record) -> None:
        if type(record) is r.Exited and self.is_draining:
            self._bytes_to_drain = self._staged_bytes()

    @property
    def is_draining(self) -> bool:
        """Whether uploads are all that the run is doing."""
        return self._is_shown and bool(self._state.staged) and not self._state.running

    def describe(self) -> str:
        """As in `3 checkpoints (96 MB) to upload`, or "" if there is nothing to say."""
        if not (self._is_shown and self._state.staged):
            return ""
        left = self._staged_bytes()
        words = f"{counted(len(self._state.staged), 'checkpoint')} ({size(left)})"
        if not self.is_draining or self._state.closed:
            return f"{words} to upload"
        total = max(self._bytes_to_drain, left, 1)
        done = total - max(left, 1)  # It is not 100% while even an empty checkpoint is left.
        return f"Uploading: {100 * done // total}% done, {words} left"
