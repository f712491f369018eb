"""The process that writes a busy run's exported files: it changes nothing, and may die."""

import csv
import functools
import json
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest
from support import history, run_script, start_script, wait_for

import steadytune as tune
from steadytune.experiment import records as r
from steadytune.experiment.fold import fold
from steadytune.experiment.steps import Attempt, Step
from steadytune.storage.exports import batches, tensorboard
from steadytune.storage.exports.changes import Changes
from steadytune.storage.exports.process import ExportProcess
from steadytune.storage.exports.rebuild import Rebuild
from steadytune.storage.exports.trial_files import ExportFiles
from steadytune.storage.run import find_run
from steadytune.storage.stores.folder import Folder

OPENED = r.Opened(run_id="run", driver=r.Process("host", 1), version="0", trainable="f", seed=0)
ATTEMPT = Attempt("t", 1, {"x": {"$type": "tuple", "value": [1, "é"]}}, None, 0, 0.0)


def steps(first, last, **more):
    return [
        Step({"loss": 1 / n, **more}, n, 0.5, n / 2, 1e9 + n, False, ATTEMPT)
        for n in range(first, last + 1)
    ]


def story():
    """One trial's batches: it starts, gains a metric, fails, goes back, and ends."""
    return [
        {"t": Changes(0, rows=steps(1, 3), config=ATTEMPT.config, is_new=True)},
        {"t": Changes(3, rows=steps(4, 5, late="=1"), errors=["Failure 1\n"])},
        {"t": Changes(4, cut=True, rows=steps(5, 6), errors=["Failure 2\n"])},
        {"t": Changes(6, rows=steps(7, 7, later=2), has_exited=True)},
    ]


def contents(root):
    return {path.name: path.read_bytes() for path in Path(root, "t").iterdir()}


def written(root, process):
    """The files after `story`, as `Exports` has them written."""
    exports = batches.Exports(ExportFiles(str(root), with_events=True), process)
    for batch in story():
        exports._write(batch)
    exports.close()
    return contents(root)


@pytest.fixture
def expected(tmp_path_factory):
    root = tmp_path_factory.mktemp("alone")
    process = ExportProcess(str(root), with_events=True)
    files = written(root, process)
    assert process._child is None
    assert files["progress.csv"].count(b"\n") == 8 and b"later" in files["progress.csv"]
    return files


@pytest.fixture
def all_heavy(monkeypatch):
    monkeypatch.setattr(batches, "_HEAVY_ROWS", 0)


def test_the_process_writes_the_same_bytes_as_the_driver(expected, all_heavy, tmp_path):
    root = tmp_path / "résumé \udcff"
    process = ExportProcess(str(root), with_events=True)
    assert written(root, process) == expected
    assert process._child.returncode == -signal.SIGKILL  # It lived until it was closed.


@pytest.mark.parametrize("fatal", range(4))
@pytest.mark.parametrize("has_written", [False, True])
def test_its_death_loses_and_doubles_nothing(expected, all_heavy, tmp_path, fatal, has_written):
    class Dying(ExportProcess):
        batches = 0

        def write(self, batch):
            self.batches += 1
            if self.batches <= fatal:
                return super().write(batch)
            super().write(batch if has_written else {})
            self._child.kill()
            return super().write({})

    assert written(tmp_path, Dying(str(tmp_path), with_events=True)) == expected


def test_a_fault_in_the_process_is_told_by_the_driver(all_heavy, tmp_path, caplog):
    (tmp_path / "t/params.json").mkdir(parents=True)
    process = ExportProcess(str(tmp_path), with_events=False)
    exports = batches.Exports(ExportFiles(str(tmp_path), with_events=False), process)
    exports._write(story()[0] | {"u": Changes(0, rows=steps(1, 2), is_new=True)})
    assert caplog.text.count("may be incomplete (IsADirectoryError") == 1
    assert (tmp_path / "u/result.json").read_text().count("\n") == 2


def test_a_rebuild_that_outlasts_its_driver_changes_nothing(fit, tmp_path):
    results = fit(lambda config: 1 / 0)
    run = find_run(Folder(results.experiment_path))
    state = run.read()
    state.tidy = 0  # as after a kill
    root = results.experiment_path
    exports = batches.Exports(ExportFiles(root, False), ExportProcess(root, False))
    exports.rebuild(Rebuild(state, run.read, goes_on=lambda trial: False))
    errors = Path(results[0].path, "error.txt")
    errors.write_text("the next driver's")
    exports.close()
    exports.write_sealed()
    assert errors.read_text() == "the next driver's"


