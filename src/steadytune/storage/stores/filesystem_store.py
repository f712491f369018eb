"""A store on a user's pyarrow or fsspec filesystem."""

import contextlib
import errno
import functools
import glob
import io
import os
import posixpath
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, Self

from steadytune.errors import StorageError
from steadytune.storage.stores.base import CHUNK_BYTES
from steadytune.storage.stores.client_errors import explain, is_missing_key

_UNFINISHED = ".steadytune-unfinished"  # ends the name of a file that is being written
_LARGEST_S3_COPY = 5 * 10**9  # in bytes; S3 moves a file by copying it


class _Arrow:
    """The few operations that the store needs, on a pyarrow filesystem."""

    def __init__(self, filesystem: Any) -> None:
        from pyarrow import fs

        self._fs = filesystem
        self._api = fs

    def read(self, path: str) -> Any:
        return self._fs.open_input_stream(path, compression=None)

    def write(self, path: str) -> Any:
        return self._fs.open_output_stream(path, compression=None)

    def make_folder(self, path: str) -> None:
        self._fs.create_dir(path)

    def move(self, source: str, target: str) -> None:
        self._fs.move(source, target)

    def kind(self, path: str) -> str | None:
        """Returns "file", "directory", or None if nothing is there."""
        kinds = {self._api.FileType.NotFound: None, self._api.FileType.Directory: "directory"}
        return kinds.get(self._fs.get_file_info(path).type, "file")

    def listing(self, path: str, deep: bool) -> dict[str, int | None]:
        """The size of each file below a path, and None for each folder, by full path."""
        found = self._fs.get_file_info(self._api.FileSelector(path, recursive=deep))
        return {each.path: each.size if each.is_file else None for each in found}

    def remove(self, path: str, is_folder: bool) -> None:
        if is_folder:
            self._fs.delete_dir(path)
        else:
            self._fs.delete_file(path)


class _Fsspec:
    """The same operations as `_Arrow`, on an fsspec filesystem.

    fsspec's `mv` and `rm` read "?", "*" and "[" as patterns, so such names go another way.
    """

    def __init__(self, filesystem: Any) -> None:
        self._fs = filesystem

    def read(self, path: str) -> Any:
        self._fs.invalidate_cache()
        return self._fs.open(path, "rb")

    def write(self, path: str) -> Any:
        return self._fs.open(path, "wb")

    def make_folder(self, path: str) -> None:
        self._fs.makedirs(path, exist_ok=True)

    def move(self, source: str, target: str) -> None:
        if glob.has_magic(source):
            self._fs.cp_file(source, target)
            self._fs.rm_file(source)
        else:
            self._fs.mv(source, target)

    def kind(self, path: str) -> str | None:
        self._fs.invalidate_cache()
        try:
            return str(self._fs.info(path)["type"])
        except (FileNotFoundError, NotADirectoryError):
            return None

    def listing(self, path: str, deep: bool) -> dict[str, int | None]:
        self._fs.invalidate_cache()
        found: dict[str, int | None] = {}
        # Not `find`, which takes a listing that failed for an empty one.
        for each in self._fs.ls(path, detail=True):
            name = each["name"].rstrip("/")
            is_folder = each["type"] == "directory"
            if name.strip("/") != path.strip("/"):
                found[name] = None if is_folder else each["size"]
                if deep and is_folder:
                    found |= self.listing(name, deep)
        return found

    def remove(self, path: str, is_folder: bool) -> None:
        below = self.listing(path, deep=True) if is_folder else {}
        if not any(map(glob.has_magic, [path, *below])):
            self._fs.rm(path, recursive=is_folder)
            return
        sizes = {path: None if is_folder else 0, **below}
        for name, size in reversed(sizes.items()):  # so that a folder comes after its content
            if size is not None:
                self._fs.rm_file(name)
            elif self.kind(name):
                self._fs.rmdir(name)


def is_arrow(filesystem: Any) -> bool:
    """Whether it is a pyarrow filesystem, which is told without importing pyarrow."""
    return hasattr(filesystem, "open_input_stream")


