"""The journal's bytes: checksummed JSON lines in numbered segments (docs/format.md).

A segment starts with a header, which says how many bytes of the segment before it count. So a
torn tail is set aside without being touched, and no stored byte ever changes.

A bucket's segments are small and many, so rows of them are also copied, end to end, into one file
that is named by their range. Readers take the longest copies that they find.
"""

import re
import threading
import zlib
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import msgspec

from steadytune.errors import DamagedError, StorageError
from steadytune.experiment.records import Closed, Entry
from steadytune.storage.parallel import ordered_map
from steadytune.storage.store import Disk, Store

FORMAT = 1
SEGMENT_BYTES = 8 * 2**20

_SEGMENT = re.compile(r"(\d{8})\.jsonl")
_MERGED = re.compile(r"(\d{8})-(\d{8})\.jsonl")
_BODY = len(b'{"sum":"00000000",')


class Header(msgspec.Struct):
    format: int
    previous: int = 0  # how many bytes of the segment before count
    writer: str = ""  # in a bucket: a token of the driver's,
    size: int = 0  # and how many bytes follow this line


_encode = msgspec.json.Encoder().encode
decode_entry = msgspec.json.Decoder(Entry).decode


def seal(value: Entry | Header) -> bytes:
    """One line: the value as a JSON object whose first key is the CRC-32 of the rest."""
    body = _encode(value)[1:]
    return b'{"sum":"%08x",%b\n' % (zlib.crc32(body), body)


def _is_whole(line: bytes) -> bool:
    return line.startswith(b'{"sum":"%08x",' % zlib.crc32(line[_BODY:]))


def segment_key(prefix: str, number: int) -> str:
    return f"{prefix}/{number:08d}.jsonl"


def merged_key(prefix: str, first: int, last: int) -> str:
    return f"{prefix}-merged/{first:08d}-{last:08d}.jsonl"


class _Piece(NamedTuple):
    """A file with one or more segments."""

    first: int
    last: int
    key: str


class Reader:
    """Reads a journal, and notes where it ends. It takes no lock and writes nothing."""

    def __init__(self, store: Store, prefix: str) -> None:
        self.store = store
        self.prefix = prefix
        self.segment = 0  # the last one read,
        self.length = 0  # and how many of its bytes are whole lines
        self._end = "", 0  # the file and the line where that is

    def _single(self, number: int) -> _Piece:
        return _Piece(number, number, segment_key(self.prefix, number))

    def _pieces(self) -> list[_Piece]:
        """The fewest files that hold the segments which have not been read yet."""
        copies = map(_MERGED.fullmatch, self.store.children(f"{self.prefix}-merged"))
        longest = {int(name[1]): int(name[2]) for name in copies if name}
        pieces: list[_Piece] = []
        done = self.segment
        for first, last in longest.items():
            if done < first <= last:
                pieces += map(self._single, range(done + 1, first))
                pieces.append(_Piece(first, last, merged_key(self.prefix, first, last)))
                done = last
        for name in self.store.children(self.prefix, after=f"{done:08d}.jsonl"):
            if match := _SEGMENT.fullmatch(name):
                # A gap is asked for too, which says whether it is one.
                pieces += map(self._single, sorted({done + 1, int(match[1])}))
                done = int(match[1])
        return pieces

    def _get(self, piece: _Piece) -> bytes:
        try:
            return self.store.get(piece.key)
        except FileNotFoundError:
            raise self._damage(piece.key, None, "is missing") from None

    def entries(self) -> Iterator[Entry]:
        """Every entry that has not been read yet, in order."""
        while pieces := self._pieces():
            fetch = map if isinstance(self.store, Disk) else ordered_map
            for piece, data in zip(pieces, fetch(self._get, pieces), strict=True):
                if piece.first != self.segment + 1:
                    break  # the listing missed some, which were being written
                yield from self._parse(piece, data)
            else:
                return

    def first_entry(self) -> Entry | None:
        """The run's first entry, read without the rest."""
        while True:
            piece = self._single(self.segment + 1)
            try:
                entry = next(self._parse(piece, self.store.get(piece.key)), None)
            except FileNotFoundError:
                return next(self.entries(), None)
            if entry:
                return entry

    def is_empty(self) -> bool:
        return self.first_entry() is None

    def skip_to_end(self) -> Entry | None:
        """Read only the last segment, and return its last entry if it has one."""
        entry = None
        for piece in self._pieces()[-1:]:
            last = self._single(piece.last)
            for entry in self._parse(last, self._get(last), follows=False):  # noqa: B007
                pass
        return entry

    def ends_closed(self) -> bool:
        """Whether the last driver closed the run. It skips to the end."""
        last = self.skip_to_end()
        return last is not None and any(type(record) is Closed for record in last.records)

    def _parse(self, piece: _Piece, data: bytes, follows: bool = True) -> Iterator[Entry]:
        start, line = 0, 1
        for number in range(piece.first, piece.last + 1):
            body = data.find(b"\n", start) + 1
            header = self._header(data[start : max(body - 1, start)], piece.key, line)
            if follows and header.previous != self.length:
                raise self._damage(*self._end, "is damaged or cut short")
            end = body + header.size if header.writer else len(data)
            is_atomic = bool(header.writer) and (end <= len(data) or piece.first < piece.last)
            *lines, rest = data[body:end].split(b"\n")  # the rest was never acknowledged
            length, line = body - start, line + 1
            for place, text in enumerate(lines):
                if not _is_whole(text):
                    later = filter(_is_whole, lines[place + 1 :])
                    if is_atomic or any(decode_entry(each).synced > length for each in later):
                        raise self._damage(piece.key, line, "is damaged")
                    break
                try:
                    yield decode_entry(text)
                except msgspec.DecodeError as error:
                    raise self._damage(piece.key, line, f"is not understood ({error})") from None
                length += len(text) + 1
                line += 1
            if is_atomic and (rest or end > len(data)):
                raise self._damage(piece.key, line, "is damaged")
            self.segment, self.length, self._end = number, length, (piece.key, line)
            start = end

    def _header(self, text: bytes, key: str, line: int) -> Header:
        if not _is_whole(text):
            raise self._damage(key, line, "is damaged")
        header = msgspec.json.decode(text, type=Header)
        if header.format > FORMAT:
            raise StorageError(
                f"{self.store.locate()} is in format {header.format}, and this steadytune reads "
                f"up to format {FORMAT}. Upgrade steadytune to open it."
            )
        return header

    def _damage(self, key: str, line: int | None, problem: str) -> DamagedError:
        place = self.store.locate(key) + (f", line {line}," if line else "")
        fix = (
            "That file is only a copy of others: delete it."
            if _MERGED.search(key)
            else "Put back a good copy of that file, or start a new run; the trials' folders "
            "still hold their files."
        )
        return DamagedError(f"The journal file {place} {problem}. Nothing was changed. {fix}")


class Journal(Protocol):
    """The writing end. `append` is for the driver's loop, `sync` for any thread."""

    def append(self, entry: Entry) -> None: ...

    def attach(self, key: str, data: bytes) -> None:
        """Store a file that the next entry refers to, no later than that entry."""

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

    def attach(self, key: str, data: bytes) -> None:
        self._disk.put(key, data)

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
