"""The functions that describe a search space.

Example:
    param_space = {
        "lr": loguniform(1e-4, 1e-1),
        "depth": grid_search([2, 4]),
        "width": sample_from(lambda config: 32 * config["depth"]),
    }

They may sit anywhere in nested dicts, lists and tuples, and in each other's options.
"""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from steadytune.space.domains import (
    Categorical,
    Domain,
    Float,
    Function,
    Gaussian,
    Grid,
    Integer,
    LogUniform,
    Normal,
    Quantized,
    Sampler,
    Uniform,
    as_options,
)

__all__ = [
    "Categorical",
    "Domain",
    "Float",
    "Function",
    "Grid",
    "Integer",
    "LogUniform",
    "Normal",
    "Quantized",
    "Sampler",
    "Uniform",
    "choice",
    "grid_search",
    "lograndint",
    "loguniform",
    "qlograndint",
    "qloguniform",
    "qrandint",
    "qrandn",
    "quniform",
    "randint",
    "randn",
    "sample_from",
    "uniform",
]


def grid_search(values: Iterable[Any]) -> dict[str, Sequence[Any]]:
    """Try every one of `values`, with every value of the other grids, `num_samples` times.

    A `range` is never listed, so it may be of any length.
    """
    return {"grid_search": as_options("grid_search", values)}


def choice(categories: Iterable[Any]) -> Categorical:
    """One of `categories`, at random. An option may itself hold ranges and grids."""
    return Categorical(categories)


def sample_from(func: Callable[..., Any]) -> Function:
    """What `func()` or `func(config)` returns, once the trial's other values are chosen.

    It may read other `sample_from` values, wherever they are declared, and may return a range or
    a grid. What it draws from `random` or `numpy.random` follows the run's seed.
    """
    return Function(func)


def uniform(lower: float, upper: float) -> Float:
    """A float from `lower` up to, but not including, `upper`."""
    return Float(lower, upper)


def quniform(lower: float, upper: float, q: float) -> Float:
    """A `uniform` draw, rounded to a multiple of `q`, which both bounds must be.

    Both bounds can occur, each half as often as a value between them.
    """
    return Float(lower, upper, q=_required_q("quniform", q))


def loguniform(lower: float, upper: float, base: float | None = None) -> Float:
    """A float whose order of magnitude is uniform: `loguniform(1e-4, 1e-1)`."""
    _warn_of_base(base)
    return Float(lower, upper, log=True)


def qloguniform(lower: float, upper: float, q: float, base: float | None = None) -> Float:
    """A `loguniform` draw, rounded to a multiple of `q`, which both bounds must be."""
    _warn_of_base(base)
    return Float(lower, upper, log=True, q=_required_q("qloguniform", q))


def randint(lower: int, upper: int) -> Integer:
    """An int from `lower` up to, but not including, `upper`."""
    return Integer(lower, upper)


def qrandint(lower: int, upper: int, q: int = 1) -> Integer:
    """One of the multiples of `q` within the bounds: `qrandint(1, 8, 2)` gives 2, 4, 6 or 8.

    `upper` is included, unless `q` is 1.
    """
    return Integer(lower, upper, q=q)


def lograndint(lower: int, upper: int, base: float | None = None) -> Integer:
    """A `loguniform` draw, rounded down to an int. `upper` is not included."""
    _warn_of_base(base)
    return Integer(lower, upper, log=True)


def qlograndint(lower: int, upper: int, q: int, base: float | None = None) -> Integer:
    """A `loguniform` draw, rounded to a multiple of `q` within the bounds.

    `upper` is included, unless `q` is 1.
    """
    _warn_of_base(base)
    return Integer(lower, upper, log=True, q=q)


def randn(mean: float = 0.0, sd: float = 1.0) -> Float:
    """A normally distributed float."""
    return Gaussian(mean, sd)


def qrandn(mean: float, sd: float, q: float) -> Float:
    """A `randn` draw, rounded to a multiple of `q`."""
    return Gaussian(mean, sd, q=_required_q("qrandn", q))


def _required_q(name: str, q: float | None) -> float:
    if q is None:
        raise ValueError(f"{name} needs a number for q. For no rounding, use {name[1:]}.")
    return q


def _warn_of_base(base: float | None) -> None:
    if base is not None:
        warnings.warn(
            "base has no effect, as a log scale is the same in every base. Leave it out.",
            FutureWarning,
            stacklevel=3,
        )
