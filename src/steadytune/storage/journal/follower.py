"""Keeping up with a journal that is being written, by fetching only what is new.

What a follower has read can stop being the journal's. A new driver may leave out a line that the
old one wrote after the fence, a power cut may take lines that were not synced, and a user may
replace the experiment. So each poll fetches a little of the last segment again, and compares:

- Of a folder's segment, the last line that was read. By the chain of checksums it stands for all
  entries before it.
- Of a bucket's segment, which never changes, the header. It has its driver's random token.
"""

from collections.abc import Iterator

from steadytune.errors import StorageError
from steadytune.experiment.records import Entry
from steadytune.storage.journal.format import segment_key
from steadytune.storage.journal.reader import Piece, Reader
from steadytune.storage.stores.base import Disk, Store


class DivergedError(StorageError):
    """What a follower has read is no longer the journal's. Only a new follower can go on."""


class Follower(Reader):
    """A reader for a journal that others write. Call only `poll`."""

    def __init__(self, store: Store, prefix: str) -> None:
        super().__init__(store, prefix)
        self._last_line = b""  # the last whole line of a segment that may grow, with its newline

    def poll(self) -> Iterator[list[Entry]]:
        """The whole entries that are new since the last poll, in a list for each file.

        After any error but `DivergedError`, the next poll goes on after the last list.
        """
        if self.segment and not self._may_grow:
            self._check_header()
        for piece, data in self._unread_files():
            if entries := self._parse_all_or_nothing(piece, data):
                yield entries

    def _parse_all_or_nothing(self, piece: Piece, data: bytes) -> list[Entry]:
        position = dict(vars(self))
        is_new_segment = piece.last > self.segment
        try:
            entries = list(self._parse(piece, data))
        except BaseException:
            vars(self).update(position)
            raise
        if self._may_grow and (entries or is_new_segment):
            end = self.length - piece.offset
            start = data.rfind(b"\n", 0, end - 1) + 1
            self._last_line = data[start:end]
        return entries

    def _growing_piece(self) -> Piece:
        """The last segment, from the last line that was read."""
        return self._single(self.segment)._replace(offset=self.length - len(self._last_line))

    def _get(self, piece: Piece) -> bytes:
        if piece.first > self.segment:
            return super()._get(piece)
        try:
            if isinstance(self.store, Disk):
                data = b"".join(self.store.chunks(piece.key, piece.offset))
            else:  # a folder's journal that was copied into a bucket
                data = self.store.get(piece.key)[piece.offset :]
        except FileNotFoundError:
            data = b""
        if not data.startswith(self._last_line):
            raise self._diverged()
        return data

    def _check_header(self) -> None:
        try:
            beginning = next(self.store.chunks(segment_key(self.prefix, self.segment)), b"")
        except FileNotFoundError:
            beginning = b""
        if not beginning.startswith(self._header_text):
            raise self._diverged()

    def _left_out(self) -> StorageError:
        return self._diverged()

    def _diverged(self) -> DivergedError:
        place = self.store.locate(self.prefix)
        return DivergedError(f"The journal {place} was replaced while it was read. Try again.")
