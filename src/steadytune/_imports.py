"""Imports of what is not there: names that load when used, moved modules, and Ray Tune's own."""

import importlib
import sys
from collections.abc import Callable, Iterable, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NoReturn, cast

_PREFIX = "steadytune."

_OPTUNA = "OptunaSearch from steadytune.search.optuna, which takes any Optuna sampler"
_CALLBACK = "a LoggerCallback of your own, from steadytune.logger"
_REPORTING = "TuneReportCheckpointCallback"

# By the module that Ray has them in: its names, and its submodules.
_ALTERNATIVES = {
    "": {
        "Experiment run_experiments": "one Tuner for each experiment",
        "ProgressReporter": "CLIReporter to choose the columns, or a Callback",
        "register_env registry": "with_parameters, to pass what makes the environment",
        "progress_reporter": "steadytune.CLIReporter",
        "analysis": "steadytune.ExperimentAnalysis",
        "syncer": "RunConfig(storage_path=...), with steadytune.SyncConfig",
        "execution": "steadytune.PlacementGroupFactory, or the hooks of a TrialScheduler",
    },
    "schedulers": {},
    "search": {
        "ax bayesopt hebo nevergrad zoopt": _OPTUNA,
        "SearchAlgorithm SearchGenerator": "a Searcher",
    },
    "integration": {"ray_train": "a trainable that calls report itself", "comet": _CALLBACK},
    "integration.keras": {"ReportCheckpointCallback TuneReportCallback": _REPORTING},
    "integration.lightgbm": {"TuneReportCallback": _REPORTING},
    "integration.xgboost": {"TuneReportCallback": _REPORTING},
    "integration.pytorch_lightning": {"TuneCallback": "a Lightning Callback that calls report"},
    "integration.mlflow": {"mlflow_mixin": "MLflowLoggerCallback, or setup_mlflow"},
    "logger": {"Logger UnifiedLogger LegacyLoggerCallback aim": _CALLBACK},
    "utils": {
        "wait_for_gpu": "reuse_actors=False: a trial then starts once the last has exited",
        "diagnose_serialization": "Tuner.fit, whose error names what cannot be pickled",
    },
}


class NotOffered(ImportError):
    """Only Ray Tune has this name. `from ... import` would drop an AttributeError's message."""


def alternative(module: str, name: str) -> str | None:
    """What to use in place of a name that Ray Tune has in this module of steadytune's."""
    for names, instead in _ALTERNATIVES.get(module.partition(".")[2], {}).items():
        if name in names.split():
            return instead
    return None


def _refuse(module: str, name: str) -> None:
    if instead := alternative(module, name):
        raise NotOffered(f"{module} does not offer Ray Tune's {name}. Use {instead}.")


def refuser(module: str, known: Iterable[str] = ()) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`."""

    def refuse(name: str) -> NoReturn:
        from steadytune.errors import did_you_mean

        _refuse(module, name)
        raise AttributeError(f"{module} has no {name!r}.{did_you_mean(name, known)}")

    return refuse


def load_when_used(package: str, homes: Mapping[str, str]) -> None:
    """Have a package import its submodules, and its public names, only as they are asked for.

    `homes` gives the submodule of each such name. A run then pays only for the methods it uses.
    """
    namespace = vars(sys.modules[package])

    def look_up(name: str) -> Any:
        if name in homes:
            namespace[name] = getattr(importlib.import_module(f"{package}.{homes[name]}"), name)
            return namespace[name]
        is_plain = name.isidentifier() and not name.startswith("_")
        if is_plain and PathFinder.find_spec(f"{package}.{name}", namespace["__path__"]):
            return importlib.import_module(f"{package}.{name}")
        return refuser(package, namespace["__all__"])(name)

    namespace["__getattr__"] = look_up
    namespace["__dir__"] = lambda: sorted({*namespace, *homes})


class ModuleFinder:
    """Answers for a module that has moved, and explains one that only Ray Tune has.

    It is last on `sys.meta_path`, so it is asked only about modules that do not exist. Being part
    of `import`, it also serves users' own calls of `pickle.load`, and pickles inside pickles.
    """

    @classmethod
    def find_spec(cls, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not fullname.startswith(_PREFIX):
            return None
        from steadytune._moved import MOVED

        old = fullname.removeprefix(_PREFIX)
        if old in MOVED:
            # As a package, so that the old paths below it are asked for too.
            return ModuleSpec(fullname, cast(Any, _Alias(_PREFIX + MOVED[old])), is_package=True)
        module, _, name = fullname.rpartition(".")
        _refuse(module, name)
        return None


class _Alias:
    """Loads an empty module that looks each name up in another, which it imports only then."""

    def __init__(self, home: str) -> None:
        self._home = home

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = self._look_up

    def _look_up(self, name: str) -> Any:
        # Tools that walk `sys.modules` ask each module for `__file__`, and must import nothing.
        if name.startswith("__") and name != "__all__":
            raise AttributeError(name)
        home = importlib.import_module(self._home)
        if name == "__all__" and not hasattr(home, name):
            return [each for each in vars(home) if not each.startswith("_")]
        return getattr(home, name)
