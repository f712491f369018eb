"""From a user's `search_alg` and `param_space` to the `ConfigSource` that the driver asks."""

from collections.abc import Mapping, Sequence
from typing import Any

from steadytune.errors import check_number
from steadytune.experiment.goal import Constraints
from steadytune.experiment.objects import Objects
from steadytune.experiment.records import Mode
from steadytune.experiment.values import describe
from steadytune.search.basic_variant import BasicVariantGenerator
from steadytune.search.names import create_searcher
from steadytune.search.random_source import RandomSource
from steadytune.search.repeating import RepeatingSource
from steadytune.search.searcher import Searcher
from steadytune.search.source import ConfigSource, Questions
from steadytune.search.warm_start import Location
from steadytune.space.compiled import Space
from steadytune.space.grid_order import GridPlan
from steadytune.space.seeds import RunSeed


def make_source(
    search_alg: object,
    *,
    space: dict[Any, Any],
    num_samples: int,
    seed: int,
    metric: str | list[str] | None,
    mode: str | list[str] | None,
    warm_start: Sequence[Location] = (),
    is_seed_given: bool = False,
    questions: Questions | None = None,
) -> ConfigSource:
    """Check a search, and make one driver's `ConfigSource` for it.

    The caller applies the search's own `seed` and `max_concurrent`: `seed` here is the one that
    the run stores. `metric` and `mode` are for searches that learn from results, and
    `questions` only for a `Searcher`: see `answering` for the others.
    """
    search = as_search(search_alg)
    check_number("num_samples", num_samples, least=-1, whole=True)
    compiled = Space(space)
    if isinstance(search, Searcher):
        # Only here, since what is imported to make a `Tuner` delays its workers' start.
        from steadytune.search.searcher_source import SearcherSource

        return SearcherSource(
            search,
            space,
            num_samples=int(num_samples),
            seed=RunSeed(seed, is_seed_given),
            goal=(metric, mode),
            places=warm_start,
            questions=questions,
        )
    if warm_start:
        raise ValueError('Random search learns nothing from warm_start. Add search_alg="optuna".')
    plan = GridPlan(compiled, int(num_samples), search.points_to_evaluate)
    return RandomSource(
        compiled,
        plan,
        seed,
        constant_grid=search.constant_grid_search,
        max_trials=search._max_trials,
    )


def make_guided_source(
    *,
    space: dict[Any, Any],
    num_samples: int,
    seed: int,
    goal: tuple[str, Mode],
    constraints: Constraints,
    points: Sequence[Mapping[Any, Any]],
    warm_start: Sequence[Location],
) -> ConfigSource:
    """The source of an `AutoScheduler` that was given no `search_alg`."""
    from steadytune.search.guided.source import GuidedSource  # here, as it imports NumPy

    check_number("num_samples", num_samples, least=-1, whole=True)
    compiled = Space(space)
    plan = GridPlan(compiled, int(num_samples), points)
    return GuidedSource(compiled, plan, seed, goal, constraints, warm_start)


def answering(source: ConfigSource, questions: Questions, objects: Objects) -> ConfigSource:
    """The source, made to skip duplicates and to repeat configs if it is asked to."""
    if not isinstance(source, RandomSource):
        return source  # It is a searcher's, which was made with the questions.
    if questions.skip_duplicates:
        source.skip_duplicates()
    if questions.repeats > 1:
        return RepeatingSource(source, questions.repeats, objects)
    return source


def as_search(search_alg: object) -> Searcher | BasicVariantGenerator:
    """The search that `search_alg` stands for: an object, a name, or None for the default."""
    if isinstance(search_alg, Searcher | BasicVariantGenerator):
        return search_alg
    if search_alg is None or isinstance(search_alg, str):
        return create_searcher("random" if search_alg is None else search_alg)
    hint = f" Call the class: {search_alg.__name__}()." if isinstance(search_alg, type) else ""
    if any(kind.__module__.startswith("ray.") for kind in type(search_alg).__mro__):
        hint = " Import it, or its base class, from steadytune.search and not from Ray."
    raise TypeError(
        "search_alg must be None, a name, a Searcher or a BasicVariantGenerator, "
        f"not {describe(search_alg)}.{hint}"
    )
