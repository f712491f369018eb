"""Writing a journal in a bucket, where each flush is a new segment.

A segment is written only if its number is free. So a new driver takes a run over by writing the
next one, and the old driver learns of that when its own write is refused. No segment is ever
deleted, or a slow rival could write into the gap.
"""

import secrets
import threading
from collections import deque
from collections.abc import Callable

from steadytune.errors import StorageError
from steadytune.experiment.records import Entry
from steadytune.storage.journal import reader
from steadytune.storage.journal.reader import (
    FORMAT,
    Header,
    Reader,
    checksum_of,
    decode_entry,
    merged_key,
    overtaken,
    seal,
    segment_key,
)
from steadytune.storage.journal.spool import Spool
from steadytune.storage.stores.base import Store

MERGE_COUNTS = (64, 2048)  # segments per merged copy: a day's journal then takes some 140 reads


def _segment(previous: int, writer: str, body: bytes) -> bytes:
    return seal(Header(FORMAT, previous, writer, len(body))) + body


class BucketJournal:
    """Implements `Journal`. `store.create` must not be ambiguous."""

    def __init__(self, store: Store, read: Reader, read_on: Callable[[], object]) -> None:
        """Take the journal over. `read_on` has `read` read what a rival wrote meanwhile."""
        self._store = store
        self._prefix = read.prefix
        self._writer = secrets.token_hex(8)
        self._lines: deque[bytes] = deque()
        self._attachments: deque[tuple[str, bytes]] = deque()
        self._syncing = threading.Lock()
        self._failure: StorageError | None = None
        self.spool: Spool | None = None  # keeps on this machine what is not flushed yet
        self._rows: list[list[bytes]] = [[] for _ in MERGE_COUNTS]
        self._copies: deque[tuple[str, bytes]] = deque()
        while True:
            self._segment = read.segment
            self._length = read.length
            self._checksum = read.checksum
            if self._write(b""):
                return
            read_on()

    def _write(self, body: bytes) -> bool:
        data = _segment(self._length, self._writer, body)
        if not self._store.create(segment_key(self._prefix, self._segment + 1), data):
            return False
        self._segment = self._segment + 1
        self._length = len(data)
        for row, count in zip(self._rows, MERGE_COUNTS, strict=True):
            row.append(data)
            if len(row) >= count or sum(map(len, row)) > reader.SEGMENT_BYTES:
                key = merged_key(self._prefix, self._segment - len(row) + 1, self._segment)
                if len(row) > 1 and not (self._copies and self._copies[-1][0] == key):
                    self._copies.append((key, b"".join(row)))
                row.clear()
        return True

    def attach(self, key: str, data: bytes) -> None:
        if self.spool:
            self.spool.attach(key, data)
        self._attachments.append((key, data))

    def append(self, entry: Entry) -> None:
        self.check()
        self._queue(entry)

    def _queue(self, entry: Entry) -> None:
        line = seal(Entry(entry.time, entry.elapsed, entry.records, after=self._checksum))
        self._checksum = checksum_of(line)
        if self.spool:
            self.spool.append(line, unsent=len(self._lines))
        self._lines.append(line)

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

    def _flush(self, count: int) -> None:
        while self._attachments:
            self._store.put(*self._attachments[0])
            self._attachments.popleft()
        lines = list(self._lines)[:count]
        while lines:
            size = taken = 0
            while taken < len(lines) and size < reader.SEGMENT_BYTES:
                size = size + len(lines[taken])
                taken = taken + 1
            if not self._write(b"".join(lines[:taken])):
                raise overtaken(self._store)
            del lines[:taken]
            for _ in range(taken):
                self._lines.popleft()

    @property
    def is_synced(self) -> bool:
        return not self._lines

    def confirm(self) -> None:
        with self._syncing:
            if not self._lines and not self._failure:
                try:
                    self._store.get(segment_key(self._prefix, self._segment + 1))
                except FileNotFoundError:
                    return
                self._failure = overtaken(self._store)
        self.sync()

    @property
    def has_copies(self) -> bool:
        return bool(self._copies)

    def write_copies(self) -> None:
        """Store the merged copies that are due. They are for speed alone."""
        while self._copies:
            self._store.put(*self._copies.popleft())

    def resend(self, lines: list[bytes]) -> None:
        """Flush what an earlier driver could not."""
        for line in lines:
            self._queue(decode_entry(line))  # anew, since a driver of format 1 chained nothing
        self.sync()
