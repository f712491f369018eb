"""Counts the attempts that ended by no fault of their trial, so that none is retried for ever."""

from dataclasses import dataclass

from steadytune.experiment.state import TrialState

_MAX_IN_ALL = 20  # for a trial that saves a checkpoint each time, and still gets nowhere


@dataclass
class _Count:
    """One trial's setbacks."""

    checkpoints: int  # how many the trial had made at its last setback
    in_a_row: int = 0
    in_all: int = 0


class Setbacks:
    """Counts each trial's setbacks of one kind, such as signals, under this driver.

    A new checkpoint shows progress, so the count of those in a row starts again after it.
    """

    def __init__(self, max_in_a_row: int) -> None:
        self._max_in_a_row = max_in_a_row
        self._counts: dict[str, _Count] = {}

    def add(self, trial: TrialState) -> int:
        """Count one more. Returns how many the trial has had in a row."""
        count = self._counts.setdefault(trial.id, _Count(trial.checkpoints_made))
        if trial.checkpoints_made > count.checkpoints:
            count.checkpoints = trial.checkpoints_made
            count.in_a_row = 0
        count.in_a_row += 1
        count.in_all += 1
        return count.in_a_row

    def are_too_many(self, trial: TrialState) -> bool:
        count = self._counts[trial.id]
        return count.in_a_row >= self._max_in_a_row or count.in_all >= _MAX_IN_ALL
