"""Reads `parameters` into a search space."""

import math
import sys
from statistics import NormalDist
from typing import Any

from steadytune.compat.sweep.distributions import (
    Beta,
    Flat,
    Shaped,
    multiple,
    steps_between,
)
from steadytune.compat.sweep.entries import Entry, quoted, require
from steadytune.space.domains import Categorical, Domain, Float, Gaussian, Integer
from steadytune.space.weighted import Weighted

MAX_FRACTIONAL_STEPS = 100_000  # of one parameter of a grid. Whole numbers are never listed.
_LARGEST_EXPONENT = 700  # e to a higher power is hardly a float
_SUSPECT_EXPONENT = 30  # e to this power is 10**13, which nobody means
_FURTHEST_SIGMAS = 9  # no draw of a normal distribution lies further from its mean
_PROBABILITY_SLACK = 0.02  # so that three times 0.33 will do

_BOUNDS = ("min", "max")
# The keys that each distribution takes.
_DISTRIBUTIONS = {
    "constant": ("value",),
    "categorical": ("values", "probabilities"),
    "categorical_w_probabilities": ("values", "probabilities"),
    "int_uniform": _BOUNDS,
    "uniform": _BOUNDS,
    "q_uniform": (*_BOUNDS, "q"),
    "log_uniform": _BOUNDS,
    "log_uniform_values": _BOUNDS,
    "q_log_uniform": (*_BOUNDS, "q"),
    "q_log_uniform_values": (*_BOUNDS, "q"),
    "inv_log_uniform": _BOUNDS,
    "inv_log_uniform_values": _BOUNDS,
    "normal": ("mu", "sigma"),
    "q_normal": ("mu", "sigma", "q"),
    "log_normal": ("mu", "sigma"),
    "q_log_normal": ("mu", "sigma", "q"),
    "beta": ("a", "b"),
    "q_beta": ("a", "b", "q"),
}
_KEYS = [
    "distribution",
    "parameters",
    *dict.fromkeys(key for keys in _DISTRIBUTIONS.values() for key in keys),
]


def read_parameters(parameters: Entry, *, is_grid: bool) -> dict[str, Any]:
    """A `param_space`. A name with dots is one key, as W&B has it."""
    space = {
        name: read_parameter(entry, is_grid=is_grid) for name, entry in parameters.mapping().items()
    }
    _refuse_grid_key(parameters)
    return space


def read_parameter(entry: Entry, *, is_grid: bool) -> Any:
    """One parameter's constant, domain, grid or nested space."""
    if isinstance(entry.content, list):
        raise entry.must_be("a mapping", " Put the list under `values:`.")
    if isinstance(entry.content, str) and ":" not in entry.content:
        raise entry.must_be("a mapping", " Give it `value:`, `values:`, or `min:` and `max:`.")
    fields = entry.fields(_KEYS)
    if "value" in entry.mapping():  # It may be null.
        fields["value"] = entry.mapping()["value"]
    kind = _kind(entry, fields)
    used = ("parameters",) if kind == "parameters" else ("distribution", *_DISTRIBUTIONS[kind])
    for key in fields.keys() - used:
        fields[key].note(f"{key!r} is not used, as {entry.label} is read as {kind}.")
    if kind == "parameters":
        return read_parameters(fields["parameters"], is_grid=is_grid)
    if kind == "constant":
        return _data(require(entry, fields, "value", "0.1"))
    if kind.startswith("categorical"):
        return _categorical(entry, fields, is_grid)
    if is_grid:
        return {"grid_search": _grid_values(entry, fields, kind)}
    return _domain(entry, fields, kind)


