"""The rungs of `early_terminate`, and which trials it stops."""

import pytest
from support import history, report_with, state_of

import steadytune as tune
from steadytune.compat.sweep.early_terminate import EarlyTerminate


@pytest.mark.parametrize(
    ("settings", "rungs"),
    [
        ("min_iter: 3", [3, 9, 27, 81]),
        ("min_iter: 1, eta: 1.5", [1, 2, 3, 5]),
        ("min_iter: 2, max_iter: 20", [2, 6, 18]),
        ("max_iter: 27, s: 2", [3, 9]),
        ("max_iter: 100, s: 9", [1, 3, 11, 33]),
        ("max_iter: 121, s: 2, eta: 1.1", [100, 110]),
    ],
)
def test_the_rungs_are_those_of_wandb(plan_of, settings, rungs):
    plan = plan_of(
        "program: train.py\nmethod: grid\nmetric: {name: a}\nparameters: {}\n"
        f"early_terminate: {{type: hyperband, {settings}}}"
    )
    assert plan.scheduler.rungs[:4] == rungs


def follow_curve(config):
    for score in config["curve"]:
        tune.report({"other": 0})  # no iteration, since it lacks the metric
        tune.report({"score": score})


@pytest.mark.parametrize(("strict", "lengths"), [(False, [6, 4, 6]), (True, [6, 4, 4])])
def test_a_trial_is_judged_by_its_best_value_or_if_strict_by_its_last(fit, strict, lengths):
    results = fit(
        follow_curve,
        {"curve": tune.grid_search([[1, 5, 5], [1, 2, 9], [8, 1, 9]])},
        metric="score",
        mode="max",
        scheduler=EarlyTerminate([2], 3, strict=strict),
        max_concurrent_trials=1,
    )
    assert [len(history(result)) for result in results] == lengths
    assert results[1].reason == "stopped by early_terminate at 2: score 2, cut-off 5"


def fail_once_after_a_lucky_result(config):
    is_retry = state_of(tune.get_checkpoint())
    if not is_retry:
        report_with(True, {"loss": 9})
    if config["fails"] and not is_retry:
        tune.report({"loss": 0})
        raise RuntimeError
    tune.report({"loss": 5})
    tune.report({"loss": 5})


def test_a_result_that_was_rolled_back_leaves_its_rung(fit):
    results = fit(
        fail_once_after_a_lucky_result,
        {"fails": tune.grid_search([True, False])},
        metric="loss",
        mode="min",
        scheduler=EarlyTerminate([2], 3, strict=True),
        max_concurrent_trials=1,
        max_failures=1,
    )
    assert [history(result, "loss") for result in results] == [[9, 5, 5], [9, 5, 5]]
