"""`Domain`, the base class of ranges."""

import numbers
import random
from collections.abc import Mapping
from typing import Any

from steadytune.errors import check_number
from steadytune.space.domains.samplers import Sampler, Uniform
from steadytune.space.seeds import seed_from


class _OwnSampler:
    """`Domain.sampler`. Unlike a property, it lets a user's subclass assign that attribute."""

    def __get__(self, domain: "Domain | None", owner: type) -> Sampler | None:
        return None if domain is None else domain.get_sampler()


class Domain:
    """The values that one parameter may take, and how likely each is."""

    sampler: Any = _OwnSampler()
    default_sampler_cls: type[Sampler] = Uniform
    _draws_numbers = False

    def draw(self, rng: random.Random) -> Any:
        """One value, which depends on `rng` alone."""
        raise NotImplementedError

    def clip(self, value: Any) -> Any:
        """The value of this domain that is nearest to `value`."""
        raise NotImplementedError

    def is_valid(self, value: Any) -> bool:
        """Whether `value` belongs to this domain."""
        raise NotImplementedError

    def get_sampler(self) -> Sampler:
        """The distribution: `Uniform`, `LogUniform`, `Normal`, or one of them `Quantized`."""
        return self.default_sampler_cls()

    def is_grid(self) -> bool:
        """Whether every value is tried. Only `choice(...).grid()` makes such a range."""
        return False

    def is_function(self) -> bool:
        """Whether `sample_from` made it."""
        return False

    def cast(self, value: Any) -> Any:
        """`value` as the type of this domain's values."""
        return value

    @property
    def domain_str(self) -> str:
        """The bounds or the options, as text."""
        return repr(self)

    def sample(
        self, config: Mapping[Any, Any] | None = None, size: int = 1, random_state: Any = None
    ) -> Any:
        """One value, or `size` of them: an array for a range of numbers, else a list.

        `config` is what a `sample_from` function is given. `random_state` is an int, a NumPy
        `Generator` or `RandomState`, or None for the global generator.
        """
        check_number("size", size, least=0, whole=True)
        rng = random.Random(seed_from(random_state))
        values = [self._draw_for(config or {}, rng) for _ in range(size)]
        if size == 1:
            return values[0]
        if self._draws_numbers:
            import numpy

            return numpy.array(values)
        return values

    def _draw_for(self, config: Mapping[Any, Any], rng: random.Random) -> Any:
        return self.draw(rng)


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
