"""A node as the driver sees it, and the relaying of files when they share no folder."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import ActorUnavailableError, OutOfMemoryError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from steadytune.backends.ray_actors import Courier, write_at
from steadytune.errors import TuneError
from steadytune.storage.manifest import restore_folders, walk
from steadytune.storage.site import FETCHED
from steadytune.worker.messages import Saved

CHUNK_BYTES = 8 * 2**20
_PIECES_AT_ONCE = 256
_COURIER_THREADS = 16


class NodeLostError(Exception):
    """The node has gone, and its files with it."""


class Node:
    def __init__(self, node_id: str, is_shared: bool, root: str, settings: tuple[Any, ...]) -> None:
        self.id, self.is_shared, self.root = node_id, is_shared, root
        self.users = 0  # attempts on it
        self.is_lost = False  # as a call to its courier has found
        self.courier: Any = None
        self._used_at = time.monotonic()
        self._calls = 0  # that are waiting for the courier
        self._settings = settings
        self._lock = threading.Lock()

    def send(self, method: str, *arguments: Any) -> Any:
        """Start a call to its courier, which is started too if need be."""
        with self._lock:
            self._used_at = time.monotonic()
            if self.courier is None:
                self.courier = (
                    ray.remote(Courier)
                    .options(
                        num_cpus=0,
                        max_concurrency=_COURIER_THREADS,
                        max_restarts=-1,  # so that it is lost only with its node
                        scheduling_strategy=NodeAffinitySchedulingStrategy(self.id, soft=False),
                    )
                    .remote(self.root, *self._settings)
                )
            return getattr(self.courier, method).remote(*arguments)

    def call(self, method: str, *arguments: Any) -> Any:
        """Raises what the courier raised, or `NodeLostError`. Not for the driver's loop."""
        with self._lock:
            self._calls += 1
        try:
            return self._call(method, *arguments)
        finally:
            with self._lock:
                self._calls, self._used_at = self._calls - 1, time.monotonic()

    def _call(self, method: str, *arguments: Any) -> Any:
        while True:
            try:
                return ray.get(self.send(method, *arguments))
            except RayTaskError as error:
                if isinstance(error.cause, ImportError):  # which the driver's machine has
                    text = f"Node {self.id[:8]} lacks a package that every node needs."
                    raise TuneError(f"{text} {error.cause}") from None
                raise error.cause from None
            except (ActorUnavailableError, OutOfMemoryError):
                time.sleep(0.5)  # until the courier is back, or Ray knows that the node is dead
            except RayError as error:
                self.is_lost = True
                raise NodeLostError from error

    def dismiss(self, if_idle_s: float | None = None) -> None:
        """End its courier, which would keep the autoscaler from removing an idle node."""
        with self._lock:
            idle_s = 0 if self._calls or self.users else time.monotonic() - self._used_at
            if if_idle_s is not None and idle_s <= if_idle_s:
                return
            courier, self.courier = self.courier, None
        if courier:
            ray.kill(courier)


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
                batch, load = [], 0
    if batch:
        yield batch


class Relay:
    """One attempt's folder on a node, and its twin on the driver's machine. All calls block."""

    def __init__(self, node: Node, local: str, log_files: Iterable[str]) -> None:
        self._node, self._local, self._logs = node, Path(local), set(log_files)
        self._folder = self._local.name
        self.remote = f"{node.root}/{self._folder}"
        self._pulled: dict[str, tuple[int, int]] = {}
        self._previous: list[str] = []
        self._lock = threading.Lock()

    def push_checkpoint(self, source: str, attempt: int) -> str:
        """Send a checkpoint to the node, and return its path there."""
        copy = f"{self._folder}/{FETCHED}{attempt}/{Path(source).name}"
        files, empty = walk(Path(source))
        self._node.call("write", [], [f"{copy}/{name}" for name in ("", *empty)])
        for batch in _batches((name, 0, Path(source, name).stat().st_size) for name in files):
            pieces = []
            for name, offset, size in batch:
                with open(Path(source, name), "rb") as file:
                    file.seek(offset)
                    pieces.append((f"{copy}/{name}", offset, file.read(size)))
            self._node.call("write", pieces, [])
        return f"{self._node.root}/{copy}"

    def pull_checkpoint(self, saved: Saved) -> None:
        """Bring a checkpoint to its place. The node keeps only the latest, for `get_checkpoint`."""
        key = f"{self._folder}/{saved.name}"
        sizes = {name: size for name, (size, _) in self._node.call("versions", key, True).items()}
        sizes.update((name, size) for name, (size, _) in saved.manifest.files.items())
        restore_folders(str(self._local / saved.name), saved.manifest)
        self._pull(((f"{saved.name}/{name}", 0, size) for name, size in sizes.items()), write_at)
        if self._previous:
            self._node.send("delete", self._previous)
        self._previous = [key]

    def pull_files(self, with_artifacts: bool) -> None:
        """Bring over what the logs have gained, and the other files that have changed."""
        with self._lock:
            found = self._node.call("versions", self._folder, with_artifacts)
            changed = {name: now for name, now in found.items() if self._pulled.get(name) != now}
            logs = [
                (name, self._pulled.get(name, (0, 0))[0], size)
                for name, (size, _) in changed.items()
                if name in self._logs
            ]
            self._pull(logs, _append)
            others = [(name, 0, now[0]) for name, now in changed.items() if name not in self._logs]
            self._pull(others, write_at)
            self._pulled.update(changed)

    def _pull(
        self, spans: Iterable[tuple[str, int, int]], write: Callable[[Path, int, bytes], None]
    ) -> None:
        for batch in _batches(spans):
            keys = [(f"{self._folder}/{name}", offset, size) for name, offset, size in batch]
            for (name, offset, _), data in zip(batch, self._node.call("read", keys), strict=True):
                write(self._local / name, offset, data)

    def finish(self, with_artifacts: bool, keeps_checkpoints: bool) -> None:
        self.pull_files(with_artifacts)
        self._node.call("tidy", self._folder, keeps_checkpoints)


def _append(path: Path, offset: int, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "ab") as file:  # after what earlier attempts wrote
        file.write(data)
