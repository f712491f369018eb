"""Search spaces, and what to try next."""

from steadytune import _imports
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

__getattr__ = _imports.refuser(__name__, __all__)
