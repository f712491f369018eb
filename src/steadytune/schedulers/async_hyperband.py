"""Asynchronous successive halving (Li et al. 2020), and its form that only stops trials."""

import bisect
import math
import random
from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct
from sortedcontainers import SortedList

from steadytune.errors import check_number, refuses_unknown_arguments
from steadytune.experiment import records as r
from steadytune.experiment.goal import Question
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

    With `promote=True`, a trial is paused there instead, and resumed if it comes to be among the
    best. One whose result has no checkpoint is still stopped.
    """

    _promote = False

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
        *,
        promote: bool = False,
    ) -> None:
        super().__init__(time_attr, metric, mode)
        check_number("max_t", max_t, above=0, most=2**63)
        check_number("grace_period", grace_period, above=0, most=max_t)
        check_number("reduction_factor", reduction_factor, least=1.01)
        check_number("brackets", brackets, least=1, most=100, whole=True)
        if not isinstance(promote, bool):
            raise TypeError(f"promote must be True or False, not {promote!r}.")
        self._promote = promote
        self._max_t = max_t
        self._grace_period = grace_period
        self._factor = reduction_factor
        self._brackets = brackets
        self._stop_last_trials = stop_last_trials

    def _make_policy(self, context: PolicyContext) -> Policy:
        from steadytune.schedulers.promotion import Promoting  # here, as it builds on this module

        return Promoting(self, context) if self._promote else _Halving(self, context)


ASHAScheduler = AsyncHyperBandScheduler


class _Arrival(Struct, frozen=True, gc=False):
    """A trial's result at a rung. There are many, and the collector need not visit them."""

    rung: int
    lateness: int  # how many factors of `SAME_TIME` it came after the rung
    score: float  # signed so that greater is better


class _Mark(Struct, frozen=True, gc=False):
    """An arrival, and how many results its trial had then, so that a rewind can take it back."""

    length: int
    arrival: _Arrival


class _Rung:
    """The scores at one rung of one bracket.

    A trial that reports seldom arrives late, after more training than the rung stands for. The
    scores are grouped by lateness, so that no trial is compared with ones that trained longer.
    """

    def __init__(self) -> None:
        # For each lateness seen: the sorted scores of all arrivals that were no later.
        self._until: dict[int, SortedList] = {}

    def scores_until(self, lateness: int) -> Sequence[float]:
        """The sorted scores of the arrivals that were no later than this."""
        nearest = max((known for known in self._until if known <= lateness), default=None)
        return [] if nearest is None else self._until[nearest]

    def add(self, arrival: _Arrival) -> None:
        if arrival.lateness not in self._until:
            self._until[arrival.lateness] = SortedList(self.scores_until(arrival.lateness))
        for scores in self._holding(arrival):
            scores.add(arrival.score)

    def remove(self, arrival: _Arrival) -> None:
        for scores in self._holding(arrival):
            scores.remove(arrival.score)

    def _holding(self, arrival: _Arrival) -> list[SortedList]:
        """The lists that an arrival's score belongs in. NaN belongs in none."""
        if math.isnan(arrival.score):
            return []
        return [scores for until, scores in self._until.items() if until >= arrival.lateness]


