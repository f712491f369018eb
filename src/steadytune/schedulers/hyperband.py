"""HyperBand (Li et al. 2018): brackets of synchronous successive halving."""

import itertools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from steadytune.errors import check_number, refuses_unknown_arguments
from steadytune.experiment import records as r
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
        """The brackets of one pass, in the order they are filled."""
        eta = self._factor
        count = round(math.log(self._max_t, eta)) + 1
        shapes = []
        for s in range(count):
            first = max(1, int(self._max_t / eta**s + 1e-9))
            rungs = sorted({int(first * eta**i + 1e-9) for i in range(s)})
            size = math.ceil(count * eta**s / (s + 1) - 1e-9)
            shapes.append(Shape(size, tuple(rung for rung in rungs if rung < self._max_t)))
        return shapes

    def _make_policy(self, setting: PolicyContext) -> Policy:
        return _Brackets(self, setting)


class _Mark(NamedTuple):
    """A trial's first result at or after a rung."""

    length: int  # of its history
    time: float
    score: float


@dataclass(eq=False)
class _Bracket:
    shape: Shape
    made: int = 0
    level: int = 0  # how many of its rungs are behind it
    moving: set[str] = field(default_factory=set)
    held: dict[str, TrialState] = field(default_factory=dict)

    @property
    def is_closed(self) -> bool:
        return self.made >= self.shape.size or self.level > 0


class _Brackets(Policy):
    holds_trials = compares_groups = True

    def __init__(self, scheduler: HyperBandScheduler, setting: PolicyContext) -> None:
        self._metric, self._mode = scheduler._goal(setting)
        self._time_attr = scheduler._time_attr
        self._factor = scheduler._factor
        self.metrics = (self._metric, self._time_attr)
        self._max_t = scheduler._max_t if scheduler._stop_last_trials else math.inf
        self._shapes = scheduler._shapes()
        self._filling = _Bracket(self._shapes[0])
        self._opened = 1
        self._bracket: dict[str, _Bracket] = {}
        self._marks: dict[str, list[_Mark]] = {}  # one for each rung passed
        self._moving = 0
        self._changed: dict[_Bracket, None] = {}
        self._newly_held: dict[str, TrialState] = {}

    def observe(self, record: r.Record, state: RunState) -> None:
        if not isinstance(record, r.TrialRecord):
            return
        trial = state.trials[record.trial]
        if type(record) is r.Reported and trial.last:
            marks = self._marks[trial.id]
            if (score := trial.last.number(self._metric)) is not None:
                mark = _Mark(trial.length, trial.last.number(self._time_attr) or 0, score)
                marks += [mark] * (self._passed(trial, trial.last) - len(marks))
        elif type(record) is r.Rewound:
            self._marks[trial.id] = [m for m in self._marks[trial.id] if m.length <= record.length]
        elif type(record) is r.Created:
            if self._filling.is_closed:
                self._filling = _Bracket(self._shapes[self._opened % len(self._shapes)])
                self._opened += 1
            self._filling.made += 1
            self._bracket[trial.id] = self._filling
            self._marks[trial.id] = []
            self._file(trial)
        elif isinstance(record, (r.Decided, r.Settled)):
            self._file(trial)
        elif type(record) is r.Noted and record.topic == _ROUND:
            self._bracket[trial.id].level += 1

    def _file(self, trial: TrialState) -> None:
        bracket = self._bracket[trial.id]
        self._moving -= len(bracket.moving)
        bracket.moving.discard(trial.id)
        bracket.held.pop(trial.id, None)
        self._newly_held.pop(trial.id, None)
        if trial.is_held:
            bracket.held[trial.id] = self._newly_held[trial.id] = trial
        elif trial.status not in FINISHED:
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
        self, trial: TrialState, step: Step, resumable: bool, scene: ControllerView
    ) -> Decision:
        bracket = self._bracket[trial.id]
        marked = len(self._marks[trial.id])
        if step.number(self._metric) is not None:
            marked = max(marked, self._passed(trial, step))
        if marked <= bracket.level:
            return CONTINUE
        if not resumable:
            return scene.await_checkpoint(trial)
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

    def plan(self, scene: ControllerView) -> Plan:
        while self._newly_held:
            _, trial = self._newly_held.popitem()
            if len(self._marks[trial.id]) <= self._bracket[trial.id].level:
                yield trial, Continue(reason="goes on to its next HyperBand rung")
        # A bracket that cannot fill up goes ahead with the trials that it has.
        is_starved = scene.is_all_made or not (scene.more_may_come or self._moving)
        changed = self._changed
        self._changed = {}
        for bracket in (*changed, self._filling):
            while bracket.held and not bracket.moving and (bracket.is_closed or is_starved):
                yield from self._halve(bracket)

    def _halve(self, bracket: _Bracket) -> Plan:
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
        yield r.Noted(ranked[0].id, _ROUND)
        for place, trial in enumerate(ranked, 1):
            standing = (
                f"HyperBand at {rung:g}: {self._metric} {scores[trial.id]:.4g}, "
                f"cut-off {cut_off:.4g}, place {place} of {len(ranked)}"
            )
            # A trial that reports seldom has trained beyond the rung, so its lead proves nothing.
            latest = SAME_TIME * times[trial.id]
            ahead = itertools.islice(ranked, place - 1)
            rivals = (other for other in ahead if times[other.id] <= latest)
            if len(list(itertools.islice(rivals, places))) == places:
                yield trial, Stop(f"stopped by {standing}")
            elif len(self._marks[trial.id]) <= bracket.level:  # or it has passed that rung too
                yield trial, Continue(reason=f"promoted by {standing}")
