"""Whole runs in a bucket that works."""

import json
import os
import tempfile
import time
from pathlib import Path

import pytest
from interruption.jobs import Job, check_history
from interruption.workloads import Stepper, train
from schedulers.test_pbt import GOAL, check_ancestry, climb, pbt
from storage.buckets.inspection import (
    check_finished,
    check_tidy,
    is_checkpoint_upload,
    meanwhile,
    read,
    workspaces,
)
from support import report_with, run_script, state_of, wait_for

import steadytune as tune
from steadytune.schedulers import ASHAScheduler


def space(folder, steps, trials=1, **more):
    return {"side": str(folder), "steps": steps, "x": tune.grid_search(range(trials)), **more}


READ_ALL = """
    import sys
    import steadytune as tune
    from support import state_of

    for result in tune.load(sys.argv[1]):
        frame = result.metrics_dataframe
        best = frame.training_iteration[frame.loss == frame.loss.min()].tolist()
        assert state_of(result.get_best_checkpoint("loss", "min"))["step"] in best
        assert state_of(result.checkpoint)["step"] == len(frame)
        print("whole")
"""


@pytest.mark.heavy
def test_best_and_last_checkpoints_are_whole_though_deletes_hang(
    fit, bucket, proxy, tmp_path, caplog, new_machine
):
    def is_delete(request):
        return "delete" in request.query and proxy.count(is_checkpoint_upload) > 0

    def have_ended():
        time.sleep(0.2)  # each look reads the whole journal, which takes the run's CPU
        results = tune.load(path) if tune.Tuner.can_restore(path) else []
        return [result.status for result in results] == ["TERMINATED"] * 8

    path = f"{bucket.uri}/exp"
    proxy.stalls = is_delete
    proxy.bytes_per_s = 100_000
    with meanwhile(lambda: wait_for(have_ended), proxy.heal):
        results = fit(
            train,
            space(tmp_path, 12, 8, step_s=0.02),
            scheduler=ASHAScheduler(max_t=12, grace_period=2, reduction_factor=2),
            metric="loss",
            mode="min",
            num_to_keep=1,
            checkpoint_score_attribute="loss",
        )
    assert any("ASHA" in r.reason and r.metrics["training_iteration"] < 12 for r in results)
    assert not caplog.messages and not workspaces()
    check_tidy(bucket, results)
    new_machine()
    assert run_script(tmp_path, READ_ALL, path).split() == ["whole"] * 8


@pytest.mark.parametrize("keep", [1, pytest.param(3, marks=pytest.mark.heavy)])
@pytest.mark.heavy
def test_no_trial_finds_its_checkpoint_gone_from_a_bucket(fit, bucket, caplog, keep):
    results = fit(
        climb,
        {"steps": 25, "every": 5, "load_s": 0.05},
        scheduler=pbt(time_attr="time_total_s", perturbation_interval=6),
        backend=tune.LocalBackend(num_cpus=4),
        num_samples=16,
        num_to_keep=keep,
        **GOAL,
    )
    assert [result.status for result in results] == ["TERMINATED"] * 16
    assert not caplog.messages and not workspaces()
    assert sum(len(result.lineage) for result in results) >= 4
    assert all(1 <= len(result.best_checkpoints) <= keep for result in results)
    check_ancestry(results)
    check_tidy(bucket, results)


def test_everything_is_stored_when_fit_returns(new_job, bucket, proxy, new_machine):
    job = new_job()
    proxy.bytes_per_s = 100_000
    job.write(trials=3, steps=4, fit="tuner.fit(); os._exit(0)")
    job.run()
    proxy.refusing = True
    assert not workspaces()
    new_machine()
    assert [len(r.best_checkpoints) for r in check_finished(bucket, 4, 3)] == [4] * 3


