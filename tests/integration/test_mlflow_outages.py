"""Whatever MLflow's server does, training goes on, and the server gets everything in the end."""

import os
import pickle
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import mlflow_server
import pytest
import servers
from killing import QUIET
from support import history, report_with, wait_for

import steadytune as tune
from steadytune.integration import mlflow as integration
from steadytune.integration.mlflow import MLflowLoggerCallback, _backlog, _sender

pytestmark = pytest.mark.heavy

STEPS = [1, 2, 3, 4, 5, 6]
WHOLE = ("FINISHED", STEPS)


class Tracking:
    """One test's experiment on the server."""

    def __init__(self, folder, uri):
        from mlflow import MlflowClient

        self.folder = folder
        self.uri = uri
        self.client = MlflowClient(uri)
        self.name = uuid.uuid4().hex
        self.id = self.client.create_experiment(self.name)

    def set_fault(self, fault):
        mlflow_server.set_fault(self.folder, fault)

    def logger(self, **settings):
        return MLflowLoggerCallback(self.uri, experiment_name=self.name, **settings)

    def runs(self):
        return sorted(self.client.search_runs([self.id]), key=lambda run: run.info.run_name)

    def logged(self):
        """The status of each run, and its losses in the order of their steps."""
        found = []
        for run in self.runs():
            losses = self.client.get_metric_history(run.info.run_id, "loss")
            losses.sort(key=lambda loss: loss.step)
            found.append((run.info.status, [loss.value for loss in losses]))
        return found


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    with pytest.MonkeyPatch.context() as patch, open(folder / "log", "w") as log:
        for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
            patch.delenv(name)
        for name, value in (QUIET | {"NO_PROXY": "*"}).items():
            patch.setenv(name, value)
        command = [sys.executable, mlflow_server.__file__, str(folder)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, cwd=folder) as process:
            try:
                port = process.stdout.readline().strip()
                assert port, (folder / "log").read_text()
                yield folder, f"http://127.0.0.1:{int(port)}"
            finally:
                process.kill()


@pytest.fixture
def tracking(server, monkeypatch):
    # A busy machine must not pass for a silent server.
    monkeypatch.setattr(integration, "SILENCE_S", 60)
    yield Tracking(*server)
    mlflow_server.set_fault(server[0], "")
    wait_for(lambda: all(each.name != "steadytune-mlflow" for each in threading.enumerate()))


def train(config):
    for step in STEPS:
        report_with(step, {"loss": step})


def told(caplog):
    return [record.getMessage() for record in caplog.records if "MLflow" in record.getMessage()]


class At(tune.Callback):
    """Does something at the first trial's start, at its second result, or after all trials."""

    def __init__(self, moment, action):
        self.actions = {moment: action}

    def __getstate__(self):
        return {"actions": {}}

    def act(self, moment):
        if action := self.actions.pop(moment, None):
            action()

    def setup(self, **info):
        self.act("start")

    def on_trial_result(self, result, **info):
        if result["training_iteration"] == 2:
            self.act("middle")

    def on_experiment_end(self, trials, **info):
        self.act("end")


@pytest.mark.parametrize("moment", ["start", "middle"])
@pytest.mark.parametrize("fault", ["down", "denied", "lost", "hangs"])
def test_trials_finish_during_an_outage_and_the_server_then_gets_everything(
    fit, tracking, caplog, monkeypatch, fault, moment
):
    def recover():
        wait_for(lambda: told(caplog), "the warning")
        tracking.set_fault("")

    if fault == "hangs":
        monkeypatch.setattr(_sender, "_REQUEST_S", 2)
    faults = [At(moment, lambda: tracking.set_fault(fault)), At("end", recover)]
    fit(train, {"x": 7}, num_samples=2, callbacks=[*faults, tracking.logger()])
    assert tracking.logged() == [WHOLE, WHOLE]
    assert [run.data.params for run in tracking.runs()] == [{"x": "7"}] * 2
    (warning,) = told(caplog)
    assert "Training goes on" in warning
    assert ("tracking_token" in warning) == (fault == "denied")


@pytest.mark.parametrize("fault", ["", "slow", "loses an answer"])
def test_a_server_that_answers_gets_one_run_for_a_trial_and_no_warning(
    fit, tracking, caplog, monkeypatch, fault
):
    monkeypatch.setattr(_sender, "_BLIP_S", 30)
    tracking.set_fault(fault)
    fit(train, callbacks=[tracking.logger(save_artifact=True)])
    assert tracking.logged() == [WHOLE]
    files = {file.path for file in tracking.client.list_artifacts(tracking.runs()[0].info.run_id)}
    assert {"result.json", "checkpoint_000005"} <= files
    assert not told(caplog)


