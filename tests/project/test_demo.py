"""examples/digits.py, which `make demo` runs, survives a kill as its docstring says."""

import contextlib
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import history, wait_for

import steadytune as tune

DEMO = [sys.executable, str(Path(__file__).parents[2] / "examples/digits.py")]


def finished_trials(path):
    with contextlib.suppress(tune.StorageError):  # until the run has its first entry
        return [result for result in tune.load(path) if result.status == "TERMINATED"]
    return []


def held_out_accuracy(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return float(re.search(r"Held-out accuracy .*: ([\d.]+)", done.stdout)[1])


@pytest.mark.heavy
def test_a_small_run_of_the_demo_learns(tmp_path):
    assert held_out_accuracy([*DEMO, "--trials=6", "--epochs=5"], tmp_path) > 0.5
    assert tune.load(tmp_path / "demo_results/digits").num_terminated == 6


@pytest.mark.heavy
def test_the_demo_continues_after_a_kill_and_scores_well_on_held_out_data(tmp_path):
    path = tmp_path / "demo_results/digits"
    with subprocess.Popen(DEMO, cwd=tmp_path, stdout=subprocess.DEVNULL) as demo:
        try:
            wait_for(lambda: finished_trials(path), "a finished trial")
        finally:
            demo.kill()
    before = {result.path: result.metrics for result in finished_trials(path)}

    accuracy = held_out_accuracy(DEMO, tmp_path)

    assert accuracy >= 0.95
    results = tune.load(path)
    assert len(results) == results.num_terminated == 64
    assert len(before) < len(results)
    assert {result.path: result.metrics for result in results if result.path in before} == before
    lengths = {result.metrics["epoch"] for result in results if "dropped" in result.reason}
    assert 1 in lengths  # some trial was stopped at the first rung
    for result in results:
        epochs = list(range(1, result.metrics["epoch"] + 1))
        assert history(result, "epoch") == history(result) == epochs
        assert all(history(result, "checkpoint_dir_name"))

    assert held_out_accuracy(DEMO, tmp_path) == accuracy
    assert [result.metrics for result in tune.load(path)] == [result.metrics for result in results]