def _kind(entry: Entry, fields: dict[str, Entry]) -> str:
    """The distribution that is named, or that the other keys imply. Or else "parameters"."""
    named = fields["distribution"].word(_DISTRIBUTIONS) if "distribution" in fields else None
    ways: list[str] = [key for key in ("parameters", "value", "values") if key in fields]
    if named and len(ways) > 1:
        ways = [key for key in ways if key in _DISTRIBUTIONS[named]] or ways
    has_bounds = "min" in fields and "max" in fields
    if named and has_bounds and "min" in _DISTRIBUTIONS[named]:
        ways.append("min")
    if len(ways) > 1:
        raise fields[ways[1]].error(
            f"{entry.label} has both {ways[0]!r} and {ways[1]!r}. Keep one of them."
        )
    if ways and ways != ["min"]:
        kind = {"value": "constant", "values": "categorical"}.get(ways[0], "parameters")
        if named and ways[0] not in _DISTRIBUTIONS[named]:
            fields["distribution"].note(f"{named!r} is not used, as {entry.label} has {ways[0]!r}.")
        return kind
    if named:
        return named
    prefix = "q_" if "q" in fields else ""
    if "min" in fields or "max" in fields:
        is_whole = all(isinstance(fields[key].number(), int) for key in _BOUNDS if key in fields)
        return "int_uniform" if is_whole and not prefix else f"{prefix}uniform"
    if "mu" in fields or "sigma" in fields:
        return f"{prefix}normal"
    raise entry.error(f"{entry.label} needs `value:`, `values:`, or `min:` and `max:`.")


def _refuse_grid_key(entry: Entry) -> None:
    """A space would take a mapping whose only key is "grid_search" for a grid."""
    if isinstance(entry.content, dict) and list(entry.content) == ["grid_search"]:
        raise entry.error("'grid_search' is reserved as the only key of a mapping. Rename it.")


def _data(entry: Entry) -> Any:
    unchecked = [entry]
    while unchecked:
        part = unchecked.pop()
        _refuse_grid_key(part)
        if not isinstance(part.content, str):
            unchecked += part.content.values() if isinstance(part.content, dict) else part.content
    return entry.value()


def _categorical(entry: Entry, fields: dict[str, Entry], is_grid: bool) -> Any:
    listed = require(entry, fields, "values", "[16, 32]")
    values = _data(listed)
    if not isinstance(values, list):
        if isinstance(values, str) and not listed.is_quoted and set(values) & set(", "):
            raise listed.must_be("a list", " Write it as [a, b], or put one value in quotes.")
        values = [values]
    if not values:
        raise listed.error(f"{entry.label} has no values. Give it at least one.")
    if "probabilities" in fields:
        probabilities = _probabilities(fields["probabilities"], len(values))
        if not is_grid:
            return Weighted(values, probabilities)
        fields["probabilities"].note("'probabilities' is not used, as a grid tries every value.")
    return {"grid_search": values} if is_grid else Categorical(values)


def _probabilities(entry: Entry, count: int) -> list[float]:
    probabilities = [item.number() for item in entry.items()]
    if len(probabilities) != count:
        raise entry.error(f"There are {len(probabilities)} probabilities for {count} values.")
    if min(probabilities) < 0:
        raise entry.error("A probability cannot be below 0.")
    if abs(sum(probabilities) - 1) > _PROBABILITY_SLACK:
        raise entry.error(f"The probabilities must add up to 1, not {sum(probabilities):g}.")
    return probabilities


def _bounds(entry: Entry, fields: dict[str, Entry], kind: str) -> tuple[float, float]:
    """`min` and `max`, as they are written."""
    given = [require(entry, fields, "min", "1"), require(entry, fields, "max", "8")]
    floor = 0 if kind.endswith("_values") else -math.inf
    low, high = (
        bound.whole() if kind == "int_uniform" else bound.number(above=floor) for bound in given
    )
    if low > high:
        raise given[0].error(f"The min of {entry.label} is above its max. Swap them.")
    return low, high


def _step(fields: dict[str, Entry], kind: str) -> float | None:
    if not kind.startswith("q_"):
        return None
    return fields["q"].number(above=0) if "q" in fields else 1


