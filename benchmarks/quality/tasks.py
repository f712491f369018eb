"""Recorded learning curves as tuning tasks. docs/measurements.md describes their files."""

import json
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

_PLACE_SCALE = 65535


class Axis(NamedTuple):
    """One hyperparameter. Both bounds are included."""

    name: str
    low: float
    high: float
    log: bool
    integer: bool

    def place(self, value):
        scale = math.log if self.log else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))


class Task:
    """A table of configs, each with its loss after every epoch and the time that an epoch takes."""

    def __init__(self, path):
        self.name = Path(path).stem
        with np.load(path) as arrays:
            about = json.loads(str(arrays["about"]))
            self.places = arrays["places"].astype(np.float32) / _PLACE_SCALE
            self.losses = arrays["losses"].astype(np.float32)
            costs = arrays["costs"].astype(float)
        self.costs = costs / costs.mean()
        self.family = about["family"]
        self.axes = [Axis(**axis) for axis in about["space"]]
        self.epochs = self.losses.shape[1]
        lowest = np.nan_to_num(self.losses, nan=np.inf, posinf=np.inf).min(axis=1)
        self._best = float(lowest.min())
        self._typical = float(np.median(lowest))

    def regret(self, loss):
        """0 for the table's best loss, and 1 for a typical config's or anything worse."""
        return min((loss - self._best) / (self._typical - self._best), 1.0)


class Training(NamedTuple):
    """What training one config gives."""

    losses: list
    epoch_cost: float


class Table:
    """One run's use of a task. A config gets the curve of the nearest row that is still unused.

    Otherwise close configs would tie exactly, which real trainings do not.
    """

    def __init__(self, task):
        self._task = task
        self._squared_norms = (task.places**2).sum(axis=1)  # raised once a row is used

    def train(self, config):
        task = self._task
        point = np.array([axis.place(config[axis.name]) for axis in task.axes], np.float32)
        row = int((self._squared_norms - 2 * task.places @ point).argmin())
        self._squared_norms[row] += 2 * len(task.axes)  # which puts it behind every unused row
        return Training(task.losses[row].tolist(), float(task.costs[row]))
