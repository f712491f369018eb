"""The PBT example and the methods benchmark run as scripts."""

import contextlib
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import checkpoint_folders, history, wait_for

import steadytune as tune

ROOT = Path(__file__).parents[2]
PBT = [sys.executable, str(ROOT / "examples/pbt_digits.py"), "--population=4", "--epochs=18"]
BENCHMARK = [sys.executable, str(ROOT / "benchmarks/methods.py")]


def lineages(path):
    with contextlib.suppress(tune.StorageError):  # until the run has its first entry
        return [result.lineage for result in tune.load(path)]
    return []


@pytest.mark.heavy
def test_the_pbt_example_continues_after_a_kill_and_tells_where_the_winner_came_from(tmp_path):
    path = tmp_path / "demo_results/pbt_digits"
    with subprocess.Popen(PBT, cwd=tmp_path, stdout=subprocess.DEVNULL) as example:
        try:
            wait_for(lambda: any(lineages(path)), "a clone", timeout=120)
        finally:
            example.kill()
    before = lineages(path)

    done = subprocess.run(PBT, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert float(re.search(r"Held-out accuracy .*: ([\d.]+)", done.stdout)[1]) >= 0.93
    results = tune.load(path)
    assert results.num_terminated == 4
    for result, earlier in zip(results, before, strict=True):
        assert result.lineage[: len(earlier)] == earlier
        assert history(result, "epoch") == history(result) == list(range(1, 19))
        assert len(checkpoint_folders(result)) <= 2  # its latest, and perhaps the run's best
    owners = re.findall(r"^  (\w+) (?:starts|takes over)", done.stdout, re.MULTILINE)
    assert re.findall(r"takes over from (\w+)", done.stdout) == owners[:-1]
    assert owners[-1] == results.get_best_result().metrics["trial_id"]


@pytest.mark.heavy
def test_one_part_of_the_methods_benchmark_runs_alone():
    done = subprocess.run([*BENCHMARK, "pbt", "--seeds=2"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ok: PBT comes within" in done.stdout
    assert "Hartmann" not in done.stdout
