import contextlib
import re
import subprocess
import sys
from pathlib import Path

from support import history, wait_for

import steadytune as tune

DEMO = [sys.executable, str(Path(__file__).parents[2] / "examples/digits.py")]


def finished_trials(path):
    with contextlib.suppress(tune.StorageError):  # until the run has its first entry
        return [result for result in tune.load(path) if result.status == "TERMINATED"]
    return []


def held_out_accuracy(folder):
    done = subprocess.run(DEMO, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return float(re.search(r"Held-out accuracy .*: ([\d.]+)", done.stdout)[1])


def test_the_demo_continues_after_a_kill_and_scores_well_on_held_out_data(tmp_path):
    path = tmp_path / "demo_results/digits"
    with subprocess.Popen(DEMO, cwd=tmp_path, stdout=subprocess.DEVNULL) as demo:
        try:
            wait_for(lambda: len(finished_trials(path)) >= 3, "three finished trials")
        finally:
            demo.kill()
    before = {result.path: result.metrics for result in finished_trials(path)}

    accuracy = held_out_accuracy(tmp_path)

    assert accuracy >= 0.95
    results = tune.load(path)
    assert len(results) == results.num_terminated >= 32
    assert len(before) < len(results)
    assert {result.path: result.metrics for result in results if result.path in before} == before
    assert any("ASHA" in result.reason for result in results)
    for result in results:
        epochs = list(range(1, result.metrics["epoch"] + 1))
        assert history(result, "epoch") == history(result) == epochs
        assert all(history(result, "checkpoint_dir_name"))

    assert held_out_accuracy(tmp_path) == accuracy
    assert [result.metrics for result in tune.load(path)] == [result.metrics for result in results]
