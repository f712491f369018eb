"""What several runs have spent and found, in terms that hold for all of them."""

from collections.abc import Sequence
from typing import NamedTuple

from steadytune.experiment import records as r
from steadytune.experiment.state import RunState
from steadytune.experiment.steps import rank
from steadytune.experiment.winner import Winner
from steadytune.results.ranking import best_trial, last_value
from steadytune.results.result import RunView, metric_advice


class Training:
    """An observer that adds up the training that a run has done.

    Iterations that a rewind discarded count, and those that a clone inherited do not count twice.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.iterations = 0
        self.seconds = 0.0

    def observe(self, record: r.Record, state: RunState) -> None:
        if type(record) is r.Reported:
            self.iterations += 1
            self.seconds += record.took


class Goal(NamedTuple):
    metric: str
    mode: r.Mode


def goals_of(view: RunView) -> list[Goal]:
    return [Goal(metric, mode) for metric, mode in view.goals.items()]


def goals_to_compare(
    views: Sequence[RunView], metric: str | None, mode: r.Mode | None
) -> list[Goal]:
    """The goal that was asked for, or else each that any of the runs has."""
    goals = list(dict.fromkeys(goal for view in views for goal in goals_of(view)))
    if metric is None:
        metrics = {goal.metric for goal in goals}
        if mode is None:
            return goals
        if len(metrics) != 1:
            raise ValueError("The runs do not go by a single metric, so --mode needs --metric.")
        return [Goal(metrics.pop(), mode)]
    own = [goal for goal in goals if goal.metric == metric]
    if not own and not any(has_reported(view, metric) for view in views):
        steps = [trial.last for view in views for trial in view.state.listed() if trial.last]
        advice = metric_advice(metric, steps)
        raise ValueError(f"No trial has reported a number for {metric!r}.{advice}")
    if mode is not None:
        return [Goal(metric, mode)]
    if len(own) != 1:
        raise ValueError(f"Is a lower or a higher {metric!r} better? Pass --mode min or max.")
    return own


def has_reported(view: RunView, metric: str) -> bool:
    return any(last_value(view, trial, metric) is not None for trial in view.state.listed())


class Contest:
    """The best trial of each run by one goal, under that run's own constraints and repeats."""

    def __init__(self, views: Sequence[RunView], goal: Goal) -> None:
        self.goal = goal
        self.winners = [best_trial(view, goal.metric, goal.mode) for view in views]

    def leads(self, winner: Winner) -> bool:
        """Whether another run has a score, and none has a better one."""
        ranks = [rank(each.score, self.goal.mode) for each in self.winners if each]
        return len(ranks) > 1 and rank(winner.score, self.goal.mode) == max(ranks)
