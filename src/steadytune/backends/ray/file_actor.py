"""The actor that looks after a run's files on one node.

It is a process apart from the trials' actors, for three reasons. A trial's crash then costs no
staged checkpoint. A trial's resources are free while its last checkpoint uploads. And no trial
forks a process that has used a store's client.

Each driver has its own workspace on the node, and a key is a path below it:

    <scratch folder>/<run>-<node>/<driver's number>-<random>/<trial's folder>/...
"""

import contextlib
import os
import shutil
import stat
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple, Self

from steadytune.experiment.checkpoint_names import CHECKPOINT_NAME
from steadytune.experiment.records import Manifest
from steadytune.storage.download import download
from steadytune.storage.manifest import METADATA, is_portable, make_executable
from steadytune.storage.stores.base import Bucket
from steadytune.storage.stores.folder import Folder
from steadytune.storage.stores.parallel import for_each
from steadytune.storage.stores.retrying import RetryingBucket
from steadytune.storage.writer.file_sync import is_copy


class Version(NamedTuple):
    """Enough about a file to tell that it has changed, and to copy it."""

    size: int
    changed_ns: int
    is_executable: bool

    @classmethod
    def of(cls, path: Path) -> Self:
        found = path.stat()
        return cls(found.st_size, found.st_mtime_ns, bool(found.st_mode & stat.S_IXUSR))


class FileActor:
    """Moves files between a node's workspace and the driver or the bucket.

    Ray restarts this actor if it dies, and the driver then calls again. So each method must be
    safe to repeat. `open_store` is None unless the run is in a bucket.
    """

    def __init__(
        self, root: str, open_store: Callable[[], Bucket] | None, timeout_s: float
    ) -> None:
        self._root = Path(root)
        self._folder = Folder(root)
        self._store = RetryingBucket(open_store(), timeout_s) if open_store else None
        # Remove what earlier drivers left, but for checkpoints that may still await their upload.
        for earlier in self._earlier_roots():
            staged = earlier.glob("*/checkpoint_*") if open_store else ()
            _empty(earlier, but_for={path.relative_to(earlier).as_posix() for path in staged})

    def _earlier_roots(self) -> list[Path]:
        """The workspaces of earlier drivers. A later driver's is in use, and must be left alone."""
        own_number = _driver_number(self._root)
        return [root for root in self._root.parent.glob("*") if _driver_number(root) < own_number]

    def look(self, key: str) -> list[str]:
        """List what this node finds below a key of the bucket, without retrying."""
        assert self._store is not None
        return self._store.bucket.children(key)

    def upload(self, key: str, manifest: Manifest) -> None:
        assert self._store is not None
        upload_checkpoint(self._store, self._root, key, manifest)

    def download(self, key: str, manifest: Manifest, copy: str) -> None:
        """Download the checkpoint at the bucket's `key` to the workspace's key `copy`."""
        assert self._store is not None
        target = self._root / copy
        self._store.retry(download, self._store.bucket, key, manifest, target)

    def versions(self, key: str, is_deep: bool, is_checkpoint: bool = False) -> dict[str, Version]:
        return versions_below(self._root / key, is_deep, is_checkpoint)

    def read(self, pieces: list[tuple[str, int, int]]) -> list[bytes]:
        """For each key, offset and size, those bytes. A file that is gone reads as empty."""
        chunks = []
        for key, offset, size in pieces:
            try:
                with open(self._root / key, "rb") as file:
                    file.seek(offset)
                    chunks.append(file.read(size))
            except FileNotFoundError:
                chunks.append(b"")
        return chunks

    def write(self, pieces: list[tuple[str, int, bytes]]) -> None:
        """For each key, offset and data, write those bytes."""
        for key, offset, data in pieces:
            write_at(self._root / key, offset, data)

    def complete(self, folders: list[str], programs: list[str]) -> None:
        """Add what `write` does not carry: empty folders, and the right to execute files."""
        for key in folders:
            (self._root / key).mkdir(parents=True, exist_ok=True)
        for key in programs:
            make_executable(self._root / key)

    def delete(self, keys: list[str]) -> None:
        self._folder.delete(keys)

    def tidy(self, folder: str, keeps_checkpoints: bool) -> None:
        """Remove what an attempt has left in its folder, if need be but for its checkpoints."""
        names = self._folder.children(folder)
        staged = [name for name in names if keeps_checkpoints and CHECKPOINT_NAME.fullmatch(name)]
        self.delete([f"{folder}/{name}" for name in names if name not in staged])

    def clear(self, staged: Collection[str] = ()) -> None:
        """Remove the run's files, but for the checkpoints that still await their upload."""
        for root in (*self._earlier_roots(), self._root):
            _empty(root, but_for=set(staged))
        with contextlib.suppress(OSError):
            self._root.parent.rmdir()


def _driver_number(root: Path) -> str:
    """The number of a workspace's driver. It is padded with zeros, so it sorts as text."""
    return root.name.partition("-")[0]


def _empty(root: Path, but_for: set[str]) -> None:
    """Remove a driver's folder, or all in it but some checkpoints."""
    if not any((root / key).exists() for key in but_for):
        shutil.rmtree(root, ignore_errors=True)
        return
    keys = {path.relative_to(root).as_posix() for path in root.glob("*/*")}
    with contextlib.suppress(OSError):
        Folder(root).delete(keys - but_for)


def upload_checkpoint(store: RetryingBucket, root: Path, key: str, manifest: Manifest) -> None:
    """Upload the checkpoint at `key` below `root` to the same key of the bucket."""

    def send(name: str) -> None:
        store.upload(f"{key}/{name}", str(root / key / name))

    for_each(send, list(manifest.files))
    if (root / key / METADATA).exists():
        send(METADATA)


def versions_below(root: Path, is_deep: bool, is_checkpoint: bool = False) -> dict[str, Version]:
    """The files of a checkpoint, or those of a trial's folder outside its checkpoints.

    Unless `is_deep`, subfolders are left out.
    """
    found = {}
    for place, folders, files in os.walk(root):
        # `os.walk` descends only into what is left in `folders`.
        if not is_deep:
            folders.clear()
        if Path(place) == root and not is_checkpoint:
            folders[:] = [name for name in folders if not is_copy(name)]
            files[:] = [name for name in files if not is_copy(name)]
        for name in filter(is_portable, files):
            path = Path(place, name)
            with contextlib.suppress(FileNotFoundError):
                if path.is_file():
                    found[path.relative_to(root).as_posix()] = Version.of(path)
    return found


def write_at(path: Path, offset: int, data: bytes) -> None:
    """Write one piece of a file. The piece at offset 0 begins the file anew."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "r+b" if offset else "wb") as file:
        file.seek(offset)
        file.write(data)
