"""The driver's handle on a node, through which it calls the node's `FileActor`."""

import threading
import time
from typing import Any

import ray
from ray.exceptions import (
    ActorDiedError,
    ActorUnavailableError,
    OutOfMemoryError,
    RayError,
    RayTaskError,
)
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from steadytune.backends.ray.failures import cannot_start, is_about_the_node, never_starts
from steadytune.backends.ray.file_actor import FileActor
from steadytune.errors import TuneError

_FILE_ACTOR_THREADS = 16
_MAX_ODD_FAILURES = 5  # of one call, by errors that do not say whether the node is alive
RETRY_S = 0.5  # the pause before a call to an actor is made again


class NodeLostError(Exception):
    """The node has gone, and its files with it."""


class Node:
    """One node of the cluster. Any thread may call its methods.

    Its file actor is started by the first call, and again by the first after a `dismiss`.
    `settings` are the arguments of `FileActor` that follow its root.
    """

    def __init__(self, node_id: str, is_shared: bool, root: str, settings: tuple[Any, ...]) -> None:
        self.id = node_id
        self.is_shared = is_shared  # whether it sees the run's folder, and so needs no file actor
        self.root = root  # this driver's workspace on it
        self.attempts = 0  # how many are running on it
        self.is_lost = False  # whether a call has found it gone
        self.file_actor: Any = None
        self._is_closed = False
        self._used_at = time.monotonic()
        self._calls = 0  # how many are waiting for the file actor
        self._settings = settings
        self._lock = threading.Lock()

    def send(self, method: str, *arguments: Any) -> Any:
        """Start a call to a method of the file actor, and return Ray's reference to its result."""
        with self._lock:
            if self._is_closed:  # a new file actor would outlive the run
                raise NodeLostError
            self._used_at = time.monotonic()
            if self.file_actor is None:
                self.file_actor = self._start_file_actor()
            return getattr(self.file_actor, method).remote(*arguments)

    def _start_file_actor(self) -> Any:
        actor_class = ray.remote(FileActor).options(
            num_cpus=0,
            max_concurrency=_FILE_ACTOR_THREADS,
            max_restarts=-1,  # without limit, so that it is lost only with its node
            scheduling_strategy=NodeAffinitySchedulingStrategy(self.id, soft=False),
        )
        return actor_class.remote(self.root, *self._settings)

    def call(self, method: str, *arguments: Any) -> Any:
        """Call a method of the file actor, and wait. The driver's loop must not use this.

        Raises what the method raised, or `NodeLostError`.
        """
        with self._lock:
            self._calls += 1
        try:
            return self._call_with_retries(method, *arguments)
        finally:
            with self._lock:
                self._calls -= 1
                self._used_at = time.monotonic()

    def _call_with_retries(self, method: str, *arguments: Any) -> Any:
        """Repeat a call until it is answered, or until Ray's error shows that it never will be."""
        odd_failures = 0
        while True:
            try:
                return ray.get(self.send(method, *arguments))
            except RayTaskError as error:
                if isinstance(error.cause, ImportError):
                    text = f"Node {self.id[:8]} lacks a package that every node needs."
                    raise TuneError(f"{text} {error.cause}") from None
                raise error.cause from None
            except (ActorUnavailableError, OutOfMemoryError):
                time.sleep(RETRY_S)  # until the actor is back, or Ray knows that the node is dead
            except RayError as error:
                if never_starts(error):
                    raise cannot_start(error) from error
                if isinstance(error, ActorDiedError) or is_about_the_node(error):
                    self.is_lost = True
                    raise NodeLostError from error
                # After another error, such as a full object store, the files are still there.
                odd_failures += 1
                if odd_failures >= _MAX_ODD_FAILURES:
                    raise OSError(f"Ray fails to reach node {self.id[:8]}: {error}") from error
                time.sleep(RETRY_S)

    def dismiss(self, if_idle_s: float) -> None:
        """End the file actor if it is idle, or the autoscaler could never remove the node."""
        with self._lock:
            idle_s = time.monotonic() - self._used_at
            if self._calls or self.attempts or idle_s <= if_idle_s:
                return
            file_actor = self.file_actor
            self.file_actor = None
        if file_actor:
            ray.kill(file_actor)

    def close(self) -> None:
        """End the file actor for good."""
        with self._lock:
            file_actor = self.file_actor
            self.file_actor = None
            self._is_closed = True
        if file_actor:
            ray.kill(file_actor)
