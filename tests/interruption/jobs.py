"""Runs a user's script as a job of real processes, and checks what it leaves behind."""

import contextlib
import csv
import json
import os
import secrets
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
from support import checkpoint_folders, expected_digest, history, wait_for

import steadytune as tune

MARK = "INTERRUPTION_JOB"  # an environment variable that all of a job's processes inherit

_SCRIPT = """\
import json, pathlib, sys
import steadytune as tune
from interruption.workloads import *

{prelude}
tuner = tune.Tuner(
    {trainable},
    param_space={space!r} | dict(x=tune.grid_search(range({trials}))),
    tune_config=tune.TuneConfig({tune}),
    run_config=tune.RunConfig(name={name!r}, storage_path={storage!r}, resume=True, {run}),
)
note({side!r}, "fit", 0, 0)
{fit}
"""


class Job:
    """One experiment. `side` holds its script, its output and the log of its steps."""

    def __init__(self, side, storage=None, name="exp"):
        self.side = Path(side)
        self.side.mkdir(parents=True, exist_ok=True)
        self.storage = str(storage or side)
        self.name = name
        self.path = f"{self.storage.rstrip('/')}/{name}"
        self.script = self.side / "script.py"
        self.env = {"PYTHONPATH": str(Path(__file__).parents[1]), MARK: secrets.token_hex(8)}
        self._drivers = []

    def write(
        self, trainable="train", trials=1, tune="", run="", prelude="", fit="tuner.fit()", **space
    ):
        """Write the script. Texts are source code, and further keywords go in the config."""
        text = _SCRIPT.format(
            trainable=trainable,
            trials=trials,
            tune=tune,
            run=run,
            prelude=textwrap.dedent(prelude),
            fit=textwrap.dedent(fit),
            space={"side": str(self.side), **space},
            side=str(self.side),
            name=self.name,
            storage=self.storage,
        )
        self.script.write_text(text)

    def start(self, command=None):
        """Start the script as the leader of a process group."""
        self._output = self.side / f"output-{len(self._drivers)}.txt"
        with open(self._output, "w") as output:
            driver = subprocess.Popen(
                command or [sys.executable, "-u", self.script],
                cwd=self.side,
                env=os.environ | self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._drivers.append(driver)
        return driver

    @property
    def output(self):
        """What the last driver has printed."""
        return self._output.read_text()

    def ends(self, driver, status=0):
        """Wait for the driver to exit with this status, and for all its processes to go."""
        assert driver.wait(90) == status, self.output
        self.wait_until_gone()

    def run(self, status=0):
        self.ends(self.start(), status)

    def kill(self, driver):
        driver.kill()
        self.ends(driver, -signal.SIGKILL)

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(MARK) == self.env[MARK]:
                    found.append(process)
        return found

    def signal_all(self, number):
        """Signal each of the job's processes, the driver last."""
        for process in reversed(self.processes()):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def wait_until_gone(self):
        wait_for(lambda: not self.processes(), "the job's last process to end", timeout=20)

    def close(self):
        self.signal_all(signal.SIGKILL)
        for driver in self._drivers:
            driver.wait()

    def events(self):
        """What the trials have logged so far, each as (what, the trial's `x`, step)."""
        log = self.side / "steps.log"
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [(what, int(x), int(step)) for what, x, step in map(str.split, lines)]

    def starts(self, x=0):
        """The steps that a trial has begun, in order and with repeats."""
        return [step for what, trial, step in self.events() if (what, trial) == ("start", x)]

    def hold(self, step, x=0):
        """Make a trial wait inside this step until `release`."""
        (self.side / f"hold-{x}-{step}").touch()

    def release(self, step, x=0):
        (self.side / f"hold-{x}-{step}").unlink()

    def reach(self, step, x=0):
        """Wait until a trial has begun this step."""
        wait_for(lambda: step in self.starts(x), f"step {step} of trial {x}")

    def wait_until_stopping(self):
        wait_for(lambda: "Stopping" in self.output, "the driver to take the signal")

    def results(self):
        """The stored results, by `x`."""
        grid = tune.load(self.path)
        results = {result.config["x"]: result for result in grid}
        assert len(results) == len(grid), "a grid point has two trials"
        return results

    def check_reports(self):
        """No report that returned is lost or redone. Returns how many there are."""
        returned = {}
        count = 0
        for what, x, step in self.events():
            if what == "start":
                assert step > returned.get(x, 0), f"trial {x} did step {step} again"
            elif what == "returned":
                returned[x] = step
                count += 1
        results = self.results() if tune.Tuner.can_restore(self.path) else {}
        lengths = {x: check_history(result) for x, result in results.items()}
        for x, step in returned.items():
            assert lengths.get(x, 0) >= step, f"trial {x} lost step {step}"
        return count

    def check_finished(self, steps, trials=1):
        results = self.results()
        assert sorted(results) == list(range(trials))
        for result in results.values():
            assert (result.status, check_history(result)) == ("TERMINATED", steps), result.reason
        self.check_files()
        return self.check_reports()

    def check_files(self):
        """The exports equal the histories, and every checkpoint folder is a kept, whole one."""
        for result in self.results().values():
            kept = [checkpoint for checkpoint, _ in result.best_checkpoints]
            for checkpoint in kept:
                with checkpoint.as_directory() as folder:  # which verifies it
                    assert os.listdir(folder)
            if "://" not in self.storage:
                assert checkpoint_folders(result) == sorted(Path(each.path).name for each in kept)
                _check_exports(result)
        if "://" not in self.storage:
            assert not list(Path(self.path).rglob("*.part"))


def check_history(result):
    """The history is 1..n once, with the hashes of an unbroken run. Returns n."""
    steps = history(result)
    assert steps == list(range(1, len(steps) + 1)), steps
    assert history(result, "digest") == [expected_digest(step) for step in steps]
    return len(steps)


def _check_exports(result):
    folder = Path(result.path)
    assert json.loads((folder / "params.json").read_text()) == result.config
    lines = [json.loads(line) for line in (folder / "result.json").read_text().splitlines()]
    rows = []
    if lines:
        with open(folder / "progress.csv", newline="") as file:
            rows = list(csv.DictReader(file))
    for key in ("training_iteration", "digest", "loss", "pid", "time_total_s"):
        assert [line[key] for line in lines] == history(result, key), (folder, key)
        assert [row[key] for row in rows] == list(map(str, history(result, key))), (folder, key)
