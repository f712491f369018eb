"""Ranges of numbers: `Float`, `Gaussian` and `Integer`."""

import math
import numbers
import random
from typing import Any

from steadytune.space.domains.base import Domain, is_number
from steadytune.space.domains.samplers import LogUniform, Normal, Quantized, Sampler, Uniform


def _format_call(name: str, *arguments: Any) -> str:
    """A call as the user would write it, such as "uniform(0, 1)", without arguments of None."""
    return f"{name}({', '.join(repr(given) for given in arguments if given is not None)})"


def _function_name(base: str, *, is_quantized: bool, log: bool) -> str:
    """The name of the function that makes a range, such as "qloguniform" for "uniform"."""
    name = f"log{base}" if log else base
    return f"q{name}" if is_quantized else name


def _check_finite(call: str, name: str, value: Any) -> None:
    if not (is_number(value) and abs(value) < math.inf):
        hint = " Convert it with float()." if isinstance(value, str) else ""
        raise ValueError(f"{call}: {name} must be a finite number, not {value!r}.{hint}")


def _check_range(call: str, lower: Any, upper: Any, log: bool) -> None:
    _check_finite(call, "lower", lower)
    _check_finite(call, "upper", upper)
    if lower > upper:
        raise ValueError(f"{call}: the bounds are reversed. Put the lower one first.")
    if log and lower <= 0:
        raise ValueError(
            f"{call}: a log scale needs bounds above 0. "
            "Give the values themselves, such as 1e-4, and not their exponents."
        )


def _check_positive(call: str, name: str, value: Any) -> None:
    _check_finite(call, name, value)
    if value <= 0:
        raise ValueError(f"{call}: {name} must be above 0.")


def _between(lower: float, upper: float, log: bool, rng: random.Random) -> float:
    share = rng.random()
    if log:
        return math.exp(math.log(lower) * (1 - share) + math.log(upper) * share)
    return lower * (1 - share) + upper * share


def clamp(value: Any, lowest: float, highest: float) -> Any:
    if not isinstance(value, numbers.Real) or value != value:
        raise ValueError(f"{value!r} is not a number, so no value of the range is nearest to it.")
    return min(max(value, lowest), highest)


class Float(Domain):
    """Floats from `lower` to `upper`, on a log scale if `log`, and multiples of `q` if it is set.

    `lowest` and `highest` are the least and the greatest valid value.
    """

    class _Uniform(Uniform):
        pass

    class _LogUniform(LogUniform):
        pass

    class _Normal(Normal):
        pass

    default_sampler_cls = _Uniform
    _draws_numbers = True

    def __init__(
        self, lower: float, upper: float, *, log: bool = False, q: float | None = None
    ) -> None:
        self.lower = lower
        self.upper = upper
        self.log = log
        self.q = q
        call = repr(self)
        _check_range(call, lower, upper, log)
        self._set_step(call)
        self.lower = self._bound(call, float(lower))
        self.upper = self._bound(call, float(upper))
        self.lowest = self.lower
        self.highest = self.upper

    def _set_step(self, call: str) -> None:
        """Keep `q` as the ratio that was meant, so that 3 steps of 0.1 make exactly 0.3."""
        if self.q is None:
            return
        from fractions import Fraction

        _check_positive(call, "q", self.q)
        # Through `str`, because a float32's 0.1 is not 0.1 as a float.
        meant = Fraction(str(self.q))
        simple = meant.limit_denominator(10**6)
        step = simple if math.isclose(simple, meant, rel_tol=1e-14) else meant
        self.q = float(step)
        self._ratio = step.as_integer_ratio()

    def _rounded(self, value: float) -> float:
        if self.q is None or math.isinf(value):
            return value
        numerator, denominator = self._ratio
        return round(value / self.q) * numerator / denominator

    def _bound(self, call: str, bound: float) -> float:
        """A bound as an exact multiple of `q`. Raises if it is not close to one."""
        rounded = self._rounded(bound)
        if not math.isclose(rounded, bound, rel_tol=1e-7):
            nearest = self.q if self.log and not rounded else rounded
            raise ValueError(
                f"{call}: {bound!r} is not a multiple of q. Use {nearest!r}, or another q."
            )
        return rounded

    def draw(self, rng: random.Random) -> float:
        value = _between(self.lower, self.upper, self.log, rng)
        if self.q is not None:
            return self._rounded(value)
        # Rounding can carry a value just past a bound.
        if value >= self.upper:
            value = math.nextafter(self.upper, -math.inf)
        return max(self.lower, value)

    def clip(self, value: Any) -> float:
        return self._rounded(float(clamp(value, self.lowest, self.highest)))

    def is_valid(self, value: Any) -> bool:
        is_finite = is_number(value) and abs(value) < math.inf
        return is_finite and math.isclose(self.clip(value), value)

    def get_sampler(self) -> Sampler:
        sampler = self._LogUniform() if self.log else self._Uniform()
        return sampler if self.q is None else Quantized(sampler, self.q)

    def cast(self, value: Any) -> float:
        return float(value)

    def uniform(self) -> "Float":
        """The same bounds, on a linear scale."""
        return Float(self.lower, self.upper, q=self.q)

    def loguniform(self) -> "Float":
        """The same bounds, on a log scale."""
        return Float(self.lower, self.upper, log=True, q=self.q)

    def quantized(self, q: float) -> "Float":
        """The same distribution, rounded to multiples of `q`."""
        return Float(self.lower, self.upper, log=self.log, q=q)

    @property
    def domain_str(self) -> str:
        return f"({self.lower}, {self.upper})"

    def __repr__(self) -> str:
        name = _function_name("uniform", is_quantized=self.q is not None, log=self.log)
        return _format_call(name, self.lower, self.upper, self.q)


