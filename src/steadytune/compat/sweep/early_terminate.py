"""Reads `early_terminate`, and stops trials by W&B's rule for it."""

import bisect
import math
from array import array
from collections.abc import Sequence
from fractions import Fraction

from steadytune.compat.sweep.entries import Entry, require
from steadytune.experiment import records as r
from steadytune.experiment.goal import Question
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.schedulers.policy import (
    CONTINUE,
    ControllerView,
    Decision,
    Policy,
    PolicyContext,
    Stop,
)
from steadytune.schedulers.trial_scheduler import Ranking

_MAX_RUNGS = 100
_KEYS = ("type", "min_iter", "max_iter", "s", "eta", "strict")


def read_early_terminate(entry: Entry) -> "EarlyTerminate":
    fields = entry.fields(_KEYS)
    require(entry, fields, "type", "hyperband").word(["hyperband"])
    eta = fields["eta"].number(above=1) if "eta" in fields else 3
    rungs = _rungs(entry, fields, Fraction(str(eta)))
    if not rungs:
        raise entry.error("'early_terminate' has no rung from iteration 1 on. Raise max_iter.")
    return EarlyTerminate(rungs, eta, strict="strict" in fields and fields["strict"].flag())


def _rungs(entry: Entry, fields: dict[str, Entry], eta: Fraction) -> list[int]:
    given = {
        key: fields[key].whole(above=0) for key in ("min_iter", "max_iter", "s") if key in fields
    }
    if "max_iter" in given and "s" in given:
        if "min_iter" in given:
            fields["min_iter"].note("'min_iter' is not used, as max_iter and s set the rungs.")
        powers = range(1, min(given["s"], _MAX_RUNGS) + 1)
        return sorted({int(given["max_iter"] / eta**k) for k in powers} - {0})
    if "min_iter" not in given:
        raise entry.error("'early_terminate' needs 'min_iter', or both 'max_iter' and 's'.")
    if "s" in given:
        fields["s"].note("'s' is not used without max_iter.")
    rungs = {int(given["min_iter"] * eta**k) for k in range(_MAX_RUNGS)}
    return sorted(rung for rung in rungs if rung <= given.get("max_iter", math.inf))


class EarlyTerminate(Ranking):
    """At each rung, stops a trial that is behind the best `1 / eta` of those that came there.

    An iteration is a result that holds the metric. A trial is judged by its best value so far, or
    with `strict` by its value at the rung.
    """

    def __init__(self, rungs: Sequence[int], eta: float, *, strict: bool) -> None:
        super().__init__("training_iteration", None, None)
        self.rungs = list(rungs)
        self.eta = eta
        self.strict = strict

    def _make_policy(self, context: PolicyContext) -> Policy:
        return _Bands(self, context)


class _Curve:
    """What is kept of a trial's results that hold the metric."""

    def __init__(self) -> None:
        self.lengths = array("q")  # how many results of any kind the trial had at each
        self.bests = array("d")  # the lowest loss up to each
        self.at_rungs: dict[int, float] = {}

    def best_with(self, loss: float) -> float:
        return min(self.bests[-1], loss) if self.bests else loss


class _Bands(Policy):
    """The policy of `EarlyTerminate`. A loss is the metric, signed so that lower is better."""

    _honours = (Question.CONSTRAINTS, Question.SKIP_DUPLICATES)

    def __init__(self, scheduler: EarlyTerminate, context: PolicyContext) -> None:
        self._constraints = context.constraints
        self._scheduler = scheduler
        self._metric, self._mode = scheduler._goal(context)
        self._sign = 1 if self._mode == "min" else -1
        self._losses: dict[int, list[float]] = {rung: [] for rung in scheduler.rungs}  # sorted
        self._curves: dict[str, _Curve] = {}

    def _loss(self, step: Step | None) -> float | None:
        value = self._constraints.score(step, self._metric, self._mode) if step else None
        if value is None:
            return None
        return math.inf if math.isnan(value) else self._sign * value

    def observe(self, record: r.Record, state: RunState) -> None:
        if type(record) is r.Reported:
            trial = state.trials[record.trial]
            if (loss := self._loss(trial.last)) is not None:
                self._add(self._curves[trial.id], trial.length, loss)
        elif type(record) is r.Created:
            self._curves[record.trial] = _Curve()
        elif type(record) is r.Rewound:
            self._withdraw(self._curves[record.trial], record.length)

    def _add(self, curve: _Curve, length: int, loss: float) -> None:
        curve.bests.append(curve.best_with(loss))
        curve.lengths.append(length)
        iteration = len(curve.lengths)
        if iteration in self._losses:
            curve.at_rungs[iteration] = loss
            bisect.insort(self._losses[iteration], loss)

    def _withdraw(self, curve: _Curve, length: int) -> None:
        """Take back a trial's results beyond the first `length`."""
        kept = bisect.bisect_right(curve.lengths, length)
        del curve.lengths[kept:]
        del curve.bests[kept:]
        for rung in [rung for rung in curve.at_rungs if rung > kept]:
            self._losses[rung].remove(curve.at_rungs.pop(rung))

    def judge(
        self, trial: TrialState, step: Step, resumable: bool, view: ControllerView
    ) -> Decision:
        curve = self._curves[trial.id]
        rung = len(curve.lengths) + 1
        loss = self._loss(step)
        if loss is None or rung not in self._losses:
            return CONTINUE
        losses = self._losses[rung].copy()
        bisect.insort(losses, loss)
        cut_off = losses[int(len(losses) / self._scheduler.eta)]
        judged = loss if self._scheduler.strict else curve.best_with(loss)
        if judged <= cut_off:
            return CONTINUE
        show = self._constraints.describe_score
        return Stop(
            f"stopped by early_terminate at {rung}: {self._metric} {show(self._sign * judged)}, "
            f"cut-off {show(self._sign * cut_off)}"
        )

    def why_idle(self, state: RunState) -> str | None:
        first = self._scheduler.rungs[0]
        furthest = max((len(curve.lengths) for curve in self._curves.values()), default=0)
        if furthest > first:
            return None
        return (
            f"its first rung is iteration {first}, and no trial reported {self._metric!r} more "
            f"often than {furthest}. Lower min_iter, or report the metric more often."
        )
