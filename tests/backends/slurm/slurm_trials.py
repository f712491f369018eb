"""What the tests run in SLURM's jobs, and how they check it."""

import os
import secrets
import time
from pathlib import Path

from support import chain, expected_digest, history, report_with, state_of, wait_for

import steadytune as tune


def launch_dir():
    return Path(os.environ["TUNE_ORIG_WORKING_DIR"])


def hold(name):
    """Wait here, and say in which job, until the test releases the name."""
    release = launch_dir() / f"release-{name}"
    if not release.exists():
        (launch_dir() / f"held-{name}").write_text(os.environ["SLURM_JOB_ID"])
        wait_for(release.exists, name, timeout=600)


def take_turn(name):
    """Hold only the first trial that comes here after the test has made the file `name`."""
    try:
        (launch_dir() / name).unlink()
    except FileNotFoundError:
        return
    hold(name)


def walk(config):
    """Saves at each step, and notes each report that has returned."""
    trial = tune.get_context().get_trial_id()
    state = state_of(tune.get_checkpoint(), {"step": 0, "digest": ""})
    first_step = state["step"] + 1
    for step in range(first_step, config["steps"] + 1):
        if step == config.get("hold_at"):
            hold("step")
        if step > first_step:  # a time limit would rightly fail an attempt that has saved nothing
            take_turn("trap")
        time.sleep(2 if (launch_dir() / "slow").exists() else config.get("step_s", 0))
        state = {"step": step, "digest": chain(state["digest"], step)}
        token = secrets.token_hex(8)
        job = os.environ["SLURM_JOB_ID"]
        report_with(state, state | {"loss": config["x"] + 1 / step, "token": token, "job": job})
        with open(launch_dir() / "returned", "a") as file:
            file.write(f"{trial} {token}\n")


def assert_whole(results, folder):
    """Each result continues the right checkpoint, and no report that returned is missing."""
    assert {result.status for result in results} == {"TERMINATED"}, results.errors
    kept = set()
    for result in results:
        steps = history(result, "step")
        assert history(result, "digest") == list(map(expected_digest, steps))
        assert result.lineage or steps == list(range(1, len(steps) + 1))
        kept |= {f"{result.trial_id} {token}" for token in history(result, "token")}
    assert set((folder / "returned").read_text().splitlines()) - kept == set()
