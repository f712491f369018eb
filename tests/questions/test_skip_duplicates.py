import itertools
import random

import pytest
from hyperopt import hp
from search.searchers import xs

import steadytune as tune
from steadytune.experiment.state import RunState
from steadytune.schedulers import AutoScheduler, PopulationBasedTraining
from steadytune.search import BasicVariantGenerator, ConcurrencyLimiter, Searcher
from steadytune.search.factory import make_source
from steadytune.search.hyperopt import HyperOptSearch
from steadytune.search.optuna import OptunaSearch
from steadytune.search.source import NoSuggestion
from steadytune.space.weighted import Weighted

SETTINGS = {"metric": "loss", "mode": "min", "skip_duplicates": True}


def train(config):
    return {"loss": config["x"]}


class Stubborn(Searcher):
    def set_search_properties(self, metric, mode, config, **spec):
        return True

    def suggest(self, trial_id):
        return {"x": 0, "y": "a"}


def configs_of(space, num_samples=-1, points=None):
    search = BasicVariantGenerator(points_to_evaluate=points)
    source = make_source(
        search, space=space, num_samples=num_samples, seed=0, metric=None, mode=None
    )
    source.skip_duplicates()
    source.begin(RunState())
    suggestions = iter(lambda: source.suggest(""), NoSuggestion.FINISHED)
    return [suggestion.config for suggestion in itertools.islice(suggestions, 5000)]


@pytest.mark.parametrize(
    ("x", "count"),
    [
        (7, 1),
        (tune.choice([1, 1, 2]), 2),
        (tune.grid_search([1, 1, 2]), 2),
        (tune.lograndint(1, 300), 299),
        (tune.qrandint(0, 10, 5), 3),
        (tune.quniform(0, 1, 0.1), 11),
        (tune.qloguniform(0.001, 0.1, 0.001), 100),
        (Weighted([1, 2], [1, 1e-12]), 2),
        (tune.choice([0, {"a": tune.randint(0, 3), "b": tune.choice(["x", "y"])}]), 7),
        (tune.choice([0, {"a": tune.grid_search([1, 2, 3]), "b": tune.randint(0, 2)}]), 7),
        (tune.grid_search([{"a": tune.randint(0, 1)}, {"a": tune.randint(1, 9)}]), 9),
        (tune.choice([lambda: 1, lambda: 2]), 2),
        (tune.sample_from(lambda config: config["y"] * 2), 1),
        (tune.sample_from(lambda config: random.randrange(5)), 5),
        (tune.sample_from(lambda config: tune.randint(0, 4)), 4),
    ],
)
def test_a_finite_space_gives_each_config_once(x, count):
    configs = configs_of({"x": x, "y": tune.choice([1, 2])})
    assert len(configs) == len(set(map(repr, configs))) == 2 * count


def test_each_sample_still_covers_the_grid():
    configs = configs_of({"g": tune.grid_search(range(20)), "x": tune.randint(0, 3)}, 2)
    assert [config["g"] for config in configs] == [*range(20)] * 2
    assert len(set(map(repr, configs))) == 40


def test_a_given_point_is_not_drawn_again():
    points = [{"x": 1, "epochs": 5}, {"x": 1}]
    configs = configs_of({"x": tune.randint(0, 2), "epochs": 5}, points=points)
    assert [config["x"] for config in configs] == [1, 0]


@pytest.mark.parametrize(
    "method",
    [
        dict,
        lambda: {"search_alg": OptunaSearch()},
        lambda: {"search_alg": ConcurrencyLimiter(BasicVariantGenerator(), 2)},
        lambda: {"search_alg": "hyperopt"},
        lambda: {"search_alg": Stubborn()},
        lambda: {"scheduler": AutoScheduler(max_t=1)},
    ],
)
@pytest.mark.heavy
def test_any_search_uses_up_the_space_across_a_resume(fit, method):
    space = {"x": tune.randint(0, 7), "y": tune.choice(["a", "b"])}
    assert len(fit(train, space, num_samples=5, **SETTINGS, **method())) == 5
    results = fit(train, space, num_samples=-1, resume=True, **SETTINGS, **method())
    made = sorted((result.config["x"], result.config["y"]) for result in results)
    assert made == list(itertools.product(range(7), "ab"))


def test_hyperopts_own_expressions_are_used_up(fit):
    search = HyperOptSearch({"x": hp.choice("x", [1, 2, 3])})
    assert sorted(xs(fit(train, num_samples=9, search_alg=search, **SETTINGS))) == [1, 2, 3]


def test_optuna_with_a_grid_uses_up_the_space(fit):
    space = {"x": tune.randint(0, 3), "y": tune.grid_search([1, 2])}
    results = fit(train, space, num_samples=-1, search_alg=OptunaSearch(), **SETTINGS)
    assert sorted(xs(results)) == [0, 0, 1, 1, 2, 2]


@pytest.mark.heavy
def test_a_space_that_cannot_be_listed_ends_with_a_warning(fit, caplog):
    def define(trial):
        trial.suggest_int("x", 0, 2)

    results = fit(train, num_samples=9, search_alg=OptunaSearch(define), **SETTINGS)
    assert sorted(xs(results)) == [0, 1, 2]
    assert "Its space may have others" in caplog.text


@pytest.mark.parametrize("search", [None, "optuna"])
def test_repeats_are_no_duplicates(fit, search):
    space = {"x": tune.randint(0, 2)}
    results = fit(train, space, num_samples=9, repeats=2, search_alg=search, **SETTINGS)
    assert sorted(xs(results)) == [0, 0, 1, 1]


def test_objects_are_known_again_at_a_resume(fit):
    space = {"x": 0, "f": tune.choice([lambda: 1, lambda: 2, abs])}
    fit(train, space, num_samples=2, **SETTINGS)
    assert len(fit(train, space, num_samples=9, resume=True, **SETTINGS)) == 3


def test_pbt_refuses_it(make_tuner):
    pbt = PopulationBasedTraining(hyperparam_mutations={"x": [1, 2]})
    with pytest.raises(ValueError, match="PopulationBasedTraining cannot honour"):
        make_tuner(train, scheduler=pbt, **SETTINGS)


def test_a_searcher_that_cannot_take_a_config_back_refuses_it(make_tuner):
    with pytest.raises(ValueError, match="TuneBOHB cannot honour"):
        make_tuner(train, {"x": tune.randint(0, 2)}, search_alg="bohb", **SETTINGS)
