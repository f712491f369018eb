"""The interface of a journal's writing end, which is the same in a folder and in a bucket."""

from typing import Protocol

from steadytune.errors import StorageError
from steadytune.experiment.records import Entry
from steadytune.storage.stores.base import Store

# A writer begins a new segment, or a new merged copy, once the current one has passed this size.
SEGMENT_BYTES = 8 * 2**20


class Journal(Protocol):
    """The writing end. Only the driver's loop calls `append`, but any thread may call `sync`."""

    def append(self, *entries: Entry) -> None:
        """Add entries, in one write. They may not be durable before the next `sync`."""

    def attach(self, key: str, data: bytes) -> None:
        """Store a file that an entry will refer to, no later than the next entry."""

    def sync(self) -> None:
        """Return once all that was appended before the call is durable."""

    @property
    def is_synced(self) -> bool:
        """Whether all that was appended is durable."""

    def check(self) -> None:
        """Raise if this driver is known to be overtaken. It is quick, and sends no request."""

    def confirm(self) -> None:
        """Like `sync`, and raise unless this was still the run's writer when it was called."""


def overtaken(store: Store) -> StorageError:
    """The error of a driver that finds that another one has taken its place."""
    return StorageError(
        f"Another driver has taken {store.locate()} over, so this one has stopped. "
        "The run goes on there, from what was stored."
    )
