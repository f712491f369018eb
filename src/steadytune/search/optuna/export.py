"""A run as an Optuna study, for Optuna's plots and importances. This imports Optuna."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState as State

from steadytune.experiment.records import Status
from steadytune.experiment.state import TrialState
from steadytune.experiment.trial import searched
from steadytune.experiment.values import describe, plain
from steadytune.search.optuna.study import frozen, new_study, ranked


def study_of(
    name: str,
    trials: Sequence[TrialState],
    scores_of: Callable[[TrialState], list[float]],
    modes: Sequence[str],
    storage: Any,
) -> optuna.Study:
    """A study with a trial for each of these, in `storage`, or in memory if that is None."""
    rows = [_searched(trial) for trial in trials]
    columns: dict[str, list[Any]] = {}
    for row in rows:
        for key, value in row.items():
            columns.setdefault(key, []).append(value)
    distributions = {key: _spanning(values) for key, values in columns.items()}
    study = new_study(name, modes)
    for trial, row in zip(trials, rows, strict=True):
        scores = scores_of(trial) if trial.status is Status.TERMINATED else []
        if scores:
            state = State.COMPLETE
        elif trial.status in (Status.TERMINATED, Status.ERROR):
            state = State.FAIL
        else:
            state = State.RUNNING
        params = {
            key: (_param(value, distributions[key]), distributions[key])
            for key, value in row.items()
        }
        values = ranked(scores, modes) if scores else None
        study.add_trial(frozen(params, state, values=values, user_attrs={"trial_id": trial.id}))
    if storage is None:
        return study
    optuna.copy_study(from_study_name=name, from_storage=study._storage, to_storage=storage)
    return optuna.load_study(study_name=name, storage=storage)


def _searched(trial: TrialState) -> dict[str, Any]:
    return {key: _scalar(plain(value)) for key, value in searched(trial).items()}


def _scalar(value: Any) -> Any:
    """A value that Optuna can hold: a container, NaN or infinity becomes its description."""
    is_odd = isinstance(value, list | dict) or (type(value) is float and not math.isfinite(value))
    return describe(value) if is_odd else value


def _spanning(values: list[Any]) -> BaseDistribution:
    """The narrowest distribution that holds the values. The space itself is only in a pickle."""
    kinds = set(map(type, values))
    if not kinds <= {int, float}:
        options = list({repr(value): value for value in values}.values())
        is_safe = len(set(options)) == len(options)
        return CategoricalDistribution(options if is_safe else list(map(_Label.of, options)))
    low = min(values)
    high = max(values)
    middle = statistics.median(values)
    # Values that span two decades and crowd at the low end were probably drawn on a log scale.
    log = low > 0 and high >= 100 * low and middle < high / 5
    if kinds == {int}:
        return IntDistribution(low, high, log=log)
    return FloatDistribution(low, high, log=log)


class _Label(str):
    """Stands for an option that Optuna would confuse with another, as True with 1."""

    @classmethod
    def of(cls, value: Any) -> "_Label":
        return cls(repr(value))


def _param(value: Any, distribution: BaseDistribution) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return repr(value) if isinstance(distribution.choices[0], _Label) else value
    return float(value) if isinstance(distribution, FloatDistribution) else value
