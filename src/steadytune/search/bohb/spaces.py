"""The two kinds of space that BOHB searches, as the unit cube that `density` describes."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from xxhash import xxh32_intdigest

from steadytune.experiment.values import flatten
from steadytune.search.added import LABEL, check_names, fill_in
from steadytune.search.guided.algebra import Array
from steadytune.search.guided.cube import Cube
from steadytune.search.random_source import random_chooser
from steadytune.search.source import Addition, Suggestion
from steadytune.space.compiled import Space
from steadytune.space.dimensions import place
from steadytune.space.grid_order import GridPlan
from steadytune.space.merging import merged, nested


def _draw(space: Space, key: str, answers: Mapping[str, Any]) -> Suggestion:
    """A config with these answers, and with all else drawn at random."""
    at_random = random_chooser(key)

    def choose(name: str, domain: Any) -> Any:
        return answers[name] if name in answers else at_random(name, domain)

    variant = next(space.variants(0, choose, key))
    if space.size > 1 or variant.branch is not None:
        raise ValueError("TuneBOHB cannot search a grid_search. Use choice in its place.")
    return Suggestion(variant.config, variant.varied)


class Ranges:
    """A dict of our own ranges."""

    def __init__(self, space: dict[Any, Any]) -> None:
        self._raw = space
        self._space = Space(space)
        if self._space.size > 1:
            _draw(self._space, "", {})
        self._cube = Cube(self._space)
        axes = self._cube.axes.values()
        self.levels = np.array(
            [
                len(axis.stops) if axis.is_unordered and axis.stops is not None else 0
                for axis in axes
            ]
        )

    def check(self, given: Mapping[Any, Any]) -> None:
        self._with(given)

    def _with(self, given: Mapping[Any, Any]) -> Space:
        slot = GridPlan(self._space, 1, [nested(given, self._raw)]).next()
        assert slot is not None
        return slot.space

    def draw(self, key: str, given: Mapping[Any, Any]) -> Suggestion:
        """A random config, but for the given values."""
        return _draw(self._with(given) if given else self._space, key, {})

    def draw_added(self, addition: Addition) -> Suggestion:
        return fill_in(self._space, addition, random_chooser(addition.key))

    def at(self, point: Array, key: str) -> Suggestion | None:
        return _draw(self._space, key, self._cube.answers(point))

    def locate(self, config: dict[Any, Any]) -> Array | None:
        """A config's point, or None if it lies outside the space."""
        answers, fits = place(self._space, nested(config, self._raw))
        if not fits:
            return None
        axes = self._cube.axes.items()
        return np.array(
            [axis.coordinate(answers[name]) if name in answers else math.nan for name, axis in axes]
        )


class Configured:
    """A `ConfigurationSpace`, laid over the constants of `param_space`. It has `Ranges`' methods.

    In ConfigSpace's vectors a number lies between 0 and 1, and an option is its index.
    """

    def __init__(self, space: Any, constants: dict[Any, Any]) -> None:
        self._space = copy.deepcopy(space)  # as drawing from it changes its generator
        self._constants = constants
        self._parameters = list(self._space.values())
        has_bounds = np.array([hasattr(each, "lower") for each in self._parameters], dtype=bool)
        self._counts = np.where(has_bounds, 0, [each.size for each in self._parameters])
        is_ordinal = [hasattr(each, "sequence") for each in self._parameters]
        self.levels = np.where(is_ordinal, 0, self._counts)

    def draw_added(self, addition: Addition) -> Suggestion:
        check_names(addition.values, list(self._space), "TuneBOHB's space")
        self.check(addition.values, LABEL)
        return self.draw(addition.key, addition.values)

    def check(self, given: Mapping[Any, Any], label: str = "points_to_evaluate") -> None:
        for name, value in flatten(dict(given)).items():
            if name not in self._space or not self._space[name].legal_value(value):
                raise ValueError(
                    f"{label} has {name}={value!r}, which TuneBOHB's space does not "
                    "allow. Correct it, or leave it out."
                )

    def draw(self, key: str, given: Mapping[Any, Any]) -> Suggestion:
        self._space.seed(xxh32_intdigest(key.encode()))
        values = dict(self._space.sample_configuration())
        if given:
            defaults = {each.name: each.default_value for each in self._parameters}
            values = self._active(defaults | values | flatten(dict(given)))
        return self._suggestion(values, key)

    def at(self, point: Array, key: str) -> Suggestion | None:
        """The config at a point, or None if the space forbids it."""
        from ConfigSpace.exceptions import ForbiddenValueError

        indices = np.minimum(np.floor(point * self._counts), self._counts - 1)
        vector = np.where(self._counts > 0, indices, point)
        pairs = zip(self._parameters, vector, strict=True)
        try:
            values = self._active({each.name: each.to_value(inner) for each, inner in pairs})
        except ForbiddenValueError:
            return None
        return self._suggestion(values, key)

    def _active(self, values: dict[str, Any]) -> dict[str, Any]:
        """Those of the values whose conditions hold."""
        from ConfigSpace import Configuration

        pairs = ((each, values[each.name]) for each in self._parameters)
        vector = np.array([each.to_vector(value) for each, value in pairs], dtype=float)
        # ConfigSpace lists a parent before its children.
        for column, each in enumerate(self._parameters):
            conditions = self._space.parent_conditions_of[each.name]
            if not all(condition.satisfied_by_vector(vector) for condition in conditions):
                vector[column] = math.nan
        configuration = Configuration(self._space, vector=vector)
        configuration.check_valid_configuration()
        return {name: values[name] for name in configuration}

    def _suggestion(self, values: dict[str, Any], key: str) -> Suggestion:
        plain = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in values.items()
        }
        whole = merged(self._constants, nested(plain, self._constants))
        rest = _draw(Space(whole), key, {})
        return Suggestion(rest.config, plain | rest.varied)

    def locate(self, config: dict[Any, Any]) -> Array | None:
        values = flatten(config)
        vector = np.full(len(self._parameters), math.nan)
        for column, each in enumerate(self._parameters):
            if each.name in values:
                if not each.legal_value(values[each.name]):
                    return None
                vector[column] = each.to_vector(values[each.name])
            elif each.name in self._space.unconditional_hyperparameters:
                return None
        return np.where(self._counts > 0, (vector + 0.5) / np.maximum(self._counts, 1), vector)
