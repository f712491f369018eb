"""The relaying of a trial's files between the driver and a node with which it shares no folder."""

import secrets
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from steadytune.backends.ray.file_actor import Version, versions_below, write_at
from steadytune.backends.ray.nodes import Node
from steadytune.storage.exports.trial_files import EXPORTS
from steadytune.storage.manifest import make_executable, restore_folders, verify, walk
from steadytune.storage.stores.folder import Folder
from steadytune.storage.writer.base import FETCHED
from steadytune.worker.messages import Saved

CHUNK_BYTES = 8 * 2**20
_PIECES_AT_ONCE = 256


def _batches(spans: Iterable[tuple[str, int, int]]) -> Iterator[list[tuple[str, int, int]]]:
    """Cut files' spans, as name, start and end, into calls that each carry about one chunk."""
    batch: list[tuple[str, int, int]] = []
    load = 0
    for name, start, end in spans:
        for offset in range(start, end, CHUNK_BYTES) or [start]:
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
        self.remote = f"{node.root}/{self._folder}"
        self._pulled: dict[str, Version] = {}
        self._previous: list[str] = []
        self._lock = threading.Lock()

    def push_checkpoint(self, source: str, attempt: int) -> str:
        """Send a checkpoint to the node, and return its path there."""
        copy = f"{self._folder}/{FETCHED}{attempt}/{Path(source).name}"
        files, empty = walk(Path(source))
        found = {name: Version.of(Path(source, name)) for name in files}
        self._push(Path(source), copy, found, ["", *empty])
        return f"{self._node.root}/{copy}"

    def push_working_files(self) -> None:
        """Send what earlier attempts wrote, or a file that is appended to would start anew."""
        found = versions_below(self._local, is_deep=True)
        names = found.keys() - EXPORTS - self._logs
        chosen = {name: found[name] for name in sorted(names)}
        if chosen:
            with self._lock:
                self._push(self._local, self._folder, chosen, [])
                there = self._node.call("versions", self._folder, True)
                self._pulled.update((name, there[name]) for name in chosen.keys() & there.keys())

    def _push(self, source: Path, key: str, files: dict[str, Version], folders: list[str]) -> None:
        for batch in _batches((name, 0, version.size) for name, version in files.items()):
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
        found = self._node.call("versions", key, True, True)
        restore_folders(str(self._local / saved.name), saved.manifest)
        files = {f"{saved.name}/{name}": version for name, version in found.items()}
        self._pull_whole(files, self._local)
        verify(Folder(self._local), saved.name, saved.manifest)
        if self._previous:
            self._node.send("delete", self._previous)
        self._previous = [key]

    def pull_files(self, with_artifacts: bool) -> None:
        """Bring over what the logs have gained, and the other files that have changed."""
        with self._lock:
            found = self._node.call("versions", self._folder, with_artifacts)
            changed = {name: now for name, now in found.items() if self._pulled.get(name) != now}
            for name in self._logs.intersection(changed):
                start = self._pulled[name].size if name in self._pulled else 0
                self._pull([(name, start, changed[name].size)], _append, self._local)
                self._pulled[name] = changed.pop(name)
            self._replace(changed)
            self._pulled.update(changed)

    def _replace(self, files: dict[str, Version]) -> None:
        """A node that is lost halfway must not leave a part of a file in place of the last one."""
        scratch = self._local / f"{FETCHED}{secrets.token_hex(8)}"
        try:
            self._pull_whole(files, scratch)
            for name in files:
                (self._local / name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / name).replace(self._local / name)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _pull_whole(self, files: dict[str, Version], target: Path) -> None:
        self._pull(((name, 0, version.size) for name, version in files.items()), write_at, target)
        for name, version in files.items():
            if version.is_executable:
                make_executable(target / name)

    def _pull(
        self,
        spans: Iterable[tuple[str, int, int]],
        write: Callable[[Path, int, bytes], None],
        target: Path,
    ) -> None:
        for batch in _batches(spans):
            keys = [(f"{self._folder}/{name}", offset, size) for name, offset, size in batch]
            for (name, offset, _), data in zip(batch, self._node.call("read", keys), strict=True):
                write(target / name, offset, data)

    def finish(self, has_run: bool, keeps_checkpoints: bool) -> None:
        """Unless the trial `has_run`, the node's working files may be copies that are half sent."""
        if has_run:
            self.pull_files(with_artifacts=True)
        self._node.call("tidy", self._folder, keeps_checkpoints)


def _append(path: Path, offset: int, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "ab") as file:  # after what earlier attempts wrote
        file.write(data)
