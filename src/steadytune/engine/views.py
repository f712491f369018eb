"""The `Trial` objects that users' hooks get. Each trial has one, for as long as the driver runs."""

from collections import deque
from typing import Any

from steadytune.checkpoint import Checkpoint
from steadytune.experiment.objects import Objects
from steadytune.experiment.state import CheckpointState, RunState, TrialState
from steadytune.experiment.trial import Trial
from steadytune.experiment.values import flatten
from steadytune.resources import PlacementGroupFactory, as_factory
from steadytune.storage.exports import Exports
from steadytune.storage.site import Site


class Views:
    """Implements `Surroundings`."""

    def __init__(
        self, state: RunState, trainable_name: str, objects: Objects, site: Site, exports: Exports
    ) -> None:
        self.state = state
        self.trainable_name = trainable_name
        self.decode = objects.decode
        self._site, self._exports = site, exports
        self._by_id: dict[str, Trial] = {}
        self._all: list[Trial] = []
        self._analyses: dict[str, _Analysis] = {}

    def of(self, trial_id: str) -> Trial:
        if trial_id not in self._by_id:
            self._by_id[trial_id] = Trial(self.state.trials[trial_id], self)
        return self._by_id[trial_id]

    def all(self) -> list[Trial]:
        if missing := len(self.state.trials) - len(self._all):
            newest = zip(range(missing), reversed(self.state.trials), strict=False)
            self._all += reversed([self.of(trial_id) for _, trial_id in newest])
        return self._all

    def path(self, trial: TrialState) -> str:
        return self._site.run.store.locate(trial.created.folder)

    def local_path(self, trial: TrialState) -> str:
        return self._site.local_folder(trial.created.folder)

    def checkpoint(self, checkpoint: CheckpointState) -> Checkpoint:
        return self._site.checkpoint(checkpoint)

    def resources(self, trial: TrialState) -> PlacementGroupFactory:
        return as_factory(trial.resources)

    def metric_analysis(self, trial: TrialState) -> dict[str, dict[str, float]]:
        # The driver holds no history, so this reads on in the trial's exported results.
        analysis = self._analyses.get(trial.id)
        if analysis is None or analysis.attempts != trial.attempts or analysis.rows > trial.length:
            analysis = self._analyses[trial.id] = _Analysis(trial.attempts)
        if analysis.rows < trial.length:
            rows, analysis.offset = self._exports.read(trial.created.folder, analysis.offset)
            for row in rows:
                analysis.add(row)
        return analysis.summary()


class _Analysis:
    def __init__(self, attempts: int) -> None:
        self.attempts = attempts
        self.rows = self.offset = 0
        self._metrics: dict[str, tuple[int, float, float, float, deque[float]]] = {}

    def add(self, result: dict[str, Any]) -> None:
        self.rows += 1
        del result["config"]
        for name, value in flatten(result).items():
            if isinstance(value, int | float):
                count, total, low, high, recent = self._metrics.get(
                    name, (0, 0.0, value, value, deque(maxlen=10))
                )
                recent.append(value)
                low, high = (min(low, value), max(high, value)) if low == low else (value, value)
                self._metrics[name] = count + 1, total + value, low, high, recent

    def summary(self) -> dict[str, dict[str, float]]:
        return {
            name: {
                "max": high,
                "min": low,
                "avg": total / count,
                "last": recent[-1],
                "last-5-avg": sum(list(recent)[-5:]) / min(count, 5),
                "last-10-avg": sum(recent) / len(recent),
            }
            for name, (count, total, low, high, recent) in self._metrics.items()
        }
