"""The settings of the default search."""

from collections.abc import Iterable, Mapping
from typing import Any

from steadytune.errors import check_number, refuses_unknown_arguments
from steadytune.space.mappings import as_points
from steadytune.space.seeds import seed_from


@refuses_unknown_arguments
class BasicVariantGenerator:
    """Grid and random search: every grid point `num_samples` times, with the rest drawn anew.

    It is the default, so pass one only to set something:

        TuneConfig(search_alg=BasicVariantGenerator(points_to_evaluate=[{"lr": 0.01}]))

    Args:
        points_to_evaluate: Configs to try first, whole or in part, nested as `param_space` is.
            Each uses up one of `num_samples`, and is tried with every value of the grids that it
            does not set. All are tried, even if `num_samples` is smaller.
        max_concurrent: How many trials may be under way at once. 0 means no limit.
        constant_grid_search: Draw once per pass over the grid, so that its points are compared on
            the same random values.
        random_state: The seed of the draws: an int, or a NumPy `Generator` or `RandomState`.
    """

    _max_trials: int | None = None  # A sweep may cut its grid short, which `num_samples` cannot.

    def __init__(
        self,
        points_to_evaluate: Iterable[Mapping[Any, Any]] | None = None,
        max_concurrent: int = 0,
        constant_grid_search: bool = False,
        random_state: Any = None,
    ) -> None:
        check_number("max_concurrent", max_concurrent, least=0, whole=True)
        if constant_grid_search not in (True, False):
            raise TypeError(
                f"constant_grid_search must be True or False, not {constant_grid_search!r}."
            )
        self.points_to_evaluate = as_points(points_to_evaluate)
        self.max_concurrent = int(max_concurrent)
        self.constant_grid_search = bool(constant_grid_search)
        self.seed: int | None = None if random_state is None else seed_from(random_state)
