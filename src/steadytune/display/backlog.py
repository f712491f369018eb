"""The checkpoints that a run in a bucket has yet to upload."""

from steadytune.display.text import counted, size
from steadytune.experiment import records as r
from steadytune.experiment.state import RunState
from steadytune.storage.run import Run
from steadytune.storage.stores.base import Disk


class Backlog:
    def __init__(self, run: Run, state: RunState) -> None:
        self._state = state
        self._is_shown = not isinstance(run.store, Disk)  # where staged only means not yet synced
        self._to_drain = self._bytes()

    def _bytes(self) -> int:
        return sum(checkpoint.manifest.size for checkpoint in self._state.staged.values())

    def observe(self, record: r.Record) -> None:
        if type(record) is r.Exited and self.is_draining:
            self._to_drain = self._bytes()

    @property
    def is_draining(self) -> bool:
        """Whether uploads are all that the run is doing."""
        return self._is_shown and bool(self._state.staged) and not self._state.running

    def describe(self) -> str:
        """As in `3 checkpoints (96 MB) to upload`, or "" if there is nothing to say."""
        if not (self._is_shown and self._state.staged):
            return ""
        left = self._bytes()
        words = f"{counted(len(self._state.staged), 'checkpoint')} ({size(left)})"
        if not self.is_draining or self._state.closed:
            return f"{words} to upload"
        total = max(self._to_drain, left, 1)
        return f"Uploading: {100 * (total - max(left, 1)) // total}% done, {words} left"
