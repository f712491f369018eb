"""A choice whose options are not equally likely."""

import itertools
import random
from collections.abc import Sequence
from typing import Any

from steadytune.space.domains import Categorical


class Weighted(Categorical):
    """One of some options, each with its probability. Those with none are no options at all."""

    def __init__(self, options: Sequence[Any], probabilities: Sequence[float]) -> None:
        super().__init__(itertools.compress(options, probabilities))
        self._cumulative = list(itertools.accumulate(filter(None, probabilities)))

    def draw_index(self, rng: random.Random) -> int:
        return rng.choices(range(len(self)), cum_weights=self._cumulative)[0]
