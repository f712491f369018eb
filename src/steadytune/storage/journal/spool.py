"""A copy, on the driver's machine, of the journal's entries that a bucket may not have yet.

A report returns before its entry is flushed, and in an outage long before. So each entry is first
written here, where it outlives a kill, and the next driver on this machine sends what is missing.
"""

import base64
import re
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from steadytune.errors import StorageError
from steadytune.storage.run import PICKLES, Run
from steadytune.storage.stores.base import Appender, Disk

UNSENT = ".unsent"  # the spool's folder in a workspace
FILE_BYTES = 4 * 2**20  # once a file is this long, the next is begun

# A file is named by how many of the run's entries come before its first.
_FILE = re.compile(r"spool-(\d+)")
# Drivers of format 1 left files of bare lines as they ended, with the attachments beside them.
_PLAIN_FILE = re.compile(r"after-(\d+)")

Attachment = tuple[str, bytes]  # a file's key in the bucket, and its content


class Kept(NamedTuple):
    """An entry's sealed line, and the files that must reach the bucket before it."""

    line: bytes
    attachments: list[Attachment]


class Spool:
    """Appends entries to the spool's files, and deletes the files that the bucket has in full."""

    def __init__(self, local: Disk, entries: int) -> None:
        """`entries` is how many the journal has so far."""
        self._local = local
        self._entries = entries
        self._starts: deque[int] = deque()  # the number in each file's name, oldest first
        self._file: Appender | None = None  # the newest file
        self._room = 0  # how many more bytes that file takes
        self._attachments: list[Attachment] = []  # the files that go with the next entry
        self._has_gap = False  # whether an entry could not be written, and none has been since

    def attach(self, key: str, data: bytes) -> None:
        self._attachments.append((key, data))

    def append(self, lines: bytes, unsent: int) -> None:
        """Keep the next entries. `unsent` is how many of those before them are not flushed."""
        first, *others = lines.splitlines(keepends=True)
        frames = [_frame(first, self._attachments), *(_frame(line, ()) for line in others)]
        self._attachments = []
        # Entries after a gap could not be resent, so none is kept until the bucket has caught up.
        if not (self._has_gap and unsent):
            try:
                self._write(b"".join(frames), unsent)
                self._has_gap = False
            except (OSError, StorageError):
                # A full disk here must not keep the entry from the bucket.
                self._has_gap = True
                self._room = 0
        self._entries += len(frames)

    def _write(self, frames: bytes, unsent: int) -> None:
        if self._file is None or self._room <= 0:
            self.close()
            self._local.put(_key(self._entries), b"")
            self._file = self._local.open_to_append(_key(self._entries))
            self._starts.append(self._entries)
            self._room = FILE_BYTES
            self._delete_sent_files(sent=self._entries - unsent)
        self._file.append(frames)
        self._room -= len(frames)

    def _delete_sent_files(self, sent: int) -> None:
        """Delete the files that hold only entries among the first `sent`."""
        while len(self._starts) > 1 and self._starts[1] <= sent:
            oldest = self._starts.popleft()
            self._local.delete([_key(oldest)])

    def sync(self) -> None:
        """Make what is kept outlive the machine's power too."""
        self._local.sync(map(_key, self._starts))

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None


def _key(start: int) -> str:
    return f"{UNSENT}/spool-{start}"


def _frame(line: bytes, attachments: Sequence[Attachment]) -> bytes:
    """One line: a CRC-32 of the rest, the attachments, and the entry, with a space between each."""
    packed = base64.b64encode(msgspec.msgpack.encode(attachments)) if attachments else b""
    body = b"%b %b" % (packed, line)
    return b"%08x %b" % (zlib.crc32(body), body)


def _frames(data: bytes) -> Iterator[Kept]:
    """The entries in a file, up to the first that is torn."""
    for frame in data.splitlines(keepends=True):
        checksum, _, body = frame.partition(b" ")
        if checksum != b"%08x" % zlib.crc32(body):
            return
        packed, _, line = body.partition(b" ")
        attachments = []
        if packed:
            attachments = msgspec.msgpack.decode(base64.b64decode(packed), type=list[Attachment])
        yield Kept(line, attachments)


def read_spool(local: Disk, run: Run) -> dict[int, Kept]:
    """What the workspace's last driver kept, by how many of the run's entries come before each."""
    kept: dict[int, Kept] = {}
    for name in local.children(UNSENT):
        if match := _FILE.fullmatch(name):
            entries = _frames(local.get(f"{UNSENT}/{name}"))
            kept.update(enumerate(entries, start=int(match[1])))
        elif match := _PLAIN_FILE.fullmatch(name):
            kept.update(enumerate(_plain_entries(local, name, run), start=int(match[1])))
    return kept


def _plain_entries(local: Disk, name: str, run: Run) -> list[Kept]:
    """The entries in a file of format 1. It has no place for attachments, so the last gets all."""
    lines = local.get(f"{UNSENT}/{name}").splitlines(keepends=True)
    entries = [Kept(line, []) for line in lines]
    for folder in (run.key("objects"), run.key(PICKLES)):
        for file_name in local.children(f"{UNSENT}/{folder}"):
            key = f"{folder}/{file_name}"
            entries[-1].attachments.append((key, local.get(f"{UNSENT}/{key}")))
    return entries
