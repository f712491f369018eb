"""What a script may change when it runs again with `resume=True`."""

import functools
import json
import random
import shutil
import time
from pathlib import Path

import pytest
from journals import RunBuilder
from resumable import assert_whole, contents, cut_short, starts, train
from support import checkpoint_folders, history, report_with, run_script, wait_for

import steadytune as tune
from steadytune.schedulers import ASHAScheduler, HyperBandScheduler
from steadytune.stopper import MaximumIterationStopper, NoopStopper

GOAL = {"metric": "loss", "mode": "min"}


class Counting(NoopStopper):
    def __init__(self, limit):
        self.limit = limit
        self.counts = {}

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


def test_raising_num_samples_adds_exactly_the_missing_trials(fit):
    space = {"x": tune.uniform(0, 1), "steps": 1}
    before = fit(train, space, num_samples=3, resume=True)
    after = fit(train, space, num_samples=8, resume=True)
    assert len(after) == after.num_terminated == len({each.config["x"] for each in after}) == 8
    assert [each.metrics for each in after[:3]] == [each.metrics for each in before]
    assert [starts(each) for each in after] == [[0]] * 8


@pytest.mark.parametrize("limit", LIMITS.values(), ids=LIMITS)
def test_a_raised_limit_reopens_trials_that_hit_it_and_no_pruned_one(fit, limit):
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


def test_trials_whose_last_result_has_no_checkpoint_stay_stopped_with_one_warning(fit, caplog):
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


class Scale:
    def __init__(self, by):
        self.by = by
        self.tags = {"a", "b"}

    def __call__(self):
        return self.by


ALIKE = {
    "objects": Scale,
    "lambdas": {1: lambda: 1, 2: lambda: 2, 3: lambda: 3}.get,
    "closures": lambda n: lambda: n,
    "partials": lambda n: functools.partial(Scale.__call__, Scale(n)),
}


@pytest.mark.parametrize(
    ("make", "wrap", "search"),
    [
        *(pytest.param(make, lambda f: [f], None, id=name) for name, make in ALIKE.items()),
        pytest.param(Scale, lambda f: [f, tune.uniform(0, 1)], None, id="beside a range"),
        pytest.param(Scale, lambda f: [f], "optuna", id="optuna"),
        pytest.param(Scale, lambda f: [f], "hyperopt", id="hyperopt"),
    ],
)
def test_a_wider_grid_of_values_that_look_alike_runs_only_its_new_point(fit, make, wrap, search):
    def run(*numbers):
        space = {"f": tune.grid_search([wrap(make(n)) for n in numbers])}
        results = fit(
            lambda c: {"loss": c["f"][0]()}, space, resume=True, search_alg=search, **GOAL
        )
        return [result.metrics["loss"] for result in results]

    assert sorted(run(1, 2)) == [1, 2]
    assert run(3, 1, 2)[2:] == [3]


def test_a_value_that_replaces_its_lookalike_is_run_and_named(fit, caplog):
    for by in (1, 2):
        results = fit(lambda c: c["f"](), {"f": tune.grid_search([Scale(by)])}, resume=True)
    assert [result.metrics["_metric"] for result in results] == [1, 2]
    assert caplog.text.count("Scale object>, differs in its state") == 1


def test_a_value_with_a_repr_of_its_own_is_the_same_whatever_its_state(fit):
    class Model(Scale):
        def __repr__(self):
            return "Model()"

    for _ in range(2):
        space = {"f": tune.grid_search([Model(random.SystemRandom().random())])}
        assert len(fit(lambda c: c["f"](), space, resume=True)) == 1


SCRIPT = """
import functools
import steadytune as tune

def plus_one(function):
    return functools.wraps(function)(lambda: function() + 1)

class Opt:
    def __init__(self, by):
        self.by, self.tags = by, {{"a", "b", "c", "d"}}

    def __call__(self):
        return self.by * 10 / {divisor}

@plus_one
def decorated():
    return 40 / {divisor}

def made(n):
    def inner():
        return n
    return inner

space = {{"f": tune.grid_search([*map(Opt, {numbers}), decorated, made(5), made(6)])}}
run = tune.RunConfig("exp", ".", verbose=0, resume=tune.ResumeConfig(errored="{errored}"))
results = tune.Tuner(lambda config: config["f"](), param_space=space, run_config=run).fit()
print(sorted(result.metrics.get("_metric", -1) for result in results))
"""


@pytest.mark.parametrize("errored", ["resume", "restart"])
def test_a_fix_to_the_scripts_code_in_a_config_value_applies_to_old_trials(tmp_path, errored):
    def run(seed, **blanks):
        source = SCRIPT.format(errored=errored, **blanks)
        return run_script(tmp_path, source, env={"PYTHONHASHSEED": seed}).strip()

    assert run("1", divisor=0, numbers=[1, 2]) == "[-1, -1, -1, 5, 6]"
    assert run("2", divisor=1, numbers=[3, 1, 2]) == "[5, 6, 10.0, 20.0, 30.0, 41.0]"


