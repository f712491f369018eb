"""The base of all schedulers, and the one that stops nothing."""

from typing import cast

from steadytune.errors import check_mode, refuses_unknown_arguments
from steadytune.experiment.records import Mode
from steadytune.experiment.steps import DEFAULT_METRIC
from steadytune.schedulers.policy import Policy, Setting


class TrialScheduler:
    """Decides which trials go on. Pass one as `TuneConfig(scheduler=...)`."""

    _metric: str | None = None
    _mode: str | None = None

    @property
    def metric(self) -> str | None:
        return self._metric

    @property
    def mode(self) -> str | None:
        return self._mode

    def _policy(self, setting: Setting) -> Policy:
        """What decides for this scheduler in one run. The scheduler itself holds only settings."""
        return Policy()


@refuses_unknown_arguments
class FIFOScheduler(TrialScheduler):
    """Runs trials in the order they were made, each to its end."""

    def __init__(self) -> None:
        pass


class Ranking(TrialScheduler):
    """A scheduler that compares trials by a metric, along a time axis."""

    def __init__(self, time_attr: str, metric: str | None, mode: str | None) -> None:
        check_mode("mode", mode)
        if not isinstance(time_attr, str):
            raise TypeError(f"time_attr must be the name of a result's key, not {time_attr!r}.")
        self._time_attr, self._metric, self._mode = time_attr, metric, mode

    def _goal(self, setting: Setting) -> tuple[str, Mode]:
        """The metric and mode to rank by: this scheduler's, or the run's."""
        metric, mode = self._metric or setting.metric, self._mode or setting.mode
        if mode is None:
            raise ValueError(
                f"{type(self).__name__} must know which way is better. "
                f'Set TuneConfig(metric={metric or "..."!r}, mode="min") or mode="max".'
            )
        return metric or DEFAULT_METRIC, cast(Mode, mode)
