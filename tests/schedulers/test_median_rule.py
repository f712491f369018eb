import math

from support import history, report_with, state_of

import steadytune as tune
from steadytune.schedulers import MedianStoppingRule


def follow(config):
    for step in range(state_of(tune.get_checkpoint(), 0), len(config["curve"])):
        report_with(step + 1, {"loss": config["curve"][step]})


class Order(tune.Callback):
    def __init__(self):
        self.seen = []

    def on_trial_result(self, trial, result, **info):
        self.seen.append((int(trial.trial_id[-5:]), result["training_iteration"]))


def run(fit, curves, rule=None, **settings):
    scheduler = MedianStoppingRule("training_iteration", **{"grace_period": 2, **(rule or {})})
    space = {"curve": tune.grid_search(curves)}
    return fit(follow, space, scheduler=scheduler, metric="loss", mode="min", **settings)


PEERS = [[99, 2, 2, 2], [99, 4, 2, 0], [99, 9, 9, 9]]  # the medians of their means: 4, 3, 2


def test_a_trial_stops_once_its_best_is_worse_than_the_median_of_the_means(fit):
    for curve, end in [
        ([0, 5, 0, 0], 2),
        ([0, 4, 9, 0], 3),
        ([0, 3, 9, 9, 9], 4),
        ([9, 2, 9, 9, 9], 5),
    ]:
        results = run(fit, [*PEERS, curve], max_concurrent_trials=1)
        assert len(history(results[3])) == end
    results = run(fit, [*PEERS, [0, math.nan, 0]], max_concurrent_trials=1)
    assert results[3].reason == "stopped by the median rule at 2: best loss inf, median 4"


def test_trials_without_peers_give_way_until_there_are_enough(fit):
    order = Order()
    backend = tune.LocalBackend(num_cpus=1)
    run(fit, [[1] * 3] * 3, {"min_samples_required": 2}, backend=backend, callbacks=[order])
    assert order.seen[:6] == [(0, 1), (0, 2), (1, 1), (1, 2), (2, 1), (2, 2)]
    assert len(order.seen) == 9


def test_without_hard_stop_a_poor_trial_finishes_last(fit):
    order = Order()
    rule = {"min_samples_required": 1, "min_time_slice": 99, "hard_stop": False}
    backend = tune.LocalBackend(num_cpus=1)
    run(fit, [[1] * 4, [5] * 4, [0] * 4], rule, backend=backend, callbacks=[order])
    assert order.seen[4:] == [(1, 1), (1, 2), (2, 1), (2, 2), (2, 3), (2, 4), (1, 3), (1, 4)]
