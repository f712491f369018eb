"""Turns a user's `param_space` into nodes, checking it on the way."""

from collections.abc import Iterable, Mapping, Sequence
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
    except RecursionError:  # A grid that is its own option recurses without adding depth.
        raise _too_deep(name) from None


def join(name: str, key: Any) -> str:
    """The flat name of the item under `key` in the container called `name`: "model/lr"."""
    part = key if isinstance(key, str) else describe(key)
    return f"{name}/{part}" if name else part


def keyed_items(container: Any) -> Iterable[tuple[Any, Any]]:
    """The items of a dict with their keys, or those of a list or tuple with their positions."""
    return container.items() if isinstance(container, dict) else enumerate(container)


def _too_deep(name: str) -> ValueError:
    what = repr(name.partition("/")[0]) if name else "this one"
    return ValueError(
        f"param_space may nest {MAX_DEPTH} deep, and {what} goes deeper or contains itself. "
        "Build such a value inside the trainable."
    )


class _Compiler:
    """Compiles one value, and gives each range and grid in it a name that no other has."""

    def __init__(self) -> None:
        self._names: set[str] = set()

    def _unique(self, name: str) -> str:
        """Tell apart the likes of {"a/b": x} and {"a": {"b": y}}, which must not share a draw."""
        while name in self._names:
            name += "'"
        self._names.add(name)
        return name

    def node(self, value: Any, name: str, depth: int) -> Node | None:
        """The node for a value, or None if it goes into configs as it is."""
        value = as_ours(value, name)
        if isinstance(value, Function):
            return Computed(self._unique(name), value, depth)
        if isinstance(value, Categorical):
            name = self._unique(name)
            return Chosen(name, value, self._options(value.categories, name, depth))
        if isinstance(value, Domain):
            return Drawn(self._unique(name), value)
        # A `sample_from` function may return a part of the config that it was given.
        if isinstance(value, DictView | SequenceView):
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
        """The nodes for those options of a choice or a grid that need one, by index."""
        nodes: dict[int, Node] = {}
        if isinstance(values, range):
            return nodes
        for index, value in enumerate(values):
            if type(value) not in _SCALARS and (
                node := self.node(value, f"{name}[{index}]", depth)
            ):
                nodes[index] = node
        return nodes

    def _container(self, value: Any, name: str, depth: int) -> Node | None:
        """The node for a dict, list or tuple. A subclass gets one only if it is searched."""
        if depth > MAX_DEPTH:
            raise _too_deep(name)
        nodes = {}
        for key, item in keyed_items(value):
            if type(item) not in _SCALARS and (node := self.node(item, join(name, key), depth)):
                nodes[key] = node
        container = Container(value, nodes)
        if type(value) in (dict, list, tuple):
            return container
        if not container.is_searched:
            return None  # It keeps its identity like any other object, and is pickled once.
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
    return _fix(root, None, dict(point), name="", label=label, warnings=warnings)


def _fix(
    node: Node | None, constant: Any, value: Any, *, name: str, label: str, warnings: list[str]
) -> Node:
    """A node that gives `value`, in place of `node`, or of `constant` where the space has no node.

    Within a container, what `value` does not name stays as it is in the space.
    """
    if node is None and isinstance(constant, dict):
        node = Container(constant, {})
    if isinstance(node, Container) and _has_shape(value, node.items):
        nodes = dict(node.nodes)
        for key, item in keyed_items(value):
            if isinstance(value, dict) and key not in node.items:
                raise _unknown_key(key, node, name, label)
            nodes[key] = _fix(
                nodes.get(key),
                node.items[key],
                item,
                name=join(name, key),
                label=label,
                warnings=warnings,
            )
        return Container(node.template, nodes)
    if node:
        is_in_space = bool(node.locate(value, strict=True))
    else:
        is_in_space = value_key(constant) in value_keys(value)
    if not is_in_space:
        warnings.append(
            f"{label} sets {name or 'the config'!r} to {describe(value)}, which param_space would "
            "never give. It is used as it is."
        )
    # The value becomes a grid of one, so that a resume finds its trials as it does a grid's.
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
