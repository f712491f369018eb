"""Programs and pickles of earlier releases find every name. See fixtures/make_pickles.py."""

import importlib.util
import pickle
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import steadytune as tune

FIXTURES = Path(__file__).parents[1] / "fixtures"
PICKLES = FIXTURES / "pickles"


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(FIXTURES)
    return lambda name: pickle.loads((PICKLES / f"{name}.pkl").read_bytes())


def lines(file):
    return set(file.read_text().split())


@pytest.mark.parametrize("listing", ["public-names.txt", "pickled-names.txt"])
def test_each_released_name_is_found(listing):
    names = lines(PICKLES / listing)
    assert len(names) > 50
    for name in names:
        assert pkgutil.resolve_name(name) is not None


def has_its_file(module):
    """`find_spec` would import the package above, and an integration's needs its framework."""
    path = Path(tune.__file__).parents[1].joinpath(*module.split("."))
    return path.with_suffix(".py").is_file() or (path / "__init__.py").is_file()


def test_each_released_module_is_found():
    moved = [module for module in lines(PICKLES / "modules.txt") if not has_its_file(module)]
    missing = [module for module in moved if not importlib.util.find_spec(module)]
    assert missing == []


def test_every_name_that_a_pickle_could_hold_today_is_kept_for_later_releases(tmp_path):
    subprocess.run([sys.executable, FIXTURES / "make_pickles.py", tmp_path], check=True)
    for listing in ("pickled-names.txt", "public-names.txt", "modules.txt"):
        unlisted = lines(tmp_path / listing) - lines(PICKLES / listing)
        assert not unlisted, "Run fixtures/make_pickles.py to promise these names."


def test_each_pickled_domain_is_drawn_from(load, fit):
    results = fit(lambda config: {"loss": 0}, load("domains"), num_samples=2)
    first, second = (result.config for result in results)
    assert first["x"] != second["x"]
    assert first["derived"] == 2 * first["x"]
    assert first["quniform"] in (0, 2, 4)
    assert first["qrandint"] in (0, 2, 4, 6, 8)
    assert first["choice"] in ("a", "b")
    assert 1 <= first["loguniform"] <= 9


def test_pickled_searchers_go_on_suggesting(load):
    for searcher in load("searchers").values():
        assert searcher.suggest("second")["x"] in range(4, 10)
        searcher.on_trial_complete("second", {"loss": 1})


def test_a_pickled_trainable_runs_with_pickled_settings(load, fit):
    settings = load("settings")
    results = fit(
        load("trainable"),
        {"x": 1},
        backend=settings["local"],
        progress_reporter=settings["reporter"],
    )
    assert results[0].metrics["loss"] == 11
    assert isinstance(settings["ray"], tune.RayBackend)
    assert isinstance(settings["notebook"], tune.JupyterNotebookReporter)


@pytest.mark.parametrize("store", ["folder", "bucket"])
def test_pickled_results_answer_without_their_run(load, store):
    results = load("results")[store]
    assert results.get_best_result().config["x"] == 1
    assert results[1].metrics_dataframe["loss"].tolist() == [2]
    assert isinstance(results[2].error, KeyError)


def test_pickled_checkpoints_and_trials_know_what_they_were(load):
    checkpoints = load("checkpoints")
    assert checkpoints["s3"].path == "s3://bucket/trial/checkpoint_000000"
    assert checkpoints["folder"].path.endswith("/checkpoint_000000")
    assert checkpoints["filesystem"].path.startswith("bucket/run/")
    assert sorted(trial.last_result["loss"] for trial in load("trials")) == [1, 2]