@pytest.mark.parametrize(("fault", "store"), [("hangs", "folder"), ("down", "bucket")])
def test_fit_returns_without_the_server_and_a_resume_sends_the_rest(
    fit, tracking, caplog, monkeypatch, request, fault, store
):
    settings = {"num_samples": 2, "resume": True}
    if store == "bucket":
        bucket = request.getfixturevalue("bucket")
        settings |= {"storage_path": bucket.uri, "storage_options": bucket.storage_options}
    monkeypatch.setattr(integration, "SILENCE_S", 0.5)
    outage = At("middle", lambda: tracking.set_fault(fault))
    results = fit(train, callbacks=[outage, tracking.logger()], **settings)
    assert [history(result) for result in results] == [STEPS, STEPS]
    assert "may lack results of 2 trials" in told(caplog)[-1]

    tracking.set_fault("")
    wait_for(lambda: all(each.name != "steadytune-mlflow" for each in threading.enumerate()))
    for _ in range(2):
        fit(train, callbacks=[tracking.logger(flush_timeout=60)], **settings)
        assert tracking.logged() == [WHOLE, WHOLE]


def test_a_slow_server_is_waited_for_only_until_the_flush_timeout(fit, tracking, caplog):
    tracking.set_fault("slow")
    logger = tracking.logger(flush_timeout=0)
    assert fit(train, callbacks=[logger]).num_terminated == 1
    (warning,) = told(caplog)
    assert "may lack results of 1 trial," in warning


def test_results_beyond_the_limit_on_memory_are_sent_from_the_files(fit, tracking, monkeypatch):
    def recover():
        assert 0 < logger._sender.backlog._held_values <= 30
        tracking.set_fault("")

    monkeypatch.setattr(_backlog, "MAX_HELD_VALUES", 30)
    logger = tracking.logger()
    faults = [At("start", lambda: tracking.set_fault("down")), At("end", recover)]
    fit(train, num_samples=3, callbacks=[*faults, logger])
    assert tracking.logged() == [WHOLE] * 3


def test_a_run_that_is_deleted_meanwhile_holds_up_no_other(fit, tracking, caplog):
    def delete():
        (run,) = wait_for(tracking.runs)
        tracking.client.delete_run(run.info.run_id)

    callbacks = [At("middle", delete), tracking.logger()]
    fit(train, num_samples=2, max_concurrent_trials=1, callbacks=callbacks)
    assert tracking.logged() == [WHOLE]
    (warning,) = told(caplog)
    assert "will lack some results" in warning


def test_artifacts_that_are_refused_leave_the_run_whole_otherwise(
    fit, tracking, caplog, monkeypatch
):
    monkeypatch.setattr(_sender, "_BLIP_S", 30)
    tracking.set_fault("no artifacts")
    fit(train, callbacks=[tracking.logger(save_artifact=True)])
    assert tracking.logged() == [WHOLE]
    (warning,) = told(caplog)
    assert "will lack some files" in warning


def test_a_token_reaches_the_server_and_never_the_environment(fit, tracking, monkeypatch):
    def tell(config):
        return {"token": os.environ["MLFLOW_TRACKING_TOKEN"]}

    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "another")
    tokens = Path(tracking.folder, "tokens")
    tokens.write_text("")
    tracking.set_fault("slow")
    (result,) = fit(tell, callbacks=[tracking.logger(tracking_token="hush", save_artifact=True)])
    assert set(tokens.read_text().splitlines()) == {"Bearer hush"}
    assert result.metrics["token"] == "another"


def test_a_closed_port_is_named_without_the_password(fit, tracking, caplog):
    address = f"127.0.0.1:{servers.free_port()}"
    logger = MLflowLoggerCallback(f"http://me:hush@{address}", flush_timeout=0)
    waiting = At("end", lambda: wait_for(lambda: told(caplog)))
    assert fit(train, callbacks=[waiting, logger]).num_terminated == 1
    assert all(address in warning and "hush" not in warning for warning in told(caplog))


def test_a_wrong_setting_is_refused_before_any_trial(fit, tracking, monkeypatch):
    monkeypatch.setattr(_sender, "START_S", 60)
    with pytest.raises(tune.TuneError, match=r"cannot use htp://127\.0\.0\.1.*tracking_uri"):
        fit(train, callbacks=[MLflowLoggerCallback("htp://127.0.0.1")])
    tracking.client.delete_experiment(tracking.id)
    with pytest.raises(tune.TuneError, match="is deleted"):
        fit(train, callbacks=[tracking.logger()])
    with pytest.raises(ValueError, match="flush_timeout must be a number"):
        tracking.logger(flush_timeout=-1)


def test_a_logger_stored_without_the_newer_attributes_works(fit, tracking):
    logger = pickle.loads(pickle.dumps(tracking.logger()))
    for name in ("_flush_timeout", "_sender", "_subjects", "_heard_of"):
        del vars(logger)[name]
    fit(train, callbacks=[logger])
    assert tracking.logged() == [WHOLE]
