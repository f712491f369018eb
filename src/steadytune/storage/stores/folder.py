"""A store in a folder."""

import contextlib
import errno
import functools
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from steadytune.errors import StorageError
from steadytune.experiment.checkpoint_names import PARTIAL
from steadytune.storage.stores.growing_file import GrowingFile, flush

# The errors of a disk that is full, or of a quota or size limit that is reached.
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# What `link` raises on file systems that have no hard links.
_NO_LINKS = (errno.EPERM, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EACCES, errno.EINVAL)
# What a removal raises if the file is gone already, or somebody has it open on a network disk.
_GONE_OR_OPEN = (errno.ENOENT, errno.ESTALE, errno.EBUSY, errno.ENOTEMPTY, errno.EEXIST)
# A chunk of this size stays in the CPU's cache while it is read, hashed and written.
_CHUNK_BYTES = 2**18

_held_locks: set[int] = set()  # the descriptors of this process's locks


def _forget_locks() -> None:
    # A forked child shares its parent's lock, and would keep it after the parent died.
    while _held_locks:
        os.close(_held_locks.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_locks)


class Folder:
    """Implements `Disk`, in a folder on a local or a shared file system."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self._root = os.path.abspath(os.path.expanduser(root))

    def locate(self, key: str = "") -> str:
        return os.path.join(self._root, key) if key else self._root

    def get(self, key: str) -> bytes:
        return b"".join(self.chunks(key))

    def chunks(self, key: str, start: int = 0) -> Iterator[bytes]:
        try:
            with open(self.locate(key), "rb", buffering=0) as file:
                if start:
                    file.seek(start)
                while chunk := file.read(_CHUNK_BYTES):
                    yield chunk
        except (IsADirectoryError, NotADirectoryError) as error:
            raise FileNotFoundError(errno.ENOENT, "No such file", error.filename) from None

    def put(self, key: str, data: bytes) -> None:
        with self._drafted(key, data) as draft:
            os.replace(draft, self.locate(key))
        self._sync(_parents(key))

    def create(self, key: str, data: bytes) -> bool:
        """Uses a hard link, which unlike a rename fails if its name is taken."""
        path = self.locate(key)
        with self._drafted(key, data) as draft:
            try:
                os.link(draft, path)
            except FileExistsError:
                # NFS gives this answer too when it repeats a request that has succeeded.
                if not os.path.samefile(draft, path):
                    return False
            except FileNotFoundError:
                # The writer that got the name first may have swept this draft away.
                if not os.path.lexists(path):
                    raise
                return False
            except OSError as error:
                if error.errno not in _NO_LINKS:
                    raise
                # Without links, two writers can both get past this check. A journal makes up for
                # that by looking at its file after each write.
                if os.path.lexists(path):
                    return False
                os.replace(draft, path)
        self._sync(_parents(key))
        return True

    @contextlib.contextmanager
    def _drafted(self, key: str, data: bytes) -> Iterator[Path]:
        """A durable file beside the key, under a name that no other writer uses."""
        draft = Path(f"{self.locate(key)}.{os.urandom(4).hex()}{PARTIAL}")
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(draft, "wb") as file:
                file.write(data)
                file.flush()
                flush(file.fileno())
            yield draft
        finally:
            draft.unlink(missing_ok=True)

    def exists(self, key: str) -> bool:
        # A journal asks this after each entry, so it does without `locate`, which is slower.
        return os.access(f"{self._root}/{key}", os.F_OK)

    def children(self, key: str, after: str = "") -> list[str]:
        try:
            return sorted(name for name in os.listdir(self.locate(key)) if name > after)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            _remove(self.locate(key))

    def move(self, key: str, target: str) -> None:
        Path(self.locate(target)).parent.mkdir(parents=True, exist_ok=True)
        os.rename(self.locate(key), self.locate(target))
        self._sync(_parents(target))

    def copy(self, key: str, target: str) -> None:
        source = Path(self.locate(key))
        Path(self.locate(target)).parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir() and not source.is_symlink():
            shutil.copytree(
                source, self.locate(target), symlinks=True, copy_function=_copy, dirs_exist_ok=True
            )
        else:
            _copy(str(source), self.locate(target))

    def open_to_append(self, key: str) -> GrowingFile:
        return GrowingFile(self.locate(key), functools.partial(self.put, key))

    def sync(self, keys: Iterable[str]) -> None:
        keys = list(keys)
        folders = {parent for key in keys for parent in _parents(key)}
        self._sync([*keys, *folders])

    def _sync(self, keys: list[str]) -> None:
        """Sync just these files and folders."""
        for key in keys:
            descriptor = os.open(self.locate(key), os.O_RDONLY)
            try:
                flush(descriptor, through_cache=key == keys[-1])
            except OSError as error:
                if error.errno != errno.EINVAL:  # some network file systems cannot sync a folder
                    raise
            finally:
                os.close(descriptor)

    @contextlib.contextmanager
    def lock(self, key: str, holder: str) -> Iterator[None]:
        """The lock file holds the text `holder`, so that a rival can say who is in its way."""
        os.makedirs(self._root, exist_ok=True)
        descriptor = os.open(self.locate(key), os.O_RDWR | os.O_CREAT, 0o666)
        _held_locks.add(descriptor)
        try:
            if _is_held_by_another(descriptor):
                other = os.read(descriptor, 500).decode(errors="replace").strip()
                raise StorageError(
                    f"{self._root} is in use by another driver ({other or 'starting'}). Wait for "
                    "it or end it, or choose another name. steadytune.load() reads it meanwhile."
                )
            written = os.write(descriptor, holder.encode())
            os.ftruncate(descriptor, written)
            self._sync([".."])  # the root may be new, and its name must be durable too
            yield
        finally:
            if descriptor in _held_locks:
                _held_locks.remove(descriptor)
                os.close(descriptor)


def _is_held_by_another(descriptor: int) -> bool:
    """Try to take the lock, and return whether another process stands in the way."""
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError) as error:
        # SMB answers "permission denied" for a lock that is held, and some FUSE mounts "not
        # permitted" for any lock.
        return error.errno != errno.EPERM
    except OSError:
        return False  # there are no locks here, and the journal does without them
    # If the last holder has just removed the file, this lock on it keeps nobody out.
    return not os.fstat(descriptor).st_nlink


def _copy(source: str, target: str) -> None:
    if os.path.isfile(source) or os.path.islink(source):  # a socket or a pipe holds nothing
        shutil.copy2(source, target, follow_symlinks=False)


def _remove(path: str) -> None:
    """Remove a file or a tree, but for files that somebody has open on a network file system.

    NFS and FUSE keep those under a hidden name, which cannot be removed, until they are closed.
    """
    try:
        if os.path.isdir(path) and not os.path.islink(path):
            for name in os.listdir(path):
                _remove(os.path.join(path, name))
            os.rmdir(path)
        else:
            os.unlink(path)
    except OSError as error:
        if error.errno not in _GONE_OR_OPEN:
            raise


def _parents(key: str) -> list[str]:
    """The folders that lead to a key, from the nearest up to the root."""
    parts = key.split("/")
    return ["/".join(parts[:count]) for count in reversed(range(len(parts)))]
