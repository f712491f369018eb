"""Scores each trial of a run by one metric, to find the best.

A scope says which of a trial's values is its score: the last, the best of all, or a mean. With
`finite_only`, an infinity is as unusable as NaN. `experiment.winner` chooses among the scores.
"""

import functools
from collections.abc import Iterable, Iterator

from steadytune.experiment.metric_stats import mean
from steadytune.experiment.records import Mode
from steadytune.experiment.state import CheckpointState, TrialState
from steadytune.experiment.steps import is_finite, is_nan, rank
from steadytune.experiment.winner import Winner, choose
from steadytune.results.result import RunView

SCOPES = ("last", "all", "avg", "last-5-avg", "last-10-avg")
_WINDOWS = {"last-5-avg": 5, "last-10-avg": 10}


def best_trial(
    view: RunView, metric: str, mode: Mode, scope: str = "last", finite_only: bool = True
) -> Winner | None:
    """The trial that ranks first of those that meet the constraints, if any trial has a score."""
    scores = {}
    for trial in view.state.listed():
        score = _score(view, trial, metric, mode, scope=scope, finite_only=finite_only)
        if score is not None:
            scores[trial.id] = score
    return choose(view.state, scores, mode, finite_only, functools.partial(last_value, view))


def last_value(view: RunView, trial: TrialState, metric: str) -> float | None:
    """The metric in the newest result that has it. Most often that needs no history."""
    if trial.last and (value := trial.last.number(metric)) is not None:
        return value
    if trial.latest and metric in trial.latest:
        return trial.latest[metric]
    for step in reversed(view.history(trial)):
        value = step.number(metric)
        if value is not None:
            return value
    return None


def feasible_checkpoints(view: RunView, among: Iterable[CheckpointState]) -> list[CheckpointState]:
    """Those that meet the constraints. A metric that was measured only later counts as well."""

    def value_of(checkpoint: CheckpointState, metric: str) -> float | None:
        value = checkpoint.number_of(metric)
        if value is None:
            return last_value(view, view.state.trials[checkpoint.trial], metric)
        return value

    missed = view.state.constraints.missed
    return [each for each in among if not missed(functools.partial(value_of, each))]


def divergence_warnings(
    view: RunView, best: Winner, metric: str, mode: Mode, *, scope: str, finite_only: bool
) -> Iterator[str]:
    """A sentence on the trials that would beat `best` on average, had they ended on a number."""
    names = []
    for trial in view.state.listed():
        series = _series(view, trial, metric)
        if not series or _is_usable(series[-1], finite_only):
            continue
        if rank(_average(series, scope, finite_only), mode) > rank(best.score, mode):
            names.append(trial.created.name)
    if names:
        others = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
        yield (
            f"scope={scope!r} leaves out {names[0]}{others}, whose last {metric!r} is NaN or "
            "infinite, though the mean of the numbers before is better than the best trial's."
        )


def _score(
    view: RunView, trial: TrialState, metric: str, mode: Mode, *, scope: str, finite_only: bool
) -> float | None:
    if scope == "last":
        return last_value(view, trial, metric)
    series = _series(view, trial, metric)
    if scope == "all":
        usable = filter(is_finite, series) if finite_only else series
        return max(usable, key=lambda value: rank(value, mode), default=None)
    if not series:
        return None
    if not _is_usable(series[-1], finite_only):
        return series[-1]  # A trial that diverged must not win by what it reported before.
    return _average(series, scope, finite_only)


def _series(view: RunView, trial: TrialState, metric: str) -> list[float]:
    """Each number that the trial reported for the metric, oldest first."""
    return [value for step in view.history(trial) if (value := step.number(metric)) is not None]


def _is_usable(value: float, finite_only: bool) -> bool:
    return is_finite(value) if finite_only else not is_nan(value)


def _average(series: list[float], scope: str, finite_only: bool) -> float:
    if scope in _WINDOWS:
        series = series[-_WINDOWS[scope] :]
    return mean(value for value in series if _is_usable(value, finite_only))
