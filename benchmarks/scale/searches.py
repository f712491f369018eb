"""The searches that are measured, and how one is watched from outside its process."""

import logging
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, wait
from typing import NamedTuple

import psutil

import steadytune as tune

PAUSING_STEPS = 4  # of a whole training, where trials are paused and resumed
SCHEDULERS = {
    "FIFO": lambda max_t: None,
    "ASHA": lambda max_t: tune.schedulers.ASHAScheduler(max_t=max_t),
    "promotion": lambda max_t: tune.schedulers.ASHAScheduler(max_t=max_t, promote=True),
    "AutoScheduler": lambda max_t: tune.schedulers.AutoScheduler(max_t),
}

# Some searches give their scheduler nothing to prune, and steadytune would say so after each.
logging.getLogger("steadytune").addFilter(lambda record: "no chance to act" not in record.msg)


def train(config):
    for step in range(config["reports"]):
        # Later trials are no worse in the long runs, so ASHA lets them make all their reports.
        tune.report({"loss": config["x"] if config["reports"] == 1 else 1 / (step + 1)})


def train_with_checkpoints(config):
    """It goes on until its scheduler ends it, and needs nothing from its checkpoints."""
    tune.get_checkpoint()
    with tempfile.TemporaryDirectory() as folder:
        while True:
            tune.report({"loss": config["x"]}, checkpoint=tune.Checkpoint.from_directory(folder))


class Search(NamedTuple):
    """Instant trials on two reused workers. Without `reports`, they save and can be paused."""

    scheduler: str
    trials: int
    reports: int | None  # of each trial

    def fit(self, folder, trainable=None, backend=None):
        """Seconds to run the search, or to resume it if it is in `folder` already."""
        # A rung beyond the trials' end is never reached, so those with many reports make them all.
        max_t = 10**8 if self.reports else PAUSING_STEPS
        began = time.perf_counter()
        results = tune.Tuner(
            trainable or (train if self.reports else train_with_checkpoints),
            param_space={"x": tune.uniform(0, 1), "reports": self.reports},
            tune_config=tune.TuneConfig(
                metric="loss",
                mode="min",
                num_samples=self.trials,
                reuse_actors=True,
                scheduler=SCHEDULERS[self.scheduler](max_t),
            ),
            run_config=tune.RunConfig(name="scale", storage_path=folder, verbose=0, resume=True),
            backend=backend or tune.LocalBackend(num_cpus=2),
        ).fit()
        seconds = time.perf_counter() - began
        assert results.num_terminated == self.trials
        assert not self.reports or results[-1].metrics["training_iteration"] == self.reports
        return seconds


class Measurement(NamedTuple):
    """A timed call, with its process's peaks of resident bytes and of open files."""

    seconds: float
    memory: int
    files: int


def in_fresh_process(timed_function, *arguments):
    """Call a function that returns seconds, and sample its process ten times a second."""
    os.sync()  # so that it does not pay for the writes of the call before
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        process = psutil.Process(executor.submit(os.getpid).result())
        future = executor.submit(timed_function, *arguments)
        memory = 0
        files = 0
        while wait([future], 0.1).not_done:
            memory = max(memory, process.memory_info().rss)
            files = max(files, process.num_fds())
        return Measurement(future.result(), memory, files)


def spread(values, form):
    """The median and the range, as text."""
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"
