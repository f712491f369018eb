"""When a value in a stored config is the same as a value in today's space.

Stored configs are read without unpickling, so an object is known by its description. Where that
does not tell objects apart, their marks do: see `mark_of`.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from steadytune.experiment.objects import mark_of, pickled_nodes
from steadytune.experiment.values import Json, Opaque, decode, describe, fingerprint, is_inline

_VAGUE = re.compile(r"<lambda>|<locals>|<\S+ object>|<function ")


@dataclass(frozen=True, repr=False)
class _Marked(Opaque):
    mark: str


def as_matchable(config: Json) -> Any:
    """A stored config, decoded without unpickling, whose objects keep their marks."""
    stand_ins = {
        node["key"]: _Marked(node["value"]["value"], node["mark"])
        if "mark" in node
        else decode(node["value"])
        for node in pickled_nodes(config)
    }
    return decode(config, stand_ins.__getitem__)


class Marks:
    """The marks of the objects in a value, to compare with a value that has the same key."""

    def __init__(self, value: Any) -> None:
        objects = list(_objects(value))
        self._marks = [_mark(each) for each in objects]
        self._is_vague = [bool(_VAGUE.search(describe(each))) for each in objects]

    def fit(self, other: "Marks", has_rivals: bool) -> bool:
        """Without rivals, a telling description is enough: a model's weights may be random."""
        if len(self._marks) != len(other._marks):
            return True
        return all(
            ours == theirs or None in (ours, theirs) or not (is_vague or has_rivals)
            for ours, theirs, is_vague in zip(
                self._marks, other._marks, self._is_vague, strict=True
            )
        )


def _mark(value: Any) -> str | None:
    return getattr(value, "mark", None) if isinstance(value, Opaque) else mark_of(value)


def _objects(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        for key in sorted(value, key=describe):
            yield from _objects(value[key])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _objects(item)
    elif not (isinstance(value, int | float | str | set | frozenset | None) or is_inline(value)):
        yield value


def is_same(option: Any, value: Any) -> bool:
    return value_key(option) in value_keys(value) and Marks(option).fit(Marks(value), False)


def value_key(value: Any) -> str:
    """A text that is the same for a value and for what the journal gives back for it."""
    return fingerprint(_as_stored(value))


def value_keys(value: Any) -> list[str]:
    """The keys to look for `value` under, best first: a 1 may stand in for a 1.0 that is absent."""
    value = _as_stored(value)
    keys = [fingerprint(value)]
    if type(value) is float and value.is_integer():
        keys.append(fingerprint(int(value)))
    elif type(value) is int and abs(value) <= 2**53:
        keys.append(fingerprint(float(value)))
    return keys


def _as_stored(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_stored(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_as_stored(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic) and value.dtype.kind in "biufU":
        return value.item()
    is_bulk = isinstance(value, (bytes, numpy.ndarray, numpy.generic) if numpy else bytes)
    return Opaque(describe(value)) if is_bulk and not is_inline(value) else value
