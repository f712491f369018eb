"""The arguments of `ray.init`, where it starts no cluster."""

import os
import sys
from collections.abc import Mapping
from typing import Any

from steadytune.errors import did_you_mean

_FOR_THE_BACKEND = ("num_cpus", "num_gpus", "resources")
# These set up parts of a cluster: its dashboard, logs, object store, names and ports.
_MEANINGLESS = (
    "configure_logging", "dashboard_host", "dashboard_port", "include_dashboard", "labels",
    "log_to_driver", "logging_config", "logging_format", "logging_level", "namespace",
    "object_spilling_directory", "object_store_memory", "proxy_server_url",
    "_driver_object_store_memory", "_enable_object_reconstruction", "_metrics_export_port",
    "_node_ip_address", "_node_name", "_plasma_directory", "_redis_max_memory", "_redis_password",
    "_redis_username", "_skip_env_hook", "_system_config", "_temp_dir",
)  # fmt: skip
_NEEDS_A_CLUSTER = "Leave it out, or give the address of a cluster."
# These are refused unless they are None or False.
_REFUSED = {
    "local_mode": "To debug a trial in this process, use steadytune.rerun.",
    "job_config": _NEEDS_A_CLUSTER,
    "enable_resource_isolation": _NEEDS_A_CLUSTER,
    "cgroup_path": _NEEDS_A_CLUSTER,
    "system_reserved_cpu": "Lower num_cpus.",
    "system_reserved_memory": _NEEDS_A_CLUSTER,
    "_tracing_startup_hook": _NEEDS_A_CLUSTER,
}
_KNOWN = (*_FOR_THE_BACKEND, *_MEANINGLESS, *_REFUSED, "runtime_env", "_memory")
# "excludes" and "config" say only what to upload, and how.
_RUNTIME_ENV_KEYS = ("env_vars", "working_dir", "py_modules", "excludes", "config")


def backend_settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """Check the arguments, and return those for a `LocalBackend`."""
    from steadytune.backends.local import LocalBackend

    for name, value in options.items():
        if name not in _KNOWN:
            raise TypeError(f"ray.init has no argument {name!r}.{did_you_mean(name, _KNOWN)}")
        if name in _REFUSED and value:
            raise ValueError(f"ray.init({name}=...) is not offered by steadytune. {_REFUSED[name]}")
    settings = {name: options.get(name) for name in _FOR_THE_BACKEND}
    if options.get("_memory") is not None:
        settings["resources"] = {**(settings["resources"] or {}), "memory": options["_memory"]}
    LocalBackend(**settings)  # which checks the amounts
    return settings


def enter_runtime_env(runtime_env: Mapping[str, Any]) -> None:
    """Set the variables and import paths in this process, from which trials take theirs."""
    for key, value in runtime_env.items():
        if key not in _RUNTIME_ENV_KEYS and value:
            raise ValueError(
                f"runtime_env[{key!r}] is not offered by steadytune, whose trials run in this "
                f"Python environment. {_NEEDS_A_CLUSTER}"
            )
    # A module is importable here already, and so it is in trials.
    modules = runtime_env.get("py_modules") or ()
    paths = [each for each in modules if isinstance(each, str | os.PathLike)]
    folders = [os.path.dirname(_existing("py_modules", path)) for path in paths]
    if runtime_env.get("working_dir"):
        folders.append(_existing("working_dir", runtime_env["working_dir"]))
    os.environ.update(runtime_env.get("env_vars") or {})
    sys.path.extend(folder for folder in folders if folder not in sys.path)


def _existing(key: str, path: str | os.PathLike[str]) -> str:
    whole = os.path.abspath(path)
    if not (os.path.isdir(whole) or (whole.endswith(".py") and os.path.isfile(whole))):
        raise ValueError(
            f"runtime_env[{key!r}] names {os.fspath(path)!r}, which is not a folder or a Python "
            "file on this machine. Unpack it here, or give the address of a cluster."
        )
    return whole
