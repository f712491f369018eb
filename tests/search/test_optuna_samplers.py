import importlib.util
import itertools
import json
import statistics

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


class NoFallback(samplers.RandomSampler):
    """Draws the start-up trials of a sampler whose model must make all the others."""

    def sample_independent(self, study, trial, param_name, param_distribution):
        assert trial.number < 4, f"{param_name} of trial {trial.number} was drawn at random"
        return super().sample_independent(study, trial, param_name, param_distribution)


def modelled(kind, trials, resume_every):
    """The losses of a search that is rebuilt from its notes now and then, as a resume does it."""
    space = {"x": tune.uniform(-5, 5), "more": {"n": tune.randint(0, 9), "z": tune.randn()}}
    made = []
    for number in range(trials):
        if number % resume_every == 0:
            sampler = kind(n_startup_trials=4, independent_sampler=NoFallback())
            model = OptunaSearch(sampler=sampler)._new_model(space, "loss", "min", RunSeed(1), -1)
            for index, (suggestion, loss) in enumerate(made):
                model.recall(
                    str(index), suggestion.config, json.loads(json.dumps(suggestion.origin))
                )
                model.note(str(index), {"loss": loss})
                model.end(str(index), error=False)
        suggestion = model.suggest(str(number))
        config = suggestion.config
        loss = (config["x"] - 3) ** 2 + abs(config["more"]["n"] - 2) + config["more"]["z"] ** 2
        made.append((suggestion, float("nan") if number == 5 else loss))
        model.note(str(number), {"loss": made[-1][1]})
        model.end(str(number), error=False)
    return [loss for _, loss in made[6:]]


@pytest.mark.heavy
def test_cma_es_converges_and_keeps_its_generations_across_resumes():
    whole = modelled(samplers.CmaEsSampler, 150, resume_every=1000)
    assert statistics.median(whole[-20:]) < 0.5  # at random, it would be over 12
    assert modelled(samplers.CmaEsSampler, 150, resume_every=11) == whole


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore:Clip non-finite")
def test_the_gaussian_process_makes_the_same_trials_across_resumes():
    pytest.importorskip("torch")
    whole = modelled(samplers.GPSampler, 10, resume_every=1000)
    assert modelled(samplers.GPSampler, 10, resume_every=7) == whole


@pytest.mark.heavy
@pytest.mark.parametrize("kind", [samplers.CmaEsSampler, samplers.GPSampler])
def test_a_sampler_with_a_model_uses_it_in_a_resumed_run(fit, kind):
    if kind is samplers.GPSampler:
        pytest.importorskip("torch")
    space = {"x": tune.uniform(0, 1), "y": tune.loguniform(1, 9)}
    for samples in (5, 8):
        sampler = kind(n_startup_trials=2, independent_sampler=NoFallback())
        settings = {"num_samples": samples, "resume": True, "max_concurrent_trials": 2, **GOAL}
        results = fit(square, space, search_alg=OptunaSearch(sampler=sampler), **settings)
    assert len(set(xs(results))) > 5 and len(results) == 8 and not results.errors


def test_cma_es_says_what_to_install(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "cmaes")
    with pytest.raises(ImportError, match="pip install cmaes"):
        OptunaSearch(sampler=samplers.CmaEsSampler())
