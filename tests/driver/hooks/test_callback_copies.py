"""What becomes of the results, configs and trials that a hook changes or copies."""

import copy
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from support import history, report_with, state_of

import steadytune as tune
from steadytune.schedulers import FIFOScheduler
from steadytune.storage.exports.trial_files import ExportFiles


def three_steps(config):
    for step in range(state_of(tune.get_checkpoint(), 0) + 1, 4):
        report_with(step, {"loss": float(step)})


class OnResult(tune.Callback):
    def __init__(self, action):
        self._action = action

    def on_trial_result(self, trial, result, **info):
        self._action(trial, result)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda trial, result: result.update(pid=0, node_ip=np.ones(2)), "'node_ip', 'pid'"),
        (lambda trial, result: result["config"]["layers"].append(3), "'config'"),
        (lambda trial, result: result.pop("timestamp"), "'timestamp'"),
        (lambda trial, result: result.update(done=True), "'done'"),
        (lambda trial, result: trial.config["layers"].append(3), "trial.config"),
    ],
)
def test_a_change_that_cannot_be_stored_is_named_once(fit, caplog, change, named):
    (result,) = fit(three_steps, {"layers": [1]}, callbacks=[OnResult(change)])
    (message,) = caplog.messages
    assert named in message
    assert (result.config, history(result, "done")) == ({"layers": [1]}, [False] * 3)


def test_reading_and_stored_changes_are_silent(fit, caplog):
    def look(trial, result):
        result["timestamp"] = len(trial.config)

    space = {"nan": math.nan, "array": np.ones(3), "function": lambda: 1}
    (result,) = fit(three_steps, space, callbacks=[OnResult(look)])
    assert history(result, "timestamp") == [3, 3, 3]
    assert not caplog.messages


def test_metric_analysis_follows_amended_results_and_rewrites_no_file(fit, caplog, monkeypatch):
    rewrites = []
    monkeypatch.setattr(ExportFiles, "_rewrite_progress", lambda self, path: rewrites.append(path))
    means = []

    def scale(trial, result):
        means.append(trial.metric_analysis["loss"]["avg"])
        result["loss"] *= 100

    fit(three_steps, callbacks=[OnResult(scale)])
    assert means == [1, (100 + 2) / 2, (100 + 200 + 3) / 3]
    assert (rewrites, caplog.messages) == ([], [])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda trial: pickle.loads(pickle.dumps(trial))])
@pytest.mark.parametrize("store", ["folder", "bucket"])
def test_a_copy_of_a_trial_stays_as_the_trial_was(fit, request, clone, store):
    place = {}
    if store == "bucket":
        bucket = request.getfixturevalue("bucket")
        place = {"storage_path": bucket.uri, "storage_options": bucket.storage_options}
    pairs = []
    keep = OnResult(lambda trial, result: pairs.append((trial, clone(trial))))
    fit(three_steps, {"act": tune.grid_search([lambda x: x + 1])}, callbacks=[keep], **place)
    live, second = pairs[1]
    second = clone(second)
    assert (second.status, live.status) == ("RUNNING", "TERMINATED")
    assert (second.last_result["loss"], second.metric_analysis["loss"]["avg"]) == (2, 1.5)
    assert second.config["act"](1) == second.evaluated_params["act"](1) == 2
    assert (state_of(second.checkpoint), second.path) == (2, live.path)
    assert {live: "found"}[second] == "found"


class Remembers:
    """Holds on to the first trial that it meets."""

    def __init__(self):
        self.trials = []

    def meet(self, trial):
        if not self.trials:
            self.trials.append(trial)


class RememberingScheduler(Remembers, FIFOScheduler):
    def on_trial_add(self, tune_controller, trial):
        self.meet(trial)

    def save(self, checkpoint_path):
        Path(checkpoint_path).write_bytes(pickle.dumps(self.trials))

    def restore(self, checkpoint_path):
        self.trials = pickle.loads(Path(checkpoint_path).read_bytes())


class RememberingCallback(Remembers, tune.Callback):
    def on_trial_start(self, trial, **info):
        self.meet(trial)

    def get_state(self):
        return {"trials": self.trials}

    def set_state(self, state):
        self.trials = state["trials"]


def test_trials_in_a_plug_ins_own_state_are_live_after_a_resume(fit):
    for limit in (1, 3):
        scheduler = RememberingScheduler()
        callback = RememberingCallback()
        stop = {"training_iteration": limit}
        fit(three_steps, scheduler=scheduler, callbacks=[callback], stop=stop, resume=True)
    assert [trial.last_result["loss"] for trial in scheduler.trials + callback.trials] == [3, 3]
