"""The pickled definition of a run, which lets `Tuner.restore` do without the script's settings."""

import dataclasses
import pickle
from typing import Any

from steadytune.config import RunConfig, TuneConfig
from steadytune.errors import TuneError
from steadytune.experiment.objects import dumps
from steadytune.experiment.state import RunState
from steadytune.storage.run import Run

# These say where the run is, which the caller of `restore` knows better, and may hold secrets.
_NEVER_STORED = {"name", "storage_path", "storage_filesystem", "storage_options", "resume"}


def _fields(config: Any) -> dict[str, Any]:
    return {
        field.name: getattr(config, field.name)
        for field in dataclasses.fields(config)
        if field.name not in _NEVER_STORED
    }


def dump(space: dict[Any, Any], tune_config: TuneConfig, run_config: RunConfig) -> bytes:
    """Pickle each setting on its own.

    A setting that cannot be pickled does not keep the run from starting. The reason is stored in
    its place, and `load` raises with it.
    """
    groups = {
        "Tuner": {"param_space": space},
        "TuneConfig": _fields(tune_config),
        "RunConfig": _fields(run_config),
    }
    stored = {}
    for owner, settings in groups.items():
        stored[owner] = {name: _pickled(value) for name, value in settings.items()}
    return pickle.dumps(stored)


def _pickled(value: Any) -> bytes | str:
    """The value's pickle, or a text that says why there is none."""
    try:
        return dumps(value)
    except Exception as error:
        if isinstance(value, list | tuple):
            # Name the item at fault, such as one callback of several.
            value = next((item for item in value if isinstance(_pickled(item), str)), value)
        return f"a {type(value).__name__} could not be pickled: {error}"


def load(
    run: Run, state: RunState, space: dict[Any, Any] | None
) -> tuple[dict[Any, Any], TuneConfig, RunConfig]:
    """The settings of the run's last driver. A `space` that is given replaces the stored one."""
    # `loading` names the file and then each setting, so that an error can say where it arose.
    loading = run.store.locate(state.opened.definition)
    groups: dict[str, dict[str, Any]] = {}
    try:
        stored = pickle.loads(run.store.get(state.opened.definition))
        if space is not None:
            stored["Tuner"] = {}
        for owner, group in stored.items():
            groups[owner] = {}
            for name, data in group.items():
                loading = f"{owner}({name}=...)"
                if isinstance(data, str):
                    raise pickle.PicklingError(data)
                groups[owner][name] = pickle.loads(data)
    except Exception as error:
        raise TuneError(
            f"The run's {loading} cannot be restored ({type(error).__name__}: {error}). "
            "Run its script again with RunConfig(name=..., resume=True), which does not need it."
        ) from error
    space = groups["Tuner"].get("param_space", space)
    return space or {}, TuneConfig(**groups["TuneConfig"]), RunConfig(**groups["RunConfig"])
