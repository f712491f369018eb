"""The front end in headless Chromium, both as a report and as the dashboard's page."""

import math
import random
from pathlib import Path
from urllib.parse import urlencode

import pytest
from support import wait_for

from steadytune.display.report import write_report

pytestmark = pytest.mark.heavy

PLOTS = {"progress", "curves", "scatter", "parallel", "timeline"}
TAG = "<b>x</b>&lt;"
MARKUP = '</script><!--<img src="x.png" onerror="window.ran=1"><a href="x.html">$x$ ${y}</a>'
LONG_NAMES = [f"model/encoder/attention/layers/dropout/{end}" for end in ("inner", "outer")]


@pytest.fixture(params=["report", "dashboard"])
def show(request, page, tmp_path):
    """Opens a run, and returns the sections that have a plot. The page may load nothing else."""
    target = tmp_path / "report.html"
    dashboard = request.getfixturevalue("dashboard") if request.param == "dashboard" else None

    def show(writer, **view):
        if dashboard:
            page.open(f"{dashboard.address}#{urlencode({'run': writer.key, **view})}")
        else:
            write_report(writer.run, target)
            page.open(f"{target.as_uri()}#{urlencode(view)}")
        return set(page.query("canvas", "each.closest('section').id"))

    yield show
    own = f"{dashboard.origin}/" if dashboard else target.as_uri()
    assert [address for address in page.requests() if not address.startswith(own)] == []


def sweep(writer, count=12):
    """Trials whose score rises with their index. Trial 3 fails."""
    for i in range(count):
        writer.elapsed += 1
        config = {
            "lr": 10 ** (-5 + 4 * i / count),
            "batch": [256, 512][i % 2],
            "opt": {"kind": "ab"[i % 3 > 0]},
        }
        writer.trial([0, i], config, error=ValueError("boom") if i == 3 else None)
    return writer


def population(writer):
    """Trial 1 is best. It dropped two results at lr=0.5 for the first two of trial 0."""
    donor, heir = (writer.start(writer.create({"lr": lr})) for lr in (0.1, 0.5))
    for step in (1, 2):
        writer.elapsed += 1
        writer.report(donor, {"score": step}, save=True)
        writer.report(heir, {"score": -step})
    writer.elapsed += 1
    writer.clone(heir, donor, {"lr": 0.2})
    for step in (3, 4):
        writer.report(heir, {"score": step})
    return writer


def test_users_markup_stays_text_everywhere(page, show, new_run):
    writer = new_run("<i>exp", metric=TAG, mode="min")
    for i in range(8):
        writer.elapsed += 1
        config = {TAG: [TAG, MARKUP][i % 2], MARKUP: i, "constructor": [int, dict][i % 2]}
        trial = writer.start(writer.create(config | ({"__proto__": i} if i % 2 else {}), TAG))
        writer.report(trial, {TAG: math.nan, "note": MARKUP})
        writer.report(trial, {TAG: 8.0 - i, "note": MARKUP}, save=True)
        writer.elapsed += 1
        if i == 7:
            writer.clone(trial, "r1_00002", {TAG: MARKUP})
            writer.report(trial, {TAG: 0.0})
        if i == 0:
            writer.fail(trial, ValueError(MARKUP))
        else:
            writer.end(trial)
    is_inert = "return !window.ran && !document.querySelector('img, i, b > b, a[href^=x]')"
    assert show(writer, pick="1") == PLOTS | {"lineage", "schedule"}
    assert page.text("h1").startswith("<i>exp")
    assert {MARKUP, f"ValueError: {MARKUP}"} <= set(page.query("#rows td"))
    assert page.column("config/__proto__")[:2] == ["", ""]
    for labels in ("#curves .y-title", "#parallel .axes", "#parallel .labels", "#importance .name"):
        assert TAG in page.text(labels)
    assert MARKUP in page.text("#differences")
    assert page.tip_at(page.locator("curves")(2, 8))[:2] == [TAG, f"{TAG}: 8"]
    assert page.script(is_inert)
    show(writer, trial="0")
    for part in ("#error", "#story", "#config", "#last", "#reason"):
        assert MARKUP in page.text(part)
    assert page.script(is_inert)


def test_hovering_among_120_trials_names_the_one_under_the_pointer(page, show, new_run):
    writer = new_run()
    for i in range(120):
        trial = writer.start(writer.create(name=f"t{i}"))
        # Every other curve has no point in the middle, where its neighbours have theirs.
        for step in range(1, 6):
            writer.report(trial, {"score": i} if i % 2 or step in (1, 5) else {})
        writer.elapsed += 0.5
        writer.fail(trial, ValueError("boom"))
    show(writer)
    tried = range(0, 120, 7)
    at = page.locator("curves")
    assert [page.tip_at(at(3, i))[0] for i in tried] == [f"t{i}" for i in tried]
    at = page.locator("timeline")
    assert [page.tip_at(at(i / 2 + 0.5, i))[0] for i in tried] == [f"t{i}" for i in tried]


