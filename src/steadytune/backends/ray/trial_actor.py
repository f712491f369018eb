"""The actor in which a cluster runs a trial."""

import asyncio
import contextlib
import dataclasses
import os
import pickle
import queue
import signal
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import ray

from steadytune.backends.orphans import start_guard
from steadytune.worker.faults.interruptions import handle_stop_signals
from steadytune.worker.messages import Gone, Report, Reserve, Saved
from steadytune.worker.pickling import unpickle_setup
from steadytune.worker.process import prepare
from steadytune.worker.runner import Runner
from steadytune.worker.script import ending
from steadytune.worker.setup import WorkerSetup

_POLL_S = 10.0
_BATCH_S = 0.1  # how long a message that needs no answer waits for one that does


class TrialActor:
    """Runs attempts on a thread. Its own thread carries their messages, one call at a time."""

    def __init__(self, job: list[Any], log_files: tuple[str, str]) -> None:
        """`job` holds a reference to the pickled job: in a list, Ray does not fetch it yet."""
        self._job = job[0]
        self._home = os.getcwd()
        self._fetched: tuple[Any, ...] | None = None  # the job's parts, from which each trial loads
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._runner = Runner(self._load_job, self, log_files, ray.util.get_node_ip_address())
        self._thread = threading.Thread(target=self._work, name="trial", daemon=True)
        self._last: tuple[int, bytes] = 0, b""
        with contextlib.suppress(AttributeError):  # Ray may have wrapped the streams
            prepare()
        start_guard()
        # Ray tells the driver of an exit by SIGTERM. Any other signal would look like a crash.
        on_sigterm = signal.getsignal(signal.SIGTERM)
        if callable(on_sigterm) and threading.current_thread() is threading.main_thread():
            handle_stop_signals(on_sigterm)
        self._thread.start()

    def _load_job(self) -> WorkerSetup:
        if self._fetched is None:
            pickled, buffers, references = ray.get(self._job)
            self._fetched = pickled, buffers, references, pickle.loads(buffers[-1])
        job = unpickle_setup(*self._fetched)
        is_here = os.path.isdir(job.launch_dir)
        return job if is_here else dataclasses.replace(job, launch_dir=self._home)

    def _work(self) -> None:
        # Threads inherit this from their starter, and a script's are no daemons.
        self._thread._daemonic = False  # type: ignore[attr-defined]
        asyncio.set_event_loop(asyncio.new_event_loop())  # which a main thread has by itself
        is_reusable = True
        while is_reusable and (start := self._inbox.get()):
            is_reusable = self._runner.run(start)
            self._outbox.put(Gone())
            self._outbox.put(is_reusable)
        try:
            self._runner.close()
        except Exception:
            sys.excepthook(*sys.exc_info())
        ending.run_exit_handlers(is_last=True)

    def send(self, message: object) -> None:
        self._outbox.put(message)

    def receive(self) -> Any:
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
            if type(item) is Gone:
                return messages, "idle" if self._outbox.get() else "spent"
            messages.append(item)
            if isinstance(item, Report | Reserve | Saved):
                return messages, "asks"

    def leave(self) -> None:
        """Let a class trainable clean up, then exit."""
        self._inbox.put(None)
        self._thread.join()
        ray.actor.exit_actor()
