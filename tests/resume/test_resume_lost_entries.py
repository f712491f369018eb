"""A journal that is older than the files beside it is noticed, and costs none of them."""

import json
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from journals import RunBuilder
from support import history, report_with, state_of

import steadytune as tune
from steadytune.storage.journal import bucket as bucket_journal
from steadytune.storage.run import Run
from steadytune.storage.stores.folder import Folder
from steadytune.storage.stores.locations import open_store
from steadytune.storage.writer.leftovers import Leftovers

SERIAL = {"num_samples": 3, "max_concurrent_trials": 1}


def train(config):
    """Each of its files holds a mark that no other has."""
    saved = state_of(tune.get_checkpoint(), {"step": 0})
    for step in range(saved["step"] + 1, 100):
        Path("model.txt").write_text(f"mark-{uuid.uuid4()}")
        report_with({"step": step, "mark": f"mark-{uuid.uuid4()}"}, {"step": step})


def marks(folder):
    files = [*folder.rglob("model.txt"), *folder.rglob("state.json")]
    return {file.read_text() for file in files}


def cut_before(segment, record, occurrence):
    """End a segment before the entry with that record."""
    lines = segment.read_bytes().splitlines(keepends=True)
    places = [place for place, line in enumerate(lines) if f'"record":"{record}"'.encode() in line]
    segment.write_bytes(b"".join(lines[: places[occurrence]]))


def problems(experiment):
    command = [sys.executable, "-m", "steadytune", "verify", experiment, "--json"]
    verdict = json.loads(subprocess.run(command, capture_output=True).stdout)
    return [each["problem"] for each in verdict["problems"]]


def signs(experiment):
    run = Run(Folder(experiment), 1)
    return Leftovers(run, run.read(), every_trial=True).signs


@pytest.fixture
def segment(tmp_path):
    return tmp_path / "exp/runs/0001/journal/00000001.jsonl"


def test_a_resume_deletes_the_draft_of_a_segment_but_not_a_successors(tmp_path, segment):
    def run(steps):
        settings = tune.RunConfig("exp", tmp_path, stop={"step": steps}, resume=True)
        tune.Tuner(train, run_config=settings).fit()

    run(1)
    spent = segment.with_name(f"{segment.name}.49e7ee81.part")
    successors = segment.with_name("00000009.jsonl.0badcafe.part")
    spent.touch()
    successors.touch()
    run(2)
    assert (spent.exists(), successors.exists()) == (False, True)


@pytest.mark.parametrize(
    ("record", "occurrence"),
    [("created", 1), ("started", 2), ("reported", 1), ("reported", -2), ("reported", -1)],
)
def test_a_resume_sets_aside_all_that_the_lost_entries_owned(
    fit, tmp_path, caplog, segment, record, occurrence
):
    fit(train, stop={"step": 3}, **SERIAL)
    before = marks(tmp_path)
    cut_before(segment, record, occurrence)
    assert signs(tmp_path / "exp")
    results = fit(train, stop={"step": 3}, resume=True, **SERIAL)
    assert [history(each, "step") for each in results] == [[1, 2, 3]] * 3
    assert before <= marks(tmp_path)
    (warning,) = caplog.messages
    assert str(tmp_path / "exp/runs/0001/set-aside/1") in warning
    assert not signs(tmp_path / "exp")


def test_a_copy_that_lacks_a_later_drivers_segment_costs_none_of_its_files(fit, tmp_path, segment):
    fit(train, stop={"step": 2})
    fit(train, stop={"step": 4}, resume=True)
    before = marks(tmp_path)
    segment.with_name("00000002.jsonl").unlink()
    assert "the journal lacks this checkpoint" in problems(tmp_path / "exp")
    (result,) = fit(train, stop={"step": 4}, resume=True)
    assert history(result, "step") == [1, 2, 3, 4]
    assert before <= marks(tmp_path)


def test_a_lost_driver_that_resumed_finished_trials_costs_none_of_its_files(fit, tmp_path, segment):
    def one_step_more(config):
        step = state_of(tune.get_checkpoint(), {"step": 0})["step"] + 1
        report_with({"step": step, "mark": f"mark-{uuid.uuid4()}"}, {"step": step})

    again = tune.ResumeConfig(finished="resume")
    fit(one_step_more)
    fit(one_step_more, resume=again)
    before = marks(tmp_path)
    segment.with_name("00000002.jsonl").unlink()
    (result,) = fit(one_step_more, resume=again)
    assert history(result, "step") == [1, 2]
    assert before < marks(tmp_path)


def test_a_finished_trials_garbage_is_left_for_later_and_spares_later_attempts(tmp_path):
    writer = RunBuilder(tmp_path)
    folder = tmp_path / f"train_{writer.trial([1], save=True)}"
    garbage = ["checkpoint_000001", "checkpoint_000001.part"]
    later = ["checkpoint_000001_2", "checkpoint_000002_2.part"]
    for name in garbage:
        (folder / name).mkdir()
    found = Leftovers(writer.run, writer.run.read(), may_postpone=True)
    assert found.garbage == []
    for name in later:
        (folder / name).mkdir()
    found.postponed.delete()
    left = sorted(path.name for path in folder.glob("checkpoint_*"))
    assert left == ["checkpoint_000000", *later]


