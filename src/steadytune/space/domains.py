"""The ranges that values are drawn from. Users find them in `steadytune.search.sample`.

Stored definitions hold these objects, so the classes and their attributes keep their names.
"""

import inspect
import math
import numbers
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from steadytune.errors import check_number
from steadytune.experiment.values import describe, fingerprint
from steadytune.space.config_view import ConfigView, OldSpelling
from steadytune.space.matching import stable_order
from steadytune.space.seeds import call_seeded, seed_from

_LONGEST_LISTED_RANGE = 2**16


@dataclass(frozen=True)
class Sampler:
    """Names a domain's distribution, for searchers that translate a space."""


@dataclass(frozen=True)
class Uniform(Sampler):
    """All values of the range are equally likely."""


@dataclass(frozen=True)
class LogUniform(Sampler):
    """The logarithm of the value is uniform."""


@dataclass(frozen=True)
class Normal(Sampler):
    """The normal distribution, with its mean and standard deviation."""

    mean: float = 0.0
    sd: float = 1.0


@dataclass(frozen=True)
class Quantized(Sampler):
    """Another distribution, rounded to multiples of `q`."""

    sampler: Sampler
    q: float

    def get_sampler(self) -> Sampler:
        return self.sampler


class Domain:
    """The values that one parameter may take, and how likely each is."""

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
        return Uniform()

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
        if isinstance(self, Float | Integer):
            import numpy

            return numpy.array(values)
        return values

    def _draw_for(self, config: Mapping[Any, Any], rng: random.Random) -> Any:
        return self.draw(rng)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _format_call(name: str, *arguments: Any) -> str:
    """A call as the user would write it, such as "uniform(0, 1)", without arguments of None."""
    return f"{name}({', '.join(repr(given) for given in arguments if given is not None)})"


def _function_name(base: str, *, is_quantized: bool, log: bool) -> str:
    """The name of the function that makes a range, such as "qloguniform" for "uniform"."""
    name = f"log{base}" if log else base
    return f"q{name}" if is_quantized else name


def _check_finite(call: str, name: str, value: Any) -> None:
    if not (_is_number(value) and abs(value) < math.inf):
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


def _clamp(value: Any, lowest: float, highest: float) -> Any:
    if not isinstance(value, numbers.Real) or value != value:
        raise ValueError(f"{value!r} is not a number, so no value of the range is nearest to it.")
    return min(max(value, lowest), highest)


class Float(Domain):
    """Floats from `lower` to `upper`, on a log scale if `log`, and multiples of `q` if it is set.

    `lowest` and `highest` are the least and the greatest valid value.
    """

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
        return self._rounded(float(_clamp(value, self.lowest, self.highest)))

    def is_valid(self, value: Any) -> bool:
        is_finite = _is_number(value) and abs(value) < math.inf
        return is_finite and math.isclose(self.clip(value), value)

    def get_sampler(self) -> Sampler:
        sampler = LogUniform() if self.log else Uniform()
        return sampler if self.q is None else Quantized(sampler, self.q)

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
        sampler = Normal(self.mean, self.sd)
        return sampler if self.q is None else Quantized(sampler, self.q)

    def __repr__(self) -> str:
        return _format_call("randn" if self.q is None else "qrandn", self.mean, self.sd, self.q)


class Integer(Domain):
    """Multiples of `q` from `lower` to `upper`, on a log scale if `log`.

    `upper` is left out when `q` is 1. `lowest` and `highest` are the least and the greatest valid
    value, whatever `q` is.
    """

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
        steps, rest = divmod(_clamp(value, self.lowest, self.highest), self.q)
        nearest = int(steps) + 1 if 2 * rest >= self.q else int(steps)
        return nearest * self.q

    def is_valid(self, value: Any) -> bool:
        in_range = _is_number(value) and self.lowest <= value <= self.highest
        return bool(in_range and value % self.q == 0)

    def get_sampler(self) -> Sampler:
        sampler = LogUniform() if self.log else Uniform()
        return sampler if self.q == 1 else Quantized(sampler, self.q)

    def __repr__(self) -> str:
        q = None if self.q == 1 else self.q
        name = _function_name("randint", is_quantized=q is not None, log=self.log)
        return _format_call(name, self.lower, self.upper, q)


def as_options(what: str, values: Any) -> Sequence[Any]:
    """The options of a choice or a grid, in an order that is the same in every process."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise TypeError(
            f"{what} takes a list of values, not {describe(values)}. Write them in [brackets]."
        )
    if isinstance(values, set | frozenset):
        values = sorted(values, key=None if all(map(_is_number, values)) else stable_order)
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
            steps = (_clamp(value, -math.inf, math.inf) - options.start) / options.step
            return options[round(_clamp(steps, 0, self._count - 1))]
        if same := [option for option in options if _is_same(option, value)]:
            return next((option for option in same if type(option) is type(value)), same[0])
        if _is_number(value) and (numeric := list(filter(_is_number, options))):
            near = _clamp(value, min(numeric), max(numeric))
            return min(numeric, key=lambda option: abs(option - near))
        raise ValueError(f"{describe(value)} is not in {self!r}, and no option is nearest to it.")

    def is_valid(self, value: Any) -> bool:
        if isinstance(self.categories, range):
            return _is_number(value) and value % 1 == 0 and int(value) in self.categories
        return any(_is_same(option, value) for option in self.categories)

    def __repr__(self) -> str:
        if isinstance(self.categories, range):
            return f"choice({self.categories!r})"
        return f"choice([{', '.join(map(describe, self.categories))}])"


class Function(Domain):
    """Whatever `func` returns. It takes no argument, or the config."""

    def __init__(self, func: Callable[..., Any]) -> None:
        if not callable(func):
            raise TypeError(
                f"sample_from takes a function, not {describe(func)}. "
                "Write sample_from(lambda config: ...)."
            )
        self.func = func
        self._takes_config = _takes_config(func)

    def call(self, config: ConfigView, rng: random.Random) -> Any:
        """Call `func`, with the global generators seeded from `rng` for as long as it runs."""
        arguments = (config,) if self._takes_config else ()
        return call_seeded(lambda: self.func(*arguments), rng.getrandbits(64))

    def _draw_for(self, config: Mapping[Any, Any], rng: random.Random) -> Any:
        return self.call(ConfigView(config, OldSpelling()), rng)

    def draw(self, rng: random.Random) -> Any:
        return self._draw_for({}, rng)

    def clip(self, value: Any) -> Any:
        return value

    def is_valid(self, value: Any) -> bool:
        return True

    def __repr__(self) -> str:
        return f"sample_from({describe(self.func)})"


def _takes_config(func: Callable[..., Any]) -> bool:
    """Whether a `sample_from` function can be given the config. Raises if it needs more."""
    try:
        signature = inspect.signature(func)
    except ValueError:  # a built-in that does not say, such as time.time
        return False
    for arguments in ([None], []):
        try:
            signature.bind(*arguments)
        except TypeError:
            continue
        return bool(arguments)
    raise TypeError(
        f"The function given to sample_from must take no argument or the config, not {signature}. "
        "Bind the others with functools.partial."
    )
