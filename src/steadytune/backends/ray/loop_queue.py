"""Hands what other threads finish to the driver's loop, so that only the loop changes state."""

import contextlib
import functools
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from steadytune.backends.ray.nodes import NodeLostError
from steadytune.errors import DamagedError


class LoopQueue:
    """Functions that any thread may post, and that the driver's loop calls in `run`."""

    def __init__(self) -> None:
        self._posted: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def post(self, function: Callable[[], None]) -> None:
        self._posted.put(function)

    def when_done(self, reference: Any, then: Callable[[Future[Any]], None]) -> None:
        """Once the Ray call behind `reference` has ended, the loop calls `then` with its future."""

        def post(done: Future[Any]) -> None:
            self._posted.put(functools.partial(then, done))

        reference.future().add_done_callback(post)

    def off_loop(self, work: Callable[[], Any], then: Callable[[Any], None]) -> None:
        """Run `work` on a new thread. The loop then calls `then` with its value.

        If `work` fails to move files, `then` gets that error instead. Any other error is raised
        on the loop.
        """

        def run() -> None:
            try:
                self._posted.put(functools.partial(then, work()))
            except (NodeLostError, OSError, DamagedError) as error:
                self._posted.put(functools.partial(then, error))
            except BaseException as error:
                self._posted.put(functools.partial(_raise, error))

        threading.Thread(target=run, name="steadytune-relay", daemon=True).start()

    def run(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for a function to be posted, then call all that are."""
        with contextlib.suppress(queue.Empty):
            function = self._posted.get(timeout=timeout)
            while True:
                function()
                function = self._posted.get_nowait()

    def wake(self) -> None:
        """End the wait in `run`. This is safe in a signal handler."""
        self._posted.put(_nothing)


def _nothing() -> None:
    pass


def _raise(error: BaseException) -> None:
    raise error
