"""A trial's own files and executable bits, through a bucket and across resumes."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from storage.buckets.inspection import read, workspaces
from support import history, report_with, state_of, wait_for

import steadytune as tune
from steadytune.storage.stores.folder import Folder
from steadytune.storage.stores.locations import open_store
from steadytune.storage.stores.retrying import RetryingBucket
from steadytune.storage.writer.file_sync import TrialFiles

SYNCED = tune.SyncConfig(sync_artifacts=True)


def write_program(path):
    path.write_text("#!/bin/sh\necho hello\n")
    path.chmod(0o755)


def diary(config):
    """Appends to files, and reports what it found in its working folder when it started."""
    first = state_of(tune.get_checkpoint(), 0) + 1
    found = {str(path): os.access(path, os.X_OK) for path in Path().rglob("*")}
    if first == 1:
        Path("deep/empty").mkdir(parents=True)
        write_program(Path("deep/run"))
    beside = Path(tune.get_context().get_trial_dir(), "beside.txt")
    for step in range(first, 100):
        for path in (Path("deep/steps.txt"), beside):
            with path.open("a") as file:
                print(step, file=file)
        print("step", step)
        Path(f"only-{step}").touch()
        Path(f"only-{step - 1}").unlink(missing_ok=True)
        seen = Path("deep/steps.txt").read_text()
        report_with(step, {"found": json.dumps(found), "seen": seen})


def go_on(fit, steps, **settings):
    (result,) = fit(diary, stop={"training_iteration": steps}, resume=True, **settings)
    assert result.error is None
    return result


def test_a_resume_elsewhere_finds_the_working_files_as_they_were_left(fit, bucket, new_machine):
    for steps in (2, 4, 6):
        result = go_on(fit, steps, sync_config=SYNCED)
        assert not workspaces()
        new_machine()
    assert json.loads(result.metrics["found"]) == {
        "deep": True,
        "deep/empty": True,
        "deep/run": True,
        "deep/steps.txt": False,
        "only-4": False,
    }
    for name in ("files/deep/steps.txt", "beside.txt"):
        assert read(bucket, f"{result.path}/{name}") == b"1\n2\n3\n4\n5\n6\n"
    assert read(bucket, f"{result.path}/output.log").count(b"step") == 6


def test_a_file_that_was_only_fetched_is_not_uploaded_again(fit, proxy):
    go_on(fit, 1, sync_config=SYNCED)
    go_on(fit, 2, sync_config=SYNCED)
    assert proxy.count(lambda r: r.method == "PUT" and r.path.endswith("/deep/run")) == 1


def test_files_that_are_not_synced_stay_for_a_resume_here_and_can_be_uploaded_later(fit, bucket):
    go_on(fit, 2)
    assert go_on(fit, 4).metrics["seen"] == "1\n2\n3\n4\n"
    result = go_on(fit, 4, sync_config=SYNCED)
    assert read(bucket, f"{result.path}/files/deep/steps.txt") == b"1\n2\n3\n4\n"
    assert not workspaces()


def test_files_that_the_run_went_on_without_are_set_aside(fit, new_machine, monkeypatch, caplog):
    def scribble(config):
        for step in range(state_of(tune.get_checkpoint(), 0) + 1, 100):
            Path("last.txt").write_text(str(step))
            report_with(step, {})

    here = new_machine()
    fit(scribble, stop={"training_iteration": 1}, resume=True)
    new_machine()
    fit(scribble, stop={"training_iteration": 2}, resume=True)
    monkeypatch.setattr(tempfile, "tempdir", str(here))
    fit(scribble, stop={"training_iteration": 3}, resume=True, sync_config=SYNCED)
    (aside,) = workspaces()
    assert [path.read_text() for path in aside.glob("*/files/last.txt")] == ["1"]
    assert f"moved to {aside}" in caplog.text


def test_a_callbacks_own_file_goes_on_after_a_resume(fit, bucket, new_machine):
    class Tally(tune.Callback):
        def on_trial_start(self, trial, **info):
            os.makedirs(trial.local_path, exist_ok=True)
            with open(Path(trial.local_path, "tally.txt"), "a") as file:
                file.write("started\n")

    for steps in (1, 2):
        result = go_on(fit, steps, callbacks=[Tally()], sync_config=SYNCED)
        new_machine()
    assert read(bucket, f"{result.path}/tally.txt") == b"started\n" * 2


APPENDING = """
    def appending(config):
        for step in range(state_of(tune.get_checkpoint(), 0) + 1, 5):
            take_step(config, step, "")
            with open("steps.txt", "a") as file:
                print(step, file=file)
            report_with(step, {})
