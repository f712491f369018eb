"""`ray` itself, as scripts for Ray Tune use it, with no cluster.

Once a script asks for a cluster, Ray's own functions take over. Those here then pass each call on,
since the script may have imported them by name.
"""

import functools
import importlib
import os
from collections.abc import Callable
from typing import Any, NoReturn

from steadytune.compat.as_ray import init_options
from steadytune.errors import TuneError, missing_extra
from steadytune.experiment.references import LocalReference, is_reference, value_of
from steadytune.worker.ray_patch import switch

__all__ = [
    "ObjectRef",
    "available_resources",
    "cluster_resources",
    "get",
    "get_gpu_ids",
    "init",
    "is_initialized",
    "put",
    "remote",
    "shutdown",
]

ObjectRef = LocalReference


def _rays_own(name: str) -> Any:
    return getattr(importlib.import_module("ray"), name)


def _until_cluster(function: Callable[..., Any]) -> Callable[..., Any]:
    """Call Ray's function of the same name instead, if there is a cluster."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        chosen = _rays_own(function.__name__) if switch.has_cluster() else function
        return chosen(*arguments, **keywords)

    return call


class Context:
    """What `init` returns, for `with ray.init():` and for scripts that print the dashboard."""

    dashboard_url = None

    def __enter__(self) -> "Context":
        return self

    def __exit__(self, *error: object) -> None:
        self.disconnect()

    def disconnect(self) -> None:
        shutdown()


@_until_cluster
def init(address: str | None = None, *, ignore_reinit_error: bool = False, **options: Any) -> Any:
    """Say what local trials may use. With an address, or `RAY_ADDRESS`, connect to that cluster."""
    if is_initialized():
        if ignore_reinit_error:
            return Context()
        raise RuntimeError(
            "ray.init was called twice. Call ray.shutdown() first, or pass "
            "ignore_reinit_error=True to keep the first call's settings."
        )
    wanted = address or os.environ.get("RAY_ADDRESS")
    if wanted and wanted != "local":
        try:
            switch.use_cluster()
        except ImportError:
            raise missing_extra("ray", f"Connecting to the cluster {wanted!r}", "ray") from None
        return _rays_own("init")(address, ignore_reinit_error=ignore_reinit_error, **options)
    settings = init_options.backend_settings(options)
    init_options.enter_runtime_env(options.get("runtime_env") or {})
    switch.local_settings = settings
    return Context()


@_until_cluster
def is_initialized() -> bool:
    """Whether `init` was called. In a trial it always is."""
    return switch.local_settings is not None


@_until_cluster
def shutdown() -> None:
    """Forget the resources that `init` was given."""
    switch.local_settings = None


@_until_cluster
def put(value: Any) -> LocalReference:
    """A reference to a copy of the value, which a trial's config or parameters may hold."""
    return LocalReference(value)


@_until_cluster
def get(object_refs: Any, *, timeout: float | None = None) -> Any:
    """The value of a reference, or those of a list of them. It never waits, so never times out."""
    if isinstance(object_refs, list):
        return [get(each) for each in object_refs]
    if not is_reference(object_refs):
        raise ValueError(
            f"ray.get takes what ray.put returned, or a list of such, not a "
            f"{type(object_refs).__name__}."
        )
    return value_of(object_refs)


@_until_cluster
def cluster_resources() -> dict[str, float]:
    """All that local trials may use."""
    from steadytune.backends.local import LocalBackend

    return LocalBackend(**switch.local_settings or {})._pool().totals()


@_until_cluster
def available_resources() -> dict[str, float]:
    """The same, since scripts ask before a search. What running trials hold is not taken off."""
    totals: dict[str, float] = cluster_resources()
    return totals


@_until_cluster
def get_gpu_ids() -> list[int | str]:
    """The GPUs of the trial that asks."""
    from steadytune.worker.calls import get_context

    resources = get_context().get_trial_resources()
    if resources is None or "GPU" not in resources.required_resources:
        return []
    names = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
    return [int(name) if name.isdecimal() else name for name in names]


@_until_cluster
def remote(*target: Any, **options: Any) -> Any:
    """Mark a function or a class, which modules do as they are imported. It runs on a cluster."""
    return _Remote(target[0], options) if target else lambda later: _Remote(later, options)


class _Remote:
    """What `remote` has marked before there was a cluster."""

    def __init__(self, target: Any, options: dict[str, Any]) -> None:
        self._target = target
        self._options = options

    @functools.cached_property
    def _on_cluster(self) -> Any:
        if not switch.has_cluster():
            self()
        mark = _rays_own("remote")
        return mark(**self._options)(self._target) if self._options else mark(self._target)

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TuneError(
            "What ray.remote has marked runs only by .remote() on a cluster, and under patch_ray "
            "steadytune starts none. Connect to one with ray.init(address=...), or leave out "
            "ray.remote."
        )

    def remote(self, *arguments: Any, **keywords: Any) -> Any:
        return self._on_cluster.remote(*arguments, **keywords)

    def options(self, **options: Any) -> Any:
        return self._on_cluster.options(**options)
