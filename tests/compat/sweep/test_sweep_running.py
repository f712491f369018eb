"""`steadytune run`, on real programs."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import history, wait_for

import steadytune as tune
from steadytune.cli import main

ROOT = Path(__file__).parents[3]
RUN = ["run", "sweep.yaml", "--storage-path", "results"]


def echoing(method, parameter, more="", script="echo loss=$0"):
    """A sweep whose program starts at once, and prints its parameter as the loss."""
    return (
        f"method: {method}\nparameters: {{x: {{{parameter}}}}}\n"
        f"command: [sh, -c, '{script}', '${{config.x}}']\n"
        f"steadytune: {{seed: 1, metrics: {{loss: 'loss=(\\S+)'}}}}\n"
        f"{more or 'metric: {name: loss}'}\n"
    )


def tried(path="results/sweep"):
    return [result.config["x"] for result in tune.load(path)]


def test_status_tells_how_to_resume_a_sweep_that_was_cut_short(write_sweep, command):
    sweep = echoing("random", "min: 1, max: 9", script="echo loss=$0; sleep 600")
    write_sweep(sweep.replace("seed: 1", "time_budget_s: 1"))
    with pytest.raises(SystemExit):
        main(RUN)
    assert "Resume: run the same `steadytune run`" in command("status", "results/sweep")


def test_count_is_a_total_so_the_command_resumes_and_extends_a_grid(write_sweep, command):
    write_sweep(echoing("grid", "min: 1, max: 1_000_000_000_000"))
    assert "2 trials" in command(*RUN, "--count", 2)
    assert "already finished" in command(*RUN, "--count", 2)
    command(*RUN, "--count", 3)
    assert tried() == [1, 2, 3]

    write_sweep(echoing("grid", "values: [9, 2, 8, 7]", "metric: {name: loss}\nrun_cap: 5"))
    assert "'run_cap' allows 5" in command(*RUN, "--count", 6)
    assert tried() == [1, 2, 3, 9, 8]

    write_sweep(echoing("grid", "value: 1", "metric: {name: loss, goal: maximize}"))
    assert "a resume cannot change" in command(*RUN, status=2)


def test_bayes_extends_and_the_other_verbs_and_restore_work_on_it(write_sweep, command):
    write_sweep(echoing("bayes", "distribution: q_log_normal, mu: 5"))
    command(*RUN, "--count", 2, "--cpus", 0.5)
    first = tried()
    command(*RUN, "--count", 3)
    assert tried()[:2] == first
    assert command("best", "results/sweep").count(str(min(tried()))) >= 2
    assert "finished" in command("status", "results/sweep")
    assert "completed" in command("show", "results/sweep", 0)
    command("report", "results/sweep")
    assert tune.Tuner.restore("results/sweep", tune.Command("sh")).fit().num_terminated == 3


def test_reaching_the_target_ends_the_sweep_for_good(write_sweep, command):
    write_sweep(echoing("grid", "values: [5, 2, 1]", "metric: {name: loss, target: 2}"))
    for _ in range(2):
        assert "reached its target" in command(*RUN, "--max-concurrent", 1)
        assert tried() == [5, 2]
    write_sweep(echoing("grid", "values: [5, 2, 1]", "metric: {name: loss, target: 0}"))
    assert "reached its target" not in command(*RUN)
    assert tried() == [5, 2, 1]


@pytest.mark.parametrize("script", ["exit 3", "true"], ids=["failing", "silent"])
def test_an_endless_sweep_of_a_broken_script_ends_and_goes_on_once_mended(
    write_sweep, command, script
):
    write_sweep(echoing("random", "min: 1, max: 9", script=script))
    output = command(*RUN, "--max-concurrent", 1, status=1)
    assert "goes on until Ctrl-C" in output
    assert "10 trials in a row" in output
    assert len(tried()) == 10

    write_sweep(echoing("random", "min: 1, max: 9", "metric: {name: loss, target: 9}"))
    command(*RUN, "--max-concurrent", 1)
    assert len(tried()) == 11


def test_the_status_is_1_if_all_failed_and_the_advice_retries_them(write_sweep, command):
    write_sweep(echoing("grid", "values: [1, 2]", script="exit 3"))
    assert "errored: resume" in command(*RUN, status=1)
    write_sweep(echoing("grid", "values: [1, 2]").replace("seed: 1", "errored: resume"))
    command(*RUN)
    assert tune.load("results/sweep").num_terminated == 2


def test_dotted_metrics_may_be_nested_or_flat_and_several(write_sweep, command):
    write_sweep("""
        program: train.py
        method: bayes
        metrics: [{name: val.loss}, {name: val.top.1, goal: maximize}, {name: a.b}]
        parameters: {x: {min: 0, max: 9}}
    """)
    Path("train.py").write_text(
        "import steadytune\nsteadytune.report({'val': {'loss': 1, 'top.1': 2}, 'a.b': 3})"
    )
    output = command(*RUN, "--count", 1)
    (result,) = tune.load("results/sweep")
    assert [result.metrics[name] for name in ("val.loss", "val.top.1", "a.b")] == [1, 2, 3]
    assert "Best trial for val.top.1 (max)" in output


@pytest.mark.heavy
def test_a_script_that_knows_only_wandb_is_configured_and_stopped_early(write_sweep, command):
    write_sweep("""
        command: ["${interpreter}", train.py]
        method: grid
        metric: {name: val.loss}
        parameters: {x: {values: [1, 2]}}
        early_terminate: {type: hyperband, min_iter: 2}
    """)
    Path("train.py").write_text(
        "import wandb\n"
        "wandb.init(config={'x': 0})\n"
        "for epoch in range(3):\n"
        "    wandb.log({'train_loss': 0})\n"
        "    wandb.log({'val': {'loss': wandb.config.x}})\n"
    )
    command(*RUN, "--max-concurrent", 1)
    assert [history(each, "val.loss") for each in tune.load("results/sweep")] == [[1, 1, 1], [2, 2]]


def test_a_dry_run_shows_the_commands_that_would_run_and_writes_nothing(write_sweep, command):
    write_sweep(echoing("random", "min: 0.0, max: 1.0").replace("seed", "env: {KEY: hush}, seed"))
    output = command(*RUN, "--count", 2, "--gpus", 0.5, "--dry-run")
    assert sorted(os.listdir()) == ["sweep.yaml", "train.py"]
    assert "1 cpu, 0.5 gpu" in output
    assert "hush" not in output
    command(*RUN, "--count", 2)
    shown = [shlex.split(line) for line in output.splitlines()[-2:]]
    assert shown == [["sh", "-c", "echo loss=$0", str(x)] for x in tried()]


def test_a_bad_file_or_option_has_the_status_2_and_makes_no_folder(write_sweep, command):
    assert "Cannot read the sweep file" in command(*RUN, status=2)
    write_sweep(echoing("gird", "value: 1"))
    assert command(*RUN, status=2) == (
        "steadytune: sweep.yaml, line 1: 'method' cannot be 'gird'. Did you mean 'grid'?\n"
    )
    write_sweep(echoing("grid", "value: 1"))
    assert "--cpus" in command(*RUN, "--cpus", -1, status=2)
    assert "--name" in command(*RUN, "--name", "..", status=2)
    assert not Path("results").exists()


@pytest.mark.heavy
def test_a_sweep_extends_in_a_bucket(write_sweep, command, bucket):
    write_sweep(echoing("grid", "values: [1, 2]"))
    for count in (1, 2):
        command("run", "sweep.yaml", "--storage-path", bucket.uri, "--name", "b", "--count", count)
    assert tried(f"{bucket.uri}/b") == [1, 2]


@pytest.mark.heavy
def test_the_example_runs(tmp_path, monkeypatch, command):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples/sweep", tmp_path / "example"))
    command(*RUN, "--count", 4)
    results = tune.load("results/sweep")
    assert results.num_terminated == 4
    assert results.get_best_result().metrics["val_loss"] < 0.5


CHECKPOINTING = """
import argparse, pathlib, tempfile, time
import steadytune

