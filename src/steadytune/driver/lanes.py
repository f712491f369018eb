"""Threads for the driver's slow work. Each kind has its own lane, so none waits for another."""

import enum
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Protocol, TypeAlias

from steadytune.controller.checkpoints import MAX_STORING

# What the driver's loop should do once the job has run, if anything.
FollowUp: TypeAlias = Callable[[], None] | None
Job: TypeAlias = Callable[[], FollowUp]


class Lane(enum.Enum):
    JOURNAL = enum.auto()
    STORE = enum.auto()
    FETCH = enum.auto()
    DELETE = enum.auto()
    DISCARD = enum.auto()
    MIRROR = enum.auto()
    EXPORT = enum.auto()
    SEARCH = enum.auto()
    SNAPSHOT = enum.auto()


WIDTHS = {Lane.STORE: MAX_STORING, Lane.FETCH: 16}


class Lanes(Protocol):
    def submit(self, lane: Lane, job: Job) -> None: ...

    def finished(self) -> Iterator[Callable[[], None]]:
        """What follows from the jobs that have run. Raises what a job raised."""

    def is_busy(self, lane: Lane) -> bool: ...


class ThreadLanes:
    """Daemon threads, unlike an executor's: a frozen mount or searcher must not block the exit."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._queues: dict[Lane, queue.SimpleQueue[Job | None]] = {}
        self._threads = dict.fromkeys(Lane, 0)
        self._unfinished = dict.fromkeys(Lane, 0)
        self._done: deque[tuple[Lane, FollowUp | BaseException]] = deque()
        self._is_closed = False

    def submit(self, lane: Lane, job: Job) -> None:
        jobs = self._queues.setdefault(lane, queue.SimpleQueue())
        self._unfinished[lane] += 1
        jobs.put(job)
        if self._threads[lane] < min(self._unfinished[lane], WIDTHS.get(lane, 1)):
            self._threads[lane] += 1
            name = f"steadytune-{lane.name.lower()}"
            threading.Thread(target=self._work, args=(lane, jobs), name=name, daemon=True).start()

    def _work(self, lane: Lane, jobs: "queue.SimpleQueue[Job | None]") -> None:
        while (job := jobs.get()) and not self._is_closed:
            try:
                self._done.append((lane, job()))
            except BaseException as error:
                self._done.append((lane, error))
            self._wake()

    def finished(self) -> Iterator[Callable[[], None]]:
        while self._done:
            lane, then = self._done.popleft()
            self._unfinished[lane] -= 1
            if isinstance(then, BaseException):
                raise then
            if then:
                yield then

    def is_busy(self, lane: Lane) -> bool:
        return self._unfinished[lane] > 0

    def close(self) -> None:
        """Drop the jobs that have not begun."""
        self._is_closed = True
        for lane, jobs in self._queues.items():
            for _ in range(self._threads[lane]):
                jobs.put(None)