@pytest.mark.parametrize("how", ["resume", "restart", "paused"])
def test_a_resume_asks_for_the_scripts_current_resources(fit, how):
    def needs_two(config):
        cpus = tune.get_context().get_trial_resources().required_resources["CPU"]
        if how == "paused" and cpus < 2:
            train(config)
        assert cpus == 2
        return {"cpus": cpus}

    if how == "paused":
        cut_short(fit, at=3, trainable=needs_two)
    else:
        assert fit(needs_two).num_errors == 1
    resume = tune.ResumeConfig(errored="skip" if how == "paused" else how)
    (result,) = fit(tune.with_resources(needs_two, {"cpu": 2}), resume=resume)
    assert (result.status, result.metrics["cpus"]) == ("TERMINATED", 2)


def test_keep_best_trials_ranks_by_the_last_result_that_has_the_metric(fit):
    def ends_with_a_note(config):
        report_with({}, {"loss": config["x"] % 3})  # the run's best checkpoint is the last trial's
        tune.report({"loss": config["x"]})
        tune.report({"note": "over"})

    results = fit(ends_with_a_note, {"x": tune.grid_search([5, 1, 3])}, keep_best_trials=1, **GOAL)
    assert [len(checkpoint_folders(result)) for result in results] == [0, 1, 1]


@pytest.mark.parametrize(("is_endless", "status"), [(False, "TERMINATED"), (True, "PAUSED")])
def test_a_first_report_after_the_time_budget_may_be_the_trials_last(fit, is_endless, status):
    def late(config):
        journal = Path(tune.get_context().get_trial_dir(), "../runs/0001/journal/00000001.jsonl")
        wait_for(lambda: json.loads(journal.read_text().split("\n")[-2])["elapsed"] > 1)
        tune.report({"loss": 1})
        while is_endless:
            tune.report({"loss": 1})

    (result,) = fit(late, time_budget_s=1)
    assert (result.status, history(result)) == (status, [1])


def test_a_misspelt_checkpoint_score_warns_once_with_the_right_name(fit, caplog):
    fit(train, num_samples=2, num_to_keep=1, checkpoint_score_attribute="los")
    (warning,) = caplog.messages
    assert "'los'. Did you mean 'loss'?" in warning


def test_the_sweep_after_a_crash_leaves_a_users_copy_of_a_trial_alone(fit, tmp_path):
    RunBuilder(tmp_path / "exp")  # which never closes
    unborn = tmp_path / "exp/train_abc_00007"
    copy = tmp_path / "exp/best_train_abc_00007"
    unborn.mkdir()
    (unborn / "model").write_text("weights")
    shutil.copytree(unborn, copy)
    fit(train, resume=True)
    assert ((copy / "model").read_text(), unborn.exists()) == ("weights", False)


def test_copying_a_checkpoint_in_report_is_not_a_stall(fit, tmp_path):
    def slow_disk(config):
        from steadytune.worker import session

        copy_in = session.copy_in

        def copy_slowly(*paths):
            time.sleep(3)
            (tmp_path / "copied slowly").touch()
            return copy_in(*paths)

        session.copy_in = copy_slowly
        report_with({}, {"loss": 1})

    (result,) = fit(slow_disk, stall_timeout_s=1.5)
    assert (tmp_path / "copied slowly").exists()
    assert (result.status, len(checkpoint_folders(result))) == ("TERMINATED", 1)


@pytest.mark.parametrize("reads", [False, True])
def test_a_function_that_ignores_its_checkpoint_is_told_once(fit, caplog, reads):
    def forgetful(config):
        if reads:
            tune.get_checkpoint()
        report_with({}, {"loss": 1})
        report_with({}, {"loss": 1})
        raise ValueError

    fit(forgetful, max_failures=2)
    assert caplog.text.count("without calling get_checkpoint()") == (not reads)


class OnlySaves(tune.Trainable):
    def step(self):
        return {"loss": 1, "done": True}

    def save_checkpoint(self, checkpoint_dir):
        return {}


@pytest.mark.parametrize(
    "settings", [{"resume": True}, {"max_failures": 1}, {"scheduler": HyperBandScheduler()}]
)
def test_a_class_that_cannot_load_is_refused_if_it_may_have_to(make_tuner, settings):
    with pytest.raises(TypeError, match="OnlySaves has save_checkpoint but no load_checkpoint"):
        make_tuner(OnlySaves, **settings, **GOAL)


def test_a_class_that_cannot_load_and_never_has_to_gets_one_warning(fit, caplog):
    assert fit(OnlySaves, scheduler=asha(), **GOAL).num_terminated == 1
    assert caplog.text.count("no load_checkpoint") == 1
