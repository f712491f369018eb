"""A file that one process appends to, on a disk where other programs may tamper with it."""

import errno
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from steadytune.errors import StorageError


def flush(descriptor: int, through_cache: bool = True) -> None:
    """Make an open file or folder durable.

    On macOS, fsync leaves the bytes in the drive's own cache. One `F_FULLFSYNC` empties that for
    all files, so a caller with many needs `through_cache` only for the last.
    """
    os.fsync(descriptor)
    if through_cache and sys.platform == "darwin":
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            # Network file systems have no drive to ask.
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):
                raise


class GrowingFile:
    """Implements `Appender`.

    A tool such as rsync replaces a file with a copy. Writes through the open descriptor then reach
    a file that has no name any more. So each write is followed by a look at what the name leads to.
    """

    def __init__(self, path: str, put: Callable[[bytes], None]) -> None:
        """`put` replaces the file at `path`, durably."""
        self._path = path
        self._put = put
        self._lock = threading.Lock()
        self._open()

    def _open(self) -> None:
        descriptor = os.open(self._path, os.O_RDWR | os.O_APPEND)
        self._file = os.fdopen(descriptor, "r+b", buffering=0)
        self._inode = os.fstat(descriptor).st_ino
        self._size = self._file.seek(0, os.SEEK_END)

    def append(self, line: bytes) -> None:
        with self._lock:
            data = line
            while data:
                written = self._file.write(data)
                self._size += written
                data = data[written:]
            self._keep_in_place(just_written=len(line))

    def keep_in_place(self) -> None:
        with self._lock:
            self._keep_in_place()

    def sync(self) -> None:
        # Through a descriptor of its own, so that a slow disk does not hold up `append`.
        with self._lock:
            self._keep_in_place()
            descriptor = os.dup(self._file.fileno())
        try:
            flush(descriptor)
        finally:
            os.close(descriptor)

    def _keep_in_place(self, just_written: int = 0) -> None:
        """Check that the path still leads to the open file, and that its size is right."""
        try:
            named = os.stat(self._path)
        except FileNotFoundError:
            if not os.path.isdir(os.path.dirname(self._path)):
                raise self._tampered("was moved or deleted with its folder") from None
            self._put_back(found=b"")
            return
        if named.st_ino != self._inode:
            self._put_back(found=Path(self._path).read_bytes())
        elif named.st_size != self._size:
            if just_written <= named.st_size < self._size:
                # The file was cut short in place. A line after the gap would make it unreadable.
                self._file.truncate(named.st_size - just_written)
            raise self._tampered("was changed by another program")

    def _put_back(self, found: bytes) -> None:
        """Write the file anew, if `found`, the content at its path, is only an earlier copy."""
        self._file.seek(0)
        ours = self._file.readall()
        if not ours.startswith(found):
            rescued = Path(f"{self._path}.rescued-{os.getpid()}")
            rescued.write_bytes(ours)
            raise self._tampered(f"was replaced by another file. Its bytes are in {rescued.name}")
        self._put(ours)
        self._file.close()
        self._open()

    def _tampered(self, how: str) -> StorageError:
        return StorageError(
            f"The driver has stopped, because the journal file {self._path} {how}. Let nothing "
            "else write to a running experiment, check it with `steadytune verify`, and resume."
        )

    def close(self) -> None:
        with self._lock:
            self._file.close()
