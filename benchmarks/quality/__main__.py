"""How good a model each tuner finds for the same compute, on recorded learning curves.

Run it with `make bench-quality CURVES=FOLDER`. The clock is simulated, so the figures do not depend
on the machine. docs/measurements.md has the protocol, and the format of the curves.
"""

import os

# Before NumPy is imported: each run has a process of its own, and threads would only compete.
os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import functools
import json
import multiprocessing
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from methods import PARTS, SLOW, TITLES, make_tuner
from plot import plot
from replay import replay
from tasks import Task

BUDGETS = [2, 3, 5, 7, 10, 14, 20]
SHOWN = [10, 20]
# Every other task by name. `AutoScheduler` was developed on the first half alone.
HALVES = {"All tasks": slice(None), "First half": slice(0, None, 2), "Held out": slice(1, None, 2)}

load_task = functools.cache(Task)


class Run(NamedTuple):
    """One search."""

    part: str
    method: str
    task: str
    seed: int


def regrets_of(curves, run):
    task = load_task(curves / run.task)
    setting = PARTS[run.part].setting
    with tempfile.TemporaryDirectory() as folder:
        tuner = make_tuner(run.method, task, setting, run.seed, folder)
        return run, replay(tuner, task, setting, BUDGETS)


def complete(runs, curves, log, jobs):
    """The regrets of each run. Those that the file `log` holds are not made again."""
    rows = map(json.loads, log.read_text().splitlines()) if log.exists() else ()
    regrets = {Run(*run): values for run, values in rows}
    missing = [run for run in runs if run not in regrets]
    with multiprocessing.Pool(jobs) as pool, log.open("a") as file:
        for run, values in pool.imap_unordered(functools.partial(regrets_of, curves), missing):
            regrets[run] = values
            print(json.dumps([run, values]), file=file, flush=True)
    return regrets


def estimate(regrets):
    """The mean regret by budget, and its standard error. The axes are task, seed and budget.

    The tasks are fixed, so the error comes from the seeds alone.
    """
    tasks, seeds, _ = regrets.shape
    variances = regrets.var(axis=1, ddof=1) / seeds
    return regrets.mean(axis=(0, 1)), np.sqrt(variances.sum(axis=0)) / tasks


def print_table(title, regrets_by_method):
    headings = [f"{half}, {budget}" for half in HALVES for budget in SHOWN]
    print(f"\n{title:<32}" + "".join(f"{heading:>17}" for heading in headings))
    for method, regrets in regrets_by_method.items():
        cells = []
        for tasks in HALVES.values():
            means, errors = estimate(regrets[tasks])
            places = map(BUDGETS.index, SHOWN)
            cells += [f"{means[place]:.3f} ± {errors[place]:.3f}" for place in places]
        print(f"{TITLES[method]:<32}" + "".join(f"{cell:>17}" for cell in cells))


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("curves", type=Path, help="a folder with one .npz file for each task")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    usual = [method for method in TITLES if method not in SLOW]
    parser.add_argument("--methods", nargs="+", choices=TITLES, default=usual)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--jobs", type=int, help="processes; by default one per CPU")
    parser.add_argument("--log", type=Path, help="keeps each run, so that a second call goes on")
    parser.add_argument("--plot", type=Path, help="where to draw the part 'rivals'")
    options = parser.parse_args()
    options.tasks = sorted(path.name for path in options.curves.glob("*.npz"))
    if len(options.tasks) < 2:
        parser.error(f"{options.curves} must hold at least two .npz files of curves")
    if options.seeds < 2:
        parser.error("a standard error needs at least two seeds")
    if options.plot and "rivals" not in options.parts:
        parser.error("--plot needs the part 'rivals'")
    return options


def main(scratch):
    options = parse_arguments()
    log = options.log or scratch / "runs.jsonl"
    seeds = range(options.seeds)
    print(
        f"Mean regret and its standard error after so many whole trainings, on {len(seeds)} seeds"
    )
    for part in options.parts:
        by_method = {}
        for method in filter(options.methods.__contains__, PARTS[part].methods):
            runs = [Run(part, method, task, seed) for seed in seeds for task in options.tasks]
            regrets = complete(runs, options.curves, log, options.jobs)
            by_seed = np.reshape([regrets[run] for run in runs], (len(seeds), -1, len(BUDGETS)))
            by_method[method] = by_seed.swapaxes(0, 1)
        print_table(PARTS[part].title, by_method)
        if options.plot and part == "rivals":
            estimates = {method: estimate(regrets) for method, regrets in by_method.items()}
            plot(options.plot, BUDGETS, estimates)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