class Gaussian(Float):
    """Normally distributed floats. The bounds are infinite."""

    def __init__(self, mean: float = 0.0, sd: float = 1.0, *, q: float | None = None) -> None:
        self.mean = mean
        self.sd = sd
        self.log = False
        self.q = q
        call = repr(self)
        _check_finite(call, "mean", mean)
        _check_positive(call, "sd", sd)
        self._set_step(call)
        self.mean = float(mean)
        self.sd = float(sd)
        self.lower = -math.inf
        self.upper = math.inf
        self.lowest = self.lower
        self.highest = self.upper

    def draw(self, rng: random.Random) -> float:
        return self._rounded(rng.normalvariate(self.mean, self.sd))

    def get_sampler(self) -> Sampler:
        sampler = self._Normal(self.mean, self.sd)
        return sampler if self.q is None else Quantized(sampler, self.q)

    def quantized(self, q: float) -> Float:
        return Gaussian(self.mean, self.sd, q=q)

    def __repr__(self) -> str:
        return _format_call("randn" if self.q is None else "qrandn", self.mean, self.sd, self.q)


class Integer(Domain):
    """Multiples of `q` from `lower` to `upper`, on a log scale if `log`.

    `upper` is left out when `q` is 1. `lowest` and `highest` are the least and the greatest valid
    value, whatever `q` is.
    """

    class _Uniform(Uniform):
        pass

    class _LogUniform(LogUniform):
        pass

    default_sampler_cls = _Uniform
    _draws_numbers = True

    def __init__(self, lower: int, upper: int, *, log: bool = False, q: int = 1) -> None:
        self.lower = lower
        self.upper = upper
        self.log = log
        self.q = q
        call = repr(self)
        _check_range(call, lower, upper, log)
        _check_positive(call, "q", q)
        for given in (lower, upper, q):
            if given != int(given):
                other = _function_name("uniform", is_quantized=q != 1, log=log)
                raise ValueError(f"{call}: {given!r} is not whole. For floats, use {other}.")
        lower = int(lower)
        upper = int(upper)
        q = int(q)
        self.lower = lower
        self.upper = upper
        self.q = q
        self.lowest = lower + -lower % q  # rounded up to a multiple of q
        self.highest = upper - 1 if q == 1 else upper - upper % q
        if self.lowest > self.highest:
            if q == 1:
                raise ValueError(f"{call} is empty, as upper is left out. Raise it to {upper + 1}.")
            raise ValueError(f"{call}: no multiple of {q} is in range. Widen it, or lower q.")

    def draw(self, rng: random.Random) -> int:
        if not self.log:
            return rng.randrange(self.lowest, self.highest + 1, self.q)
        value = _between(self.lower, self.upper, True, rng)
        return self.clip(math.floor(value) if self.q == 1 else value)

    def clip(self, value: Any) -> int:
        steps, rest = divmod(clamp(value, self.lowest, self.highest), self.q)
        nearest = int(steps) + 1 if 2 * rest >= self.q else int(steps)
        return nearest * self.q

    def is_valid(self, value: Any) -> bool:
        in_range = is_number(value) and self.lowest <= value <= self.highest
        return bool(in_range and value % self.q == 0)

    def get_sampler(self) -> Sampler:
        sampler = self._LogUniform() if self.log else self._Uniform()
        return sampler if self.q == 1 else Quantized(sampler, self.q)

    def cast(self, value: Any) -> int:
        return int(value)

    def uniform(self) -> "Integer":
        """The same bounds, on a linear scale."""
        return Integer(self.lower, self.upper, q=self.q)

    def loguniform(self) -> "Integer":
        """The same bounds, on a log scale."""
        return Integer(self.lower, self.upper, log=True, q=self.q)

    def quantized(self, q: int) -> "Integer":
        """The same distribution, rounded to multiples of `q`."""
        return Integer(self.lower, self.upper, log=self.log, q=q)

    @property
    def domain_str(self) -> str:
        return f"({self.lower}, {self.upper})"

    def __repr__(self) -> str:
        q = None if self.q == 1 else self.q
        name = _function_name("randint", is_quantized=q is not None, log=self.log)
        return _format_call(name, self.lower, self.upper, q)