def _steps(entry: Entry, low: float, high: float, q: float) -> range:
    """Which multiples of `q` a range rounds to. It notes if some lie outside the range."""
    steps = steps_between(low, high, q)
    first = multiple(steps[0], q)
    last = multiple(steps[-1], q)
    if first < low or last > high:
        entry.note(
            f"{entry.label} is rounded to multiples of {q:g}, so it goes from {first:g} to "
            f"{last:g}. To keep it within min and max, make those multiples of q."
        )
    return steps


def _grid_values(entry: Entry, fields: dict[str, Entry], kind: str) -> range | list[float]:
    if kind not in ("int_uniform", "q_uniform"):
        raise entry.error(
            f"A grid cannot list the values of {entry.label}, which is {kind}. Give it `values:`, "
            "int_uniform or q_uniform, or use `method: random`."
        )
    low, high = _bounds(entry, fields, kind)
    q = _step(fields, kind) or 1
    steps = _steps(entry, low, high, q)
    if isinstance(q, int):
        return range(steps.start * q, steps.stop * q, q)
    if steps.stop - steps.start > MAX_FRACTIONAL_STEPS:
        raise entry.error(
            f"{entry.label} has more than {MAX_FRACTIONAL_STEPS:,} values, the limit in a grid "
            "for a q that is not whole. Raise q, or use `method: random`."
        )
    return [multiple(step, q) for step in steps]


def _domain(entry: Entry, fields: dict[str, Entry], kind: str) -> Domain:
    q = _step(fields, kind)
    if kind.endswith("beta"):
        a, b = (fields[key].number(above=0) if key in fields else 1 for key in ("a", "b"))
        return Shaped(Beta(a, b), q=q, bounds=(0, 1))
    if kind.endswith("normal"):
        return _normal(entry, fields, log="log" in kind, q=q)
    low, high = _bounds(entry, fields, kind)
    if kind == "int_uniform":
        return Integer(int(low), int(high) + 1)
    log = "log" in kind
    if log and not kind.endswith("_values"):
        low, high = _from_exponents(entry, kind, low, high)
    # 1/x is log-uniform exactly if x is, so the inverse distributions need nothing more.
    if q is None:
        return Float(low, high, log=log)
    _steps(entry, low, high, q)
    base = Flat(math.log(low), math.log(high)) if log else Flat(low, high)
    return Shaped(base, log=log, q=q, bounds=(low, high))


def _normal(entry: Entry, fields: dict[str, Entry], *, log: bool, q: float | None) -> Domain:
    mu = fields["mu"].number() if "mu" in fields else 0
    sigma = fields["sigma"].number(above=0) if "sigma" in fields else 1
    if not log:
        return Shaped(NormalDist(mu, sigma), q=q) if q else Gaussian(mu, sigma)
    if mu + _FURTHEST_SIGMAS * sigma > _LARGEST_EXPONENT:
        raise entry.error(
            f"{entry.label} would be too large: mu and sigma are those of its logarithm."
        )
    return Shaped(NormalDist(mu, sigma), log=True, q=q, bounds=(0, sys.float_info.max))


def _from_exponents(entry: Entry, kind: str, low: float, high: float) -> tuple[float, float]:
    """The bounds of the values, where `min` and `max` are natural logarithms."""
    fix = f"If min and max are the values themselves, use {quoted(f'{kind}_values')}."
    if max(abs(low), abs(high)) > _LARGEST_EXPONENT:
        raise entry.error(f"The bounds of {kind} are logarithms, and these are too large. {fix}")
    sign = -1 if kind.startswith("inv_") else 1
    least, most = sorted((math.exp(sign * low), math.exp(sign * high)))
    if 0 < low < 1 or (low > 0 and high > _SUSPECT_EXPONENT):
        entry.note(
            f"The bounds of {kind} are natural logarithms, so {entry.label} goes from {least:.6g} "
            f"to {most:.6g}. {fix}"
        )
    return least, most
