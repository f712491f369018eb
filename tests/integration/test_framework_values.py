"""What the frameworks report is numbers, and they keep to a trial's CPUs."""

import os

import pytest
from killing import run

from steadytune.worker.thread_limits import limit_joblib

FOLDS = """
import lightgbm as lgb
import numpy as np
import xgboost as xgb
from steadytune.integration import lightgbm, xgboost

X = np.random.default_rng(0).normal(size=(80, 3))

def unpacked(metrics):
    mean, deviation = metrics["loss"]
    return {"loss": metrics["loss"], "first": metrics["loss"][0], "upper": mean + deviation}

def train(config):
    if config["kind"] == "lightgbm":
        report = lightgbm.TuneReportCheckpointCallback(checkpoint_at_end=False)
        table = lgb.cv({"verbose": -1, "min_data_in_leaf": 5}, lgb.Dataset(X, X[:, 0]), 2,
                       stratified=False, callbacks=[report])
    else:
        chosen = {"metrics": {"loss": "test-rmse"}, "results_postprocessing_fn": unpacked}
        settings = chosen if config["kind"] == "chosen" else {}
        report = xgboost.TuneReportCheckpointCallback(checkpoint_at_end=False, **settings)
        table = xgb.cv({}, xgb.DMatrix(X, X[:, 0]), 2, as_pandas=False, callbacks=[report])
    last = {name: float(values[-1]) for name, values in table.items()}
    (HERE / config["kind"]).write_text(json.dumps(last))

results = search(train, {"kind": tune.grid_search(["xgboost", "chosen", "lightgbm"])})
assert not results.errors, results.errors
plain, chosen, light = (result.metrics for result in results)
table = json.loads(Path("xgboost").read_text())
assert {name: plain[name] for name in table} == table
assert plain["test-rmse"] == chosen["loss"] == chosen["first"] == table["test-rmse-mean"]
assert type(chosen["loss"]) is float
assert chosen["upper"] == table["test-rmse-mean"] + table["test-rmse-std"]
assert light["valid-l2-mean"] == json.loads(Path("lightgbm").read_text())["valid l2-mean"]
"""

THREADS = """
os.environ.pop("LOKY_MAX_CPU_COUNT", None)
import lightgbm as lgb
import numpy as np

def train(config):
    X = np.random.default_rng(0).normal(size=(80, 3))
    model = lgb.LGBMRegressor(n_estimators=2, verbose=-1, **config["given"]).fit(X, X[:, 0])
    return {"threads": model.booster_.params["num_threads"]}

results = search(train, {"given": tune.grid_search([{}, {"n_jobs": -1}, {"n_jobs": 2}])})
assert [result.metrics["threads"] for result in results] == [1, 1, 2]
"""


@pytest.mark.heavy
def test_a_cross_validation_reports_the_numbers_of_its_own_table(tmp_path):
    run(tmp_path, FOLDS)


@pytest.mark.heavy
def test_lightgbms_estimators_keep_to_the_trials_cpus_unless_told_otherwise(tmp_path):
    run(tmp_path, THREADS)


@pytest.mark.parametrize(
    ("threads", "given", "expected"),
    [("3", None, "3"), ("4,2", None, "4"), ("3", "8", "8"), ("0", None, None), ("a", None, None)],
)
def test_joblibs_count_follows_openmps_unless_it_is_set(monkeypatch, threads, given, expected):
    environment = {"OMP_NUM_THREADS": threads} | ({"LOKY_MAX_CPU_COUNT": given} if given else {})
    monkeypatch.setattr(os, "environ", environment)
    limit_joblib()
    assert environment.get("LOKY_MAX_CPU_COUNT") == expected
