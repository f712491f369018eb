"""A space as the named dimensions that a model sees, and a config as a place in them."""

from collections.abc import Iterator
from typing import Any

from steadytune.space.compiled import Space
from steadytune.space.domains import Categorical, Domain
from steadytune.space.nodes import Chosen, Container, Drawn, Grid, Node, Options


def options_of(node: Chosen | Grid) -> Options:
    return node.options if isinstance(node, Grid) else node._options


def dimensions(space: Space) -> dict[str, Domain]:
    """The space's ranges, choices and grids, under the names that a `Chooser` gets."""
    return dict(_walk(space._root))


def _walk(node: Node) -> Iterator[tuple[str, Domain]]:
    if isinstance(node, Drawn):
        yield node.name, node.domain
    elif isinstance(node, Chosen | Grid):
        options = options_of(node)
        yield node.name, Categorical(options.values)
        for below in options.nodes.values():
            yield from _walk(below)
    elif isinstance(node, Container):
        for below in node.nodes.values():
            yield from _walk(below)


def conditions(space: Space) -> dict[str, tuple[str, int]]:
    """For each dimension within an option: the name of that choice or grid, and the option."""
    found: dict[str, tuple[str, int]] = {}

    def visit(node: Node, condition: tuple[str, int] | None) -> None:
        if isinstance(node, Drawn | Chosen | Grid) and condition:
            found[node.name] = condition
        if isinstance(node, Chosen | Grid):
            for index, below in options_of(node).nodes.items():
                visit(below, (node.name, index))
        elif isinstance(node, Container):
            for below in node.nodes.values():
                visit(below, condition)

    visit(space._root, None)
    return found


def grid_options(space: Space, point: int) -> dict[str, int]:
    """The index of the option that each grid takes at a grid point."""

    def below(node: Node, point: int) -> Iterator[tuple[str, int]]:
        if isinstance(node, Grid):
            index, within = node.split(point)
            yield node.name, index
            if index in node.options.nodes:
                yield from below(node.options.nodes[index], within)
        elif isinstance(node, Container):
            for _, inner, stride in node._parts:
                yield from below(inner, point // stride % inner.size)

    return dict(below(space._root, point))


def grid_names(space: Space) -> list[str]:
    """The names of the grids that are in no other grid or choice."""

    def below(node: Node) -> Iterator[str]:
        if isinstance(node, Grid):
            yield node.name
        elif isinstance(node, Container):
            for inner in node.nodes.values():
                yield from below(inner)

    return list(below(space._root))


def has_grid(space: Space) -> bool:
    return space._root.has_grid


def place(space: Space, config: Any) -> tuple[dict[str, Any], bool]:
    """What a `Chooser` would have answered to give `config`, and whether all of it fits.

    Constants and `sample_from` values are not compared, except to tell options apart.
    """
    answers: dict[str, Any] = {}
    return answers, _place(space._root, config, answers)


def _place(node: Node, value: Any, answers: dict[str, Any]) -> bool:
    """Add the answers that make `node` give `value`, and return whether it can give all of it."""
    if isinstance(node, Drawn):
        if not node.domain.is_valid(value):
            return False
        answers[node.name] = value
    elif isinstance(node, Chosen | Grid):
        options = options_of(node)
        found = options.find(value)
        if not found:
            return False
        index, _ = found[0]
        answers[node.name] = index
        return index not in options.nodes or _place(options.nodes[index], value, answers)
    elif isinstance(node, Container):
        kind = dict if isinstance(node.items, dict) else (list, tuple)
        keys = Container._keys(value) if isinstance(value, kind) else ()
        # This goes on after a misfit, because callers use the other answers too.
        fits = True
        for key, below in node.nodes.items():
            if key in keys:
                fits &= _place(below, value[key], answers)
            elif any(_walk(below)):
                fits = False
        return fits
    return True
