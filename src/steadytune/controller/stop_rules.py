"""`RunConfig.stop` in all its forms, as the controller uses it.

No stopper's state is stored. A resume rebuilds it from the stored results, so the stopper that the
script passes now applies, with the settings that it has now.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from steadytune import stopper as stoppers
from steadytune.config import ResumeConfig
from steadytune.controller.guard import UserCodeGuard
from steadytune.controller.metric_watch import describe_missing
from steadytune.controller.review import Finding, Need, StopReview
from steadytune.controller.stopper_memory import REWINDABLE, BuiltInStoppers, UserStoppers
from steadytune.errors import check_number
from steadytune.experiment import records as r
from steadytune.experiment.fold import Replay
from steadytune.experiment.objects import Objects
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.stopper import FunctionStopper, Stopper


class SearchEnd(Protocol):
    """A condition on which no more trials are made, while those that exist run to their end.

    It learns from every record, the stored ones too. A search lists its own in `_search_ends`.
    """

    @property
    def is_reached(self) -> bool: ...

    def observe(self, record: r.Record, state: RunState) -> None: ...


def _flatten(stop: Any) -> Iterator[Stopper]:
    """The single stoppers in a `stop` that is not a dict. Raises `TypeError` for a bad one."""
    if isinstance(stop, list | tuple):
        for part in stop:
            yield from _flatten(part)
    elif type(stop) is stoppers.CombinedStopper:
        for part in stop.stoppers:
            yield from _flatten(part)
    elif isinstance(stop, Stopper):
        for method in ("__call__", "stop_all"):
            if getattr(type(stop), method) is getattr(Stopper, method):
                raise TypeError(f"The stopper {type(stop).__name__} must implement {method}.")
        yield stop
    elif callable(stop) and not isinstance(stop, type):
        yield FunctionStopper(stop)
    elif stop is not None:
        raise TypeError(
            "stop must be a dict, a function of (trial_id, result), a Stopper instance or a list "
            f"of Stoppers, not {stop!r}."
        )


def _name(stopper: Stopper) -> str:
    if type(stopper) is FunctionStopper:
        return f"the stop function {getattr(stopper.function, '__name__', '')}".rstrip()
    return type(stopper).__name__


def _needs(given: list[Stopper]) -> Iterator[Need]:
    """What each plateau stopper must see before it can stop anything."""
    for stopper in given:
        if type(stopper) is stoppers.TrialPlateauStopper:
            yield Need(_name(stopper), stopper._metric, stopper._wait, is_per_trial=True)
        elif type(stopper) is stoppers.ExperimentPlateauStopper:
            yield Need(_name(stopper), stopper._metric, stopper._size, is_per_trial=False)


def _flaws(stopper: Stopper, opened: r.Opened) -> Iterator[str]:
    """What is amiss with a plateau stopper's settings, whatever the trials report."""
    if type(stopper) is stoppers.TrialPlateauStopper:
        if stopper._std == 0:
            yield "TrialPlateauStopper(std=0) can stop nothing: no deviation is less than 0."
        elif stopper._window == 1 and stopper._threshold is None:
            yield (
                "TrialPlateauStopper(num_results=1) stops every trial at the end of its "
                "grace_period, because one value never deviates. Pass 2 or more."
            )
    elif type(stopper) is stoppers.ExperimentPlateauStopper:
        mode = "max" if stopper._sign > 0 else "min"
        if stopper._metric == opened.metric and opened.mode not in (None, mode):
            yield (
                f"ExperimentPlateauStopper has mode={mode!r} and the run has mode={opened.mode!r}, "
                f"so it watches the worst values of {opened.metric!r}. Pass it the run's mode."
            )


