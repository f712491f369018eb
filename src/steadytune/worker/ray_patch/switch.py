"""Turns the patch on, passes it to other processes, and loads Ray Core when a cluster is wanted."""

import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, MutableMapping
from types import ModuleType
from typing import Any

from steadytune.worker.ray_patch import paths
from steadytune.worker.ray_patch.modules import Finder, RayModule, installed_ray, module_at
from steadytune.worker.script.imports import when_imported

_STARTUP = os.path.join(os.path.dirname(__file__), "startup")

# The arguments for `LocalBackend` that `ray.init` was given, or None before that call.
local_settings: dict[str, Any] | None = None
_replaced: dict[str, Any] = {}  # the functions of a real `ray` that was imported before the patch
_has_cluster = False


def patch_ray() -> None:
    """Make `ray.tune` steadytune, in this process and its trials, with or without Ray installed.

    `ray.air`'s configs, `ray.train`'s calls and `ray.init`, `put` and `get` follow. Call it before
    anything imports `ray.tune`. A name that is not offered fails only when it is used.

        steadytune.patch_ray()
        from neuralforecast.auto import AutoNHITS
    """
    if is_patched():
        return
    for package in paths.TUNE_PACKAGES:
        if sys.modules.get(package):
            from steadytune.errors import TuneError

            raise TuneError(
                f"Ray's own {package} is already imported, and whatever imported it would go on "
                "using it. Call patch_ray() before the other imports (in a notebook, restart the "
                "kernel first), or run `python -m steadytune.as_ray SCRIPT`."
            )
    sys.meta_path.insert(0, Finder)
    if real := sys.modules.get("ray"):
        _patch_imported(real)
    else:
        sys.modules.pop("ray", None)  # an entry of None would keep `import ray` from the finder
    when_imported("multiprocessing.spawn", _patch_spawned_children)


def is_patched() -> bool:
    return Finder in sys.meta_path


def has_cluster() -> bool:
    """Whether Ray Core is Ray's own again, because this process has asked for a cluster."""
    return _has_cluster


def _patch_imported(ray: ModuleType) -> None:
    """Patch the real package in place, since the code that imported it holds on to it."""
    global _has_cluster
    Finder.has_real_core = True
    _has_cluster = ray.is_initialized()
    _add_tune_packages(ray)
    if not _has_cluster:
        core = importlib.import_module(paths.CORE)
        for name in core.__all__:
            _replaced[name] = getattr(ray, name)
            setattr(ray, name, getattr(core, name))


def _add_tune_packages(ray: ModuleType) -> None:
    """Let `ray.tune` and the like work as attributes of the real package."""
    rays_own = vars(ray).get("__getattr__")

    def look_up(name: str) -> Any:
        if f"ray.{name}" in paths.TUNE_PACKAGES:
            return module_at(f"ray.{name}")
        if rays_own is None:
            raise AttributeError(f"module 'ray' has no attribute {name!r}")
        return rays_own(name)

    vars(ray)["__getattr__"] = look_up


def use_cluster() -> None:
    """Give Ray Core back to Ray, for good. Raises ImportError if it is not installed.

    Tune's packages stay steadytune's. Without the patch this does nothing.
    """
    global _has_cluster
    if _has_cluster or not is_patched():
        return
    ray: Any = importlib.import_module("ray")
    if isinstance(ray, RayModule):
        _load_real_core(ray)
    vars(ray).update(_replaced)
    ray.get = _with_local_references(ray.get)
    _has_cluster = True


def _load_real_core(ray: ModuleType) -> None:
    """Run the real package in the module that stood for it, which scripts have imported."""
    spec = installed_ray()
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError("Ray is not installed.", name="ray")
    for name in list(sys.modules):
        if name.startswith("ray.") and not paths.is_within(name, paths.TUNE_PACKAGES):
            del sys.modules[name]
    Finder.has_real_core = True
    ray.__class__ = ModuleType
    vars(ray).clear()
    vars(ray).update(vars(importlib.util.module_from_spec(spec)))
    spec.loader.exec_module(ray)
    _add_tune_packages(ray)


def _with_local_references(get: Callable[..., Any]) -> Callable[..., Any]:
    """Ray's `get`, which also takes what `ray.put` gave before there was a cluster."""
    from steadytune.experiment.references import LocalReference

    @functools.wraps(get)
    def get_any(object_refs: Any, **options: Any) -> Any:
        # Ray is not asked about these, since it would connect by itself if it has disconnected.
        if isinstance(object_refs, LocalReference):
            return object_refs.value()
        is_list = isinstance(object_refs, list)
        if is_list and any(isinstance(each, LocalReference) for each in object_refs):
            return [get_any(each, **options) for each in object_refs]
        return get(object_refs, **options)

    return get_any


class _PatchesOnArrival:
    """Turns the patch on in the process that unpickles it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return patch_ray, ()


def _patch_spawned_children(spawn: Any) -> None:
    """Add the patch to what `multiprocessing` sends a child before it imports the script again."""
    prepare = spawn.get_preparation_data
    spawn.get_preparation_data = lambda name: prepare(name) | {"steadytune": _PatchesOnArrival()}


def for_trials() -> dict[str, Any] | None:
    """In the driver: what `follow_driver` takes. It is None without the patch."""
    return (local_settings or {}) if is_patched() else None


def follow_driver(settings: dict[str, Any] | None) -> None:
    """In a template or a worker: be patched if the driver is, and so be each Python started here.

    The driver's own environment is left alone, since its script may well run `ray start`.
    """
    global local_settings
    if settings is None:
        return
    patch_ray()
    local_settings = settings
    pass_on(os.environ)


def pass_on(environment: MutableMapping[str, str]) -> None:
    """If this process is patched, so will be each Python that starts with this environment."""
    folders = environment.get("PYTHONPATH", "").split(os.pathsep)
    if is_patched() and _STARTUP not in folders:
        environment["PYTHONPATH"] = os.pathsep.join([_STARTUP, *filter(None, folders)])
