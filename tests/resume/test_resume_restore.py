"""`Tuner.restore`, and the definition that it reads."""

import shutil
import threading
import time
from pathlib import Path

import pytest
from resumable import assert_whole, contents, cut_short, starts, train
from support import chain, history, report_with, state_of, wait_for

import steadytune as tune
from steadytune.backends import LocalBackend


def one_of_ten_fails(config):
    """Until `fixed` exists, trial 3 raises once the first four have a checkpoint each."""
    folder = Path(config["folder"])
    index = config["index"]
    if (folder / "fixed").exists():
        return train(config)
    Path(tune.get_context().get_trial_dir(), "starts").write_text("0\n")
    state = {"step": 1, "digest": chain("", 1)}
    report_with(state, state)
    (folder / f"saved-{index}").touch()
    wait_for(lambda: len(list(folder.glob("saved-*"))) == 4)
    if index == 3:
        raise ZeroDivisionError("a bad batch")
    wait_for(lambda: tune.load(folder / "exp").num_errors)
    state = {"step": 2, "digest": chain(state["digest"], 2)}
    report_with(state, state)


@pytest.mark.parametrize(
    ("options", "failed_starts"),
    [
        ({}, None),
        ({"resume_errored": True}, [0, 1]),
        ({"restart_errored": True}, [0]),
        ({"resume_errored": True, "restart_errored": True}, [0, 1]),
        ({"resume_unfinished": False}, None),
        ({"resume_unfinished": False, "resume_errored": True}, [0, 1]),
    ],
    ids=str,
)
def test_a_restore_after_fail_fast_runs_the_rest(fit, tmp_path, options, failed_starts):
    space = {"index": tune.grid_search(range(10)), "folder": str(tmp_path), "steps": 3}
    before = fit(one_of_ten_fails, space, fail_fast=True, backend=LocalBackend(num_cpus=4))
    assert [each.status for each in before[:4]] == ["PAUSED"] * 3 + ["ERROR"]
    assert all("fail_fast" in each.reason for each in before[:3])
    assert before.num_terminated == 0

    (tmp_path / "fixed").touch()
    after = tune.Tuner.restore(
        tmp_path / "exp", one_of_ten_fails, **options, backend=LocalBackend(num_cpus=4)
    ).fit()
    after = sorted(after, key=lambda each: each.config["index"])
    assert [each.config["index"] for each in after] == list(range(10))
    for old, new in zip(before[:3], after, strict=False):
        if options.get("resume_unfinished", True):
            assert_whole(new, 3)
            assert starts(new) == [0, history(old)[-1]]
        else:
            assert (new.status, new.reason) == ("TERMINATED", "not resumed, as asked")
            assert (starts(new), history(new)) == ([0], history(old))
    for new in after[4:]:
        assert_whole(new, 3)
    if failed_starts is None:
        assert isinstance(after[3].error, ZeroDivisionError) and history(after[3]) == [1]
    else:
        assert_whole(after[3], 3)
        assert (starts(after[3]), after[3].error) == (failed_starts, None)
        assert (after[3].path == before[3].path) == ("resume_errored" in options)


def test_a_moved_and_renamed_folder_resumes_by_a_relative_path(fit, tmp_path, monkeypatch):
    cut_short(fit, at=3, storage_path=tmp_path / "old")
    (tmp_path / "new").mkdir()
    (tmp_path / "old/exp").rename(tmp_path / "new/re named")
    (tmp_path / "old").rmdir()
    monkeypatch.chdir(tmp_path / "new")
    (result,) = tune.Tuner.restore("re named", train).fit()
    assert_whole(result)
    assert starts(result) == [0, 3] and state_of(result.checkpoint)["step"] == 6
    assert Path(result.path).parent == tmp_path / "new/re named"
    assert [path.name for path in tmp_path.iterdir()] == ["new"]


def test_can_restore_is_true_only_of_an_experiment(fit, tmp_path):
    (result,) = fit(train)
    assert tune.Tuner.can_restore(tmp_path / "exp")
    for path in (tmp_path, tmp_path / "absent", result.path, Path(result.path, "params.json")):
        assert not tune.Tuner.can_restore(path)
    assert not (tmp_path / "absent").exists()


