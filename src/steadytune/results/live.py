"""A run as a reader sees it now: its records, and what its driver's fate makes of them."""

import os
from typing import Any

from steadytune.experiment import records as r
from steadytune.experiment.records import Status
from steadytune.experiment.state import RunState, TrialState, fold
from steadytune.results.liveness import Phase, phase_of
from steadytune.storage.run import Run
from steadytune.storage.stores.base import Disk

INTERRUPTED = "INTERRUPTED"


class LiveRun:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.state = RunState()
        self.started_at = self._opened_at = 0.0
        self._reader = run.reader()
        self._sizes: dict[str, int] = {}
        self.refresh()

    def observe(self, record: r.Record, state: RunState) -> None:
        if type(record) is r.Opened:
            self._opened_at = state.time
            self.started_at = self.started_at or state.time

    def refresh(self) -> None:
        self._read()
        self.phase = phase_of(self.state, self._opened_at)
        if self.phase is Phase.DEAD:  # it may have closed between the reading and the probe
            self._read()
            self.phase = phase_of(self.state, self._opened_at)

    def _read(self) -> None:
        store = self.run.store
        prefix = self._reader.prefix
        if isinstance(store, Disk):  # whose segments grow, so a reader cannot go on where it was
            keys = [f"{prefix}/{name}" for name in store.children(prefix) if name[-6:] == ".jsonl"]
            sizes = {key: os.path.getsize(store.locate(key)) for key in keys}
            if sizes == self._sizes:
                return
            self._sizes, self._reader, self.state = sizes, self.run.reader(), RunState()
        fold(self._reader.entries(), [self], self.state)

    def standing(self, trial: TrialState) -> tuple[str, str]:
        """A trial's status and the reason for it."""
        if trial.status is Status.RUNNING and self.phase in (Phase.DEAD, Phase.MAY_BE_DEAD):
            if trial.decision:
                return INTERRUPTED, f"it was about to end: {trial.decision.reason}"
            is_sure = self.phase is Phase.DEAD
            return INTERRUPTED, "its driver died" if is_sure else "its driver may be dead"
        return trial.status.value, trial.decision.reason if trial.decision else trial.reason

    def identity(self, trial: TrialState) -> dict[str, Any]:
        """What JSON says of a trial wherever it names one."""
        status, reason = self.standing(trial)
        return {
            "index": trial.index,
            "trial_id": trial.id,
            "name": trial.created.name,
            "path": self.run.store.locate(trial.created.folder),
            "status": status,
            "reason": reason,
            "attempts": trial.attempts,
            "failures": trial.failures,
            "iteration": trial.last.iteration if trial.last else 0,
        }
