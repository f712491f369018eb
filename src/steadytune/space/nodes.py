"""A search space as a tree, which makes a config from a grid point and finds the point again.

A node's `size` is the number of its grid points, and they are numbered, never listed: a container
multiplies the sizes of its items, and a grid adds those of its options. A grid below a choice or
a `sample_from` is not counted, because it exists only once a draw has revealed it.
"""

import bisect
import copy
import itertools
import math
import numbers
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

from steadytune.errors import log
from steadytune.experiment.values import describe
from steadytune.space.config_view import Hole, Unfinished
from steadytune.space.domains import Categorical, Domain, Function, count_options
from steadytune.space.matching import Marks, is_same, value_key, value_keys


class Filler(Protocol):
    """Supplies what a grid point leaves open."""

    picks: dict[str, Any]  # the option that each grid took

    def choose(self, name: str, domain: Domain) -> Any:
        """A value of the domain; of a `Categorical`, an index."""

    def reveal(self, name: str, node: "Node") -> Any:
        """Build a node whose grids the grid point does not cover."""

    def defer(self, node: "Computed") -> Hole:
        """Put off a `sample_from` until the other values are known."""


class Node:
    """A part of a space. Its attributes describe it together with all that is below it."""

    size = 1  # how many grid points it has
    is_searched = True  # whether it can differ between trials
    has_grid = False  # whether it has a grid that is not below a choice
    is_pinned = False  # whether its value tells grid points apart
    has_function = False  # whether it has a `sample_from`
    hides_grid = False  # whether a choice in it can reveal a grid

    def build(self, point: int, filler: Filler) -> Any:
        """The value at a grid point. It is a `Hole` if it waits for a `sample_from`."""
        raise NotImplementedError

    def locate(self, value: Any, strict: bool) -> Sequence[int]:
        """The grid points that give `value`. Unless `strict`, only pinned values are compared."""
        raise NotImplementedError

    def _inherit(self, below: Sequence["Node"]) -> None:
        self.has_function = any(node.has_function for node in below)
        self.hides_grid = any(node.hides_grid for node in below)


class Drawn(Node):
    """A range of numbers, or any other domain whose value is used as it is drawn."""

    def __init__(self, name: str, domain: Domain) -> None:
        self.name = name
        self.domain = domain

    def build(self, point: int, filler: Filler) -> Any:
        return filler.choose(self.name, self.domain)

    def locate(self, value: Any, strict: bool) -> Sequence[int]:
        return [0] if self.domain.is_valid(value) else []


class Computed(Node):
    """A `sample_from`. `depth` is how many containers it lies within."""

    has_function = True

    def __init__(self, name: str, function: Function, depth: int) -> None:
        self.name = name
        self.function = function
        self.depth = depth

    def build(self, point: int, filler: Filler) -> Any:
        return filler.defer(self)

    def locate(self, value: Any, strict: bool) -> Sequence[int]:
        return [0]


class Options:
    """The options of a grid or a choice. Those in `nodes` are built; the rest pass as they are."""

    def __init__(self, values: Sequence[Any], nodes: dict[int, Node]) -> None:
        self.values = values
        self.nodes = nodes
        self._searched = {index: node for index, node in nodes.items() if node.is_searched}
        self._marks: dict[int, Marks] = {}
        self._has_warned = False

    @cached_property
    def _constants(self) -> dict[str, list[int]]:
        """The indices of the options in which nothing is searched, by their `value_key`."""
        constants: dict[str, list[int]] = {}
        for index, value in enumerate(self.values):
            if index not in self._searched:
                constants.setdefault(value_key(value), []).append(index)
        return constants

    def find(self, value: Any) -> list[tuple[int, int]]:
        """The options that can give `value`, each with the grid point within it that does."""
        if isinstance(self.values, range):
            is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
            is_in = is_number and value % 1 == 0 and int(value) in self.values
            return [(self.values.index(int(value)), 0)] if is_in else []
        alike: list[int] = []
        for key in value_keys(value):
            if key in self._constants:
                alike = self._constants[key]
                break
        found = [(index, 0) for index in self._with_same_marks(alike, value)]
        for index, node in self._searched.items():
            found += [(index, point) for point in node.locate(value, strict=True)]
        return found

    def _with_same_marks(self, alike: list[int], value: Any) -> list[int]:
        """Of the options that look like `value`, those that have its state and code too."""
        if not alike or isinstance(value, int | float | str):
            return alike
        if identical := [index for index in alike if self.values[index] is value]:
            marks = self._marks_of(identical[0])
        else:
            marks = Marks(value)
        has_rivals = len(alike) > 1
        same = [index for index in alike if self._marks_of(index).fit(marks, has_rivals)]
        if not same and not self._has_warned:
            self._has_warned = True
            log.warning(
                "An earlier value, %s, differs in its state or code from those that look like it "
                "in param_space, so they count as new values. If one is meant to be the same, give "
                "it a name or a __repr__ that no other has.",
                describe(value),
            )
        return same

    def _marks_of(self, index: int) -> Marks:
        if index not in self._marks:
            self._marks[index] = Marks(self.values[index])
        return self._marks[index]


