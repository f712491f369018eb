"""A search space as the unit cube that the model sees, with one axis for each range or choice.

A coordinate is a quantile of its domain, so a uniform point is a random draw. What a `sample_from`
returns has no axis, and is drawn at random.
"""

import math
import numbers
from collections.abc import Mapping
from statistics import NormalDist
from typing import Any

import numpy as np

from steadytune.search.guided.algebra import Array
from steadytune.space.compiled import Space
from steadytune.space.dimensions import conditions, dimensions, place
from steadytune.space.domains import Categorical, Domain, Float, Gaussian, Integer
from steadytune.space.quantiles import QuantileDomain

# The coordinate on an axis that a config lacks, as one that belongs to another option of a choice.
_ABSENT = 0.5
_EDGE = 1e-9  # a normal distribution has no quantile at 0 or 1
_MAX_SNAPPED = 64  # an axis with more values than this is as good as continuous


class Axis:
    """Maps the answers that a `Chooser` gives for one domain to coordinates, and back."""

    is_unordered = False
    stops: Array | None = None  # the coordinates of its values, sorted, if it has only a few

    def coordinate(self, answer: Any) -> float:
        raise NotImplementedError

    def answer(self, coordinate: float) -> Any:
        raise NotImplementedError


class _Range(Axis):
    """Floats or integers between two bounds."""

    def __init__(self, domain: Float | Integer) -> None:
        self._domain = domain
        self._scale = math.log if domain.log else float
        # An integer stands for the stretch around it, so the bounds get their fair share.
        margin = domain.q / 2 if isinstance(domain, Integer) else 0
        self._low = self._scale(domain.lowest - margin)
        self._width = self._scale(domain.highest + margin) - self._low
        steps = round((domain.highest - domain.lowest) / domain.q) if domain.q else math.inf
        if domain.q and steps < _MAX_SNAPPED:
            values = (domain.lowest + step * domain.q for step in range(int(steps) + 1))
            self.stops = np.array([self.coordinate(value) for value in values])

    def coordinate(self, answer: Any) -> float:
        return (self._scale(answer) - self._low) / self._width if self._width else _ABSENT

    def answer(self, coordinate: float) -> Any:
        scaled = self._low + coordinate * self._width
        return self._domain.clip(math.exp(scaled) if self._domain.log else scaled)


class _Normal(Axis):
    def __init__(self, domain: Gaussian) -> None:
        self._domain = domain
        self._distribution = NormalDist(domain.mean, domain.sd)

    def coordinate(self, answer: Any) -> float:
        return self._distribution.cdf(answer)

    def answer(self, coordinate: float) -> Any:
        quantile = min(max(coordinate, _EDGE), 1 - _EDGE)
        return self._domain.clip(self._distribution.inv_cdf(quantile))


class _Quantiles(Axis):
    def __init__(self, domain: QuantileDomain) -> None:
        self._domain = domain

    def coordinate(self, answer: Any) -> float:
        return self._domain.share_of(answer)

    def answer(self, coordinate: float) -> Any:
        return self._domain.value_at(min(max(coordinate, _EDGE), 1 - _EDGE))


class _Options(Axis):
    """A choice or a grid. An answer is an option's index. Numbers are ordered by their size."""

    def __init__(self, domain: Categorical) -> None:
        options = domain.categories
        self._count = domain._count
        self._by_size: list[int] = []  # the options' indices, unless they are in order already
        if not isinstance(options, range):
            self.is_unordered = not all(map(_is_number, options))
            if not self.is_unordered:
                self._by_size = sorted(range(self._count), key=options.__getitem__)
        self._positions = {index: position for position, index in enumerate(self._by_size)}
        if self.is_unordered or self._count <= _MAX_SNAPPED:
            self.stops = (np.arange(self._count) + 0.5) / self._count

    def coordinate(self, answer: Any) -> float:
        return float(self._positions.get(answer, answer) + 0.5) / self._count

    def answer(self, coordinate: float) -> Any:
        position = min(int(coordinate * self._count), self._count - 1)
        return self._by_size[position] if self._by_size else position


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and value == value


def _axis_for(domain: Domain) -> Axis | None:
    """None for a domain of the user's own, whose quantiles are not known."""
    if isinstance(domain, Categorical):
        return _Options(domain)
    if isinstance(domain, QuantileDomain):
        return _Quantiles(domain)
    if type(domain) is Gaussian:
        return _Normal(domain)
    if type(domain) is Float or type(domain) is Integer:
        return _Range(domain)
    return None


class Cube:
    """The axes of a space. An axis comes after that of the choice that it depends on."""

    def __init__(self, space: Space) -> None:
        self._space = space
        found = {name: _axis_for(domain) for name, domain in dimensions(space).items()}
        self.axes = {name: axis for name, axis in found.items() if axis}
        self.is_unordered = np.array([axis.is_unordered for axis in self.axes.values()], dtype=bool)
        self._columns = {name: column for column, name in enumerate(self.axes)}
        self._conditions = conditions(space)

    def locate(self, config: Any) -> Array | None:
        """A decoded config's point, or None if it lies outside the space."""
        answers, fits = place(self._space, config)
        if not fits:
            return None
        axes = self.axes.items()
        return np.array(
            [axis.coordinate(answers[name]) if name in answers else _ABSENT for name, axis in axes]
        )

    def snap(self, points: Array, fixed: Mapping[str, int]) -> None:
        """Move each point to that of the config which it gives. `fixed` has the grids' options."""
        is_present: dict[str, Any] = {}
        for column, (name, axis) in enumerate(self.axes.items()):
            if name in fixed:
                points[:, column] = axis.coordinate(fixed[name])
            elif axis.stops is not None:
                borders = (axis.stops[1:] + axis.stops[:-1]) / 2
                points[:, column] = axis.stops[np.searchsorted(borders, points[:, column])]
            if name in self._conditions:
                parent, option = self._conditions[name]
                wanted = self.axes[parent].coordinate(option)
                is_chosen = np.isclose(points[:, self._columns[parent]], wanted, rtol=0)
                is_present[name] = is_chosen & is_present.get(parent, True)
                points[~is_present[name], column] = _ABSENT

    def answers(self, point: Array) -> dict[str, Any]:
        """What a `Chooser` answers to give the config at a point."""
        coordinates = zip(self.axes.items(), point.tolist(), strict=True)
        return {name: axis.answer(coordinate) for (name, axis), coordinate in coordinates}
