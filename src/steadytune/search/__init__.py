"""Searches decide which config is tried next. `steadytune.space` turns ranges into configs.

What users see:

- `sample`: `uniform`, `choice`, `grid_search` and the other ways to write a space.
- `basic_variant`: the settings of the default search, which is grid and random.
- `searcher`, `limiters`: the base class of searches that learn, and the two that wrap another.
- `optuna/`: `OptunaSearch`.
- `hyperopt/`: `HyperOptSearch`.
- `bohb/`: `TuneBOHB`.
- `names`: the names that `create_searcher` and `TuneConfig(search_alg=...)` take.

What the driver uses:

- `source`: `ConfigSource`, which is all that the driver asks of a search. Start here.
- `factory`: makes the source for a run's settings.
- `random_source`: the source of the default search.
- `guided/`: the source that `AutoScheduler` brings along.
- `searcher_source`, `searcher_adapters`, `user_adapter`: the source for a `Searcher`.
- `repeating`, `distinct`, `searcher_filters`: repeats, no duplicates, and constraints.
- `added`: the config of a trial that a user adds while the run goes on.
- `warm_start`, `ray_folder`: read earlier experiments for a searcher to learn from.
"""

from typing import TYPE_CHECKING

from steadytune import _imports

if TYPE_CHECKING:
    from steadytune.search.basic_variant import BasicVariantGenerator
    from steadytune.search.limiters import ConcurrencyLimiter, Repeater
    from steadytune.search.names import create_searcher
    from steadytune.search.sample import grid_search
    from steadytune.search.searcher import Searcher

__all__ = [
    "BasicVariantGenerator",
    "ConcurrencyLimiter",
    "Repeater",
    "Searcher",
    "create_searcher",
    "grid_search",
]

_imports.load_when_used(
    __name__,
    {
        "BasicVariantGenerator": "basic_variant",
        "ConcurrencyLimiter": "limiters",
        "Repeater": "limiters",
        "create_searcher": "names",
        "grid_search": "sample",
        "Searcher": "searcher",
    },
)
