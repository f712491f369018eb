"""The dashboard in headless Chromium, on searches that are really running."""

import contextlib
import json
from urllib.parse import urlencode

import pytest
from browser import dashboard_of
from support import start_script, wait_for

import steadytune as tune
from steadytune.experiment.records import Cause, Status
from steadytune.storage.mailbox import Mailbox

pytestmark = pytest.mark.heavy

# A trial takes its step N once the file "step-N" exists.
SCRIPT = """
    import json, os, sys
    import steadytune as tune
    from support import report_with, state_of, wait_for

    storage_path, name, options, gates = json.loads(sys.argv[1])

    def train(config):
        if config["x"] == 9 and not os.path.exists(f"{gates}/mended"):
            raise ValueError("not mended")
        for step in range(state_of(tune.get_checkpoint(), 0) + 1, 100):
            wait_for(lambda: os.path.exists(f"{gates}/step-{step}"), timeout=170)
            print(f"<b>step {step}</b>", flush=True)
            report_with(step, {"score": 10 * step + config["x"]})

    tune.Tuner(
        train,
        param_space={"x": tune.grid_search([1, 2])},
        tune_config=tune.TuneConfig(metric="score", mode="max"),
        run_config=tune.RunConfig(
            name=name, storage_path=storage_path, storage_options=options, resume=True, verbose=0
        ),
    ).fit()
"""


@contextlib.contextmanager
def driver_of(folder, storage_path, name, options=None):
    """A driver whose trials have both taken their first step."""
    (folder / "step-1").touch()
    arguments = json.dumps([str(storage_path), name, options, str(folder)])

    def has_results():
        assert driver.poll() is None, driver.stdout.read()
        with contextlib.suppress(tune.StorageError):
            state = tune.load(f"{storage_path}/{name}", storage_options=options)._view.state
            return sum(trial.stored_point is not None for trial in state.listed()) == 2

    with start_script(folder, SCRIPT, arguments) as driver:
        try:
            wait_for(has_results, "the first results")
            yield driver
        finally:
            driver.kill()


def sees(page, selector, text):
    wait_for(lambda: text in page.text(selector), f"{text!r} in {selector}")


def press(page, selector, *, confirm=False):
    """Press a steering button, and return the state of the driver's answer."""
    wait_for(lambda: page.query(selector), selector)
    page.find(selector).click()
    if confirm:
        page.browser.switch_to.alert.accept()
    answered = ".answer:not([data-state=sent])"
    return wait_for(lambda: page.query(answered, "each.dataset.state"), "an answer")[0]


def go_to(page, **view):
    page.script("location.hash = arguments[0]", urlencode(view))
    shows = f"trial {view['trial']} " if "trial" in view else "last record"
    sees(page, "main .note", shows)


def test_a_live_run_is_watched_and_steered_from_the_page(page, dashboard, storage, tmp_path):
    view = {"run": "live/1", "sort": "index"}
    with driver_of(tmp_path, storage, "live") as driver:
        page.open(f"{dashboard.address}#{urlencode(view)}")
        assert page.text("#phase") == "running"
        assert page.column("last/score") == ["11", "12"]
        (tmp_path / "step-2").touch()
        wait_for(lambda: tune.load(storage / "live").get_best_result().metrics["score"] == 22)
        wait_for(lambda: page.text("#score") == "22", "the new result", timeout=2)

        go_to(page, **view, trial=0)
        sees(page, "#log pre", "<b>step 2</b>")
        assert press(page, "[name=pause]") == "applied"
        wait_for(lambda: page.query("[name=resume]"), "a way to take the pause back")
        (tmp_path / "step-3").touch()
        sees(page, "#status", "PAUSED")
        assert press(page, "[name=resume]") == "applied"
        sees(page, "#status", "RUNNING")
        assert press(page, "[name=stop]", confirm=True) == "applied"
        (tmp_path / "step-4").touch()
        sees(page, "#status", "TERMINATED")
        sees(page, "#story", "request to stop, applied")
        assert tune.load(storage / "live").num_terminated == 1

        go_to(page, **view)
        page.type("[name=set]", "speed=3")
        assert press(page, "form:has([name=set]) button") == "refused"
        page.type("[name=add]", "x=9")
        assert press(page, "form:has([name=add]) button") == "applied"
        wait_for(lambda: page.column("status")[2:] == ["ERROR"], "the added trial")
        go_to(page, **view, trial=2)
        sees(page, "#error", "not mended")
        (tmp_path / "mended").touch()
        assert press(page, "[name=retry]") == "applied"
        sees(page, "#last", "49")

        go_to(page, **view)
        assert press(page, "#steering .danger", confirm=True) == "applied"
        (tmp_path / "step-5").touch()
        sees(page, "#phase", "stopped")
        driver.wait(60)


