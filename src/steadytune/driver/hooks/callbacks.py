"""Calls users' callbacks as the records come."""

from collections.abc import Callable, Sequence
from typing import Any

from steadytune.callback import Callback
from steadytune.controller.events import Amend
from steadytune.controller.guard import UserCodeGuard
from steadytune.driver.hooks.loggers import Hooks
from steadytune.driver.hooks.trials import TrialViews, is_changed
from steadytune.driver.loop import Driver, Listener
from steadytune.errors import log
from steadytune.experiment import records as r
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import RESERVED_KEYS
from steadytune.experiment.values import copied, encode_metrics
from steadytune.storage.exports.trial_files import Exports

_ENDINGS = {Status.TERMINATED: "on_trial_complete", Status.ERROR: "on_trial_error"}
_FIXED_KEYS = RESERVED_KEYS | {"done"}  # of a result, which the journal derives
_HOOKS = [name for name in vars(Callback) if name.startswith("on_") or name == "setup"]


def check_callbacks(callbacks: Sequence[object]) -> None:
    for callback in callbacks:
        if not isinstance(callback, Callback):
            raise TypeError(
                f"Each callback must be an instance of a steadytune.Callback, not {callback!r}."
            )


def states_of(callbacks: Sequence[Callback]) -> dict[str, Callback]:
    """The callbacks that may have state, by a name that outlasts changes to the list."""
    named: dict[str, Callback] = {}
    for callback in callbacks:
        if type(callback).get_state is not Callback.get_state:
            kind = type(callback).__name__
            named[f"callback.{kind}.{sum(f'.{kind}.' in name for name in named)}"] = callback
    return named


class Callbacks(Listener):
    def __init__(
        self,
        callbacks: Sequence[Callback],
        driver: Driver,
        views: TrialViews,
        exports: Exports,
        guard: UserCodeGuard,
        can_save: bool,
    ) -> None:
        self._driver = driver
        self._views = views
        self._exports = exports
        self._guard = guard
        self._can_save = can_save
        self._iteration = 0
        self._warned: set[str] = set()
        hooks = [Hooks(callback) for callback in callbacks]
        self._hooks: dict[str, list[Callable[..., None]]] = {
            name: [each.get(name) for each in hooks if each.overrides(name)] for name in _HOOKS
        }

    def setup(self, **spec: Any) -> None:
        for hook in self._hooks["setup"]:
            hook(**spec)

    def _call(self, name: str, trial: TrialState | None = None, **arguments: Any) -> None:
        for hook in self._hooks[name]:
            if trial:
                arguments["trial"] = self._views.of(trial.id)
            self._run(name, hook, iteration=self._iteration, **arguments)

    def _run(self, name: str, hook: Callable[..., None], **arguments: Any) -> None:
        with self._views.lending() as lent:
            self._guard.call(hook, trials=self._views.all(), **arguments)
        if any(is_changed(config, original) for config, original in lent):
            self._warn_once(
                f"A callback's {name} changed trial.config, which is a copy, so the trial is not "
                "affected. Put such values in param_space, or change them in the trainable.",
                topic="trial.config",
            )

    def _warn_once(self, text: str, topic: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            log.warning("%s", text)

    def turn(self, driver: Driver, has_begun: bool) -> None:
        self._call("on_step_end" if has_begun else "on_step_begin")
        self._iteration += has_begun

    def observe(self, record: r.Record, state: RunState) -> None:
        if not isinstance(record, r.TrialRecord):
            return
        trial = state.trials[record.trial]
        if type(record) is r.Reported and self._hooks["on_trial_result"] and trial.last:
            self._result(trial)
        elif type(record) is r.Started:
            self._call("on_trial_start", trial)
            if record.checkpoint:
                self._call("on_trial_restore", trial)
        elif type(record) is r.Staged and record.checkpoint in state.checkpoints:
            self._call("on_trial_save", trial)
            checkpoint = self._views.checkpoint(state.checkpoints[record.checkpoint])
            self._call("on_checkpoint", trial, checkpoint=checkpoint)
        elif type(record) is r.Decided and record.cause is Cause.RETRY:
            self._call("on_trial_recover", trial)
        elif type(record) is r.Settled and trial.cause is not Cause.REPLACED:
            name = _ENDINGS.get(trial.status)
            if name and self._hooks[name]:
                self._exports.write_now()  # so that the hook finds the trial's files whole
                self._call(name, trial)

    def _result(self, trial: TrialState) -> None:
        step = trial.last
        assert step is not None
        result = step.result(self._views.decode)
        filled = {key: value for key, value in result.items() if key not in step.metrics}
        fixed = {key: copied(result[key]) for key in _FIXED_KEYS}
        self._call("on_trial_result", trial, result=result)
        ignored = [key for key in filled if key not in result]
        ignored += [key for key in fixed if is_changed(result.get(key), fixed[key])]
        if ignored:
            self._name_ignored(ignored)
        own = {
            key: value
            for key, value in result.items()
            if key not in fixed and not (key in filled and value is filled[key])
        }
        if "done" in step.metrics:
            own["done"] = step.metrics["done"]
        metrics = self._guard.call(encode_metrics, own)
        if metrics is not None and metrics != step.metrics:
            self._driver.inbox.appendleft(Amend(trial.id, metrics))
            wants_save = metrics.get("should_checkpoint") and not trial.is_saved
            if wants_save and self._can_save and trial.attempt:
                self._driver.to_save.add(trial.id)

    def _name_ignored(self, keys: list[str]) -> None:
        new = sorted(set(keys) - self._warned)
        if new:
            self._warned.update(new)
            advice = " To end a trial, use RunConfig(stop=...)." if "done" in new else ""
            log.warning(
                "A callback changed or removed %s in a result. steadytune fills that in, so the "
                "change is not stored. Use a key of your own, or work on a copy.%s",
                ", ".join(map(repr, new)),
                advice,
            )

    def finish(self, driver: Driver) -> None:
        if self._hooks["on_experiment_end"]:
            driver.writer.journal.sync()  # A hook may take long, and the job may be killed meanwhile.
        for hook in self._hooks["on_experiment_end"]:
            self._exports.write_now()
            self._run("on_experiment_end", hook)
