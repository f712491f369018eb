"""The median stopping rule (Golovin et al. 2017)."""

import bisect
import math
import statistics
from array import array

from steadytune.errors import check_number, refuses_unknown_arguments
from steadytune.experiment import records as r
from steadytune.experiment.goal import Question
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.schedulers.policy import (
    CONTINUE,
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

# If there are more peers than this, an even sample is taken, so that a result's cost does not grow.
MAX_PEERS = 256
# How the reason begins when a poor trial is paused. `observe` recognises such a pause by it.
_SET_ASIDE = "set aside"


@refuses_unknown_arguments
class MedianStoppingRule(Ranking):
    """Stops a trial whose best value is worse than the median of the other trials' means so far.

    With fewer than `min_samples_required` others to compare with, a trial gives way to those that
    wait. Without `hard_stop`, a poor trial is paused, and finishes when nothing else waits.

        MedianStoppingRule(time_attr="training_iteration", grace_period=5)
    """

    def __init__(
        self,
        time_attr: str = "time_total_s",
        metric: str | None = None,
        mode: str | None = None,
        grace_period: float = 60.0,
        min_samples_required: int = 3,
        min_time_slice: float = 0,
        hard_stop: bool = True,
    ) -> None:
        super().__init__(time_attr, metric, mode)
        check_number("grace_period", grace_period, least=0)
        check_number("min_samples_required", min_samples_required, least=1, whole=True)
        check_number("min_time_slice", min_time_slice, least=0)
        self._grace_period = grace_period
        self._min_samples = min_samples_required
        self._min_time_slice = min_time_slice
        self._hard_stop = hard_stop

    def _make_policy(self, context: PolicyContext) -> Policy:
        return _Medians(self, context)


class _Curve:
    """One trial's scores from the grace period on, signed so that greater is better."""

    def __init__(self) -> None:
        # Each array has one item for each score.
        self.lengths = array("q")  # how many results the trial had
        self.times = array("d")  # the latest time so far, which keeps this sorted
        self.sums = array("d")  # the sum of the scores so far, without NaN
        self.bests = array("d")  # the best score so far
        self.counts = array("q")  # how many scores are in the sum
        self.aside_from = math.inf  # how many results the trial had when it was set aside

    def add(self, length: int, time: float, score: float) -> None:
        self.lengths.append(length)
        self.times.append(max(time, self.times[-1]) if self.times else time)
        total = self.sums[-1] if self.sums else 0
        count = self.counts[-1] if self.counts else 0
        if not math.isnan(score):
            total += score
            count += 1
        self.sums.append(total)
        self.counts.append(count)
        self.bests.append(self.best_with(score))

    def best_with(self, score: float) -> float:
        """The best score so far, counting one more that has not been added."""
        best = self.bests[-1] if self.bests else -math.inf
        return best if math.isnan(score) else max(score, best)

    def cut(self, length: int) -> None:
        """Forget what came after the trial's first `length` results."""
        kept = bisect.bisect_right(self.lengths, length)
        for column in (self.lengths, self.times, self.sums, self.counts, self.bests):
            del column[kept:]
        if self.aside_from > length:
            self.aside_from = math.inf

    def mean_until(self, time: float) -> float:
        """The mean of the scores up to `time`, by which there must be one. All NaN ranks worst."""
        last = bisect.bisect_right(self.times, time) - 1
        mean = self.sums[last] / self.counts[last] if self.counts[last] else math.nan
        return -math.inf if math.isnan(mean) else mean


class _Medians(Policy):
    """The median rule's policy: keeps each trial's curve, and compares a result with the others."""

    _honours = (Question.CONSTRAINTS, Question.SKIP_DUPLICATES)
    holds_trials = True

    def __init__(self, scheduler: MedianStoppingRule, context: PolicyContext) -> None:
        self._rule = scheduler
        self._metric, self._mode = scheduler._goal(context)
        self._constraints = context.constraints
        self._sign = 1 if self._mode == "max" else -1
        self.metrics = (self._metric, scheduler._time_attr)
        self._curves: dict[str, _Curve] = {}
        self._reach: list[tuple[float, str]] = []  # each curve's last time and its trial, sorted
        self._early: dict[str, TrialState] = {}  # trials that are held for lack of peers
        self._set_aside: dict[str, TrialState] = {}  # poor trials that are held to finish last

    def _point(self, step: Step) -> tuple[float, float] | None:
        """A result's time and signed score, unless it lacks one or is within the grace period."""
        time = step.number(self._rule._time_attr)
        value = self._constraints.score(step, self._metric, self._mode)
        if time is None or value is None or not time >= self._rule._grace_period:
            return None
        return time, self._sign * value

    def observe(self, record: r.Record, state: RunState) -> None:
        """Follow each trial's curve, how far it has come, and why it is held."""
        if not isinstance(record, r.TrialRecord):
            return
        trial = state.trials[record.trial]
        if type(record) is r.Created:
            self._curves[trial.id] = _Curve()
        curve = self._curves[trial.id]
        if isinstance(record, (r.Reported, r.Rewound)):
            if curve.times:
                del self._reach[bisect.bisect_left(self._reach, (curve.times[-1], trial.id))]
            if type(record) is r.Rewound:
                curve.cut(record.length)
            elif trial.last and (point := self._point(trial.last)):
                curve.add(trial.length, *point)
            if curve.times:
                bisect.insort(self._reach, (curve.times[-1], trial.id))
        elif isinstance(record, (r.Decided, r.Settled)):
            if type(record) is r.Decided and record.reason.startswith(_SET_ASIDE):
                curve.aside_from = trial.length
            self._update_held(trial)

    def _update_held(self, trial: TrialState) -> None:
        """Put a trial in the group of held trials that it now belongs to, if any."""
        self._early.pop(trial.id, None)
        self._set_aside.pop(trial.id, None)
        if not trial.is_held:
            return
        if self._curves[trial.id].aside_from <= trial.length:
            self._set_aside[trial.id] = trial
        else:
            self._early[trial.id] = trial

    def _peers(self, trial: TrialState, time: float) -> list[str]:
        """The other trials that have come as far."""
        first = bisect.bisect_left(self._reach, (time, ""))
        stride = 1 + (len(self._reach) - first) // max(MAX_PEERS, 4 * self._rule._min_samples)
        return [peer for _, peer in self._reach[first::stride] if peer != trial.id]

    def judge(
        self, trial: TrialState, step: Step, resumable: bool, view: ControllerView
    ) -> Decision:
        """Compare the trial's best score with its peers' means up to the same time."""
        rule = self._rule
        curve = self._curves[trial.id]
        point = self._point(step)
        if point is None or curve.aside_from <= trial.length:
            return CONTINUE
        time, score = point
        peers = self._peers(trial, time)
        if len(peers) < rule._min_samples:
            return self._judge_without_peers(trial, time, resumable, view)
        # A peer that reports seldom may have come further, and still have no score this early.
        curves = (self._curves[peer] for peer in peers)
        means = [other.mean_until(time) for other in curves if other.times[0] <= time]
        if len(means) < rule._min_samples:
            return CONTINUE
        median = statistics.median(means)
        best = curve.best_with(score)
        if not best < median:
            return CONTINUE
        show = self._constraints.describe_score
        standing = (
            f"by the median rule at {time:g}: best {self._metric} {show(self._sign * best)}, "
            f"median {show(self._sign * median)}"
        )
        if rule._hard_stop:
            return Stop(f"stopped {standing}")
        if not resumable:
            return view.await_checkpoint(trial)
        return Pause(f"{_SET_ASIDE} {standing}", r.Cause.HELD)

    def _judge_without_peers(
        self, trial: TrialState, time: float, resumable: bool, view: ControllerView
    ) -> Decision:
        """Hold a trial that has had its time slice, if another trial could use its slot."""
        rule = self._rule
        began: float = 0
        if trial.attempt and trial.attempt.checkpoint:
            restored = view.state.checkpoints[trial.attempt.checkpoint]
            began = restored.step.number(rule._time_attr) or 0
        has_had_its_turn = time - began > rule._min_time_slice
        if resumable and has_had_its_turn and (view.others_wait or view.more_may_come):
            return Pause(f"waits at {time:g} for trials to compare with", r.Cause.HELD)
        return CONTINUE

    def why_idle(self, state: RunState) -> str | None:
        rule = self._rule
        if len(state.trials) <= rule._min_samples:
            return (
                f"min_samples_required={rule._min_samples} needs that many other trials, and the "
                f"run has {len(state.trials)} in all. Lower it, or raise num_samples."
            )
        return out_of_reach(state, rule._time_attr, "grace_period", rule._grace_period)

    def plan(self, view: ControllerView) -> Plan:
        for trial in list(self._early.values()):
            times = self._curves[trial.id].times
            if not times or len(self._peers(trial, times[-1])) >= self._rule._min_samples:
                yield trial, Continue(reason="has trials to compare with")
        held = self._early or self._set_aside
        if held and not view.others_wait and not view.more_may_come:
            yield next(iter(held.values())), Continue(reason="goes on, as no other trial waits")
