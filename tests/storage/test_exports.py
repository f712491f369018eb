import csv
import json
import math
from pathlib import Path

import numpy as np

import steadytune as tune


def lines(result):
    return [json.loads(line) for line in Path(result.path, "result.json").read_text().splitlines()]


def rows(result):
    with open(Path(result.path, "progress.csv"), newline="") as file:
        return list(csv.DictReader(file))


def test_each_trial_gets_rays_files(fit):
    def train(config):
        tune.report({"loss": 0.5, "val": {"acc": math.nan}, "v": np.arange(2), "say": 'a,"b"\nc'})
        tune.report({"loss": 0.25})

    (result,) = fit(train, {"size": (1, 2), "kind": dict, "by": {(1, 2): 3}})
    config = {"size": [1, 2], "kind": "builtins.dict", "by": {"(1, 2)": 3}}
    assert json.loads(Path(result.path, "params.json").read_text()) == config
    first, second = lines(result)
    assert (first["config"], first["v"], second["training_iteration"]) == (config, [0, 1], 2)
    assert math.isnan(first["val"]["acc"])
    assert "experiment_tag" not in second
    table = rows(result)
    assert [(row["loss"], row["val/acc"]) for row in table] == [("0.5", "nan"), ("0.25", "")]
    assert table[0]["say"] == 'a,"b"\nc'
    assert not any(column.startswith("config") for column in table[0])


def test_a_metric_that_appears_late_still_gets_a_column(fit):
    class Flush(tune.Callback):
        def on_trial_result(self, trial, **info):
            assert trial.metric_analysis  # which writes the files

    def train(config):
        tune.report({"loss": 1})
        tune.report({"loss": 2, "late": 7})

    (result,) = fit(train, callbacks=[Flush()])
    assert [row["late"] for row in rows(result)] == ["", "7"]


def test_error_txt_has_the_traceback(fit):
    def train(config):
        raise KeyError("nope")

    (result,) = fit(train)
    assert 'raise KeyError("nope")' in Path(result.path, "error.txt").read_text()
