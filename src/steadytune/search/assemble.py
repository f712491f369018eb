"""From a user's `search_alg` and `param_space` to the `Source` that the engine asks."""

from typing import Any

from steadytune.errors import check_number, did_you_mean
from steadytune.experiment.values import describe
from steadytune.search.basic_variant import BasicVariantGenerator
from steadytune.search.plan import GridPlan
from steadytune.search.random_source import RandomSource
from steadytune.search.source import Source
from steadytune.search.space import Space

_DEFAULT_NAMES = ("random", "variant_generator")


def check_space(space: dict[Any, Any]) -> None:
    """Raise TypeError or ValueError unless `space` can be searched. No `sample_from` runs."""
    Space(space)


def make_source(
    search_alg: object,
    *,
    space: dict[Any, Any],
    num_samples: int,
    seed: int,
    metric: str | None,
    mode: str | None,
) -> Source:
    """Check a search, and make one driver's `Source` for it.

    The caller applies a `BasicVariantGenerator`'s own `seed` and `max_concurrent`: `seed` here is
    the one that the run stores. `metric` and `mode` are for searches that learn from results.
    """
    settings = _settings(search_alg)
    check_number("num_samples", num_samples, least=-1, whole=True)
    compiled = Space(space)
    plan = GridPlan(compiled, int(num_samples), settings.points_to_evaluate)
    return RandomSource(compiled, plan, seed, constant_grid=settings.constant_grid_search)


def _settings(search_alg: object) -> BasicVariantGenerator:
    if isinstance(search_alg, BasicVariantGenerator):
        return search_alg
    if search_alg is None or (isinstance(search_alg, str) and search_alg.lower() in _DEFAULT_NAMES):
        return BasicVariantGenerator()
    hint = did_you_mean(search_alg, _DEFAULT_NAMES) if isinstance(search_alg, str) else ""
    if search_alg is BasicVariantGenerator:
        hint = " Call the class: BasicVariantGenerator()."
    raise TypeError(
        'search_alg must be None, "random" or a BasicVariantGenerator, '
        f"not {describe(search_alg)}.{hint}"
    )
