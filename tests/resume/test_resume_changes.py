"""What a script may change when it runs again with `resume=True`."""

import pytest
from resumable import assert_whole, contents, cut_short, starts, train
from support import history

import steadytune as tune
from steadytune.schedulers import ASHAScheduler
from steadytune.stopper import MaximumIterationStopper, NoopStopper

GOAL = {"metric": "loss", "mode": "min"}


class Counting(NoopStopper):
    def __init__(self, limit):
        self.limit, self.counts = limit, {}

    def __call__(self, trial_id, result):
        self.counts[trial_id] = self.counts.get(trial_id, 0) + 1
        return self.counts[trial_id] >= self.limit


def asha(max_t=100):
    return ASHAScheduler(max_t=max_t, grace_period=2, reduction_factor=100)  # one rung


LIMITS = {
    "dict": lambda n: {"stop": {"training_iteration": n}},
    "max_t": lambda n: {"scheduler": asha(n)},
    "built-in stopper": lambda n: {"stop": MaximumIterationStopper(n)},
    "function": lambda n: {"stop": lambda trial_id, result: result["step"] >= n},
    "own stopper": lambda n: {"stop": Counting(n)},
}


def test_i6_raising_num_samples_adds_exactly_the_missing_trials(fit):
    space = {"x": tune.uniform(0, 1), "steps": 1}
    before = fit(train, space, num_samples=10, resume=True)
    after = fit(train, space, num_samples=25, resume=True)
    assert len(after) == after.num_terminated == len({each.config["x"] for each in after}) == 25
    assert [each.metrics for each in after[:10]] == [each.metrics for each in before]
    assert [starts(each) for each in after] == [[0]] * 25


@pytest.mark.parametrize("limit", LIMITS.values(), ids=LIMITS)
def test_i6_a_raised_limit_reopens_trials_that_hit_it_and_no_pruned_one(fit, limit):
    def run(steps):
        space = {"x": tune.grid_search([2, 3, 1]), "steps": 99, "every": 2}
        settings = {"scheduler": asha(), **limit(steps), **GOAL}
        return fit(train, space, resume=True, max_concurrent_trials=1, **settings)

    assert [len(history(each)) for each in run(10)] == [10, 2, 10]
    assert [starts(each) for each in run(10)] == [[0]] * 3
    first, pruned, last = run(20)
    for result in (first, last):
        assert_whole(result, 20)
        assert starts(result) == [0, 10]
    assert (starts(pruned), history(pruned)) == ([0], [1, 2]) and "ASHA at 2" in pruned.reason


def test_i6_trials_whose_last_result_has_no_checkpoint_stay_stopped_with_one_warning(fit, caplog):
    space = {"every": tune.grid_search([3, 99, 2]), "steps": 99}
    fit(train, space, stop={"step": 4}, resume=True)
    after = fit(train, space, stop={"step": 8}, resume=True)
    assert [len(history(each)) for each in after] == [4, 4, 8]
    assert after.num_terminated == 3
    (warning,) = caplog.messages
    assert warning.startswith("2 of the trials") and "no checkpoint" in warning


def test_a_fixed_trainable_takes_over_an_errored_trial_only_when_asked(fit):
    def fixed(config):
        train({})

    space = {"fail_at": 4, "failures": 99}
    fit(train, space, resume=True)
    (result,) = fit(fixed, space, resume=True)
    assert (result.status, starts(result)) == ("ERROR", [0])
    (result,) = fit(fixed, space, resume=tune.ResumeConfig(errored="resume"))
    assert_whole(result)
    assert starts(result) == [0, 3]


def test_a_wider_grid_runs_only_its_new_points(fit):
    fit(train, {"x": tune.grid_search([1, 2])}, resume=True)
    after = fit(train, {"x": tune.grid_search([3, 2, 1, 4])}, resume=True)
    assert [(each.config["x"], starts(each)) for each in after] == [(x, [0]) for x in (1, 2, 3, 4)]


def test_a_new_range_applies_to_new_trials_only(fit):
    cut_short(fit, {"x": tune.uniform(0, 1)}, at=3, resume=True)
    old, new = fit(train, {"x": tune.uniform(5, 6)}, num_samples=2, resume=True)
    assert old.config["x"] < 1 and new.config["x"] >= 5
    assert_whole(old)


@pytest.mark.parametrize(("name", "value"), [("metric", "step"), ("mode", "max"), ("seed", 2)])
def test_a_change_that_cannot_apply_is_refused_by_name(fit, tmp_path, name, value):
    settings = {**GOAL, "seed": 1, "resume": True}
    cut_short(fit, at=3, **settings)
    before = contents(tmp_path)
    with pytest.raises(tune.TuneError, match=f"{name}={settings[name]!r}.*{value!r}"):
        fit(train, **settings | {name: value})
    assert contents(tmp_path) == before
    assert_whole(fit(train, **settings)[0])


def test_a_misspelt_metric_can_be_put_right(fit):
    space = {"x": tune.grid_search([2, 1, 3])}
    settings = {"mode": "min", "max_concurrent_trials": 1, "resume": True}
    with pytest.raises(tune.TuneError, match="Did you mean 'loss'"):
        fit(train, space, metric="los", **settings)
    after = fit(train, space, metric="loss", **settings)
    assert [starts(each) for each in after] == [[0]] * 3
    assert after.get_best_result().config == {"x": 1}
