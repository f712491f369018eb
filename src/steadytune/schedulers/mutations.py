"""How Population Based Training changes a config. Every value stays inside its domain."""

import numbers
import random
from collections.abc import Mapping, Sequence
from typing import Any

from steadytune.experiment.values import TAG, Encoded, Json, describe
from steadytune.space.domains import Categorical, Domain, Float, Function, Integer
from steadytune.space.foreign_ranges import as_ours
from steadytune.space.mappings import plain_space
from steadytune.space.matching import is_same
from steadytune.space.seeds import call_seeded
from steadytune.space.unreached_ranges import range_within


class _Places(dict[int, Any]):
    """The mutations within a list or tuple, by position. Its other items are `template`'s."""

    def __init__(self, template: Sequence[Any], mutations: dict[int, Any]) -> None:
        super().__init__(mutations)
        self.template = template


class Mutations:
    """A checked `hyperparam_mutations`, which completes and explores configs.

    `_spec` is nested as the configs are. Each of its values, called `how` in this module, is a
    `Domain`, a function that draws a value, or a dict of further mutations.
    """

    def __init__(
        self, spec: Mapping[Any, Any], resample_probability: float, factors: Sequence[float]
    ) -> None:
        self._spec = _checked(plain_space(spec), "hyperparam_mutations")
        self._resample_probability = resample_probability
        self._factors = factors

    def complete(self, config: dict[Any, Any], rng: random.Random) -> dict[Any, Any]:
        """`config` with a value drawn for each mutated key that it lacks."""
        completed: dict[Any, Any] = _completed(config, self._spec, rng)
        return completed

    def explore(self, config: dict[Any, Any], rng: random.Random) -> dict[Any, Any]:
        """A copy of `config` with each mutated key resampled or moved."""
        explored: dict[Any, Any] = self._explored(self.complete(config, rng), self._spec, rng)
        return explored

    def _explored(self, config: Any, spec: dict[Any, Any], rng: random.Random) -> Any:
        new = _items(config)
        for key, how in spec.items():
            if isinstance(how, dict):
                new[key] = self._explored(config[key], how, rng)
            elif rng.random() < self._resample_probability:
                new[key] = _draw(how, rng)
            else:
                new[key] = self._moved(config[key], how, rng)
        return _like(config, new)

    def _moved(self, value: Any, how: Any, rng: random.Random) -> Any:
        """A value near `value`: the option next to it, or the number times one of the factors."""
        if isinstance(how, Categorical):
            place = _place(value, how)
            if place is None:
                return how.draw(rng)
            neighbour = place + rng.choice((-1, 1))
            return how[min(max(neighbour, 0), len(how) - 1)]
        if not isinstance(value, numbers.Real) or isinstance(value, bool) or value != value:
            return _draw(how, rng)
        scaled = float(value) * rng.choice(self._factors)
        is_whole = isinstance(value, numbers.Integral) and not isinstance(how, Float)
        step = getattr(how, "q", None) or (1 if is_whole else 0)
        # Rounding would undo a small change, and an int at 1 could never rise.
        if step and abs(scaled - float(value)) < step and (scaled != value or value == 0):
            scaled = float(value) + (step if scaled >= float(value) else -step)
        if isinstance(how, Float | Integer):
            return how.clip(scaled)
        if is_whole:
            return round(scaled) or value  # An int without a range never falls to 0.
        return scaled


def _checked(spec: Any, name: str) -> dict[Any, Any]:
    if not isinstance(spec, Mapping):
        raise TypeError(f"{name} must be a dict, not {describe(spec)}.")
    if "grid_search" in spec:
        raise _not_a_mutation(f"{name}['grid_search']")
    return {key: _mutation(how, f"{name}[{key!r}]") for key, how in spec.items()}


