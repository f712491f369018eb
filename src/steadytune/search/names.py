"""Searchers by name."""

from typing import Any

from steadytune.errors import did_you_mean
from steadytune.search.basic_variant import BasicVariantGenerator
from steadytune.search.bohb import TuneBOHB
from steadytune.search.hyperopt import HyperOptSearch
from steadytune.search.optuna import OptunaSearch
from steadytune.search.searcher import Searcher

_SEARCHERS: dict[str, type[Searcher | BasicVariantGenerator]] = {
    "random": BasicVariantGenerator,
    "variant_generator": BasicVariantGenerator,
    "optuna": OptunaSearch,
    "bohb": TuneBOHB,
    "hyperopt": HyperOptSearch,
}
_GAUSSIAN_PROCESS = "OptunaSearch(sampler=optuna.samplers.GPSampler())"
_ALTERNATIVES = {
    "ax": _GAUSSIAN_PROCESS,
    "bayesopt": _GAUSSIAN_PROCESS,
    "hebo": _GAUSSIAN_PROCESS,
    "nevergrad": "OptunaSearch(sampler=optuna.samplers.CmaEsSampler())",
    "zoopt": '"optuna"',
}


def create_searcher(search_alg: str, **kwargs: Any) -> Searcher | BasicVariantGenerator:
    """The search of this name, made with `kwargs`: `create_searcher("optuna", seed=1)`."""
    name = str(search_alg).lower()
    if name in _ALTERNATIVES:
        raise ValueError(f"The searcher {name!r} is not offered. Use {_ALTERNATIVES[name]}.")
    if name not in _SEARCHERS:
        raise ValueError(
            f"There is no searcher {search_alg!r}.{did_you_mean(name, _SEARCHERS)} "
            'search_alg must be "random", "optuna", "hyperopt", "bohb" or a Searcher.'
        )
    return _SEARCHERS[name](**kwargs)
