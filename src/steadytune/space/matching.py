"""Decides whether a value in a stored config is the same as a value in today's space.

Stored configs are read without unpickling, so an object is known by its description, and
`value_key` hashes that. Where a description does not tell objects apart, as with two lambdas, their
marks do. A mark is a hash of an object's state or code, which is stored beside its description.
"""

import enum
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from steadytune.experiment.objects import mark_of, pickled_nodes
from steadytune.experiment.values import Json, Opaque, decode, describe, fingerprint, is_inline

# Descriptions with one of these may be the same for different objects.
_VAGUE = re.compile(r"<lambda>|<locals>|<\S+ object>|<function ")
_DATA = (int, float, complex, str, PurePath, type(None))
_CUT_SHORT = "..."


@dataclass(frozen=True, repr=False)
class _Marked(Opaque):
    """Stands for a pickled object in a stored config, with its description and its mark."""

    mark: str


def as_matchable(config: Json) -> Any:
    """A stored config, decoded without unpickling, whose objects keep their marks."""
    stand_ins = {}
    for node in pickled_nodes(config):
        if "mark" in node:
            stand_ins[node["key"]] = _Marked(node["value"]["value"], node["mark"])
        else:
            stand_ins[node["key"]] = decode(node["value"])
    return decode(config, stand_ins.__getitem__)


class Marks:
    """The marks of the objects in a value, to compare with a value that has the same key."""

    def __init__(self, value: Any) -> None:
        objects = list(_objects(value))
        self._marks = [_mark(each) for each in objects]
        self._descriptions = [describe(each) for each in objects]

    @property
    def text(self) -> str:
        """A short text for the state of the objects whose descriptions may hide a change."""
        return fingerprint(
            [
                mark
                for mark, description in zip(self._marks, self._descriptions, strict=True)
                if _VAGUE.search(description) or _CUT_SHORT in description or "{" in description
            ]
        )

    def fit(self, other: "Marks", has_rivals: bool) -> bool:
        """Whether the two values may be taken for the same.

        `has_rivals` says that other options have the same description, so that only the marks can
        decide. Without rivals, an equal description that is not vague is enough, because a model's
        weights may be random and so differ in each process.
        """
        if len(self._marks) != len(other._marks):
            return True
        for index, description in enumerate(self._descriptions):
            is_equal = description == other._descriptions[index]
            is_telling = is_equal and not _VAGUE.search(description)
            marks = {self._marks[index], other._marks[index]}
            if len(marks) > 1 and None not in marks and (has_rivals or not is_telling):
                return False
        return True


def _mark(value: Any) -> str | None:
    return getattr(value, "mark", None) if isinstance(value, Opaque) else mark_of(value)


def _objects(value: Any) -> Iterator[Any]:
    """The objects within a value that have marks, in an order that does not depend on a dict's."""
    if isinstance(value, Mapping):
        for key in sorted(value, key=describe):
            yield from _objects(value[key])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _objects(item)
    elif not (isinstance(value, int | float | str | set | frozenset | None) or is_inline(value)):
        yield value


def is_same(option: Any, value: Any) -> bool:
    """Whether `value`, which may come from a stored config, is this value of today's space."""
    if value_key(option) not in value_keys(value):
        return False
    return Marks(option).fit(Marks(value), has_rivals=False)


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
    """A value without the differences that storing it, or another process, could make."""
    if type(value) in (int, float, str, bool):
        return value
    if isinstance(value, Mapping):
        # The journal keeps keys that are not text in their order, which may come from a set.
        keys = value if all(type(key) is str for key in value) else sorted(value, key=value_key)
        return {key: _as_stored(value[key]) for key in keys}
    if type(value) in (set, frozenset):
        return type(value)(map(_as_stored, value))
    if isinstance(value, list | tuple):
        items = [_as_stored(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic) and value.dtype.kind in "biufU":
        return value.item()
    is_bulk = isinstance(value, (bytes, numpy.ndarray, numpy.generic) if numpy else bytes)
    if is_inline(value) or (isinstance(value, _DATA) and not isinstance(value, enum.Enum)):
        return value
    description = describe(value)
    return Opaque(_order_free(description)) if is_bulk or "{" in description else value


def _order_free(description: str) -> str:
    """A description that is the same whichever order a set in it is shown in.

    That order follows hashes, which differ between processes.
    """
    if "{" not in description:
        return description
    if description.endswith(_CUT_SHORT):
        return description.partition("{")[0]
    return "".join(sorted(description))


def stable_order(value: Any) -> tuple[str, str, str]:
    """A sort key that is the same in every process, for a set's members."""
    description = describe(value)
    if isinstance(value, str):
        return description, "", ""
    return description.partition("{")[0], value_key(value), mark_of(value)
