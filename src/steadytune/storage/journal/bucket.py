"""Writing a journal in a bucket, where each flush is a new segment.

A segment is written only if its number is free. So a new driver takes a run over by writing the
next one, and the old driver learns of that when its own write is refused. No segment is ever
deleted, or a slow rival could write into the gap.
"""

import secrets
import threading
from collections import deque
from collections.abc import Callable, Iterable

from msgspec import structs

from steadytune.errors import StorageError
from steadytune.experiment.records import Entry
from steadytune.storage.journal import base
from steadytune.storage.journal.base import overtaken
from steadytune.storage.journal.format import (
    FORMAT,
    Header,
    checksum_of,
    decode_entry,
    merged_key,
    seal,
    segment_key,
)
from steadytune.storage.journal.reader import Reader
from steadytune.storage.journal.spool import Spool
from steadytune.storage.stores.base import Store

# How many segments go into a merged copy of each size. With a flush every second, a day's journal
# can then be read in some 140 requests.
MERGE_COUNTS = (64, 2048)


class BucketJournal:
    """Implements `Journal`. Entries wait in memory, and in the spool, until the next `sync`.

    The store's `create` must give a true answer even if a reply is lost, as `RetryingBucket` does.
    """

    def __init__(self, store: Store, reader: Reader, read_on: Callable[[], object]) -> None:
        """Take the journal over. `read_on` brings `reader` up to the journal's end."""
        self._store = store
        self._prefix = reader.prefix
        self._writer = secrets.token_hex(8)  # makes this driver's segments differ from any rival's
        self._lines: deque[bytes] = deque()  # sealed entries that are not flushed yet
        self._attachments: deque[tuple[str, bytes]] = deque()  # files to store before those
        self._syncing = threading.Lock()
        self._failure: StorageError | None = None  # once set, every later write raises it
        self.spool: Spool | None = None  # keeps on this machine what is not flushed yet
        # For each of `MERGE_COUNTS`, the segments that were written since its last merged copy.
        self._unmerged: list[list[bytes]] = [[] for _ in MERGE_COUNTS]
        self._copies: deque[tuple[str, bytes]] = deque()  # merged copies that are not stored yet
        # An empty segment takes the journal over. If a rival got there first, try after its end.
        while True:
            self._segment = reader.segment
            self._length = reader.length
            self._checksum = reader.checksum
            if self._write_segment(b""):
                return
            read_on()

    def attach(self, key: str, data: bytes) -> None:
        if self.spool:
            self.spool.attach(key, data)
        self._attachments.append((key, data))

    def append(self, *entries: Entry) -> None:
        self.check()
        self._queue(entries)

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def sync(self) -> None:
        with self._syncing:
            self.check()
            try:
                self._flush(len(self._lines))
            except StorageError as error:
                self._failure = error
                raise

    @property
    def is_synced(self) -> bool:
        return not self._lines

    def confirm(self) -> None:
        with self._syncing:
            # With nothing to flush, no write would be refused. So look for a rival's segment.
            if not self._lines and not self._failure:
                try:
                    self._store.get(segment_key(self._prefix, self._segment + 1))
                except FileNotFoundError:
                    return
                self._failure = overtaken(self._store)
        self.sync()

    @property
    def has_copies(self) -> bool:
        """Whether `write_copies` has anything to store."""
        return bool(self._copies)

    def write_copies(self) -> None:
        """Store the merged copies that are due. They only make reading faster."""
        while self._copies:
            key, data = self._copies.popleft()
            self._store.put(key, data)

    def resend(self, lines: list[bytes]) -> None:
        """Flush the entries that an earlier driver could not."""
        # Each is sealed anew, since a driver of format 1 did not chain its entries.
        self._queue(map(decode_entry, lines))
        self.sync()

    def _queue(self, entries: Iterable[Entry]) -> None:
        lines = []
        for entry in entries:
            line = seal(structs.replace(entry, synced=0, after=self._checksum))
            self._checksum = checksum_of(line)
            lines.append(line)
        if self.spool and lines:
            self.spool.append(b"".join(lines), unsent=len(self._lines))
        self._lines.extend(lines)

    def _flush(self, count: int) -> None:
        """Store all attachments, and then the first `count` entries of the queue.

        The driver's loop may queue more meanwhile. Nothing leaves a queue before it is stored.
        """
        while self._attachments:
            key, data = self._attachments[0]
            self._store.put(key, data)
            self._attachments.popleft()
        lines = list(self._lines)[:count]
        while lines:
            taken = _lines_in_one_segment(lines)
            if not self._write_segment(b"".join(lines[:taken])):
                raise overtaken(self._store)
            del lines[:taken]
            for _ in range(taken):
                self._lines.popleft()

    def _write_segment(self, body: bytes) -> bool:
        """Store the next segment. Returns False if a rival has made it."""
        header = Header(FORMAT, previous=self._length, writer=self._writer, size=len(body))
        segment = seal(header) + body
        if not self._store.create(segment_key(self._prefix, self._segment + 1), segment):
            return False
        self._segment += 1
        self._length = len(segment)
        self._gather_for_merging(segment)
        return True

    def _gather_for_merging(self, segment: bytes) -> None:
        """Note the segment just written, and queue each merged copy that it completes."""
        for segments, count in zip(self._unmerged, MERGE_COUNTS, strict=True):
            segments.append(segment)
            if len(segments) < count and sum(map(len, segments)) <= base.SEGMENT_BYTES:
                continue
            first = self._segment - len(segments) + 1
            key = merged_key(self._prefix, first, self._segment)
            # Copies of two sizes are the same if both have ended at the limit in bytes.
            if len(segments) > 1 and not self._is_last_queued_copy(key):
                self._copies.append((key, b"".join(segments)))
            segments.clear()

    def _is_last_queued_copy(self, key: str) -> bool:
        return bool(self._copies) and self._copies[-1][0] == key


def _lines_in_one_segment(lines: list[bytes]) -> int:
    """How many of the first lines it takes to fill a segment, or all if they do not fill one."""
    size = 0
    for count, line in enumerate(lines, start=1):
        size += len(line)
        if size >= base.SEGMENT_BYTES:
            return count
    return len(lines)
