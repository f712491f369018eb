import pytest
from support import history, report_with, state_of

import steadytune as tune
from steadytune.schedulers import (
    ASHAScheduler,
    AutoScheduler,
    DistributeResources,
    DistributeResourcesToTopJob,
    ResourceChangingScheduler,
    TrialScheduler,
)


def train(config):
    held = tune.get_context().get_trial_resources()
    for step in range(state_of(tune.get_checkpoint(), 0) + 1, config.get("steps", 6) + 1):
        metrics = {"step": step, "cpus": held.required_resources["CPU"], "x": config.get("x", 0)}
        metrics["bundles"] = len(held.bundles)
        if step % config.get("every", 1):
            tune.report(metrics)
        else:
            report_with(step, metrics)


def cpus(count):
    return tune.LocalBackend(num_cpus=count)


def at_first_result(answer):
    def allocate(tune_controller, trial, result, scheduler):
        return answer if result["step"] == 1 else None

    return ResourceChangingScheduler(None, allocate)


def test_a_change_waits_for_a_checkpoint_and_repeats_no_step(fit):
    (result,) = fit(train, {"every": 3}, scheduler=at_first_result({"cpu": 2}), backend=cpus(2))
    assert history(result, "cpus") == [1, 1, 1, 2, 2, 2]
    assert history(result, "step") == [1, 2, 3, 4, 5, 6]


def test_a_trial_without_checkpoints_runs_on_with_a_warning(fit, caplog):
    (result,) = fit(train, {"every": 99}, scheduler="resource_changing", backend=cpus(2))
    assert history(result, "cpus") == [1] * 6
    assert "has saved none" in caplog.text


@pytest.mark.parametrize(
    ("settings", "total", "bundles"),
    [
        ({}, 6, 1),
        ({"add_bundles": True}, 6, 6),
        ({"increase_by": {"CPU": 2}}, 5, 1),
        ({"increase_by": {"CPU": 0.5}, "increase_by_times": 3}, 2.5, 1),
        ({"reserve_resources": {"CPU": 2}}, 4, 1),
    ],
)
def test_a_lone_trial_grows_as_far_as_it_may(fit, settings, total, bundles):
    scheduler = ResourceChangingScheduler(None, DistributeResources(**settings))
    (result,) = fit(train, scheduler=scheduler, backend=cpus(6))
    assert history(result, "cpus")[2:] == [total] * 4
    assert result.metrics["bundles"] == bundles


@pytest.mark.parametrize(
    ("function", "expected"),
    [(DistributeResources(), [3, 3]), (DistributeResourcesToTopJob(), [5, 1])],
)
def test_two_trials_share_what_is_free(fit, function, expected):
    shares = []

    def watched(tune_controller, trial, result, scheduler):
        trials = tune_controller.get_trials()
        if len(trials) < 2 or not all("x" in each.last_result for each in trials) or shares:
            return None
        held = [each.placement_group_factory.head_cpus for each in trials]
        if sum(held) == 6:
            shares.extend(held)
        return function(tune_controller, trial, result, scheduler)

    fit(
        train,
        {"x": tune.grid_search([1, 2]), "steps": 2000},
        scheduler=ResourceChangingScheduler(None, watched),
        stop=lambda trial_id, result: len(shares) > 0,
        backend=cpus(6),
        metric="x",
        mode="min",
        num_to_keep=1,
    )
    assert shares == expected


class StopAtFour(TrialScheduler):
    def on_trial_result(self, tune_controller, trial, result):
        return self.STOP if result["step"] == 4 else self.CONTINUE


@pytest.mark.parametrize(
    "base",
    [
        ASHAScheduler(metric="x", mode="max", max_t=4),
        AutoScheduler(4, metric="x", mode="max"),
        StopAtFour(),
    ],
)
def test_the_wrapped_scheduler_still_decides(fit, base):
    (result,) = fit(train, scheduler=ResourceChangingScheduler(base), backend=cpus(2))
    assert history(result, "step") == [1, 2, 3, 4]
    assert result.metrics["cpus"] == 2


@pytest.mark.parametrize(
    ("machine", "is_wrapped", "after"), [(3, True, 3), (2, True, 1), (3, False, 1)]
)
def test_a_resume_keeps_a_change_that_still_applies(fit, machine, is_wrapped, after):
    scheduler = at_first_result({"cpu": 3})
    fit(train, scheduler=scheduler, backend=cpus(3), stop={"step": 3})
    scheduler = scheduler if is_wrapped else None
    (result,) = fit(train, scheduler=scheduler, backend=cpus(machine), resume=True)
    assert history(result, "cpus") == [1, 3, 3, after, after, after]


def test_a_grown_trial_gives_back_what_a_new_one_needs(fit):
    settings = {"scheduler": "resource_changing", "backend": cpus(2), "resume": True}
    fit(train, stop={"step": 3}, **settings)
    first, _ = fit(train, num_samples=2, **settings)
    assert history(first, "cpus")[:5] == [1, 2, 2, 2, 1]


@pytest.mark.parametrize(
    ("answer", "problem"), [({"cpu": 9}, "needs 9 CPU"), (2, "must be a dict")]
)
def test_a_useless_answer_stops_the_run_and_loses_nothing(fit, answer, problem):
    with pytest.raises(tune.TuneError, match=f"resources_allocation_function returned .*{problem}"):
        fit(train, scheduler=at_first_result(answer), backend=cpus(2))
    (result,) = fit(train, scheduler=at_first_result(None), backend=cpus(2), resume=True)
    assert history(result, "step") == [1, 2, 3, 4, 5, 6]


def test_the_top_job_needs_a_metric(fit):
    with pytest.raises(ValueError, match="must know which trial is best"):
        fit(train, scheduler=ResourceChangingScheduler(None, DistributeResourcesToTopJob()))
