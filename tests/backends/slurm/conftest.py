import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from support import wait_for

import steadytune as tune

PRELUDE = """
import os, time
from pathlib import Path
import steadytune as tune
from steadytune.backends.slurm import queue, workers
from slurm_trials import *

queue.LOOK_S = 4
queue.EAGER_LOOK_S = 2

def search(trainable=walk, space=None, backend=None, storage=".", failures=0, **settings):
    run = tune.RunConfig(
        "exp", storage, verbose=0, resume=True, failure_config=tune.FailureConfig(failures),
        checkpoint_config=tune.CheckpointConfig(num_to_keep=1),
    )
    tune.Tuner(
        trainable, param_space={"steps": 3, "x": 0} | (space or {}), run_config=run,
        tune_config=tune.TuneConfig(**settings), backend=tune.SlurmBackend(**backend or {}),
    ).fit()
"""


class Search:
    """A script that searches on SLURM, and the drivers that run it."""

    def __init__(self, slurm, folder):
        self.folder = folder
        self._slurm = slurm
        self._drivers = []

    def start(self, source=None, **variables):
        if source:
            (self.folder / "search.py").write_text(PRELUDE + textwrap.dedent(source))
        with open(self.folder / "driver.log", "a") as log:
            options = {"cwd": self.folder, "stdout": log, "stderr": subprocess.STDOUT}
            driver = self._slurm.start(sys.executable, "search.py", variables=variables, **options)
        self._drivers.append(driver)
        return driver

    def run(self, source=None, status=0, **variables):
        self.start(source, **variables)
        return self.finish(status)

    def finish(self, status=0):
        """Wait for the driver's end, which must leave no job of the run's."""
        assert self._drivers[-1].wait(timeout=300) == status, self.output
        names = self._slurm.run("squeue", "--noheader", "--format=%j")
        assert "steadytune" not in names
        assert not list(self.folder.glob("exp/runs/*/jobs/[is]*"))
        return self.output

    def kill(self):
        self._drivers[-1].kill()
        self._drivers[-1].wait()

    def until(self, condition, what, timeout=120):
        value = wait_for(lambda: self._drivers[-1].poll() is not None or condition(), what, timeout)
        assert self._drivers[-1].poll() is None, self.output
        return value

    def held(self, name):
        """Wait until a trial is in `hold(name)`, and return the id of its job."""
        marker = self.folder / f"held-{name}"
        job = self.until(lambda: marker.exists() and marker.read_text(), f"the hold {name}")
        marker.unlink()
        return job

    def release(self, name):
        (self.folder / f"release-{name}").touch()

    def command(self, *arguments):
        command = [sys.executable, "-m", "steadytune", *arguments]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True).stdout

    def wrap(self, program, source):
        """Put a shell script before one of SLURM's commands. Returns the variables for that."""
        folder = self.folder / "bin"
        folder.mkdir(exist_ok=True)
        (folder / program).write_text(f'#!/bin/sh\n{source}\nexec /usr/bin/{program} "$@"\n')
        (folder / program).chmod(0o755)
        return {"PATH": f"{folder}:{Path(sys.executable).parent}:/usr/bin:/bin"}

    @property
    def output(self):
        return (self.folder / "driver.log").read_text()

    @property
    def results(self):
        return tune.load(self.folder / "exp")

    def close(self):
        for driver in self._drivers:
            driver.kill()
            driver.wait()


@pytest.fixture
def on_slurm(slurm, tmp_path):
    search = Search(slurm, tmp_path)
    yield search
    search.close()