ROUND_TRIP = """
    import hashlib, os, resource, sys, tempfile
    from pathlib import Path
    import steadytune as tune

    uri, small, megabytes = sys.argv[1], *map(int, sys.argv[2:])

    def survey(folder):
        found = {}
        for path in Path(folder).rglob("*"):
            found[str(path.relative_to(folder))] = "folder"
            if path.is_file():
                with open(path, "rb") as file:
                    digest = hashlib.file_digest(file, "sha1").hexdigest()
                found[str(path.relative_to(folder))] = digest
        return hashlib.sha1(repr(sorted(found.items())).encode()).hexdigest()

    def train(config):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "no files/in here").mkdir(parents=True)
            Path(folder, "shards").mkdir()
            Path(folder, "empty").touch()
            odd = ["a b", "a#1", "é ü", "100%20", "why?", "a+b&c=d", "[x]*", " a ", "b\\\\c"]
            for name in odd + [f"shards/{number}" for number in range(small)]:
                Path(folder, name).write_text(name)
            with open(Path(folder, "weights"), "wb") as file:
                for _ in range(megabytes):
                    file.write(os.urandom(2**10) * 2**10)
            checkpoint = tune.Checkpoint.from_directory(folder)
            metrics = {"survey": survey(folder)}
            tune.report(metrics, checkpoint=checkpoint)
        tune.report(metrics | {"peak": peak()})

    def peak():
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) // 1024

    tune.Tuner(train, run_config=tune.RunConfig("exp", uri, verbose=0)).fit()
    (result,) = tune.load(f"{uri}/exp")
    with result.checkpoint.as_directory() as folder:
        assert survey(folder) == result.metrics["survey"]
    print(peak(), result.metrics["peak"])
"""


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="it reads memory from /proc")
@pytest.mark.parametrize(
    ("small", "megabytes"),
    [
        (50, 12),
        pytest.param(2000, 0, marks=pytest.mark.heavy),
        pytest.param(0, 1024, marks=pytest.mark.heavy),
    ],
)
def test_any_folder_comes_back_the_same_in_bounded_memory(bucket, tmp_path, small, megabytes):
    peaks = run_script(tmp_path, ROUND_TRIP, bucket.uri, small, megabytes).split()
    print("Peak MB of the driver and the worker:", *peaks)
    assert max(map(int, peaks)) < 400


def test_a_blocking_report_returns_once_its_checkpoint_is_stored(fit, bucket):
    def checked(config):
        for step in (1, 2, 3):
            report_with({"step": step}, {"step": step})
            (stored,) = tune.load(f"{bucket.uri}/exp")
            assert state_of(stored.checkpoint) == {"step": step}

    (result,) = fit(checked, upload="blocking", num_to_keep=1)
    assert (result.status, result.metrics["step"]) == ("TERMINATED", 3), result.error


SIZE = 200_000


def save_often(config):
    """Each result says how many bytes were staged after the report before it."""
    trial = Path(tune.get_context().get_trial_dir())
    staged = 0
    for step in range(1, config["steps"] + 1):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "weights").write_bytes(bytes([step]) * SIZE)
            metrics = {"loss": abs(step - 7), "staged": staged}
            tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(folder))
        staged = SIZE * len(list(trial.glob("checkpoint_*")))


def steps_in(checkpoints):
    return sorted(Path(each.to_directory(), "weights").read_bytes()[0] for each in checkpoints)


def test_a_slow_link_skips_superseded_checkpoints_and_never_wanted_ones(fit, bucket, proxy, caplog):
    proxy.bytes_per_s = 4 * SIZE
    settings = {"metric": "loss", "mode": "min", "checkpoint_score_attribute": "loss"}
    bound = tune.SyncConfig(max_staged_bytes=12 * SIZE)
    results = fit(save_often, {"steps": 30}, num_to_keep=1, sync_config=bound, **settings)
    assert proxy.count(is_checkpoint_upload) < 15 and not caplog.messages
    assert results[0].metrics_dataframe.staged.max() <= 12 * SIZE
    assert steps_in([results.get_best_checkpoint(), results[0].checkpoint]) == [7, 30]
    check_tidy(bucket, results)


def test_full_staging_holds_reports_back_with_one_piece_of_advice(fit, bucket, proxy, caplog):
    proxy.bytes_per_s = 5 * SIZE
    bound = tune.SyncConfig(max_staged_bytes=2 * SIZE)
    results = fit(save_often, {"steps": 8}, sync_config=bound)
    proxy.heal()
    assert results[0].metrics_dataframe.staged.max() == 2 * SIZE
    assert steps_in(each for each, _ in results[0].best_checkpoints) == list(range(1, 9))
    (advice,) = caplog.messages
    assert "faster than they are uploaded" in advice


def test_a_class_is_paused_to_a_bucket_and_goes_on_from_it(fit, bucket, tmp_path, new_machine):
    for limit in (2, 5):
        stop = {"training_iteration": limit}
        settings = {"stop": stop, "resume": True, "checkpoint_frequency": 1, "num_to_keep": 1}
        results = fit(Stepper, space(tmp_path, 9, 2), **settings)
        assert [r.metrics["training_iteration"] for r in results] == [limit] * 2
        check_tidy(bucket, results)
        assert not workspaces()
        new_machine()
    assert Job(tmp_path).starts() == [1, 2, 3, 4, 5]