class StopRules:
    """Says when a trial stops, and when the whole run does.

    A dict gives thresholds, and every other form gives stoppers. The object first observes the
    stored records, up to `end_replay`, and then judges new results in `check`.
    """

    def __init__(
        self,
        stop: Any,
        objects: Objects,
        guard: UserCodeGuard,
        search_ends: Sequence[SearchEnd] = (),
    ) -> None:
        self._search_ends = search_ends
        self._decode = objects.decode
        self._guard = guard
        self._thresholds: dict[str, float] = dict(stop) if isinstance(stop, Mapping) else {}
        for key, threshold in self._thresholds.items():
            if not isinstance(threshold, bool):
                check_number(f'stop[{key!r}] (a nested key is written "a/b")', threshold)
        given = [] if isinstance(stop, Mapping) else list(_flatten(stop))
        timeouts = [each.timeout for each in given if type(each) is stoppers.TimeoutStopper]
        self.time_budget_s = min(timeouts, default=None)
        # These are never called. A timeout becomes the run's time budget, which outlasts a resume.
        uncalled = (stoppers.TimeoutStopper, stoppers.NoopStopper)
        self._built_in = BuiltInStoppers(self._fires)
        self._stoppers = [
            self._built_in.adopt(each) for each in given if type(each) not in uncalled
        ]
        self._functions = [each for each in self._stoppers if type(each) is FunctionStopper]
        known_types = (*uncalled, FunctionStopper, *REWINDABLE)
        user_stoppers = [each for each in given if type(each) not in known_types]
        self._users = UserStoppers(user_stoppers, self._fires)
        self._is_replaying = True
        self.review = StopReview(self._thresholds, _needs(given))

    def flaws(self, opened: r.Opened) -> list[Finding]:
        """What can be said against the rules before any trial runs."""
        texts = [text for stopper in self._stoppers for text in _flaws(stopper, opened)]
        return [Finding(text, topic=text) for text in texts]

    def check(
        self, trial: TrialState, step: Step, warn: Callable[[str, str], None], is_last: bool
    ) -> str | None:
        """Why the trial stops at this new result, if it does. With `is_last`, it ends anyway."""
        for key, threshold in self._thresholds.items():
            value = step.number(key)
            if value is None:
                warn(
                    f"The stop rule cannot apply to a result without {describe_missing(key, step)}",
                    key,
                )
            elif value >= threshold:
                if not is_last:
                    self.review.note_limit(key, trial, value)
                return f"reached the stop rule: {key} {value:g} >= {threshold:g}"
        for stopper in self._stoppers:
            if self._fires(stopper, step):
                if not is_last and type(stopper) is not stoppers.MaximumIterationStopper:
                    self.review.note_stopper(_name(stopper), trial)
                return f"stopped by {_name(stopper)}"
        return None

    def _fires(self, stopper: Stopper, step: Step) -> bool:
        """Show a stopper a result. Returns whether it stops the trial."""
        call = stopper.function if type(stopper) is FunctionStopper else stopper.__call__
        return bool(self._guard.call(call, step.attempt.trial, step.result(self._decode)))

    def stop_all(self) -> str | None:
        """Why the whole run stops, if it does."""
        for stopper in self._stoppers:
            if self._guard.call(stopper.stop_all):
                return f"interrupted: {_name(stopper)} stopped the run"
        return None

    @property
    def has_search_ended(self) -> bool:
        """Whether no more trials are to be made."""
        return any(end.is_reached for end in self._search_ends)

    def holds(self, trial: TrialState, step: Step) -> bool:
        """Whether these rules would stop the trial at its last stored result."""
        for key, threshold in self._thresholds.items():
            value = step.number(key)
            if value is not None and value >= threshold:
                return True
        if trial.id in self._built_in.fired or trial.id in self._users.fired:
            return True
        return any(self._fires(function, step) for function in self._functions)

    def observe(self, record: r.Record, state: RunState) -> None:
        for end in self._search_ends:
            end.observe(record, state)
        if self._thresholds or self._stoppers:
            self.review.observe(record, state)
        if self._stoppers and isinstance(record, r.TrialRecord):
            trial = state.trials[record.trial]
            self._built_in.observe(record, trial, self._is_replaying)
            if self._is_replaying and type(record) is r.Rewound:
                self._users.note_rewind(trial)

    def end_replay(self, state: RunState, resume: ResumeConfig, replay: Replay) -> None:
        """The stored records have been observed. `replay` goes through them once more."""
        self._is_replaying = False
        self.review.is_due = False  # The driver that stored those results has spoken of them.
        self._users.catch_up(state, resume, replay)

    def mark_shown(self, state: RunState) -> None:
        """Note on users' stoppers what they have seen, in case the same objects resume the run."""
        self._users.mark_shown(state)
