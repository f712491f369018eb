"""Search spaces, and what to try next."""

from steadytune.search.basic_variant import BasicVariantGenerator
from steadytune.search.sample import grid_search

__all__ = ["BasicVariantGenerator", "grid_search"]
