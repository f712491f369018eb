"""How long `AutoScheduler` takes to decide, once a search has 10,000 trials."""

import statistics
import tempfile
import time

from ours import Steadytune
from replay import Setting

import steadytune as tune
from steadytune.schedulers import AutoScheduler

TRIALS = 10_000
TIMED = 500  # the last so many trials
EPOCHS = 50
SPACE = {f"x{axis}": tune.uniform(0, 1) for axis in range(8)}


class Timed(Steadytune):
    """Notes the seconds of each suggestion, and of each event that the controller handles."""

    def __init__(self, *args, **tune_fields):
        self.suggestions = []
        self.events = []
        super().__init__(*args, **tune_fields)

    def _suggest(self, index):
        return self._timed(self.suggestions, super()._suggest, index)

    def _handle(self, event):
        return self._timed(self.events, super()._handle, event)

    def _timed(self, times, call, argument):
        began = time.perf_counter()
        outcome = call(argument)
        if len(self.state.trials) >= TRIALS - TIMED:
            times.append(time.perf_counter() - began)
        return outcome


def main(folder):
    tuner = Timed(SPACE, EPOCHS, Setting(workers=1), 0, folder, scheduler=AutoScheduler(EPOCHS))
    trials = tuner.state.trials
    clock = 0
    while len(trials) < TRIALS:
        trial, _ = tuner.start(clock)
        floor = sum((value - 0.3) ** 2 for value in trials[trial].config.values())
        goes_on = True
        while goes_on:
            clock += 1
            epoch = trials[trial].length + 1
            goes_on = tuner.report(trial, epoch, floor + 0.2 / epoch**0.5, clock)
    print(f"\nMilliseconds at {TRIALS:,} trials: the median, and the most")
    for name, times in [("A suggestion", tuner.suggestions), ("An event", tuner.events)]:
        print(f"{name:<16}{1000 * statistics.median(times):8.2f}{1000 * max(times):8.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty_folder:
        main(empty_folder)
