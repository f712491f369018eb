"""What a command costs for each trial, and what a report from a child process costs.

Run it with `make bench-commands`, on an otherwise idle machine. It fails only if a search ends with
the wrong number of trials or results.
"""

import argparse
import logging
import statistics
import subprocess
import sys
import tempfile
import time

import steadytune as tune

PROGRAM = ["/bin/echo", "loss=1"]  # it starts so quickly that its own time hides nothing

REPORTING = """
import sys, time
import steadytune as tune

tune.report({"step": 0})  # the first one imports and connects
began = time.perf_counter()
for step in range(int(sys.argv[1])):
    tune.report({"step": step})
tune.report({"each_s": (time.perf_counter() - began) / int(sys.argv[1])})
"""

SENDING = 'for step in $(seq "$1"); do steadytune send step=$step || exit; done'


def empty_function(config):
    pass


class Clock(tune.Callback):
    """Notes when each trial ends, which leaves the search's own start and end out."""

    def __init__(self):
        self.ends = []

    def on_trial_complete(self, **info):
        self.ends.append(time.perf_counter())


def fit(trainable, trials=1, callbacks=None):
    """Run the trials one at a time, and return each one's last result."""
    with tempfile.TemporaryDirectory() as folder:
        results = tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(num_samples=trials, max_concurrent_trials=1),
            run_config=tune.RunConfig(storage_path=folder, verbose=0, callbacks=callbacks),
        ).fit()
        assert len(results) == trials and not results.errors, results.errors
        return [result.metrics for result in results]


def seconds_per_trial(trainable, trials):
    clock = Clock()
    fit(trainable, trials + 1, [clock])
    return (clock.ends[-1] - clock.ends[0]) / trials


def seconds_to_run(arguments, times):
    began = time.perf_counter()
    for _ in range(times):
        subprocess.run(arguments, stdout=subprocess.DEVNULL, check=True)
    return (time.perf_counter() - began) / times


def seconds_per_report(reports):
    [last] = fit(tune.Command([sys.executable, "-c", REPORTING, reports]))
    assert last["training_iteration"] == reports + 2
    return last["each_s"]


def seconds_per_send(sends):
    [last] = fit(tune.Command(["sh", "-c", SENDING, "sh", sends]))
    assert last["training_iteration"] == sends
    return last["time_total_s"] / sends


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    logging.getLogger("steadytune").setLevel(logging.ERROR)  # some of these trials report nothing
    trials = options.trials
    sends = max(1, trials // 4)

    def beyond_its_start(command):
        return seconds_per_trial(command, trials) - seconds_to_run(PROGRAM, trials)

    measures = {
        "A trial of an empty function": lambda: seconds_per_trial(empty_function, trials),
        "A trial of a command, beyond the program's start": lambda: beyond_its_start(
            tune.Command(PROGRAM)
        ),
        "The same, with a pattern": lambda: beyond_its_start(
            tune.Command(PROGRAM, metrics={"loss": r"loss=(\S+)"})
        ),
        "A Python child's report": lambda: seconds_per_report(25 * trials),
        "steadytune send": lambda: seconds_per_send(sends),
        "Of that, Python's own start": lambda: seconds_to_run([sys.executable, "-c", ""], sends),
    }
    print(f"Milliseconds: the median of {options.repeats}, with the least and the most")
    for name, measure in measures.items():
        times = [1000 * measure() for _ in range(options.repeats)]
        print(f"{name:<50}{statistics.median(times):8.2f}  ({min(times):.2f} to {max(times):.2f})")


if __name__ == "__main__":
    main()
