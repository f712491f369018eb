"""A bucket as a pyarrow filesystem that takes the URIs which results and checkpoints show."""

import contextlib
import io
import tempfile
from typing import Any

import pyarrow
from pyarrow import fs

from steadytune.storage.stores.object_store import ObjectStore


class _Upload(io.BufferedRandom):
    """A temporary file that is uploaded when it is closed."""

    def __init__(self, store: ObjectStore, key: str) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        self._store = store
        self._key = key
        super().__init__(io.FileIO(f"{self._scratch.name}/file", "w+"))

    def close(self) -> None:
        if not self.closed:
            super().close()
            with self._scratch as folder:
                self._store.upload(self._key, f"{folder}/file")


class BucketHandler(fs.FileSystemHandler):  # type: ignore[misc]
    """Paths are "s3://bucket/key" or, as with pyarrow's own filesystems, "bucket/key"."""

    def __init__(self, store: ObjectStore) -> None:
        self._store = store.at("")
        self.steadytune_store = self._store  # by this `open_store` knows the filesystem as ours

    def key(self, path: str) -> str:
        """A path's key in the bucket. Raises `ValueError` for a path in another bucket."""
        address = self._store.address
        bucket, _, key = path.removeprefix(f"{address.scheme}://").partition("/")
        if bucket != address.bucket:
            raise ValueError(f"This filesystem reaches only {address.uri()}, not {path!r}.")
        return key.strip("/")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BucketHandler) and other._store.address == self._store.address

    def get_type_name(self) -> str:
        return self._store.address.scheme

    def normalize_path(self, path: str) -> str:
        return path

    def get_file_info(self, paths: list[str]) -> list[Any]:
        return [self._info(path) for path in paths]

    def _info(self, path: str) -> Any:
        if key := self.key(path):
            with contextlib.suppress(FileNotFoundError):
                return fs.FileInfo(path, fs.FileType.File, size=self._store.size(key))
        is_folder = not key or self._store.children(key)
        return fs.FileInfo(path, fs.FileType.Directory if is_folder else fs.FileType.NotFound)

    def get_file_info_selector(self, selector: Any) -> list[Any]:
        """List a folder. A bucket has only files, so the folders are inferred from their names."""
        base = selector.base_dir.rstrip("/")
        sizes = self._store.sizes(self.key(base))
        if not sizes and not selector.allow_not_found:
            raise FileNotFoundError(base)
        found = {}
        for name, size in sorted(sizes.items()):
            parts = name.split("/")
            deepest = len(parts) if selector.recursive else 1
            for depth in range(1, deepest + 1):
                path = "/".join([base, *parts[:depth]])
                if depth == len(parts):
                    found[path] = fs.FileInfo(path, fs.FileType.File, size=size)
                else:
                    found[path] = fs.FileInfo(path, fs.FileType.Directory)
        return list(found.values())

    def open_input_file(self, path: str) -> Any:
        file = tempfile.TemporaryFile()  # noqa: SIM115 - pyarrow closes it
        file.writelines(self._store.chunks(self.key(path)))
        file.seek(0)
        return pyarrow.PythonFile(file, mode="r")

    open_input_stream = open_input_file

    def open_output_stream(self, path: str, metadata: Any) -> Any:
        return pyarrow.PythonFile(_Upload(self._store, self.key(path)), mode="w")

    def open_append_stream(self, path: str, metadata: Any) -> Any:
        raise NotImplementedError("An object in a bucket cannot grow. Write it anew.")

    def create_dir(self, path: str, recursive: bool) -> None:
        self.key(path)  # only checks the path, since a bucket has no folders to make

    def delete_file(self, path: str) -> None:
        self._store.size(self.key(path))  # raises if this is no file
        self._store.delete([self.key(path)])

    def delete_dir(self, path: str) -> None:
        if not self.key(path):
            self.delete_root_dir_contents()
        self._store.delete([self.key(path)])

    def delete_dir_contents(self, path: str, missing_dir_ok: bool = False) -> None:
        self.delete_dir(path)

    def delete_root_dir_contents(self) -> None:
        raise NotImplementedError("This filesystem does not empty a whole bucket. Name a prefix.")

    def copy_file(self, src: str, dest: str) -> None:
        with tempfile.NamedTemporaryFile() as file:
            file.writelines(self._store.chunks(self.key(src)))
            file.flush()
            self._store.upload(self.key(dest), file.name)

    def move(self, src: str, dest: str) -> None:
        if self.key(src) != self.key(dest):
            self.copy_file(src, dest)
            self.delete_file(src)
