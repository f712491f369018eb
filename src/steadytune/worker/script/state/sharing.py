"""Modules' objects that have parts in common, as a model and its optimizer do.

A trial's object gets new parts when it takes the driver's state. Another that is left with the old
ones would no longer act on it, so the two travel in one pickle.
"""

import collections
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from steadytune.worker.script.state.survey import attributes_of

_MOST_PARTS = 10_000  # the search in one object ends after this many values


class Sharing:
    """Knows which of `objects` hold the same part. `is_part` says which values count as one."""

    def __init__(self, objects: Iterable[Any], is_part: Callable[[Any], bool]) -> None:
        self._parts: dict[int, list[Any]] = {}  # by the id of their holder
        self._holders: dict[int, list[Any]] = collections.defaultdict(list)  # by the id of a part
        for value in objects:
            self._parts[id(value)] = list(_parts_of(value, is_part))
            for part in self._parts[id(value)]:
                self._holders[id(part)].append(value)

    def companions(self, ids: Iterable[int]) -> list[tuple[Any, list[Any]]]:
        """The other objects that hold parts of those with these ids, each with those parts."""
        given = set(ids)
        parts = {id(part): part for key in given for part in self._parts.get(key, ())}
        found: dict[int, tuple[Any, list[Any]]] = {}
        for key, part in parts.items():
            for holder in self._holders[key]:
                if id(holder) not in given:
                    _, shared_parts = found.setdefault(id(holder), (holder, []))
                    shared_parts.append(part)
        return list(found.values())


def _parts_of(value: Any, is_part: Callable[[Any], bool]) -> Iterator[Any]:
    """The parts in a value, found breadth first through other parts and through tuples."""
    if is_part(value):
        yield value
    seen = {id(value)}
    looked_at = 0
    holders = [value]
    for holder in holders:  # the list grows meanwhile
        contents = _contents(holder)
        looked_at += len(contents)
        if looked_at > _MOST_PARTS:
            return
        for part in contents:
            if id(part) in seen:
                continue
            seen.add(id(part))
            if type(part) is tuple:
                holders.append(part)
            elif is_part(part):
                holders.append(part)
                yield part


def _contents(value: Any) -> list[Any]:
    """Its attributes and items. Built-in classes read them, so none of the user's code runs."""
    contents = list(attributes_of(value).values())
    bases: tuple[Any, ...] = (dict, list, tuple)
    for base in bases:
        if issubclass(type(value), base) and base.__len__(value) <= _MOST_PARTS:
            contents += dict.values(value) if base is dict else base.__iter__(value)
    return contents
