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

_UNFINISHED = ".steadytune-unfinished"
_LARGEST_S3_COPY = 5 * 10**9


class _Arrow:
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
        kinds = {self._api.FileType.NotFound: None, self._api.FileType.Directory: "directory"}
        return kinds.get(self._fs.get_file_info(path).type, "file")

    def listing(self, path: str, deep: bool) -> dict[str, int | None]:
        found = self._fs.get_file_info(self._api.FileSelector(path, recursive=deep))
        return {each.path: each.size if each.is_file else None for each in found}

    def remove(self, path: str, is_folder: bool) -> None:
        (self._fs.delete_dir if is_folder else self._fs.delete_file)(path)


class _Fsspec:
    """`mv` and `rm` read "?", "*" and "[" as patterns, so such names go another way."""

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
                found |= self.listing(name, deep) if deep and is_folder else {}
        return found

    def remove(self, path: str, is_folder: bool) -> None:
        below = self.listing(path, deep=True) if is_folder else {}
        if not any(map(glob.has_magic, [path, *below])):
            self._fs.rm(path, recursive=is_folder)
            return
        for name, size in reversed({path: None if is_folder else 0, **below}.items()):
            if size is not None:
                self._fs.rm_file(name)
            elif self.kind(name):
                self._fs.rmdir(name)


def is_arrow(filesystem: Any) -> bool:
    return hasattr(filesystem, "open_input_stream")


class FilesystemStore:
    """Implements `Bucket`, except that two writers who `create` at once may both succeed."""

    def __init__(self, filesystem: Any, root: str) -> None:
        self._filesystem = filesystem
        self.root = root

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (None, self.root)  # a filesystem pickles with its keys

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
        return (_Arrow if is_arrow(self.filesystem) else _Fsspec)(self.filesystem)

    def locate(self, key: str = "") -> str:
        return posixpath.join(self.root, key) if key else self.root

    @contextlib.contextmanager
    def _trying(self, action: str, key: str) -> Iterator[None]:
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
            beside = path  # it cannot be moved; only checkpoints are so large, and have manifests
        with self._trying("write", key):
            try:
                file = files.write(beside)
            except FileNotFoundError:
                # Not beforehand: in a bucket that costs requests, and may create the bucket.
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
        path = self.locate(key)
        with self._trying("list", key):
            try:
                found = self._files.listing(path, deep)
            except OSError as error:
                is_gone = is_missing_key(error) and self._files.kind(path) is None
                if not is_gone and self._files.kind(path) != "file":
                    # A file that was moved or deleted meanwhile makes some listings fail.
                    found = self._files.listing(path, deep)
                else:
                    return {}
        start = len(path.strip("/"))
        named = {name.strip("/")[start:].strip("/"): size for name, size in found.items()}
        return {k: size for k, size in named.items() if k and not k.endswith(_UNFINISHED)}

    def children(self, key: str, after: str = "") -> list[str]:
        return sorted(name for name in self._listing(key, deep=False) if name > after)

    def sizes(self, key: str) -> dict[str, int]:
        """Every file below a key, by its name relative to it."""
        return {k: size for k, size in self._listing(key, deep=True).items() if size is not None}

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            with self._trying("delete", key), contextlib.suppress(FileNotFoundError):
                if kind := self._files.kind(self.locate(key)):
                    self._files.remove(self.locate(key), kind == "directory")


class _Opener:
    def __init__(self, filesystem: Any, root: str) -> None:
        self._arguments = filesystem, root

    def __call__(self) -> FilesystemStore:
        return FilesystemStore(*self._arguments)
