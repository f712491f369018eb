import math

import pytest
from support import report_with, state_of

import steadytune as tune
from steadytune.schedulers import ASHAScheduler, HyperBandScheduler, MedianStoppingRule

GOAL = {"metric": "score", "mode": "max"}


def follow(config):
    curve = config["curve"]
    for index in range(state_of(tune.get_checkpoint(), 0), len(curve)):
        report_with(index + 1, {"epoch": curve[index][0], "score": curve[index][1]})


def last_epochs(fit, curves, scheduler, **settings):
    space = {"curve": tune.grid_search(curves)}
    results = fit(follow, space, scheduler=scheduler, **GOAL, **settings)
    return [result.metrics["epoch"] for result in results]


SPARSE = [(3, 3.0), (9, 9.0)]
DENSE = [(epoch, 1.1 * epoch) for epoch in range(1, 10)]


@pytest.mark.parametrize(
    "scheduler",
    [
        MedianStoppingRule("epoch", grace_period=1, min_samples_required=2),
        ASHAScheduler("epoch", max_t=9, reduction_factor=4),
    ],
    ids=["median", "asha"],
)
def test_no_trial_is_judged_by_its_peers_later_results(fit, scheduler):
    assert last_epochs(fit, [SPARSE, SPARSE, DENSE], scheduler, max_concurrent_trials=1)[2] == 9


def test_hyperband_stops_no_trial_for_its_peers_later_results(fit):
    scheduler = HyperBandScheduler("epoch", max_t=4, reduction_factor=4)
    first_bracket = [[(4, 0.0)]] * 2
    assert last_epochs(fit, [*first_bracket, SPARSE, DENSE], scheduler)[3] == 4


def test_one_nan_does_not_spoil_a_peers_mean(fit):
    peer = [(1, math.nan), (2, 9.0), (3, 9.0)]
    poor = [(epoch, 1.0) for epoch in (1, 2, 3)]
    rule = MedianStoppingRule("epoch", grace_period=1, min_samples_required=1)
    assert last_epochs(fit, [peer, poor], rule, max_concurrent_trials=1) == [3, 2]
