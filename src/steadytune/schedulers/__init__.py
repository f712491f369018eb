"""Schedulers decide which trials continue, pause, stop or are cloned."""

from steadytune.schedulers.async_hyperband import ASHAScheduler, AsyncHyperBandScheduler
from steadytune.schedulers.trial_scheduler import FIFOScheduler, TrialScheduler

__all__ = ["ASHAScheduler", "AsyncHyperBandScheduler", "FIFOScheduler", "TrialScheduler"]
