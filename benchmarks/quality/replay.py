"""Runs a tuner on a task under a simulated clock, on which an average epoch takes one unit."""

import heapq
import math
from typing import NamedTuple

from tasks import Table


class Setting(NamedTuple):
    """The machine that a search is imagined on."""

    workers: int = 4
    resume_epochs: float = 0.0  # what a resume costs, in the trial's own epochs
    has_checkpoints: bool = True


def replay(tuner, task, setting, budgets):
    """The regret after each of `budgets`, which are ascending numbers of whole trainings.

    The tuner is not told the budget. It has two methods:

    - `start(time)` returns a trial and its config for a free worker, with None for the config of a
      trial that resumes. It returns None if it has no work to give.
    - `report(trial, epoch, loss, time)` returns whether the trial goes on.
    """
    table = Table(task)
    trainings = {}
    epochs = {}  # how many each trial has done
    epoch_ends = []  # a heap of times, each with its trial
    deadlines = [budget * task.epochs / setting.workers for budget in budgets]
    regrets = []
    best = math.inf
    time = 0.0
    while True:
        while len(epoch_ends) < setting.workers and (work := tuner.start(time)):
            trial, config = work
            if config is not None:
                trainings[trial] = table.train(config)
                epochs[trial] = 0
            cost = 1 + (setting.resume_epochs if config is None else 0)
            heapq.heappush(epoch_ends, (time + cost * trainings[trial].epoch_cost, trial))
        time, trial = heapq.heappop(epoch_ends)
        while time > deadlines[len(regrets)]:
            regrets.append(task.regret(best))
            if len(regrets) == len(deadlines):
                return regrets
        loss = trainings[trial].losses[epochs[trial]]
        epochs[trial] += 1
        if loss < best:
            best = loss
        if tuner.report(trial, epochs[trial], loss, time):
            heapq.heappush(epoch_ends, (time + trainings[trial].epoch_cost, trial))
