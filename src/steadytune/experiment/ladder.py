"""Checkpoints in order of merit, so that neither the best nor the surplus takes a scan to find."""

import bisect
from typing import Any, TypeAlias

from msgspec import Struct

# Sorts from worst to best, and ends with the checkpoint's key.
Rung: TypeAlias = tuple[Any, ...]


class Ladder(Struct, gc=False):
    """Sorted lists of checkpoints, worst first. Each is in `every`, and in one of the other two."""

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
        worst_kept = self.every[-limit]
        outranked = bisect.bisect_left(self.staged, worst_kept)
        rungs = self.stored[:-limit] + self.staged[:outranked]
        return [rung[-1] for rung in rungs]


def remove_sorted(items: list[Any], item: Any) -> None:
    """Like `list.remove`, for a list that is sorted."""
    place = bisect.bisect_left(items, item)
    if place == len(items) or items[place] != item:
        raise ValueError(f"{item!r} is not in the list.")
    del items[place]
