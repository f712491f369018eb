import pickle
import shutil
import sys
import traceback
import types
from math import nan
from pathlib import Path

import pytest
from journals import RunBuilder

from steadytune.errors import DamagedError, StorageError, TrialError
from steadytune.experiment import records as r
from steadytune.result import Result
from steadytune.results.grid import load


class Diverged(ValueError):
    def __init__(self, *, step):
        super().__init__(f"at step {step}")


class Final(KeyError):
    def __init_subclass__(cls):
        raise RuntimeError("no subclasses")


def step_of(checkpoint):
    with checkpoint.as_directory() as folder:
        return int(Path(folder, "step").read_text())


def error_after(path, error):
    RunBuilder(path).trial([], error=error)
    return load(path)[0].error


def test_result_holds_the_last_metrics_and_the_latest_checkpoint(tmp_path):
    results = [{"val": {"loss": 0.1}}, {"val": {"loss": 0.3}}]
    trial = RunBuilder(tmp_path).trial(results, {"shape": (2, 3)}, save=True)
    result = load(tmp_path)[0]
    assert result.metrics["val"] == {"loss": 0.3}
    assert (result.metrics["training_iteration"], result.metrics["done"]) == (2, True)
    assert result.config == result.metrics["config"] == {"shape": (2, 3)}
    assert (result.status, result.reason, result.error) == ("TERMINATED", "completed", None)
    assert result.path == str(tmp_path / f"train_{trial}")
    assert step_of(result.checkpoint) == 2
    assert list(result.metrics_dataframe["val/loss"]) == [0.1, 0.3]
    assert list(result.metrics_dataframe["config/shape"]) == [(2, 3), (2, 3)]


def test_trial_that_never_started_has_its_config_and_nothing_else(tmp_path):
    RunBuilder(tmp_path).create({"lr": 0.1})
    result = load(tmp_path)[0]
    assert (result.config, result.status) == ({"lr": 0.1}, "PENDING")
    assert (result.checkpoint, result.best_checkpoints) == (None, [])
    assert result.metrics_dataframe.empty
    with pytest.raises(RuntimeError, match="has no checkpoint"):
        result.get_best_checkpoint("score", "max")


def test_config_is_the_current_one_after_a_clone(tmp_path):
    writer = RunBuilder(tmp_path)
    donor = writer.trial([1.0], {"lr": 1}, save=True)
    trial = writer.start(writer.create({"lr": 2}))
    writer.report(trial, {"score": 0.0})
    writer.write(r.Cloned(trial, donor, next(iter(writer.state.checkpoints)), {"lr": 3}))
    assert load(tmp_path)[1].config == {"lr": 3}


def test_best_checkpoints_are_worst_first_and_need_not_hold_the_latest(tmp_path):
    writer = RunBuilder(tmp_path, retention=r.Retention(num_to_keep=2, score="score"))
    writer.trial([0.9, nan, 0.5, 0.1], save=True)
    result = load(tmp_path)[0]
    listed = [(step_of(saved), metrics["score"]) for saved, metrics in result.best_checkpoints]
    assert listed == [(3, 0.5), (1, 0.9)]
    assert step_of(result.checkpoint) == 4


def test_best_checkpoint_of_a_trial_ranks_nan_worst_in_both_modes(tmp_path):
    RunBuilder(tmp_path, metric="score", mode="max").trial([nan, 0.2, 0.8, 0.5], save=True)
    result = load(tmp_path)[0]
    assert step_of(result.get_best_checkpoint()) == 3
    assert step_of(result.get_best_checkpoint("score", "min")) == 2
    with pytest.raises(RuntimeError, match="Did you mean 'score'"):
        result.get_best_checkpoint("scroe", "min")
    with pytest.raises(ValueError, match='"min" or "max"'):
        result.get_best_checkpoint("score", "best")


def test_checkpoint_is_checked_against_its_manifest(tmp_path):
    RunBuilder(tmp_path).trial([1.0], save=True)
    checkpoint = load(tmp_path)[0].checkpoint
    Path(checkpoint.path, "step").write_text("9")
    with pytest.raises(DamagedError):
        step_of(checkpoint)


