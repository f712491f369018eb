"""The journal's bytes: checksummed JSON lines in numbered segments (docs/format.md).

A segment starts with a header, which says how many bytes of the segment before it count. So a
torn tail is set aside without being touched, and no stored byte ever changes.
"""

import re
import threading
import zlib
from collections.abc import Iterator
from typing import Protocol

import msgspec

from steadytune.errors import DamagedError, StorageError
from steadytune.experiment.records import Entry
from steadytune.storage.store import Disk, Store

FORMAT = 1
SEGMENT_BYTES = 8 * 2**20

_SEGMENT = re.compile(r"(\d{8})\.jsonl")
_BODY = len(b'{"sum":"00000000",')


class Header(msgspec.Struct):
    format: int
    previous: int = 0
    writer: str = ""


_encode = msgspec.json.Encoder().encode
_decode_entry = msgspec.json.Decoder(Entry).decode


def seal(value: Entry | Header) -> bytes:
    """One line: the value as a JSON object whose first key is the CRC-32 of the rest."""
    body = _encode(value)[1:]
    return b'{"sum":"%08x",%b\n' % (zlib.crc32(body), body)


def _is_whole(line: bytes) -> bool:
    return line.startswith(b'{"sum":"%08x",' % zlib.crc32(line[_BODY:]))


def segment_key(prefix: str, number: int) -> str:
    return f"{prefix}/{number:08d}.jsonl"


class Reader:
    """Reads a journal, and notes where it ends. It takes no lock and writes nothing."""

    def __init__(self, store: Store, prefix: str) -> None:
        self.store = store
        self.prefix = prefix
        self.segment = 0  # the last one read,
        self.length = 0  # how many of its bytes are whole lines,
        self.torn = 0  # and how many follow them
        self._lines = 0

    def _numbers(self) -> list[int]:
        names = map(_SEGMENT.fullmatch, self.store.children(self.prefix))
        return [int(name[1]) for name in names if name]

    def entries(self) -> Iterator[Entry]:
        """Every entry that has not been read yet, in order."""
        for number in self._numbers():
            if number <= self.segment:
                continue
            if number != self.segment + 1:
                raise self._damage(self.segment + 1, None, "is missing")
            yield from self._segment(number, self.store.get(segment_key(self.prefix, number)))

    def is_empty(self) -> bool:
        return next(self.entries(), None) is None

    def last_entry(self) -> Entry | None:
        """The last entry of the last segment, read without those before it."""
        entry = None
        for number in self._numbers()[-1:]:
            *lines, _ = self.store.get(segment_key(self.prefix, number)).split(b"\n")
            if len(lines) > 1 and _is_whole(lines[-1]):
                entry = _decode_entry(lines[-1])
        return entry

    def _segment(self, number: int, data: bytes) -> Iterator[Entry]:
        first, *lines = data.split(b"\n")
        if not lines or not _is_whole(first):
            raise self._damage(number, 1, "is damaged")
        header = msgspec.json.decode(first, type=Header)
        if header.format > FORMAT:
            raise StorageError(
                f"{self.store.locate()} is in format {header.format}, and this steadytune reads "
                f"up to format {FORMAT}. Upgrade steadytune to open it."
            )
        if header.previous != self.length:
            raise self._damage(self.segment, self._lines + 1, "is damaged or cut short")
        lines.pop()  # what follows the last newline was never acknowledged
        length, count = len(first) + 1, 1
        for line in lines:
            if not _is_whole(line):
                later = filter(_is_whole, lines[count:])
                if any(_decode_entry(after).synced > length for after in later):
                    raise self._damage(number, count + 1, "is damaged")
                break
            try:
                yield _decode_entry(line)
            except msgspec.DecodeError as error:
                raise self._damage(number, count + 1, f"is not understood ({error})") from None
            length += len(line) + 1
            count += 1
        self.segment, self.length, self._lines = number, length, count
        self.torn = len(data) - length

    def _damage(self, number: int, line: int | None, problem: str) -> DamagedError:
        place = self.store.locate(segment_key(self.prefix, number))
        if line:
            place += f", line {line},"
        return DamagedError(
            f"The journal file {place} {problem}. Nothing was changed. Put back a good copy of "
            "that file, or start a new run; the trials' folders still hold their files."
        )


class Journal(Protocol):
    """The writing end. `append` is for the driver's loop, `sync` for any thread."""

    def append(self, entry: Entry) -> None: ...

    def sync(self) -> None:
        """Return once all that was appended before the call is durable."""

    @property
    def is_synced(self) -> bool: ...


class DiskJournal:
    """Appends to a file, so an entry survives the death of any process at once."""

    def __init__(self, disk: Disk, read: Reader) -> None:
        self._disk = disk
        self._prefix = read.prefix
        self._segment, self._length = read.segment, read.length
        self._key = segment_key(self._prefix, self._segment)
        self._synced = 0
        self._syncing = threading.RLock()
        self._failure: OSError | None = None
        self._begin_segment()

    def _begin_segment(self) -> None:
        with self._syncing:
            self.sync()
            key = segment_key(self._prefix, self._segment + 1)
            header = seal(Header(FORMAT, self._length))
            if not self._disk.create(key, header):
                raise StorageError(f"Another driver has written {self._disk.locate(key)}.")
            self._key, self._segment = key, self._segment + 1
            self._length = self._synced = len(header)

    def append(self, entry: Entry) -> None:
        if self._failure:
            raise self._failure
        try:
            if self._length > SEGMENT_BYTES:
                self._begin_segment()
            line = seal(Entry(entry.time, entry.elapsed, entry.records, self._synced))
            self._disk.append(self._key, line)
        except OSError as error:
            self._failure = error  # nothing may follow half a line
            raise
        self._length += len(line)

    def sync(self) -> None:
        with self._syncing:
            if self._failure:
                raise self._failure
            length = self._length
            if length > self._synced:
                try:
                    self._disk.sync([self._key])
                except OSError as error:
                    self._failure = error  # a second fsync may succeed without the lost pages
                    raise
                self._synced = length

    @property
    def is_synced(self) -> bool:
        return self._synced == self._length
