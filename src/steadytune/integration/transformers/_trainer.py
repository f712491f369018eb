"""All that relies on the Trainer's private parts.

A callback is not given its Trainer, nor the folder that it resumes from. It cannot tell the last of
several evaluation datasets, save between steps, or end a training before its first step.
"""

import contextlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from transformers import Trainer


class Overrides:
    """Attributes that are set for a while, and then put back."""

    def __init__(self) -> None:
        self._undoing = contextlib.ExitStack()

    def set(self, owner: object, **values: Any) -> None:
        for name, value in values.items():
            if name in vars(owner):
                self._undoing.callback(setattr, owner, name, getattr(owner, name))
            else:
                self._undoing.callback(delattr, owner, name)
            setattr(owner, name, value)

    def undo(self) -> None:
        self._undoing.close()


def _calls_of(method: Callable[..., Any]) -> Iterator[dict[str, Any]]:
    """The local variables of each call of this method that is under way, innermost first."""
    code = inspect.unwrap(method).__code__
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code is code:
            yield frame.f_locals


def find_training() -> tuple[Any, str | None]:
    """The Trainer whose `train` has called the callback, and the folder that it resumes from."""
    for variables in _calls_of(Trainer.train):
        return variables["self"], variables["resume_from_checkpoint"]
    raise TypeError(
        "TuneReportCheckpointCallback needs transformers' own Trainer.train, which this trainer "
        "does not call. Use steadytune.report in a callback of your own."
    )


def has_more_datasets() -> bool:
    """Whether `evaluate` is going through a dict of datasets, and has not reached the last."""
    for variables in _calls_of(Trainer.evaluate):
        datasets = variables["eval_dataset"]
        if isinstance(datasets, dict) and variables["eval_dataset_name"] != list(datasets)[-1]:
            return True
    return False


def call_last(trainer: Any, callback: object) -> None:
    """Put a callback after the others, which may add to a checkpoint or decide to stop."""
    handler = trainer.callback_handler
    # This is a new list, since the handler is going through the old one.
    handler.callbacks = [other for other in handler.callbacks if other is not callback] + [callback]


def save_checkpoint(trainer: Any) -> None:
    trainer._save_checkpoint(trainer.model_wrapped, None)


def skip_training(trainer: Any, overrides: Overrides) -> None:
    """Have `train` go straight to its end. It would take a step before it looks at the flag."""
    trainer.control.should_training_stop = True
    overrides.set(trainer, _run_epoch=lambda *args, **kwargs: None)
