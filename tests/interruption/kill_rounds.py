"""Kills a driver at random moments, and checks that nothing is lost or redone.

From tests/:  python -m interruption.kill_rounds ROUNDS [SEED] [--storage PATH]

In a bucket, the reports of the last two seconds may be lost, and what is stored is never redone.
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

from interruption.jobs import Job, check_history
from support import wait_for

import steadytune as tune
from steadytune.storage.manifest import verify
from steadytune.storage.run import find_run
from steadytune.storage.stores.locations import open_store

TRIALS = 4
STEPS = 5
BUCKET_STEPS = 50  # so that a trial outlasts the lag
MAX_LAG_S = 2.0
PHASES = ["start-up", "mid-run", "closing"]  # of a driver's life, at which a kill is aimed


@dataclass
class Tally:
    """What the rounds have done and found."""

    kills: Counter = field(default_factory=Counter)  # by the phase that they were aimed at
    experiments: int = 0
    reports: int = 0  # that returned, and were found stored once
    lost: int = 0  # in a bucket: reports that returned just before a kill, and were not stored
    lag_s: float = 0.0  # the age of the oldest of those at its kill


def kill_rounds(rounds, storage, side, seed=0, in_turn=False):
    """Kill `rounds` drivers of experiments in `storage`. `side` is a local folder for logs.

    In a folder, `in_turn` aims at the phases in turn and not at random, so few rounds reach all.
    """
    rng = random.Random(seed)
    tally = Tally()
    for number in itertools.count():
        if tally.kills.total() == rounds:
            return tally
        name = f"kill-{seed}-{number}"
        is_bucket = "://" in str(storage)
        with contextlib.closing(Job(Path(side, name), storage, name)) as job:
            job.write(
                trials=TRIALS,
                steps=BUCKET_STEPS if is_bucket else STEPS,
                # With less sleep, more kills hit a write.
                step_s=0.05 if is_bucket else rng.choice([0, 0.01, 0.05]),
                run="verbose=0, checkpoint_config=tune.CheckpointConfig(num_to_keep=1)",
            )
            try:
                if is_bucket:
                    _run_in_bucket(job, rng, tally, rounds)
                else:
                    _run_in_folder(job, rng, tally, rounds, in_turn)
            except AssertionError as error:
                error.add_note(f"Seed {seed}, after {tally.kills.total()} kills, in {job.path}")
                raise


def _run_in_folder(job, rng, tally, rounds, in_turn):
    """Kill and resume one experiment until it is complete."""
    while tally.kills.total() < rounds:
        if in_turn:
            phase = PHASES[tally.kills.total() % len(PHASES)]
        else:
            (phase,) = rng.choices(PHASES, weights=[3, 5, 2])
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


def _run_in_bucket(job, rng, tally, rounds):
    """Kill and resume one experiment, on either of two machines, until it is complete."""
    floors = {}  # by trial: the step of its newest stored checkpoint
    is_over = False
    while not is_over:
        machine = job.side / rng.choice(["machine-a", "machine-b"])
        machine.mkdir(exist_ok=True)
        job.env["TMPDIR"] = str(machine)
        seen = len(job.events())
        phase = rng.choices(["start-up", "mid-run"], [1, 3])[0]
        delay_s = rng.random() * (0.5 if phase == "start-up" else 4)
        ages = _run_for(job, delay_s if tally.kills.total() < rounds else None)
        is_over = ages is None
        for what, x, step in job.events()[seen:]:
            assert what != "start" or step > floors.get(x, 0), f"trial {x} did step {step} again"
        results = job.results() if tune.Tuner.can_restore(job.path) else {}
        lengths = {x: check_history(result) for x, result in results.items()}
        stored_steps = _stored_steps(job.path) if results else {}
        for x, step in stored_steps.items():
            assert step >= floors.get(x, 0), f"trial {x} lost a stored checkpoint"
            floors[x] = step
        if not is_over:
            tally.kills[phase] += 1
        for (what, x, step), age in (ages or {}).items():
            if what == "returned" and step > lengths.get(x, 0):
                assert age <= MAX_LAG_S, f"trial {x} lost step {step}, {age:.1f} s after its report"
                tally.lost += 1
                tally.lag_s = max(tally.lag_s, age)
    assert lengths == floors == dict.fromkeys(range(TRIALS), BUCKET_STEPS)
    assert {result.status for result in results.values()} == {"TERMINATED"}
    job.check_files()
    tally.reports += sum(lengths.values())
    tally.experiments += 1


def _stored_steps(path):
    """By trial, the step of the newest checkpoint that is recorded as stored. All are whole."""
    run = find_run(open_store(path))
    state = run.read()
    steps = dict.fromkeys(range(len(state.trials)), 0)
    for checkpoint in state.checkpoints.values():
        if checkpoint.stored:
            verify(run.store, checkpoint.key, checkpoint.manifest)
            x = state.trials[checkpoint.trial].index
            steps[x] = max(steps[x], checkpoint.step.iteration)
    return steps


def _run_for(job, seconds):
    """Kill a driver this long into `fit`. Returns its events' ages then, or None if it finished."""
    seen = len(job.events())
    times = {}
    driver = job.start()

    def is_due():
        now = time.monotonic()
        for event in job.events()[seen:]:
            times.setdefault(event, now)
        return seconds is not None and times and now >= min(times.values()) + seconds

    wait_for(lambda: driver.poll() is not None or is_due(), "the moment to kill")
    driver.kill()
    killed_at = time.monotonic()
    assert driver.wait() in (0, -signal.SIGKILL), job.output
    job.wait_until_gone()
    ages = {event: killed_at - times.get(event, killed_at) for event in job.events()[seen:]}
    return ages if driver.returncode else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rounds", type=int)
    parser.add_argument("seed", type=int, nargs="?", default=0)
    parser.add_argument("--storage", help="where experiments go; a temporary folder by default")
    arguments = parser.parse_args()
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as side:
        storage = arguments.storage or f"{side}/storage"
        if "://" not in storage:
            storage = Path(storage).absolute()
        tally = kill_rounds(arguments.rounds, storage, side, arguments.seed)
    phases = ", ".join(f"{count} {phase}" for phase, count in tally.kills.items())
    outcome = f"none of {tally.reports} returned reports was lost or redone"
    if tally.lost:
        outcome = (
            f"{tally.reports} reports are stored once; {tally.lost} were not yet stored at a kill, "
            f"the oldest after {tally.lag_s:.2f} s"
        )
    print(
        f"{tally.kills.total()} kills ({phases}) in {tally.experiments} experiments: {outcome}. "
        f"{time.monotonic() - began:.0f} s."
    )


if __name__ == "__main__":
    main()
