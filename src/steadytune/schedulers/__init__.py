"""Schedulers decide which trials continue, pause, stop or are cloned."""

from steadytune import _imports
from steadytune.schedulers.async_hyperband import ASHAScheduler, AsyncHyperBandScheduler
from steadytune.schedulers.hyperband import HyperBandScheduler
from steadytune.schedulers.median_stopping_rule import MedianStoppingRule
from steadytune.schedulers.names import create_scheduler
from steadytune.schedulers.pbt import PopulationBasedTraining
from steadytune.schedulers.trial_scheduler import FIFOScheduler, TrialScheduler

__all__ = [
    "ASHAScheduler",
    "AsyncHyperBandScheduler",
    "FIFOScheduler",
    "HyperBandScheduler",
    "MedianStoppingRule",
    "PopulationBasedTraining",
    "TrialScheduler",
    "create_scheduler",
]

__getattr__ = _imports.refuser(__name__, __all__)
