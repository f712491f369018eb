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
from steadytune.storage.exports.batches import Exports

_ENDING_HOOKS = {Status.TERMINATED: "on_trial_complete", Status.ERROR: "on_trial_error"}
# The keys of a result that are derived from the journal, so that a callback cannot change them.
_FIXED_KEYS = RESERVED_KEYS | {"done"}
_HOOKS = [name for name in vars(Callback) if name.startswith("on_") or name == "setup"]


def with_state(callbacks: Sequence[Callback]) -> dict[str, Callback]:
    """The callbacks that override `get_state`, by the names that their snapshots have.

    A name is the class and a count within that class, such as "callback.Tally.0". So a callback
    finds its snapshot even if the script has added callbacks of other classes.
    """
    named: dict[str, Callback] = {}
    for callback in callbacks:
        if type(callback).get_state is not Callback.get_state:
            kind = type(callback).__name__
            earlier = sum(f".{kind}." in name for name in named)
            named[f"callback.{kind}.{earlier}"] = callback
    return named


class Callbacks(Listener):
    """Calls the hook that belongs to each record, on every callback that overrides it.

    `can_save` says whether a worker can be asked for a checkpoint after any result.
    """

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
        self._iteration = 0  # counts the turns of the loop
        self._warned: set[str] = set()  # result keys, and "trial.config", that were warned about
        hooks = [Hooks(callback) for callback in callbacks]
        self._hooks: dict[str, list[Callable[..., None]]] = {
            name: [each.get(name) for each in hooks if each.overrides(name)] for name in _HOOKS
        }

    def setup(self, **spec: Any) -> None:
        """Call the `setup` hooks. They are not guarded: an error keeps the run from starting."""
        for hook in self._hooks["setup"]:
            hook(**spec)

    def _call_all(self, name: str, trial: TrialState | None = None, **arguments: Any) -> None:
        for hook in self._hooks[name]:
            if trial:
                arguments["trial"] = self._views.of(trial.id)
            self._call_one(name, hook, iteration=self._iteration, **arguments)

    def _call_one(self, name: str, hook: Callable[..., None], **arguments: Any) -> None:
        with self._views.tracking_configs() as configs:
            self._guard.call(hook, trials=self._views.all(), **arguments)
        has_changed_config = any(is_changed(config, original) for config, original in configs)
        if has_changed_config and "trial.config" not in self._warned:
            self._warned.add("trial.config")
            log.warning(
                "A callback's %s changed trial.config, which is a copy, so the trial is not "
                "affected. Put such values in param_space, or change them in the trainable.",
                name,
            )

    def before_turn(self, driver: Driver) -> None:
        self._call_all("on_step_begin")

    def after_turn(self, driver: Driver) -> None:
        self._call_all("on_step_end")
        self._iteration += 1

    def observe(self, record: r.Record, state: RunState) -> None:
        """Call the hooks for a record. A trial that a restart has replaced gets no ending hook."""
        if not isinstance(record, r.TrialRecord):
            return
        trial = state.trials[record.trial]
        if type(record) is r.Reported and self._hooks["on_trial_result"] and trial.last:
            self._show_result(trial)
        elif type(record) is r.Started:
            self._call_all("on_trial_start", trial)
            if record.checkpoint:
                self._call_all("on_trial_restore", trial)
        elif type(record) is r.Staged and record.checkpoint in state.checkpoints:
            self._call_all("on_trial_save", trial)
            checkpoint = self._views.checkpoint(state.checkpoints[record.checkpoint])
            self._call_all("on_checkpoint", trial, checkpoint=checkpoint)
        elif type(record) is r.Decided and record.cause is Cause.RETRY:
            self._call_all("on_trial_recover", trial)
        elif type(record) is r.Settled and trial.cause is not Cause.REPLACED:
            name = _ENDING_HOOKS.get(trial.status)
            if name and self._hooks[name]:
                self._exports.write_now()  # so that the hook finds the trial's files whole
                self._call_all(name, trial)

    def _show_result(self, trial: TrialState) -> None:
        """Call `on_trial_result`, and have the controller store what the callbacks changed."""
        step = trial.last
        assert step is not None
        result = step.result(self._views.decode)
        auto_filled = {key: value for key, value in result.items() if key not in step.metrics}
        fixed = {key: copied(result[key]) for key in _FIXED_KEYS}
        self._call_all("on_trial_result", trial, result=result)

        ignored = [key for key in auto_filled if key not in result]
        ignored += [key for key in fixed if is_changed(result.get(key), fixed[key])]
        if ignored:
            self._warn_of_ignored(ignored)

        # Store the trial's own metrics, and the auto-filled ones that a callback has replaced.
        to_store = {
            key: value
            for key, value in result.items()
            if key not in fixed and not (key in auto_filled and value is auto_filled[key])
        }
        if "done" in step.metrics:
            to_store["done"] = step.metrics["done"]
        metrics = self._guard.call(encode_metrics, to_store)
        if metrics is not None and metrics != step.metrics:
            # An amendment is for the trial's last result, so it goes before any other event.
            self._driver.inbox.appendleft(Amend(trial.id, metrics))
            wants_save = metrics.get("should_checkpoint") and not trial.is_saved
            if wants_save and self._can_save and trial.attempt:
                self._driver.to_save.add(trial.id)

    def _warn_of_ignored(self, keys: list[str]) -> None:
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
            # A hook may take long, and the driver may be killed meanwhile.
            driver.writer.journal.sync()
        for hook in self._hooks["on_experiment_end"]:
            self._exports.write_now()
            self._call_one("on_experiment_end", hook)
