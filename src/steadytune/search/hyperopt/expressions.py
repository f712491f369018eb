"""Hyperopt's own expressions, as ranges within a space of ours. This imports Hyperopt.

An expression is a graph, such as `2 ** hp.randint("n", 5)`. Its leaves are distributions, each with
a label. Hyperopt draws a number for each label, and the expression makes a config's value of them.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from hyperopt import pyll

from steadytune.experiment.values import copied
from steadytune.space.domains import Domain
from steadytune.space.domains.base import is_number
from steadytune.space.matching import is_same
from steadytune.space.merging import is_branch

Draws = dict[str, float]  # a number for each label

_PARAM = "hyperopt_param"


class Expression(Domain):
    """One of Hyperopt's expressions. `params` has the node of each of its labels."""

    def __init__(self, root: pyll.Apply) -> None:
        self._root = root
        self.params = [(_label(node), node) for node in pyll.dfs(root) if node.name == _PARAM]

    def value(self, draws: Mapping[str, float]) -> Any:
        memo = {node: draws[label] for label, node in self.params}
        return copied(pyll.rec_eval(self._root, memo=memo, print_node_on_error=False))

    def draws(self, value: Any, noted: Mapping[str, float]) -> Draws | None:
        """The draws that give a value, or None if there are none.

        Arithmetic and functions cannot be undone, so the draws within them are taken from `noted`.
        """
        return _undo(self._root, value, noted, is_option=False)

    def is_valid(self, value: Any) -> bool:
        return self.draws(value, {}) is not None

    def __repr__(self) -> str:
        return f"Hyperopt's expression of {', '.join(repr(label) for label, _ in self.params)}"


def with_domains(space: Any) -> Any:
    """A space with Hyperopt's expressions in it, as one of ours."""
    if isinstance(space, pyll.Apply):
        return Expression(space)
    if type(space) is dict and is_branch(space):
        return {key: with_domains(item) for key, item in space.items()}
    if type(space) in (list, tuple):
        items = [with_domains(item) for item in space]
        is_changed = any(new is not old for new, old in zip(items, space, strict=True))
        return type(space)(items) if is_changed else space
    return space


def _label(param: pyll.Apply) -> str:
    label: str = param.arg["label"].obj
    return label


def _undo(
    node: pyll.Apply, value: Any, noted: Mapping[str, float], is_option: bool
) -> Draws | None:
    """The draws that make `node` give `value`. Constants count only to tell options apart."""
    if node.name == "literal":
        is_equal = is_number(value) and is_number(node.obj) and value == node.obj
        return {} if not is_option or is_equal or is_same(node.obj, value) else None
    if node.name == "switch" and node.pos_args[0].name == _PARAM:
        return _undo_choice(node, value, noted)
    if node.name == "pos_args" or (node.name == "dict" and not node.pos_args):
        return _undo_container(node, value, noted, is_option)
    is_truncated = False
    inner = node
    while inner.name in ("int", "float"):
        is_truncated |= inner.name == "int"
        inner = inner.pos_args[0]
    if inner.name == _PARAM:
        draw = _as_draw(inner, value, is_truncated)
        return None if draw is None else {_label(inner): draw}
    return dict(_noted_within(node, noted))


def _undo_choice(node: pyll.Apply, value: Any, noted: Mapping[str, float]) -> Draws | None:
    selector, *options = node.pos_args
    label = _label(selector)
    # Several options may fit, so the one that was drawn is tried first.
    for index in sorted(range(len(options)), key=lambda index: index != noted.get(label)):
        within = _undo(options[index], value, noted, is_option=True)
        if within is not None:
            return {label: index, **within}
    return None


def _undo_container(
    node: pyll.Apply, value: Any, noted: Mapping[str, float], is_option: bool
) -> Draws | None:
    if node.name == "dict":
        parts = dict(node.named_args)
        items = value if isinstance(value, dict) else None
    else:
        parts = dict(enumerate(node.pos_args))
        items = dict(enumerate(value)) if isinstance(value, list | tuple) else None
    if items is None or items.keys() != parts.keys():
        return None
    draws: Draws = {}
    for key, part in parts.items():
        within = _undo(part, items[key], noted, is_option)
        if within is None:
            return None
        draws |= within
    return draws


def _noted_within(node: pyll.Apply, noted: Mapping[str, float]) -> Iterator[tuple[str, float]]:
    """The noted draws of the labels below a node, where today's distributions can give them."""
    for param in (each for each in pyll.dfs(node) if each.name == _PARAM):
        draw = _as_draw(param, noted.get(_label(param)), is_truncated=False)
        if draw is not None:
            yield _label(param), draw


def _as_draw(param: pyll.Apply, value: Any, is_truncated: bool) -> float | None:
    """A value as a draw of the param's distribution, or None if that cannot give it."""
    if not (is_number(value) and math.isfinite(value)):
        return None
    distribution = param.arg["obj"]
    kind = distribution.name
    given = {name: node.obj for name, node in distribution.arg.items() if _is_constant(node)}
    if kind in ("randint", "categorical"):
        if kind == "categorical":
            first, end = 0, len(distribution.arg["p"].pos_args)
        elif given.get("high") is None:
            first, end = 0, given.get("low", math.inf)
        else:
            first, end = given.get("low", -math.inf), given["high"]
        return int(value) if value % 1 == 0 and first <= value < end else None
    low = given.get("low", -math.inf)
    high = given.get("high", math.inf)
    if "log" in kind:
        low = max(math.exp(low), math.ulp(0))
        high = math.exp(high)
    # Rounding can take a value a little beyond the bounds.
    slack = (given.get("q") or 0) / 2 + is_truncated + abs(value) * 1e-12
    return float(min(max(value, low), high)) if low - slack <= value <= high + slack else None


def _is_constant(node: Any) -> bool:
    return isinstance(node, pyll.Literal)
