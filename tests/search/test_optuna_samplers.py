import itertools

import numpy as np
import pytest
from optuna import samplers
from search.searchers import square, xs

import steadytune as tune
from steadytune.search.optuna import OptunaSearch
from steadytune.space.seeds import RunSeed

GOAL = {"metric": "loss", "mode": "min"}
pytestmark = pytest.mark.filterwarnings("ignore:.*experimental")


class OwnGenerator(samplers.RandomSampler):
    def __init__(self):
        super().__init__()
        self.generator = np.random.default_rng()

    def sample_independent(self, study, trial, param_name, param_distribution):
        return self.generator.random()


def draws(sampler, seed):
    search = OptunaSearch(sampler=sampler)
    model = search._new_model({"x": tune.uniform(0, 1)}, "loss", "min", seed, -1)
    return [model.suggest(str(number)).config["x"] for number in range(5)][1:]


@pytest.mark.parametrize(
    "make",
    [
        lambda: samplers.QMCSampler(scramble=True),
        lambda: samplers.QMCSampler(scramble=True, seed=3),
        lambda: samplers.TPESampler(seed=3),
        lambda: samplers.GridSampler({"x": [n / 50 for n in range(50)]}),
        OwnGenerator,
    ],
)
def test_every_sampler_follows_the_runs_seed(make):
    first, again, other = (draws(make(), RunSeed(seed, is_given=True)) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("is_given", [False, True])
def test_a_samplers_own_seed_counts_too(is_given):
    def run(own, runs):
        sampler = samplers.QMCSampler(scramble=True, seed=own)
        return draws(sampler, RunSeed(7 if is_given else runs, is_given))

    assert run(1, runs=5) == run(1, runs=6) != run(2, runs=5)


def test_the_seed_of_tune_config_reaches_a_seeded_sampler_and_a_subclass(fit):
    class Subclass(OptunaSearch):
        def suggest(self, trial_id):
            return super().suggest(trial_id)

    def run(search, seed):
        return xs(fit(square, {"x": tune.uniform(0, 1)}, search_alg=search, seed=seed, **GOAL))

    assert run(Subclass(), 1) == run(Subclass(), 1)
    seeded = samplers.RandomSampler(seed=0)
    assert run(OptunaSearch(sampler=seeded), 1) != run(OptunaSearch(sampler=seeded), 2)


EXHAUSTIVE = {
    "grid": lambda seed: samplers.GridSampler({"x": [1, 2], "y": ["a", "b"]}, seed=seed),
    "brute force": lambda seed: samplers.BruteForceSampler(seed=seed),
}


@pytest.mark.parametrize("kind", EXHAUSTIVE)
def test_an_exhaustive_sampler_runs_each_point_once_across_resumes(fit, caplog, kind):
    space = {"g": tune.grid_search([0, 1]), "x": tune.choice([1, 2]), "y": tune.choice(["a", "b"])}
    points = [{"g": 0, "x": 2, "y": "a"}]
    for seed, samples in enumerate([2, -1, 20]):
        search = OptunaSearch(sampler=EXHAUSTIVE[kind](seed), points_to_evaluate=points)
        results = fit(square, space, search_alg=search, num_samples=samples, resume=True, **GOAL)
    made = sorted(tuple(result.config.values()) for result in results)
    assert made == list(itertools.product([0, 1], [1, 2], "ab"))
    assert not caplog.messages


@pytest.mark.parametrize("kind", EXHAUSTIVE)
def test_an_exhaustive_sampler_repeats_nothing_while_trials_are_under_way(kind):
    def define(trial):
        if trial.suggest_int("x", 1, 2) == 2:
            trial.suggest_categorical("y", ["a", "b"])

    search = OptunaSearch(define, sampler=EXHAUSTIVE[kind](0), **GOAL)
    *made, end = (search.suggest(str(number)) for number in range(4))
    assert sorted(tuple(config.values()) for config in made) == [(1,), (2, "a"), (2, "b")]
    assert end == search.FINISHED


def test_a_grid_sampler_says_which_of_its_names_are_not_searched(caplog):
    OptunaSearch({"x": tune.choice([1, 2])}, sampler=EXHAUSTIVE["grid"](0), **GOAL).suggest("0")
    (warning,) = caplog.messages
    assert "values for 'y'" in warning
