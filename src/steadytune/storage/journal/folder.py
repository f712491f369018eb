"""Writing a journal in a folder, where entries are appended to a file.

On a shared file system the experiment's lock may keep out nobody. So the journal itself sees to it
that it has one writer:

1. A new writer puts a fence beside the last segment: an empty file that is named after it.
2. It reads that segment to its end, and so sees every line that was written before the fence.
3. It creates the next segment, unless a rival has. The header says how many bytes it has read.

A writer looks for a fence after each write, and stops if there is one. So an entry that it has
acted on was written before any fence, and counts. One that it wrote later may be left out.
"""

import secrets
import threading
from collections.abc import Callable

from steadytune.errors import StorageError
from steadytune.experiment.records import Entry
from steadytune.storage.journal import base
from steadytune.storage.journal.base import overtaken
from steadytune.storage.journal.format import FORMAT, Header, checksum_of, seal, segment_key
from steadytune.storage.journal.reader import Reader
from steadytune.storage.stores.base import Disk


def fence_key(prefix: str, segment: int, token: str) -> str:
    """The key of a segment's fence.

    A partial copy of a run may hold the fence of a segment that it lacks. The segment's token keeps
    such a fence from stopping the driver that then makes a segment of the same number.
    """
    return f"{prefix}/{segment:08d}-{token}.fence"


def put_fence(disk: Disk, reader: Reader, read_on: Callable[[], object]) -> None:
    """Stop the writer of the last segment. `read_on` brings `reader` up to the journal's end."""
    fenced = 0
    # Reading on may find that a newer segment has been made, which then needs a fence as well.
    while fenced != reader.segment:
        fenced = reader.segment
        if reader.token:  # a bucket's driver, or one of format 1, looks for no fence
            disk.put(fence_key(reader.prefix, fenced, reader.token), b"")
        read_on()


class FolderJournal:
    """Implements `Journal`. An entry survives the death of any process once it is appended."""

    def __init__(self, disk: Disk, reader: Reader, read_on: Callable[[], object]) -> None:
        """Take the journal over. `read_on` brings `reader` up to the journal's end."""
        self._disk = disk
        self._prefix = reader.prefix
        self._syncing = threading.RLock()
        self._failure = _FirstFailure()
        while True:
            put_fence(disk, reader, read_on)
            if reader.segment:  # the header must not count bytes that a power cut could take
                disk.sync([segment_key(self._prefix, reader.segment)])
            self._checksum = reader.checksum  # of the last entry, which the next one names
            if self._begin_segment(reader.segment + 1, previous=reader.length):
                return
            read_on()

    def _begin_segment(self, number: int, previous: int) -> bool:
        """Make a segment and append to it from now on. Returns False if a rival has made it."""
        key = segment_key(self._prefix, number)
        token = secrets.token_hex(8)
        header = seal(Header(FORMAT, previous, token=token))
        if not self._disk.create(key, header):
            return False
        file = self._disk.open_to_append(key)
        # On a disk without hard links, a rival's `create` may have succeeded as well.
        if self._disk.get(key) != header:
            file.close()
            return False
        self._file = file
        self._segment = number
        self._fence = fence_key(self._prefix, number, token)
        self._length = len(header)  # how many bytes of the segment are written
        self._synced = len(header)  # how many of them are durable
        return True

    def _roll_over(self) -> None:
        """Go on in a new segment, once all of the full one is durable."""
        with self._syncing:
            self.confirm()
            full = self._file
            if not self._begin_segment(self._segment + 1, previous=self._length):
                raise overtaken(self._disk)
            full.close()

    def attach(self, key: str, data: bytes) -> None:
        self._disk.put(key, data)

    def append(self, *entries: Entry) -> None:
        with self._failure:
            if self._length > base.SEGMENT_BYTES:
                self._roll_over()
            lines = b"".join([self._chain(entry) for entry in entries])
            self._file.append(lines)
            self._length += len(lines)
            self._look_for_fence()

    def _chain(self, entry: Entry) -> bytes:
        """The line of the journal's next entry."""
        chained = Entry(
            entry.time,
            entry.elapsed,
            entry.records,
            synced=self._synced,
            after=self._checksum,
            steered=entry.steered,
        )
        line = seal(chained)
        self._checksum = checksum_of(line)
        return line

    def _look_for_fence(self) -> None:
        if self._disk.exists(self._fence):
            raise overtaken(self._disk)

    def check(self) -> None:
        with self._failure:
            self._file.keep_in_place()
            self._look_for_fence()

    def sync(self) -> None:
        with self._syncing, self._failure:
            length = self._length  # the driver's loop may append more while this thread syncs
            if length > self._synced:
                self._file.sync()
                self._synced = length
            # NFS remembers for up to a minute that a name is missing, but a listing is fresh.
            fence_name = self._fence.rpartition("/")[2]
            if fence_name in self._disk.children(self._prefix):
                raise overtaken(self._disk)

    def confirm(self) -> None:
        self.sync()

    @property
    def is_synced(self) -> bool:
        return self._synced == self._length

    def close(self) -> None:
        self._failure.error = StorageError("The journal is closed.")
        self._file.close()


class _FirstFailure:
    """A context manager that remembers the first error under it, and raises it on each later entry.

    A journal must not go on after a failure. No entry may follow half a line, and a second fsync
    may report success although the first one's pages were lost.
    """

    def __init__(self) -> None:
        self.error: OSError | StorageError | None = None

    def __enter__(self) -> None:
        if self.error:
            raise self.error

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, OSError | StorageError):
            self.error = error
