"""What a resume needs, and the Trainer does not restore."""

import contextlib
from pathlib import Path
from typing import Any, Self

import msgspec

_FILE = "steadytune.json"


class Notes(msgspec.Struct):
    """What the callback adds to each checkpoint."""

    learning_rate: float  # as in the TrainingArguments, before any schedule
    has_stopped_early: bool = False  # whether a callback ended the training for an evaluation
    later_evaluations: int = 0  # how many were reported after the training

    @classmethod
    def read(cls, folder: str | None) -> Self | None:
        """The notes of a checkpoint, or None if there is none that a trial has reported."""
        if folder:
            with contextlib.suppress(FileNotFoundError):
                return msgspec.json.decode(Path(folder, _FILE).read_bytes(), type=cls)
        return None

    def write(self, folder: Path) -> None:
        (folder / _FILE).write_bytes(msgspec.json.encode(self, enc_hook=float))  # for NumPy's


def restore_callbacks(trainer: Any) -> None:
    """Give callbacks their counters back, such as the patience of an `EarlyStoppingCallback`.

    The Trainer always saves them, but by default does not load them.
    """
    for callback in trainer.callback_handler.callbacks:
        saved = trainer.state.stateful_callbacks.get(type(callback).__name__)
        if isinstance(saved, dict):  # a list stands for several callbacks of one class
            for name, value in saved.get("attributes", {}).items():
                setattr(callback, name, value)


def change_learning_rate(trainer: Any, saved_rate: float) -> None:
    """Scale the restored schedule to the `learning_rate` of this attempt, which PBT may change.

    Loading the optimizer and the schedule has brought back the rate that they were saved with.
    """
    rate = trainer.args.learning_rate
    base_rates = getattr(trainer.lr_scheduler, "base_lrs", [])
    if rate == saved_rate or not saved_rate or rate in base_rates:
        return
    factor = rate / saved_rate
    base_rates[:] = [base * factor for base in base_rates]
    for group in trainer.optimizer.param_groups:
        for key in group.keys() & {"lr", "initial_lr"}:
            group[key] *= factor
    if last_rates := getattr(trainer.lr_scheduler, "_last_lr", None):  # which the Trainer logs
        last_rates[:] = [group["lr"] for group in trainer.optimizer.param_groups]
