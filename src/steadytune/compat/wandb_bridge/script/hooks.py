"""The changes to wandb and to its runs. The library still does its own work beside them."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import os
from collections.abc import Iterator, Mapping
from typing import Any

from .link import Link, Stopped
from .rows import Rows

_NEEDS_SERVER = (
    "wandb.{name} needs W&B's server, which this sweep does not use. Remove that call, or put "
    "`wandb: online` in the `steadytune:` section of the sweep file."
)


class Hooks:
    """Hooks one wandb module. `settings` is what `WandbCommand` has written for the script."""

    def __init__(self, wandb: Any, settings: dict[str, Any], link: Link) -> None:
        self._wandb = wandb
        self._settings = settings
        self._link = link
        self._rows = Rows(settings["objectives"], link)
        self._is_stand_in = hasattr(wandb, "IS_STAND_IN")

    def install(self) -> None:
        wandb = self._wandb
        wandb.init = self._hooked_init(wandb.init)
        if self._is_stand_in:
            return
        wandb.attach = wandb._attach = self._hooked_attach(wandb._attach)
        _hook_exit(wandb.sdk.wandb_run.Run)
        if self._settings["mode"] != "online":
            wandb.login = lambda *args, **kwargs: True
            for name in ("Api", "agent", "controller", "sweep"):
                setattr(wandb, name, _refusal(name, wandb.Error))

    def _hooked_init(self, init: Any) -> Any:
        @functools.wraps(init)
        def hooked(*args: Any, **given: Any) -> Any:
            given.update(zip(inspect.signature(init).parameters, args))  # noqa: B905
            given.update(self._settings["init"])
            if self._settings["mode"] != "online":
                given["mode"] = self._settings["mode"]
            if not self._link.is_first_rank():
                given["mode"] = "disabled"  # or all ranks would write to the trial's one run
            if self._is_stand_in:
                run = init(**given)
                run.config.lock(copy.deepcopy(self._settings["config"]))
            elif given.get("mode") == "disabled":
                run = self._init_disabled(init, given)
            else:
                run = init(**given)
            return self._hook_run(run, is_disabled=given.get("mode") == "disabled")

        return hooked

    def _init_disabled(self, init: Any, given: dict[str, Any]) -> Any:
        """A disabled run, mended where it would treat a script otherwise than a real one does."""
        with _changeable(self._wandb.Config):
            run = init(**given)
        # A real run merges the trial's nested values into the script's, and then locks them.
        trial_config = copy.deepcopy(self._settings["config"])
        defaults = self._wandb.helper.parse_config(given.get("config") or {})
        shadowed = {name: defaults[name] for name in trial_config if name in defaults}
        run.config.update(shadowed, allow_val_change=True)
        run.config.merge_locked(trial_config, user="sweep", _allow_val_change=True)
        # Scripts save their models in `run.dir`.
        run._settings.root_dir = self._settings["init"]["dir"]
        os.makedirs(run.dir, exist_ok=True)
        return run

    def _hooked_attach(self, attach: Any) -> Any:
        @functools.wraps(attach)
        def hooked(*args: Any, **kwargs: Any) -> Any:
            return self._hook_run(attach(*args, **kwargs), is_disabled=False)

        return hooked

    def _hook_run(self, run: Any, is_disabled: bool) -> Any:
        if isinstance(run.summary, _Summary):  # `init` has returned the run that was active
            return run
        rows = self._rows
        real_log, real_define, real_finish = run.log, run.define_metric, run.finish
        real_summary = run.summary

        def log(data: Any, step: Any = None, commit: Any = None, *args: Any, **kwargs: Any) -> None:
            if is_disabled:  # its own `log` would look like a change of the summary
                real_summary.update(data)
            else:
                real_log(data, step, commit, *args, **kwargs)
            rows.log(data, step, commit)

        def define_metric(name: str, *args: Any, **kwargs: Any) -> Any:
            metric = real_define(name, *args, **kwargs)
            given = dict(zip(("step_metric", "step_sync", "hidden", "summary"), args), **kwargs)  # noqa: B905
            rows.define(name, given.get("summary"), given.get("goal"))
            return metric

        def finish(*args: Any, **kwargs: Any) -> None:
            try:
                rows.finish()
            finally:
                real_finish(*args, **kwargs)

        run.finish = finish
        hooked = {"log": log, "define_metric": define_metric}
        for name, value in {**hooked, "summary": _Summary(real_summary, rows)}.items():
            setattr(run, name, value)
            if self._wandb.run is run:
                setattr(self._wandb, name, value)
        return run


class _Summary:
    """A run's summary, or a dict within it, that also tells `Rows` what is set."""

    def __init__(self, real: Any, rows: Rows, prefix: str = "") -> None:
        vars(self).update(_real=real, _rows=rows, _prefix=prefix)

    def update(self, data: Any = (), **more: Any) -> None:
        values = dict(data, **more)
        self._real.update(values)
        self._rows.set_summary(values, self._prefix)

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    __setattr__ = __setitem__

    def __getitem__(self, key: str) -> Any:
        value = self._real[key]
        if isinstance(value, Mapping) or type(value).__name__ == "SummarySubDict":
            return _Summary(value, self._rows, f"{self._prefix}{key}.")
        return value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name == "_as_dict" and isinstance(self._real, dict):  # which a disabled run lacks
            return self._real.copy
        return getattr(self._real, name) if hasattr(type(self._real), name) else self[name]

    def __delitem__(self, key: str) -> None:
        del self._real[key]

    def __iter__(self) -> Iterator[str]:
        yield from self._real.keys()

    def __repr__(self) -> str:
        return repr(self._real)


def _hook_exit(run_class: Any) -> None:
    """Make `with wandb.init()` end in the hooked `finish`, and take a stop for no failure."""
    real_exit = run_class.__exit__

    def hooked(run: Any, kind: Any, error: Any, traceback: Any) -> Any:
        if kind is None or isinstance(error, Stopped):
            run.finish()
            return None
        return real_exit(run, kind, error, traceback)

    run_class.__exit__ = hooked


@contextlib.contextmanager
def _changeable(config_class: Any) -> Iterator[None]:
    """A disabled run would refuse any value that differs from that in `config-defaults.yaml`."""
    update = config_class.update
    config_class.update = lambda config, values, **_: update(config, values, allow_val_change=True)
    try:
        yield
    finally:
        config_class.update = update


def _refusal(name: str, error_class: type[Exception]) -> type:
    """A class, so that it still serves in annotations and in `isinstance`."""

    def refuse(*args: Any, **kwargs: Any) -> None:
        raise error_class(_NEEDS_SERVER.format(name=name))

    return type(name, (), {"__init__": refuse})
