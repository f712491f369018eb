"""How time, memory and open files grow with a search, up to 100,000 trials or 1,000,000 reports.

Run it with `make bench-scale`, on an otherwise idle machine. It fails only if a search ends with
the wrong number of trials or reports.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

import psutil

import steadytune as tune
from steadytune.backends.base import Backend
from steadytune.backends.local.machine import LocalPool
from steadytune.experiment.records import Process
from steadytune.worker import messages

SIMULATED_WORKERS = 2000


def train(config):
    for step in range(config["reports"]):
        # Later trials are no worse in the long runs, so ASHA lets them make all their reports.
        tune.report({"loss": config["x"] if config["reports"] == 1 else 1 / (step + 1)})


def fit(folder, *, trials, reports, scheduler, backend=None):
    """Seconds to run the search, or to resume it if it is in `folder` already."""
    asha = tune.schedulers.ASHAScheduler(max_t=10**6) if scheduler == "ASHA" else None
    began = time.perf_counter()
    results = tune.Tuner(
        train,
        param_space={"x": tune.uniform(0, 1), "reports": reports},
        tune_config=tune.TuneConfig(
            metric="loss",
            mode="min",
            num_samples=trials,
            reuse_actors=True,
            scheduler=asha,
        ),
        run_config=tune.RunConfig(name="scale", storage_path=folder, verbose=0, resume=True),
        backend=backend or tune.LocalBackend(num_cpus=2),
    ).fit()
    seconds = time.perf_counter() - began
    assert results.num_terminated == trials
    assert results[-1].metrics["training_iteration"] == reports
    return seconds


def load(folder):
    """Seconds to open the finished search."""
    began = time.perf_counter()
    assert tune.load(f"{folder}/scale").num_terminated
    return time.perf_counter() - began


def parse(folder):
    """Seconds for `json.loads` to read the journal's lines: the yardstick for opening a run."""
    files = Path(folder).glob("scale/runs/*/journal/*.jsonl")
    lines = [line for file in files for line in file.read_text().splitlines()]
    began = time.perf_counter()
    for line in lines:
        json.loads(line)
    return time.perf_counter() - began


class Measurement(NamedTuple):
    """A timed call, with its process's peaks of resident bytes and of open files."""

    seconds: float
    memory: int
    files: int


def in_fresh_process(timed_function, folder, **settings):
    """Call a function that returns seconds, and sample its process ten times a second."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        process = psutil.Process(executor.submit(os.getpid).result())
        future = executor.submit(timed_function, folder, **settings)
        memory = 0
        files = 0
        while wait([future], 0.1).not_done:
            memory = max(memory, process.memory_info().rss)
            files = max(files, process.num_fds())
        return Measurement(future.result(), memory, files)


def settings_for(unit, count, scheduler):
    """The arguments of `fit` for a search of `count` trials, or of `count` reports."""
    if unit == "trials":
        return {"trials": count, "reports": 1, "scheduler": scheduler}
    return {"trials": 10, "reports": count // 10, "scheduler": scheduler}


def measure_growth(unit, count, scheduler):
    """Print the figures of a search of `count` trials or reports, and of one a tenth as large."""
    tenth = count // 10
    print(f"{tenth:,} {unit}, then {count:,}, with {scheduler}", flush=True)
    with tempfile.TemporaryDirectory() as root:
        os.sync()  # so that no step pays for the writes of the one before
        small = in_fresh_process(fit, f"{root}/small", **settings_for(unit, tenth, scheduler))
        os.sync()
        folder = f"{root}/large"
        settings = settings_for(unit, count, scheduler)
        large = in_fresh_process(fit, folder, **settings)
        os.sync()
        parsing = in_fresh_process(parse, folder).seconds
        loading = in_fresh_process(load, folder).seconds
        resuming = in_fresh_process(fit, folder, **settings).seconds
    growth = large.seconds / small.seconds
    print(f"  {small.seconds:.1f} s, then {large.seconds:.1f} s: {growth:.1f} times")
    bytes_each = (large.memory - small.memory) / (count - tenth)
    print(
        f"  {small.memory / 1e6:.0f} MB, then {large.memory / 1e6:.0f} MB: {bytes_each:.0f} B each"
    )
    print(f"  {small.files} open files, then {large.files}")
    for name, seconds in (("load", loading), ("resume", resuming)):
        print(
            f"  {name} {seconds:.2f} s, json.loads {parsing:.2f} s: {seconds / parsing:.1f} times"
        )


class SimulatedWorkers(Backend):
    """Workers that are only objects in the driver's process, and report again once answered."""

    def __init__(self, reports):
        self._reports = reports
        self._outbox = []
        self._steps = {}  # how far each running trial has come
        self.most_at_once = 0

    def _open(self, setup, request):
        self.pool = LocalPool({"CPU": SIMULATED_WORKERS}, list)  # `list` finds no GPUs
        return self

    def start(self, start, grant):
        self._steps[start.trial] = 0
        self.most_at_once = max(self.most_at_once, len(self._steps))
        self._send(start.trial, start.attempt, messages.Began(Process("simulated", 1)))
        self.answer(start.trial, start.attempt, messages.Answer.CONTINUE)

    def answer(self, trial, attempt, answer):
        self._steps[trial] += 1
        step = self._steps[trial]
        if step <= self._reports:
            report = messages.Report(
                {"loss": 1 / step}, iteration=step, took=0.001, total=step / 1000
            )
            self._send(trial, attempt, report)
        else:
            self._send(trial, attempt, messages.Returned())
            self._send(trial, attempt, messages.Gone())
            del self._steps[trial]

    def _send(self, trial, attempt, message):
        self._outbox.append(messages.AttemptMessage(trial, attempt, message))

    def wait(self, timeout):
        sent = self._outbox
        self._outbox = []
        # Even a sleep of no time lets the driver's other threads run, as a real wait would.
        time.sleep(0 if sent else min(timeout, 0.001))
        return sent

    def attach(self, *_, **__):
        """These workers need not know where the run is."""

    def wake(self):
        """No wait is long enough to need it."""

    def close(self, *_, **__):
        """There is no process to end."""


def measure_simulated_workers(reports):
    """Print how many reports a second the driver handles when no worker keeps it waiting."""
    print("Simulated workers", flush=True)
    workers = SimulatedWorkers(reports)
    with tempfile.TemporaryDirectory() as folder:
        seconds = fit(
            folder, trials=SIMULATED_WORKERS, reports=reports, scheduler="ASHA", backend=workers
        )
    print(f"  {workers.most_at_once:,} at once")
    print(f"  {SIMULATED_WORKERS * reports / seconds:,.0f} reports a second")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1, help="of the work, for a quick look")
    share = parser.parse_args().share
    measure_simulated_workers(reports=max(1, int(100 * share)))
    for unit, count in (("trials", 100_000), ("reports", 1_000_000)):
        for scheduler in ("FIFO", "ASHA"):
            measure_growth(unit, int(count * share), scheduler)


if __name__ == "__main__":
    main()
