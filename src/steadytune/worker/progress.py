"""A trial's counters, which its checkpoints carry on."""

import time
from collections.abc import Mapping
from typing import Any

from steadytune.experiment.steps import Attempt, Step
from steadytune.experiment.values import Encoded, Encoder

_MAX_SECONDS = 1e15  # so that a total stays finite, as the journal needs
# Metrics that a trial may report for each step, and the names of their running sums.
_SUMS = {"timesteps_this_iter": "timesteps_total", "episodes_this_iter": "episodes_total"}


class Progress:
    """Counts and times steps. It starts from the counters and `metrics` of a checkpoint."""

    def __init__(
        self, iteration: int = 0, total: float = 0.0, metrics: Mapping[str, Any] | None = None
    ) -> None:
        self.iteration = iteration
        self.total = total  # seconds, of all steps
        self.took = 0.0  # seconds, of the last step
        self.sums = {key: metrics[key] for key in _SUMS.values() if metrics and key in metrics}
        self._timesteps_before = self.sums.get("timesteps_total", 0)
        self.begin_step()

    def begin_step(self) -> None:
        self._began = time.perf_counter()

    def end_step(self, metrics: dict[str, Any]) -> None:
        """Count a step, and add the running sums to its metrics."""
        given = metrics.get("time_this_iter_s")  # a trial may time its steps itself
        if isinstance(given, (int, float)) and 0 <= given < _MAX_SECONDS:
            self.took = float(given or 0)
        else:
            self.took = round(time.perf_counter() - self._began, 6)
        self.iteration += 1
        self.total = round(self.total + self.took, 6)
        for part, whole in _SUMS.items():
            if isinstance(metrics.get(part), (int, float)):
                self.sums[whole] = self.sums.get(whole, 0) + metrics[part]
        if self.sums:
            if "timesteps_total" in self.sums and "timesteps_total" not in metrics:
                since = self.sums["timesteps_total"] - self._timesteps_before
                metrics["timesteps_since_restore"] = Encoder().encode(since)
            metrics.update(Encoder().encode(self.sums) | metrics)  # the trial's own values win

    def as_step(self, metrics: Encoded, done: bool, attempt: Attempt) -> Step:
        """The step that has just ended, from which a full result can be made."""
        return Step(
            metrics=metrics,
            iteration=self.iteration,
            took=self.took,
            total=self.total,
            time=time.time(),
            done=done,
            attempt=attempt,
        )
