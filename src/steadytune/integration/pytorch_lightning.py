"""Reports what a LightningModule logs, and saves its trainer."""

import contextlib
import importlib
import warnings
from collections.abc import Callable
from typing import Any

from steadytune._imports import refuser
from steadytune.errors import missing_extra, refuses_unknown_arguments
from steadytune.integration._reporting import (
    Hooks,
    Metrics,
    check_filename,
    describe_unlogged,
    hook_names,
    metric_names,
    report_saving,
)
from steadytune.worker.calls import is_in_trial

__all__ = ["TuneReportCallback", "TuneReportCheckpointCallback"]

__getattr__ = refuser(__name__, __all__)


def _make_base_class() -> Any:
    """A class that derives from the `Callback` of each Lightning that is installed.

    Lightning comes under two names, and the trainer of each takes only its own callbacks.
    """
    bases = []
    for name in ("lightning.pytorch", "pytorch_lightning"):
        with contextlib.suppress(ModuleNotFoundError):
            bases.append(importlib.import_module(name).Callback)
    if not bases:
        raise missing_extra("lightning", __name__, "lightning")
    distinct_bases = tuple(dict.fromkeys(bases))
    return type("_Callback", distinct_bases, {"__module__": __name__})


_Callback = _make_base_class()
# Saving calls the first of these, so a report there would never end.
_NO_HOOKS = ("on_save_checkpoint", "on_load_checkpoint")
_HOOKS = [
    name.removeprefix("on_")
    for name in dir(_Callback)
    if name.startswith("on_") and name not in _NO_HOOKS
]


@refuses_unknown_arguments
class TuneReportCheckpointCallback(_Callback):  # type: ignore[misc, valid-type]
    """Reports the logged metrics at the hooks in `on`, with the trainer saved as `filename`.

    `metrics` picks some of them, and as a dict renames them: `{"loss": "val_loss"}`.
    Nothing is reported during the sanity check, or while none of them is logged. With several
    ranks, rank 0's metrics count. Outside a trial it does nothing.
    """

    def __init__(
        self,
        metrics: Metrics = None,
        filename: str = "checkpoint",
        save_checkpoints: bool = True,
        on: Hooks = "validation_end",
    ) -> None:
        super().__init__()
        self._names = metric_names(metrics)
        self._filename = check_filename(filename)
        self._saves = save_checkpoints
        self._on = hook_names("on", on, _HOOKS)

    def _handle(self, trainer: Any, when: str) -> None:
        if when not in self._on or trainer.sanity_checking or not is_in_trial():
            return
        logged = trainer.callback_metrics  # every rank reads it, since that may reduce across them
        metrics = self._choose(logged) if trainer.is_global_zero else {}
        is_due = bool(metrics)
        if self._saves and trainer.world_size > 1:
            # Saving waits for every rank, and some metrics are logged on rank 0 alone.
            is_due = trainer.strategy.broadcast(is_due)
        if is_due:
            save = trainer.save_checkpoint if self._saves else None
            report_saving(metrics, self._filename, save)

    def _choose(self, logged: dict[str, Any]) -> dict[str, Any]:
        names = self._names or {name: name for name in logged}
        metrics = {}
        for key, name in names.items():
            if name in logged:
                metrics[key] = logged[name]
            else:
                # This is no error: what is logged at an epoch's end misses the first validation.
                warnings.warn(describe_unlogged(name, logged), stacklevel=1)
        return metrics


@refuses_unknown_arguments
class TuneReportCallback(TuneReportCheckpointCallback):
    """Reports as `TuneReportCheckpointCallback` does, and saves nothing."""

    def __init__(self, metrics: Metrics = None, on: Hooks = "validation_end") -> None:
        super().__init__(metrics, save_checkpoints=False, on=on)


def _hook(when: str) -> Callable[..., None]:
    def hook(self: TuneReportCheckpointCallback, trainer: Any, *args: Any, **kwargs: Any) -> None:
        self._handle(trainer, when)

    return hook


# Give the callback a method for every hook, such as `on_validation_end`.
for _when in _HOOKS:
    setattr(TuneReportCheckpointCallback, f"on_{_when}", _hook(_when))
