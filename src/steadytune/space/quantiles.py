"""A domain of any shape that a searcher can still learn, because it searches the quantiles."""

import random
from typing import Any

from steadytune.space.domains import Domain


class QuantileDomain(Domain):
    """A distribution that is given by its quantile function.

    A `sample_from` could draw the same values, but a searcher would not see them.
    """

    def value_at(self, share: float) -> Any:
        """The value that has this share of all draws below it. `share` is between 0 and 1."""
        raise NotImplementedError

    def share_of(self, value: Any) -> float:
        """A share at which `value_at` gives this valid value, or nearly that."""
        raise NotImplementedError

    def draw(self, rng: random.Random) -> Any:
        return self.value_at(rng.random() or 0.5)  # A normal distribution has no value at 0.
