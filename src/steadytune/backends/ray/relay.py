"""Copies a trial's files between the driver and a node that does not see the trial's folder.

To push is to copy to the node, and to pull is to copy from it. The bytes travel in calls to the
node's `FileActor`.
"""

import secrets
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from steadytune.backends.ray.file_actor import Version, versions_below, write_at
from steadytune.backends.ray.nodes import Node
from steadytune.storage.exports.trial_files import EXPORTS
from steadytune.storage.layout import FETCHED
from steadytune.storage.manifest import make_executable, restore_folders, verify, walk
from steadytune.storage.stores.folder import Folder
from steadytune.worker.messages import Saved

CHUNK_BYTES = 8 * 2**20
_PIECES_AT_ONCE = 256

_Span = tuple[str, int, int]  # a file's name, and the start and the end of a part of it
_Piece = tuple[str, int, int]  # a file's name, an offset, and a size of at most one chunk


def _whole(files: dict[str, Version]) -> Iterator[_Span]:
    return ((name, 0, version.size) for name, version in files.items())


def _batches(spans: Iterable[_Span]) -> Iterator[list[_Piece]]:
    """Cut spans into pieces, and group those so that each call carries about one chunk."""
    batch: list[_Piece] = []
    load = 0
    for name, start, end in spans:
        # An empty file gets one empty piece, or it would not be created.
        offsets = range(start, end, CHUNK_BYTES) or [start]
        for offset in offsets:
            size = min(CHUNK_BYTES, end - offset)
            batch.append((name, offset, size))
            load += size
            if load >= CHUNK_BYTES or len(batch) >= _PIECES_AT_ONCE:
                yield batch
                batch = []
                load = 0
    if batch:
        yield batch


class Relay:
    """One attempt's folder on a node, and its twin on the driver's machine. All calls block."""

    def __init__(self, node: Node, local: str, log_files: Iterable[str]) -> None:
        self._node = node
        self._local = Path(local)
        self._logs = set(log_files)
        self._folder = self._local.name
        self.remote = f"{node.root}/{self._folder}"  # the path of the folder on the node
        self._pulled: dict[str, Version] = {}  # the node's files, as the driver last had them
        self._last_checkpoint: str | None = None  # the key of the one that the node still has
        self._lock = threading.Lock()

    def push_checkpoint(self, source: str, attempt: int) -> str:
        """Send a checkpoint to the node, and return its path there."""
        copy = f"{self._folder}/{FETCHED}{attempt}/{Path(source).name}"
        files, empty_folders = walk(Path(source))
        found = {name: Version.of(Path(source, name)) for name in files}
        self._push(Path(source), copy, found, folders=["", *empty_folders])
        return f"{self._node.root}/{copy}"

    def push_working_files(self) -> None:
        """Send what earlier attempts wrote, or a file that is appended to would start anew."""
        found = versions_below(self._local, is_deep=True)
        names = found.keys() - EXPORTS - self._logs
        chosen = {name: found[name] for name in sorted(names)}
        if not chosen:
            return
        with self._lock:
            self._push(self._local, self._folder, chosen, folders=[])
            # Note the copies' versions, so that they are pulled back only if they change.
            on_node = self._versions_on_node(self._folder, is_deep=True)
            for name in chosen.keys() & on_node.keys():
                self._pulled[name] = on_node[name]

    def _versions_on_node(
        self, key: str, is_deep: bool, is_checkpoint: bool = False
    ) -> dict[str, Version]:
        versions: dict[str, Version] = self._node.call("versions", key, is_deep, is_checkpoint)
        return versions

    def _push(self, source: Path, key: str, files: dict[str, Version], folders: list[str]) -> None:
        """Copy `files` from below `source` to below the node's `key`, and make `folders` there."""
        for batch in _batches(_whole(files)):
            pieces = []
            for name, offset, size in batch:
                with open(source / name, "rb") as file:
                    file.seek(offset)
                    pieces.append((f"{key}/{name}", offset, file.read(size)))
            self._node.call("write", pieces)
        programs = [f"{key}/{name}" for name, version in files.items() if version.is_executable]
        if folders or programs:
            self._node.call("complete", [f"{key}/{name}" for name in folders], programs)

    def pull_checkpoint(self, saved: Saved) -> None:
        """Bring a checkpoint to its place. The node keeps only the latest, for `get_checkpoint`."""
        key = f"{self._folder}/{saved.name}"
        found = self._versions_on_node(key, is_deep=True, is_checkpoint=True)
        restore_folders(str(self._local / saved.name), saved.manifest)
        files = {f"{saved.name}/{name}": version for name, version in found.items()}
        self._pull_whole(files, self._local)
        verify(Folder(self._local), saved.name, saved.manifest)
        if self._last_checkpoint:
            self._node.send("delete", [self._last_checkpoint])
        self._last_checkpoint = key

    def pull_files(self, with_artifacts: bool) -> None:
        """Bring over what the logs have gained, and the other files that have changed.

        Files in subfolders come only `with_artifacts`.
        """
        with self._lock:
            found = self._versions_on_node(self._folder, is_deep=with_artifacts)
            changed = {
                name: version
                for name, version in found.items()
                if self._pulled.get(name) != version
            }
            for name in self._logs.intersection(changed):
                start = self._pulled[name].size if name in self._pulled else 0
                self._pull([(name, start, changed[name].size)], _append, self._local)
                self._pulled[name] = changed.pop(name)
            self._replace(changed)
            self._pulled.update(changed)

    def _replace(self, files: dict[str, Version]) -> None:
        """Pull files to a scratch folder, and then move them into place.

        A node that is lost halfway must not leave a part of a file in place of the last whole one.
        """
        scratch = self._local / f"{FETCHED}{secrets.token_hex(8)}"
        try:
            self._pull_whole(files, scratch)
            for name in files:
                (self._local / name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / name).replace(self._local / name)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _pull_whole(self, files: dict[str, Version], target: Path) -> None:
        self._pull(_whole(files), write_at, target)
        for name, version in files.items():
            if version.is_executable:
                make_executable(target / name)

    def _pull(
        self,
        spans: Iterable[_Span],
        write: Callable[[Path, int, bytes], None],
        target: Path,
    ) -> None:
        for batch in _batches(spans):
            keys = [(f"{self._folder}/{name}", offset, size) for name, offset, size in batch]
            chunks = self._node.call("read", keys)
            for (name, offset, _), data in zip(batch, chunks, strict=True):
                write(target / name, offset, data)

    def finish(self, has_run: bool, keeps_checkpoints: bool) -> None:
        """Pull the attempt's last files, and remove them from the node.

        Unless the trial `has_run`, nothing is pulled: the node's files may be half-sent copies.
        """
        if has_run:
            self.pull_files(with_artifacts=True)
        self._node.call("tidy", self._folder, keeps_checkpoints)


def _append(path: Path, offset: int, data: bytes) -> None:
    """Add to a log. `offset` is ignored, as the driver's copy also has earlier attempts' output."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "ab") as file:
        file.write(data)
