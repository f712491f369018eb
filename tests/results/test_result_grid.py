import pickle
import shutil
import subprocess
import sys
from math import inf, nan
from pathlib import Path

import cloudpickle
import pytest
from journals import RunBuilder

from steadytune.errors import StorageError
from steadytune.experiment.records import Cause, Retention, Status
from steadytune.experiment.values import Opaque
from steadytune.results.grid import ResultGrid, load
from steadytune.storage.run import Run


def grid_of(path, *curves, save=False, **settings):
    writer = RunBuilder(path, **{"metric": "score", "mode": "max"} | settings)
    for number, curve in enumerate(curves):
        writer.trial(curve, {"n": number}, save)
    return load(path)


def best(grid, **arguments):
    return grid.get_best_result(**arguments).config["n"]


@pytest.fixture
def reads(monkeypatch):
    """Gains an item each time that the journal is read for histories."""
    calls = []
    histories = Run.histories

    def counted_histories(run, **options):
        calls.append(options)
        return histories(run, **options)

    monkeypatch.setattr(Run, "histories", counted_histories)
    return calls


def test_best_checkpoint_may_be_in_the_middle_of_a_trial_that_is_not_best(tmp_path):
    curves = [0.5, 0.9, 0.6], [0.7, 0.7, 0.7]
    grid = grid_of(tmp_path, *curves, save=True, retention=Retention(num_to_keep=1))
    assert (best(grid), best(grid, scope="all")) == (1, 0)
    assert grid.get_best_result(scope="all").metrics["score"] == 0.6
    checkpoint = grid.get_best_checkpoint()
    assert checkpoint.path == f"{grid[0].path}/checkpoint_000001"
    assert Path(checkpoint.to_directory(tmp_path / "copy"), "step").read_text() == "2"
    assert grid[0].get_best_checkpoint() == checkpoint
    assert grid.get_best_checkpoint(mode="min") == grid[0].checkpoint


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("scope", "winner"),
    [("last", 0), ("all", 1), ("avg", 2), ("last-5-avg", 3), ("last-10-avg", 4)],
)
def test_each_scope_picks_its_own_winner(tmp_path, scope, winner, sign):
    curves = [
        [0] * 14 + [9],
        [20] + [0] * 14,
        [19] * 5 + [0] * 10,
        [0] * 10 + [6] * 5,
        [0] * 5 + [8] * 5 + [1] * 5,
    ]
    grid = grid_of(tmp_path, *([sign * value for value in curve] for curve in curves))
    assert best(grid, scope=scope, mode="max" if sign > 0 else "min") == winner


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("scope", ["last", "all", "avg"])
def test_nan_ranks_worst_even_unfiltered(tmp_path, mode, scope):
    grid = grid_of(tmp_path, [nan], [0], [nan])
    assert best(grid, mode=mode, scope=scope, filter_nan_and_inf=False) == 1


def test_infinity_wins_only_unfiltered(tmp_path):
    grid = grid_of(tmp_path, [nan, 2.0, inf], [1.0])
    assert (best(grid), best(grid, filter_nan_and_inf=False)) == (1, 0)
    assert best(grid, scope="all") == 0


def test_only_nan_is_no_best(tmp_path):
    grid = grid_of(tmp_path, [nan], [nan], save=True)
    with pytest.raises(RuntimeError, match="filter_nan_and_inf=False"):
        grid.get_best_result()
    with pytest.raises(RuntimeError, match="NaN"):
        grid.get_best_checkpoint()
    assert best(grid, filter_nan_and_inf=False) == 0


def test_errored_trials_compete_and_ties_go_to_the_earlier(tmp_path):
    writer = RunBuilder(tmp_path, metric="a/b", mode="min")
    writer.trial([{"a": {"b": 2}}])
    writer.trial([{"a": {"b": 1}}], error=ValueError("late"))
    writer.trial([{"a": {"b": 1}}])
    grid = load(tmp_path)
    assert grid.get_best_result() is grid[1]
    assert (grid.num_errors, grid.num_terminated) == (1, 2)
    assert [error.summary for error in grid.errors] == ["ValueError: late"]


def test_last_scope_uses_the_newest_result_that_has_the_metric(tmp_path):
    assert best(grid_of(tmp_path, [0.5], [0.1, 0.9, {"test": 1}], [1.0, 0.2, {"test": 1}])) == 1


def test_histories_are_read_only_when_needed_and_once(tmp_path, reads):
    grid = grid_of(tmp_path, [1, 2], [3, 4], [], save=True)
    grid.get_best_result()
    grid.get_best_checkpoint()
    grid.get_dataframe()
    repr(list(grid))
    assert not reads
    grid.get_best_result(scope="avg")
    assert [len(result.metrics_dataframe) for result in grid] == [2, 2, 0]
    assert len(reads) == 1


def test_grid_of_a_running_experiment_stays_as_it_was_loaded(tmp_path):
    writer = RunBuilder(tmp_path)
    trial = writer.start(writer.create())
    for score in (1, 2):
        writer.report(trial, {"score": score})
    grid = load(tmp_path)
    writer.report(trial, {"score": 3})
    assert (grid[0].status, list(grid[0].metrics_dataframe["score"])) == ("RUNNING", [1, 2])