def test_a_clones_parameter_is_followed_along_its_ancestry(page, show, new_run):
    show(population(new_run()))
    at = page.locator("schedule")
    assert page.text("#schedule .x-title") == "iteration"
    assert page.tip_at(at(2, 0.1)) == ["lr: 0.1", "iterations 1 to 2", "in train_r1_00000"]
    assert page.tip_at(at(4, 0.2)) == ["lr: 0.2", "iterations 3 to 4", "in train_r1_00001"]
    at = page.locator("curves")
    assert page.tip_at(at(2.1, 2.1))[-2:] == ["inherited from train_r1_00000", "lr: 0.1"]
    assert page.tip_at(at(3.1, 3.1))[-1] == "lr: 0.2"
    assert not any(label.startswith("-") for label in page.query("#curves .labels .y"))
    page.click("[name=history] option[value=own]")
    assert page.tip_at(page.locator("curves")(1.9, -1.9))[-1] == "lr: 0.5"


def test_one_filter_and_one_selection_drive_all_and_survive_a_reload(page, show, new_run):
    show(sweep(new_run()))
    for text, indices in (
        ("lr < 1e-4", [2, 1, 0]),
        ("failed", [3]),
        ("boom", [3]),
        ("kind=a and score>=3, batch != 512", [6]),
        ("batch=512 lr<1e-3", [5, 3, 1]),
    ):
        page.filter(text)
        assert page.column("index") == list(map(str, indices)), text
    assert page.tip_at(page.locator("curves")(2, 4)) == []
    point = page.locator("curves")(2, 1)
    for kind in ("mousePressed", "mouseReleased"):
        page.mouse(kind, point)
    page.browser.refresh()
    page.settle()
    assert page.query("#rows input", "each.checked") == [False, False, True]
    assert page.query("#curves .legend span") == ["train_r1_00005 (best)", "train_r1_00001"]
    assert page.query("#differences td:first-child") == ["lr", "last score"]
    page.filter("rate < 1")
    assert "No column is named rate" in page.text("#problem")
    page.type("#top", "2")
    wait_for(lambda: page.column("index") == ["11", "10"], "the top two")


