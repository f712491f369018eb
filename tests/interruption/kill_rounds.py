"""Kills a driver at random moments, and checks that nothing is lost or redone (scenario I1).

From tests/:  python -m interruption.kill_rounds ROUNDS [SEED] [--storage PATH]
"""

import argparse
import contextlib
import itertools
import random
import signal
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from interruption.jobs import Job
from support import wait_for

TRIALS, STEPS = 4, 5


@dataclass
class Tally:
    kills: Counter = field(default_factory=Counter)  # by the phase that they were aimed at
    experiments: int = 0
    reports: int = 0  # that returned, and were found stored once


def kill_rounds(rounds, storage, side, seed=0):
    """Kill `rounds` drivers of experiments in `storage`. `side` is a local folder for logs."""
    rng, tally = random.Random(seed), Tally()
    for number in itertools.count():
        if tally.kills.total() == rounds:
            return tally
        name = f"kill-{seed}-{number}"
        with contextlib.closing(Job(Path(side, name), storage, name)) as job:
            job.write(
                trials=TRIALS,
                steps=STEPS,
                step_s=rng.choice([0, 0.01, 0.05]),  # with less sleep, more kills hit a write
                run="verbose=0, checkpoint_config=tune.CheckpointConfig(num_to_keep=1)",
            )
            try:
                _run_experiment(job, rng, tally, rounds)
            except AssertionError as error:
                error.add_note(f"Seed {seed}, after {tally.kills.total()} kills, in {job.path}")
                raise


def _run_experiment(job, rng, tally, rounds):
    while tally.kills.total() < rounds:
        phase = rng.choices(["start-up", "mid-run", "closing"], [3, 5, 2])[0]
        if not _kill(job, phase, rng):
            break
        tally.kills[phase] += 1
        job.check_reports()
        if phase == "closing":
            job.run()
            break
    else:
        job.run()
    tally.reports += job.check_finished(STEPS, TRIALS)
    tally.experiments += 1


def _kill(job, phase, rng):
    """Start a driver and kill it. Returns False if it completed the experiment first."""
    seen = len(job.events())
    is_due, longest_s = {
        "start-up": (lambda: len(job.events()) > seen, 0.05),
        "mid-run": (lambda: len(job.events()) > seen + 1, 0.1),
        "closing": (lambda: all(STEPS in job.starts(x) for x in range(TRIALS)), 0.06),
    }[phase]
    driver = job.start()
    wait_for(lambda: driver.poll() is not None or (len(job.events()) > seen and is_due()), phase)
    time.sleep(rng.random() ** 2 * longest_s)
    driver.kill()
    assert driver.wait() in (0, -signal.SIGKILL), job.output
    job.wait_until_gone()
    return driver.returncode != 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rounds", type=int)
    parser.add_argument("seed", type=int, nargs="?", default=0)
    parser.add_argument("--storage", help="where experiments go; a temporary folder by default")
    arguments, began = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory() as side:
        storage = arguments.storage or f"{side}/storage"
        if "://" not in storage:
            storage = Path(storage).absolute()
        tally = kill_rounds(arguments.rounds, storage, side, arguments.seed)
    phases = ", ".join(f"{count} {phase}" for phase, count in tally.kills.items())
    print(
        f"{tally.kills.total()} kills ({phases}) in {tally.experiments} experiments: none of "
        f"{tally.reports} returned reports was lost or redone. {time.monotonic() - began:.0f} s."
    )


if __name__ == "__main__":
    main()