@pytest.mark.parametrize("file", ["error.txt", "params.json"])
def test_a_rebuild_mends_a_trial_that_was_ended_before_its_second_attempt(tmp_path, file):
    config = {"x": 1}
    since_the_files = {
        "error.txt": [r.Failed("t", r.Failure(r.Fault.EXCEPTION, "the news"))],
        "params.json": [
            r.Staged("t", "t/checkpoint_000000", r.Manifest({})),
            r.Cloned("t", "t", "t/checkpoint_000000", {"x": "the news"}),
        ],
    }
    first = [
        OPENED,
        r.Created("t", name="t", folder="t", config=config),
        r.Started("t", 1, None),
        r.Reported("t", {"loss": 1.0}, 1, 1.0, 1.0),
    ]
    ending = [
        r.Decided("t", r.Status.TERMINATED, r.Cause.PRUNED, ""),
        r.Exited("t"),
        r.Settled("t"),
    ]
    records = first + since_the_files[file] + ending
    journal = [r.Entry(0.0, 0.0, [record]) for record in records]
    files = ExportFiles(str(tmp_path), with_events=False)
    exports = batches.Exports(files, ExportProcess(str(tmp_path), with_events=False))
    fold(journal[: len(first)], [exports])
    exports.write_now()

    replay = functools.partial(fold, journal)
    exports.rebuild(Rebuild(fold(journal), replay, goes_on=lambda trial: False))
    exports.write_sealed()
    assert "the news" in (tmp_path / "t" / file).read_text()


def test_a_trial_does_not_inherit_the_error_of_one_whose_records_a_power_cut_took(tmp_path):
    (tmp_path / "t").mkdir()
    (tmp_path / "t/error.txt").write_text("the forgotten trial's")
    files = ExportFiles(str(tmp_path), with_events=False)
    exports = batches.Exports(files, ExportProcess(str(tmp_path), with_events=False))
    created = r.Created("t", name="t", folder="t", config={})
    fold([r.Entry(0.0, 0.0, [OPENED, OPENED, created])], [exports])
    exports.write_now()
    assert sorted(os.listdir(tmp_path / "t")) == ["params.json", "result.json"]


def test_files_with_as_many_rows_of_another_attempt_are_not_taken_for_whole(tmp_path):
    files = ExportFiles(str(tmp_path), with_events=False)
    rows = steps(1, 2)
    files.write({"t": Changes(0, rows=rows, config=ATTEMPT.config, is_new=True)})
    assert files.is_whole("t", 2, rows[-1])
    assert not files.is_whole("t", 2, steps(2, 2, accuracy=0.5)[-1])


def test_a_result_that_json_cannot_hold_does_not_stop_the_check_of_the_files(fit):
    results = fit(lambda config: tune.report({"count": 10**5000}))
    (trial,) = find_run(Folder(results.experiment_path)).read().trials.values()
    Path(results[0].path, "result.json").touch()
    files = ExportFiles(results.experiment_path, with_events=False)
    assert not files.is_whole(trial.created.folder, trial.length, trial.last)


def test_the_files_of_a_finished_trial_are_whole_by_its_journal(fit):
    def train(config):
        tune.report({"loss": float("nan"), "text": "é", "shape": (1, 2)})

    results = fit(train, {"kind": dict})
    (trial,) = find_run(Folder(results.experiment_path)).read().trials.values()
    files = ExportFiles(results.experiment_path, with_events=False)
    assert files.is_whole(trial.created.folder, trial.length, trial.last)


BUSY = """
    import pathlib, signal, sys
    import steadytune as tune
    from steadytune.storage.exports import batches

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # as a script does that is piped into `head`
    batches._HEAVY_ROWS = 0
    end = pathlib.Path("end").absolute()

    def train(config):
        while True:
            tune.report({"loss": 1, "done": end.exists()})

    callbacks = [tune.logger.TBXLoggerCallback()] if "events" in sys.argv else None
    run_config = tune.RunConfig("exp", ".", verbose=0, resume=True, callbacks=callbacks)
    tune.Tuner(train, tune_config=tune.TuneConfig(num_samples=2), run_config=run_config).fit()
"""


def working_export_process(driver, folder):
    def find():
        for child in psutil.Process(driver.pid).children():
            has_written = any(path.stat().st_size for path in folder.glob("exp/*/result.json"))
            if has_written and "exports.process" in " ".join(child.cmdline()):
                return child
        assert driver.poll() is None, driver.stdout.read()

    return wait_for(find, "the process of the exports")


def assert_files_match_the_journal(folder, with_events=False):
    results = tune.load(folder / "exp")
    assert results.num_terminated == 2
    for result in results:
        iterations = history(result)
        with open(Path(result.path, "result.json")) as file:
            assert [json.loads(line)["training_iteration"] for line in file] == iterations
        with open(Path(result.path, "progress.csv")) as file:
            assert [int(row["training_iteration"]) for row in csv.DictReader(file)] == iterations
        if with_events:
            assert tensorboard.count(f"{result.path}/{tensorboard.EVENTS}") == len(iterations)


def test_a_run_goes_on_when_the_process_is_killed(tmp_path):
    with start_script(tmp_path, BUSY, "events") as driver:
        try:
            working_export_process(driver, tmp_path).kill()
        finally:
            (tmp_path / "end").touch()
        assert (driver.stdout.read(), driver.wait()) == ("", 0)
    assert_files_match_the_journal(tmp_path, with_events=True)


@pytest.mark.skipif(sys.platform != "linux", reason="only there does a frozen process die too")
def test_the_process_dies_with_its_driver_and_a_resume_completes_the_files(tmp_path):
    with start_script(tmp_path, BUSY) as driver:
        try:
            process = working_export_process(driver, tmp_path)
            os.kill(process.pid, signal.SIGSTOP)  # so that it cannot notice by itself
        finally:
            driver.kill()

    def has_died():
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(has_died, "its death")
    (tmp_path / "end").touch()
    run_script(tmp_path, BUSY)
    assert_files_match_the_journal(tmp_path)
