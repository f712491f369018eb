import math
import random

import pytest
from support import report_with, state_of

import steadytune as tune
from steadytune.schedulers import PB2, bandit, pb2


def gains(best_at, rounds, population=6, seed=0):
    """Random configs, whose rate of gain peaks at `best_at(time)`."""
    rng = random.Random(seed)
    inputs = [[time, 0.0, rng.random()] for time in range(rounds) for _ in range(population)]
    return inputs, [-((x - best_at(time)) ** 2) for time, _, x in inputs]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("early", "late"), [(0.3, 0.3), (0.8, 0.25), (0.2, 0.7)])
def test_the_model_picks_what_has_been_best_lately(early, late, seed):
    inputs, rates = gains(lambda time: early if time < 13 else late, rounds=20, seed=seed)
    (choice,) = bandit.choose(inputs, rates, start=(20, 0.0), pending=[], seed=seed)
    assert choice == pytest.approx(late, abs=0.15)


def test_the_choices_of_one_batch_spread_out():
    def choose(pending):
        return bandit.choose([[0, 0.0, 0.5, 0.5]], [1.0], (1, 0.0), pending, seed=0)

    first = choose([])
    assert math.dist(first, choose([first])) > 0.5


def test_the_model_avoids_where_the_metric_diverged():
    inputs = [[0, 0.0, tenths / 10] for tenths in range(11)]
    rates = [x if x < 0.65 else -math.inf for _, _, x in inputs]
    (choice,) = bandit.choose(inputs, rates, start=(1, 0.0), pending=[], seed=0)
    assert 0.3 < choice < 0.65


def hill(config):
    step, height = state_of(tune.get_checkpoint(), (0, 0.0))
    while step < 16:
        step += 1
        height += 1 - (config["optimizer"]["lr"] - 7) ** 2 / 49
        report_with((step, height), {"max": height, "min": -height})


@pytest.mark.parametrize("mode", ["min", "max"])
def test_clones_find_a_value_far_from_all_first_ones(fit, monkeypatch, mode):
    sizes = []
    choose = bandit.choose

    def watched(inputs, **others):
        sizes.append((len(inputs), len(others["pending"])))
        return choose(inputs, **others)

    monkeypatch.setattr(bandit, "choose", watched)
    monkeypatch.setattr(pb2, "MAX_GAINS", 20)
    scheduler = PB2(
        "training_iteration",
        perturbation_interval=2,
        hyperparam_bounds={"optimizer": {"lr": [0, 10]}, "layers": (3, 3)},
        quantile_fraction=0.5,
        synch=True,
    )
    space = {
        "optimizer": {"lr": tune.grid_search([0.1, 0.2, 0.3, 0.4]), "name": "sgd"},
        "layers": 3,
    }
    results = fit(hill, space, scheduler=scheduler, metric=mode, mode=mode, seed=0)
    config = results.get_best_result().config
    assert config["optimizer"] == {"lr": pytest.approx(7, abs=1.5), "name": "sgd"}
    assert all(type(result.config["layers"]) is int for result in results)
    assert sizes[:2] == [(4, 0), (4, 1)]
    assert max(sizes) == (20, 1)


@pytest.mark.parametrize(
    "bounds",
    [None, {}, {"a": {}}, {"a": [1]}, {"a": [2, 1]}, {"a": [0, math.inf]}, {"a": ["x", "y"]}],
)
def test_bad_bounds_are_refused(bounds):
    with pytest.raises(ValueError, match="hyperparam_bounds"):
        tune.create_scheduler("pb2", hyperparam_bounds=bounds)
