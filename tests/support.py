"""Trainables and helpers that many tests share."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import steadytune as tune


def chain(digest, step):
    """A running hash of the steps taken, which a wrong or skipped restore changes."""
    return hashlib.sha256(f"{digest}/{step}".encode()).hexdigest()[:12]


def expected_digest(steps):
    digest = ""
    for step in range(1, steps + 1):
        digest = chain(digest, step)
    return digest


def report_with(state, metrics):
    """Report `metrics` with a checkpoint that holds `state` as JSON."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "state.json").write_text(json.dumps(state))
        tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(folder))


def state_of(checkpoint, default=None):
    if checkpoint is None:
        return default
    with checkpoint.as_directory() as folder:
        return json.loads(Path(folder, "state.json").read_text())


def replay_of(first, changes):
    """A replay of a policy file as Ray Tune writes it. `changes` has configs by iteration."""
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as file:
        for after, config in changes.items():
            print(json.dumps(["0", "0", after, after, first, config]), file=file, flush=True)
            first = config
        return tune.schedulers.PopulationBasedTrainingReplay(file.name)


def resize_often(tune_controller, trial, result, scheduler):
    """An allocation function that asks for another amount at every second result."""
    return {
        "cpu": min(
            tune_controller.get_num_cpus(), 0.75 * (1 + result["training_iteration"] // 2 % 2)
        )
    }


def history(result, key="training_iteration"):
    frame = result.metrics_dataframe
    return [] if frame is None or frame.empty else frame[key].tolist()


def checkpoint_folders(result):
    return sorted(path.name for path in Path(result.path).glob("checkpoint_*"))


def wait_for(condition, what="the condition", timeout=60):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


def start_script(folder, source, *args, env=None, **options):
    """Start `source` as a user's script in `folder`. It can import this module."""
    path = Path(folder, "script.py")
    path.write_text(textwrap.dedent(source))
    paths = str(Path(__file__).parent), os.environ.get("PYTHONPATH")
    return subprocess.Popen(
        [sys.executable, str(path), *map(str, args)],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths)), **(env or {})},
        **{"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, **options},
    )


def run_script(folder, source, *args, status=0, **options):
    """Run a script to its end, check its exit status, and return its output."""
    with start_script(folder, source, *args, **options) as process:
        try:
            output, _ = process.communicate(timeout=170)
        finally:
            process.kill()
    assert process.returncode == status, output
    return output
