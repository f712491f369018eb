"""The distributions of sweep files that `steadytune.search.sample` lacks."""

import bisect
import functools
import math
import numbers
import random
import sys
from dataclasses import dataclass
from fractions import Fraction
from statistics import NormalDist
from typing import Any

from steadytune.space.quantiles import QuantileDomain

_BETA_DRAWS = 20_000  # from which the quantiles of a beta distribution are estimated


@dataclass(frozen=True)
class Flat:
    """Uniform between two bounds."""

    low: float
    high: float

    def inv_cdf(self, share: float) -> float:
        return self.low * (1 - share) + self.high * share

    def cdf(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low) if self.low < self.high else 0.5


@dataclass(frozen=True)
class Beta:
    """The beta distribution. Only a searcher uses its quantiles, so estimates are enough."""

    a: float
    b: float

    def inv_cdf(self, share: float) -> float:
        index, rest = divmod(share * (_BETA_DRAWS + 1), 1)
        low, high = _beta_quantiles(self)[int(index) : int(index) + 2]
        return low + (high - low) * rest

    def cdf(self, value: float) -> float:
        return bisect.bisect_left(_beta_quantiles(self), value) / (_BETA_DRAWS + 1)


@functools.lru_cache(64)
def _beta_quantiles(beta: Beta) -> list[float]:
    rng = random.Random(0)
    return [0.0, *sorted(rng.betavariate(beta.a, beta.b) for _ in range(_BETA_DRAWS)), 1.0]


def _exact(number: float) -> Fraction:
    """The number as it was written, so that three steps of 0.1 make exactly 0.3."""
    return Fraction(str(number))


def multiple(steps: int, q: float) -> float:
    """`steps * q`, which is an int if `q` is one."""
    return steps * q if isinstance(q, int) else float(steps * _exact(q))


def steps_between(low: float, high: float, q: float) -> range:
    """What `round(x / q)` gives for the x between two bounds.

    A bound that lies halfway between two multiples adds nothing: no draw is exactly that bound.
    """
    if low == high:
        return range(round(low / q), round(low / q) + 1)
    half = Fraction(1, 2)
    first = math.floor(_exact(low) / _exact(q) + half)
    last = math.ceil(_exact(high) / _exact(q) - half)
    return range(first, last + 1)


class Shaped(QuantileDomain):
    """A draw from `base`, or with `log` its exponential, rounded to a multiple of `q` if given.

    `bounds` are those of the value before it is rounded.
    """

    def __init__(
        self,
        base: Flat | Beta | NormalDist,
        *,
        log: bool = False,
        q: float | None = None,
        bounds: tuple[float, float] = (-sys.float_info.max, sys.float_info.max),
    ) -> None:
        self._base = base
        self._log = log
        self._q = q
        self._bounds = bounds
        self._steps = steps_between(*bounds, q) if q else range(0)

    def value_at(self, share: float) -> float:
        value = self._base.inv_cdf(share)
        return self.clip(math.exp(value) if self._log else value)

    def share_of(self, value: Any) -> float:
        return self._base.cdf(math.log(max(value, sys.float_info.min)) if self._log else value)

    def draw(self, rng: random.Random) -> Any:
        if isinstance(self._base, Beta):
            return self.clip(rng.betavariate(self._base.a, self._base.b))
        return super().draw(rng)

    def clip(self, value: Any) -> float:
        low, high = self._bounds
        within = float(min(max(value, low), high))
        if not self._q:
            return within
        steps = round(Fraction(within) / _exact(self._q))
        return multiple(min(max(steps, self._steps[0]), self._steps[-1]), self._q)

    def is_valid(self, value: Any) -> bool:
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        return is_number and math.isfinite(value) and math.isclose(self.clip(value), value)

    def __repr__(self) -> str:
        # A searcher tells from this whether the distribution has changed since the last driver.
        return f"Shaped({self._base!r}, log={self._log}, q={self._q!r})"
