"""Schedulers that hold trials go on without one that a user has paused."""

import pytest
from support import chain, expected_digest, report_with, state_of, wait_for

import steadytune as tune
from steadytune import schedulers

STEPS = 4
SCHEDULERS = {
    "bohb": lambda: schedulers.HyperBandForBOHB(max_t=STEPS, reduction_factor=2),
    "hyperband": lambda: schedulers.HyperBandScheduler(max_t=STEPS, reduction_factor=4),
    "promoting asha": lambda: schedulers.ASHAScheduler(
        max_t=STEPS, reduction_factor=2, promote=True
    ),
    "auto": lambda: schedulers.AutoScheduler(STEPS),
    "synchronous pbt": lambda: schedulers.PopulationBasedTraining(
        "training_iteration",
        perturbation_interval=2,
        hyperparam_mutations={"x": tune.uniform(0, 1)},
        synch=True,
    ),
    "synchronous pb2": lambda: schedulers.PB2(
        "training_iteration", perturbation_interval=2, hyperparam_bounds={"x": [0, 1]}, synch=True
    ),
}


def fit(folder, train, scheduler, num_samples):
    return tune.Tuner(
        train,
        param_space={"x": tune.uniform(0, 1), "path": str(folder / "run")},
        tune_config=tune.TuneConfig(
            metric="loss", mode="min", scheduler=scheduler, num_samples=num_samples, seed=0
        ),
        run_config=tune.RunConfig(name="run", storage_path=folder, verbose=0, resume=True),
    ).fit()


def pausing_the_third(config):
    step, digest = state_of(tune.get_checkpoint(), [0, ""])
    is_third = tune.get_context().get_trial_id().endswith("00002")
    # It is the best, or its scheduler might stop it at the very result where it would pause.
    x = config["x"] - is_third
    if is_third and not step:
        assert tune.control(config["path"]).pause(2).state == "applied"
    while step < STEPS:
        step += 1
        digest = chain(digest, step)
        report_with([step, digest], {"loss": x + 1 / step, "digest": digest})


@pytest.mark.heavy
@pytest.mark.parametrize("scheduler", SCHEDULERS.values(), ids=SCHEDULERS)
def test_the_others_end_without_a_paused_trial_which_goes_on_once_resumed(tmp_path, scheduler):
    for _ in range(2):  # A resume of the run leaves it paused.
        results = fit(tmp_path, pausing_the_third, scheduler(), num_samples=5)
        paused = results[2]
        assert (results.num_terminated, paused.status) == (4, "PAUSED")
        assert paused.metrics["training_iteration"] == 1
    tune.control(tmp_path / "run").resume(paused)
    results = fit(tmp_path, pausing_the_third, scheduler(), num_samples=5)
    assert results.num_terminated == 5
    last = results[2].metrics
    assert last["digest"] == expected_digest(last["training_iteration"])


def using_up_the_budget(config):
    trial = tune.get_context().get_trial_id()
    step = state_of(tune.get_checkpoint(), 0)
    while step < STEPS:
        step += 1
        report_with(step, {"loss": 1 / step})
        if step == 1:
            assert tune.control(config["path"]).set(time_budget_s=0.001).state == "applied"
            wait_for(lambda: tune.control(config["path"])._live_run.state.trials[trial].decision)


@pytest.mark.heavy
def test_a_greater_budget_reopens_the_trials_that_the_smaller_one_ended(tmp_path):
    scheduler = SCHEDULERS["promoting asha"]
    (result,) = fit(tmp_path, using_up_the_budget, scheduler(), num_samples=1)
    assert "time budget is used up" in result.reason
    tune.control(tmp_path / "run").set(time_budget_s=None)
    (result,) = fit(tmp_path, using_up_the_budget, scheduler(), num_samples=1)
    assert result.metrics["training_iteration"] == STEPS
