"""The actor in which a cluster runs a trial.

An actor cannot call the driver, so the driver keeps asking. Each call to `exchange` brings at most
one message for the worker, and returns what the worker says next.
"""

import asyncio
import contextlib
import dataclasses
import os
import pickle
import queue
import signal
import sys
import threading
from pathlib import Path
from typing import Any

import ray

from steadytune.backends.orphans import start_guard
from steadytune.backends.ray import direct_line
from steadytune.storage.scratch import scratch_folder
from steadytune.worker.faults.interruptions import handle_stop_signals
from steadytune.worker.messages import Began, Gone, Report, Reserve, Saved
from steadytune.worker.pickling import unpickle_setup
from steadytune.worker.process import prepare
from steadytune.worker.runner import Runner
from steadytune.worker.script import ending
from steadytune.worker.setup import WorkerSetup

_POLL_S = 10.0  # how long a call waits for a message before it returns without one
_BATCH_S = 0.1  # how long a message that needs no answer waits for one that does

# Each reply of `exchange` ends with one of these, which tells the driver what to do next.
ASKS = "asks"  # the worker waits for an answer to its last message
RUNS = "runs"  # the worker goes on by itself, so the driver should call again
IDLE = "idle"  # the attempt is over, and the actor can run another
SPENT = "spent"  # the attempt is over, and the actor can run no other


class TrialActor:
    """Runs attempts on a second thread, while its own thread serves the driver's calls.

    Two queues join the threads. The `Runner` uses them through `send` and `receive`.
    """

    def __init__(self, setup_in_list: list[Any], log_files: tuple[str, str]) -> None:
        """The list holds a reference to the pickled setup. Ray would fetch a bare one at once."""
        [self._setup_reference] = setup_in_list
        self._home = os.getcwd()
        self._setup_parts: tuple[Any, ...] | None = None  # the arguments of `unpickle_setup`
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._runner = Runner(self._load_setup, self, log_files, ray.util.get_node_ip_address())
        self._thread = threading.Thread(target=self._run_attempts, name="trial", daemon=True)
        self._last_call = 0  # its number
        self._last_reply = b""
        self._exchanging = threading.Lock()  # a call on a direct line may be repeated through Ray
        with contextlib.suppress(AttributeError):  # Ray may have wrapped the streams
            prepare()
        start_guard()
        # Ray tells the driver of an exit by SIGTERM. Any other signal would look like a crash.
        on_sigterm = signal.getsignal(signal.SIGTERM)
        if callable(on_sigterm) and threading.current_thread() is threading.main_thread():
            handle_stop_signals(on_sigterm)
        self._thread.start()

    def _load_setup(self) -> WorkerSetup:
        """A new copy of the setup, whose parts are fetched from the object store only once."""
        if self._setup_parts is None:
            pickled, buffers, references = ray.get(self._setup_reference)
            script_state = pickle.loads(buffers[-1])
            self._setup_parts = pickled, buffers, references, script_state
        setup = unpickle_setup(*self._setup_parts)
        if os.path.isdir(setup.launch_dir):
            return setup
        return dataclasses.replace(setup, launch_dir=self._home)

    def _run_attempts(self) -> None:
        """The trial's thread, which must look to a trainable like a script's main thread."""
        # New threads inherit this flag, and those that a script starts are not daemons.
        self._thread._daemonic = False  # type: ignore[attr-defined]
        asyncio.set_event_loop(asyncio.new_event_loop())  # only a main thread gets one by itself
        is_reusable = True
        while is_reusable:
            start = self._inbox.get()
            if not start:  # `leave` was called
                break
            self.send(Began(self._runner.process))
            is_reusable = self._runner.run(start)
            self._outbox.put(Gone())
            self._outbox.put(is_reusable)  # `_collect` takes this together with the `Gone`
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
        """Return this node's id, whether it shares the run's folder, and its scratch folder.

        `marker` is a file that the driver wrote in the run's folder, or None for a bucket.
        """
        is_shared = False
        if marker:
            is_shared = os.access(marker, os.F_OK) and os.access(Path(marker).parent, os.W_OK)
        scratch = str(scratch_folder())
        os.makedirs(scratch, mode=0o700, exist_ok=True)
        return ray.get_runtime_context().get_node_id(), is_shared, scratch

    def exchange(self, sent: bytes) -> bytes:
        """Deliver a `Start`, an answer or nothing, and return what the worker says next.

        The reply is the worker's messages, and one of `ASKS`, `RUNS`, `IDLE` and `SPENT`.

        Calls are numbered. One that is repeated, because its reply was lost, gets that reply
        again. The number is pickled with the message: Ray passes bytes as they are, and a second
        argument would make every report a tenth slower.
        """
        number, message = pickle.loads(sent)
        with self._exchanging:
            if number > self._last_call:
                if message is not None:
                    self._inbox.put(message)
                self._last_reply = pickle.dumps(self._collect())
                self._last_call = number
            return self._last_reply

    def offer_line(self) -> tuple[str, int, bytes]:
        """Take calls of `exchange` on a socket too. Returns its address and its secret."""
        return direct_line.offer(self._runner.process.ip, self.exchange)

    def _collect(self) -> tuple[list[Any], str]:
        """Gather messages until one needs an answer, the attempt is over, or no more come."""
        messages: list[Any] = []
        while True:
            try:
                message = self._outbox.get(timeout=_BATCH_S if messages else _POLL_S)
            except queue.Empty:
                return messages, RUNS
            if type(message) is Gone:  # the driver makes its own, once the files have come over
                is_reusable = self._outbox.get()
                return messages, IDLE if is_reusable else SPENT
            messages.append(message)
            if isinstance(message, Report | Reserve | Saved):
                return messages, ASKS

    def leave(self) -> None:
        """Let a class trainable clean up, then exit."""
        self._inbox.put(None)
        self._thread.join()
        ray.actor.exit_actor()
