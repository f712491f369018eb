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
from steadytune.storage.plugin_state import PluginState

# How many trials are made ahead. Schedulers for Ray Tune expect to hear of trials before they run.
_PENDING_AHEAD = 200


class UserPolicy(Policy):
    """Answers the controller's questions by calling the hooks of a user's scheduler.

    It is also the `tune_controller` that those hooks get: see `get_trials` and what follows it.
    `built_in` is the policy of the scheduler's base class. That one is asked first, and its answer
    is what `super().on_trial_result()` returns in the user's code.
    """

    owns_pauses = True

    def __init__(
        self,
        scheduler: TrialScheduler,
        built_in: Policy,
        context: PolicyContext,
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
        self.limit_counts_held = built_in.limit_counts_held
        self.ends_trials_at_budget = built_in.ends_trials_at_budget
        self.lookahead = max(built_in.lookahead, 1 if context.has_searcher else _PENDING_AHEAD)
        if scheduler.set_search_properties(context.metric, context.mode) is False:
            raise ValueError(
                f"{type(scheduler).__name__} refuses the run's metric and mode. "
                "Give them once: to it, or in TuneConfig."
            )
        self._saver = PluginState(scheduler, self._name_of, self._by_name)
        # A snapshot that the replay has not reached yet, and after how many entries it was taken.
        self._snapshot: tuple[int, bytes] | None = None
        self._is_replaying = True
        self._live: dict[str, Trial] = {}  # the trials that have not ended
        self._ended: set[str] = set()  # trials whose end or failure the scheduler was told of
        self._unrecorded: set[str] = set()  # trials with a result that the journal lacks so far
        # The scheduler's calls of `pause_trial` and `stop_trial` that have yet to take effect.
        self._actions: deque[tuple[TrialState, Decision]] = deque()
        self._waiting: Collection[TrialState] = ()  # what `choose` was last given
        self._chosen: TrialState | None = None  # the scheduler's choice, until a trial starts
        self._built_in_says: Decision = CONTINUE  # about the result that is being judged
        self._has_warned_of_change = False

    @property
    def wants_trials(self) -> bool:
        return self._built_in.wants_trials

    def set_time_budget(self, seconds: float | None) -> None:
        self._built_in.set_time_budget(seconds)

    def _name_of(self, value: Any) -> str | None:
        """The name that stands for a live object in a snapshot, or None for any other value."""
        if type(value) is Trial:
            return value.trial_id
        return "controller" if value is self else None

    def _by_name(self, name: str) -> Any:
        return self if name == "controller" else self._views.of(name)

    def save(self) -> bytes | None:
        """The scheduler's state, or None while that is ahead of the journal."""
        return None if self._unrecorded or self._actions else self._saver.dump()

    def start_from(self, entries: int, snapshot: bytes) -> None:
        """Before the replay: take this state once `entries` entries have gone by."""
        self._snapshot = entries, snapshot

    def end_replay(self) -> None:
        self._is_replaying = False

    def _tell(self, hook: Any, trial: TrialState, *more: Any) -> Any:
        """Call a hook about a trial, unless the snapshot to come already includes that call."""
        if self._snapshot:
            return None
        return self._call(hook, self, self._views.of(trial.id), *more)

    def _call(self, hook: Any, *arguments: Any) -> Any:
        with self._views.tracking_configs() as configs:
            answer = self._guard.call(hook, *arguments)
        if any(is_changed(config, original) for config, original in configs):
            self._warn_of_change()
        return answer

    def _add(self, trial: TrialState) -> None:
        """Tell the scheduler of a new trial.

        Copies of a config share the objects in it, so comparing copies would miss a change to one
        of those. Their outlines are compared instead.
        """
        nodes = () if self._is_replaying else pickled_nodes(trial.config)
        objects = [self._views.decode(node) for node in nodes]
        before = outline(objects)
        self._tell(self._scheduler.on_trial_add, trial)
        if outline(objects) != before:
            self._warn_of_change()

    def _warn_of_change(self) -> None:
        if not self._has_warned_of_change:
            self._has_warned_of_change = True
            log.warning(
                "%s changed trial.config, but a trial keeps the config that it was made with. Set "
                "the value in param_space, with sample_from or in a searcher. To change it during "
                "training, use PopulationBasedTraining's custom_explore_fn.",
                type(self._scheduler).__name__,
            )

    def _flat_result(self, step: Step | None) -> dict[str, Any]:
        return flatten(step.result(self._views.decode)) if step else {}

    def observe(self, record: r.Record, state: RunState) -> None:
        """Call the hook that belongs to a record. A replay loads the snapshot on its way."""
        self._built_in.observe(record, state)
        if self._snapshot:
            entries, data = self._snapshot
            if state.entries > entries:
                with self._views.relinked():
                    self._guard.call(self._saver.load, data)
                self._snapshot = None
        if not isinstance(record, r.TrialRecord):
            return
        scheduler = self._scheduler
        trial = state.trials[record.trial]
        if isinstance(record, (r.Reported, r.Exited)):
            self._unrecorded.discard(trial.id)
        if type(record) is r.Reported and self._is_replaying and not record.done:
            # In a live run, `judge` tells of a result before it is recorded.
            self._tell(scheduler.on_trial_result, trial, self._flat_result(trial.last))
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
        """Tell the scheduler that a trial has ended, or that one which had ended goes on."""
        scheduler = self._scheduler
        had_ended = trial.id in self._ended
        if record.status not in FINISHED:
            self._live[trial.id] = self._views.of(trial.id)
            if had_ended:
                self._ended.remove(trial.id)
                self._tell(scheduler.on_trial_add, trial)
            return
        self._live.pop(trial.id, None)
        self._ended.add(trial.id)
        if had_ended:
            return
        if trial.attempt:
            result = self._flat_result(trial.last)
            if self._is_replaying and record.cause is Cause.PRUNED and result.get("done"):
                # The result was judged before it was marked as done, so `observe` has skipped it.
                self._tell(scheduler.on_trial_result, trial, result | {"done": False})
            self._tell(scheduler.on_trial_complete, trial, result | {"done": True})
        else:
            self._tell(scheduler.on_trial_remove, trial)

    def complete(self, config: dict[Any, Any], index: int) -> dict[Any, Any]:
        return self._built_in.complete(config, index)

    def limit(self, step: Step) -> str | None:
        return self._built_in.limit(step)

    def why_idle(self, state: RunState) -> str | None:
        return self._built_in.why_idle(state)

    def judge(
        self, trial: TrialState, step: Step, resumable: bool, view: ControllerView
    ) -> Decision:
        """Call `on_trial_result`, and turn its answer into a decision."""
        scheduler = self._scheduler
        name = type(self._scheduler).__name__
        self._built_in_says = self._built_in.judge(trial, step, resumable, view)
        self._unrecorded.add(trial.id)
        answer = self._tell(scheduler.on_trial_result, trial, self._flat_result(step))
        # The hook may have called `pause_trial` or `stop_trial` for this very trial.
        own = [decision for target, decision in self._actions if target is trial]
        self._actions = deque(
            (target, decision) for target, decision in self._actions if target is not trial
        )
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

    def plan(self, view: ControllerView) -> Plan:
        yield from self._built_in.plan(view)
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
            if choice and self._views.state.trials[choice.trial_id].is_parked:
                choice = self._next_in_line()  # It would choose that one again and again.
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
        # In a replay, the effect of the call is already among the records.
        if not self._is_replaying:
            self._actions.append((self._views.state.trials[trial.trial_id], decision))

    def _built_in_answer(self, scheduler: TrialScheduler) -> str:
        """The built-in decision in Ray Tune's words. `TrialScheduler.on_trial_result` calls it."""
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
        """The default of `choose_trial_to_run`: the first waiting trial, a PENDING one if any."""
        waiting = [trial for trial in self._waiting if trial.is_runnable]
        first = min(waiting, key=lambda trial: trial.status is not Status.PENDING, default=None)
        return self._views.of(first.id) if first else None
