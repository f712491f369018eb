"""The metric that a page goes by, and which trial is best by it."""

import bisect
import functools
import time
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from msgspec import structs

from steadytune.display.report.curves import Curves
from steadytune.display.report.parameters import Section, is_drawable
from steadytune.experiment.ladder import remove_sorted
from steadytune.experiment.records import Cause, Mode
from steadytune.experiment.repeats import repeat_of
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Rank, Step, is_finite, rank
from steadytune.experiment.winner import Winner, caveats, choose
from steadytune.results.answers import Answers
from steadytune.results.ranking import last_value
from steadytune.results.result import RunView, metric_advice
from steadytune.storage.run import Run

_Place: TypeAlias = tuple[Rank, int, str]  # greater for a better trial. It ends with the id

_REST_FACTOR = 50  # After it has weighed all trials, it waits this many times as long as that took.


class _LastValuesView(RunView):
    """A view that finds a trial's last value of any metric without reading the journal again."""

    def __init__(self, run: Run, state: RunState, curves: Curves) -> None:
        super().__init__(run, state)
        self._curves = curves

    def history(self, trial: TrialState) -> list[Step]:
        """One result that stands for all, with the last value of each metric."""
        if trial.last is None:
            return []
        return [structs.replace(trial.last, metrics=self._curves.histories[trial.id].last_values())]


class Verdict:
    """Ranks a run's trials as they change, under the settings of its latest driver.

    `metric` and `mode` default to the run's. If that leaves either unknown, both attributes are
    None and nothing is ranked. A given metric or mode that cannot be used raises ValueError.

    Where each trial stands for itself, the best is the top of a sorted list. Constraints, repeats
    and several objectives take a look at all trials, which is therefore made only now and then.
    """

    def __init__(
        self, run: Run, state: RunState, curves: Curves, metric: str | None, mode: str | None
    ) -> None:
        self._state = state
        self._curves = curves
        self._view = _LastValuesView(run, state, curves)
        self.opened = state.opened
        self.goals = self._view.goals
        self.metric: str | None = None
        self.mode: Mode | None = None
        self._set_goal(metric, mode)
        self.winner: Winner | None = None
        self.facts: dict[str, Section] = {}  # what the run's questions add, by trial id
        # Of several objectives, the first two of each config, by the trial that stands for it.
        self.points: dict[str, list[float | None]] = {}
        self.remarks: list[str] = []
        self.front_size = 0
        self.ranking: list[_Place] = []  # the trials whose score a plot can show, worst first
        self._places: dict[str, _Place] = {}
        opened = state.opened
        self._has_questions = bool(opened.constraints or opened.objectives or opened.repeats > 1)
        self._is_stale = True
        self._rests_until = 0.0

    def value(self, trial: TrialState, metric: str | None) -> float | None:
        """A trial's last value of a metric, which `get_best_result` ranks by too."""
        return None if metric is None else last_value(self._view, trial, metric)

    def _set_goal(self, asked_metric: str | None, asked_mode: str | None) -> None:
        # Of several objectives, the page ranks by the first.
        own_metric = self.opened.metric or next(iter(self.goals), None)
        metric = own_metric if asked_metric is None else asked_metric
        if metric is not None and metric != own_metric:
            self._check_is_reported(metric)
            # The run's mode says nothing about another metric.
            if not asked_mode and metric not in self.goals:
                raise ValueError(
                    f"Is a lower or a higher {metric!r} better? Pass --mode min or max."
                )
        if asked_metric or asked_mode or metric in self.goals:
            self.metric, self.mode = self._view.objective(metric, asked_mode)

    def _check_is_reported(self, metric: str) -> None:
        trials = self._state.listed()
        if all(self.value(trial, metric) is None for trial in trials):
            steps = [trial.last for trial in trials if trial.last]
            steps += [step for trial in trials for step in self._view.history(trial)]
            advice = metric_advice(metric, steps)
            raise ValueError(f"No trial has reported a number for {metric!r}.{advice}")

    def update(self, changed: Iterable[TrialState], *, is_final: bool) -> list[str]:
        """Take in changed trials. Returns the ids of those with other `facts` or `points` now."""
        for trial in changed:
            self._rerank(trial)
            self._is_stale = True
        if not self._is_stale:
            return []
        if not self._has_questions:
            self.winner = self._top()
            self.remarks = list(self._remarks_on_best())
            self._is_stale = False
            return []
        if not is_final and time.monotonic() < self._rests_until:
            return []
        facts = self.facts
        points = self.points
        began = time.monotonic()
        self._weigh_all()
        self._rests_until = began + _REST_FACTOR * (time.monotonic() - began)
        self._is_stale = False
        return [
            trial_id
            for trial_id in self.facts
            if self.facts[trial_id] != facts.get(trial_id)
            or self.points.get(trial_id) != points.get(trial_id)
        ]

    def _rerank(self, trial: TrialState) -> None:
        if repeat_of(trial.created):  # A `Repeater` makes repeats that the settings do not show.
            self._has_questions = True
        if trial.id in self._places:
            remove_sorted(self.ranking, self._places.pop(trial.id))
        score = self.value(trial, self.metric)
        if is_drawable(score) and trial.cause is not Cause.REPLACED:
            self._places[trial.id] = (rank(score, self.mode), -trial.index, trial.id)
            bisect.insort(self.ranking, self._places[trial.id])

    def _top(self) -> Winner | None:
        if not self.ranking:
            return None
        trial = self._state.trials[self.ranking[-1][-1]]
        score = self.value(trial, self.metric)
        assert score is not None
        return Winner(trial, score, counted=(trial,), repeats=1)

    def _weigh_all(self) -> None:
        answers = Answers(self._view)
        self.facts = answers.by_trial()
        if self.opened.objectives:
            self.front_size = len(answers.front)
            self.points = dict(_points_of(answers))
        if self.mode:
            scores = {}
            for trial in self._state.listed():
                score = self.value(trial, self.metric)
                # An infinite repeat counts against its config, though no plot can show it.
                if score is not None and (is_drawable(score) or not is_finite(score)):
                    scores[trial.id] = score
            last = functools.partial(last_value, self._view)
            self.winner = choose(self._state, scores, self.mode, True, last)
        self.remarks = list(self._remarks_on_best())
        if answers.constraints:
            why = answers.why_none_is_feasible()
            self.remarks.insert(0, why or f"Constraints: {answers.describe_constraints()}.")

    def _remarks_on_best(self) -> Iterator[str]:
        """What the best trial's score does not tell."""
        if self.winner is None:
            return
        yield from caveats(self._state, self.winner)
        if self.winner.basis:
            basis = self.winner.basis_with_spread
            yield f"The best score is {basis}. The plots show single trials."
        if self.opened.objectives:
            names = " and ".join(map(repr, self.opened.objectives))
            yield f"The run's objectives are {names}. This best trial is by {self.metric!r}."


def _points_of(answers: Answers) -> Iterator[tuple[str, list[float | None]]]:
    objectives = list(answers.goals)[:2]
    for entrant in answers.entrants:
        point = [entrant.value(metric) for metric in objectives]
        if all(map(is_drawable, point)):
            yield answers.trial_of(entrant).id, point
