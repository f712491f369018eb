"""Schedulers decide which trials continue, pause, stop or are cloned.

- `policy`: what the controller asks of a scheduler. Start here to add one.
- `trial_scheduler`: the public base class with Ray Tune's hooks, and `FIFOScheduler`.
- `async_hyperband`, `hyperband`, `median_stopping_rule`, `pbt`: one scheduler and its policy each.
- `promotion`: the policy of `ASHAScheduler(promote=True)`.
- `hb_bohb`: `HyperBandForBOHB`.
- `auto/`: `AutoScheduler`.
- `pb2`, `bandit`: PBT with a model in place of mutations, and that model.
- `pbt_replay`: follows the schedule that a population found.
- `resource_changing_scheduler`: the wrapper that resizes trials, and its allocation functions.
- `mutations`, `config_copy`: how Population Based Training changes a config.
- `names`: the names that `create_scheduler` and `TuneConfig(scheduler=...)` take.
"""

from typing import TYPE_CHECKING

from steadytune import _imports

if TYPE_CHECKING:
    from steadytune.schedulers.async_hyperband import ASHAScheduler, AsyncHyperBandScheduler
    from steadytune.schedulers.auto import AutoScheduler
    from steadytune.schedulers.hb_bohb import HyperBandForBOHB
    from steadytune.schedulers.hyperband import HyperBandScheduler
    from steadytune.schedulers.median_stopping_rule import MedianStoppingRule
    from steadytune.schedulers.names import create_scheduler
    from steadytune.schedulers.pb2 import PB2
    from steadytune.schedulers.pbt import PopulationBasedTraining, PopulationBasedTrainingReplay
    from steadytune.schedulers.resource_changing_scheduler import (
        DistributeResources,
        DistributeResourcesToTopJob,
        ResourceChangingScheduler,
    )
    from steadytune.schedulers.trial_scheduler import FIFOScheduler, TrialScheduler

__all__ = [
    "PB2",
    "ASHAScheduler",
    "AsyncHyperBandScheduler",
    "AutoScheduler",
    "DistributeResources",
    "DistributeResourcesToTopJob",
    "FIFOScheduler",
    "HyperBandForBOHB",
    "HyperBandScheduler",
    "MedianStoppingRule",
    "PopulationBasedTraining",
    "PopulationBasedTrainingReplay",
    "ResourceChangingScheduler",
    "TrialScheduler",
    "create_scheduler",
]

_imports.load_when_used(
    __name__,
    {
        "ASHAScheduler": "async_hyperband",
        "AsyncHyperBandScheduler": "async_hyperband",
        "AutoScheduler": "auto",
        "HyperBandForBOHB": "hb_bohb",
        "HyperBandScheduler": "hyperband",
        "MedianStoppingRule": "median_stopping_rule",
        "create_scheduler": "names",
        "PB2": "pb2",
        "PopulationBasedTraining": "pbt",
        "PopulationBasedTrainingReplay": "pbt",
        "DistributeResources": "resource_changing_scheduler",
        "DistributeResourcesToTopJob": "resource_changing_scheduler",
        "ResourceChangingScheduler": "resource_changing_scheduler",
        "FIFOScheduler": "trial_scheduler",
        "TrialScheduler": "trial_scheduler",
    },
)
