"""A cheap way to notice that a value was changed in place."""

from itertools import islice
from types import ModuleType
from typing import Any

_SCALARS = frozenset({int, float, complex, str, bytes, bool, type(None)})
_MAX_DEPTH = 6
_MAX_PARTS = 500


def outline(value: Any) -> list[Any]:
    """What `value` holds near its surface. It equals an earlier outline unless that has changed.

    Private attributes are left out, since objects keep their caches there.
    """
    parts: list[Any] = []

    def visit(part: Any, depth: int) -> None:
        if type(part) in _SCALARS:
            parts.append(part)
            return
        inner = _inner(part)
        if inner is None:
            parts.append((type(part), id(part)))
            return
        parts.append((type(part), len(inner)))
        if depth >= _MAX_DEPTH:
            return
        for key, item in inner:
            if len(parts) > _MAX_PARTS:
                return
            parts.append(key)
            visit(item, depth + 1)

    visit(value, 0)
    return parts


def _inner(value: Any) -> list[tuple[Any, Any]] | None:
    """The first of a value's parts, each with its key, or None if it cannot be looked into."""
    if isinstance(value, dict):
        return list(islice(dict.items(value), _MAX_PARTS))
    if isinstance(value, list | tuple | set):
        return list(enumerate(islice(value, _MAX_PARTS)))
    attributes = getattr(value, "__dict__", None)
    if type(attributes) is not dict or isinstance(value, ModuleType):
        return None
    return [(name, item) for name, item in attributes.items() if not str(name).startswith("_")]
