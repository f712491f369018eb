"""The best trial, as `ResultGrid`, the summary, the command and the report tell of it."""

import ast
import csv
import json
from math import inf, isnan, nan
from pathlib import Path

import numpy as np
import pytest
from journals import RunBuilder

import steadytune as tune
from steadytune.cli.best import best
from steadytune.cli.show import show
from steadytune.cli.status import status
from steadytune.display import summary
from steadytune.display.report.content import content_of
from steadytune.display.text import brief
from steadytune.experiment import records as r
from steadytune.experiment.records import Cause, Status

GOAL = {"metric": "score", "mode": "max"}


@pytest.fixture
def told(capsys):
    """What each place says of a run."""

    def tell(writer):
        texts = {}
        best(writer.run, metric=None, mode=None, as_json=False)
        texts["best"] = capsys.readouterr().out
        status(writer.run, interval=None, all_trials=False, as_json=False)
        texts["status"] = capsys.readouterr().out
        lines = summary.closing(writer.run, writer.state, 0)
        texts["summary"] = "\n".join(line.text for line in lines)
        texts["report"] = json.dumps(content_of(writer.run, None, None)["changes"]["header"])
        return texts

    return tell


def repeat(writer, kind, *scores, replaces=None):
    """Trials of one config, as a `Repeater` makes them. An exception fails one after a 9."""
    for place, score in enumerate(scores):
        trial = f"t{len(writer.state.trials)}"
        origin = {"repeat": True} if place else {}
        writer.write(r.Created(trial, trial, trial, {"kind": kind}, {}, origin, replaces=replaces))
        has_failed = isinstance(score, Exception)
        writer.report(writer.start(trial), {"score": 9 if has_failed else score})
        if has_failed:
            writer.fail(trial, score)
        else:
            writer.end(trial)


def test_a_best_trial_that_failed_is_named_as_such_everywhere(tmp_path, told, caplog):
    writer = RunBuilder(tmp_path, **GOAL)
    writer.trial([1, 2])
    writer.trial([3], error=MemoryError("no \x1b[2Jroom"))
    grid = tune.load(tmp_path)
    assert grid.get_best_result() is grid.get_best_result(scope="all") is grid[1]
    assert tune.ExperimentAnalysis(grid).best_trial.status == "ERROR"
    (message,) = caplog.messages
    for text in (message, *told(writer).values()):
        assert "train_r1_00001, failed after iteration 1" in text
        assert "\x1b" not in text


def test_an_unfinished_best_warns_only_if_others_ran_further(tmp_path, caplog):
    writer = RunBuilder(tmp_path, **GOAL)
    trial = writer.start(writer.create())
    writer.report(trial, {"score": 5})
    writer.trial([1])
    tune.load(tmp_path).get_best_result()
    assert not caplog.messages
    writer.trial([1, 2, 3])
    tune.load(tmp_path).get_best_result()
    (message,) = caplog.messages
    assert "unfinished: it has reached iteration 1, and finished trials ran for up to 3" in message


def test_repeats_rank_by_their_mean_everywhere(tmp_path, told, caplog):
    writer = RunBuilder(tmp_path, repeats=3, **GOAL)
    repeat(writer, "lucky", 0, 8, 1)
    repeat(writer, "solid", 4, 6, 5)
    repeat(writer, "broken", 1, ValueError(), 1)
    result = tune.load(tmp_path).get_best_result()
    assert (result.config["kind"], result.metrics["score"]) == ("solid", 6)
    (message,) = caplog.messages
    assert "not told apart from that of t1 (mean 3)" in message
    texts = told(writer)
    assert all("the mean of 3 repeats" in text for text in texts.values())
    assert all("'solid'" in texts[place] for place in ("best", "summary", "report"))
    assert "score=5.0 (max)" in texts["best"]


def test_a_mean_of_too_few_repeats_warns_until_they_are_restarted(tmp_path, caplog):
    writer = RunBuilder(tmp_path, repeats=2, **GOAL)
    repeat(writer, "lucky", 8, ValueError())
    repeat(writer, "solid", 5, 5)
    assert tune.load(tmp_path).get_best_result().config["kind"] == "lucky"
    writer.end("t1", Status.ERROR, Cause.REPLACED, "restarted")
    repeat(writer, "lucky", 0, replaces="t1")
    assert tune.load(tmp_path).get_best_result().config["kind"] == "solid"
    too_few, too_close = caplog.messages
    assert "the mean of 1 of 2 repeats" in too_few
    assert "not told apart" in too_close


