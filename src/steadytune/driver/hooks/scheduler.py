"""A user's Ray-style `TrialScheduler`, as a policy.

Such a scheduler changes as it is asked, so it cannot be rebuilt from the records alone. It is saved
from time to time, and a resume tells it again of what was recorded after that.
"""

from collections import deque
from collections.abc import Collection
from typing import Any

from steadytune.controller.guard import UserCodeGuard
from steadytune.driver.hooks.trials import TrialViews, is_changed
from steadytune.errors import log
from steadytune.experiment import records as r
from steadytune.experiment.objects import pickled_nodes
from steadytune.experiment.outline import outline
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.experiment.transitions import FINISHED
from steadytune.experiment.trial import Trial
from steadytune.experiment.values import flatten
from steadytune.schedulers import TrialScheduler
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
)
from steadytune.storage.plugin_state import PluginState, is_users

_HOOKS = [name for name in vars(TrialScheduler) if name.startswith(("on_", "choose_"))]
_PENDING_AHEAD = 200  # as in Ray, whose schedulers expect to be told of trials before they run


def has_hooks(scheduler: TrialScheduler) -> bool:
    return any(is_users(scheduler, hook) for hook in _HOOKS)


class UserPolicy(Policy):
    """Also the `tune_controller` that the hooks get. `built_in` is the policy of its base class."""

    owns_pauses = True

    def __init__(
        self,
        scheduler: TrialScheduler,
        built_in: Policy,
        setting: PolicyContext,
        search_alg: Any,
        views: TrialViews,
        guard: UserCodeGuard,
    ) -> None:
        self._scheduler = scheduler
        self._built_in = built_in
        self._views = views
        self._guard = guard
        self.search_alg = search_alg
        self.name = f"scheduler.{type(scheduler).__name__}"
        self.metrics = built_in.metrics
        self.holds_trials = built_in.holds_trials
        self.lookahead = max(built_in.lookahead, 1 if setting.has_searcher else _PENDING_AHEAD)
        if scheduler.set_search_properties(setting.metric, setting.mode) is False:
            raise ValueError(
                f"{type(scheduler).__name__} refuses the run's metric and mode. "
                "Give them once: to it, or in TuneConfig."
            )
        self._saver = PluginState(scheduler, self._name_of, self._by_name)
        self._snapshot: tuple[int, bytes] | None = None
        self._is_replaying = True
        self._live: dict[str, Trial] = {}
        self._ended: set[str] = set()  # those whose end it was told of
        self._unrecorded: set[str] = set()  # those with a result that only it knows of
        self._actions: deque[tuple[TrialState, Decision]] = deque()
        self._waiting: Collection[TrialState] = ()
        self._chosen: TrialState | None = None
        self._built_in_says: Decision = CONTINUE
        self._has_warned = False  # of a change to a config

    def _name_of(self, value: Any) -> str | None:
        return value.trial_id if type(value) is Trial else "controller" if value is self else None

    def _by_name(self, name: str) -> Any:
        return self if name == "controller" else self._views.of(name)

    def save(self) -> bytes | None:
        """Its state, unless that is ahead of the journal."""
        return None if self._unrecorded or self._actions else self._saver.dump()

    def start_from(self, entries: int, snapshot: bytes) -> None:
        """Before the replay: take this state once `entries` entries have gone by."""
        self._snapshot = entries, snapshot

    def end_replay(self) -> None:
        self._is_replaying = False

    def _tell(self, hook: Any, trial: TrialState, *more: Any) -> Any:
        if self._snapshot:
            return None
        return self._call(hook, self, self._views.of(trial.id), *more)

    def _call(self, hook: Any, *arguments: Any) -> Any:
        with self._views.lending() as lent:
            answer = self._guard.call(hook, *arguments)
        if any(is_changed(config, original) for config, original in lent):
            self._warn_of_change()
        return answer

    def _add(self, trial: TrialState) -> None:
        """Tell of a new trial. Copies of a config share its objects, so those are watched too."""
        nodes = () if self._is_replaying else pickled_nodes(trial.config)
        objects = [self._views.decode(node) for node in nodes]
        before = outline(objects)
        self._tell(self._scheduler.on_trial_add, trial)
        if outline(objects) != before:
            self._warn_of_change()

    def _warn_of_change(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s changed trial.config, but a trial keeps the config that it was made with. Set "
                "the value in param_space, with sample_from or in a searcher. To change it during "
                "training, use PopulationBasedTraining's custom_explore_fn.",
                type(self._scheduler).__name__,
            )

    def _flat(self, step: Step | None) -> dict[str, Any]:
        return flatten(step.result(self._views.decode)) if step else {}

    def observe(self, record: r.Record, state: RunState) -> None:
        self._built_in.observe(record, state)
        if self._snapshot and state.entries > self._snapshot[0]:
            with self._views.relinked():
                self._guard.call(self._saver.load, self._snapshot[1])
            self._snapshot = None
        if not isinstance(record, r.TrialRecord):
            return
        scheduler = self._scheduler
        trial = state.trials[record.trial]
        if isinstance(record, (r.Reported, r.Exited)):
            self._unrecorded.discard(trial.id)
        if type(record) is r.Reported and self._is_replaying and not record.done:
            self._tell(scheduler.on_trial_result, trial, self._flat(trial.last))
        elif type(record) is r.Created:
            self._live[trial.id] = self._views.of(trial.id)
            self._add(trial)
        elif type(record) is r.Started:
            self._chosen = None
        elif type(record) is r.Failed:
            self._tell(scheduler.on_trial_error, trial)
            self._ended.add(trial.id)
        elif type(record) is r.Decided:
            self._decided(trial, record)

    def _decided(self, trial: TrialState, record: r.Decided) -> None:
        scheduler = self._scheduler
        is_known = trial.id not in self._ended
        if record.status not in FINISHED:
            self._live[trial.id] = self._views.of(trial.id)
            if not is_known:
                self._ended.remove(trial.id)
                self._tell(scheduler.on_trial_add, trial)
            return
        self._live.pop(trial.id, None)
        self._ended.add(trial.id)
        if is_known and trial.attempt:
            result = self._flat(trial.last)
            if self._is_replaying and record.cause is Cause.PRUNED and result.get("done"):
                self._tell(scheduler.on_trial_result, trial, result | {"done": False})
            self._tell(scheduler.on_trial_complete, trial, result | {"done": True})
        elif is_known:
            self._tell(scheduler.on_trial_remove, trial)

    def complete(self, config: dict[Any, Any], index: int) -> dict[Any, Any]:
        return self._built_in.complete(config, index)

    def limit(self, step: Step) -> str | None:
        return self._built_in.limit(step)

    def why_idle(self, state: RunState) -> str | None:
        return self._built_in.why_idle(state)

    def judge(
        self, trial: TrialState, step: Step, resumable: bool, scene: ControllerView
    ) -> Decision:
        scheduler = self._scheduler
        name = type(self._scheduler).__name__
        self._built_in_says = self._built_in.judge(trial, step, resumable, scene)
        self._unrecorded.add(trial.id)
        answer = self._tell(scheduler.on_trial_result, trial, self._flat(step))
        own = [decision for target, decision in self._actions if target is trial]
        self._actions = deque(action for action in self._actions if action[0] is not trial)
        if answer == scheduler.STOP and not isinstance(self._built_in_says, Stop):
            return Stop(f"stopped by {name}")
        if own:
            return own[-1]
        if answer == self._built_in_answer(scheduler):
            return self._built_in_says
        if answer == scheduler.PAUSE:
            return Pause(f"paused by {name}")
        if answer not in (scheduler.CONTINUE, scheduler.NOOP):
            self._guard.fail(
                f"{name}.on_trial_result returned {answer!r}, not CONTINUE, PAUSE, STOP or NOOP."
            )
        return CONTINUE

    @property
    def has_plans(self) -> bool:
        return bool(self._actions)

    def plan(self, scene: ControllerView) -> Plan:
        yield from self._built_in.plan(scene)
        while self._actions:
            trial, decision = self._actions.popleft()
            if trial.next_status not in FINISHED:
                yield trial, decision

    def choose(self, waiting: Collection[TrialState]) -> TrialState | None:
        # A choice stands until there is room for it: the scheduler may not make it twice.
        if not (self._chosen and self._chosen.is_runnable):
            self._waiting = waiting
            choice = self._call(self._scheduler.choose_trial_to_run, self)
            if choice is not None and not isinstance(choice, Trial):
                self._guard.fail(f"choose_trial_to_run returned {choice!r}, not a Trial or None.")
                return None
            self._chosen = self._views.state.trials[choice.trial_id] if choice else None
        chosen = self._chosen
        return chosen if chosen and chosen.is_runnable and not self._actions else None

    def get_trials(self) -> list[Trial]:
        """All trials so far."""
        return self._views.all()

    def get_live_trials(self) -> set[Trial]:
        """The trials that have not ended."""
        return set(self._live.values())

    def pause_trial(self, trial: Trial, should_checkpoint: bool = True) -> None:
        """Pause a trial at its next result with a checkpoint. It is never paused without one."""
        self._act(trial, Pause(f"paused by {type(self._scheduler).__name__}"))

    def stop_trial(self, trial: Trial) -> None:
        """End a trial."""
        self._act(trial, Stop(f"stopped by {type(self._scheduler).__name__}"))

    def _act(self, trial: Trial, decision: Decision) -> None:
        if not self._is_replaying:  # or its effect is among the records
            self._actions.append((self._views.state.trials[trial.trial_id], decision))

    def _built_in_answer(self, scheduler: TrialScheduler) -> str:
        if scheduler is not self._scheduler:
            if type(scheduler)._make_policy is TrialScheduler._make_policy:
                return scheduler.CONTINUE
            raise TypeError(
                f"A {type(scheduler).__name__} inside another scheduler cannot decide. "
                "Subclass it instead, and call super().on_trial_result()."
            )
        says = self._built_in_says
        if isinstance(says, Continue):
            return scheduler.CONTINUE
        return scheduler.STOP if isinstance(says, Stop) else scheduler.PAUSE

    def _next_in_line(self) -> Trial | None:
        waiting = [trial for trial in self._waiting if trial.is_runnable]
        first = min(waiting, key=lambda trial: trial.status is not Status.PENDING, default=None)
        return self._views.of(first.id) if first else None
