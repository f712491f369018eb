"""Turns a user's `param_space` into nodes, checking it on the way."""

from collections.abc import Mapping, Sequence
from typing import Any

from steadytune.errors import did_you_mean
from steadytune.experiment.values import MAX_DEPTH, describe
from steadytune.space.config_view import DictView, SequenceView
from steadytune.space.domains import Categorical, Domain, Function, as_options
from steadytune.space.foreign_ranges import as_ours
from steadytune.space.matching import value_key, value_keys
from steadytune.space.nodes import Chosen, Computed, Container, Drawn, Grid, Node

_SCALARS = frozenset({int, float, str, bool, type(None)})


def compile_value(value: Any, name: str = "", depth: int = 0) -> Node | None:
    """The node for a value within `depth` containers, or None if the value passes as it is."""
    try:
        return _Compiler().node(value, name, depth)
    except RecursionError:  # a grid that is its own option adds no depth
        raise _too_deep(name) from None


def join(name: str, key: Any) -> str:
    part = key if isinstance(key, str) else describe(key)
    return f"{name}/{part}" if name else part


def _too_deep(name: str) -> ValueError:
    what = repr(name.partition("/")[0]) if name else "this one"
    return ValueError(
        f"param_space may nest {MAX_DEPTH} deep, and {what} goes deeper or contains itself. "
        "Build such a value inside the trainable."
    )


class _Compiler:
    def __init__(self) -> None:
        self._names: set[str] = set()

    def _unique(self, name: str) -> str:
        """Tell apart the likes of {"a/b": x} and {"a": {"b": y}}, which must not share a draw."""
        while name in self._names:
            name += "'"
        self._names.add(name)
        return name

    def node(self, value: Any, name: str, depth: int) -> Node | None:
        value = as_ours(value, name)
        if isinstance(value, Function):
            return Computed(self._unique(name), value, depth)
        if isinstance(value, Categorical):
            name = self._unique(name)
            return Chosen(name, value, self._options(value.categories, name, depth))
        if isinstance(value, Domain):
            return Drawn(self._unique(name), value)
        if isinstance(
            value, DictView | SequenceView
        ):  # a `sample_from` returned part of its config
            value = dict(value) if isinstance(value, DictView) else list(value)
        if isinstance(value, dict) and len(value) == 1 and "grid_search" in value:
            name = self._unique(name)
            values = as_options(
                f"The grid_search of {name or 'param_space'!r}", value["grid_search"]
            )
            return Grid(name, values, self._options(values, name, depth))
        if isinstance(value, dict | list | tuple):
            return self._container(value, name, depth + 1)
        if isinstance(value, set | frozenset) and any(isinstance(item, Domain) for item in value):
            raise TypeError(f"{name!r} is a set, in which nothing can be searched. Use a list.")
        return None

    def _options(self, values: Sequence[Any], name: str, depth: int) -> dict[int, Node]:
        if isinstance(values, range):
            return {}
        return {
            index: node
            for index, value in enumerate(values)
            if type(value) not in _SCALARS and (node := self.node(value, f"{name}[{index}]", depth))
        }

    def _container(self, value: Any, name: str, depth: int) -> Node | None:
        if depth > MAX_DEPTH:
            raise _too_deep(name)
        nodes = {
            key: node
            for key, item in (value.items() if isinstance(value, dict) else enumerate(value))
            if type(item) not in _SCALARS and (node := self.node(item, join(name, key), depth))
        }
        container = Container(value, nodes)
        if type(value) in (dict, list, tuple):
            return container
        if not container.is_searched:
            return None  # an object like any other: it keeps its identity, and is pickled once
        try:
            container.finish(container.items)
        except Exception as error:
            raise TypeError(
                f"{name or 'param_space'!r} is a {type(value).__name__}, which cannot be copied "
                f"with other values in it ({error}). Use a plain dict, list or tuple."
            ) from None
        return container


def fix_point(root: Node, point: Mapping[Any, Any], label: str, warnings: list[str]) -> Node:
    """The space with one of `points_to_evaluate` in place of what it names. Adds to `warnings`."""
    given = compile_value(dict(point))
    if given and given.is_searched:
        raise TypeError(
            f"{label} holds a range or a grid. Give plain values; search in param_space."
        )
    return _fix(root, None, dict(point), "", label, warnings)


def _fix(
    node: Node | None, constant: Any, value: Any, name: str, label: str, warnings: list[str]
) -> Node:
    if node is None and isinstance(constant, dict):
        node = Container(constant, {})
    if isinstance(node, Container) and _has_shape(value, node.items):
        nodes = dict(node.nodes)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(value, dict) and key not in node.items:
                raise _unknown_key(key, node, name, label)
            nodes[key] = _fix(
                nodes.get(key), node.items[key], item, join(name, key), label, warnings
            )
        return Container(node.template, nodes)
    if not (node.locate(value, strict=True) if node else value_key(constant) in value_keys(value)):
        warnings.append(
            f"{label} sets {name or 'the config'!r} to {describe(value)}, which param_space would "
            "never give. It is used as it is."
        )
    # A grid of one value: a resume then knows the point's trials as it knows any grid point's.
    inner = compile_value(value, name)
    return Grid(name, [value], {0: inner} if inner else {})


def _has_shape(value: Any, items: Any) -> bool:
    if isinstance(items, dict):
        return isinstance(value, dict)
    return isinstance(value, list | tuple) and len(value) == len(items)


def _unknown_key(key: Any, node: Container, name: str, label: str) -> ValueError:
    outer, _, inner = str(key).partition("/")
    if inner and outer in node.items:
        fix = f" Nest it as param_space does: {{{outer!r}: {{{inner!r}: ...}}}}."
    else:
        known = [str(known) for known in node.items]
        fix = did_you_mean(str(key), known) or " Add it to param_space, or leave it out."
    return ValueError(f"{label} sets {join(name, key)!r}, which is not in param_space.{fix}")
