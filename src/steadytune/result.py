"""`Result`, and the names of a result's keys and of a trial's files, where Ray Tune has them."""

from steadytune.experiment.keys import *  # noqa: F403
from steadytune.experiment.steps import AUTO_KEYS as AUTO_KEYS
from steadytune.results.result import Result

# Results that users have pickled look for these two here.
from steadytune.results.result import _unpickle_view as _unpickle_view
from steadytune.results.result import trial_error as trial_error

__all__ = ["Result"]
