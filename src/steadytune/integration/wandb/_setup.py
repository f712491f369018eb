"""`setup_wandb`: starts a trial's W&B run in the trial's own process."""

import os
import sys
from collections.abc import Mapping
from typing import Any

from steadytune.integration.wandb import _runs
from steadytune.worker.calls import get_context
from steadytune.worker.descendants.ranks import is_first_rank

_FINISH_S = 60.0  # how long the run's end waits for the server, unless the user has chosen


def setup_wandb(
    config: Mapping[str, Any] | None = None,
    api_key: str | None = None,
    api_key_file: str | os.PathLike[str] | None = None,
    rank_zero_only: bool = True,
    **kwargs: Any,
) -> Any:
    """Start this trial's W&B run, or continue it after a pause or a resume, and return it.

    The run has the trial's id and name, and the experiment's name as its group. `kwargs` go to
    `wandb.init` and win over those. With `rank_zero_only`, other ranks get a disabled run. If the
    server does not start the run, it is logged offline.

        def train(config):
            run = setup_wandb(config, project="widths")
            run.log({"loss": 0.1})
    """
    _runs.require_wandb("setup_wandb")
    import wandb

    key = _runs.read_key(api_key, api_key_file)
    context = get_context()
    arguments = {
        "id": kwargs.pop("trial_id", None) or context.get_trial_id(),
        "name": kwargs.pop("trial_name", None) or context.get_trial_name(),
        "group": _runs.default_group(context.get_experiment_name()),
        "project": os.environ.get(_runs.PROJECT_VARIABLE),
        "config": _runs.plain(config or {}),
        "resume": "allow",
        "reinit": "finish_previous",
        "allow_val_change": True,
    }
    if not is_first_rank():
        if rank_zero_only:
            return wandb.init(mode="disabled", config=arguments["config"])
        arguments["id"] = None  # a run has one writer
    arguments |= kwargs
    if key:
        os.environ[_runs.KEY_VARIABLE] = key
    settings = arguments.get("settings") or {}
    can_give_up = "finish_timeout" in wandb.Settings.model_fields  # older versions cannot
    if isinstance(settings, dict) and can_give_up and "WANDB_FINISH_TIMEOUT" not in os.environ:
        arguments["settings"] = {"finish_timeout": _FINISH_S, **settings}
    return _runs.start_run(arguments, lambda warning: print(warning, file=sys.stderr))
