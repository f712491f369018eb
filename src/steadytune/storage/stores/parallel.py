"""Making many requests at once."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from steadytune.storage.stores.base import Disk, Store

WIDTH = 8  # how many requests run at once

_In = TypeVar("_In")
_Out = TypeVar("_Out")


def ordered_map(function: Callable[[_In], _Out], items: Sequence[_In]) -> Iterator[_Out]:
    """Like `map`, working a few items ahead.

    Its threads are daemons, unlike an executor's, so a frozen request cannot hold up an exit.
    """
    width = min(WIDTH, len(items))
    if width <= 1:
        yield from map(function, items)
        return
    from concurrent.futures import Future  # here, since a run in a folder does without

    tasks: queue.SimpleQueue[tuple[_In, Future[_Out]] | None] = queue.SimpleQueue()

    def work() -> None:
        while task := tasks.get():  # None ends the thread
            item, future = task
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(item))
                except BaseException as error:
                    future.set_exception(error)

    for _ in range(width):
        threading.Thread(target=work, name="steadytune-request", daemon=True).start()
    ahead: deque[Future[_Out]] = deque()  # handed out, and not yet yielded
    try:
        for item in items:
            ahead.append(Future())
            tasks.put((item, ahead[-1]))
            if len(ahead) >= 2 * width:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        for future in ahead:
            future.cancel()
        for _ in range(width):
            tasks.put(None)


def map_for(store: Store, function: Callable[[_In], _Out], items: Sequence[_In]) -> Iterator[_Out]:
    """Like `map`, and in parallel in a bucket, where each call waits for a request."""
    if isinstance(store, Disk):
        return map(function, items)
    return ordered_map(function, items)


def for_each(function: Callable[[_In], object], items: Sequence[_In]) -> None:
    """Call `function` on each item, a few at once. The first item that fails raises its error."""
    for _ in ordered_map(function, items):
        pass
