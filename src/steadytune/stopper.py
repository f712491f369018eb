"""Rules that stop a trial, or the whole run."""

import datetime
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from steadytune.config import seconds
from steadytune.errors import check_mode, check_number, refuses_unknown_arguments
from steadytune.experiment.steps import is_finite, is_nan
from steadytune.experiment.values import flatten

__all__ = [
    "CombinedStopper",
    "ExperimentPlateauStopper",
    "FunctionStopper",
    "MaximumIterationStopper",
    "NoopStopper",
    "Stopper",
    "TimeoutStopper",
    "TrialPlateauStopper",
]


class Stopper:
    """Subclass this, and implement both methods.

    A resume shows a stopper the stored results again, in order, which rebuilds its state.

        class GoodEnough(Stopper):
            def __call__(self, trial_id, result):
                return result["loss"] < 0.01

            def stop_all(self):
                return False

        RunConfig(stop=GoodEnough())
    """

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        """Whether to stop this trial after this result."""
        raise NotImplementedError

    def stop_all(self) -> bool:
        """Whether to stop the run. Unfinished trials are paused, and can be resumed."""
        raise NotImplementedError


class NoopStopper(Stopper):
    """Stops nothing."""

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return False


class FunctionStopper(NoopStopper):
    """Stops a trial when `function(trial_id, result)` is true."""

    def __init__(self, function: Callable[[str, dict[str, Any]], bool]) -> None:
        if not callable(function):
            raise TypeError(f"FunctionStopper takes a function, not {function!r}.")
        self.function = function

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return self.function(trial_id, result)


class CombinedStopper(Stopper):
    """Stops when any of its stoppers does. They are asked in order, until one says so."""

    def __init__(self, *stoppers: Stopper) -> None:
        self.stoppers = stoppers

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return any(stopper(trial_id, result) for stopper in self.stoppers)

    def stop_all(self) -> bool:
        return any(stopper.stop_all() for stopper in self.stoppers)


@refuses_unknown_arguments
class TimeoutStopper(NoopStopper):
    """Stops the run after so much running time, counted over all its resumes."""

    def __init__(self, timeout: float | datetime.timedelta) -> None:
        self.timeout = seconds("timeout", timeout)
        self._began: float | None = None

    def stop_all(self) -> bool:
        # A run makes `timeout` its time budget, and does not call this. Only a user's stopper
        # that wraps this one does.
        self._began = self._began or time.time()
        return time.time() - self._began >= self.timeout


class _Remembering(NoopStopper):
    """A built-in stopper that keeps one immutable value for each trial, its memory of that trial.

    When a trial goes back to a checkpoint, the controller puts back the memory that the stopper had
    then. So results that were rolled back do not count.
    """

    def __init__(self) -> None:
        self._forget()

    def _forget(self) -> None:
        self._trials: dict[str, Any] = {}

    def _put_back(self, trial_id: str, memory: Any) -> None:
        """Set the memory of a trial. None means that the stopper has not seen it."""
        if memory is None:
            self._trials.pop(trial_id, None)
        else:
            self._trials[trial_id] = memory


@refuses_unknown_arguments
class MaximumIterationStopper(_Remembering):
    """Stops a trial at its `max_iter`th result."""

    def __init__(self, max_iter: int) -> None:
        check_number("max_iter", max_iter, least=1)
        super().__init__()
        self._max_iter = max_iter

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        count: int = self._trials.get(trial_id, 0) + 1
        self._trials[trial_id] = count
        return count >= self._max_iter


@refuses_unknown_arguments
class TrialPlateauStopper(_Remembering):
    """Stops a trial whose last `num_results` values deviate by less than `std`.

    It waits for `grace_period` results and, if given, until the metric passes `metric_threshold`.
    A result with NaN counts as one without the metric.
    """

    def __init__(
        self,
        metric: str,
        std: float = 0.01,
        num_results: int = 4,
        grace_period: int = 4,
        metric_threshold: float | None = None,
        mode: str | None = None,
    ) -> None:
        check_number("std", std, least=0)
        check_number("num_results", num_results, least=1, whole=True)
        check_number("grace_period", grace_period, least=0)
        check_mode("mode", mode)
        if metric_threshold is not None and mode is None:
            raise ValueError('metric_threshold needs mode="min" or mode="max".')
        super().__init__()
        self._metric = metric
        self._std = std
        self._threshold = metric_threshold
        self._mode = mode
        self._window = num_results
        self._wait = max(num_results, grace_period)  # how many results it needs at least

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        value = _number(result, self._metric)
        if value is None or is_nan(value):
            return False
        count, recent = self._trials.get(trial_id, (0, ()))
        count += 1
        recent = (*recent, value)[-self._window :]
        self._trials[trial_id] = (count, recent)
        if self._threshold is not None:
            is_worse = value > self._threshold if self._mode == "min" else value < self._threshold
            if is_worse:
                return False
        return count >= self._wait and _deviation(recent) < self._std


@refuses_unknown_arguments
class ExperimentPlateauStopper(_Remembering):
    """Stops the run when its `top` best results deviate by `std` or less.

    With `patience`, that must hold for so many results in a row. Values that are not finite are
    left out.
    """

    def __init__(
        self, metric: str, std: float = 0.001, top: int = 10, mode: str = "min", patience: int = 0
    ) -> None:
        check_number("std", std, above=0)
        check_number("top", top, least=2, whole=True)
        check_number("patience", patience, least=0, whole=True)
        check_mode("mode", mode or "")
        super().__init__()
        self._metric = metric
        self._std = std
        self._size = top
        self._patience = patience
        self._sign = 1 if mode == "max" else -1

    def _forget(self) -> None:
        super()._forget()
        # A score is a value times `_sign`, so that higher is better. A trial's memory is its own
        # best scores, from which the run's can be found again after a rollback.
        self._top: tuple[float, ...] = ()  # the run's best scores
        self._streak = 0  # for how many results in a row there has been a plateau

    def _best(self, *values: float) -> tuple[float, ...]:
        return tuple(sorted(values)[-self._size :])

    def _put_back(self, trial_id: str, memory: Any) -> None:
        if self._trials.get(trial_id) != memory:
            super()._put_back(trial_id, memory)
            scores = [score for top in self._trials.values() for score in top]
            self._top = self._best(*scores)
            self._streak = 0

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        value = _number(result, self._metric)
        if value is not None and is_finite(value):
            score = self._sign * value
            self._trials[trial_id] = self._best(*self._trials.get(trial_id, ()), score)
            self._top = self._best(*self._top, score)
            self._streak = self._streak + 1 if self.has_plateaued() else 0
        return False

    def has_plateaued(self) -> bool:
        """Whether there are `top` results, and the best so many deviate by `std` or less."""
        return len(self._top) == self._size and _deviation(self._top) <= self._std

    def stop_all(self) -> bool:
        return self.has_plateaued() and self._streak >= self._patience


def _number(result: dict[str, Any], metric: str) -> float | None:
    """A metric's value, also by a nested name such as "val/loss", or None if it is no number."""
    value = result[metric] if metric in result else flatten(result).get(metric)
    return value if isinstance(value, int | float) else None


def _deviation(values: Sequence[float]) -> float:
    """The population standard deviation, which is NaN if a value is not finite."""
    mean = sum(values) / len(values)
    return math.sqrt(sum((value - mean) * (value - mean) for value in values) / len(values))
