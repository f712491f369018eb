import pytest

import steadytune as tune
from steadytune.schedulers import (
    ASHAScheduler,
    FIFOScheduler,
    HyperBandScheduler,
    MedianStoppingRule,
    PopulationBasedTraining,
)

GOAL = {"metric": "loss", "mode": "min"}


def level(config):
    for _ in range(3):
        tune.report({"loss": 1})


@pytest.mark.parametrize(
    ("scheduler", "advice"),
    [
        (ASHAScheduler(grace_period=5), "no trial went beyond 3. Lower grace_period"),
        (ASHAScheduler(max_t=2, grace_period=2), "its grace_period is its max_t"),
        (HyperBandScheduler(), "Raise num_samples"),
        (MedianStoppingRule(min_samples_required=1), "That is in seconds"),
        (MedianStoppingRule("training_iteration", grace_period=1), "min_samples_required=3"),
        (PopulationBasedTraining(hyperparam_mutations={"x": [1]}), "perturbation_interval"),
        (ASHAScheduler(), None),
    ],
)
def test_settings_that_keep_a_scheduler_from_acting_are_named(fit, caplog, scheduler, advice):
    fit(level, scheduler=scheduler, num_samples=2, **GOAL)
    assert [advice in message for message in caplog.messages] == [True] * bool(advice)


def test_a_closing_result_without_the_time_is_no_sign_of_an_idle_scheduler(fit, caplog):
    def train(config):
        tune.report({"loss": 1, "epoch": 5})
        return {"loss": 1}

    fit(train, scheduler=ASHAScheduler("epoch"), **GOAL)
    assert "no chance" not in caplog.text


class Budget:
    epochs = 1


@pytest.mark.parametrize(
    ("change", "warnings"),
    [
        (lambda config: config["list"].append(1), 1),
        (lambda config: setattr(config["budget"], "epochs", 9), 1),
        (lambda config: config["list"], 0),
    ],
)
def test_a_change_to_a_trials_config_is_warned_about_once(fit, caplog, change, warnings):
    class Meddling(FIFOScheduler):
        def on_trial_add(self, tune_controller, trial):
            change(trial.config)

    fit(level, {"list": [], "budget": Budget()}, scheduler=Meddling(), num_samples=2)
    assert ["Meddling changed trial.config" in m for m in caplog.messages] == [True] * warnings


@pytest.mark.parametrize(("brackets", "warnings"), [(2, 0), (3, 1)])
def test_brackets_that_have_no_rung_are_warned_about(fit, caplog, brackets, warnings):
    scheduler = ASHAScheduler(max_t=3, reduction_factor=2, brackets=brackets)
    fit(level, scheduler=scheduler, **GOAL)
    assert ["at most 2" in message for message in caplog.messages] == [True] * warnings