def test_get_checkpoint_is_the_last_reported_one_before_and_after_its_upload(fit):
    def checked(config):
        trial = Path(tune.get_context().get_trial_dir())
        for step in (1, 2, 3):
            report_with({"step": step}, {"step": step})
            assert state_of(tune.get_checkpoint()) == {"step": step}
            wait_for(lambda: not list(trial.glob("checkpoint_*")))
            assert state_of(tune.get_checkpoint()) == {"step": step}

    (result,) = fit(checked, num_to_keep=1)
    assert (result.status, result.metrics["step"]) == ("TERMINATED", 3), result.error


def test_on_checkpoint_reads_and_labels_checkpoints_that_are_only_staged(
    fit, bucket, proxy, tmp_path
):
    seen = []

    class Label(tune.Callback):
        def on_checkpoint(self, checkpoint, **info):
            seen.append(state_of(checkpoint)["step"])
            checkpoint.set_metadata({"step": seen[-1]})
            if len(seen) == 10:
                proxy.heal()

    proxy.stalls = lambda request: request.path.endswith("/state.json")
    fit(train, space(tmp_path, 10), callbacks=[Label()], num_to_keep=1)
    assert seen == list(range(1, 11))
    (result,) = check_finished(bucket, 10)
    assert result.checkpoint.get_metadata() == {"step": 10}


def test_metadata_is_uploaded_last_and_a_later_change_wins(fit, proxy):
    def labelled(config):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "weights").write_bytes(bytes(SIZE))
            checkpoint = tune.Checkpoint.from_directory(folder)
            checkpoint.set_metadata({"by": "trial"})
            tune.report({}, checkpoint=checkpoint)

    held = []

    class Keep(tune.Callback):
        def on_checkpoint(self, checkpoint, **info):
            held.append(checkpoint)

    def is_first_label(request):
        return request.path.endswith(".metadata.json") and request.size == len('{"by": "trial"}')

    def relabel():
        wait_for(lambda: held and proxy.count(is_first_label))
        held[0].set_metadata({"by": "a callback"})

    proxy.stalls = is_first_label
    proxy.bytes_per_s = 4 * SIZE
    with meanwhile(relabel, proxy.heal):
        (result,) = fit(labelled, callbacks=[Keep()])
    names = [Path(r.path).name for r in proxy.requests if is_checkpoint_upload(r)]
    assert names[:2] == ["weights", ".metadata.json"]
    assert result.checkpoint.get_metadata() == {"by": "a callback"}


def scribble(config):
    print("to the log")
    os.mkdir("plots")
    Path("plots/loss #1.txt").write_text("falling")
    report_with({}, {"loss": 1})
    assert not config["fails"], "on purpose"


@pytest.mark.parametrize("artifacts", [True, False])
def test_exports_logs_and_artifacts_reach_the_bucket(fit, bucket, caplog, artifacts):
    sync = tune.SyncConfig(sync_artifacts=artifacts)
    grid = {"fails": tune.grid_search([False, True])}
    good, bad = fit(scribble, grid, log_to_file="out.log", sync_config=sync)
    assert b"on purpose" in read(bucket, f"{bad.path}/error.txt")
    assert b"to the log" in read(bucket, f"{good.path}/out.log")
    assert json.loads(read(bucket, f"{good.path}/result.json"))["loss"] == 1
    if artifacts:
        assert read(bucket, f"{good.path}/files/plots/loss #1.txt") == b"falling"
        assert not workspaces()
    else:
        (kept,) = workspaces()
        assert str(kept) in caplog.text and len(list(kept.glob("*/files/plots/*"))) == 2
        assert not [key for key in bucket if "/files/" in key]


def test_a_loaded_result_offers_only_checkpoints_that_the_bucket_has(new_job, proxy):
    job = new_job()
    job.write(steps=4)
    job.hold(3)
    proxy.stalls = lambda request: "/checkpoint_000001/" in request.path
    job.start()
    job.reach(3)
    wait_for(lambda: check_history(job.results()[0]) == 2)
    wait_for(lambda: job.results()[0].best_checkpoints)
    assert state_of(job.results()[0].checkpoint)["step"] == 1
