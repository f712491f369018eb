"""Schedulers by name."""

from typing import Any

from steadytune.errors import did_you_mean
from steadytune.schedulers.async_hyperband import AsyncHyperBandScheduler
from steadytune.schedulers.auto import AutoScheduler
from steadytune.schedulers.hb_bohb import HyperBandForBOHB
from steadytune.schedulers.hyperband import HyperBandScheduler
from steadytune.schedulers.median_stopping_rule import MedianStoppingRule
from steadytune.schedulers.pb2 import PB2
from steadytune.schedulers.pbt import PopulationBasedTraining, PopulationBasedTrainingReplay
from steadytune.schedulers.resource_changing_scheduler import ResourceChangingScheduler
from steadytune.schedulers.trial_scheduler import FIFOScheduler, TrialScheduler

_SCHEDULERS: dict[str, type[TrialScheduler]] = {
    "auto": AutoScheduler,
    "fifo": FIFOScheduler,
    "asha": AsyncHyperBandScheduler,
    "async_hyperband": AsyncHyperBandScheduler,
    "asynchyperband": AsyncHyperBandScheduler,
    "hb_bohb": HyperBandForBOHB,
    "hyperband": HyperBandScheduler,
    "median_stopping_rule": MedianStoppingRule,
    "medianstopping": MedianStoppingRule,
    "pb2": PB2,
    "pbt": PopulationBasedTraining,
    "pbt_replay": PopulationBasedTrainingReplay,
    "resource_changing": ResourceChangingScheduler,
}


def create_scheduler(scheduler: str, **kwargs: Any) -> TrialScheduler:
    """The scheduler of this name, made with `kwargs`: `create_scheduler("asha", max_t=20)`."""
    kind = _SCHEDULERS.get(str(scheduler).lower())
    if kind is None:
        raise ValueError(
            f"There is no scheduler {scheduler!r}.{did_you_mean(str(scheduler), _SCHEDULERS)} "
            f"The names are: {', '.join(_SCHEDULERS)}."
        )
    return kind(**kwargs)
