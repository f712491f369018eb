"""Ray Tune's names that steadytune lacks, each with what to use instead."""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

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
        "error": "steadytune.TuneError",
        "trainable": "steadytune.Trainable",
        "tune_config": "steadytune.TuneConfig",
        "syncer": "RunConfig(storage_path=...), with steadytune.SyncConfig",
        "execution": "steadytune.PlacementGroupFactory, or the hooks of a TrialScheduler",
    },
    "schedulers": {
        "HyperBandForBOHB hb_bohb": "HyperBandScheduler or ASHAScheduler, with OptunaSearch",
        "PB2 pb2": "PopulationBasedTraining",
        "PopulationBasedTrainingReplay": "Result.lineage, which holds each change of config",
        "ResourceChangingScheduler resource_changing_scheduler": "with_resources, with a function",
    },
    "search": {
        "ax bayesopt bohb hebo hyperopt nevergrad zoopt": _OPTUNA,
        "SearchAlgorithm SearchGenerator": "a Searcher",
    },
    "integration": {"ray_train": "a trainable that calls report itself", "wandb comet": _CALLBACK},
    "integration.keras": {"ReportCheckpointCallback TuneReportCallback": _REPORTING},
    "integration.lightgbm": {"TuneReportCallback": _REPORTING},
    "integration.xgboost": {"TuneReportCallback": _REPORTING},
    "integration.pytorch_lightning": {"TuneCallback": "a Lightning Callback that calls report"},
    "integration.mlflow": {
        "setup_mlflow mlflow_mixin": "MLflowLoggerCallback, or MLflow's own calls in the trainable"
    },
    "logger": {"Logger UnifiedLogger LegacyLoggerCallback aim": _CALLBACK},
    "utils": {
        "wait_for_gpu": "reuse_actors=False: a trial then starts once the last has exited",
        "diagnose_serialization": "Tuner.fit, whose error names what cannot be pickled",
    },
}


def _refuse(module: str, name: str) -> None:
    for names, instead in _ALTERNATIVES.get(module.partition(".")[2], {}).items():
        if name in names.split():
            # Not an AttributeError, whose message `from ... import` would throw away.
            raise ImportError(f"{module} does not offer Ray Tune's {name}. Use {instead}.")


def refuser(module: str, known: Iterable[str] = ()) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`."""

    def refuse(name: str) -> NoReturn:
        from steadytune.errors import did_you_mean

        _refuse(module, name)
        raise AttributeError(f"{module} has no {name!r}.{did_you_mean(name, known)}")

    return refuse


class MissingModules:
    """Last on `sys.meta_path`, so it is asked only about modules that do not exist."""

    @staticmethod
    def find_spec(fullname: str, path: Any = None, target: Any = None) -> None:
        if fullname.startswith("steadytune."):
            module, _, name = fullname.rpartition(".")
            _refuse(module, name)
