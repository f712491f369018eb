"""HyperBand (Li et al. 2018): brackets of synchronous successive halving."""

import itertools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from steadytune.errors import check_number, refuses_unknown_arguments
from steadytune.experiment import records as r
from steadytune.experiment.goal import Question
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step, rank
from steadytune.experiment.transitions import FINISHED
from steadytune.schedulers.policy import (
    CONTINUE,
    SAME_TIME,
    Continue,
    ControllerView,
    Decision,
    Pause,
    Plan,
    Policy,
    PolicyContext,
    Stop,
    out_of_reach,
)
from steadytune.schedulers.trial_scheduler import Ranking

# The topic of the `Noted` record which says that a bracket has been halved at its next rung.
_ROUND = "hyperband round"


class Shape(NamedTuple):
    """A bracket: how many trials it takes, and where all but the best of them stop."""

    size: int
    rungs: tuple[int, ...]


@refuses_unknown_arguments
class HyperBandScheduler(Ranking):
    """Pauses a bracket's trials at each rung, and lets the best `1 / reduction_factor` go on.

    Pausing needs checkpoints. `ASHAScheduler` does not, and never waits for a slow trial.

        HyperBandScheduler(max_t=81, reduction_factor=3)
    """

    def __init__(
        self,
        time_attr: str = "training_iteration",
        metric: str | None = None,
        mode: str | None = None,
        max_t: float = 81,
        reduction_factor: float = 3,
        stop_last_trials: bool = True,
    ) -> None:
        super().__init__(time_attr, metric, mode)
        check_number("max_t", max_t, least=1, most=2**63)
        check_number("reduction_factor", reduction_factor, least=1.1)
        self._max_t = max_t
        self._factor = reduction_factor
        self._stop_last_trials = stop_last_trials

    def _shapes(self) -> list[Shape]:
        """The brackets of one pass, in the order they are filled.

        `eta` and `s` are the paper's names: bracket `s` is halved `s` times. The 1e-9 keeps the
        error of floats from changing a whole number when it is rounded.
        """
        eta = self._factor
        count = round(math.log(self._max_t, eta)) + 1
        shapes = []
        for s in range(count):
            first = max(1, int(self._max_t / eta**s + 1e-9))
            rungs = sorted({int(first * eta**i + 1e-9) for i in range(s)})
            size = math.ceil(count * eta**s / (s + 1) - 1e-9)
            shapes.append(Shape(size, tuple(rung for rung in rungs if rung < self._max_t)))
        return shapes

    def _make_policy(self, context: PolicyContext) -> Policy:
        return _Brackets(self, context)


class _Mark(NamedTuple):
    """A trial's first result at or after a rung."""

    length: int  # how many results the trial had then
    time: float
    score: float


@dataclass(eq=False)
class _Bracket:
    """A group of trials that wait for each other at each rung."""

    shape: Shape
    made: int = 0  # how many trials have joined it
    level: int = 0  # how many of its rungs are behind it
    moving: set[str] = field(default_factory=set)  # its trials that are neither held nor finished
    held: dict[str, TrialState] = field(default_factory=dict)  # its trials that wait at a rung

    @property
    def is_closed(self) -> bool:
        """Whether it takes no more trials."""
        return self.made >= self.shape.size or self.level > 0


