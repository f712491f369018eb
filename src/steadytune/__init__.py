"""Hyperparameter tuning that never loses work, with Ray Tune's API.

Names are imported when first used, so a worker loads nothing of the driver's.
"""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

from steadytune import _imports
from steadytune._version import __version__ as __version__

sys.meta_path.append(_imports.ModuleFinder)
if "STEADYTUNE_REPORT" in os.environ:
    # A spawned rank must note which one it is before it starts children of its own.
    importlib.import_module("steadytune.worker.descendants.ranks")

_HOMES = {
    "backends": "LocalBackend RayBackend SlurmBackend",
    "callback": "Callback",
    "checkpoint": "Checkpoint",
    "compat.analysis": "ExperimentAnalysis",
    "compat.run": "run",
    "config": "CheckpointConfig CLIReporter FailureConfig JupyterNotebookReporter ResumeConfig "
    "RunConfig SyncConfig TuneConfig",
    "debugging": "rerun",
    "errors": "StorageError TrialError TuneError",
    "resources": "PlacementGroupFactory",
    "results.result": "Result",
    "results.grid": "ResultGrid load",
    "search": "create_searcher",
    "search.sample": "choice grid_search lograndint loguniform qlograndint qloguniform qrandint "
    "qrandn quniform randint randn sample_from uniform",
    "schedulers": "create_scheduler",
    "steering": "control",
    "stopper": "Stopper",
    "tuner": "Tuner",
    "worker.calls": "TuneContext checkpoint_dir get_checkpoint get_context report",
    "worker.command.command": "Command",
    "worker.ray_patch.switch": "patch_ray",
    "worker.trainable": "Trainable",
    "worker.wrappers": "register_trainable with_parameters with_resources",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}
_SUBMODULES = (
    "backends",
    "experiment",
    "logger",
    "schedulers",
    "search",
    "steering",
    "stopper",
    "utils",
)
# Ray Tune's users also reach these as attributes, as in `tune.result.TRAINING_ITERATION`.
_RAY_TUNES_SUBMODULES = (
    "callback", "error", "resources", "result", "result_grid", "trainable", "tune_config", "tuner",
)  # fmt: skip

if TYPE_CHECKING:
    from steadytune import backends as backends
    from steadytune import experiment as experiment
    from steadytune import logger as logger
    from steadytune import schedulers as schedulers
    from steadytune import search as search
    from steadytune import steering as steering
    from steadytune import stopper as stopper
    from steadytune import utils as utils
    from steadytune.backends import LocalBackend as LocalBackend
    from steadytune.backends import RayBackend as RayBackend
    from steadytune.backends import SlurmBackend as SlurmBackend
    from steadytune.callback import Callback as Callback
    from steadytune.checkpoint import Checkpoint as Checkpoint
    from steadytune.compat.analysis import ExperimentAnalysis as ExperimentAnalysis
    from steadytune.compat.run import run as run
    from steadytune.config import CheckpointConfig as CheckpointConfig
    from steadytune.config import CLIReporter as CLIReporter
    from steadytune.config import FailureConfig as FailureConfig
    from steadytune.config import JupyterNotebookReporter as JupyterNotebookReporter
    from steadytune.config import ResumeConfig as ResumeConfig
    from steadytune.config import RunConfig as RunConfig
    from steadytune.config import SyncConfig as SyncConfig
    from steadytune.config import TuneConfig as TuneConfig
    from steadytune.debugging import rerun as rerun
    from steadytune.errors import StorageError as StorageError
    from steadytune.errors import TrialError as TrialError
    from steadytune.errors import TuneError as TuneError
    from steadytune.resources import PlacementGroupFactory as PlacementGroupFactory
    from steadytune.results.grid import ResultGrid as ResultGrid
    from steadytune.results.grid import load as load
    from steadytune.results.result import Result as Result
    from steadytune.schedulers import create_scheduler as create_scheduler
    from steadytune.search import create_searcher as create_searcher
    from steadytune.search.sample import choice as choice
    from steadytune.search.sample import grid_search as grid_search
    from steadytune.search.sample import lograndint as lograndint
    from steadytune.search.sample import loguniform as loguniform
    from steadytune.search.sample import qlograndint as qlograndint
    from steadytune.search.sample import qloguniform as qloguniform
    from steadytune.search.sample import qrandint as qrandint
    from steadytune.search.sample import qrandn as qrandn
    from steadytune.search.sample import quniform as quniform
    from steadytune.search.sample import randint as randint
    from steadytune.search.sample import randn as randn
    from steadytune.search.sample import sample_from as sample_from
    from steadytune.search.sample import uniform as uniform
    from steadytune.steering import control as control
    from steadytune.stopper import Stopper as Stopper
    from steadytune.tuner import Tuner as Tuner
    from steadytune.worker.calls import TuneContext as TuneContext
    from steadytune.worker.calls import checkpoint_dir as checkpoint_dir
    from steadytune.worker.calls import get_checkpoint as get_checkpoint
    from steadytune.worker.calls import get_context as get_context
    from steadytune.worker.calls import report as report
    from steadytune.worker.command.command import Command as Command
    from steadytune.worker.ray_patch.switch import patch_ray as patch_ray
    from steadytune.worker.trainable import Trainable as Trainable
    from steadytune.worker.wrappers import register_trainable as register_trainable
    from steadytune.worker.wrappers import with_parameters as with_parameters
    from steadytune.worker.wrappers import with_resources as with_resources
else:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES or name in _RAY_TUNES_SUBMODULES:
            return importlib.import_module(f"{__name__}.{name}")
        if name not in _MODULES:
            _imports.refuser(__name__, _MODULES)(name)
        module = importlib.import_module(f"{__name__}.{_MODULES[name]}")
        globals()[name] = getattr(module, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, *_SUBMODULES]
