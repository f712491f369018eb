"""The three methods of a sweep, and what ends them before their count.

Each method has a class of its own so that the display names it as the file does.
"""

from collections.abc import Sequence

from steadytune.compat.sweep.goals import Goal
from steadytune.experiment import records as r
from steadytune.experiment.goal import Question
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.search.basic_variant import BasicVariantGenerator
from steadytune.search.optuna import OptunaSearch

FAILURES_AT_FIRST = 10  # in a row, which end an endless sweep in which no trial has succeeded
FAILURES_LATER = 100  # the same, once one has


class GridSearch(BasicVariantGenerator):
    """Each grid point once, or only the first `max_trials`."""

    def __init__(self, max_trials: int | None) -> None:
        super().__init__()
        self._max_trials = max_trials


class RandomSearch(BasicVariantGenerator):
    """Every value is drawn anew for each trial."""


class BayesSearch(OptunaSearch):
    """Optuna's default sampler, which also learns from the trials that fail."""

    _honours = (Question.CONSTRAINTS,)

    def __init__(self, goals: Sequence[Goal]) -> None:
        super().__init__(metric=[goal.metric for goal in goals], mode=[goal.mode for goal in goals])
        self._impute = {goal.metric: goal.impute for goal in goals}


class Target:
    """Ends the search once a result reaches the targets of all goals that have one."""

    def __init__(self, goals: Sequence[Goal]) -> None:
        self._goals = [goal for goal in goals if goal.target is not None]
        self.is_reached = False

    def observe(self, record: r.Record, state: RunState) -> None:
        if type(record) is r.Opened and state.drivers == 1:
            self.is_reached = False
        elif type(record) is r.Reported and self._goals and not self.is_reached:
            trial = state.trials[record.trial]
            assert trial.last is not None
            is_feasible = not state.constraints.missed(trial.number)
            self.is_reached = is_feasible and all(
                _reaches(trial.last, goal) for goal in self._goals
            )


def _reaches(step: Step, goal: Goal) -> bool:
    value = step.number(goal.metric)
    if value is None or goal.target is None:
        return False
    return value <= goal.target if goal.mode == "min" else value >= goal.target


class FailureStreak:
    """Ends an endless search whose trials keep failing. Each driver counts afresh."""

    def __init__(self) -> None:
        self.length = 0
        self._has_succeeded = False

    @property
    def is_reached(self) -> bool:
        return self.length >= (FAILURES_LATER if self._has_succeeded else FAILURES_AT_FIRST)

    def observe(self, record: r.Record, state: RunState) -> None:
        if type(record) is r.Opened:
            self.length = 0
            self._has_succeeded &= state.drivers > 1
        elif type(record) is r.Settled and not self.is_reached:
            trial = state.trials[record.trial]
            if _is_fruitless(trial, state):
                self.length += 1
            elif trial.status is r.Status.TERMINATED:
                self.length = 0
                self._has_succeeded = True


def _is_fruitless(trial: TrialState, state: RunState) -> bool:
    """Whether it failed, or ended without a result though the sweep has a metric."""
    is_silent = state.opened.metric is not None and trial.last is None
    return trial.status is r.Status.ERROR or (trial.status is r.Status.TERMINATED and is_silent)