def test_verify_finds_lost_trials_whose_folders_the_user_named(fit, tmp_path, segment):
    fit(train, stop={"step": 1}, trial_dirname_creator=lambda trial: "mine", **SERIAL)
    fit(train, stop={"step": 1}, trial_dirname_creator=lambda trial: "another run's")
    (tmp_path / "exp/notes").mkdir()
    assert not signs(tmp_path / "exp")
    shutil.rmtree(tmp_path / "exp/runs/0002")
    cut_before(segment, "created", 1)
    assert problems(tmp_path / "exp") == ["the journal lacks this trial"] * 2


def test_lost_results_are_found_without_any_checkpoint(fit, tmp_path, segment):
    def never_saves(config):
        for step in range(3):
            tune.report({"step": step})

    fit(never_saves)
    cut_before(segment, "reported", 1)
    assert list(signs(tmp_path / "exp").values()) == ["the journal lacks its iteration 3"]


def test_the_one_checkpoint_that_a_kill_leaves_is_kept_without_a_warning(
    fit, tmp_path, caplog, segment
):
    fit(train, stop={"step": 3})
    cut_before(segment, "reported", -1)
    next(tmp_path.glob("exp/*/result.json")).unlink()  # a kill leaves the exports behind too
    assert not signs(tmp_path / "exp")
    fit(train, stop={"step": 3}, resume=True)
    (kept,) = tmp_path.glob("exp/runs/0001/set-aside/*/*/*")
    assert (kept.name, caplog.messages) == ("checkpoint_000002", [])


def test_in_a_bucket_too_nothing_that_lost_segments_owned_is_deleted(fit, bucket, caplog):
    settings = {"storage_path": bucket.uri, "stop": {"step": 2}, **SERIAL}
    client = bucket.client()
    name = bucket.uri.removeprefix("s3://")

    def read(key):
        return client.get_object(Bucket=name, Key=key)["Body"].read()

    def checkpoints():
        return {read(key) for key in bucket.keys() if key.endswith("state.json")}  # noqa: SIM118

    fit(train, **settings)
    before = checkpoints()
    segments = [key for key in bucket.keys() if "/journal/" in key]  # noqa: SIM118
    first_lost = min(key for key in segments if b'"staged"' in read(key))
    for key in segments[segments.index(first_lost) :]:
        client.delete_object(Bucket=name, Key=key)
    assert "the journal lacks this checkpoint" in problems(f"{bucket.uri}/exp")
    results = fit(train, resume=True, **settings)
    assert [history(each, "step") for each in results] == [[1, 2]] * 3
    assert len(before) == 6 and before <= checkpoints()
    assert "set-aside/1" in caplog.text and not problems(f"{bucket.uri}/exp")


@pytest.mark.parametrize("name", ["best_{}", "keep this one"])
def test_a_users_copy_of_a_finished_trial_is_no_sign_of_lost_entries(fit, tmp_path, caplog, name):
    (result,) = fit(train, stop={"step": 1})
    copy = shutil.copytree(result.path, tmp_path / "exp" / name.format(Path(result.path).name))
    assert not signs(tmp_path / "exp")
    fit(train, stop={"step": 2}, resume=True)
    assert (copy / "files/model.txt").exists() and caplog.messages == []


class CountsInTens(tune.Callback):
    def on_trial_result(self, iteration, trials, trial, result, **info):
        result["training_iteration"] *= 10


@pytest.mark.parametrize("callbacks", [[], [CountsInTens()]], ids=["the trial", "a callback"])
def test_iterations_that_the_user_counts_show_only_real_losses(fit, tmp_path, segment, callbacks):
    def count_batches(config):
        for batches in (100, 200, 300):
            tune.report({"training_iteration": batches})

    fit(count_batches, callbacks=callbacks)
    assert not signs(tmp_path / "exp")
    cut_before(segment, "reported", -1)
    assert signs(tmp_path / "exp")


def test_a_file_browsers_traces_are_no_sign_that_a_trial_has_started(tmp_path):
    writer = RunBuilder(tmp_path)
    folder = tmp_path / f"train_{writer.create()}"
    (folder / ".ipynb_checkpoints").mkdir(parents=True)
    assert not signs(tmp_path)
    (folder / "files").mkdir()
    assert signs(tmp_path)


@pytest.mark.parametrize("version", [1, 2])
def test_uploads_ahead_of_the_journal_are_ordinary_only_in_format_1(
    tmp_path, bucket, monkeypatch, version
):
    writer = RunBuilder(tmp_path)
    trial = writer.start(writer.create())
    run = Run(open_store(f"{bucket.uri}/exp"), 1)
    monkeypatch.setattr(bucket_journal, "FORMAT", version)
    journal = bucket_journal.BucketJournal(run.store, run.reader(), lambda: None)
    for entry in writer.run.reader().entries():
        journal.append(entry)
    journal.sync()
    newer = [f"train_{trial}/checkpoint_00000{number}" for number in (0, 1)]
    for key in newer:
        run.store.put(f"{key}/weights", b"1")
    run.store.put(f"train_{trial}/result.json", b'{"training_iteration": 2, "done": false}\n')
    found = Leftovers(run, run.read())
    assert newer == found.unowned and not found.garbage
    assert len(found.signs) == {1: 0, 2: 3}[version]
