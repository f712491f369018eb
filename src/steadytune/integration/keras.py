"""Reports Keras's logs, and saves its model."""

from collections.abc import Callable
from typing import Any

from steadytune._imports import refuser
from steadytune.errors import missing_extra, refuses_unknown_arguments
from steadytune.integration._reporting import (
    Hooks,
    Metrics,
    choose_metrics,
    hook_names,
    metric_names,
    report_saving,
)

try:
    from keras.callbacks import Callback
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] != "keras":
        raise  # Keras is installed, and its error names the backend that is missing
    raise missing_extra("keras", __name__, "keras") from error

__all__ = ["TuneReportCheckpointCallback"]

__getattr__ = refuser(__name__, __all__)

_SPANS = ["epoch", "train", "test", "predict", "train_batch", "test_batch", "predict_batch"]
_HOOKS = [f"{span}_{edge}" for span in _SPANS for edge in ("begin", "end")]


@refuses_unknown_arguments
class TuneReportCheckpointCallback(Callback):
    """Reports Keras's logs at the hooks in `report_metrics_on` and in `checkpoint_on`.

    At the latter, it also saves the model and its optimizer as `model.keras`. `metrics` picks
    some of the logs, and as a dict renames them: `{"accuracy": "val_accuracy"}`.
    """

    def __init__(
        self,
        checkpoint_on: Hooks = "epoch_end",
        report_metrics_on: Hooks = "epoch_end",
        metrics: Metrics = None,
    ) -> None:
        super().__init__()
        self._saves_on = hook_names("checkpoint_on", checkpoint_on, _HOOKS)
        self._reports_on = hook_names("report_metrics_on", report_metrics_on, _HOOKS)
        self._names = metric_names(metrics)

    def _handle(self, logs: dict[str, Any] | None, when: str) -> None:
        if when in self._saves_on or when in self._reports_on:
            save = self.model.save if when in self._saves_on else None
            report_saving(choose_metrics(self._names, logs or {}), "model.keras", save)


def _hook(when: str) -> Callable[..., None]:
    """Make the method for one hook. Keras passes an index to those of epochs and batches."""

    def with_index(self: TuneReportCheckpointCallback, index: int, logs: Any = None) -> None:
        self._handle(logs, when)

    def without_index(self: TuneReportCheckpointCallback, logs: Any = None) -> None:
        self._handle(logs, when)

    return with_index if "epoch" in when or "batch" in when else without_index


# Give the callback a method for every hook, such as `on_epoch_end`.
for _when in _HOOKS:
    setattr(TuneReportCheckpointCallback, f"on_{_when}", _hook(_when))