class FilesystemStore:
    """Implements `Bucket`, except that two writers who `create` at once may both succeed."""

    def __init__(self, filesystem: Any, root: str) -> None:
        self._filesystem = filesystem
        self.root = root

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (None, self.root)  # a pickled filesystem would hold its keys

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"FilesystemStore({self.root!r})"

    def with_secrets(self) -> Callable[[], "FilesystemStore"]:
        """Opens this store in another process. Send it there; never store it."""
        return _Opener(self.filesystem, self.root)

    def at(self, root: str) -> "FilesystemStore":
        """The store at another path of the same filesystem."""
        return FilesystemStore(self._filesystem, root)

    @property
    def filesystem(self) -> Any:
        if self._filesystem is None:
            raise StorageError(
                f"The filesystem of {self.root} was left out of a pickle, as it may hold keys. "
                "Open the experiment again with steadytune.load(path, storage_filesystem=...)."
            )
        return self._filesystem

    @functools.cached_property
    def _files(self) -> _Arrow | _Fsspec:
        if is_arrow(self.filesystem):
            return _Arrow(self.filesystem)
        return _Fsspec(self.filesystem)

    def locate(self, key: str = "") -> str:
        return posixpath.join(self.root, key) if key else self.root

    @contextlib.contextmanager
    def _trying(self, action: str, key: str) -> Iterator[None]:
        """Turn the filesystem's errors into ours. `action` is the verb for the message."""
        try:
            yield
        except StorageError:
            raise
        except Exception as error:
            raise explain(error, action, self.locate(key)) from None

    def get(self, key: str) -> bytes:
        return b"".join(self.chunks(key))

    def chunks(self, key: str) -> Iterator[bytes]:
        path = self.locate(key)
        with self._trying("read", key):
            try:
                file = self._files.read(path)
            except OSError as error:
                if not is_missing_key(error) and not self._is_no_file(error, path):
                    raise
            else:
                with file:
                    while chunk := file.read(CHUNK_BYTES):
                        yield chunk
                return
        # This is raised outside `_trying`, which would turn it into an `UnavailableError`.
        raise FileNotFoundError(errno.ENOENT, "No such file", path)

    def _is_no_file(self, error: OSError, path: str) -> bool:
        is_below_a_file = isinstance(error, NotADirectoryError | FileExistsError)
        return is_below_a_file or self._files.kind(path) == "directory"

    def put(self, key: str, data: bytes) -> None:
        self._write(key, io.BytesIO(data), len(data))

    def upload(self, key: str, path: str) -> None:
        with open(path, "rb") as source:
            self._write(key, source, os.fstat(source.fileno()).st_size)

    def _write(self, key: str, source: IO[bytes], size: int) -> None:
        """pyarrow publishes whatever was written when an error came, so write beside and move."""
        files = self._files
        path = self.locate(key)
        folder = posixpath.dirname(path)
        beside = posixpath.join(folder, uuid.uuid4().hex + _UNFINISHED)
        if size > _LARGEST_S3_COPY and getattr(self.filesystem, "type_name", "") == "s3":
            # Such a file cannot be moved. Only a checkpoint's is so large, and its manifest shows
            # if it is cut short.
            beside = path
        with self._trying("write", key):
            try:
                file = files.write(beside)
            except FileNotFoundError:
                # The folder is made only when it is missed. In a bucket, making it costs requests
                # and may even create the bucket.
                files.make_folder(folder)
                file = files.write(beside)
            try:
                with file:
                    shutil.copyfileobj(source, file, CHUNK_BYTES)
                if beside != path:
                    files.move(beside, path)
            except BaseException:
                with contextlib.suppress(Exception):
                    files.remove(beside, is_folder=False)
                raise

    def create(self, key: str, data: bytes) -> bool:
        with self._trying("write", key):
            if self._files.kind(self.locate(key)):
                return False
        self.put(key, data)
        return True

    def _listing(self, key: str, deep: bool) -> dict[str, int | None]:
        """The size of each whole file below a key, and None for each folder, by relative name."""
        path = self.locate(key)
        with self._trying("list", key):
            try:
                found = self._files.listing(path, deep)
            except OSError as error:
                is_gone = is_missing_key(error) and self._files.kind(path) is None
                if is_gone or self._files.kind(path) == "file":
                    return {}
                # A file that was moved or deleted meanwhile makes some listings fail.
                found = self._files.listing(path, deep)
        start = len(path.strip("/"))
        listing = {}
        for full_path, size in found.items():
            name = full_path.strip("/")[start:].strip("/")
            if name and not name.endswith(_UNFINISHED):
                listing[name] = size
        return listing

    def children(self, key: str, after: str = "") -> list[str]:
        return sorted(name for name in self._listing(key, deep=False) if name > after)

    def sizes(self, key: str) -> dict[str, int]:
        """Every file below a key, by its name relative to it."""
        listing = self._listing(key, deep=True)
        return {name: size for name, size in listing.items() if size is not None}

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            with self._trying("delete", key), contextlib.suppress(FileNotFoundError):
                if kind := self._files.kind(self.locate(key)):
                    self._files.remove(self.locate(key), is_folder=kind == "directory")


class _Opener:
    """Opens the store in another process. Unlike the store, it is pickled with its filesystem."""

    def __init__(self, filesystem: Any, root: str) -> None:
        self._arguments = filesystem, root

    def __call__(self) -> FilesystemStore:
        return FilesystemStore(*self._arguments)
