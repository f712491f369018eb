"""Reading a journal's entries from any store, and telling a torn tail from damage."""

import contextlib
import itertools
import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from steadytune.errors import DamagedError, StorageError
from steadytune.experiment.records import Closed, Entry
from steadytune.storage.journal.base import overtaken
from steadytune.storage.journal.format import (
    BODY_START,
    FIRST_CHAINED_FORMAT,
    FORMAT,
    MERGED_NAME,
    SEGMENT_NAME,
    Header,
    decode_entry,
    is_whole,
    merged_key,
    segment_key,
)
from steadytune.storage.stores.base import Disk, Store
from steadytune.storage.stores.parallel import map_for


class Piece(NamedTuple):
    """A file with the segments `first` to `last`: a single segment, or a merged copy."""

    first: int
    last: int
    key: str
    offset: int = 0  # how many bytes at the start of a growing segment are not fetched again


_NO_PIECE = Piece(first=0, last=0, key="")  # stands after the last file


class Reader:
    """Reads a journal, and notes where it ends. It takes no lock and writes nothing.

    Each call of `entries` goes on from where the last one ended. A writer that takes the journal
    over begins from the position that the public attributes describe.
    """

    def __init__(self, store: Store, prefix: str) -> None:
        self.store = store
        self.prefix = prefix
        self.segment = 0  # the number of the last segment that was read
        self.length = 0  # how many of that segment's bytes are whole lines
        self.token = ""  # the token in that segment's header
        self.checksum = 0  # the checksum of the last entry that was read
        self.format = FORMAT  # the format of that entry
        # The file and the line at which reading ended, for messages about damage.
        self._end_key = ""
        self._end_line = 0
        self._may_grow = False  # whether the last segment is a folder's, which a driver appends to
        self._header_text = b""  # that segment's first line

    def entries(self) -> Iterator[Entry]:
        """Every entry that has not been read yet, in order."""
        for piece, data in self._unread_files():
            yield from self._parse(piece, data)

    def _unread_files(self) -> Iterator[tuple[Piece, bytes]]:
        """Each file with unread entries, and its bytes that count. Parse each before the next."""
        while True:
            pieces = self._unread_pieces()
            if self._may_grow:
                pieces.insert(0, self._growing_piece())
            files = zip(pieces, map_for(self.store, self._get, pieces), strict=True)
            # How much of a segment counts is in the header of the one that follows.
            pairs = itertools.pairwise(itertools.chain(files, [(_NO_PIECE, b"")]))
            for (piece, data), (following, following_data) in pairs:
                if piece.first > self.segment + 1:
                    break  # the listing missed segments that were being written, so list again
                counted = _counted_bytes(piece, following, following_data)
                yield piece, data[:counted]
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
            counted = _counted_bytes(piece, following, self._beginning(following))
            if entry := next(self._parse(piece, data[:counted]), None):
                return entry

    def is_empty(self) -> bool:
        return self.first_entry() is None

    def skip_to_end(self) -> Entry | None:
        """Read only the last segment, and return its last entry if it has one."""
        pieces = self._unread_pieces()
        if not pieces:
            return None
        segment = self._single(pieces[-1].last)
        last_entry = None
        for entry in self._parse(segment, self._get(segment), follows=False):
            last_entry = entry
        return last_entry

    def ends_closed(self) -> bool:
        """Whether the last driver closed the run. It skips to the end."""
        last = self.skip_to_end()
        return last is not None and any(type(record) is Closed for record in last.records)

    def _single(self, number: int) -> Piece:
        return Piece(first=number, last=number, key=segment_key(self.prefix, number))

    def _growing_piece(self) -> Piece:
        return self._single(self.segment)

    def _unread_pieces(self) -> list[Piece]:
        """The fewest files that hold the segments which have not been read yet."""
        pieces: list[Piece] = []
        covered = self.segment
        for first, last in self._longest_merged_copies().items():
            if covered < first <= last:
                pieces += [self._single(number) for number in range(covered + 1, first)]
                pieces.append(Piece(first, last, merged_key(self.prefix, first, last)))
                covered = last
        for name in self.store.children(self.prefix, after=f"{covered:08d}.jsonl"):
            if match := SEGMENT_NAME.fullmatch(name):
                number = int(match[1])
                if number > covered + 1:
                    # Fetching the first segment of a gap tells whether it is truly missing, or
                    # was only written too late for the listing.
                    pieces.append(self._single(covered + 1))
                pieces.append(self._single(number))
                covered = number
        return pieces

    def _longest_merged_copies(self) -> dict[int, int]:
        """For each segment with which a merged copy begins, the last segment of the longest."""
        longest = {}
        # Copies that begin before the last segment that was read are of no use any more.
        after = f"{self.segment:08d}" if self.segment else ""
        for name in self.store.children(f"{self.prefix}-merged", after):  # longer ones come later
            if match := MERGED_NAME.fullmatch(name):
                longest[int(match[1])] = int(match[2])
        return longest

    def _get(self, piece: Piece) -> bytes:
        try:
            return self.store.get(piece.key)
        except FileNotFoundError:
            raise self._damage(piece.key, None, "is missing") from None

    def _beginning(self, piece: Piece) -> bytes:
        """Enough of a file to hold its header, or nothing if there is no such file."""
        with contextlib.suppress(FileNotFoundError):
            if isinstance(self.store, Disk):
                return next(self.store.chunks(piece.key), b"")
            return self.store.get(piece.key)
        return b""

    def _parse(self, piece: Piece, data: bytes, follows: bool = True) -> Iterator[Entry]:
        """The unread entries in a file.

        `follows` says that all before the file has been read, so that the join can be checked.
        Every entry of a fold passes through the inner loop, which is why this is one function.
        """
        start = -piece.offset  # where in `data` the segment begins
        line_number = 1
        for number in range(piece.first, piece.last + 1):
            header_text = self._header_text if piece.offset else _line_at(data, start)
            header = self._header(header_text, piece.key, line_number)
            body_start = start + len(header_text) + 1
            line_number += 1
            if number == self.segment and self._may_grow:
                # An earlier call has read the first part of this segment.
                body_start = start + self.length
                line_number = self._end_line
            elif follows:
                self._check_join(header)

            is_from_bucket = bool(header.writer)
            end = body_start + header.size if is_from_bucket else len(data)
            # A bucket's segment was written at once, so it has no torn tail. But a single one
            # that is shorter than its header says may be a partial copy, and is read as torn.
            must_be_whole = is_from_bucket and (end <= len(data) or piece.first < piece.last)
            # What follows the last newline was never acknowledged.
            *lines, unfinished = data[body_start:end].split(b"\n")
            is_chained = header.format >= FIRST_CHAINED_FORMAT
            length = body_start - start
            if not is_chained and not is_from_bucket:
                self._check_length(piece.key, lines, length)

            for index, line in enumerate(lines):
                checksum = zlib.crc32(line[BODY_START:])
                if not line.startswith(b'{"sum":"%08x",' % checksum):
                    if must_be_whole or _was_synced(length, later_lines=lines[index + 1 :]):
                        raise self._damage(piece.key, line_number, "is damaged")
                    break  # a torn tail
                try:
                    entry = decode_entry(line)
                except msgspec.DecodeError as error:
                    problem = f"is not understood ({error})"
                    raise self._damage(piece.key, line_number, problem) from None
                if entry.after != self.checksum and is_chained and follows:
                    problem = "does not follow from the entry before it"
                    raise self._damage(piece.key, line_number, problem)
                self.checksum = checksum
                self.format = header.format
                yield entry
                length += len(line) + 1
                line_number += 1
            if must_be_whole and (unfinished or end > len(data)):
                raise self._damage(piece.key, line_number, "is damaged")

            self.segment = number
            self.length = length
            self.token = header.token
            self._header_text = header_text
            self._end_key = piece.key
            self._end_line = line_number
            self._may_grow = not is_from_bucket
            start = end

    def _check_join(self, header: Header) -> None:
        """Raise unless the next segment's header counts just the bytes that were read."""
        if header.previous > self.length:
            raise self._damage(self._end_key, self._end_line, "is damaged or cut short")
        if header.previous < self.length:
            if header.format < FIRST_CHAINED_FORMAT or not self._may_grow:
                raise self._damage(self._end_key, self._end_line, "is past the end of its segment")
            # An earlier call read a line that the driver who took over has since left out.
            raise self._left_out()

    def _left_out(self) -> StorageError:
        return overtaken(self.store)

    def _check_length(self, key: str, lines: list[bytes], offset: int) -> None:
        """Format 1 has no chain, but its last line tells how many bytes came before, at least."""
        if lines and is_whole(lines[-1]):
            before = offset + sum(len(text) + 1 for text in lines[:-1])
            if decode_entry(lines[-1]).synced > before:
                raise self._damage(key, None, "has lost lines")

    def _header(self, text: bytes, key: str, line: int) -> Header:
        """Decode a segment's first line, or raise if it is damaged or of a newer format."""
        if not is_whole(text):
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
        if MERGED_NAME.search(key):
            fix = "That file is only a copy of others: delete it."
        else:
            fix = (
                "Put back a good copy of that file, or start a new run; the trials' folders "
                "still hold their files."
            )
        return DamagedError(f"The journal file {place} {problem}. Nothing was changed. {fix}")


def _line_at(data: bytes, start: int) -> bytes:
    """The line that begins at `start`, without its newline, or nothing if it has none."""
    end = data.find(b"\n", start)
    return data[start:end] if end >= 0 else b""


def _was_synced(offset: int, later_lines: list[bytes]) -> bool:
    """Whether a later entry says that the segment had been synced beyond this offset."""
    return any(decode_entry(line).synced > offset for line in later_lines if is_whole(line))


def _counted_bytes(piece: Piece, following: Piece, following_data: bytes) -> int | None:
    """How many fetched bytes count, by the header of the file that follows. None means all."""
    if piece.first != piece.last or following.first != piece.last + 1:
        return None
    text = _line_at(following_data, 0)
    if not is_whole(text):
        return None  # the damaged header is reported when its own file is parsed
    header = msgspec.json.decode(text, type=Header)
    if header.format < FIRST_CHAINED_FORMAT:
        return None
    return max(header.previous - piece.offset, 0)
