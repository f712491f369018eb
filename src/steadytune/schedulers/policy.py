"""What the controller asks of a scheduler.

A policy answers with values and changes nothing when it does. All that it remembers, it learns in
`observe`, so replaying the journal rebuilds it exactly, under whatever settings it has now.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from steadytune.experiment.objects import Objects
from steadytune.experiment.records import AnyRecord, Cause, Mode, Record
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.experiment.values import Encoded, Json


@dataclass(frozen=True)
class Continue:
    """Go on. For a trial that is held: wait for a slot again."""

    save: bool = False  # with a checkpoint of this result, if the trainable can be asked for one
    reason: str = ""


@dataclass(frozen=True)
class Stop:
    reason: str
    cause: Cause = Cause.PRUNED


@dataclass(frozen=True)
class Pause:
    reason: str
    cause: Cause = Cause.YIELDED


@dataclass(frozen=True)
class Clone:
    """Start again from another trial's checkpoint, with a new config."""

    checkpoint: str
    config: Json
    reason: str
    changes: Encoded = field(default_factory=dict)


Decision: TypeAlias = Continue | Stop | Pause | Clone

# Each step takes effect before the next is asked for.
Plan: TypeAlias = Iterable[AnyRecord | tuple[TrialState, Decision]]

CONTINUE = Continue()

# Times within this factor of each other count as the same: clocks never agree exactly.
SAME_TIME = 1.1


@dataclass(frozen=True)
class PolicyContext:
    """What a policy is made for."""

    metric: str | None
    mode: Mode | None
    seed: int
    objects: Objects
    call: Callable[..., Any]  # calls users' code; if that raises, the run stops and this gives None
    has_searcher: bool = False
    is_unbounded: bool = False  # whether there is no limit to how many trials may be unfinished


class ControllerView(Protocol):
    """What a policy may know besides the records."""

    state: RunState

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
        """The decision for a trial that would be paused or cloned if it had a checkpoint."""


class Policy:
    """First in, first out: every trial runs to its end. Other policies override what they need."""

    metrics: tuple[str, ...] = ()  # what it needs in a result
    lookahead: float = 0  # how many trials it wants made before there is room for them
    holds_trials = False  # if not, a resume frees the trials that another policy held
    compares_groups = False  # whether it works worse when few trials may be unfinished
    warnings: tuple[str, ...] = ()  # about its settings, shown as a run begins
    owns_pauses = False  # whether it takes every PAUSED trial for one that it paused itself

    @property
    def has_plans(self) -> bool:
        """Whether `plan` has something to say although only a result was recorded."""
        return False

    def observe(self, record: Record, state: RunState) -> None:
        """Learn from a record, which `state` already includes."""

    def complete(self, config: dict[Any, Any], index: int) -> dict[Any, Any]:
        """A new trial's config, with whatever this policy adds."""
        return config

    def limit(self, step: Step) -> str | None:
        """Why the trial has trained as long as this policy allows, if it has."""
        return None

    def judge(
        self, trial: TrialState, step: Step, resumable: bool, scene: ControllerView
    ) -> Decision:
        """Decide on a result that is not recorded yet.

        `resumable` says whether the trial could start again from exactly this result.
        """
        return CONTINUE

    def plan(self, scene: ControllerView) -> Plan:
        """Decide on other trials, after anything but a mere result has happened."""
        return ()

    def why_idle(self, state: RunState) -> str | None:
        """Why it had no chance to act in a run that is complete, and the fix, if that is so."""
        return None

    def choose(self, waiting: Collection[TrialState]) -> TrialState | None:
        """The next trial to start, of those that wait, longest first."""
        return next(iter(waiting), None)


def out_of_reach(state: RunState, time_attr: str, setting: str, first: float) -> str | None:
    """Says so if no trial went on beyond `first`, the time at which a policy begins to act."""
    lasts = [trial.last.number(time_attr) for trial in state.trials.values() if trial.last]
    times = [time for time in lasts if time is not None]
    if not times or len(times) < len(lasts):
        return None  # a closing result may leave the time out, so how far it came is not known
    furthest = max(times)
    if furthest > first:
        return None
    fix = f"Lower {setting}, or let trials report for longer."
    if time_attr == "time_total_s":
        fix += ' That is in seconds. For epochs, pass time_attr="training_iteration".'
    return f"it acts from {time_attr}={first:g} on, and no trial went beyond {furthest:.4g}. {fix}"
