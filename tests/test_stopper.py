import itertools

import pytest

import steadytune as tune
from steadytune import stopper


def falling(config):
    for step in itertools.count(1):
        tune.report({"loss": max(10 - step, 4), "deep": {"step": step}})


@pytest.mark.parametrize(
    ("stop", "end"),
    [
        ({"training_iteration": 3}, 3),
        ({"training_iteration": 9, "deep/step": 2}, 2),
        ({"loss": 5}, 1),  # >=, whatever the mode
        (lambda trial_id, result: result["deep"]["step"] == 4, 4),
        (stopper.MaximumIterationStopper(5), 5),
        (stopper.TrialPlateauStopper("loss", num_results=3), 8),
        (stopper.TrialPlateauStopper("loss", num_results=2, grace_period=11), 11),
        (stopper.TrialPlateauStopper("loss", std=9, metric_threshold=5, mode="min"), 5),
        ([stopper.NoopStopper(), stopper.MaximumIterationStopper(2)], 2),
        (
            stopper.CombinedStopper(stopper.TimeoutStopper(99), stopper.MaximumIterationStopper(6)),
            6,
        ),
    ],
)
def test_each_trial_stops_at_the_result_that_meets_the_rule(fit, stop, end):
    results = fit(falling, stop=stop, num_samples=2, metric="loss", mode="min")
    ends = [(r.status, r.metrics["training_iteration"], r.metrics["done"]) for r in results]
    assert ends == [("TERMINATED", end, True)] * 2


@pytest.mark.parametrize(("patience", "end"), [(0, 8), (3, 10)])
def test_a_plateau_of_the_run_pauses_its_trials(fit, patience, end):
    stop = stopper.ExperimentPlateauStopper("loss", top=3, patience=patience)
    (result,) = fit(falling, stop=stop, num_samples=-1, max_concurrent_trials=1)
    assert (result.status, result.metrics["training_iteration"]) == ("PAUSED", end)
    assert "ExperimentPlateauStopper" in result.reason


def test_a_timeout_stopper_is_a_time_budget(fit):
    (result,) = fit(falling, stop=stopper.TimeoutStopper(0.5))
    assert (result.status, "time budget of 0.5 s" in result.reason) == ("PAUSED", True)


def test_a_users_stopper_can_end_the_run(fit):
    class Enough(tune.Stopper):
        seen = 0

        def __call__(self, trial_id, result):
            self.seen += 1
            return result["training_iteration"] == 2

        def stop_all(self):
            return self.seen >= 5

    results = fit(falling, stop=Enough(), num_samples=9, max_concurrent_trials=1)
    assert [result.status for result in results] == ["TERMINATED", "TERMINATED", "PAUSED"]


def test_a_misspelt_stop_key_is_warned_about_once(fit, caplog):
    fit(falling, stop={"los": 1, "training_iteration": 3}, num_samples=2)
    (warning,) = caplog.messages
    assert "'los'. Did you mean 'loss'?" in warning


def test_half_a_stopper_is_refused(make_tuner):
    class Half(tune.Stopper):
        def __call__(self, trial_id, result):
            return False

    with pytest.raises(TypeError, match="Half must implement stop_all"):
        make_tuner(falling, stop=Half())