"""


def test_a_kill_in_mid_download_leaves_no_part_of_a_file_to_be_uploaded(
    new_job, bucket, proxy, new_machine
):
    def is_download(request):
        return request.method == "GET" and request.path.endswith("/steps.txt")

    job = new_job()
    job.write(
        "appending", prelude=APPENDING, run="sync_config=tune.SyncConfig(sync_artifacts=True)"
    )
    job.hold(3)
    driver = job.start()
    job.reach(3)
    wait_for(lambda: [state_of(each.checkpoint) for each in tune.load(job.path)] == [2])
    key = f"{job.results()[0].path}/files/steps.txt"
    wait_for(lambda: any("steps.txt" in each for each in bucket) and read(bucket, key) == b"1\n2\n")
    job.kill(driver)
    new_machine()
    proxy.stalls = is_download
    driver = job.start()
    wait_for(lambda: proxy.count(is_download))
    job.kill(driver)
    proxy.heal()
    job.release(3)
    job.run()
    assert read(bucket, key) == b"1\n2\n3\n4\n"


def programmer(config):
    """Runs the program in the checkpoint that it starts from, and saves one."""
    said = ""
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            said = subprocess.check_output([f"{folder}/run"], text=True)
    with tempfile.TemporaryDirectory() as folder:
        write_program(Path(folder, "run"))
        Path(folder, "data").touch()
        while True:
            tune.report({"said": said}, checkpoint=tune.Checkpoint.from_directory(folder))


class Programmer(tune.Trainable):
    said = ""

    def step(self):
        return {"said": self.said}

    def save_checkpoint(self, folder):
        write_program(Path(folder, "run"))
        Path(folder, "data").touch()

    def load_checkpoint(self, folder):
        self.said = subprocess.check_output([f"{folder}/run"], text=True)


def check_bits(checkpoint, target):
    with checkpoint.as_directory() as folder:
        for place in (folder, checkpoint.to_directory(target)):
            assert os.access(f"{place}/run", os.X_OK) and not os.access(f"{place}/data", os.X_OK)


@pytest.mark.parametrize("trainable", [programmer, Programmer])
def test_a_checkpoints_program_can_be_run_after_its_upload(fit, tmp_path, trainable):
    for steps in (1, 2):
        (result,) = fit(trainable, stop={"training_iteration": steps}, resume=True)
    assert history(result, "said") == ["", "hello\n"]
    check_bits(result.checkpoint, tmp_path / "copy")


def test_a_program_survives_an_experiments_copy_into_a_bucket_and_out(fit, bucket, tmp_path):
    def until(steps, **place):
        return fit(programmer, stop={"training_iteration": steps}, resume=True, **place)[0]

    first = tmp_path / "first"
    last = tmp_path / "last"
    until(1, storage_path=first, storage_options=None)
    for path in filter(Path.is_file, first.rglob("*")):
        bucket.client().put_object(
            Bucket=bucket.name, Key=str(path.relative_to(first)), Body=path.read_bytes()
        )
    until(2)
    for key in bucket:
        (last / key).parent.mkdir(parents=True, exist_ok=True)
        (last / key).write_bytes(read(bucket, key))
    check_bits(tune.load(last / "exp")[0].checkpoint, tmp_path / "copy")
    result = until(3, storage_path=last, storage_options=None)
    assert history(result, "said") == ["", "hello\n", "hello\n"]


def test_a_result_that_arrives_after_the_journals_flush_waits_for_the_next(bucket, tmp_path):
    store = open_store(f"{bucket.uri}/exp")
    local = Folder(tmp_path / "workspace")
    files = TrialFiles(RetryingBucket(store, timeout_s=60), local.locate, log_files=[])
    local.put("trial/result.json", b"1\n")
    files.send(
        ["trial"], with_artifacts=False, confirm=lambda: local.put("trial/result.json", b"1\n2\n")
    )
    assert store.get("trial/result.json") == b"1\n"
    files.send(["trial"], with_artifacts=False, confirm=lambda: None)
    assert store.get("trial/result.json") == b"1\n2\n"
    assert local.children("trial") == store.children("trial") == ["result.json"]