def _mutation(how: Any, place: str) -> Any:
    """Check one value of `hyperparam_mutations`. `place` names it in errors."""
    how = as_ours(how, place)
    if isinstance(how, Function):
        raise _not_a_mutation(place)
    if isinstance(how, Mapping):
        return _checked(how, place)
    if isinstance(how, list | tuple) and range_within(how) is not None:
        searched = (index for index, item in enumerate(how) if range_within(item) is not None)
        return _Places(how, {i: _mutation(how[i], f"{place}[{i}]") for i in searched})
    if isinstance(how, list | tuple | range) and len(how):
        return Categorical(how)
    if isinstance(how, Categorical) and range_within(how.categories) is not None:
        raise ValueError(
            f"{place} is a choice with ranges among its options, which PBT cannot move. "
            "Give one range, or a function with no arguments that draws a value."
        )
    if isinstance(how, Domain) or (callable(how) and range_within(how) is not how):
        return how
    raise TypeError(
        f"{place} must be a list of values, a range such as steadytune.uniform(), a function or a "
        f"dict of those, not {describe(how)}."
    )


def _not_a_mutation(place: str) -> ValueError:
    return ValueError(
        f"{place} cannot be a sample_from or a grid_search. "
        "Give a list, a range such as uniform(), or a function with no arguments."
    )


def _items(container: Any) -> dict[Any, Any]:
    """A new dict of a mapping's items, or of a sequence's items by position."""
    return dict(container if isinstance(container, Mapping) else enumerate(container))


def _like(container: Any, items: dict[Any, Any]) -> Any:
    """What `_items` gave, as a dict again or as a sequence of the container's type."""
    if isinstance(container, Mapping):
        return items
    kind = type(container)
    return getattr(kind, "_make", kind)(items.values())


def _completed(config: Any, spec: dict[Any, Any], rng: random.Random) -> Any:
    _check_shape(config, spec)
    new = _items(config)
    for key, how in spec.items():
        if key not in new:
            new[key] = _drawn(how, rng)
        elif isinstance(how, dict):
            new[key] = _completed(new[key], how, rng)
    return _like(config, new)


def _check_shape(config: Any, spec: dict[Any, Any]) -> None:
    """Raise unless this part of a config is the kind of container that the mutations expect."""
    if isinstance(spec, _Places):
        if isinstance(config, list | tuple) and len(config) == len(spec.template):
            return
        wanted = f"{len(spec.template)} places, {describe(spec.template)},"
    elif isinstance(config, Mapping):
        return
    else:
        wanted = f"a dict with {list(spec)}"
    raise TypeError(
        f"hyperparam_mutations has {wanted} where the config has {describe(config)}. "
        "Give them the same nesting."
    )


def _drawn(how: Any, rng: random.Random) -> Any:
    """A whole value, for a key that a config lacks."""
    if not isinstance(how, dict):
        return _draw(how, rng)
    drawn = {key: _drawn(below, rng) for key, below in how.items()}
    if isinstance(how, _Places):
        return _like(how.template, _items(how.template) | drawn)
    return drawn


def _draw(how: Any, rng: random.Random) -> Any:
    return how.draw(rng) if isinstance(how, Domain) else call_seeded(how, rng.getrandbits(56))


def _place(value: Any, options: Categorical) -> int | None:
    """The position of `value` among the options, or None if it is not one of them."""
    places = range(len(options))
    if isinstance(value, numbers.Number | str):
        comparable = (i for i in places if isinstance(options[i], numbers.Number | str))
        return next((i for i in comparable if options[i] == value), None)
    same = next((i for i in places if options[i] is value), None)
    if same is not None:
        return same
    return next((i for i in places if is_same(options[i], value)), None)


def config_changes(old: Json, new: Json, name: str = "") -> Encoded:
    """The old and the new value of all that differs between two encoded configs, by "a/b" name."""
    if not all(type(side) is dict and TAG not in side for side in (old, new)):
        return {} if old == new else {name or "config": [old, new]}
    changes: Encoded = {}
    for key in old | new:
        changes |= config_changes(old.get(key), new.get(key), f"{name}/{key}" if name else key)
    return changes
