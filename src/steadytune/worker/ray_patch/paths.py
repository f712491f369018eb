"""Which of steadytune's modules stands for which of Ray's, and what to say of the rest.

The mapping is a rule, so a module that steadytune gains is found with no change here.
"""

import importlib
import importlib.util
from types import ModuleType

from steadytune import _imports

TUNE_PACKAGES = ("ray.tune", "ray.air", "ray.train")  # all else below `ray` is Ray Core's
CORE = "steadytune.compat.as_ray.core"
_TRAIN = "steadytune.compat.as_ray.train"

# A path leads to the home of its longest prefix here, followed by the rest of the path.
_HOMES = {
    "ray": CORE,
    "ray.cloudpickle": "cloudpickle",
    "ray.exceptions": "steadytune.compat.as_ray.exceptions",
    "ray.air": _TRAIN,
    "ray.air.callbacks": "steadytune.integration",
    "ray.air.constants": "steadytune.result",
    "ray.air.integrations": "steadytune.integration",
    "ray.air.session": "steadytune.compat.as_ray.session",
    "ray.train": _TRAIN,
    "ray.tune": "steadytune",
    "ray.tune.logger.mlflow": "steadytune.integration.mlflow",
    "ray.tune.logger.wandb": "steadytune.integration.wandb",
    "ray.tune.suggest": "steadytune.search",
}
# Ray ships these as users' code, which needs only the public API. They load from its own files.
_USERS_CODE = ("ray.tune.examples", "ray.tune.utils.mock_trainable")
# Names that code reaches as attributes, with no import of their own, and that have no home.
_ATTRIBUTES = {
    "ray": "actor cancel data get_actor get_runtime_context kill method nodes timeline util wait",
    "ray.air": "ScalingConfig checkpoint config result",
    "ray.train": "BackendConfig DataConfig ScalingConfig TrainingFailedError get_dataset_shard",
    "ray.tune": "context tune",
    "ray.tune.analysis": "experiment_analysis",
    "ray.tune.execution": "placement_groups",
    "ray.tune.search": "variant_generator",
    "ray.tune.trainable": "FunctionTrainable trainable util",
    "ray.tune.utils": "log util",
}


def is_within(path: str, packages: tuple[str, ...]) -> bool:
    """Whether the path is one of these, or below one."""
    return any(f"{path}.".startswith(f"{package}.") for package in packages)


def is_users_code(path: str) -> bool:
    return is_within(path, _USERS_CODE)


def _name_of_home(path: str) -> str:
    prefix = max((each for each in _HOMES if is_within(path, (each,))), key=len)
    return _HOMES[prefix] + path.removeprefix(prefix)


def has_home(path: str) -> bool:
    """Whether steadytune has a module for this path. This does not import that module."""
    try:
        return importlib.util.find_spec(_name_of_home(path)) is not None
    except (ModuleNotFoundError, _imports.NotOffered):
        return False


def home_of(path: str) -> ModuleType | None:
    """steadytune's module for this path. Like Ray's, it may need a framework to be installed."""
    return importlib.import_module(_name_of_home(path)) if has_home(path) else None


def homes_above(path: str) -> list[ModuleType]:
    """The homes of the packages above a module, nearest first.

    Ray's packages pass on their modules' public names, so `ray.tune.stopper.noop` is served by
    `steadytune.stopper`.
    """
    parent = path.rpartition(".")[0]
    if not is_within(parent, TUNE_PACKAGES):
        return []
    home = home_of(parent)
    return [home, *homes_above(parent)] if home else homes_above(parent)


def is_rays(path: str, name: str) -> bool:
    """Whether Ray's module is known to have this name, which steadytune lacks."""
    is_listed = name in _ATTRIBUTES.get(path, "").split()
    return is_listed or _imports.alternative(_name_of_home(path), name) is not None


def refusal(path: str) -> str:
    """What to tell someone who uses the class, function or module at this path."""
    start = f"{path} is not offered by steadytune, which stands in for Ray in this process."
    if not is_within(path, TUNE_PACKAGES):
        return (
            f"{start} For Ray Core, connect to a cluster with ray.init(address=...) before you "
            "import this name. Otherwise run without patch_ray."
        )
    parts = _name_of_home(path).split(".")
    places = [(".".join(parts[:end]), parts[end]) for end in range(len(parts) - 1, 0, -1)]
    for module, name in (places[0], ("steadytune", parts[-1]), *places[1:]):
        if instead := _imports.alternative(module, name):
            return f"{start} Use {instead}."
    if is_within(_name_of_home(path), (_TRAIN,)):
        return f"{start} In place of Ray Train, use a trainable that calls report itself."
    from steadytune.errors import did_you_mean

    parent, _, name = path.rpartition(".")
    offered = getattr(home_of(parent), "__all__", ())
    return start + did_you_mean(name, offered)
