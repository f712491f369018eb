"""`Trial.metric_analysis`: running statistics of each numeric metric. Means leave NaN out."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from steadytune.experiment.steps import is_nan
from steadytune.experiment.values import flatten


class _Series(NamedTuple):
    """One metric so far. Only `recent` includes NaN."""

    numbers: int = 0  # how many values there have been
    total: float = 0.0
    low: float = math.nan
    high: float = math.nan
    recent: tuple[float, ...] = ()  # the last ten values

    def plus(self, value: float) -> "_Series":
        recent = (*self.recent[-9:], value)
        if is_nan(value):
            return self._replace(recent=recent)
        return _Series(
            numbers=self.numbers + 1,
            total=self.total + _as_float(value),
            low=min(self.low, value) if self.numbers else value,
            high=max(self.high, value) if self.numbers else value,
            recent=recent,
        )


class Analysis:
    """Takes a trial's results in order, and holds none of them."""

    def __init__(self) -> None:
        self.rows = 0
        self._metrics: dict[str, _Series] = {}

    def add(self, result: dict[str, Any]) -> None:
        """Count the next result. This removes "config" from the dict that it is given."""
        self.rows += 1
        del result["config"]
        for name, value in flatten(result).items():
            if isinstance(value, (int, float)):
                self._metrics[name] = self._metrics.get(name, _Series()).plus(value)

    def copy(self) -> Self:
        other = type(self)()
        other.rows = self.rows
        other._metrics = self._metrics.copy()
        return other

    def summary(self) -> dict[str, dict[str, float]]:
        return {
            name: {
                "max": series.high,
                "min": series.low,
                "avg": series.total / series.numbers if series.numbers else math.nan,
                "last": series.recent[-1],
                "last-5-avg": mean(series.recent[-5:]),
                "last-10-avg": mean(series.recent),
            }
            for name, series in self._metrics.items()
        }


def mean(values: Iterable[float]) -> float:
    """The mean of those that are not NaN, or NaN if there are none."""
    numbers = [_as_float(value) for value in values if not is_nan(value)]
    return sum(numbers) / len(numbers) if numbers else math.nan


def _as_float(value: float) -> float:
    """Like `float`, but an int that is too large becomes infinite."""
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf
