"""A node as the driver sees it: by its courier."""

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

_COURIER_THREADS = 16
_MAX_ODD_FAILURES = 5


class NodeLostError(Exception):
    """The node has gone, and its files with it."""


class Node:
    def __init__(self, node_id: str, is_shared: bool, root: str, settings: tuple[Any, ...]) -> None:
        self.id = node_id
        self.is_shared = is_shared
        self.root = root
        self.users = 0  # attempts on it
        self.is_lost = False  # as a call to its courier has found
        self.courier: Any = None
        self._is_closed = False
        self._used_at = time.monotonic()
        self._calls = 0  # that are waiting for the courier
        self._settings = settings
        self._lock = threading.Lock()

    def send(self, method: str, *arguments: Any) -> Any:
        """Start a call to its courier, which is started too if need be."""
        with self._lock:
            if self._is_closed:  # a new courier would outlive the run
                raise NodeLostError
            self._used_at = time.monotonic()
            if self.courier is None:
                self.courier = (
                    ray.remote(FileActor)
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
                self._calls = self._calls - 1
                self._used_at = time.monotonic()

    def _call(self, method: str, *arguments: Any) -> Any:
        odd_failures = 0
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
                if never_starts(error):
                    raise cannot_start(error) from error
                if isinstance(error, ActorDiedError) or is_about_the_node(error):
                    self.is_lost = True
                    raise NodeLostError from error
                # Such as a full object store. The node's files are still there.
                if (odd_failures := odd_failures + 1) >= _MAX_ODD_FAILURES:
                    raise OSError(f"Ray fails to reach node {self.id[:8]}: {error}") from error
                time.sleep(0.5)

    def dismiss(self, if_idle_s: float) -> None:
        """End its courier, which would keep the autoscaler from removing an idle node."""
        with self._lock:
            if self._calls or self.users or time.monotonic() - self._used_at <= if_idle_s:
                return
            courier = self.courier
            self.courier = None
        if courier:
            ray.kill(courier)

    def close(self) -> None:
        with self._lock:
            courier = self.courier
            self.courier = None
            self._is_closed = True
        if courier:
            ray.kill(courier)
