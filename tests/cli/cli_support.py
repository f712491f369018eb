"""The search that the command's tests look at, and ways to run the command."""

import contextlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from support import report_with, start_script, state_of, wait_for

import steadytune as tune

# A spreadsheet's formula, rich's markup and a terminal's escape code, all in one text.
NASTY = "=[bold]x\x1b[31m"
PATHS = [str(Path(place).parent) for place in (__file__, Path(__file__).parent, tune.__path__[0])]
ENV = {"PYTHONPATH": os.pathsep.join(PATHS), "STEADYTUNE_NUM_CPUS": "2"}


def train(config):
    """Three steps. Trial 1 fails once, and with a gate, trial 2 waits before its last step."""
    start = state_of(tune.get_checkpoint(), 0)
    for step in range(start + 1, 4):
        if step == 3 and config["x"] == 1 and not start:
            raise OSError(f"flaky {NASTY}")
        if step == 3 and config["x"] == 2 and config["gate"]:
            wait_for(Path(config["gate"]).exists, timeout=600)
        print(f"step {step} {NASTY}", flush=True)
        report_with(step, {"loss": config["x"] - step - 0.5, "odd": float("nan"), "@note": NASTY})


def tuner(place, gate=None, **run):
    return tune.Tuner(
        train,
        # The lambda is stored as a pickle, which no verb may load.
        param_space={
            "x": tune.grid_search([0, 1, 2]),
            "text": NASTY,
            "gate": gate,
            "hook": lambda: 0,
        },
        tune_config=tune.TuneConfig(metric="loss", mode="min"),
        run_config=tune.RunConfig(
            name="exp",
            storage_path=str(place),
            verbose=0,
            failure_config=tune.FailureConfig(max_failures=1),
            **run,
        ),
    )


@contextlib.contextmanager
def live_driver(folder):
    """A driver whose last trial waits for `folder / "gate"`, after the others have ended."""
    source = "import sys, cli_support; cli_support.tuner(sys.argv[1], sys.argv[2]).fit()"

    def is_waiting():
        assert driver.poll() is None, driver.stdout.read()
        with contextlib.suppress(tune.StorageError):
            grid = tune.load(folder / "exp")
            state = grid._view.state
            return grid.num_terminated == 2 and len(state.checkpoints) == 8 and not state.staged

    with start_script(folder, source, folder, folder / "gate", env=ENV) as driver:
        try:
            wait_for(is_waiting, "the last trial to wait")
            yield driver
        finally:
            driver.kill()


def start_command(*arguments, **options):
    """Start `steadytune` in a process of its own, with pipes for its output."""
    command = [sys.executable, "-m", "steadytune", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | ENV, text=True, **pipes | options)


def strict_json(text):
    def refuse(word):
        raise AssertionError(f"{word} is not standard JSON")

    return json.loads(text, parse_constant=refuse)


@dataclass(frozen=True)
class Place:
    """An experiment: "finished", "live" or "remote", with the arguments that name it."""

    kind: str
    path: str
    options: tuple = ()
