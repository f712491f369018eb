"""Writes the entries that are ready together, and holds back what must not overtake them."""

from collections.abc import Callable
from typing import Any, TypeVarTuple

from steadytune.experiment.records import Entry
from steadytune.storage.writer.base import RunWriter

_Arguments = TypeVarTuple("_Arguments")


class GroupCommit:
    """Keeps the rule "record first; then reply, launch or delete" for many events at once.

    Until `commit`, nothing outside the driver has learnt of the entries. So a driver that dies with
    them has lost only what it never acknowledged.
    """

    def __init__(self, writer: RunWriter) -> None:
        self._writer = writer
        self.entries: list[Entry] = []  # those that are not in the journal yet
        self._held: list[tuple[Callable[..., object], tuple[Any, ...]]] = []

    def then(self, action: Callable[[*_Arguments], object], *arguments: *_Arguments) -> None:
        """Call `action` once all entries so far are in the journal, which may be at once."""
        if self.entries:
            self._held.append((action, arguments))
        else:
            action(*arguments)

    def commit(self) -> None:
        """Append the entries in one write, and then take the actions that waited, in order."""
        if not self.entries:
            return
        # If an action raises, the rest are dropped, since the driver is about to leave.
        held = self._held
        self._held = []
        self._writer.journal.append(*self.entries)
        self.entries = []
        for action, arguments in held:
            action(*arguments)