class _Brackets(Policy):
    """HyperBand's policy. `judge` holds each trial at its bracket's next rung.

    When all of a bracket's trials are held, `plan` stops the worse ones and lets the rest go on.
    """

    _honours = (Question.CONSTRAINTS, Question.SKIP_DUPLICATES)
    holds_trials = True
    compares_groups = True

    def __init__(self, scheduler: HyperBandScheduler, context: PolicyContext) -> None:
        self._metric, self._mode = scheduler._goal(context)
        self._constraints = context.constraints
        self._time_attr = scheduler._time_attr
        self._factor = scheduler._factor
        self.metrics = (self._metric, self._time_attr)
        self._max_t = scheduler._max_t if scheduler._stop_last_trials else math.inf
        self._shapes = scheduler._shapes()
        rungs = {rung for shape in self._shapes for rung in shape.rungs}
        self.budgets = self._time_attr, (*sorted(rungs), scheduler._max_t)
        self._filling = _Bracket(self._shapes[0])  # the bracket that new trials join
        self._opened = 1  # how many brackets there have been
        self._bracket: dict[str, _Bracket] = {}  # by trial
        self._marks: dict[str, list[_Mark]] = {}  # by trial, with one for each rung passed
        self._moving = 0  # how many trials are moving, in all brackets together
        # These two spare `plan` a look at every bracket and trial. It empties them.
        self._changed: dict[_Bracket, None] = {}  # an ordered set
        self._newly_held: dict[str, TrialState] = {}

    def observe(self, record: r.Record, state: RunState) -> None:
        """Follow each trial's marks and bracket, and how far each bracket has come."""
        if not isinstance(record, r.TrialRecord):
            return
        trial = state.trials[record.trial]
        if type(record) is r.Reported and trial.last:
            marks = self._marks[trial.id]
            score = self._constraints.score(trial.last, self._metric, self._mode)
            if score is not None:
                mark = _Mark(trial.length, trial.last.number(self._time_attr) or 0, score)
                new_rungs = self._passed(trial, trial.last) - len(marks)
                marks.extend([mark] * new_rungs)
        elif type(record) is r.Rewound:
            marks = self._marks[trial.id]
            self._marks[trial.id] = [mark for mark in marks if mark.length <= record.length]
        elif type(record) is r.Created:
            self._join_bracket(trial)
        elif isinstance(record, (r.Decided, r.Settled)):
            self._update_standing(trial)
        elif type(record) is r.Noted and record.topic == _ROUND:
            self._bracket[trial.id].level += 1

    def _join_bracket(self, trial: TrialState) -> None:
        if self._filling.is_closed:
            self._filling = _Bracket(self._shapes[self._opened % len(self._shapes)])
            self._opened += 1
        self._filling.made += 1
        self._bracket[trial.id] = self._filling
        self._marks[trial.id] = []
        self._update_standing(trial)

    def _update_standing(self, trial: TrialState) -> None:
        """Count a trial as held, as moving or as neither, according to its present status."""
        bracket = self._bracket[trial.id]
        self._moving -= len(bracket.moving)
        bracket.moving.discard(trial.id)
        bracket.held.pop(trial.id, None)
        self._newly_held.pop(trial.id, None)
        if trial.is_held:
            bracket.held[trial.id] = trial
            self._newly_held[trial.id] = trial
        elif trial.status not in FINISHED and not trial.is_parked:
            bracket.moving.add(trial.id)
        self._moving += len(bracket.moving)
        self._changed[bracket] = None

    def _passed(self, trial: TrialState, step: Step) -> int:
        """How many of its bracket's rungs the result has reached."""
        time = step.number(self._time_attr) or 0
        return sum(time >= rung for rung in self._bracket[trial.id].shape.rungs)

    def limit(self, step: Step) -> str | None:
        if (step.number(self._time_attr) or 0) >= self._max_t:
            return f"reached HyperBand's max_t of {self._max_t:g}"
        return None

    def judge(
        self, trial: TrialState, step: Step, resumable: bool, view: ControllerView
    ) -> Decision:
        bracket = self._bracket[trial.id]
        marked = len(self._marks[trial.id])
        if step.number(self._metric) is not None:
            marked = max(marked, self._passed(trial, step))
        if marked <= bracket.level:
            return CONTINUE
        if not resumable:
            return view.await_checkpoint(trial)
        rung = bracket.shape.rungs[bracket.level]
        return Pause(f"waits at {rung:g} for the rest of its HyperBand bracket", r.Cause.HELD)

    def why_idle(self, state: RunState) -> str | None:
        rungs = [rung for bracket in self._bracket.values() for rung in bracket.shape.rungs]
        if rungs:
            return out_of_reach(state, self._time_attr, "max_t", min(rungs))
        if len(self._shapes) == 1:
            return "its max_t leaves no room for a rung. Raise it, or lower reduction_factor."
        return (
            f"its first bracket, of {self._shapes[0].size} trials, stops none, and the run has no "
            "more. Raise num_samples, or use ASHAScheduler."
        )

    def plan(self, view: ControllerView) -> Plan:
        # A trial may be held short of its rung, as when another scheduler paused it.
        while self._newly_held:
            _, trial = self._newly_held.popitem()
            if len(self._marks[trial.id]) <= self._bracket[trial.id].level:
                yield trial, Continue(reason="goes on to its next HyperBand rung")
        # A bracket that cannot fill up goes ahead with the trials that it has.
        is_starved = view.is_all_made or not (view.more_may_come or self._moving)
        changed = self._changed
        self._changed = {}
        for bracket in (*changed, self._filling):
            while bracket.held and not bracket.moving and (bracket.is_closed or is_starved):
                yield from self._halve(bracket)

    def _halve(self, bracket: _Bracket) -> Plan:
        """Rank a bracket's held trials at its next rung. Stop the worse, and promote the rest."""
        level = bracket.level
        scores = {trial: self._marks[trial][level].score for trial in bracket.held}
        times = {trial: self._marks[trial][level].time for trial in bracket.held}
        ranked = sorted(
            bracket.held.values(),
            key=lambda trial: (rank(scores[trial.id], self._mode), -trial.index),
            reverse=True,
        )
        places = math.ceil(len(ranked) / self._factor)
        cut_off = scores[ranked[places - 1].id]
        rung = bracket.shape.rungs[level]
        yield r.Noted(ranked[0].id, _ROUND)  # `observe` raises `bracket.level` before this goes on
        show = self._constraints.describe_score
        for place, trial in enumerate(ranked, 1):
            standing = (
                f"HyperBand at {rung:g}: {self._metric} {show(scores[trial.id])}, "
                f"cut-off {show(cut_off)}, place {place} of {len(ranked)}"
            )
            # A trial is stopped only if enough better ones trained no longer than it did. One that
            # reports seldom has trained beyond the rung, so its lead proves nothing.
            latest = SAME_TIME * times[trial.id]
            ahead = itertools.islice(ranked, place - 1)
            rivals = (other for other in ahead if times[other.id] <= latest)
            if len(list(itertools.islice(rivals, places))) == places:
                yield trial, Stop(f"stopped by {standing}")
            elif len(self._marks[trial.id]) <= bracket.level:
                # A trial that has already passed the following rung too stays held for that one.
                yield trial, Continue(reason=f"promoted by {standing}")
