"""What the callback and `setup_wandb` share: the key, the config and the start of a run."""

import contextlib
import importlib.util
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from steadytune.errors import missing_extra
from steadytune.experiment.values import describe

KEY_VARIABLE = "WANDB_API_KEY"
# These two are Ray Tune's. wandb itself reads WANDB_PROJECT and WANDB_RUN_GROUP.
PROJECT_VARIABLE = "WANDB_PROJECT_NAME"
GROUP_VARIABLE = "WANDB_GROUP_NAME"

_INIT_S = 15.0  # how long a run's start waits for the server, unless the user has chosen


def require_wandb(feature: str) -> None:
    spec = importlib.util.find_spec("wandb")
    if spec is None or spec.origin is None:  # the latter is the folder that holds W&B's runs
        raise missing_extra("wandb", feature, "wandb")


def read_key(api_key: str | None, api_key_file: str | os.PathLike[str] | None) -> str | None:
    if api_key and api_key_file:
        raise ValueError("Give either api_key or api_key_file, not both.")
    if api_key_file:
        return Path(api_key_file).expanduser().read_text().partition("\n")[0].strip()
    return api_key


def default_group(experiment: str | None) -> str | None:
    return os.environ.get(GROUP_VARIABLE) or os.environ.get("WANDB_RUN_GROUP") or experiment


def plain(value: Any) -> Any:
    """A config in the types that JSON has. Any other value becomes its description."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [plain(item) for item in value]
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return plain(value.tolist())
    return describe(value)


def start_run(arguments: dict[str, Any], on_outage: Callable[[str], None]) -> Any:
    """`wandb.init`. If the server fails it, `on_outage` gets a warning, and the run is offline."""
    import wandb

    settings = arguments.get("settings") or {}
    if isinstance(settings, dict) and "WANDB_INIT_TIMEOUT" not in os.environ:
        arguments = arguments | {"settings": {"init_timeout": _INIT_S, **settings}}
    try:
        return wandb.init(**arguments)
    except (wandb.errors.CommError, wandb.errors.UsageError) as error:
        _release(arguments.get("id"))
        offline: dict[str, Any] = arguments | {"mode": "offline"}
        run = wandb.init(**offline)  # a fault that is not the server's is raised again here
        cause = " ".join(str(error).split())[:300]
        on_outage(
            f"W&B did not start a run ({cause}). Until it does, runs are logged offline. "
            f"Send each later, as with `wandb sync {os.path.dirname(run.dir)}`."
        )
        return run


def _release(run_id: str | None) -> None:
    """wandb's service holds on to the id of a run that failed to start, and has no public undo."""
    import wandb

    with contextlib.suppress(AttributeError):
        wandb.setup().assert_service().inform_finish(run_id=run_id or "")
