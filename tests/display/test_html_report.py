"""What the report holds. test_html_report_browser.py checks what a browser makes of it."""

import json
import math
import pickle
import random
import re
import sys
from importlib import metadata

import pytest
from journals import RunBuilder

import steadytune as tune
from steadytune.display.report import write_report
from steadytune.display.report.content import content_of
from steadytune.display.report.observers import MAX_POINTS, Curve
from steadytune.display.report.parameters import axis
from steadytune.experiment import records as r
from steadytune.experiment.records import Cause, Status

MARKUP = "</script><b>bold</b>"


@pytest.fixture
def writer(tmp_path):
    return RunBuilder(tmp_path / "exp", metric="score", mode="max")


def content(writer, metric=None, mode=None):
    return content_of(writer.run, metric, mode)


def scores(page):
    return [row[3] for row in page["table"]["rows"]]


def test_best_trial_is_the_one_that_the_result_grid_picks(writer, tmp_path):
    for x, series in enumerate([[9, 1], [math.nan], [2, 3], [math.inf], [3], [-math.inf], []]):
        writer.trial(series, {"x": x})
    page = content(writer)
    assert tune.load(tmp_path / "exp").get_best_result().config == {"x": 2}
    assert page["header"]["best"] == {"row": 2, "score": "3", "config": [("x", "2")]}
    assert scores(page) == [1, "nan", 3, "inf", 3, "-inf", None]
    assert "leave out 4 trials" in page["header"]["notice"]
    assert [dot[2] for dot in page["plots"]["progress"]["dots"]] == [3, 3, 1]
    assert content(writer, mode="min")["header"]["best"]["row"] == 0


def test_best_score_over_time_follows_the_order_of_results(writer):
    trials = [writer.start(writer.create()) for _ in range(3)]
    for writer.elapsed, index, score in [(1, 2, 5), (2, 1, 4), (3, 0, 6)]:
        writer.report(trials[index], {"score": score})
    assert content(writer)["plots"]["progress"]["records"] == [(2, 1, 5), (0, 3, 6)]


def test_results_that_a_retry_withdrew_leave_the_score_and_the_curve(writer):
    trial = writer.start(writer.create())
    writer.report(trial, {"val": {"loss": 3}})
    writer.report(trial, {"score": 0}, save=True)
    writer.report(trial, {"val": {"loss": 1}})
    writer.fail(trial, ValueError("boom"), retry=True)
    page = content(writer, "val/loss", "min")
    assert scores(page) == [3]
    assert page["plots"]["curves"]["lines"] == [{"row": 0, "x": [1], "y": [3]}]


