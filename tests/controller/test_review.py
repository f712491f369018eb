"""Settings that have no effect, or end every trial at once, say so once."""

import math

import pytest
from support import history, report_with

import steadytune as tune
from steadytune.controller import review
from steadytune.stopper import (
    ExperimentPlateauStopper,
    MaximumIterationStopper,
    TrialPlateauStopper,
)

MIN = {"metric": "loss", "mode": "min"}


def curve(config):
    for step, loss in enumerate(config["losses"], 1):
        tune.report({"loss": loss, "epoch": step})


def curves(*losses):
    return {"losses": tune.grid_search(list(losses))}


def test_a_run_without_results_says_so_once_and_not_again_on_a_resume(fit, caplog):
    for _ in range(2):
        fit(lambda config: None, num_samples=2, resume=True, num_to_keep=1, **MIN)
    (message,) = caplog.messages
    assert message.startswith("No trial has reported a result, though 2 ran to the end.")


def test_a_single_job_without_a_metric_is_noted_only_in_the_summary(fit, caplog, capsys):
    fit(lambda config: None, verbose=1)
    assert "The trial reported no result." in capsys.readouterr().out
    assert not caplog.messages


def test_a_long_run_is_told_before_its_end(fit, caplog):
    class Told(tune.Stopper):
        def __call__(self, trial_id, result):
            return False

        def stop_all(self):
            return bool(caplog.messages)

    results = fit(lambda config: None, num_samples=-1, stop=Told(), reuse_actors=True)
    assert results.num_terminated >= review.ENOUGH_TRIALS
    (message,) = caplog.messages
    assert "No trial has reported" in message


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"stop": {"loss": 0.1}}, "ended 2 of 2 trials at once"),
        ({"stop": {"loss": 2.5}, **MIN}, "ended 1 of 2 trials at once"),
        ({"stop": lambda trial_id, result: result["loss"]}, "All 2 trials were stopped at their"),
        ({"stop": TrialPlateauStopper("los")}, "the metric 'los'. Did you mean 'loss'"),
        ({"stop": ExperimentPlateauStopper("acc")}, "no result has had the metric 'acc'"),
        ({"stop": TrialPlateauStopper("loss")}, "needs 4 values of 'loss', and no trial reported"),
        ({"stop": ExperimentPlateauStopper("loss")}, "needs 10 values of 'loss', and the run had"),
        ({"stop": TrialPlateauStopper("loss", 0, 2, 2)}, "(std=0) can stop nothing"),
        ({"stop": TrialPlateauStopper("loss", 1, 1, 2)}, "one value never deviates"),
        (
            {"stop": ExperimentPlateauStopper("epoch", top=6), "metric": "epoch", "mode": "max"},
            "watches the worst values of 'epoch'",
        ),
        ({"num_to_keep": 2}, "No trial has saved a checkpoint, so num_to_keep had no effect"),
        ({"keep_best_trials": 1, **MIN}, "so keep_best_trials had no effect"),
    ],
)
def test_a_setting_that_cannot_work_is_named_once(fit, caplog, settings, expected):
    fit(curve, curves([3, 2, 1], [2, 1.5, 1]), **settings)
    (message,) = caplog.messages
    assert expected in message


@pytest.mark.parametrize(
    "stop",
    [
        {"training_iteration": 1},
        {"epoch": 1},
        {"loss": 100},  # a guard against divergence, which one trial meets
        MaximumIterationStopper(1),
        TrialPlateauStopper("loss", num_results=2, grace_period=2),
        lambda trial_id, result: result["loss"] > 100,
    ],
)
def test_rules_that_do_as_they_were_meant_are_silent(fit, caplog, stop):
    fit(curve, curves([3, 2, 1], [2, 1, 1], [500, 900]), stop=stop, **MIN)
    assert not caplog.messages


def test_a_limit_is_not_blamed_for_trials_that_ended_by_themselves(fit, caplog):
    fit(lambda config: {"loss": 1}, num_samples=2, stop={"loss": 0.1}, **MIN)
    assert not caplog.messages


def test_one_trial_that_reports_and_saves_keeps_the_run_silent(fit, caplog):
    def train(config):
        if config["works"]:
            report_with({}, {"loss": 1})

    fit(train, {"works": tune.grid_search([False, True])}, num_to_keep=1, **MIN)
    assert not caplog.messages


def test_nan_between_equal_values_does_not_hide_a_plateau(fit):
    (result,) = fit(curve, curves([1, math.nan] * 6), stop=TrialPlateauStopper("loss"))
    assert len(history(result)) == 7


def test_an_infinite_best_does_not_hide_the_runs_plateau(fit):
    stopper = ExperimentPlateauStopper("loss", top=2)
    (result,) = fit(curve, curves([-math.inf, 1, 1, 1, 1, 1, 1]), stop=stopper)
    assert result.status == "PAUSED"
