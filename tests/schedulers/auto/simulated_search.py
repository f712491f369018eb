"""A search on the real controller, with made-up learning curves and a simulated clock."""

import heapq
import sys
from pathlib import Path

BENCHMARK = Path(__file__).parents[3] / "benchmarks/quality"
sys.path.append(str(BENCHMARK))

from ours import EPOCH_S, Steadytune  # noqa: E402
from replay import Setting  # noqa: E402

import steadytune as tune  # noqa: E402
from steadytune.schedulers import AutoScheduler  # noqa: E402

EPOCHS = 50
SPACE = {"x": tune.uniform(0, 1), "y": tune.uniform(0, 1)}


def bowl(config, epoch):
    """A power law that levels off lowest at x = 0.3 and y = 0.8."""
    return (config["x"] - 0.3) ** 2 + (config["y"] - 0.8) ** 2 + 0.2 / epoch**0.5


def search(curve=bowl, space=SPACE, seed=0, budget_epochs=None, setting=None, **tune_fields):
    """Run a search to its end, and return its trials. An epoch takes one unit of time."""
    setting = setting or Setting()
    tune_fields.setdefault("scheduler", AutoScheduler(EPOCHS))
    if budget_epochs:
        tune_fields["time_budget_s"] = budget_epochs * EPOCH_S
    tuner = Steadytune(space, EPOCHS, setting, seed, BENCHMARK / "nothing", **tune_fields)
    trials = tuner.state.trials
    epoch_ends = []
    time = 0.0
    while True:
        while work := tuner.start(time):
            trial, config = work
            heapq.heappush(epoch_ends, (time + 1 + (0 if config else setting.resume_epochs), trial))
        if not epoch_ends:
            return list(trials.values())
        time, trial = heapq.heappop(epoch_ends)
        epoch = trials[trial].length + 1
        if tuner.report(trial, epoch, curve(trials[trial].config, epoch), time):
            heapq.heappush(epoch_ends, (time + 1, trial))
        if budget_epochs:
            tuner.tick(time)
