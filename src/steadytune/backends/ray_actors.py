"""What runs on a cluster's nodes: an actor per trial, and a courier per node for its files.

The courier is a process of its own, so that a trial's crash costs no staged checkpoint, a slot is
free while its last checkpoint uploads, and no trial forks a process that has used a store's client.
"""

import contextlib
import dataclasses
import os
import pickle
import queue
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray

from steadytune.backends.pickling import unpickle_job
from steadytune.backends.strays import start_guard
from steadytune.backends.worker_process import prepare
from steadytune.experiment.records import Manifest
from steadytune.storage.download import download
from steadytune.storage.folder import Folder
from steadytune.storage.manifest import CHECKPOINT_NAME, METADATA, is_portable
from steadytune.storage.parallel import for_each
from steadytune.storage.patient import Patient
from steadytune.storage.site import FETCHED
from steadytune.storage.store import Bucket
from steadytune.worker.job import Job
from steadytune.worker.messages import Gone
from steadytune.worker.runner import Runner

_POLL_S = 10.0
_BATCH_S = 0.1  # how long a message that needs no answer waits for one that does
_ASKS = object()


class TrialActor:
    """Runs attempts on a thread. Its own thread carries their messages, one call at a time."""

    def __init__(self, job: list[Any], log_files: tuple[str, str]) -> None:
        """`job` holds a reference to the pickled job: in a list, Ray does not fetch it yet."""
        self._job, self._home = job[0], os.getcwd()
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._runner = Runner(self._load_job, self, log_files, ray.util.get_node_ip_address())
        self._thread = threading.Thread(target=self._work, name="trial", daemon=True)
        self._last: tuple[int, bytes] = 0, b""
        with contextlib.suppress(AttributeError):  # Ray may have wrapped the streams
            prepare()
        start_guard()
        self._thread.start()

    def _load_job(self) -> Job:
        job = unpickle_job(*ray.get(self._job))
        is_here = os.path.isdir(job.launch_dir)
        return job if is_here else dataclasses.replace(job, launch_dir=self._home)

    def _work(self) -> None:
        is_reusable = True
        while is_reusable and (start := self._inbox.get()):
            is_reusable = self._runner.run(start)
            self._outbox.put(Gone())
            self._outbox.put(is_reusable)
        try:
            self._runner.close()
        except Exception:
            sys.excepthook(*sys.exc_info())

    def send(self, message: object) -> None:
        self._outbox.put(message)

    def receive(self) -> Any:
        self._outbox.put(_ASKS)
        return self._inbox.get()

    def describe(self, marker: str | None) -> tuple[str, bool, str]:
        """Its node, whether that can write the folder of the driver's `marker`, and its own."""
        sees = bool(
            marker and os.access(marker, os.F_OK) and os.access(Path(marker).parent, os.W_OK)
        )
        scratch = os.path.join(tempfile.gettempdir(), f"steadytune-{os.getuid()}")
        os.makedirs(scratch, mode=0o700, exist_ok=True)
        return ray.get_runtime_context().get_node_id(), sees, scratch

    def exchange(self, sent: bytes) -> bytes:
        """Deliver a `Start`, an answer or nothing, and return what the worker says next.

        The reply is its messages and then "asks", "runs", "idle" or "spent". A call that is
        repeated under the same number, because its reply was lost, gets that reply again.
        The number is pickled with the message: Ray passes bytes as they are, and a second
        argument would make every report a tenth slower.
        """
        number, message = pickle.loads(sent)
        if number > self._last[0]:
            if message is not None:
                self._inbox.put(message)
            self._last = number, pickle.dumps(self._collect())
        return self._last[1]

    def _collect(self) -> tuple[list[Any], str]:
        messages: list[Any] = []
        while True:
            try:
                item = self._outbox.get(timeout=_BATCH_S if messages else _POLL_S)
            except queue.Empty:
                return messages, "runs"
            if item is _ASKS:
                return messages, "asks"
            if type(item) is Gone:
                return messages, "idle" if self._outbox.get() else "spent"
            messages.append(item)

    def leave(self) -> None:
        """Let a class trainable clean up, then exit."""
        self._inbox.put(None)
        self._thread.join()
        ray.actor.exit_actor()


class Courier:
    """Moves files between a node's workspace and the driver or the bucket. Any call may repeat."""

    def __init__(
        self, root: str, open_store: Callable[[], Bucket] | None, timeout_s: float
    ) -> None:
        self._root, self._folder = Path(root), Folder(root)
        self._store = open_store and Patient(open_store(), timeout_s)
        # What earlier drivers of this run left goes. One that has taken over keeps its own.
        for other in self._root.parent.glob("*"):
            if other.name.partition("-")[0] < self._root.name.partition("-")[0]:
                shutil.rmtree(other, ignore_errors=True)

    def upload(self, key: str, manifest: Manifest) -> None:
        store = self._store
        assert store is not None

        def send(name: str) -> None:
            store.upload(f"{key}/{name}", self._folder.locate(f"{key}/{name}"))

        for_each(send, list(manifest.files))
        if (self._root / key / METADATA).exists():
            send(METADATA)

    def download(self, key: str, manifest: Manifest, copy: str) -> None:
        assert self._store is not None
        self._store.retry(download, self._store.bucket, key, manifest, self._root / copy)

    def versions(self, key: str, is_deep: bool) -> dict[str, tuple[int, int]]:
        """The size and time of the files below a key, but for those of checkpoints within it."""
        found = {}
        for place, folders, files in os.walk(self._root / key):
            is_top = Path(place) == self._root / key
            folders[:] = [name for name in folders if is_deep and not (is_top and _is_copy(name))]
            for path in (Path(place, name) for name in files if is_portable(name)):
                with contextlib.suppress(FileNotFoundError):
                    if path.is_file():
                        name = path.relative_to(self._root / key).as_posix()
                        found[name] = path.stat().st_size, path.stat().st_mtime_ns
        return found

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

    def write(self, pieces: list[tuple[str, int, bytes]], folders: list[str]) -> None:
        for folder in folders:
            (self._root / folder).mkdir(parents=True, exist_ok=True)
        for key, offset, data in pieces:
            write_at(self._root / key, offset, data)

    def delete(self, keys: list[str]) -> None:
        self._folder.delete(keys)

    def tidy(self, folder: str, keeps_checkpoints: bool) -> None:
        """Remove what an attempt has left in its folder."""
        names = self._folder.children(folder)
        staged = [name for name in names if keeps_checkpoints and CHECKPOINT_NAME.fullmatch(name)]
        self.delete([f"{folder}/{name}" for name in names if name not in staged])

    def clear(self) -> None:
        shutil.rmtree(self._root, ignore_errors=True)
        with contextlib.suppress(OSError):
            self._root.parent.rmdir()


def _is_copy(name: str) -> bool:
    return bool(CHECKPOINT_NAME.fullmatch(name)) or name.startswith(FETCHED)


def write_at(path: Path, offset: int, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "r+b" if offset else "wb") as file:
        file.seek(offset)
        file.write(data)