class _Halving(Policy):
    """ASHA's policy: remembers each rung's scores, and stops a trial that is below the cut-off."""

    _honours = (Question.CONSTRAINTS, Question.SKIP_DUPLICATES)

    def __init__(self, scheduler: AsyncHyperBandScheduler, context: PolicyContext) -> None:
        self._metric, self._mode = scheduler._goal(context)
        self._constraints = context.constraints
        self._sign = 1 if self._mode == "max" else -1
        self._time_attr = scheduler._time_attr
        self._seed = context.seed
        self.metrics = (self._metric, self._time_attr)
        self._max_t = scheduler._max_t if scheduler._stop_last_trials else math.inf
        self._quantile = 1 - 1 / scheduler._factor
        self._rungs = _rung_times(scheduler._grace_period, scheduler._factor, scheduler._max_t)
        self.budgets = self._time_attr, tuple(sorted({*self._rungs, scheduler._max_t}))
        # Bracket b skips the first b rungs, and gets e times fewer trials than the one before.
        self._weights = [math.exp(-bracket) for bracket in range(scheduler._brackets)]
        if scheduler._brackets > len(self._rungs):
            self.warnings = (
                f"ASHA has more brackets ({scheduler._brackets}) than rungs ({len(self._rungs)}), "
                "so the trials of the last brackets are never stopped early. Set brackets to at "
                f"most {len(self._rungs)}, or lower grace_period.",
            )
        # The keys are a bracket and a rung. Rungs are known by their index in `_rungs`.
        self._scores: defaultdict[tuple[int, int], _Rung] = defaultdict(_Rung)
        self._bracket: dict[str, int] = {}  # by trial
        self._marks: dict[str, dict[int, _Mark]] = {}  # by trial, and then by rung

    def observe(self, record: r.Record, state: RunState) -> None:
        if type(record) is r.Reported:
            trial = state.trials[record.trial]
            assert trial.last is not None
            if arrival := self._arrival(record.trial, trial.last):
                self._marks[record.trial][arrival.rung] = _Mark(trial.length, arrival)
                self._scores[self._bracket[record.trial], arrival.rung].add(arrival)
        elif type(record) is r.Created:
            self._marks[record.trial] = {}
            self._bracket[record.trial] = self._draw_bracket(state.trials[record.trial].index)
        elif type(record) is r.Rewound:
            self._withdraw(record.trial, record.length)

    def _withdraw(self, trial: str, length: int) -> None:
        """Take back the scores of a trial's results beyond the first `length`."""
        marks = self._marks[trial]
        for rung, mark in list(marks.items()):
            if mark.length > length:
                del marks[rung]
                self._scores[self._bracket[trial], rung].remove(mark.arrival)

    def _draw_bracket(self, index: int) -> int:
        if len(self._weights) == 1:
            return 0
        rng = random.Random(f"{self._seed}/bracket/{index}")
        return rng.choices(range(len(self._weights)), self._weights)[0]

    def _arrival(self, trial: str, step: Step) -> _Arrival | None:
        """The result's arrival at the highest rung that it reaches and that is new to the trial."""
        time = step.number(self._time_attr) or 0
        reached = bisect.bisect_right(self._rungs, time)
        marks = self._marks[trial]
        for rung in range(reached - 1, self._bracket[trial] - 1, -1):
            if rung not in marks:
                value = self._constraints.score(step, self._metric, self._mode)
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
        self, trial: TrialState, step: Step, resumable: bool, view: ControllerView
    ) -> Decision:
        """Compare a result that reaches a new rung with the earlier ones there."""
        arrival = self._arrival(trial.id, step)
        if arrival is None:
            return CONTINUE
        rung = arrival.rung
        score = arrival.score
        earlier = self._scores[self._bracket[trial.id], rung].scores_until(arrival.lateness)
        if not earlier:
            return CONTINUE
        cut_off = _quantile(earlier, self._quantile)
        if score >= cut_off:
            return CONTINUE
        show = self._constraints.describe_score
        return Stop(
            f"stopped by ASHA at {self._rungs[rung]:g}: {self._metric} {show(self._sign * score)}, "
            f"cut-off {show(self._sign * cut_off)}"
        )


def _rung_times(grace_period: float, factor: float, max_t: float) -> list[float]:
    times: list[float] = []
    while True:
        time = grace_period * factor ** len(times)
        if time > max_t:
            return times
        times.append(time)


def _quantile(ordered: Sequence[float], share: float) -> float:
    """The linearly interpolated quantile of sorted values, some of which may be infinite."""
    place, rest = divmod(share * (len(ordered) - 1), 1)
    low = ordered[int(place)]
    if not rest or math.isinf(low):
        return low
    return low + (ordered[int(place) + 1] - low) * rest