parser = argparse.ArgumentParser()
parser.add_argument("--x", type=int)
x = parser.parse_args().x
start = 0
if checkpoint := steadytune.get_checkpoint():
    with checkpoint.as_directory() as folder:
        start = int(pathlib.Path(folder, "step").read_text())
for step in range(start + 1, 5):
    while x == 2 and step == 3 and not pathlib.Path("gate").exists():
        pathlib.Path("waiting").touch()
        time.sleep(0.01)
    with open("steps.txt", "a") as log:
        print(x, step, file=log)
    with tempfile.TemporaryDirectory() as folder:
        pathlib.Path(folder, "step").write_text(str(step))
        steadytune.report({"loss": x / step}, checkpoint=steadytune.Checkpoint(folder))
"""


@pytest.mark.heavy
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_after_a_stop_the_same_command_redoes_no_checkpointed_step(write_sweep, stop):
    write_sweep("""
        program: train.py
        method: grid
        metric: {name: loss}
        parameters: {x: {values: [1, 2, 3]}}
    """)
    Path("train.py").write_text(CHECKPOINTING)
    line = [sys.executable, "-m", "steadytune", *RUN, "--max-concurrent", "1"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as driver:
        try:
            wait_for(Path("waiting").exists, "the second trial's third step")
            driver.send_signal(stop)
            output, _ = driver.communicate(timeout=100)
        finally:
            driver.kill()
    if stop == signal.SIGINT:
        assert driver.returncode == 130
        assert "run the same command again" in output

    def has_no_program():
        programs = psutil.process_iter(["cmdline", "cwd"])
        return not any(
            each.info["cwd"] == os.getcwd() and "train.py" in (each.info["cmdline"] or ())
            for each in programs
        )

    wait_for(has_no_program, "the program to end with its driver")
    Path("gate").touch()
    subprocess.run(line, check=True, timeout=100)

    steps = Path("steps.txt").read_text().splitlines()
    assert steps == [f"{x} {step}" for x in (1, 2, 3) for step in (1, 2, 3, 4)]
    assert [history(result) for result in tune.load("results/sweep")] == [[1, 2, 3, 4]] * 3
