"""Helpers for trying a trainable before a search."""

import tempfile
from collections.abc import Mapping
from typing import Any

from steadytune import _imports
from steadytune.errors import TuneError
from steadytune.experiment.values import flatten
from steadytune.worker.wrappers import wrap

__all__ = ["flatten_dict", "validate_save_restore"]

__getattr__ = _imports.refuser(__name__)


def flatten_dict(dt: Mapping[Any, Any], delimiter: str = "/") -> dict[str, Any]:
    """`{"a": {"b": 1}}` as `{"a/b": 1}`."""
    return flatten(dt, delimiter)


def validate_save_restore(trainable_cls: Any, config: dict[Any, Any] | None = None) -> bool:
    """Train a `Trainable` class for three steps here, save it, and go on in a new instance.

    The checkpoint is moved in between, as a resume elsewhere would. Returns True, or raises.

        validate_save_restore(Model, config={"lr": 0.1})
    """
    wrapped = wrap(trainable_cls)
    if not wrapped.is_class:
        raise TypeError(f"validate_save_restore takes a Trainable class, not {trainable_cls!r}.")
    first = wrapped(config or {})
    second = wrapped(config or {})
    try:
        for _ in range(3):
            first.train()
        with tempfile.TemporaryDirectory() as moved:
            with tempfile.TemporaryDirectory() as folder:
                first.save(folder).checkpoint.to_directory(moved)
            second.restore(moved)
            wanted = first.train()["training_iteration"]
            found = second.train()["training_iteration"]
    finally:
        first.stop()
        second.stop()
    if found != wanted:
        raise TuneError(
            f"After a restore, {wrapped.__name__} reports training_iteration {found}, not "
            f"{wanted}. Save its own counter in save_checkpoint, or use self.iteration."
        )
    return True
