"""How time, memory and open files grow with a search, up to 100,000 trials or 1,000,000 reports.

Run it with `make bench-scale`, on an otherwise idle machine. It exits with 1 if a target is missed.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path

import psutil

import steadytune as tune
from steadytune.backends.base import Backend
from steadytune.backends.local.machine import LocalPool
from steadytune.experiment.records import Process
from steadytune.worker import messages as m

MAX_GROWTH = 11
MAX_BYTES_PER_TRIAL = 5000
MAX_BYTES_PER_REPORT = 10
MAX_OPENING = 3
WORKERS = 2000
MIN_REPORTS_PER_S = 5000


def train(config):
    for step in range(config["reports"]):
        # Later trials are no worse in the long runs, so ASHA lets them make all their reports.
        tune.report({"loss": config["x"] if config["reports"] == 1 else 1 / (step + 1)})


def fit(folder, trials, reports, scheduler, backend=None):
    """Seconds to run the search, or to resume it if it is in `folder` already."""
    began = time.perf_counter()
    results = tune.Tuner(
        train,
        param_space={"x": tune.uniform(0, 1), "reports": reports},
        tune_config=tune.TuneConfig(
            metric="loss",
            mode="min",
            num_samples=trials,
            reuse_actors=True,
            scheduler=tune.schedulers.ASHAScheduler(max_t=10**6) if scheduler == "ASHA" else None,
        ),
        run_config=tune.RunConfig(name="scale", storage_path=folder, verbose=0, resume=True),
        backend=backend or tune.LocalBackend(num_cpus=2),
    ).fit()
    seconds = time.perf_counter() - began
    assert results.num_terminated == trials
    assert results[-1].metrics["training_iteration"] == reports
    return seconds


def load(folder):
    began = time.perf_counter()
    assert tune.load(f"{folder}/scale").num_terminated
    return time.perf_counter() - began


def parse(folder):
    files = Path(folder).glob("scale/runs/*/journal/*.jsonl")
    lines = [line for file in files for line in file.read_text().splitlines()]
    began = time.perf_counter()
    for line in lines:
        json.loads(line)
    return time.perf_counter() - began


def in_fresh_process(function, *arguments):
    """Its value, and the process's peaks of resident bytes and of open files."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        process = psutil.Process(executor.submit(os.getpid).result())
        future = executor.submit(function, *arguments)
        memory = 0
        files = 0
        while wait([future], 0.1).not_done:
            memory = max(memory, process.memory_info().rss)
            files = max(files, process.num_fds())
        return future.result(), memory, files


def grow(unit, most, scheduler):
    """Yields claims about a search of `most` trials or reports, and one of a tenth of that."""
    measured = []
    with tempfile.TemporaryDirectory() as root:
        for count in (most // 10, most):
            folder = f"{root}/{count}"
            search = folder, *((count, 1) if unit == "trials" else (10, count // 10)), scheduler
            os.sync()
            measured.append(in_fresh_process(fit, *search))
        os.sync()
        parsing = in_fresh_process(parse, folder)[0]
        openings = {
            "load": in_fresh_process(load, folder),
            "resume": in_fresh_process(fit, *search),
        }
    (small, small_memory, small_files), (large, memory, files) = measured
    yield (
        f"{small:.1f} s, then {large:.1f} s: {large / small:.1f} times",
        large <= MAX_GROWTH * small,
    )
    each = (memory - small_memory) / (most - most // 10)
    limit = MAX_BYTES_PER_TRIAL if unit == "trials" else MAX_BYTES_PER_REPORT
    yield (
        f"{small_memory / 1e6:.0f} MB, then {memory / 1e6:.0f} MB: {each:.0f} B each",
        each <= limit,
    )
    yield f"{small_files} open files, then {files}", files <= small_files + 4  # lanes come and go
    for name, (seconds, _, _) in openings.items():
        words = f"{name} {seconds:.2f} s, json.loads {parsing:.2f} s: {seconds / parsing:.1f} times"
        yield words, seconds <= MAX_OPENING * parsing


class Crowd(Backend):
    """Workers that are only objects in the driver's process, and report again once answered."""

    def __init__(self, reports):
        self._reports = reports

    def _open(self, job, request):
        self.pool = LocalPool({"CPU": WORKERS}, list)
        self._mail = []
        self._steps = {}
        self.most_at_once = 0
        return self

    def start(self, start, grant):
        self._steps[start.trial] = 0
        self.most_at_once = max(self.most_at_once, len(self._steps))
        self._mail.append(
            m.AttemptMessage(start.trial, start.attempt, m.Began(Process("crowd", 1)))
        )
        self.answer(start.trial, start.attempt, m.Answer.CONTINUE)

    def answer(self, trial, attempt, answer):
        step = self._steps[trial] = self._steps[trial] + 1
        if step <= self._reports:
            messages = [m.Report({"loss": 1 / step}, step, 0.001, step / 1000)]
        else:
            messages = [m.Returned(), m.Gone()]
            del self._steps[trial]
        self._mail += [m.AttemptMessage(trial, attempt, message) for message in messages]

    def wait(self, timeout):
        mail = self._mail
        self._mail = []
        time.sleep(0 if mail else min(timeout, 0.001))
        return mail

    def attach(self, *_, **__):
        """There is nothing to tell, wake or end."""

    wake = close = attach


def crowd(reports):
    with tempfile.TemporaryDirectory() as folder:
        seconds = fit(folder, WORKERS, reports, "ASHA", workers := Crowd(reports))
    rate = WORKERS * reports / seconds
    yield f"{workers.most_at_once} at once", workers.most_at_once == WORKERS
    yield f"{rate:,.0f} reports a second", rate >= MIN_REPORTS_PER_S


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1, help="of the work, for a quick look")
    share = parser.parse_args().share
    parts = {"Simulated workers": crowd(int(100 * share))}
    for unit, most in (("trials", int(100_000 * share)), ("reports", int(1_000_000 * share))):
        for scheduler in ("FIFO", "ASHA"):
            title = f"{most // 10:,} {unit}, then {most:,}, with {scheduler}"
            parts[title] = grow(unit, most, scheduler)
    is_met = True
    for title, claims in parts.items():
        print(title, flush=True)
        for words, holds in claims:
            print("  ok  " if holds else "  MISS", words, flush=True)
            is_met &= holds
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