def test_get_results_after_restore_runs_and_writes_nothing(fit, tmp_path):
    cut_short(fit, at=3)
    before = contents(tmp_path)
    tuner = tune.Tuner.restore(tmp_path / "exp", train)
    (result,) = tuner.get_results()
    assert (result.status, history(result)) == ("PAUSED", [1, 2, 3])
    assert contents(tmp_path) == before
    tuner.fit()
    assert_whole(tuner.get_results()[0])


def test_restore_continues_the_run_that_it_is_given(fit, tmp_path, caplog):
    cut_short(fit, {"x": 1}, at=3)
    cut_short(fit, {"x": 2}, at=2)
    assert "run=1" in caplog.text
    (result,) = tune.Tuner.restore(tmp_path / "exp", train, run=1).fit()
    assert_whole(result)
    assert result.config == {"x": 1}
    (newest,) = tune.load(tmp_path / "exp")
    assert (newest.config, newest.status, history(newest)) == ({"x": 2}, "PAUSED", [1, 2])


def test_a_failed_restore_never_starts_a_new_run(fit, tmp_path):
    cut_short(fit, at=3)
    path = tmp_path / "exp"
    next(path.glob("runs/0001/pickles/definition-*")).write_bytes(b"rubbish")
    before = contents(tmp_path)
    for error, text, arguments, options in [
        (tune.TuneError, "not a steadytune experiment", (tmp_path / "absent", train), {}),
        (tune.TuneError, "such as .*exp", (tmp_path, train), {}),
        (tune.TuneError, "'train', not 'starts'", (path, starts), {}),
        (ValueError, "no run 2", (path, train), {"run": 2}),
        (tune.TuneError, r"definition-\w+.pkl cannot be restored.*resume=True", (path, train), {}),
    ]:
        with pytest.raises(error, match=text):
            tune.Tuner.restore(*arguments, **options).fit()
        assert contents(tmp_path) == before
    assert_whole(fit(train, resume=True)[0])


def test_a_folder_that_vanishes_after_restore_is_not_made_again(fit, tmp_path):
    cut_short(fit, at=3)
    tuner = tune.Tuner.restore(tmp_path / "exp", train)
    shutil.rmtree(tmp_path / "exp")
    with pytest.raises(tune.TuneError, match="not a steadytune experiment"):
        tuner.fit()
    assert not (tmp_path / "exp").exists()


def test_an_unpicklable_callback_lets_fit_work_and_restore_names_it(fit, tmp_path):
    class Locked(tune.Callback):
        def __init__(self):
            self.lock = threading.Lock()

    cut_short(fit, at=3, callbacks=[Locked()])
    with pytest.raises(tune.TuneError, match=r"callbacks=.*Locked.*lock.*resume=True"):
        tune.Tuner.restore(tmp_path / "exp", train)
    assert_whole(fit(train, callbacks=[Locked()], resume=True)[0])


def test_data_of_with_parameters_is_not_stored_and_is_given_again(fit, tmp_path):
    def measure(config, data):
        assert data == b"private rows" * 1000
        train(config)

    trainable = tune.with_parameters(measure, data=b"private rows" * 1000)
    cut_short(fit, at=3, trainable=trainable)
    assert not any(b"private rows" in data for data in contents(tmp_path).values() if data)
    assert_whole(tune.Tuner.restore(tmp_path / "exp", trainable).fit()[0])


def test_unnamed_experiments_of_the_same_second_get_a_folder_each(fit, monkeypatch):
    """The second starts when the first has chosen its folder and has not yet written to it."""
    strftime = time.strftime
    others = []
    monkeypatch.setattr(time, "strftime", lambda form, *_: strftime(form, time.gmtime(0)))

    class Overtaken(LocalBackend):
        def _open(self, *args):
            others.append(fit(train, {"x": 2}, name=None))
            return super()._open(*args)

    first = fit(train, {"x": 1}, name=None, backend=Overtaken())
    paths = [first.experiment_path, others[0].experiment_path]
    assert [tune.load(path)[0].config["x"] for path in paths] == [1, 2]


def test_an_unnamed_experiment_that_cannot_start_leaves_no_folder(fit, tmp_path):
    lock = threading.Lock()
    with pytest.raises(TypeError, match="cannot be pickled"):
        fit(lambda config: lock.locked(), name=None, storage_path=tmp_path / "a/b")
    assert list(tmp_path.iterdir()) == []