@pytest.mark.parametrize("length", [1, 200, 201, 202, 400, 401, 403, 5001])
def test_a_long_curve_keeps_its_ends_and_even_spacing(length):
    curve = Curve()
    for position in range(1, length + 1):
        curve.add(position, 0.0)
    positions = [position for position, _ in curve.points]
    assert min(length, MAX_POINTS // 2) <= len(positions) <= MAX_POINTS
    assert positions == [*range(1, length, curve.stride), length]


def test_timeline_has_failures_and_resumes(writer, tmp_path):
    trial = writer.start(writer.create())
    writer.elapsed = 2
    writer.fail(trial, ValueError("boom"), retry=True)
    writer.start(trial)
    writer.elapsed = 5
    writer.end(trial, Status.PAUSED, Cause.INTERRUPTED, "interrupted: SIGTERM")
    resumed = RunBuilder(tmp_path / "exp")
    resumed.start(trial)
    resumed.elapsed = 6
    resumed.report(trial, {"score": 1})
    timeline = content(resumed)["plots"]["timeline"]
    assert timeline["resumes"] == [5]
    assert [(b["start"], b["end"], b["outcome"], b["text"][1]) for b in timeline["bars"]] == [
        (0, 2, "failed", "ValueError: boom"),
        (2, 5, "interrupted", "interrupted: SIGTERM"),
        (5, 6, "running", ""),
    ]


def test_lineage_marks_the_clones_that_led_to_the_best_trial(writer):
    a, b, c = (writer.start(writer.create({"lr": lr})) for lr in (1, 2, 3))
    # `b` gives its checkpoint to `c` before it takes `a`'s, so `a` is no ancestor of `c`.
    for writer.elapsed, donor, heir in [(1, b, c), (2, a, b)]:
        writer.report(donor, {"score": 1}, save=True)
        key = writer.state.trials[donor].latest_checkpoint.key
        writer.write(r.Cloned(heir, donor, key, {"lr": 7}, {"lr": [2, 7]}))
    writer.report(c, {"score": 9})
    page = content(writer)
    links = page["plots"]["lineage"]["links"]
    assert [(each["from"], each["to"], each["best"]) for each in links] == [
        ((1, 1), (1, 2), True),
        ((2, 0), (2, 1), False),
    ]
    assert [row[7] for row in page["table"]["rows"]] == [1, 7, 7]


@pytest.mark.parametrize(("count", "is_few"), [(30, True), (120, False)])
def test_importance_finds_the_parameter_that_matters(writer, count, is_few):
    draw = random.Random(0)
    for _ in range(count):
        config = {"noise": draw.random(), "x": draw.random(), "kind": draw.choice(["a", None])}
        writer.trial(
            [config["x"]], config | ({"depth": draw.randrange(9)} if config["kind"] else {})
        )
    found = content(writer)["plots"]["importance"]
    assert found["bars"][0][0] == "x"
    # Optuna 4 leaves out the parameters that only some trials have.
    conditional = set() if metadata.version("optuna").startswith("4.") else {"depth"}
    assert {name for name, _ in found["bars"]} == {"noise", "x", "kind"} | conditional
    assert bool(found["caution"]) is is_few


def test_an_axis_has_a_place_for_every_kind_of_value():
    found = axis("lr", [None, "auto", *(10.0**power for power in range(-8, 1))])
    assert found["at"] == sorted(set(found["at"]))
    assert [label for _, label in found["ticks"]] == [
        *("not set", "auto"),
        *("1e-08", "1e-06", "0.0001", "0.01", "1"),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metric": "scroe"}, "No trial has reported a number for 'scroe'. Did you mean 'score'?"),
        ({"metric": "note"}, "Report it as an int or a float."),
        ({"mode": "up"}, 'mode must be "min" or "max", not \'up\'.'),
        ({"mode": "min"}, "There is no metric to rank by."),
        ({"metric": "score"}, "Is a lower or a higher 'score' better?"),
    ],
)
def test_a_bad_metric_or_mode_is_refused_in_one_line(tmp_path, arguments, message):
    writer = RunBuilder(tmp_path / "exp")
    writer.trial([{"score": 1, "note": "hi"}])
    with pytest.raises(ValueError, match=re.escape(message)) as caught:
        write_report(writer.run, tmp_path / "page.html", **arguments)
    assert "\n" not in str(caught.value)
    assert not (tmp_path / "page.html").exists()


def test_missing_plotly_names_the_extra(writer, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "plotly.offline", None)
    with pytest.raises(ImportError, match=r"needs plotly.*\[report\]"):
        write_report(writer.run, tmp_path / "page.html")


def test_page_embeds_any_value_and_unpickles_none(writer, tmp_path, monkeypatch):
    writer.trial([1], {"text": MARKUP, "model": random.Random, "huge": 10**5000, "odd": "\ud800"})
    for name in ("load", "loads"):
        monkeypatch.setattr(pickle, name, lambda *_: pytest.fail("unpickled"))
    write_report(writer.run, tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text(encoding="utf-8")
    data = json.loads(re.search('type="application/json">(.*?)</script>', text)[1])
    assert data["table"]["rows"][0][7:-1] == [
        MARKUP,
        "random.Random",
        "<a huge integer>",
        r"\ud800",
    ]


def test_notebook_shows_the_best_few_trials_as_text(writer, tmp_path):
    for score in [math.nan, math.inf, *range(11)]:
        writer.trial([{"score": score, MARKUP: MARKUP}], {MARKUP: MARKUP}, name=f"t{score}")
    writer.trial([99], error=ValueError(MARKUP), name=MARKUP)
    html = tune.load(tmp_path / "exp")._repr_html_()
    assert set(re.findall(r"<(\w+)", html)) == {"div", "p", "b", "code", "table", "tr", "th", "td"}
    assert "<b>bold" not in html
    assert "ValueError: &lt;/script&gt;" in html
    assert re.findall(r">t(\w+)</td>", html) == [str(score) for score in range(10, 1, -1)]
    assert "13 TERMINATED, 1 ERROR" in html
    assert "Highest score first. Showing 10 of 14 trials." in html


def test_notebook_shows_a_run_with_no_metric_or_no_trials(tmp_path):
    writer = RunBuilder(tmp_path)
    assert "no trials" in tune.load(tmp_path)._repr_html_()
    writer.trial([{"loss": 0.25}])
    writer.create({"huge": [10**5000]})
    assert ">0.25</td>" in tune.load(tmp_path)._repr_html_()
