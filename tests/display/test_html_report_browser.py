"""The report in headless Chromium."""

import json
import math
import os
import random
import shutil

import pytest
from journals import RunBuilder
from support import wait_for

from steadytune.display.report import write_report
from steadytune.experiment import records as r

pytestmark = pytest.mark.heavy

PLOTS = {"progress", "curves", "parallel", "importance", "timeline"}
# Short enough that no label is clipped before the markup ends.
TAG = "<b>x</b>&lt;"
MARKUP = '</script><!--<img src="x.png" onerror="window.ran=1"><a href="x.html">$x$ %{y}</a>'
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1360,1000"
)


def start_chromium(profile):
    chromium = shutil.which("chromium")
    driver = shutil.which("chromedriver")
    if not (chromium and driver):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("chromium and chromedriver are not both on PATH")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    for flag in (*FLAGS.split(), f"--user-data-dir={profile}", *as_root):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("SE_OFFLINE", "SE_AVOID_STATS"):  # no driver download, and no telemetry
            patch.setenv(name, "true")
        with start_chromium(tmp_path_factory.mktemp("profile")) as browser:
            browser.get("about:blank")
            yield browser


@pytest.fixture
def show(browser, tmp_path):
    """Opens a run's report, and returns the plots that have marks. The page must stay quiet."""
    target = tmp_path / "report.html"

    def is_drawn():
        assert browser.get_log("browser") == []
        return browser.execute_script("return document.body.dataset.drawn")

    def show(writer):
        write_report(writer.run, target)
        browser.get(target.as_uri())
        wait_for(is_drawn, "the plots")
        marks = ".plot :is(.scatterlayer, .barlayer) path[d]"
        return set(query(browser, marks, "each.closest('section').id"))

    for log in ("browser", "performance"):
        browser.get_log(log)
    yield show
    assert browser.get_log("browser") == []
    events = (json.loads(line["message"])["message"] for line in browser.get_log("performance"))
    asked = {
        e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"
    }
    assert {url for url in asked if not url.startswith("data:")} == {target.as_uri()}


def query(browser, selector, expression="each.textContent"):
    script = f"return [...document.querySelectorAll(arguments[0])].map((each) => {expression})"
    return browser.execute_script(script, selector)


def column(browser, number):
    return query(browser, f"#rows td:nth-child({number})")


def click(browser, selector):
    browser.find_element("css selector", selector).click()


def test_users_markup_stays_text_in_every_plot(browser, show, tmp_path):
    writer = RunBuilder(tmp_path / "<i>exp", metric=TAG, mode="min")
    for i in range(8):
        writer.elapsed += 1
        config = {TAG: [TAG, MARKUP][i % 2], MARKUP: i, "model": [int, dict][i % 2]}
        trial = writer.start(writer.create(config | ({"depth": i} if i % 2 else {}), TAG))
        writer.report(trial, {TAG: math.nan})
        writer.report(trial, {TAG: 8.0 - i}, save=True)
        writer.elapsed += 1
        if i == 7:
            donor = writer.state.trials["r1_00002"]
            key = donor.latest_checkpoint.key
            writer.write(r.Cloned(trial, donor.id, key, donor.config, {TAG: [TAG, MARKUP]}))
        if i == 0:
            writer.fail(trial, ValueError(MARKUP))
        else:
            writer.end(trial)
    assert show(RunBuilder(tmp_path / "<i>exp", metric=TAG, mode="min")) == PLOTS | {"lineage"}

    assert query(browser, "h1") == ["<i>exp"]
    assert MARKUP in query(browser, "#rows td")
    assert f"ValueError: {MARKUP}" in query(browser, "#rows td")
    assert repr(TAG) in query(browser, "#config dd")
    for labels in ("#curves .ytitle", "#parallel .xtick", "#importance .ytick"):
        assert TAG in query(browser, labels)
    assert TAG in query(browser, "#parallel .annotation-text")
    for plot in ("progress", "curves", "parallel", "timeline", "lineage"):
        hover = "Plotly.Fx.hover(arguments[0], [{curveNumber: 0, pointNumber: 1}])"
        browser.execute_script(hover, browser.find_element("css selector", f"#{plot} .plot"))
        assert TAG in wait_for(lambda p=plot: query(browser, f"#{p} .hovertext"), plot)[0]
    assert query(browser, "main :is(img, i, script), svg a, tspan[style*=bold]") == []
    assert browser.execute_script("return window.ran") is None


def test_table_sorts_numbers_as_numbers_with_nan_last(browser, show, tmp_path):
    writer = RunBuilder(tmp_path / "exp", metric="score", mode="max")
    for series in ([9], [math.nan], [10], [], [-math.inf], [math.inf], [0.5]):
        writer.trial(series)
    show(writer)
    assert column(browser, 4) == ["inf", "10", "9", "0.5", "-inf", "nan", ""]
    click(browser, "th:nth-child(4) button")
    assert column(browser, 4) == ["-inf", "0.5", "9", "10", "inf", "nan", ""]
    click(browser, "th:nth-child(1) button")
    assert column(browser, 1) == list("0123456")


@pytest.mark.parametrize(
    ("metric", "trials", "notice"),
    [
        ("score", [], "no trials"),
        (None, [{"scores": [1]}], "no metric"),
        ("score", [{"scores": [], "error": ValueError("boom")}] * 2, "nothing is ranked"),
        ("score", [{"scores": [math.nan]}], "nothing is ranked"),
    ],
)
def test_a_run_with_nothing_to_rank_says_why(browser, show, tmp_path, metric, trials, notice):
    writer = RunBuilder(tmp_path / "exp", metric=metric, mode=metric and "max")
    for trial in trials:
        writer.trial(**trial)
    assert show(writer) == ({"timeline"} if trials else set())
    assert notice in browser.find_element("id", "notice").text
    assert len(column(browser, 1)) == len(trials)


def test_ten_thousand_trials_load_with_bounded_plots_and_a_paged_table(browser, show, tmp_path):
    writer = RunBuilder(tmp_path / "exp", metric="score", mode="max")
    draw = random.Random(0)
    for i in range(10_000):
        writer.elapsed += 1
        config = {"x": draw.random(), "lr": 10 ** draw.uniform(-5, 0), "act": draw.choice("abc")}
        writer.trial([0, config["x"]], config, error=ValueError("boom") if i == 4321 else None)
    assert show(writer) == PLOTS
    assert "Showing 100 of 10,000" in query(browser, "#curves .note")[0]
    assert len(query(browser, "#curves .trace")) == 100
    assert query(browser, "#timeline .legendtext") == ["completed", "failed"]
    for selector in ("th:nth-child(1) button", "#next"):
        click(browser, selector)
    assert column(browser, 1) == [str(i) for i in range(50, 100)]
    browser.find_element("id", "filter").send_keys("boom")
    assert column(browser, 1) == ["4321"]


def test_several_objectives_get_a_plot_of_their_front(show, tmp_path):
    objectives = {"accuracy": "max", TAG: "min"}
    writer = RunBuilder(tmp_path / "exp", objectives=objectives, constraints=("accuracy < 3",))
    for x, cost in ((1, 10), (2, 20), (1, 30), (3, 40)):
        writer.trial([{"accuracy": x, TAG: cost}], {"x": x})
    assert "front" in show(writer)
