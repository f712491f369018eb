"""What the report holds. test_pages_browser.py checks what a browser makes of it."""

import json
import math
import pickle
import random
import re
from importlib import metadata
from itertools import accumulate

import pytest
from journals import RunBuilder
from support import report_with, state_of

import steadytune as tune
from steadytune.display.report import write_report
from steadytune.display.report.content import MAX_POINTS, content_of
from steadytune.display.report.header import changes_since, records_of
from steadytune.display.report.model import RunModel
from steadytune.display.report.parameters import both_ends
from steadytune.experiment.records import Cause, Status

MARKUP = "</script><b>bold</b>"


@pytest.fixture
def writer(tmp_path):
    return RunBuilder(tmp_path / "exp", metric="score", mode="max")


def content(writer, metric=None, mode=None):
    return content_of(writer.run, metric, mode)


def rows(page, kind="rows"):
    return sorted(page["changes"][kind], key=lambda row: row["key"])


def scores(page, metric="score"):
    return [row["metrics"].get(metric) for row in rows(page)]


def test_best_trial_is_the_one_that_the_result_grid_picks(writer, tmp_path):
    for x, series in enumerate([[9, 1], [math.nan], [2, 3], [math.inf], [3], [-math.inf], []]):
        writer.trial(series, {"x": x})
    page = content(writer)
    header = page["changes"]["header"]
    assert tune.load(tmp_path / "exp").get_best_result().config == {"x": 2}
    assert header["best"] == {"trial": 2, "score": 3, "config": [("x", "2")]}
    assert scores(page) == [1, "nan", 3, "inf", 3, "-inf", None]
    assert "leave out 4 trials" in header["notice"]
    assert content(writer, mode="min")["changes"]["header"]["best"]["trial"] == 0


def test_a_score_too_large_for_an_exact_float_is_still_a_number(writer):
    writer.trial([2**70])
    assert scores(content(writer)) == [2.0**70]
    assert scores(content(writer, "training_iteration", "max"), "training_iteration") == [1]


def test_best_score_over_time_follows_the_order_of_results(writer):
    trials = [writer.start(writer.create()) for _ in range(3)]
    for writer.elapsed, index, score in [(1, 2, 5), (2, 1, 4), (3, 0, 6)]:
        writer.report(trials[index], {"score": score})
    assert records_of(RunModel(writer.run)) == [(1, 5), (3, 6)]


def test_results_that_a_retry_withdrew_leave_the_score_and_the_curve(writer):
    trial = writer.start(writer.create())
    writer.report(trial, {"val": {"loss": 3}})
    writer.report(trial, {"score": 0}, save=True)
    writer.report(trial, {"val": {"loss": 1}})
    writer.fail(trial, ValueError("boom"), retry=True)
    page = content(writer, "val/loss", "min")
    assert scores(page, "val/loss") == [3]
    curve = page["trials"][0]["curves"]["val/loss"]
    assert (curve["iterations"], curve["values"]) == ([1], [3])
    assert ("results", "2") in page["changes"]["header"]["tiles"]


@pytest.mark.parametrize("length", [1, 200, 201, 400, 401, 1001])
def test_a_long_curve_keeps_its_ends_and_even_spacing(writer, length):
    writer.trial([0.5] * length)
    curve = content(writer)["trials"][0]["curves"]["score"]
    assert curve["iterations"] == [*range(1, length, math.ceil(length / MAX_POINTS)), length]
    assert curve["thinned"] is (length > MAX_POINTS)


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
    page = content(resumed)
    assert page["changes"]["header"]["resumes"] == [5]
    assert [(s["start"], s["end"], s["outcome"], s["reason"]) for s in rows(page, "spans")] == [
        (0, 2, "failed", "ValueError: boom"),
        (2, 5, "interrupted", "interrupted: SIGTERM"),
        (5, None, "running", ""),
    ]


def test_a_clone_inherits_only_the_results_that_led_to_its_weights(writer):
    a, b, c = (writer.start(writer.create({"lr": lr})) for lr in (1, 2, 3))
    for trial, score in ((a, 10), (b, 20), (c, 30)):
        writer.report(trial, {"score": score}, save=True)
    writer.clone(c, a, {"lr": 4})  # This is thrown away with c's next clone.
    writer.report(c, {"score": 31})
    writer.report(b, {"score": 21}, save=True)
    writer.report(b, {"score": 22})  # after the checkpoint that c takes
    writer.clone(c, b, {"lr": 5})
    writer.clone(b, a, {"lr": 6})  # after b gave its checkpoint, so a is no ancestor of c
    writer.report(c, {"score": 32})
    page = content(writer)
    held = page["trials"][2]
    assert held["curves"]["score"]["values"] == [20, 21, 32]
    assert held["own"]["score"]["values"] == [30, 31, 32]
    assert [era["params"]["lr"] for era in held["own"]["score"]["eras"]] == [3, 4, 5]
    assert held["detail"]["schedule"] == [
        {"first": 1, "last": 2, "trial": 1, "params": {"lr": 2}},
        {"first": 3, "last": 3, "trial": 2, "params": {"lr": 5}},
    ]
    assert held["detail"]["links"] == [1]
    assert [(link["donor"], link["trial"]) for link in rows(page, "links")] == [
        (0, 2),
        (1, 2),
        (0, 1),
    ]


