"""`Categorical`, and the options of a choice or a grid."""

import math
import random
from collections.abc import Iterable, Sequence
from typing import Any

from steadytune.experiment.values import describe, fingerprint
from steadytune.space.domains.base import Domain, is_number
from steadytune.space.domains.numeric import clamp
from steadytune.space.domains.samplers import Grid, Sampler, Uniform
from steadytune.space.matching import stable_order

_LONGEST_LISTED_RANGE = 2**16


def as_options(what: str, values: Any) -> Sequence[Any]:
    """The options of a choice or a grid, in an order that is the same in every process."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise TypeError(
            f"{what} takes a list of values, not {describe(values)}. Write them in [brackets]."
        )
    if isinstance(values, set | frozenset):
        values = sorted(values, key=None if all(map(is_number, values)) else stable_order)
    options: Sequence[Any] = values if type(values) in (list, tuple, range) else list(values)
    if not options:
        raise ValueError(f"{what} is empty. Give it at least one value.")
    return options


def count_options(options: Sequence[Any]) -> int:
    """`len`, which a range can be too long for."""
    return options.index(options[-1]) + 1 if isinstance(options, range) else len(options)


def _is_same(one: Any, other: Any) -> bool:
    try:
        return one is other or bool(one == other)
    except (ValueError, RuntimeError):  # arrays and tensors compare element by element
        return fingerprint(one) == fingerprint(other)


class Categorical(Domain):
    """One of `categories`, each as likely as the next."""

    class _Uniform(Uniform):
        pass

    default_sampler_cls = _Uniform
    _is_grid = False

    def __init__(self, categories: Iterable[Any]) -> None:
        options = as_options("choice", categories)
        self._count = count_options(options)
        stays_lazy = isinstance(options, range) and self._count > _LONGEST_LISTED_RANGE
        self.categories: Sequence[Any] = options if stays_lazy else list(options)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Any:
        return self.categories[index]

    def draw_index(self, rng: random.Random) -> int:
        """The position in `categories` of what `draw` would give."""
        return rng.randrange(self._count)

    def draw(self, rng: random.Random) -> Any:
        return self.categories[self.draw_index(rng)]

    def clip(self, value: Any) -> Any:
        options = self.categories
        if isinstance(options, range):
            steps = (clamp(value, -math.inf, math.inf) - options.start) / options.step
            return options[round(clamp(steps, 0, self._count - 1))]
        if same := [option for option in options if _is_same(option, value)]:
            return next((option for option in same if type(option) is type(value)), same[0])
        if is_number(value) and (numeric := list(filter(is_number, options))):
            near = clamp(value, min(numeric), max(numeric))
            return min(numeric, key=lambda option: abs(option - near))
        raise ValueError(f"{describe(value)} is not in {self!r}, and no option is nearest to it.")

    def is_valid(self, value: Any) -> bool:
        if isinstance(self.categories, range):
            return is_number(value) and value % 1 == 0 and int(value) in self.categories
        return any(_is_same(option, value) for option in self.categories)

    def get_sampler(self) -> Sampler:
        return Grid() if self._is_grid else self._Uniform()

    def is_grid(self) -> bool:
        return self._is_grid

    def uniform(self) -> "Categorical":
        """The same options, of which one is drawn."""
        return Categorical(self.categories)

    def grid(self) -> "Categorical":
        """The same options, of which each is tried, as with `grid_search`."""
        grid = Categorical(self.categories)
        grid._is_grid = True
        return grid

    @property
    def domain_str(self) -> str:
        return str(self.categories)

    def __repr__(self) -> str:
        if isinstance(self.categories, range):
            return f"choice({self.categories!r})"
        return f"choice([{', '.join(map(describe, self.categories))}])"
