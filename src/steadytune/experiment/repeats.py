"""The trials that repeat one config: their seeds, and whether two configs' results differ."""

import functools
import math
import random
from collections.abc import Sequence

from steadytune.experiment.metric_stats import mean
from steadytune.experiment.records import Cause, Created
from steadytune.experiment.requests import is_added
from steadytune.experiment.state import RunState, TrialState

REPEAT = "repeat"  # the key in `Created.origin` of every repeat but a config's first

# Student's t that 5% of samples exceed in size, for 1 to 10 degrees of freedom.
_T_95 = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)


def repeat_of(created: Created) -> int:
    """Which of its config's repeats a trial is, from 0."""
    return int(created.origin.get(REPEAT, 0))


@functools.lru_cache(64)
def seed_of(run_seed: int, repeat: int) -> int:
    """The seed of every config's repeat with this number. It fits a signed 32-bit integer."""
    return random.Random(f"{run_seed}/repeats").randrange(2**30) + repeat


def groups_of(state: RunState) -> list[list[TrialState]]:
    """The listed trials, with the repeats of each config together."""
    groups: dict[str, list[TrialState]] = {}  # by the first trial's id
    firsts: dict[str, str] = {}  # for each trial, the id of the first trial of its group
    # The first trial of the latest group, which a repeat joins. An added group may come between
    # the repeats of one of the search's, so each kind has its own.
    newest: dict[bool, str] = {}
    for trial in state.trials.values():
        created = trial.created
        if created.replaces:
            firsts[trial.id] = firsts[created.replaces]
        elif repeat_of(created) and is_added(created) in newest:
            firsts[trial.id] = newest[is_added(created)]
        else:
            newest[is_added(created)] = trial.id
            firsts[trial.id] = trial.id
        if trial.cause is not Cause.REPLACED:
            groups.setdefault(firsts[trial.id], []).append(trial)
    return list(groups.values())


def spread(values: Sequence[float]) -> float | None:
    """The sample standard deviation, or None of fewer than two values."""
    if len(values) < 2:
        return None
    centre = mean(values)
    # `mean` of one value turns it into a float, even an int that is too large for one.
    deviations = (mean([value]) - centre for value in values)
    return math.hypot(*deviations) / math.sqrt(len(values) - 1)


def is_beyond_noise(differences: Sequence[float]) -> bool:
    """Whether two or more paired differences pass a two-sided t-test at the 5% level."""
    freedom = len(differences) - 1
    # Beyond the table, this is within 0.3% of the quantile.
    quantile = _T_95[freedom - 1] if freedom <= len(_T_95) else 1.96 + 2.4 / (freedom - 1)
    error = (spread(differences) or 0.0) / math.sqrt(len(differences))
    return abs(mean(differences)) > quantile * error
