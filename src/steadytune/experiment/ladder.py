"""Checkpoints in order of merit, so that neither the best nor the surplus takes a scan to find."""

import bisect
from typing import Any, TypeAlias

from msgspec import Struct

# Sorts from worst to best, and ends with the checkpoint's key.
Rung: TypeAlias = tuple[Any, ...]


class Ladder(Struct, gc=False):
    """The same checkpoints twice over: all together, and the staged apart from the stored."""

    every: list[Rung] = []
    staged: list[Rung] = []
    stored: list[Rung] = []

    def add(self, rung: Rung, is_stored: bool) -> None:
        bisect.insort(self.every, rung)
        bisect.insort(self.stored if is_stored else self.staged, rung)

    def remove(self, rung: Rung, is_stored: bool) -> None:
        remove_sorted(self.every, rung)
        remove_sorted(self.stored if is_stored else self.staged, rung)

    def surplus(self, limit: int) -> list[str]:
        """The keys that are neither among the best `limit` of all, nor of the stored ones."""
        if len(self.every) <= limit:
            return []
        outranked = bisect.bisect_left(self.staged, self.every[-limit])
        return [rung[-1] for rung in self.stored[:-limit] + self.staged[:outranked]]


def remove_sorted(items: list[Any], item: Any) -> None:
    """Like `list.remove`, for a list that is sorted."""
    place = bisect.bisect_left(items, item)
    if items[place : place + 1] != [item]:
        raise ValueError(f"{item!r} is not in the list.")
    del items[place]
