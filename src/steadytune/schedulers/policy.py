"""What the controller asks of a scheduler, and how to write a built-in one.

A built-in scheduler has two parts. Its public class only checks and holds settings, because it is
pickled with the run's definition. Its `_make_policy` returns a new `Policy` for each driver, and
that policy makes the decisions. The controller calls it in this order:

    a trial is made            complete, then observe(Created)
    a slot is free             choose, then observe(Started)
    a result arrives           limit, judge, then observe(Reported) and any observe(Decided)
    anything else happened     plan

Such a policy is never saved. A resume makes a new one and passes every record of the journal to its
`observe`, without calling `judge` or `plan` for them. So there are three rules:

- Learn only in `observe`. What `judge` stores is lost at a resume, and the result that it judges
  may never be recorded. If `plan` does something that no record shows, it yields a `Noted` record
  and learns of that in `observe`.
- Forget on `Rewound`. A trial that goes back to a checkpoint drops its later results, and will
  report them again. Keep `trial.length` with what you learn from a result, and discard whatever
  is beyond `record.length`.
- Do no I/O and read no clock. Seed randomness from `PolicyContext.seed` and something that the
  records hold, such as the trial's index, so that a resumed run draws the same.

docs/extending.md has a small example, and the steps that add a scheduler to the package.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from steadytune.experiment.goal import Constraints, Question
from steadytune.experiment.objects import Objects
from steadytune.experiment.records import AnyRecord, Cause, Mode, Record, Resources
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.experiment.values import Encoded, Json


@dataclass(frozen=True)
class Continue:
    """Let the trial go on. A trial that is held goes back to waiting for a slot."""

    save: bool = False  # whether to checkpoint this result, if the trainable can be asked to
    reason: str = ""


@dataclass(frozen=True)
class Stop:
    """End the trial as TERMINATED. Users read `reason` as `Result.reason`."""

    reason: str
    cause: Cause = Cause.PRUNED


@dataclass(frozen=True)
class Pause:
    """Free the trial's slot, and let it start again later from its checkpoint.

    With `Cause.YIELDED` the trial waits for a slot like any other. With `Cause.HELD` it stays
    paused until `Policy.plan` decides on it.
    """

    reason: str
    cause: Cause = Cause.YIELDED
    resources: Resources | None = None  # what it starts again with, if that changes


@dataclass(frozen=True)
class Clone:
    """Start again from another trial's checkpoint, with a new config."""

    checkpoint: str  # the key of the donor's checkpoint
    config: Json  # encoded by `PolicyContext.objects`
    reason: str
    changes: Encoded = field(default_factory=dict)  # [the donor's value, the new one] by "a/b" name


Decision: TypeAlias = Continue | Stop | Pause | Clone

# Records to write and decisions to carry out. Each takes effect, and so reaches `observe`, before
# the next is taken from the iterable.
Plan: TypeAlias = Iterable[AnyRecord | tuple[TrialState, Decision]]

CONTINUE = Continue()

# Times within this factor of each other count as the same: clocks never agree exactly.
SAME_TIME = 1.1


@dataclass(frozen=True)
class PolicyContext:
    """What a policy may know of the run's settings."""

    metric: str | None
    mode: Mode | None
    seed: int
    objects: Objects  # encodes and decodes configs
    call: Callable[..., Any]  # calls users' code; if that raises, the run stops and this gives None
    has_searcher: bool = False  # whether the configs come from a `Searcher`
    is_unbounded: bool = False  # whether there is no limit to how many trials may be unfinished
    time_budget_s: float | None = None
    # TuneConfig's metrics with their modes, if it has several. `metric` is then None.
    objectives: dict[str, Mode] = field(default_factory=dict)
    constraints: Constraints = field(default_factory=Constraints)
    repeats: int = 1  # TuneConfig's: how many trials each config gets


class ControllerView(Protocol):
    """What a policy may ask the controller while it decides."""

    state: RunState

    @property
    def elapsed(self) -> float:
        """The seconds that the run's drivers have run, as of the event that is being handled."""

    @property
    def others_wait(self) -> bool:
        """Whether some trial could run if it had a slot."""

    @property
    def more_may_come(self) -> bool:
        """Whether the search can make a new trial before an existing one finishes."""

    @property
    def is_all_made(self) -> bool:
        """Whether the search will make no more trials."""

    def await_checkpoint(self, trial: TrialState) -> Continue:
        """The decision for a trial that would be paused or cloned if it had a checkpoint.

        The trial goes on. If that keeps happening and it has never saved, the user is told.
        """


