"""All that `AutoScheduler` knows of a run's trials. It is a fold over the records."""

import bisect
import math

from steadytune.experiment import records as r
from steadytune.experiment.goal import Constraints
from steadytune.experiment.records import Cause, Mode, Status
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.experiment.transitions import FINISHED
from steadytune.schedulers.auto.curve import WORST, Arrival, Curve, Level, Standing, forecast
from steadytune.schedulers.auto.rung import make_rungs
from steadytune.schedulers.auto.timing import Timing

_LOOKAHEAD = 3.0  # how many doublings of training a score looks ahead
_OPTIMISM = 1.5  # a trial is hopeless only if this many times its remaining doublings would not do
_HOPE_FROM = 1 / 8  # of a whole training. Before that, a curve says too little to rule a trial out
_GOLDEN_RATIO = (1 + 5**0.5) / 2  # the fractions of its multiples are spread evenly
_LARGEST = 1e300  # so that sums and differences of losses stay finite


class Board:
    """Each trial's curve, the rungs, and the run's leader."""

    def __init__(
        self, max_t: float, time_attr: str, metric: str, mode: Mode, constraints: Constraints
    ) -> None:
        self._constraints = constraints
        self.max_t = max_t
        self.time_attr = time_attr
        self.metric = metric
        self.sign = -1 if mode == "max" else 1
        self.rungs = make_rungs(max_t, is_whole=time_attr == "training_iteration")
        self._rung_times = [rung.time for rung in self.rungs]
        self.timing = Timing()
        self.curves: dict[str, Curve] = {}  # by trial, as are the next three
        self.moving: dict[str, TrialState] = {}  # those that are neither held nor finished
        self.strays: dict[str, TrialState] = {}  # held before any rung, by another scheduler
        self.completed: set[str] = set()  # those that trained to their end
        self.leader = ""  # the trial with the best result so far
        self._furthest = ""  # the trial that has trained longest
        self.changes = 0  # counts what may have put a held trial out of reach

    @property
    def best(self) -> Level:
        return self.curves[self.leader].best if self.leader else WORST

    @property
    def whole_t(self) -> float:
        """How long a whole training is. A script or a stop rule may end it before `max_t`."""
        if self._furthest in self.completed:
            return min(self.curves[self._furthest].time, self.max_t)
        return self.max_t

    def observe(self, record: r.Record, state: RunState) -> None:
        if not isinstance(record, r.TrialRecord):
            return
        trial = state.trials[record.trial]
        if type(record) is r.Reported and trial.last:
            self._learn(trial, trial.last, state.elapsed)
        elif type(record) is r.Created:
            self.curves[trial.id] = Curve()
            self._update_standing(trial)
        elif type(record) is r.Decided:
            self._update_standing(trial)
        elif type(record) is r.Started:
            time = self.time_of(trial.last) or 0.0
            self.timing.started(trial.id, time, state.elapsed, bool(record.checkpoint))
        elif type(record) is r.Exited:
            self.timing.exited(trial.id)
        elif type(record) is r.Rewound:
            self._forget(trial)

    def time_of(self, step: Step | None) -> float | None:
        time = step.number(self.time_attr) if step else None
        return time if time is not None and abs(time) < _LARGEST else None

    def level_of(self, step: Step | None, curve: Curve) -> Level | None:
        """How good a result of this curve is, or None if it lacks the metric."""
        if step is None or (value := step.number(self.metric)) is None:
            return None
        loss = self.sign * value
        # An infinite value, on either side, is a sign of divergence as NaN is.
        if not abs(loss) < _LARGEST:
            return WORST
        return Level(self._violation(step, curve), float(loss))

    def _violation(self, step: Step, curve: Curve) -> float:
        """That of the latest result that has the constrained metrics. Until one has, it is 0."""
        if self._constraints and self._constraints.is_measured(step):
            return self._constraints.violation(step)
        return curve.violation

    def arrival(self, trial: TrialState, step: Step) -> Arrival | None:
        """What a result that is not learned yet makes of the trial, if it reaches a new rung."""
        curve = self.curves[trial.id]
        time = self.time_of(step)
        if time is None:
            return None
        rung = bisect.bisect_right(self._rung_times, time) - 1
        reported = self.level_of(step, curve) if rung >= curve.next_rung else None
        if reported is None:
            return None
        level = curve.level_at(self._rung_times[rung], time, reported)
        earlier = curve.loss_before(self._rung_times, rung, level)
        # A trial that has diverged will not go on from its best, however good that was.
        score = WORST if reported == WORST else self._forecast(level, earlier, _LOOKAHEAD)
        score = score._replace(luck=trial.index * _GOLDEN_RATIO % 1)
        return Arrival(trial.id, rung, trial.length, level, earlier, score)

    def _forecast(self, level: Level, earlier: float, doublings: float) -> Level:
        return forecast(level, earlier, doublings, self.best.loss, self.rungs[0].typical_loss)

    def is_hopeless(self, arrival: Arrival) -> bool:
        """Whether the trial is behind where the leader was, and too slow to pass where it is.

        The first condition protects curves that stall and then drop, as with a learning rate that
        decays in steps. A forecast would rule all of those out, once one of them has finished.
        """
        time = self._rung_times[arrival.rung]
        if time < _HOPE_FROM * self.max_t or not self.leader:
            return False
        leader = self.curves[self.leader]
        if leader.has_diverged or leader.has_failed:
            return False  # it will give no model, so those behind it must still be able to finish
        leaders_level = leader.level_near(arrival.rung) or self.best
        doublings = _OPTIMISM * math.log2(self.max_t / time)
        hope = self._forecast(arrival.level, arrival.earlier, doublings)
        return arrival.level > leaders_level and hope > self.best

    def _learn(self, trial: TrialState, step: Step, elapsed: float) -> None:
        curve = self.curves[trial.id]
        leading = self.best
        curve.violation = self._violation(step, curve)
        time = self.time_of(step)
        if time is not None:
            self.timing.reported(trial.id, time, elapsed)
        level = self.level_of(step, curve)
        if time is not None and level is not None:
            if arrival := self.arrival(trial, step):
                curve.arrivals.append(arrival)
                self.rungs[arrival.rung].add(arrival)
                self.changes += 1
            curve.best_loss = min(curve.best_loss, level.loss)
            curve.has_diverged = level == WORST
            curve.time = time
            if not self._furthest or time > self.curves[self._furthest].time:
                self._furthest = trial.id
        if curve.best < leading:
            self.leader = trial.id
            self.changes += 1
        elif trial.id == self.leader and curve.best > leading:  # it has come to miss a constraint
            self._find_leader()

    def _find_leader(self) -> None:
        self.leader = min(self.curves, key=lambda trial: self.curves[trial].best)

    def _update_standing(self, trial: TrialState) -> None:
        """Follow a decision on the trial, from when it is made and not from when it is settled."""
        curve = self.curves[trial.id]
        curve.has_failed = trial.next_status is Status.ERROR
        arrivals = curve.arrivals
        is_held = trial.next_cause is Cause.HELD and not trial.is_parked
        is_finished = trial.next_status in FINISHED or trial.is_parked  # until it is resumed
        self.moving.pop(trial.id, None)
        self.strays.pop(trial.id, None)
        self.completed.discard(trial.id)
        if is_held and not arrivals:
            self.strays[trial.id] = trial
        elif not is_held and not is_finished:
            self.moving[trial.id] = trial
        elif trial.next_cause in (Cause.COMPLETED, Cause.LIMIT) and trial.length:
            self.completed.add(trial.id)
        if not arrivals:
            return
        last = arrivals[-1]
        standing = Standing.PROMOTED
        if is_held:
            standing = Standing.HELD
        elif is_finished and trial.length == last.length:
            standing = Standing.ENDED
        self.rungs[last.rung].change(last, standing)

    def _forget(self, trial: TrialState) -> None:
        """Take back what the trial reported after its restore point."""
        curve = self.curves[trial.id]
        while curve.arrivals and curve.arrivals[-1].length > trial.length:
            arrival = curve.arrivals.pop()
            self.rungs[arrival.rung].remove(arrival)
        # The results between its last rung and that point are not kept, so they are lost too.
        at_rung = curve.arrivals[-1].level if curve.arrivals else WORST
        curve.violation = at_rung.violation if at_rung != WORST else 0.0
        if trial.scored:
            curve.violation = self._violation(trial.scored, curve)
        level = self.level_of(trial.scored, curve)
        curve.best_loss = min(at_rung.loss, (level or WORST).loss)
        curve.has_diverged = level == WORST
        curve.time = self.time_of(trial.scored) or 0.0
        if trial.id == self.leader:
            self._find_leader()
