"""How Population Based Training changes a config. Every value stays inside its domain."""

import numbers
import random
from collections.abc import Mapping, Sequence
from typing import Any

from steadytune.experiment.values import describe, fingerprint
from steadytune.search.domains import Categorical, Domain, Float, Function, Integer
from steadytune.search.seeds import call_seeded


class Mutations:
    """A checked `hyperparam_mutations`."""

    def __init__(
        self, spec: Mapping[Any, Any], resample_probability: float, factors: Sequence[float]
    ) -> None:
        self._spec = _checked(spec, "hyperparam_mutations")
        self._resample_probability, self._factors = resample_probability, factors

    def complete(self, config: dict[Any, Any], rng: random.Random) -> dict[Any, Any]:
        """`config` with a value drawn for each mutated key that it lacks."""
        return _completed(config, self._spec, rng)

    def explore(self, config: dict[Any, Any], rng: random.Random) -> dict[Any, Any]:
        """A copy of `config` with each mutated key resampled or moved."""
        return self._explored(self.complete(config, rng), self._spec, rng)

    def _explored(self, config: Any, spec: dict[Any, Any], rng: random.Random) -> dict[Any, Any]:
        new = dict(config)
        for key, how in spec.items():
            if isinstance(how, dict):
                new[key] = self._explored(config[key], how, rng)
            elif rng.random() < self._resample_probability:
                new[key] = _draw(how, rng)
            else:
                new[key] = self._moved(config[key], how, rng)
        return new

    def _moved(self, value: Any, how: Any, rng: random.Random) -> Any:
        if isinstance(how, Categorical):
            place = _place(value, how)
            if place is None:
                return how.draw(rng)
            return how[min(max(place + rng.choice((-1, 1)), 0), len(how) - 1)]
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
        return (round(scaled) or value) if is_whole else scaled


def _checked(spec: Any, name: str) -> dict[Any, Any]:
    if not isinstance(spec, Mapping):
        raise TypeError(f"{name} must be a dict, not {describe(spec)}.")
    checked: dict[Any, Any] = {}
    for key, how in spec.items():
        place = f"{name}[{key!r}]"
        if isinstance(how, Function) or key == "grid_search":
            raise ValueError(
                f"{place} cannot be a sample_from or a grid_search. "
                "Give a list, a range such as uniform(), or a function with no arguments."
            )
        if isinstance(how, Mapping):
            checked[key] = _checked(how, place)
        elif isinstance(how, list | tuple | range) and len(how):
            checked[key] = Categorical(how)
        elif isinstance(how, Domain) or callable(how):
            checked[key] = how
        else:
            raise TypeError(
                f"{place} must be a list of values, a range such as uniform(), a function or a "
                f"dict of those, not {describe(how)}."
            )
    return checked


def _completed(config: Any, spec: dict[Any, Any], rng: random.Random) -> dict[Any, Any]:
    if not isinstance(config, Mapping):
        raise TypeError(
            f"hyperparam_mutations has a dict with {list(spec)} where the config has "
            f"{describe(config)}. Give them the same nesting."
        )
    new = dict(config)
    for key, how in spec.items():
        if isinstance(how, dict):
            new[key] = _completed(config.get(key, {}), how, rng)
        elif key not in config:
            new[key] = _draw(how, rng)
    return new


def _draw(how: Any, rng: random.Random) -> Any:
    return how.draw(rng) if isinstance(how, Domain) else call_seeded(how, rng.getrandbits(56))


def _place(value: Any, options: Categorical) -> int | None:
    places = range(len(options))
    if isinstance(value, numbers.Number | str):
        comparable = (i for i in places if isinstance(options[i], numbers.Number | str))
        return next((i for i in comparable if options[i] == value), None)
    same = next((i for i in places if options[i] is value), None)
    if same is not None:
        return same
    wanted = fingerprint(value)
    return next((i for i in places if fingerprint(options[i]) == wanted), None)
