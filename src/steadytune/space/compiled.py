"""A compiled search space, and how a grid point becomes configs."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from steadytune.experiment.values import describe, flatten
from steadytune.space.compiler import compile_value, fix_point, join
from steadytune.space.config_view import ConfigView, Hole, OldSpelling, peeked, settled
from steadytune.space.domains import Domain
from steadytune.space.matching import value_key
from steadytune.space.nodes import Computed, Container, Grid, Node
from steadytune.space.seeds import KeyedRandom

Chooser: TypeAlias = Callable[[str, Domain], Any]
"""Gives a domain its value; for a `Categorical`, the index of an option.

The name is unique and stable: "model/lr", or "model[2]/lr" within option 2 of a choice or a grid,
or "model()/lr" within what a `sample_from` returned. It is never asked about a `sample_from`.
Where a draw reveals a grid, it is asked again for each config, and must give the same answers.
"""


class Variant(NamedTuple):
    """One config that a grid point gives."""

    config: dict[Any, Any]
    varied: dict[str, Any]  # the searched values, by "a/b" name
    branch: str | None  # where a draw revealed grids, a key for the values they took
    has_more: bool  # whether another variant follows


class Space:
    """A checked `param_space`. The user's own is never changed."""

    def __init__(self, space: Mapping[Any, Any]) -> None:
        if not isinstance(space, dict):
            fix = " Convert it with dict()." if isinstance(space, Mapping) else ""
            raise TypeError(f"param_space must be a dict, not {describe(space)}.{fix}")
        root = compile_value(space) or Container(space, {})
        if isinstance(root, Grid) and not all(isinstance(v, dict) for v in root.options.values):
            raise TypeError(
                "param_space is a grid, so each of its values must be a whole config. "
                'To search one parameter, name it: {"x": grid_search([...])}.'
            )
        self._old_spelling = OldSpelling()
        self._set_root(root)

    def _set_root(self, root: Node) -> None:
        self._root = root
        # The flat name of each searched value, and the keys that lead to it in a config.
        self._searched = list(_searched_paths(root, "", ()))
        self.size = root.size  # `Node` explains these four.
        self.is_pinned = root.is_pinned
        self.has_function = root.has_function
        self.hides_grid = root.hides_grid

    def fixing(self, point: Mapping[Any, Any], label: str, warnings: list[str]) -> "Space":
        """A copy of this space with the values of one of `points_to_evaluate` set.

        A value that the space would never give adds to `warnings`, where the point is called
        `label`.
        """
        fixed = copy.copy(self)
        fixed._set_root(fix_point(self._root, point, label, warnings))
        return fixed

    def locate(self, config: Any) -> Sequence[int]:
        """The grid points whose values a decoded config has. Its other values may be anything."""
        return self._root.locate(config, strict=False)

    def variants(self, point: int, choose: Chooser, seed: str) -> Iterator[Variant]:
        """The config at a grid point: one, unless a draw reveals a grid.

        `seed` decides what `sample_from` functions draw from the global generators.
        """
        filler = _Filler(choose, seed, self._old_spelling)
        has_more = True
        while has_more:
            config = filler.fill(self._root, point)
            branch = value_key(filler.picks) if filler.revealed else None
            has_more = filler.advance()
            yield Variant(config, self._varied(config), branch, has_more)

    def _varied(self, config: dict[Any, Any]) -> dict[str, Any]:
        """The searched values of a config, by "a/b" name."""
        varied: dict[str, Any] = {}
        for name, path in self._searched:
            value = config
            for key in path:
                value = value[key]
            if type(value) is dict and value:
                varied.update(flatten({name: value} if path else value))
            else:
                varied[name] = value
        return varied


def _searched_paths(
    node: Node, name: str, path: tuple[Any, ...]
) -> Iterator[tuple[str, tuple[Any, ...]]]:
    if not isinstance(node, Container):
        yield name, path
    elif node.is_searched:
        for key, below in node.nodes.items():
            yield from _searched_paths(below, join(name, key), (*path, key))


class _Returned(NamedTuple):
    """What a `sample_from` function returned."""

    value: Any
    node: Node | None  # the value compiled, as it may hold ranges and grids of its own
    grids_before: int  # how many revealed grids the function may have depended on


class _Filler:
    """Fills in one grid point, again and again, counting through the grids that draws reveal."""

    def __init__(self, choose: Chooser, seed: str, old_spelling: OldSpelling) -> None:
        self._choose = choose
        self._seed = seed
        self._old_spelling = old_spelling
        self.picks: dict[str, Any] = {}  # the option that each grid took in the newest config
        # The current point and the size of each revealed grid, in the order they were found.
        self.revealed: dict[str, tuple[int, int]] = {}
        self._returned: dict[str, _Returned] = {}
        self._running: list[str] = []  # the `sample_from` functions that are being called

    def fill(self, root: Node, point: int) -> dict[Any, Any]:
        self.picks = {}
        self._config = root.build(point, self)
        config: dict[Any, Any] = settled(self._config)
        return config

    def advance(self) -> bool:
        """Move on to the next point of the revealed grids, if there is one."""
        while self.revealed:
            name, (point, size) = self.revealed.popitem()
            if point + 1 < size:
                # Functions that may have read this grid's value must be called again.
                unchanged = len(self.revealed)
                self._returned = {
                    function: returned
                    for function, returned in self._returned.items()
                    if returned.grids_before <= unchanged
                }
                self.revealed[name] = point + 1, size
                return True
        return False

    def choose(self, name: str, domain: Domain) -> Any:
        return self._choose(name, domain)

    def reveal(self, name: str, node: Node) -> Any:
        point = 0
        if node.has_grid:
            point, _ = self.revealed.setdefault(name, (0, node.size))
        return node.build(point, self)

    def defer(self, node: Computed) -> Hole:
        return _Deferred(node, self)

    def compute(self, node: Computed) -> Any:
        """The value of a `sample_from`, with any ranges that its function returned filled in."""
        name = f"{node.name}()"
        if name not in self._returned:
            value, compiled = self._call(node, name)
            self._returned[name] = _Returned(value, compiled, len(self.revealed))
        returned = self._returned[name]
        return self.reveal(name, returned.node) if returned.node else returned.value

    def _call(self, node: Computed, name: str) -> tuple[Any, Node | None]:
        """Call a `sample_from` function. Returns its value, both as it is and compiled."""
        if node.name in self._running:
            cycle = [*self._running[self._running.index(node.name) :], node.name]
            raise ValueError(
                f"sample_from values depend on each other in a cycle: {' -> '.join(cycle)}. "
                "Make one of them independent of the rest."
            )
        self._running.append(node.name)
        try:
            config = ConfigView(self._config.items, self._old_spelling)
            value = node.function.call(config, KeyedRandom(f"{self._seed}:{node.name}"))
            return value, compile_value(value, name, node.depth)
        except Exception as error:
            error.add_note(f"In the sample_from of {node.name!r}.")
            raise
        finally:
            self._running.pop()


class _Deferred(Hole):
    """A `sample_from`, which runs when its value is first needed."""

    def __init__(self, node: Computed, filler: _Filler) -> None:
        self._node = node
        self._filler = filler
        self._is_known = False

    def _known(self) -> Any:
        if not self._is_known:
            self.is_running = True
            try:
                self._value = self._filler.compute(self._node)
            finally:
                self.is_running = False
            self._is_known = True
        return self._value

    def peek(self) -> Any:
        return peeked(self._known())

    def settle(self) -> Any:
        return settled(self._known())