def test_retry_that_worked_leaves_no_error_and_no_repeated_iteration(tmp_path):
    writer = RunBuilder(tmp_path)
    trial = writer.start(writer.create())
    writer.report(trial, {"score": 1}, save=True)
    writer.report(trial, {"score": -1})
    writer.fail(trial, OSError("flaky"), retry=True)
    writer.report(writer.start(trial), {"score": 2})
    writer.end(trial)
    result = load(tmp_path)[0]
    assert result.error is None
    assert list(result.metrics_dataframe["score"]) == [1, 2]


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (Diverged(step=3), Diverged),
        (FileNotFoundError(2, "gone"), FileNotFoundError),
        (UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"), UnicodeDecodeError),
        (SyntaxError("bad"), SyntaxError),
        (MemoryError("full"), MemoryError),
        (Final("key"), KeyError),
        (ExceptionGroup("several", [ValueError()]), Exception),
    ],
)
def test_error_is_also_of_the_nearest_class_that_allows_it(tmp_path, error, kind):
    found = error_after(tmp_path, error)
    for each in (found, pickle.loads(pickle.dumps(found))):
        assert isinstance(each, TrialError) and isinstance(each, kind)
        assert each.summary == f"{type(error).__name__}: {error}"
        assert "in train" in "".join(traceback.format_exception(each))


def test_error_never_imports_its_class(tmp_path, monkeypatch):
    lazy = types.ModuleType("lazy")
    lazy.__getattr__ = lambda name: pytest.fail(f"{name} was imported")
    monkeypatch.setitem(sys.modules, "lazy", lazy)
    classes = ("wave:Error", "lazy:Error", "os:getcwd", "builtins:KeyError")
    monkeypatch.delitem(sys.modules, "wave", raising=False)
    error = error_after(tmp_path, r.Failure(r.Fault.EXCEPTION, "Error: x", classes=classes))
    assert isinstance(error, KeyError)
    assert "wave" not in sys.modules


@pytest.mark.parametrize("error", [SystemExit(1), r.Failure(r.Fault.CRASH, "killed by SIGKILL")])
def test_exit_or_crash_is_a_plain_trial_error(tmp_path, error):
    assert type(error_after(tmp_path, error)) is TrialError


def test_from_path_finds_the_run_that_owns_the_folder(tmp_path, monkeypatch):
    old = RunBuilder(tmp_path).trial([1, 2], {"lr": 1})
    new = RunBuilder(tmp_path, 2).trial([3], {"lr": 2})
    assert list(Result.from_path(tmp_path / f"train_{old}").metrics_dataframe["score"]) == [1, 2]
    monkeypatch.chdir(tmp_path)
    assert Result.from_path(f"train_{new}/").config == {"lr": 2}


def test_from_path_refuses_what_is_no_trial_folder(tmp_path):
    trial = RunBuilder(tmp_path / "run").trial([1])
    for path in (tmp_path / "run", tmp_path / "run" / "missing"):
        with pytest.raises(StorageError, match="not a trial's folder"):
            Result.from_path(path)
    with pytest.raises(ValueError, match="storage_filesystem"):
        Result.from_path(tmp_path / "run" / f"train_{trial}", storage_filesystem=object())


def test_pickled_result_takes_its_own_history_and_no_other_trial(tmp_path):
    writer = RunBuilder(tmp_path / "run")
    writer.trial([1, 2], error=KeyError("x"))
    writer.trial([3, 4], {"mark": "another trial"})
    data = pickle.dumps(load(tmp_path / "run")[0])
    shutil.rmtree(tmp_path / "run")
    result = pickle.loads(data)
    assert list(result.metrics_dataframe["score"]) == [1, 2]
    assert isinstance(result.error, KeyError)
    assert b"another trial" not in data


def test_repr_is_one_short_line(tmp_path):
    metrics = {"loss": 1 / 3, "text": "x\n" * 5000} | {f"m{i}": i for i in range(100)}
    RunBuilder(tmp_path).trial([metrics])
    text = repr(load(tmp_path)[0])
    assert text.startswith("Result(train_r1_00000, TERMINATED, metrics={'loss': 0.333333, ")
    assert len(text) < 300 + len(str(tmp_path)) and "\n" not in text


def test_an_error_has_every_imported_base_of_a_class_that_is_not(fit):
    def train(config):
        raise type("Both", (KeyError, ValueError), {})("made on the spot")

    (result,) = fit(train)
    assert isinstance(result.error, KeyError) and isinstance(result.error, ValueError)