class Chosen(Node):
    """A `choice`. Its options may hold ranges and grids of their own."""

    def __init__(self, name: str, domain: Categorical, nodes: dict[int, Node]) -> None:
        self.name = name
        self.domain = domain
        self._options = Options(domain.categories, nodes)
        self._inherit(list(nodes.values()))
        self.hides_grid |= any(node.has_grid for node in nodes.values())

    def build(self, point: int, filler: Filler) -> Any:
        index = filler.choose(self.name, self.domain)
        node = self._options.nodes.get(index)
        return filler.reveal(f"{self.name}[{index}]", node) if node else self.domain[index]

    def locate(self, value: Any, strict: bool) -> Sequence[int]:
        return [0] if self._options.find(value) else []


class Grid(Node):
    """A `grid_search`. An option that holds grids of its own has several grid points."""

    has_grid = True
    is_pinned = True

    def __init__(self, name: str, values: Sequence[Any], nodes: dict[int, Node]) -> None:
        self.name = name
        self.options = Options(values, nodes)
        self._inherit(list(nodes.values()))
        self.size = count_options(values)
        self._starts: list[int] = []  # each option's first point, if some have several
        if any(node.size > 1 for node in nodes.values()):
            sizes = [nodes[index].size if index in nodes else 1 for index in range(self.size)]
            *self._starts, self.size = itertools.accumulate(sizes, initial=0)

    def split(self, point: int) -> tuple[int, int]:
        """The index of a grid point's option, and the point within that option."""
        if not self._starts:
            return point, 0
        index = bisect.bisect_right(self._starts, point) - 1
        return index, point - self._starts[index]

    def build(self, point: int, filler: Filler) -> Any:
        index, within = self.split(point)
        value = self.options.values[index]
        filler.picks[self.name] = value
        node = self.options.nodes.get(index)
        return node.build(within, filler) if node else value

    def locate(self, value: Any, strict: bool) -> Sequence[int]:
        return [
            (self._starts[index] if self._starts else index) + within
            for index, within in self.options.find(value)
        ]


class Container(Node):
    """A dict, list or tuple, made anew for each config. Items not in `nodes` pass as they are."""

    def __init__(self, template: Any, nodes: dict[Any, Node]) -> None:
        self.template = template
        self.nodes = nodes
        self.items: Any = dict(template) if isinstance(template, dict) else list(template)
        below = list(nodes.values())
        self._inherit(below)
        self.size = math.prod(node.size for node in below)
        self.is_searched = any(node.is_searched for node in below)
        self.has_grid = any(node.has_grid for node in below)
        self.is_pinned = any(node.is_pinned for node in below)
        # A grid point is a number with one digit for each item, and an item's stride is the worth
        # of its digit. So the key that is first in the alphabet varies fastest.
        strides = {}
        stride = 1
        for key in sorted(nodes, key=_alphabetical):
            strides[key] = stride
            stride *= nodes[key].size
        self._parts = [(key, node, strides[key]) for key, node in nodes.items()]

    def build(self, point: int, filler: Filler) -> Any:
        items = self.items.copy()
        for key, node, stride in self._parts:
            items[key] = node.build(point // stride % node.size, filler)
        if self.has_function and any(isinstance(items[key], Hole) for key in self.nodes):
            return Unfinished(items, self.finish, getattr(type(self.template), "_fields", ()))
        return self.finish(items)

    def finish(self, items: Any) -> Any:
        """A container of the template's type that holds `items`."""
        template = self.template
        kind = type(template)
        if kind is dict or kind is list:
            return items
        if isinstance(template, tuple):
            make = getattr(kind, "_make", kind)  # A named tuple has `_make`.
            return make(items)
        # A copy keeps what a constructor would need to be told, such as a defaultdict's factory.
        try:
            made = copy.copy(template)
            for key in self.nodes:
                made[key] = items[key]
        except TypeError:  # The container is frozen.
            return kind(items)
        if getattr(template, "__dict__", None) is template:
            made.__dict__ = made  # the usual recipe for a dict with attribute access
        return made

    def locate(self, value: Any, strict: bool) -> Sequence[int]:
        """Combine the grid points of the items. If `strict`, keys and constants must match too."""
        keys = self._keys(self.items)
        if isinstance(self.items, dict):
            if not isinstance(value, dict):
                return []
        elif not isinstance(value, list | tuple):
            return []
        given = self._keys(value)
        if strict:
            if keys != given:
                return []
            for key in keys:
                if key not in self.nodes and not is_same(self.items[key], value[key]):
                    return []
        points = [0]
        for key, node, stride in self._parts:
            if strict or node.is_pinned:
                found = node.locate(value[key], strict) if key in given else []
                points = [point + within * stride for point in points for within in found]
        return points

    @staticmethod
    def _keys(items: Any) -> Any:
        return items.keys() if isinstance(items, dict) else range(len(items))


def _alphabetical(key: Any) -> tuple[str, int]:
    return ("", key) if isinstance(key, int) else (str(key), 0)
