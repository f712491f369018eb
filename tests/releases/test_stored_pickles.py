"""What an earlier release pickled still loads and works. See fixtures/make_killed_searches.py."""

import importlib
import pickle
import shutil
from pathlib import Path

import pytest
from support import history

import steadytune as tune
from steadytune.cli import main
from steadytune.storage.journal.format import FORMAT

FIXTURES = Path(__file__).parents[1] / "fixtures"
SEARCHES = sorted(path.name for path in (FIXTURES / "killed-1").iterdir() if path.is_dir())


@pytest.fixture(params=range(1, FORMAT + 1), ids="format {}".format)
def killed(request):
    return FIXTURES / f"killed-{request.param}"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(FIXTURES)
    return importlib.import_module("make_killed_searches")


@pytest.fixture
def restore(script, killed, tmp_path):
    def fit(name):
        path = shutil.copytree(killed / name, tmp_path / name)
        return tune.Tuner.restore(path, script.train, backend=tune.LocalBackend(num_cpus=1)).fit()

    return fit


@pytest.mark.parametrize("name", SEARCHES)
def test_a_killed_search_of_each_kind_is_whole_and_is_restored(
    script, killed, restore, caplog, name
):
    with pytest.raises(SystemExit) as verdict:
        main(["verify", str(killed / name)])
    assert not verdict.value.code
    before = [history(each, "loss") for each in tune.load(killed / name)]
    results = restore(name)
    assert (results.num_terminated, caplog.messages) == (script.TRIALS, [])
    assert max(each.metrics["step"] for each in results) == script.STEPS
    assert len(before[1]) == 1
    for earlier, result in zip(before, results, strict=False):
        assert history(result, "loss")[: len(earlier)] == earlier


def test_each_restored_domain_is_drawn_from(restore):
    config = restore("random-asha")[-1].config
    assert 0 < config["x"] < 1 and config["derived"] == 2 * config["x"]
    assert [type(each) for each in config["ints"]] == [int] * 3
    assert [type(each) for each in (*config["floats"], *config["normal"])] == [float] * 5
    assert config["nested"]["choice"] in ("a", "b") and config["grid"] == 5


def test_restored_plug_ins_go_on_from_their_snapshots(restore):
    results = restore("own")
    assert [each.config["x"] for each in results] == [1, 2, 3, 4]
    assert results[-1].metrics["checkpoints_seen"] == 11


def test_results_that_a_user_pickled_still_answer(killed):
    results, first, checkpoint = pickle.loads((killed / "results.pkl").read_bytes())
    assert results.get_best_result().trial_id == first.trial_id
    assert results.get_dataframe()["step"].tolist()[:2] == [3, 1]
    assert (first.config, first.metrics["step"]) == ({"x": 1}, 3)
    assert [metrics["step"] for _, metrics in first.best_checkpoints] == [1, 2, 3]
    assert checkpoint.path == first.checkpoint.path


def test_each_public_name_is_found_where_a_pickle_looks_for_it(killed):
    for place, pickled in pickle.loads((killed / "public-names.pkl").read_bytes()).items():
        module, _, name = place.partition(":")
        assert pickled is getattr(importlib.import_module(module), name)
