"""Threads for the driver's slow work. Each kind has its own lane, so none waits for another."""

import enum
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Protocol, TypeAlias

from steadytune.controller.checkpoints import MAX_STORING

# A job runs on a lane. It returns what the driver's loop should do afterwards, if anything.
FollowUp: TypeAlias = Callable[[], None] | None
Job: TypeAlias = Callable[[], FollowUp]


class Lane(enum.Enum):
    """A kind of slow work. The jobs of one lane begin in the order in which they were submitted."""

    JOURNAL = enum.auto()  # syncs the journal
    STORE = enum.auto()  # makes staged checkpoints durable
    FETCH = enum.auto()  # gets an attempt's folder and checkpoint ready
    DELETE = enum.auto()  # deletes from the store
    SWEEP = enum.auto()  # deletes what earlier drivers left in the folders of finished trials
    DISCARD = enum.auto()  # drops local copies of what belongs in a bucket
    UPLOAD = enum.auto()  # copies trials' other files to a bucket
    EXPORT = enum.auto()  # writes result.json and similar files
    SEARCH = enum.auto()  # calls a searcher, and trial_dirname_creator
    MAILBOX = enum.auto()  # looks for users' requests
    SNAPSHOT = enum.auto()  # stores the state of users' callbacks and schedulers


# How many jobs of a lane may run at once. Any other lane runs one at a time.
WIDTHS = {Lane.STORE: MAX_STORING, Lane.FETCH: 16}


class Lanes(Protocol):
    """Runs jobs beside the driver's loop. Only the loop's thread calls these methods."""

    def submit(self, lane: Lane, job: Job) -> None:
        """Queue a job, and return at once."""

    def finished(self) -> Iterator[Callable[[], None]]:
        """Yield the follow-ups of the jobs that have run. If a job raised, this raises that."""

    def is_busy(self, lane: Lane) -> bool:
        """Whether the lane has a job that `finished` has not yet accounted for."""


class ThreadLanes:
    """Runs each lane on threads that start when they are first needed.

    They are daemon threads, unlike an executor's, so that a frozen mount or searcher cannot keep
    the process from exiting. `wake` is called after each job, to end the loop's wait.
    """

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._queues: dict[Lane, queue.SimpleQueue[Job | None]] = {}
        self._thread_counts = dict.fromkeys(Lane, 0)
        self._unfinished = dict.fromkeys(Lane, 0)
        self._done: deque[tuple[Lane, FollowUp | BaseException]] = deque()
        self._is_closed = False

    def submit(self, lane: Lane, job: Job) -> None:
        jobs = self._queues.setdefault(lane, queue.SimpleQueue())
        self._unfinished[lane] += 1
        jobs.put(job)
        if self._thread_counts[lane] < min(self._unfinished[lane], WIDTHS.get(lane, 1)):
            self._thread_counts[lane] += 1
            name = f"steadytune-{lane.name.lower()}"
            threading.Thread(target=self._work, args=(lane, jobs), name=name, daemon=True).start()

    def _work(self, lane: Lane, jobs: "queue.SimpleQueue[Job | None]") -> None:
        while True:
            job = jobs.get()
            if job is None or self._is_closed:
                return
            try:
                self._done.append((lane, job()))
            except BaseException as error:
                self._done.append((lane, error))
            self._wake()

    def finished(self) -> Iterator[Callable[[], None]]:
        while self._done:
            lane, outcome = self._done.popleft()
            self._unfinished[lane] -= 1
            if isinstance(outcome, BaseException):
                raise outcome
            if outcome:
                yield outcome

    def is_busy(self, lane: Lane) -> bool:
        return self._unfinished[lane] > 0

    def close(self) -> None:
        """Drop the jobs that have not begun, and tell each thread to end."""
        self._is_closed = True
        for lane, jobs in self._queues.items():
            for _ in range(self._thread_counts[lane]):
                jobs.put(None)
