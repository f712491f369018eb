"""The SLURM jobs that a live run has, in a file that `status` reads.

It is no part of the journal: where a job stands in the queue changes often, and matters only now.
"""

import contextlib
import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import msgspec

from steadytune.errors import StorageError
from steadytune.storage.run import Run

_FILE = "jobs.json"
_LEAST_INTERVAL_S = 1.0


class ListedJob(msgspec.Struct, frozen=True):
    """Where one job stands."""

    id: str
    state: str  # "queued", "starting", "running", "suspended" or "ending"
    node: str
    reason: str  # why it is queued, in SLURM's word


class JobList(msgspec.Struct, frozen=True):
    """A run's jobs, oldest first."""

    jobs: list[ListedJob] = []
    trouble: str = ""  # what SLURM says, while it refuses commands


def read_job_list(run: Run) -> JobList:
    with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(run.store.get(run.key(_FILE)), type=JobList)
    return JobList()


class JobListWriter:
    """Writes the list when it has changed, on a thread. A failed write harms nothing."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._thread = ThreadPoolExecutor(1, "steadytune-jobs")
        self._writing: Future[None] | None = None
        self._written: JobList | None = None
        self._checked_at = -math.inf

    def update(self, make_list: Callable[[], JobList]) -> None:
        now = time.monotonic()
        is_busy = self._writing is not None and not self._writing.done()
        if is_busy or now - self._checked_at < _LEAST_INTERVAL_S:
            return
        self._checked_at = now
        job_list = make_list()
        if job_list != self._written:
            self._written = job_list
            data = msgspec.json.encode(job_list)
            self._writing = self._thread.submit(self._run.store.put, self._run.key(_FILE), data)

    def close(self, removes: bool) -> None:
        """A store that is down must not hold the driver up, so this waits only briefly."""
        last = self._thread.submit(self._run.store.delete, [self._run.key(_FILE)] * removes)
        self._thread.shutdown(wait=False)
        with contextlib.suppress(OSError, StorageError):
            last.result(timeout=5)