def test_a_phone_gets_whole_labels_and_scrolls_by_a_swipe(page, show, new_run):
    metrics = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": True}
    page.devtools("Emulation.setDeviceMetricsOverride", metrics)
    page.devtools("Emulation.setTouchEmulationEnabled", {"enabled": True})
    writer = new_run()
    for i in range(8):
        writer.trial([2.39e-05 + i * 1e-7], dict.fromkeys(LONG_NAMES, 2.39e-05 * (i + 1)))
    is_whole = """(([own, area]) => own.left >= area.left - 1 && own.right <= area.right + 1)(
        [each, each.closest('.area')].map((element) => element.getBoundingClientRect()))"""
    for view in ({"trial": "0"}, {}):
        show(writer, **view)
        assert page.script("return document.documentElement.scrollWidth") == 390
        assert set(page.query(".labels span", is_whole)) == {True}
    box = "each.getBoundingClientRect().toJSON()"
    page.find("#curves canvas")
    tools, canvas = page.query("#curves :is(.tools, canvas)", box)
    assert tools["bottom"] <= canvas["top"]
    labels = page.query("#curves .labels span")
    before = page.script("return scrollY")
    for kind, y in (("Start", 200), ("Move", 150), ("Move", 100), ("Move", 50), ("End", None)):
        points = [] if y is None else [{"x": 200, "y": canvas["top"] + y}]
        page.devtools("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    wait_for(lambda: page.script("return scrollY") > before + 50, "the page to scroll")
    assert page.query("#curves .labels span") == labels


def test_long_values_can_be_read_exactly(page, show, new_run):
    writer = new_run()
    sizes = list(range(100, 110))
    message = "\n".join(f"line {number} of a long error" for number in range(300))
    config = {"sizes": sizes, "big": 123456.1, "lr": 0.1 / 3, **dict.fromkeys(LONG_NAMES, 1)}
    writer.trial([123456.1], config, error=ValueError(message))
    show(writer)
    assert page.column("config/sizes") == [str(sizes)]
    assert page.column("config/big") == page.query("#score") == ["123456.1"]
    assert page.column("reason")[0].endswith("line 299 of a long error")
    for labels in ("th button", "#parallel .axes span", "#scatter .x-title"):
        assert set(LONG_NAMES) <= set(page.query(labels))
    page.click("[name=exact]")
    assert page.column("config/lr") == [repr(0.1 / 3)]
    page.find("#rows a").click()
    assert wait_for(lambda: page.text("#error pre")).endswith(message)
    assert page.query("#error pre", "each.scrollHeight <= each.clientHeight") == [True]
    assert str(sizes) in page.query("#config dd")


def test_a_dark_theme_is_dark_and_a_log_axis_says_so(page, show, new_run):
    writer = new_run(mode="min")
    for power in range(8):
        writer.trial([10.0**-power], {"lr": 10.0**power})
    show(writer)
    assert page.query("#curves .y-title, #scatter .x-title") == [
        "score (log scale)",
        "lr (log scale)",
    ]
    assert "lr (log scale)" in page.query("#parallel .axes span")
    corner = """((pen) => (pen.drawImage(each, 0, 0), pen.getImageData(0, 0, 1, 1).data[0]))(
        new OffscreenCanvas(1, 1).getContext('2d'))"""
    assert set(page.query("canvas", corner)) == {255}
    dark = [{"name": "prefers-color-scheme", "value": "dark"}]
    page.devtools("Emulation.setEmulatedMedia", {"features": dark})
    wait_for(lambda: max(page.query("canvas", corner)) < 50, "dark plots")
    assert page.query("body", "getComputedStyle(each).backgroundColor") == ["rgb(17, 21, 27)"]


def test_a_lost_drivers_trials_are_interrupted(page, show, new_run):
    show(population(new_run()))
    assert page.column("status") == ["INTERRUPTED"] * 2
    assert page.text("#phase") == "may be dead"
    assert page.query("[data-tile=interrupted] b") == ["2"]
    assert page.query("#timeline .legend span") == ["paused", "interrupted"]


def test_a_drag_zooms_and_a_plot_can_be_saved(page, show, new_run, tmp_path):
    show(sweep(new_run()))
    at = page.locator("curves")
    page.mouse("mousePressed", at(1.2, 3.9))
    page.mouse("mouseReleased", at(1.8, 6.1))
    assert all(3.8 < float(label) < 6.2 for label in page.query("#curves .labels .y"))
    page.click("#curves .tools button")
    assert "10" in page.query("#curves .labels .y")
    page.devtools(
        "Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)}
    )
    page.click("#curves .tools button:last-child")
    wait_for(Path(tmp_path, "curves.png").exists, "the picture")


def test_table_sorts_numbers_as_numbers_with_nan_last(page, show, new_run):
    writer = new_run()
    for series in ([9], [math.nan], [10], [], [-math.inf], [math.inf], [0.5]):
        writer.trial(series)
    show(writer)
    assert page.column("last/score") == ["inf", "10", "9", "0.5", "-inf", "nan", ""]
    page.click("th[data-column='last/score'] button")
    assert page.column("last/score") == ["-inf", "0.5", "9", "10", "inf", "nan", ""]
    page.click("th[data-column=index] button")
    assert page.column("index") == list("0123456")


@pytest.mark.parametrize(
    ("metric", "trials", "notice", "plots"),
    [
        ("score", [], "no trials", set()),
        (None, [{"scores": [1]}], "no metric", {"timeline", "curves", "progress"}),
        ("score", [{"scores": [], "error": ValueError()}] * 2, "nothing is ranked", {"timeline"}),
        ("score", [{"scores": [math.nan]}], "nothing is ranked", {"timeline", "curves"}),
    ],
)
def test_a_run_with_nothing_to_rank_says_why(page, show, new_run, metric, trials, notice, plots):
    writer = new_run(metric=metric, mode=metric and "max")
    for trial in trials:
        writer.trial(**trial)
    assert show(writer) == plots
    assert notice in page.text("#notice")
    assert len(page.column("index")) == len(trials)


def test_ten_thousand_trials_have_bounded_plots_and_any_page_is_in_reach(page, show, new_run):
    writer = new_run()
    draw = random.Random(0)
    for i in range(10_000):
        writer.elapsed += 1
        config = {"x": draw.random(), "lr": 10 ** draw.uniform(-5, 0), "act": draw.choice("abc")}
        writer.trial([0, config["x"]], config, error=ValueError("boom") if i == 4321 else None)
    assert show(writer, sort="index") == PLOTS
    assert "of 10,000" in page.text("#curves .note")
    assert page.query("#timeline .legend span") == ["completed", "failed"]
    page.type("#page", "150")
    wait_for(lambda: page.column("index") == list(map(str, range(7450, 7500))), "page 150")
    page.filter("boom")
    assert page.column("index") == ["4321"]


def test_several_objectives_get_a_plot_of_their_front(page, show, new_run):
    objectives = {"accuracy": "max", TAG: "min"}
    writer = new_run(metric=None, mode=None, objectives=objectives, constraints=("accuracy < 3",))
    for x, cost in ((1, 10), (2, 20), (1, 30), (3, 40)):
        writer.trial([{"accuracy": x, TAG: cost}], {"x": x})
    assert "front" in show(writer, sort="index")
    assert page.tip_at(page.locator("front")(2, 20))[1:3] == ["accuracy: 2", f"{TAG}: 20"]
    assert page.column("fact/on_front") == ["True", "True", "False", "False"]
    assert "met by 3 of 4 trials" in page.text("#notice")
