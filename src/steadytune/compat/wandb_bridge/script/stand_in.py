"""Takes the place of wandb where that is not installed. It has only what plain scripts use."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

IS_STAND_IN = True
_IGNORED = (
    *("Audio", "Histogram", "Html", "Image", "Settings", "Video"),
    *("alert", "log_artifact", "log_code", "log_model", "save", "unwatch", "watch"),
)
_OF_THE_RUN = ("config", "define_metric", "log", "summary")

run: Run | None = None


def _ignore(*args: Any, **kwargs: Any) -> None:
    return None


def _missing(name: str) -> AttributeError:
    return AttributeError(
        f"wandb is not installed, and steadytune's stand-in for it has no {name!r}. "
        "Run `pip install wandb`. It needs no account."
    )


class Config(dict):  # type: ignore[type-arg]
    """A dict whose keys are attributes too. Those of the trial cannot be changed."""

    _locked: frozenset[str] = frozenset()

    def lock(self, values: dict[str, Any]) -> None:
        self.update(_merged(self, values))
        vars(self)["_locked"] = frozenset(values)

    def __setitem__(self, key: str, value: Any) -> None:
        if key not in self._locked:
            super().__setitem__(key, value)

    __setattr__ = __setitem__

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"wandb.config has no {key!r}.")
        return self[key]

    def update(self, values: Any, allow_val_change: Any = None) -> None:  # type: ignore[override]
        for key, value in _as_dict(values).items():
            self[key] = value

    def setdefaults(self, values: Any) -> None:
        self.update({**_as_dict(values), **self})

    def as_dict(self) -> dict[str, Any]:
        return dict(self)


def _as_dict(values: Any) -> Mapping[str, Any]:
    """Scripts also pass the namespace that argparse gives."""
    return values if isinstance(values, Mapping) else vars(values)


def _merged(defaults: Any, values: Any) -> Any:
    if not isinstance(defaults, Mapping) or not isinstance(values, Mapping):
        return values
    return {**defaults, **{key: _merged(defaults.get(key), values[key]) for key in values}}


class Run:
    """The hooks replace `log` and `define_metric`, as they do those of a real run."""

    log = define_metric = _ignore

    def __init__(self, given: dict[str, Any]) -> None:
        self.id = os.environ.get("WANDB_RUN_ID")
        self.name = given.get("name") or os.environ.get("WANDB_NAME")
        self.project = given.get("project")
        self.dir = given["dir"]
        self.config = Config()
        self.config.update(given.get("config") or {})
        self.summary: dict[str, Any] = {}

    def finish(self, *args: Any, **kwargs: Any) -> None:
        global run
        run = None

    def __enter__(self) -> Run:
        return self

    def __exit__(self, kind: Any, *details: Any) -> None:
        if kind is None:
            self.finish()

    def __getattr__(self, name: str) -> Any:
        if name in _IGNORED:
            return _ignore
        raise _missing(f"run.{name}")


def init(**given: Any) -> Run:
    global run
    run = Run(given)
    globals()["config"] = run.config
    return run


def finish(*args: Any, **kwargs: Any) -> None:
    if run:
        run.finish()


def login(*args: Any, **kwargs: Any) -> bool:
    return True


def __getattr__(name: str) -> Any:
    if name in _IGNORED:
        return _ignore
    if name in _OF_THE_RUN:
        raise AttributeError(f"Call wandb.init() before using wandb.{name}.")
    raise _missing(name)
