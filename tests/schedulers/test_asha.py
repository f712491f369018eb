import math
import random

import numpy as np
import pytest

import steadytune as tune
from steadytune.schedulers import ASHAScheduler


def follow(config):
    for value in config["curve"]:
        tune.report({"loss": value})


@pytest.fixture
def stops(fit):
    """The iteration at which each curve ends, when they run one at a time."""

    def run(curves, mode="min", **settings):
        space = {"curve": tune.grid_search(curves)}
        scheduler = ASHAScheduler(**settings)
        run.results = fit(
            follow, space, metric="loss", mode=mode, scheduler=scheduler, max_concurrent_trials=1
        )
        return [result.metrics["training_iteration"] for result in run.results]

    return run


@pytest.mark.parametrize("mode", ["min", "max"])
def test_stops_agree_with_the_percentile_rule(stops, mode):
    rng = random.Random(0)
    curves = [[rng.random() for _ in range(12)] for _ in range(40)]
    rungs = {1: [], 3: [], 9: []}
    expected = []
    for curve in curves:
        end = 10
        for rung, earlier in rungs.items():
            score = curve[rung - 1] * (1 if mode == "max" else -1)
            is_worse = bool(earlier) and score < np.percentile(earlier, 100 * 2 / 3)
            earlier.append(score)
            if is_worse:
                end = rung
                break
        expected.append(end)
    assert set(expected) == {1, 3, 9, 10}
    assert stops(curves, mode, max_t=10, reduction_factor=3) == expected


def test_ties_continue_and_the_reason_gives_the_numbers(stops):
    assert stops([[0.52] * 9, [0.52] * 9, [0.71] * 9], max_t=8, grace_period=4) == [8, 8, 4]
    assert stops.results[2].reason == "stopped by ASHA at 4: loss 0.71, cut-off 0.52"


def test_nan_ranks_worst_and_infinity_spoils_no_cut_off(stops):
    curves = [[math.inf] * 3, [math.nan] * 3, [5] * 3, [1] * 3, [9] * 3]
    assert stops(curves, max_t=3) == [3, 1, 3, 3, 1]


def test_the_last_trials_may_outlive_max_t(stops):
    assert stops([[1] * 6], max_t=4, stop_last_trials=False) == [6]


def test_later_brackets_skip_the_first_rungs(stops):
    ends = stops([[rank] * 9 for rank in range(40)], max_t=9, reduction_factor=3, brackets=2)
    assert ends.count(9) == 2
    assert ends.count(1) > ends.count(3) > 0


def test_the_scheduler_may_carry_the_metric_but_not_another_one(fit, make_tuner):
    scheduler = ASHAScheduler(metric="loss", mode="min")
    results = fit(follow, {"curve": tune.grid_search([[2], [1]])}, scheduler=scheduler)
    assert results.get_best_result().config == {"curve": [1]}
    with pytest.raises(ValueError, match="Give it once"):
        make_tuner(follow, scheduler=scheduler, metric="loss", mode="max")
    with pytest.raises(ValueError, match="which way is better"):
        make_tuner(follow, scheduler=ASHAScheduler())
