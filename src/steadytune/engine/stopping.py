"""`RunConfig.stop` in all its forms, as the controller uses it.

No stopper's state is stored. A resume rebuilds it from the stored results, so the stopper that the
script passes now applies, with the settings that it has now.
"""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from steadytune import stopper as stoppers
from steadytune.engine.guard import Guard
from steadytune.engine.metric_watch import lack
from steadytune.errors import check_number
from steadytune.experiment import records as r
from steadytune.experiment.objects import Objects
from steadytune.experiment.records import Status
from steadytune.experiment.state import Observer, RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.stopper import FunctionStopper, Stopper

_REWINDABLE = (
    stoppers.MaximumIterationStopper,
    stoppers.TrialPlateauStopper,
    stoppers.ExperimentPlateauStopper,
)
_SHOWN = "_steadytune_shown"  # on a user's stopper: the run, and how many entries it has seen


def _flatten(stop: Any) -> Iterator[Stopper]:
    if type(stop) is stoppers.CombinedStopper or isinstance(stop, list | tuple):
        for part in stop if isinstance(stop, list | tuple) else stop.stoppers:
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


class StopRules:
    def __init__(self, stop: Any, objects: Objects, guard: Guard) -> None:
        self._decode, self._guard = objects.decode, guard
        self._thresholds: dict[str, float] = dict(stop) if isinstance(stop, Mapping) else {}
        for key, threshold in self._thresholds.items():
            if not isinstance(threshold, bool):
                check_number(f'stop[{key!r}] (a nested key is written "a/b")', threshold)
        given = [] if isinstance(stop, Mapping) else list(_flatten(stop))
        timeouts = [s.timeout for s in given if type(s) is stoppers.TimeoutStopper]
        self.time_budget_s = min(timeouts, default=None)
        self._stoppers: list[Stopper] = []
        self._built_in: list[stoppers._Remembering] = []
        self._users: list[Stopper] = []
        for stopper in given:
            if type(stopper) in _REWINDABLE and isinstance(stopper, _REWINDABLE):
                stopper = copy.copy(stopper)
                stopper._forget()
                self._built_in.append(stopper)
            elif type(stopper) in (stoppers.TimeoutStopper, stoppers.NoopStopper):
                continue
            elif type(stopper) is not FunctionStopper:
                self._users.append(stopper)
            self._stoppers.append(stopper)
        self._is_replaying = True
        self._fired: set[str] = set()  # trials whose last stored result a stopper would stop
        self._memories: dict[str, dict[str | None, list[Any]]] = {}  # by trial and checkpoint
        self._rewinds: dict[str, list[tuple[int, int]]] = {}  # by trial: attempt, length

    def check(self, trial: TrialState, step: Step, warn: Callable[[str, str], None]) -> str | None:
        """Why the trial stops at this new result, if it does."""
        for key, threshold in self._thresholds.items():
            value = step.number(key)
            if value is None:
                warn(f"The stop rule cannot apply to a result without {lack(key, step)}", key)
            elif value >= threshold:
                return f"reached the stop rule: {key} {value:g} >= {threshold:g}"
        if self._stoppers:
            result = step.result(self._decode)
            for stopper in self._stoppers:
                if self._fires(stopper, trial.id, result):
                    return f"stopped by {_name(stopper)}"
        return None

    def _fires(self, stopper: Stopper, trial: str, result: dict[str, Any]) -> bool:
        call = stopper.function if type(stopper) is FunctionStopper else stopper.__call__
        return bool(self._guard.call(call, trial, result))

    def stop_all(self) -> str | None:
        """Why the whole run stops, if it does."""
        for stopper in self._stoppers:
            if self._guard.call(stopper.stop_all):
                return f"interrupted: {_name(stopper)} stopped the run"
        return None

    def holds(self, trial: TrialState, step: Step) -> bool:
        """Whether these rules would stop the trial at its last stored result."""
        for key, threshold in self._thresholds.items():
            if (value := step.number(key)) is not None and value >= threshold:
                return True
        functions = [stopper for stopper in self._stoppers if type(stopper) is FunctionStopper]
        return trial.id in self._fired or any(
            self._fires(function, trial.id, step.result(self._decode)) for function in functions
        )

    def observe(self, record: r.Record, state: RunState) -> None:
        if not self._stoppers or not isinstance(record, r.TrialRecord):
            return
        trial = state.trials[record.trial]
        if type(record) is r.Rewound and self._is_replaying:
            self._rewinds.setdefault(trial.id, []).append((trial.attempts, record.length))
        if not self._built_in:
            return
        if type(record) is r.Reported and self._is_replaying:
            self._fired.discard(trial.id)
            self._show(self._built_in, trial)
        elif isinstance(record, r.Staged | r.Cloned):
            saved = self._memories.get(trial.id, {})
            if len(saved) > 2 * len(trial.points):
                saved = {key: saved[key] for key in trial.points if key in saved}
            saved[record.checkpoint] = [s._trials.get(trial.id) for s in self._built_in]
            self._memories[trial.id] = saved
        elif isinstance(record, r.Rewound | r.Started):
            memories = self._memories.get(trial.id, {}).get(trial.restore_point.checkpoint)
            for place, stopper in enumerate(self._built_in):
                stopper._put_back(trial.id, memories[place] if memories else None)

    def _show(self, some: Any, trial: TrialState) -> None:
        assert trial.last is not None
        result = trial.last.result(self._decode)
        if any([self._fires(stopper, trial.id, result) for stopper in some]):  # noqa: C419
            self._fired.add(trial.id)

    def end_replay(self, state: RunState, replay: Callable[[list[Observer]], object]) -> None:
        """Bring users' stoppers up to date, with a second pass over the journal.

        They cannot take a result back, so they are shown only those that no rollback withdraws.
        """
        self._is_replaying = False
        if self._users and state.trials:
            replay([_Survivors(self, state)])
        self._rewinds.clear()

    def mark_shown(self, state: RunState) -> None:
        """Note on users' stoppers what they have seen, in case the same objects resume the run."""
        for stopper in self._users:
            vars(stopper)[_SHOWN] = (
                state.opened.run_id,
                state.entries,
                frozenset(
                    trial.id for trial in state.trials.values() if trial.next_cause is r.Cause.LIMIT
                ),
            )


class _Survivors:
    def __init__(self, rules: StopRules, final: RunState) -> None:
        self._rules, self._final = rules, final
        self._unseen_from = {}
        for stopper in rules._users:
            run_id, entries, fired = vars(stopper).get(_SHOWN, ("", 0, ()))
            is_same_run = run_id == final.opened.run_id
            self._unseen_from[id(stopper)] = entries if is_same_run else 0
            rules._fired.update(fired if is_same_run else ())

    def observe(self, record: r.Record, state: RunState) -> None:
        if type(record) is not r.Reported:
            return
        rules, trial = self._rules, state.trials[record.trial]
        final = self._final.trials[trial.id]
        is_over = final.next_status in (Status.TERMINATED, Status.ERROR)
        cuts = [at for number, at in rules._rewinds.get(trial.id, ()) if number >= trial.attempts]
        if trial.length <= min([*cuts, math.inf if is_over else final.restore_point.length]):
            was_fired = trial.id in rules._fired
            behind = [s for s in rules._users if state.entries > self._unseen_from[id(s)]]
            rules._show(behind, trial)
            if trial.length < final.length and not was_fired:
                rules._fired.discard(trial.id)
