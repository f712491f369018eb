import math
import statistics

import pytest
from optuna import samplers
from search.searchers import Counting, xs
from support import report_with, state_of

import steadytune as tune
from steadytune.experiment.goal import parse_constraints
from steadytune.schedulers import ASHAScheduler, HyperBandScheduler, MedianStoppingRule
from steadytune.schedulers.policy import Policy
from steadytune.search.optuna import OptunaSearch
from steadytune.search.searcher import Searcher

GOAL = {"metric": "accuracy", "mode": "max", "constraints": ["latency <= 20"]}
SIZES = {"x": tune.grid_search([1, 2, 3, 4])}


def sized(config):
    report_with(config["x"], {"accuracy": config["x"], "latency": 10 * config["x"]})


@pytest.mark.parametrize(
    ("text", "meets", "misses"),
    [
        ("a <= 20", 20, 20.001),
        ("a<20", 19, 20),
        ("-1e-3 <= a", 0, -1),
        ("a == 0", 0, 1),
        ("0 < a <= 5", 5, 0),
        ("a >= 1", 10**400, math.nan),
        ("a <= 1", -math.inf, 10**400),
        ("a <= 1", 0, None),
    ],
)
def test_a_constraint_is_met_on_one_side_only(text, meets, misses):
    constraints = parse_constraints((text,))
    assert constraints.violation_by({"a": meets}.get) == 0
    assert constraints.violation_by({"a": misses}.get) > 0


def test_the_violation_grows_with_the_distance():
    constraints = parse_constraints(("val/top-1 error <= 2",))
    found = [constraints.violation_by({"val/top-1 error": n}.get) for n in (3, 9, math.nan)]
    assert found == [0.5, 3.5, math.inf]


@pytest.mark.parametrize(
    "text",
    ["", "a", "a <= b", "a = 1", "a != 1", "1 < 2", "a + b <= 1", "a <= nan", "a < 1 and b < 2"],
)
def test_what_is_no_comparison_with_a_number_is_refused(text):
    with pytest.raises(ValueError, match="must compare one metric"):
        tune.TuneConfig(constraints=[text])


def test_the_best_result_and_the_checkpoints_that_stay_meet_the_constraints(fit):
    results = fit(sized, SIZES, keep_best_trials=1, **GOAL)
    for grid in (results, tune.load(results.experiment_path)):
        assert grid.get_best_result().config == {"x": 2}
        assert state_of(grid.get_best_checkpoint()) == 2
        assert [bool(result.checkpoint) for result in grid] == [False, True, False, False]


def test_the_best_feasible_checkpoint_outlives_num_to_keep(fit):
    def grows(config):
        for size in (1, 2, 3, 4):
            sized({"x": size})

    assert state_of(fit(grows, num_to_keep=1, **GOAL).get_best_checkpoint()) == 2


@pytest.mark.parametrize("when", [0, 1])
def test_a_constrained_metric_may_be_reported_only_once(fit, when):
    def train(config):
        if when == 0:
            tune.report({"latency": 10 * config["x"]})
        report_with(config["x"], {"accuracy": config["x"]})
        if when == 1:
            tune.report({"latency": 10 * config["x"]})

    results = fit(train, SIZES, keep_best_trials=1, **GOAL)
    assert results.get_best_result().config == {"x": 2}
    assert state_of(results.get_best_checkpoint()) == 2


@pytest.mark.parametrize("sizes", [[3], [4, 3]])
def test_without_a_feasible_trial_the_closest_is_named(fit, capsys, sizes):
    results = fit(sized, {"x": tune.grid_search(sizes)}, verbose=1, **GOAL)
    said = capsys.readouterr().out
    assert "No trial meets the constraints: latency <= 20." in said
    assert "New best" not in said
    with pytest.raises(RuntimeError, match=r"The closest is \S+, with latency=30"):
        results.get_best_result()


def test_a_misspelt_metric_stops_the_run(fit):
    with pytest.raises(tune.TuneError, match="Did you mean 'latency'"):
        fit(sized, SIZES, **GOAL | {"constraints": ["latenzy <= 20"]})


@pytest.mark.parametrize(
    "scheduler",
    [
        ASHAScheduler(max_t=4, reduction_factor=2),
        ASHAScheduler(max_t=4, reduction_factor=2, promote=True),
        HyperBandScheduler(max_t=4, reduction_factor=2),
        MedianStoppingRule("training_iteration", grace_period=1, min_samples_required=1),
    ],
)
def test_schedulers_stop_a_trial_that_misses_the_constraints(fit, scheduler):
    def train(config):
        for step in range(state_of(tune.get_checkpoint(), 0), 4):
            report_with(step + 1, {"accuracy": config["x"], "latency": 10 * config["x"]})

    space = {"x": tune.grid_search([1, 2, 1, 2, 1, 9])}
    resources = tune.with_resources(train, {"cpu": 2})
    last = fit(resources, space, scheduler=scheduler, **GOAL)[-1]
    assert last.metrics["training_iteration"] < 4
    assert "accuracy outside the constraints" in last.reason


def test_a_users_searcher_hears_of_an_infeasible_trial_as_the_worst(fit):
    searcher = Counting()
    fit(
        lambda config: {"loss": -config["x"], "size": config["x"]},
        metric="loss",
        mode="min",
        constraints=["size < 2"],
        search_alg=searcher,
        num_samples=3,
    )
    assert [loss for _, loss, _ in sorted(searcher.ends)] == [0, -1, math.inf]


@pytest.mark.heavy
@pytest.mark.parametrize(
    "search",
    [OptunaSearch, lambda: OptunaSearch(sampler=samplers.CmaEsSampler()), lambda: "hyperopt"],
)
def test_searchers_learn_to_stay_within_the_constraints(fit, search):
    results = fit(
        lambda config: {"accuracy": config["x"], "latency": config["x"]},
        {"x": tune.uniform(0, 50), "y": tune.uniform(0, 1)},
        search_alg=search(),
        num_samples=50,
        max_concurrent_trials=1,
        seed=0,
        **GOAL,
    )
    # Going by the accuracy alone leads to 50.
    assert statistics.median(xs(results)[30:]) < 25
    assert 17 < results.get_best_result().config["x"] <= 20


def test_a_built_in_method_refuses_what_it_does_not_list(make_tuner):
    built_in = {"__module__": "steadytune.new"}
    policy = type("NewPolicy", (Policy,), built_in)
    scheduler = type("New", (ASHAScheduler,), built_in | {"_make_policy": lambda *_: policy()})
    with pytest.raises(ValueError, match=r"New cannot honour TuneConfig\(constraints="):
        make_tuner(sized, SIZES, scheduler=scheduler(), **GOAL)
    searcher = type("NewSearch", (Searcher,), built_in)
    with pytest.raises(ValueError, match=r"NewSearch cannot learn from TuneConfig\(constraints="):
        make_tuner(sized, search_alg=searcher(), **GOAL)
