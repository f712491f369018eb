"""The journal's bytes: checksummed JSON lines in numbered segments (docs/format.md).

A segment starts with a header, which says how many bytes of the segment before it count. So a
torn tail, or what an overtaken driver went on to write, is left out without being touched, and no
stored byte ever changes. Each entry names the checksum of the one before, so none can go missing
unnoticed, except at the very end.

A bucket's segments are small and many, so rows of them are also copied, end to end, into one file
that is named by their range. Readers take the longest copies that they find.
"""

import contextlib
import itertools
import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import msgspec

from steadytune.errors import DamagedError, StorageError
from steadytune.experiment.records import Closed, Entry
from steadytune.storage.stores.base import Disk, Store
from steadytune.storage.stores.parallel import ordered_map

FORMAT = 2
SEGMENT_BYTES = 8 * 2**20

_SEGMENT = re.compile(r"(\d{8})\.jsonl")
_MERGED = re.compile(r"(\d{8})-(\d{8})\.jsonl")
_BODY = len(b'{"sum":"00000000",')
_SUM = slice(len(b'{"sum":"'), len(b'{"sum":"00000000'))
_FIRST_CHAINED_FORMAT = 2


class Header(msgspec.Struct):
    format: int
    previous: int = 0  # how many bytes of the segment before count
    writer: str = ""  # in a bucket: a token of the driver's,
    size: int = 0  # and how many bytes follow this line
    token: str = ""  # in a folder: tells this segment from a rival's of the same number


_encode = msgspec.json.Encoder().encode
decode_entry = msgspec.json.Decoder(Entry).decode


def seal(value: Entry | Header) -> bytes:
    """One line: the value as a JSON object whose first key is the CRC-32 of the rest."""
    body = _encode(value)[1:]
    return b'{"sum":"%08x",%b\n' % (zlib.crc32(body), body)


def checksum_of(line: bytes) -> int:
    """The checksum that a line claims, which the next entry names as `after`."""
    return int(line[_SUM], 16)


def _is_whole(line: bytes) -> bool:
    return line.startswith(b'{"sum":"%08x",' % zlib.crc32(line[_BODY:]))


def segment_key(prefix: str, number: int) -> str:
    return f"{prefix}/{number:08d}.jsonl"


