"""Asynchronous successive halving (Li et al. 2020), in the form that only stops trials."""

import bisect
import math
import random
from collections import defaultdict
from typing import NamedTuple

from steadytune.errors import check_number, refuses_unknown_arguments
from steadytune.experiment import records as r
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.schedulers.policy import (
    CONTINUE,
    SAME_TIME,
    ControllerView,
    Decision,
    Policy,
    PolicyContext,
    Stop,
    out_of_reach,
)
from steadytune.schedulers.trial_scheduler import Ranking


@refuses_unknown_arguments
class AsyncHyperBandScheduler(Ranking):
    """Stops a trial at a rung unless it is in the best `1 / reduction_factor` seen there so far.

    Rungs lie at `grace_period * reduction_factor**k`, and trials end at `max_t`.

        ASHAScheduler(max_t=27, grace_period=1, reduction_factor=3)
    """

    def __init__(
        self,
        time_attr: str = "training_iteration",
        metric: str | None = None,
        mode: str | None = None,
        max_t: float = 100,
        grace_period: float = 1,
        reduction_factor: float = 4,
        brackets: int = 1,
        stop_last_trials: bool = True,
    ) -> None:
        super().__init__(time_attr, metric, mode)
        check_number("max_t", max_t, above=0, most=2**63)
        check_number("grace_period", grace_period, above=0, most=max_t)
        check_number("reduction_factor", reduction_factor, least=1.01)
        check_number("brackets", brackets, least=1, most=100, whole=True)
        self._max_t = max_t
        self._grace_period = grace_period
        self._factor = reduction_factor
        self._brackets = brackets
        self._stop_last_trials = stop_last_trials

    def _make_policy(self, setting: PolicyContext) -> Policy:
        return _Halving(self, setting)


ASHAScheduler = AsyncHyperBandScheduler


class _Arrival(NamedTuple):
    """A trial's result at a rung."""

    rung: int
    lateness: int  # how many factors of `SAME_TIME` it came after the rung
    score: float


class _Rung:
    """The scores at one rung, so kept that none is compared with those of longer training."""

    def __init__(self) -> None:
        self._until: dict[int, list[float]] = {}  # by lateness: all that are no later, sorted

    def scores_until(self, lateness: int) -> list[float]:
        nearest = max((known for known in self._until if known <= lateness), default=None)
        return [] if nearest is None else self._until[nearest]

    def add(self, arrival: _Arrival) -> None:
        if arrival.lateness not in self._until:
            self._until[arrival.lateness] = list(self.scores_until(arrival.lateness))
        for scores in self._holding(arrival):
            bisect.insort(scores, arrival.score)

    def remove(self, arrival: _Arrival) -> None:
        for scores in self._holding(arrival):
            scores.remove(arrival.score)

    def _holding(self, arrival: _Arrival) -> list[list[float]]:
        if math.isnan(arrival.score):
            return []
        return [scores for until, scores in self._until.items() if until >= arrival.lateness]


class _Halving(Policy):
    def __init__(self, scheduler: AsyncHyperBandScheduler, setting: PolicyContext) -> None:
        self._metric, mode = scheduler._goal(setting)
        self._sign = 1 if mode == "max" else -1
        self._time_attr = scheduler._time_attr
        self._seed = setting.seed
        self.metrics = (self._metric, self._time_attr)
        self._max_t = scheduler._max_t if scheduler._stop_last_trials else math.inf
        self._quantile = 1 - 1 / scheduler._factor
        self._rungs: list[float] = []
        while (
            rung := scheduler._grace_period * scheduler._factor ** len(self._rungs)
        ) <= scheduler._max_t:
            self._rungs.append(rung)
        # Bracket b skips the first b rungs, and gets e times fewer trials than the one before.
        self._weights = [math.exp(-bracket) for bracket in range(scheduler._brackets)]
        if scheduler._brackets > len(self._rungs):
            self.warnings = (
                f"ASHA has more brackets ({scheduler._brackets}) than rungs ({len(self._rungs)}), "
                "so the trials of the last brackets are never stopped early. Set brackets to at "
                f"most {len(self._rungs)}, or lower grace_period.",
            )
        self._scores: defaultdict[tuple[int, int], _Rung] = defaultdict(_Rung)
        self._bracket: dict[str, int] = {}
        self._marks: dict[str, dict[int, tuple[int, _Arrival]]] = {}  # rung: history length

    def observe(self, record: r.Record, state: RunState) -> None:
        if type(record) is r.Reported:
            trial = state.trials[record.trial]
            assert trial.last is not None
            if arrival := self._arrival(record.trial, trial.last):
                self._marks[record.trial][arrival.rung] = trial.length, arrival
                self._scores[self._bracket[record.trial], arrival.rung].add(arrival)
        elif type(record) is r.Created:
            self._marks[record.trial] = {}
            self._bracket[record.trial] = self._draw_bracket(state.trials[record.trial].index)
        elif type(record) is r.Rewound:
            marks = self._marks[record.trial]
            for rung in [rung for rung, mark in marks.items() if mark[0] > record.length]:
                _, withdrawn = marks.pop(rung)
                self._scores[self._bracket[record.trial], rung].remove(withdrawn)

    def _draw_bracket(self, index: int) -> int:
        if len(self._weights) == 1:
            return 0
        rng = random.Random(f"{self._seed}/bracket/{index}")
        return rng.choices(range(len(self._weights)), self._weights)[0]

    def _arrival(self, trial: str, step: Step) -> _Arrival | None:
        """The highest rung that the result reaches and the trial is not in, and its score."""
        time = step.number(self._time_attr) or 0
        reached = bisect.bisect_right(self._rungs, time)
        marks = self._marks[trial]
        for rung in range(reached - 1, self._bracket[trial] - 1, -1):
            if rung not in marks:
                value = step.number(self._metric)
                if value is None or not time < math.inf:
                    return None
                lateness = int(math.log(time / self._rungs[rung], SAME_TIME))
                return _Arrival(rung, lateness, self._sign * value)
        return None

    def limit(self, step: Step) -> str | None:
        if (step.number(self._time_attr) or 0) >= self._max_t:
            return f"reached ASHA's max_t of {self._max_t:g}"
        return None

    def why_idle(self, state: RunState) -> str | None:
        if self._rungs[0] >= self._max_t:
            return f"its grace_period is its max_t, {self._max_t:g}, where trials end. Lower it."
        return out_of_reach(state, self._time_attr, "grace_period", self._rungs[0])

    def judge(
        self, trial: TrialState, step: Step, resumable: bool, scene: ControllerView
    ) -> Decision:
        arrival = self._arrival(trial.id, step)
        if arrival is None:
            return CONTINUE
        rung, lateness, score = arrival
        earlier = self._scores[self._bracket[trial.id], rung].scores_until(lateness)
        if not earlier or score >= (cut_off := _quantile(earlier, self._quantile)):
            return CONTINUE
        return Stop(
            f"stopped by ASHA at {self._rungs[rung]:g}: {self._metric} {self._sign * score:.4g}, "
            f"cut-off {self._sign * cut_off:.4g}"
        )


def _quantile(ordered: list[float], share: float) -> float:
    """The linearly interpolated quantile of sorted values, some of which may be infinite."""
    place, rest = divmod(share * (len(ordered) - 1), 1)
    low = ordered[int(place)]
    if not rest or math.isinf(low):
        return low
    return low + (ordered[int(place) + 1] - low) * rest