class Policy:
    """First in, first out: every trial runs to its end. Other policies override what they need."""

    # What it honours of `TuneConfig`'s questions. A run refuses the others, and a subclass does not
    # inherit this. For constraints, rank by `context.constraints.score`.
    _honours: tuple[Question, ...] = tuple(Question)
    # The keys that it needs in a result. The user is warned of results that lack one.
    metrics: tuple[str, ...] = ()
    # How many PENDING trials it wants to exist before there is room for them.
    lookahead: float = 0
    # Whether it pauses with `Cause.HELD`. If not, a resume frees trials that another policy held.
    holds_trials = False
    # Whether the trials that it holds count against `max_concurrent_trials`, as in Ray Tune.
    limit_counts_held = True
    # Whether `plan` is still called once the time budget is used up, to end the trials.
    ends_trials_at_budget = False
    # Whether it works worse when `max_concurrent_trials` keeps its groups of trials small.
    compares_groups = False
    # Its time_attr and the times at which it compares trials, for a searcher that models each.
    budgets: tuple[str, tuple[float, ...]] | None = None
    # What is amiss in its settings. These are shown as a run begins.
    warnings: tuple[str, ...] = ()
    # Whether it takes every PAUSED trial for one that it paused itself. If so, a resume turns the
    # trials that an interruption paused into PENDING ones.
    owns_pauses = False

    @property
    def wants_trials(self) -> bool:
        """False once the run should make no more trials, though the search has some left."""
        return True

    @property
    def has_plans(self) -> bool:
        """Whether `plan` must be called soon, even if nothing but a result is recorded."""
        return False

    def set_time_budget(self, seconds: float | None) -> None:
        """Take the budget that holds from now on, in place of `PolicyContext.time_budget_s`."""

    def observe(self, record: Record, state: RunState) -> None:
        """Learn from a record, which `state` already includes.

        This is called for every record in order, both new ones and those that a resume replays. The
        scheduler's settings may have changed since a replayed record was written. Every result
        passes through here, so keep it quick.
        """

    def complete(self, config: dict[Any, Any], index: int) -> dict[Any, Any]:
        """Return a new trial's config, with whatever this policy adds to it.

        `index` is the trial's number. This runs where the search runs, which may be another thread,
        so it should use only the settings.
        """
        return config

    def limit(self, step: Step) -> str | None:
        """Say why a trial at this result has trained as long as the policy allows, if it has.

        It is asked before `judge`, and the trial then ends with `Cause.LIMIT`. A resume also asks
        it about such a trial's last result, so that a raised limit reopens the trial.
        """
        return None

    def judge(
        self, trial: TrialState, step: Step, resumable: bool, view: ControllerView
    ) -> Decision:
        """Decide on a result that is not recorded yet, while the trial's worker waits.

        `step` is that result, and `trial` is the state before it. This is not called for a trial's
        closing result, nor for one that meets a limit or a stop rule.

        `resumable` says whether the trial could start again from exactly this result. If it could
        not, return `view.await_checkpoint(trial)` in place of a `Pause` or a `Clone`.
        """
        return CONTINUE

    def plan(self, view: ControllerView) -> Plan:
        """Decide on trials between their results, such as those that this policy holds.

        This is called when more than a result has happened, as when a trial is made or ends, and
        before free slots are filled. It is not called while the run is stopping. A policy that
        holds trials must let some go when nothing else can happen, or the run never ends.
        It must not wait for a trial that `is_parked`, which a user may leave paused for good.
        """
        return ()

    def why_idle(self, state: RunState) -> str | None:
        """Say which setting kept the policy from acting, and how to fix it, if one did.

        This is asked at the end of a complete run in which no trial was pruned or cloned.
        """
        return None

    def choose(self, waiting: Collection[TrialState]) -> TrialState | None:
        """Pick the trial for a free slot, or None to leave it empty.

        The trial that has waited longest comes first in `waiting`.
        """
        return next(iter(waiting), None)


def out_of_reach(state: RunState, time_attr: str, argument: str, first: float) -> str | None:
    """The text for `Policy.why_idle` if no trial went beyond `first`, where a policy begins to act.

    `argument` names the scheduler's setting that the user should lower.
    """
    lasts = [trial.last.number(time_attr) for trial in state.trials.values() if trial.last]
    times = [time for time in lasts if time is not None]
    if not times or len(times) < len(lasts):
        return None  # a closing result may leave the time out, so how far it came is not known
    furthest = max(times)
    if furthest > first:
        return None
    fix = f"Lower {argument}, or let trials report for longer."
    if time_attr == "time_total_s":
        fix += ' That is in seconds. For epochs, pass time_attr="training_iteration".'
    return f"it acts from {time_attr}={first:g} on, and no trial went beyond {furthest:.4g}. {fix}"