def overtaken(store: Store) -> StorageError:
    """The error of a driver that finds that another one has taken its place."""
    return StorageError(
        f"Another driver has taken {store.locate()} over, so this one has stopped. "
        "The run goes on there, from what was stored."
    )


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
        self.token = ""  # from that segment's header
        self.checksum = 0  # of the last entry read
        self.format = FORMAT  # of that entry
        self._end = "", 0  # the file and the line where that is
        self._may_grow = False  # whether that segment is a folder's, which a driver appends to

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
        while True:
            pieces = self._pieces()
            if self._may_grow:
                pieces.insert(0, self._single(self.segment))
            fetch = map if isinstance(self.store, Disk) else ordered_map
            files = zip(pieces, fetch(self._get, pieces), strict=True)
            # How much of a segment counts is in the header of the one that follows.
            for (piece, data), following in itertools.pairwise(
                itertools.chain(files, [(_Piece(0, 0, ""), b"")])
            ):
                if piece.first > self.segment + 1:
                    break  # the listing missed some, which were being written
                yield from self._parse(piece, data[: _counted(piece, *following)])
            else:
                return

    def first_entry(self) -> Entry | None:
        """The run's first entry, read without the rest."""
        while True:
            piece = self._single(self.segment + 1)
            try:
                data = self.store.get(piece.key)
            except FileNotFoundError:
                return next(self.entries(), None)
            following = self._single(piece.last + 1)
            counted = _counted(piece, following, self._beginning(following))
            if entry := next(self._parse(piece, data[:counted]), None):
                return entry

    def _beginning(self, piece: _Piece) -> bytes:
        """Enough of a file to hold its header, or nothing if there is no such file."""
        with contextlib.suppress(FileNotFoundError):
            if isinstance(self.store, Disk):
                return next(self.store.chunks(piece.key), b"")
            return self.store.get(piece.key)
        return b""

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
        """The unread entries in a file. Without `follows`, what comes before it is not known."""
        start = 0
        line = 1
        for number in range(piece.first, piece.last + 1):
            body = data.find(b"\n", start) + 1
            header = self._header(data[start : max(body - 1, start)], piece.key, line)
            line += 1
            if number == self.segment and self._may_grow:
                body = self.length
                line = self._end[1]
            elif follows:
                self._check_join(header)
            end = body + header.size if header.writer else len(data)
            is_atomic = bool(header.writer) and (end <= len(data) or piece.first < piece.last)
            *lines, rest = data[body:end].split(b"\n")  # the rest was never acknowledged
            is_chained = header.format >= _FIRST_CHAINED_FORMAT
            if not is_chained and not header.writer:
                self._check_length(piece.key, lines, body)
            length = body - start
            for place, text in enumerate(lines):
                checksum = zlib.crc32(text[_BODY:])
                if not text.startswith(b'{"sum":"%08x",' % checksum):
                    later = filter(_is_whole, lines[place + 1 :])
                    if is_atomic or any(decode_entry(each).synced > length for each in later):
                        raise self._damage(piece.key, line, "is damaged")
                    break
                try:
                    entry = decode_entry(text)
                except msgspec.DecodeError as error:
                    raise self._damage(piece.key, line, f"is not understood ({error})") from None
                if entry.after != self.checksum and is_chained and follows:
                    raise self._damage(piece.key, line, "does not follow from the entry before it")
                self.checksum = checksum
                self.format = header.format
                yield entry
                length += len(text) + 1
                line += 1
            if is_atomic and (rest or end > len(data)):
                raise self._damage(piece.key, line, "is damaged")
            self.segment = number
            self.length = length
            self.token = header.token
            self._end = piece.key, line
            self._may_grow = not header.writer
            start = end

    def _check_join(self, header: Header) -> None:
        """Raise unless the next segment's header counts just the bytes that were read."""
        if header.previous > self.length:
            raise self._damage(*self._end, "is damaged or cut short")
        if header.previous < self.length:
            if header.format < _FIRST_CHAINED_FORMAT or not self._may_grow:
                raise self._damage(*self._end, "is past the end of its segment")
            # An earlier call read a line that the driver who took over has since left out.
            raise overtaken(self.store)

    def _check_length(self, key: str, lines: list[bytes], offset: int) -> None:
        """Format 1 has no chain, but its last line tells how many bytes came before, at least."""
        if lines and _is_whole(lines[-1]):
            before = offset + sum(len(text) + 1 for text in lines[:-1])
            if decode_entry(lines[-1]).synced > before:
                raise self._damage(key, None, "has lost lines")

    def _header(self, text: bytes, key: str, line: int) -> Header:
        if not _is_whole(text):
            raise self._damage(key, line, "is damaged")
        header = msgspec.json.decode(text, type=Header)
        if not re.fullmatch("[0-9a-f]*", header.token):  # it becomes part of a file's name
            raise self._damage(key, line, "is damaged")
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


def _counted(piece: _Piece, following: _Piece, following_data: bytes) -> int | None:
    """How many bytes of a file count, if the header of the file that follows it says so."""
    if piece.first != piece.last or following.first != piece.last + 1:
        return None
    text = following_data[: following_data.find(b"\n")]
    if not _is_whole(text):
        return None  # which is reported when that file's turn comes
    header = msgspec.json.decode(text, type=Header)
    return header.previous if header.format >= _FIRST_CHAINED_FORMAT else None


class Journal(Protocol):
    """The writing end. `append` is for the driver's loop, `sync` for any thread."""

    def append(self, entry: Entry) -> None: ...

    def check(self) -> None:
        """Raise if this driver is known to be overtaken. It is quick, and sends no request."""

    def confirm(self) -> None:
        """Like `sync`, and raise unless this was still the run's writer when it was called."""

    def attach(self, key: str, data: bytes) -> None:
        """Store a file that the next entry refers to, no later than that entry."""

    def sync(self) -> None:
        """Return once all that was appended before the call is durable."""

    @property
    def is_synced(self) -> bool: ...
