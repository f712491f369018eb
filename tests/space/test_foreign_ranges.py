import argparse
import collections
import dataclasses
import functools
import types

import numpy as np
import pytest
from search.searchers import Counting

import steadytune as tune
from steadytune.schedulers import PopulationBasedTraining
from steadytune.search.optuna import OptunaSearch
from steadytune.space.foreign_ranges import as_ours
from steadytune.space.unreached_ranges import unreached_warnings

GOAL = {"metric": "loss", "mode": "min"}


def constant(config):
    return {"loss": 1}


@dataclasses.dataclass(slots=True, frozen=True)
class Slotted:
    inner: object


@pytest.mark.heavy
def test_rays_ranges_are_ours_of_the_same_name():
    import ray.tune

    calls = {
        **dict.fromkeys(["uniform", "loguniform", "randn"], (0.5, 2.0)),
        **dict.fromkeys(["quniform", "qloguniform", "qrandn"], (0.5, 2.0, 0.25)),
        **dict.fromkeys(["randint", "lograndint"], (1, 9)),
        **dict.fromkeys(["qrandint", "qlograndint"], (2, 8, 2)),
        "choice": (["a", "b"],),
        "sample_from": (constant,),
    }
    for name, arguments in calls.items():
        translated = as_ours(getattr(ray.tune, name)(*arguments), "x")
        assert repr(translated) == repr(getattr(tune, name)(*arguments))


@pytest.mark.parametrize("search", ["random", "optuna"])
def test_optunas_distributions_are_searched_in_lists_and_choices(fit, caplog, search):
    from optuna.distributions import FloatDistribution, IntDistribution

    space = {
        "pair": [IntDistribution(3, 3), IntDistribution(1, 7, step=3)],
        "x": tune.choice([FloatDistribution(0.05, 0.25, step=0.1)]),
    }
    for result in fit(constant, space, search_alg=search, num_samples=3, **GOAL):
        assert result.config["pair"] in ([3, 1], [3, 4], [3, 7])
        assert result.config["x"] in (0.05, 0.15, 0.25)
    assert not caplog.messages


def test_a_scipy_distribution_arrives_whole_with_one_warning(fit, caplog):
    from scipy.stats import norm

    space = {"model": {"noise": norm(5, 1)}}
    results = fit(lambda config: {"mean": config["model"]["noise"].mean()}, space)
    assert results[0].metrics["mean"] == 5
    (warning,) = caplog.messages
    assert "SciPy's ranges at 'model/noise'" in warning


@pytest.mark.parametrize("inner", [tune.uniform(0, 1), tune.grid_search([1, 2]), 0.5], ids=repr)
@pytest.mark.parametrize(
    "holder",
    [
        Slotted,
        lambda inner: types.SimpleNamespace(layers=[inner]),
        lambda inner: argparse.Namespace(lr=inner),
        lambda inner: collections.deque([inner]),
        lambda inner: functools.partial(dict, lr=inner),
        lambda inner: np.array([None, inner]),
        lambda inner: {Slotted(inner if not isinstance(inner, dict) else tune.randn()): 1},
        lambda inner: tune.choice([collections.UserDict(lr=inner)]),
    ],
)
def test_only_an_object_that_hides_a_range_is_warned_about(holder, inner):
    warnings = unreached_warnings({"model": holder(inner), "x": tune.uniform(0, 1)})
    assert ["inside 'model" in warning for warning in warnings] == [True] * (inner != 0.5)


def test_a_hidden_range_is_named_under_every_searcher(fit, caplog):
    hidden = {"opt": Slotted(tune.uniform(0, 1))}
    fit(constant, hidden, search_alg=Counting(), num_samples=2, **GOAL)
    fit(constant, search_alg=OptunaSearch(hidden), **GOAL)
    fit(tune.with_parameters(lambda config, opt: None, opt=tune.uniform(0, 1)))
    assert sum("'opt'" in message for message in caplog.messages) == 3


def test_other_mappings_are_searched_and_stay_themselves_if_constant(fit, caplog):
    from omegaconf import OmegaConf

    space = {
        "hydra": OmegaConf.create({"depth": tune.grid_search([2, 4]), "a": 1, "b": "${a}"}),
        "fixed": OmegaConf.create({"width": 8}),
        "other": collections.UserDict(x=tune.randint(5, 6)),
    }
    results = fit(lambda config: {"width": config["fixed"].width}, types.MappingProxyType(space))
    assert [r.config["hydra"] for r in results] == [{"depth": d, "a": 1, "b": 1} for d in (2, 4)]
    assert {(r.metrics["width"], r.config["other"]["x"]) for r in results} == {(8, 5)}
    assert not caplog.messages


def test_pbt_refuses_ranges_that_it_cannot_move():
    from scipy.stats import norm

    for how in (norm(), [norm()], [Slotted(tune.randn())], tune.choice([tune.randn()])):
        with pytest.raises((TypeError, ValueError), match=r"\['lr'\]"):
            PopulationBasedTraining(hyperparam_mutations={"lr": how})
