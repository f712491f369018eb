"""Makes Ray's own `report`, `get_checkpoint` and `get_context` work in a half-migrated trainable.

Outside a run of Ray Tune they do nothing but warn, and that only in the trial's output, so the
results would be lost. Ray's callbacks for Lightning, Keras and XGBoost make the same calls.
"""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

from steadytune.worker import calls, session
from steadytune.worker.script.imports import when_imported

# Where Ray defines the calls, and then the packages that pass them on.
_V1_SESSION = "ray.train._internal.session"
_V2_FUNCTIONS = "ray.train.v2.api.train_fn_utils"
_MODULES = (_V1_SESSION, _V2_FUNCTIONS, "ray.tune.trainable.trainable_fn_utils")
_PACKAGES = ("ray.tune", "ray.train", "ray.air.session")
_CONTEXT_METHODS = (
    "get_trial_id", "get_trial_name", "get_trial_dir", "get_trial_resources", "get_experiment_name"
)  # fmt: skip


def redirect() -> None:
    """Redirect the calls, now or as the trial imports Ray."""
    for name in _MODULES:
        when_imported(name, _redirect_in)


def _redirect_in(module: Any) -> None:
    """Replace the calls in one of Ray's modules, and in the packages that have imported them."""
    ours: dict[str, Callable[..., Any]] = {
        "report": calls.report,
        "get_checkpoint": calls.get_checkpoint,
    }
    if module.__name__ == _V1_SESSION:  # Ray Tune's context gets its answers from this module
        ours |= {name: functools.partial(_ask_context, name) for name in _CONTEXT_METHODS}
    if module.__name__ == _V2_FUNCTIONS:
        ours["get_context"] = lambda: importlib.import_module("ray.tune").get_context()
    for name, function in ours.items():
        theirs = vars(module).get(name)
        if theirs is None or hasattr(theirs, "is_redirected"):
            continue
        redirected = _redirected(theirs, function)
        packages = [sys.modules.get(package) for package in _PACKAGES]
        for holder in (module, *packages):
            if holder and vars(holder).get(name) is theirs:
                setattr(holder, name, redirected)


def _ask_context(name: str) -> Any:
    return getattr(calls.get_context(), name)()


def _redirected(theirs: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    """A function that calls `ours` inside a trial, and `theirs` anywhere else."""

    # Under the same name it is pickled by reference, so Ray Train's workers get Ray's own.
    @functools.wraps(theirs)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if session.current is None or _is_in_ray_train():
            return theirs(*arguments, **keywords)
        if ours is calls.report and len(arguments) == 2:  # Ray Train takes it by position
            return ours(arguments[0], checkpoint=arguments[1], **keywords)
        return ours(*arguments, **keywords)

    vars(call)["is_redirected"] = True
    return call


def _is_in_ray_train() -> bool:
    """Whether the trial runs a Ray trainer in its own process. The calls are then Ray's."""
    version_1 = sys.modules.get(_V1_SESSION)
    version_2 = sys.modules.get("ray.train.v2._internal.execution.train_fn_utils")
    return bool(getattr(version_1, "_session", None) or getattr(version_2, "_train_fn_utils", None))
