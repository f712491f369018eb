"""`LoggerCallback`: a callback in the terms of an experiment tracker."""

import importlib.util
import sys
from collections.abc import Iterable
from typing import Any

from steadytune._imports import refuser
from steadytune.callback import Callback
from steadytune.experiment.trial import Trial

__all__ = ["CSVLoggerCallback", "JsonLoggerCallback", "LoggerCallback", "TBXLoggerCallback"]
__getattr__ = refuser(__name__, __all__)


class LoggerCallback(Callback):
    """Subclass this and override the `log_` methods you need.

    An exception in `setup` keeps the run from starting. One in any later hook is a warning, and
    the run goes on. Trials wait while a hook runs, so give requests to a server a timeout.

        class Printer(LoggerCallback):
            def log_trial_result(self, iteration, trial, result):
                print(trial, result["loss"])
    """

    def log_trial_start(self, trial: Trial) -> None:
        """At every start of a trial."""

    def log_trial_restore(self, trial: Trial) -> None:
        """When a trial starts from a checkpoint."""

    def log_trial_save(self, trial: Trial) -> None:
        """After each checkpoint."""

    def log_trial_result(self, iteration: int, trial: Trial, result: dict[str, Any]) -> None:
        """After each result."""

    def log_trial_end(self, trial: Trial, failed: bool = False) -> None:
        """When a trial has become TERMINATED, or ERROR with `failed`."""

    def on_trial_start(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self.log_trial_start(trial)

    def on_trial_restore(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self.log_trial_restore(trial)

    def on_trial_save(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self.log_trial_save(trial)

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        self.log_trial_result(iteration, trial, result)

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self.log_trial_end(trial, failed=False)

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self.log_trial_end(trial, failed=True)


class JsonLoggerCallback(LoggerCallback):
    """Asks for `params.json` and `result.json`, which every trial gets in any case."""


class CSVLoggerCallback(LoggerCallback):
    """Asks for `progress.csv`, which every trial gets in any case."""


class TBXLoggerCallback(LoggerCallback):
    """Asks for TensorBoard events, which trials otherwise get only if tensorboardX is installed."""


def _wants_events(callbacks: Iterable[Callback]) -> bool:
    """Whether trials get TensorBoard event files. This does not import tensorboardX."""
    return (
        any(isinstance(callback, TBXLoggerCallback) for callback in callbacks)
        or sys.modules.get("tensorboardX") is not None
        or importlib.util.find_spec("tensorboardX") is not None
    )