def test_the_page_follows_a_run_through_a_kill_and_a_resume(page, dashboard, storage, tmp_path):
    with driver_of(tmp_path, storage, "killed"):
        page.open(f"{dashboard.address}#run=killed/1")
        assert page.column("status") == ["RUNNING"] * 2
    wait_for(lambda: page.column("status") == ["INTERRUPTED"] * 2, "the kill to show")
    assert page.text("#phase") == "dead"
    with driver_of(tmp_path, storage, "killed"):
        (tmp_path / "step-2").touch()
        wait_for(lambda: page.column("last/score") == ["22", "21"], "the resumed run")
        assert page.text("#phase") == "running"
        assert "resumed" in page.query("#timeline .legend span")


def test_a_run_in_a_bucket_is_watched_and_steered(page, bucket, tmp_path):
    with (
        driver_of(tmp_path, bucket.uri, "exp", bucket.storage_options),
        dashboard_of(f"{bucket.uri}/exp") as served,
    ):
        page.open(served.address)
        (tmp_path / "step-2").touch()
        sees(page, "#score", "22")
        go_to(page, trial=0)
        assert press(page, "[name=stop]", confirm=True) == "applied"
        (tmp_path / "step-3").touch()
        sees(page, "#status", "TERMINATED")
        sees(page, "#log pre", "step 2")
        page.browser.get("about:blank")


def test_a_read_only_page_has_no_steering_and_says_when_its_server_is_gone(page, new_run):
    writer = new_run()
    writer.start(writer.create())
    with dashboard_of(writer.run.store.locate(), "--read-only") as served:
        page.open(served.address)
        assert page.query("#steering, form") == []
        go_to(page, trial=0)
        assert page.query("[name=stop], [name=pause]") == []
    sees(page, "#trouble", "does not answer")
    page.browser.get("about:blank")
    page.browser.get_log("browser")  # which has the failed requests


def test_a_double_click_adds_one_trial(page, dashboard, new_run):
    writer = new_run()
    writer.close()
    page.open(f"{dashboard.address}#run={writer.key}")
    page.type("[name=add]", "x=1")
    add = page.find("form:has([name=add]) button")
    page.script("arguments[0].click(); arguments[0].click()", add)
    sees(page, ".answer", "awaits the next driver")
    add.click()  # a second click that comes only after the answer
    page.type("[name=add]", "x=2")
    assert press(page, "form:has([name=add]) button") == "waiting"
    mailbox = Mailbox(writer.run)
    assert [mailbox.read(each).values for each in mailbox.ids()] == [{"x": 1}, {"x": 2}]


def test_a_trial_that_its_scheduler_holds_can_be_paused_but_not_resumed(page, dashboard, new_run):
    writer = new_run()
    writer.end(writer.start(writer.create()), Status.PAUSED, Cause.HELD, "waits at a rung")
    page.open(f"{dashboard.address}#run={writer.key}&trial=0")
    assert page.query("button[name]", "each.name") == ["pause", "stop"]


def test_experiments_stand_side_by_side(page, dashboard, new_run):
    writers = [new_run("<i>one"), new_run("two")]
    for score, writer in enumerate(writers, 1):
        writer.trial([score], {"lr": score / 10})
        writer.elapsed = 10
        writer.close()
    keys = [writer.key for writer in writers]
    page.open(f"{dashboard.address}#{urlencode({'compare': '//'.join(keys)})}")
    assert page.query("#race .legend span") == keys
    assert page.query("#winners td") == ["lr", "0.1", "0.2"]
    assert page.tip_at(page.locator("race")(5, 2)) == [keys[1], "score: 2"]
    page.find(f"#runs a[href*='{keys[1].partition('/')[0]}%']").click()
    sees(page, "#score", "2")
