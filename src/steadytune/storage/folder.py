"""A store in a folder."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from steadytune.errors import StorageError

PARTIAL = ".part"
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_CHUNK_BYTES = 2**18  # stays in the CPU's cache from being read, through its hash, to its write

_held_locks: set[int] = set()


def _forget_locks() -> None:
    # A forked child shares its parent's lock, and would keep it after the parent died.
    while _held_locks:
        os.close(_held_locks.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_locks)


class Folder:
    """Implements `Disk`."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self._root = os.path.abspath(os.path.expanduser(root))
        self._appending: tuple[str, int] | None = None

    def locate(self, key: str = "") -> str:
        return os.path.join(self._root, key) if key else self._root

    def get(self, key: str) -> bytes:
        return b"".join(self.chunks(key))

    def chunks(self, key: str) -> Iterator[bytes]:
        try:
            with open(self.locate(key), "rb", buffering=0) as file:
                while chunk := file.read(_CHUNK_BYTES):
                    yield chunk
        except (IsADirectoryError, NotADirectoryError) as error:
            raise FileNotFoundError(errno.ENOENT, "No such file", error.filename) from None

    def put(self, key: str, data: bytes) -> None:
        path = Path(self.locate(key))
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(f"{path}{PARTIAL}", "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, path)
        self._sync(_parents(key))

    def create(self, key: str, data: bytes) -> bool:
        # Writers hold the lock, so looking first is no race.
        if os.path.lexists(self.locate(key)):
            return False
        self.put(key, data)
        return True

    def children(self, key: str, after: str = "") -> list[str]:
        try:
            return sorted(name for name in os.listdir(self.locate(key)) if name > after)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def delete(self, keys: Iterable[str]) -> None:
        for path in map(self.locate, keys):
            with contextlib.suppress(FileNotFoundError):
                if os.path.isdir(path) and not os.path.islink(path):
                    shutil.rmtree(path)
                else:
                    os.unlink(path)

    def append(self, key: str, data: bytes) -> None:
        if self._appending is None or self._appending[0] != key:
            self._stop_appending()
            self._appending = key, os.open(self.locate(key), os.O_WRONLY | os.O_APPEND)
        while data:
            data = data[os.write(self._appending[1], data) :]

    def _stop_appending(self) -> None:
        if self._appending:
            os.close(self._appending[1])
            self._appending = None

    def sync(self, keys: Iterable[str]) -> None:
        keys = list(keys)
        appending = self._appending  # read once: the driver's loop may change it
        is_known = appending is not None and keys == [appending[0]]
        self._sync(keys if is_known else keys + list({p for key in keys for p in _parents(key)}))

    def _sync(self, keys: Iterable[str]) -> None:
        for key in keys:
            descriptor = os.open(self.locate(key), os.O_RDONLY)
            try:
                os.fsync(descriptor)
            except OSError as error:
                if error.errno != errno.EINVAL:  # some network file systems cannot sync a folder
                    raise
            finally:
                os.close(descriptor)

    @contextlib.contextmanager
    def lock(self, key: str, holder: str) -> Iterator[None]:
        import fcntl

        os.makedirs(self._root, exist_ok=True)
        descriptor = os.open(self.locate(key), os.O_RDWR | os.O_CREAT, 0o666)
        _held_locks.add(descriptor)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not os.fstat(descriptor).st_nlink:  # its last holder has just removed it
                    raise BlockingIOError
            except BlockingIOError:
                other = os.read(descriptor, 500).decode(errors="replace").strip()
                raise StorageError(
                    f"{self._root} is in use by another driver ({other or 'starting'}). Wait for "
                    "it or end it, or choose another name. steadytune.load() reads it meanwhile."
                ) from None
            os.ftruncate(descriptor, os.write(descriptor, holder.encode()))
            self._sync([".."])
            yield
        finally:
            self._stop_appending()
            if descriptor in _held_locks:
                _held_locks.remove(descriptor)
                os.close(descriptor)


def _parents(key: str) -> list[str]:
    parts = key.split("/")
    return ["/".join(parts[:count]) for count in reversed(range(len(parts)))]