@pytest.mark.parametrize("settings", [{}, {"constraints": ("score < 0.8",)}])
def test_a_model_that_follows_a_run_agrees_with_one_that_reads_it_anew(tmp_path, settings):
    writer = RunBuilder(tmp_path, metric="score", mode="max", **settings)
    model = RunModel(writer.run)
    draw = random.Random(0)
    trials = [writer.start(writer.create({"lr": lr})) for lr in range(4)]
    seen = {"rows": {}, "spans": {}, "links": {}}
    version = 0
    for writer.elapsed in range(120):
        trial, donor = draw.sample(trials, 2)
        if draw.random() < 0.1:
            writer.fail(trial, ValueError("boom"), retry=True)
            writer.start(trial)
        elif draw.random() < 0.1 and writer.state.trials[donor].checkpoints:
            writer.clone(trial, donor, {"lr": draw.random()})
        else:
            writer.report(trial, {"score": draw.random()}, save=draw.random() < 0.3)
        if writer.elapsed == 119:
            writer.close()
        model.refresh()
        changes = changes_since(model, model.epoch, version)
        version = changes["version"]
        for kind, held in seen.items():
            held |= {row["key"]: row | {"version": 1} for row in changes[kind]}
    anew = changes_since(RunModel(writer.run))
    assert seen == {kind: {row["key"]: row for row in anew[kind]} for kind in seen}
    assert changes["header"] == anew["header"]


def test_a_report_that_is_full_keeps_the_best_and_the_failed_trials(writer, monkeypatch):
    monkeypatch.setattr("steadytune.display.report.content.MAX_BYTES", 50_000)
    for score in range(200):
        writer.trial([score], error=ValueError("boom") if score == 7 else None)
    page = content(writer)
    assert len(rows(page)) == 200
    assert {7, *range(150, 200)} < page["trials"].keys() < set(range(200))


@pytest.mark.parametrize(("count", "is_few"), [(30, True), (120, False)])
def test_importance_finds_the_parameter_that_matters(writer, count, is_few):
    draw = random.Random(0)
    for _ in range(count):
        config = {"noise": draw.random(), "x": draw.random(), "kind": draw.choice(["a", None])}
        writer.trial(
            [config["x"]], config | ({"depth": draw.randrange(9)} if config["kind"] else {})
        )
    found = content(writer)["importance"]
    assert found["bars"][0][0] == "x"
    # Optuna 4 leaves out the parameters that only some trials have.
    conditional = set() if metadata.version("optuna").startswith("4.") else {"depth"}
    assert {name for name, _ in found["bars"]} == {"noise", "x", "kind"} | conditional
    assert bool(found["caution"]) is is_few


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


def test_page_embeds_any_value_and_unpickles_none(writer, tmp_path, monkeypatch):
    writer.trial([1], {"text": MARKUP, "model": random.Random, "huge": 10**5000, "odd": "\ud800"})
    for name in ("load", "loads"):
        monkeypatch.setattr(pickle, name, lambda *_: pytest.fail("unpickled"))
    write_report(writer.run, tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text(encoding="utf-8")
    data = json.loads(re.search('type="application/json">(.*?)</script>', text)[1])
    assert list(rows(data)[0]["params"].values()) == [
        MARKUP,
        "random.Random",
        both_ends(hex(10**5000)),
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


def _train_and_remember(config):
    """Its weights are the list of the learning rates that they were trained with."""
    rates = state_of(tune.get_checkpoint(), [])
    while True:
        rates.append(config["lr"])
        report_with(rates, {"score": sum(rates), "rates": rates})


@pytest.mark.heavy
@pytest.mark.parametrize("synch", [False, True])
def test_a_real_populations_schedules_are_what_its_weights_went_through(fit, synch):
    space = {"lr": tune.uniform(0.1, 1)}
    scheduler = tune.schedulers.PopulationBasedTraining(
        "training_iteration", perturbation_interval=2, hyperparam_mutations=space, synch=synch
    )
    settings = {"metric": "score", "mode": "max", "stop": {"training_iteration": 11}}
    results = fit(_train_and_remember, space, scheduler=scheduler, num_samples=4, **settings)
    page = content_of(results._view.run, None, None)
    assert page["changes"]["links"]
    for index, result in enumerate(results):
        held = page["trials"][index]
        eras = held["detail"]["schedule"]
        rates = [era["params"]["lr"] for era in eras for _ in range(era["first"], era["last"] + 1)]
        assert rates == result.metrics["rates"]
        assert held["curves"]["score"]["values"] == pytest.approx(list(accumulate(rates)))