def test_several_objectives_are_remembered_with_their_modes(tmp_path, told):
    writer = RunBuilder(tmp_path, objectives={"accuracy": "max", "latency": "min"})
    for x in (1, 2):
        writer.trial([{"accuracy": x, "latency": 10 * x}], {"x": x})
    texts = told(writer)
    for place in ("best", "status", "summary"):
        assert "accuracy=2" in texts[place]
        assert "latency=10" in texts[place]
    assert "'accuracy' and 'latency'" in texts["report"]
    grid = tune.load(tmp_path)
    assert [each.name for each in grid.to_optuna().directions] == ["MAXIMIZE", "MINIMIZE"]
    assert grid.get_best_result("latency").config == {"x": 1}
    with pytest.raises(ValueError, match="several objectives, 'accuracy' and 'latency'"):
        grid.get_best_result()


def test_an_objective_keeps_its_mode_beside_the_runs_metric(tmp_path):
    writer = RunBuilder(tmp_path, objectives={"score": "max", "latency": "min"}, **GOAL)
    for x in (1, 2):
        writer.trial([{"score": x, "latency": x}], {"x": x})
    assert tune.ExperimentAnalysis(tmp_path).get_best_config("latency") == {"x": 1}


@pytest.mark.parametrize("scope", ["avg", "last-5-avg", "last-10-avg"])
def test_a_mean_leaves_nan_out_but_a_diverged_trial_cannot_win(tmp_path, caplog, scope):
    writer = RunBuilder(tmp_path, **GOAL)
    writer.trial([1, 1, 1])
    writer.trial([nan, 5, -inf, 5])
    assert tune.load(tmp_path).get_best_result(scope=scope).trial_id == "r1_00001"
    assert not caplog.messages
    writer.trial([9, 9, nan])
    assert tune.load(tmp_path).get_best_result(scope=scope).trial_id == "r1_00001"
    (message,) = caplog.messages
    assert "leaves out train_r1_00002, whose last 'score' is NaN" in message


def test_metric_analysis_leaves_nan_out_of_its_means(tmp_path):
    RunBuilder(tmp_path).trial([{"a": a, "b": nan} for a in (nan, 10, 1, 1, nan, 1, 1)])
    analysis = tune.ExperimentAnalysis(tmp_path).trials[0].metric_analysis
    assert [analysis["a"][name] for name in ("avg", "last-5-avg", "min", "max")] == [2.8, 1, 1, 10]
    assert isnan(analysis["b"]["avg"])


AWKWARD = {
    "sizes": list(range(300)),
    "prompt": "a  b\n\t[bold]\x1b[31m" + "c" * 500,
    "seed": 2**300,
    "precise": 0.1 + 0.2,
    "deep": [{"b": [[[[[[[(1,)]]]]]]], "a": 2}],
    "empty": {},
    "weights": {0: 1.0, "0": 2.0},
}


def test_a_config_can_be_copied_from_best_show_the_summary_and_the_report(tmp_path, told, capsys):
    writer = RunBuilder(tmp_path, **GOAL)
    clashing = {"a/b": 1, "a": {"b": 2}, "array": np.arange(2000) / 3}
    writer.trial([0.123456789012], AWKWARD | clashing)
    texts = told(writer)
    show(writer.run, "0", as_json=False)
    shown = capsys.readouterr().out
    for text in (texts["best"], shown):
        lines = [line.removeprefix("config/") for line in text.splitlines() if "config/" in line]
        pairs = (line.split(maxsplit=1) for line in lines)
        copied = {name: ast.literal_eval(value) for name, value in pairs}
        assert copied == AWKWARD | {"'a/b'": 1, "a/b": 2, "array": clashing["array"].tolist()}
        assert "0.123456789012" in text
    in_report = dict(json.loads(texts["report"])["best"]["config"])
    for name, value in AWKWARD.items():
        assert f"= {value!r}\n" in f"{texts['summary']}\n"
        assert in_report[name] == repr(value)
    assert "... (cut: `steadytune best` prints it whole)" in texts["summary"]


def test_a_tables_cell_keeps_spaces_and_shows_that_it_was_cut():
    assert [brief(text) for text in ("a  b", "a\nb", "a" * 50)] == [
        "a  b",
        r"a\nb",
        "a" * 37 + "...",
    ]


def test_progress_csv_holds_no_formula_and_cuts_no_array(fit, caplog):
    texts = ["=1+1", "+1", "-a", "@a", "\tb", "\rb", " =1"]

    class Flush(tune.Callback):
        def on_trial_result(self, trial, **info):
            assert trial.metric_analysis  # so that later rows are appended under the header

    def train(config):
        for text in texts:
            tune.report({"=name": text, "path": Path("=p"), "n": -1.5, "all": np.arange(2000)})

    (result,) = fit(train, callbacks=[Flush()])
    with Path(result.path, "progress.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["'=name"] for row in rows] == [f"'{text}" for text in texts]
    assert {(row["path"], row["n"]) for row in rows} == {("'=p", "-1.5")}
    assert json.loads(rows[-1]["all"]) == list(range(2000))
    assert result.metrics_dataframe["=name"].tolist() == texts
    assert not caplog.messages
