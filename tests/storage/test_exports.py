import csv
import json
import math
import os
from pathlib import Path

import numpy as np
import pytest
from support import history, wait_for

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


SPOILERS = {
    "overwritten": lambda path: path.write_text('{\n"mine": 1\n}\n'),
    "other json": lambda path: path.write_text("[1]\n"),
    "deleted": Path.unlink,
    "made a folder": lambda path: (path.unlink(), path.mkdir()),
}


def spoiling(spoil):
    def train(config):
        path = Path(tune.get_context().get_trial_dir(), "result.json")
        tune.report({"loss": 1})
        wait_for(lambda: path.exists() and path.read_text())
        tune.report({"loss": 2, "late": 7})  # so that progress.csv is made anew from result.json
        wait_for(lambda: "late" in path.read_text())
        spoil(path)

    return train


@pytest.mark.parametrize("spoil", SPOILERS.values(), ids=SPOILERS)
def test_a_spoilt_export_gets_one_warning_and_costs_no_result(fit, caplog, spoil):
    class Reads(tune.Callback):
        def on_trial_complete(self, trial, **info):
            trial.metric_analysis.get("loss")

    results = fit(spoiling(spoil), num_samples=2, callbacks=[Reads()])
    assert [(r.status, history(r, "loss")) for r in results] == [("TERMINATED", [1, 2])] * 2
    assert caplog.text.count("may be incomplete") == 1


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_an_export_that_finds_the_disk_full_stops_the_run(fit):
    def train(config):
        Path(tune.get_context().get_trial_dir(), "error.txt").symlink_to("/dev/full")
        wait_for(Path("../params.json").exists)
        raise ValueError

    with pytest.raises(tune.StorageError, match="is full"):
        fit(train)


def test_extreme_numbers_spoil_neither_the_files_nor_the_journal(fit, caplog):
    def train(config):
        for _ in range(2):
            tune.report({"n": 10**39, "time_this_iter_s": 1e308, "timesteps_this_iter": 2**63 - 1})
        tune.report({"timesteps_this_iter": 2**62})

    results = fit(train, callbacks=[tune.logger.TBXLoggerCallback()])
    [result] = tune.load(results.experiment_path)
    assert result.metrics["timesteps_total"] == 2**64 - 2 + 2**62
    assert [line.get("n") for line in lines(result)] == [10**39, 10**39, None]
    assert not caplog.messages


def test_a_trial_without_results_has_no_progress_csv(fit):
    [result] = fit(lambda config: None)
    assert lines(result) == []
    assert not Path(result.path, "progress.csv").exists()
