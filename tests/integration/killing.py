"""Runs a script until one of its trials kills the driver, and then again to its end."""

import json
import os
import signal
import textwrap
from pathlib import Path

from support import run_script, wait_for

import steadytune as tune

HEAD = """
import json, os, sys
from pathlib import Path
import steadytune as tune
from killing import kill_driver, search
HERE, DRIVER = Path.cwd(), os.getpid()
"""
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "1"}


def kill_driver(folder, pid):
    """From a trial: `kill -9` its driver, unless that has been done."""
    if not Path(folder, "killed").exists():
        Path(folder, "killed").touch()
        os.kill(pid, signal.SIGKILL)
        wait_for(lambda: False, "this worker to end with its driver")


def search(train, space=None, name="exp", callbacks=None):
    run = tune.RunConfig(name=name, storage_path=".", resume=True, verbose=0, callbacks=callbacks)
    one_by_one = tune.TuneConfig(max_concurrent_trials=1)
    return tune.Tuner(train, param_space=space, tune_config=one_by_one, run_config=run).fit()


def run(folder, source, status=0):
    here = Path(__file__).parent
    paths = [str(here), str(here.parent), str(Path(tune.__file__).parents[1])]
    env = {"PYTHONPATH": os.pathsep.join(paths), **QUIET}
    return run_script(folder, HEAD + textwrap.dedent(source), status=status, env=env)


def kill_and_resume(folder, source):
    """Returns the trials' results, and what the script left in `out.json`."""
    run(folder, source, -signal.SIGKILL)
    run(folder, source)
    results = tune.load(folder / "exp")
    out = folder / "out.json"
    assert not results.errors, results.errors[0]
    return results, json.loads(out.read_text()) if out.exists() else None