def test_history_of_a_moved_experiment_is_an_error_and_not_empty(tmp_path):
    grid = grid_of(tmp_path / "old", [1, 2])
    (tmp_path / "old").rename(tmp_path / "new")
    with pytest.raises(StorageError, match="no longer at"):
        _ = grid[0].metrics_dataframe
    assert len(load(tmp_path / "new")[0].metrics_dataframe) == 2


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"mode": "max"}, ValueError, "no metric"),
        ({"metric": "score"}, ValueError, 'mode="min" or mode="max"'),
        ({"metric": "score", "mode": "best"}, ValueError, "not 'best'"),
        ({"metric": ["score"], "mode": "max"}, ValueError, "must be a name"),
        ({"metric": "score", "mode": "max", "scope": "first"}, ValueError, "last-5-avg"),
        ({"metric": "scor", "mode": "max"}, RuntimeError, "Did you mean 'score'"),
        ({"metric": "xyz", "mode": "max"}, RuntimeError, "are: 'score', 'note'"),
        ({"metric": "note", "mode": "max"}, RuntimeError, "as an int or a float"),
    ],
)
def test_bad_ranking_arguments_name_the_fix(tmp_path, arguments, kind, message):
    grid = grid_of(tmp_path, [1], [{"note": "text"}], metric=None, mode=None)
    with pytest.raises(kind, match=message):
        grid.get_best_result(**arguments)


def test_no_best_points_to_the_errors_when_trials_failed(tmp_path):
    writer = RunBuilder(tmp_path, metric="score", mode="max")
    writer.trial([], error=ValueError())
    assert load(tmp_path).get_best_result().status == "ERROR"  # an only trial needs no score
    writer.trial([], error=ValueError())
    with pytest.raises(RuntimeError, match="2 of 2 trials failed"):
        load(tmp_path).get_best_result()
    with pytest.raises(RuntimeError, match="The run has no checkpoint"):
        load(tmp_path).get_best_checkpoint()


def test_dataframe_has_each_reporting_trials_last_or_best_row(tmp_path):
    grid = grid_of(tmp_path, [nan, 0.9, 0.1, 0.6], [], [{"other": 1}, {"other": 2}])
    last = grid.get_dataframe()
    assert list(last["training_iteration"]) == [4, 2]
    assert list(last["config/n"]) == [0, 2]
    assert list(last["logdir"]) == list(last["trial_id"]) == ["r1_00000", "r1_00002"]
    assert list(grid.get_dataframe("score", "min")["training_iteration"]) == [3, 2]
    assert list(grid.get_dataframe("score")["training_iteration"]) == [2, 2]
    with pytest.raises(ValueError, match="needs filter_mode"):
        grid.get_dataframe("other")
    with pytest.raises(RuntimeError, match="Did you mean 'score'"):
        grid.get_dataframe("scores", "max")


def test_grid_is_a_sequence_in_creation_order_without_replaced_trials(tmp_path):
    writer = RunBuilder(tmp_path)
    replaced = writer.trial([], {"n": 0}, error=ValueError())
    first, second, _ = (writer.create({"n": n}) for n in (1, 2, 3))
    writer.end(writer.start(second))
    writer.end(writer.start(first))
    writer.end(replaced, Status.ERROR, Cause.REPLACED, "restarted")
    grid = load(tmp_path)
    assert [result.config["n"] for result in grid] == [1, 2, 3]
    assert (len(grid), grid.num_errors, grid.errors) == (3, 0, [])
    assert grid[1:] == [grid[1], grid[-1]]
    assert repr(grid) == f"ResultGrid(1 PENDING, 2 TERMINATED, path={str(tmp_path)!r})"
    with pytest.raises(IndexError, match="the run has 3"):
        grid[3]


def test_load_opens_the_newest_run_or_the_one_asked_for(tmp_path):
    RunBuilder(tmp_path).trial([1])
    RunBuilder(tmp_path, 2).trial([2])
    assert [load(tmp_path, run=run)[0].metrics["score"] for run in (None, 1, 2)] == [2, 1, 2]
    with pytest.raises(ValueError, match="Its runs are: 1, 2"):
        load(tmp_path, run=3)


@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps])
def test_drivers_grid_keeps_real_objects_through_a_pickle(tmp_path, dumps):
    writer = RunBuilder(tmp_path / "run", metric="score", mode="max")
    writer.trial([1, 2], {"act": lambda x: x + 1})
    writer.trial([0, 0])
    assert isinstance(load(tmp_path / "run")[0].config["act"], Opaque)
    grid = ResultGrid(writer.run, writer.state, writer.objects.decode)
    assert grid[0].config["act"](1) == 2
    pickles = dumps(grid), dumps(grid[0])
    shutil.rmtree(tmp_path / "run")
    grid, result = map(pickle.loads, pickles)
    assert grid.get_best_result(scope="avg").config["act"](1) == result.config["act"](1) == 2


def test_reading_results_imports_nothing_heavy(tmp_path):
    grid_of(tmp_path, [1, 2], [3, 4], save=True)
    script = (
        "import sys; from steadytune.results.grid import load; grid = load(sys.argv[1]);"
        "repr(grid.get_best_result(scope='avg')); grid.get_best_checkpoint();"
        "assert not {'pandas', 'numpy', 'rich', 'cloudpickle'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
