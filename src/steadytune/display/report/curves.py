"""Every number that the trials have reported, in arrays: 12 bytes each, and 16 for a result."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from steadytune.experiment.lineage import Ancestry
from steadytune.experiment.metric_stats import mean
from steadytune.experiment.state import TrialState
from steadytune.experiment.steps import AUTO_KEYS, Attempt, Step
from steadytune.experiment.values import decode, flatten


class Series:
    """One metric of one trial. A result may lack it, so each value has its result's position."""

    __slots__ = ("positions", "values")

    def __init__(self) -> None:
        self.positions = array("I")
        self.values = array("d")


class History:
    """One trial's results, without those that a retry withdrew."""

    def __init__(self) -> None:
        self.iterations = array("d")
        self.totals = array("d")  # the seconds of training up to each result
        self.series: dict[str, Series] = {}  # by the metric's flat name
        self.attempts: list[Attempt] = []  # those that have results
        self.starts: list[int] = []  # the position of the first result of each of them

    def cut(self, length: int) -> None:
        """Keep only the first `length` results."""
        del self.iterations[length:]
        del self.totals[length:]
        for series in self.series.values():
            kept = bisect_left(series.positions, length)
            del series.positions[kept:]
            del series.values[kept:]
        kept = bisect_left(self.starts, length)
        del self.starts[kept:]
        del self.attempts[kept:]

    def positions_of(self, attempt: Attempt) -> range:
        """Where the results of one attempt lie."""
        place = bisect_left(self.attempts, attempt.number, key=lambda each: each.number)
        if place == len(self.attempts) or self.attempts[place].number != attempt.number:
            return range(0)
        is_last = place + 1 == len(self.starts)
        return range(self.starts[place], len(self.totals) if is_last else self.starts[place + 1])

    def last_values(self) -> dict[str, float]:
        return {name: series.values[-1] for name, series in self.series.items() if series.values}


class Stretch(NamedTuple):
    """Results in a row that one trial reported under one config."""

    attempt: Attempt  # the first that they come from
    positions: range  # in that trial's history


class Curves:
    """The histories of all trials."""

    def __init__(self) -> None:
        self.histories: defaultdict[str, History] = defaultdict(History)
        self.names: dict[str, None] = {}  # of the metrics, in the order that they first came in
        self.results = 0
        self.ancestry = Ancestry()

    def add(self, trial_id: str, step: Step) -> None:
        """Append a result. This runs for each one in the journal, so the usual case is inlined."""
        history = self.histories[trial_id]
        position = len(history.totals)
        self.results += 1
        history.iterations.append(step.iteration)
        history.totals.append(step.total)
        if not history.attempts or history.attempts[-1] is not step.attempt:
            history.attempts.append(step.attempt)
            history.starts.append(position)
        for name, value in step.metrics.items():
            series = history.series.get(name)
            if series and type(value) is float:
                series.positions.append(position)
                series.values.append(value)
            else:
                self._add_any(history, position, name, value)

    def _add_any(self, history: History, position: int, key: str, encoded: Any) -> None:
        """Append the numbers in a reported value, which may be nested or hold none."""
        for name, value in flatten({key: decode(encoded)}).items():
            if not isinstance(value, int | float) or name in AUTO_KEYS:
                continue
            if name not in history.series:
                history.series[name] = Series()
                self.names[name] = None
            history.series[name].positions.append(position)
            # `mean` of one value makes it a float, even an int that is too large for one.
            history.series[name].values.append(mean([value]))

    def revise(self, trial: TrialState) -> None:
        """Follow an amendment or a rewind, after which the history ends with the trial's `last`."""
        history = self.histories[trial.id]
        self.results -= len(history.totals)
        history.cut(max(trial.length - 1, 0))
        self.results += len(history.totals)
        if trial.last:
            self.add(trial.id, trial.last)

    def stretches(self, trial: TrialState, *, inherited: bool) -> list[Stretch]:
        """What a trial reported itself, or if `inherited`, the results that led to its weights.

        The two differ for a clone, which drops its own past and takes over its donor's.
        """
        history = self.histories[trial.id]
        if not trial.clones:
            return [Stretch(each, range(len(history.totals))) for each in history.attempts[:1]]
        if inherited:
            return _joined(self._inherited(trial))
        return _joined(Stretch(each, history.positions_of(each)) for each in history.attempts)

    def _inherited(self, trial: TrialState) -> Iterator[Stretch]:
        attempts = self.ancestry.attempts(trial)
        # What an attempt reported after the checkpoint that the next one started from is left out.
        limits = [*(heir.iteration for heir in attempts[1:]), math.inf]
        for attempt, limit in zip(attempts, limits, strict=False):
            history = self.histories[attempt.trial]
            own = history.positions_of(attempt)
            stop = bisect_right(history.iterations, limit, own.start, own.stop)
            if stop > own.start:
                yield Stretch(attempt, range(own.start, stop))

    def points(
        self, stretch: Stretch, metric: str, stride: int
    ) -> Iterator[tuple[float, float, float]]:
        """The iteration, seconds and value of every `stride`th result, and of the last."""
        history = self.histories[stretch.attempt.trial]
        series = _series_of(history, metric)
        start = bisect_left(series.positions, stretch.positions.start)
        stop = bisect_left(series.positions, stretch.positions.stop)
        if stop == start:
            return
        for place in (*range(start, stop - 1, stride), stop - 1):
            position = series.positions[place]
            yield history.iterations[position], history.totals[position], series.values[place]

    def count(self, stretch: Stretch, metric: str) -> int:
        """How many of the stretch's results have the metric."""
        positions = _series_of(self.histories[stretch.attempt.trial], metric).positions
        start = bisect_left(positions, stretch.positions.start)
        return bisect_left(positions, stretch.positions.stop) - start


def _series_of(history: History, metric: str) -> Series:
    if metric in history.series:
        return history.series[metric]
    series = Series()
    # A run may rank by one of these, which no trainable reports.
    automatic = {"training_iteration": history.iterations, "time_total_s": history.totals}
    if metric in automatic:
        series.values = automatic[metric]
        series.positions.extend(range(len(series.values)))
    return series


def _joined(stretches: Iterator[Stretch]) -> list[Stretch]:
    """Make one of the stretches that only a pause or a retry lies between."""
    joined: list[Stretch] = []
    for stretch in stretches:
        if joined and _continues(joined[-1], stretch):
            attempt, earlier = joined.pop()
            stretch = Stretch(attempt, range(earlier.start, stretch.positions.stop))
        joined.append(stretch)
    return joined


def _continues(earlier: Stretch, later: Stretch) -> bool:
    return (
        earlier.attempt.trial == later.attempt.trial
        and earlier.positions.stop == later.positions.start
        and earlier.attempt.config == later.attempt.config
    )
