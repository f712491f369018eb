import math
import random

import pytest
from search.searchers import Counting, xs
from support import report_with

import steadytune as tune
from steadytune.experiment.goal import undominated
from steadytune.schedulers import ASHAScheduler
from steadytune.search.optuna import OptunaSearch

GOAL = {"metric": ["accuracy", "latency"], "mode": ["max", "min"]}
POINTS = [(1, 5), (2, 2), (3, 4), (math.nan, 0), (1, 1), (3, 9), (9, 30), (2, 2)]
SPACE = {"x": tune.grid_search(range(len(POINTS)))}


def train(config):
    accuracy, latency = POINTS[config["x"]]
    report_with(0, {"accuracy": accuracy, "latency": latency})


@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_the_front_is_all_that_nothing_dominates(size):
    rng = random.Random(size)
    points = [tuple(rng.randrange(6) for _ in range(size)) for _ in range(60)]

    def is_beaten(point):
        return any(other != point and all(map(int.__le__, other, point)) for other in points)

    expected = sorted(point for point in points if not is_beaten(point))
    assert undominated((point, point) for point in points) == expected


def test_the_front_is_sorted_and_keeps_its_checkpoints(fit):
    results = fit(train, SPACE, keep_best_trials=0, **GOAL)
    for grid in (results, tune.load(results.experiment_path)):
        assert xs(grid.get_pareto_front()) == [6, 2, 1, 7, 4]
        assert xs(result for result in grid if result.checkpoint) == [1, 2, 4, 6, 7]
    assert results.get_best_result("latency").config == {"x": 3}
    with pytest.raises(ValueError, match="several objectives"):
        results.get_best_result()


def test_the_front_meets_the_constraints(fit):
    results = fit(train, SPACE, constraints=["1 < latency < 20"], keep_best_trials=0, **GOAL)
    assert xs(results.get_pareto_front()) == [2, 1, 7]
    assert xs(result for result in results if result.checkpoint) == [1, 2, 7]


def test_optuna_takes_the_runs_lists(fit):
    searcher = OptunaSearch()
    fit(train, {"x": tune.randint(0, 3)}, search_alg=searcher, num_samples=2, **GOAL)
    assert [each.name for each in searcher._ot_study.directions] == ["MAXIMIZE", "MINIMIZE"]
    assert [len(trial.values) for trial in searcher._ot_study.trials] == [2, 2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mode": "max"}, "one mode for each metric"),
        ({"metric": ["a", "a"]}, "each metric once"),
        ({"scheduler": ASHAScheduler()}, "HyperBandScheduler ranks by one metric"),
        ({"scheduler": ASHAScheduler(metric="latency", mode="max")}, "Give it once"),
        ({"search_alg": Counting()}, "Counting does not take"),
        ({"search_alg": OptunaSearch(metric="accuracy", mode="max")}, "Give them once"),
    ],
)
def test_what_cannot_go_by_several_metrics_is_refused(make_tuner, settings, message):
    with pytest.raises(ValueError, match=message):
        make_tuner(train, SPACE, **GOAL | settings)


def test_a_scheduler_may_go_by_one_of_the_metrics(fit):
    scheduler = ASHAScheduler(metric="accuracy")
    space = {"x": tune.grid_search([2, 4])}
    results = fit(train, space, scheduler=scheduler, max_concurrent_trials=1, **GOAL)
    assert "stopped by ASHA at 1: accuracy 1" in results[1].reason


def test_a_resume_cannot_turn_a_mode_round(fit):
    fit(train, {"x": 0}, **GOAL)
    with pytest.raises(tune.TuneError, match="a resume cannot change"):
        fit(train, {"x": 0}, resume=True, **GOAL | {"mode": ["max", "max"]})
