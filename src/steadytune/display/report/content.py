"""What a report holds: the answers that a dashboard would give, as far as they fit a file."""

import random
import time

from steadytune.display.report.details import curve_of, detail_of
from steadytune.display.report.header import changes_since
from steadytune.display.report.model import RunModel
from steadytune.display.report.page import to_json
from steadytune.display.report.parameters import Section, importance
from steadytune.experiment.state import TrialState
from steadytune.storage.run import Run

MAX_BYTES = 12_000_000  # for the trials' own pages and curves. The table always has every trial.
MAX_POINTS = 200  # of one curve
_LEADERS = 50  # So many of the best trials, and of the failed ones, go before all others.


def content_of(run: Run, metric: str | None, mode: str | None) -> Section:
    """The report's JSON. `metric` and `mode` default to the run's."""
    model = RunModel(run, metric, mode)
    verdict = model.verdict
    shares = None
    if verdict.metric and verdict.mode:
        scores = scores_of(model, model.state.listed(), verdict.metric)
        shares = importance(model.state.listed(), scores, verdict.mode)
    return {
        "written": time.time(),
        "changes": changes_since(model),
        "importance": shares,
        "trials": _trials_that_fit(model),
    }


def scores_of(model: RunModel, trials: list[TrialState], metric: str) -> dict[str, float]:
    """The last value of the metric, by the id of each of these trials that has one."""
    values = {trial.id: model.verdict.value(trial, metric) for trial in trials}
    return {trial_id: value for trial_id, value in values.items() if value is not None}


def _trials_that_fit(model: RunModel) -> dict[int, Section]:
    held = {}
    room = MAX_BYTES
    for trial in _most_wanted_first(model):
        if room <= 0:
            break
        held[trial.index] = {
            "detail": detail_of(model, trial),
            "curves": _curves(model, trial, inherited=True),
            "own": _curves(model, trial, inherited=False) if trial.clones else None,
        }
        room -= len(to_json(held[trial.index]))
    return held


def _curves(model: RunModel, trial: TrialState, *, inherited: bool) -> dict[str, Section]:
    return {
        metric: curve_of(model, trial, metric, inherited=inherited, points=MAX_POINTS)
        for metric in model.metric_names()
    }


def _most_wanted_first(model: RunModel) -> list[TrialState]:
    """The best trials, some that failed, and then the others in a random order."""
    verdict = model.verdict
    others = model.state.listed()
    random.Random(0).shuffle(others)
    winner = [verdict.winner.trial] if verdict.winner else []
    best = [model.state.trials[place[-1]] for place in reversed(verdict.ranking[-_LEADERS:])]
    failed = [trial for trial in others if trial.failure][:_LEADERS]
    return list({trial.id: trial for trial in (*winner, *best, *failed, *others)}.values())
