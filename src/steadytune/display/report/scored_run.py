"""Reads a run for the report, and ranks its trials by the metric that the page goes by."""

import functools
from collections import Counter

from steadytune.display.report.observers import Events
from steadytune.display.report.parameters import cells, is_drawable
from steadytune.display.text import clip
from steadytune.errors import check_mode
from steadytune.experiment.history import LastValues
from steadytune.experiment.records import Mode
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Rank, is_finite, rank
from steadytune.experiment.winner import Winner, choose
from steadytune.results.answers import Answers
from steadytune.results.ranking import last_value
from steadytune.results.result import RunView, metric_advice
from steadytune.storage.run import Run


class ScoredRun:
    """What all parts of the page are made from.

    `metric` and `mode` default to the run's. If that leaves either unknown, both attributes are
    None and nothing is ranked. A given metric or mode that cannot be used raises ValueError.
    """

    def __init__(self, run: Run, metric: str | None, mode: str | None) -> None:
        check_mode("mode", mode)
        self.run = run
        self.events = Events()
        self.state = run.read([self.events])
        self.trials = self.state.listed()
        self._view = RunView(run, self.state)
        self.answers = Answers(self._view)
        self.facts = self.answers.by_trial()  # what the run's questions add, by trial id
        self.rows = {trial.id: row for row, trial in enumerate(self.trials)}  # in the page's table
        self.params = {trial.id: cells(trial) for trial in self.trials}
        uses = Counter(name for params in self.params.values() for name in params)
        self.param_names = [name for name, _ in uses.most_common()]

        self.metric: str | None = None
        self.mode: Mode | None = None
        self.scores: dict[str, float] = {}  # by trial id
        self._set_goal(metric, mode)
        self.winner = self._find_winner()
        self.ranked = self._best_first()

    def rank_of(self, trial: TrialState) -> Rank:
        return rank(self.scores[trial.id], self.mode)

    def name_of(self, trial_id: str) -> str:
        return clip(self.state.trials[trial_id].created.name, 80)

    def _set_goal(self, asked_metric: str | None, asked_mode: str | None) -> None:
        """Set `metric`, `mode` and `scores`, if there is something to rank by."""
        view = self._view
        # Of several objectives, the page ranks by the first.
        own_metric = self.state.opened.metric or next(iter(view.goals), None)
        metric = own_metric if asked_metric is None else asked_metric
        is_another = metric != own_metric
        scores = {}
        if metric is not None:
            scores = _last_values(self.run, self.state, metric, must_exist=is_another)
        # The run's mode says nothing about another metric.
        if asked_metric and is_another and not asked_mode and metric not in view.goals:
            raise ValueError(f"Is a lower or a higher {metric!r} better? Pass --mode min or max.")
        if asked_metric or asked_mode or metric in view.goals:
            self.metric, self.mode = view.objective(metric, asked_mode)
            self.scores = scores

    def _find_winner(self) -> Winner | None:
        if self.mode is None:
            return None
        # An infinite repeat counts against its config, though no plot can show it.
        usable = {
            trial_id: score
            for trial_id, score in self.scores.items()
            if is_drawable(score) or not is_finite(score)
        }
        return choose(
            self.state, usable, self.mode, True, functools.partial(last_value, self._view)
        )

    def _best_first(self) -> list[TrialState]:
        """The trials within the constraints whose scores a plot can show. The first is the best."""
        drawable = [trial for trial in self.trials if is_drawable(self.scores.get(trial.id))]
        drawable = [trial for trial in drawable if self.facts[trial.id].get("feasible", True)]
        ranked = sorted(drawable, key=self.rank_of, reverse=True)  # A tie keeps its order.
        if self.winner is None:
            return ranked
        # Where configs rank by the mean of their repeats, the winner may not have the top score.
        best = self.winner.trial
        return [best, *(trial for trial in ranked if trial is not best)]


def _last_values(run: Run, state: RunState, metric: str, must_exist: bool) -> dict[str, float]:
    """Each trial's last value of the metric, which `get_best_result` ranks by too."""
    steps = {trial.id: trial.last for trial in state.listed() if trial.last}
    found = {trial_id: step.number(metric) for trial_id, step in steps.items()}
    from_journal = LastValues(metric)
    if None in found.values():  # Some last result lacks the metric, and an earlier one may have it.
        run.read([from_journal], state.entries)
        found = {trial_id: from_journal.values.get(trial_id) for trial_id in found}
    scores = {trial_id: value for trial_id, value in found.items() if value is not None}
    if must_exist and not scores:
        advice = metric_advice(metric, [*from_journal.examples.values(), *steps.values()])
        raise ValueError(f"No trial has reported a number for {metric!r}.{advice}")
    return scores
