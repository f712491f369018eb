"""Submits and cancels the jobs that the pool asks for, and watches the queue.

One command runs at a time, on a thread. All else happens on the driver's loop, in `tend`.
"""

import functools
import math
import re
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from steadytune.backends.slurm.commands import Row, Slurm, SlurmError
from steadytune.backends.slurm.job import ALIVE, ENDED, Job
from steadytune.backends.slurm.job_folder import JobFolder
from steadytune.backends.slurm.pool import SlurmPool
from steadytune.backends.slurm.submission import Kind
from steadytune.errors import TuneError, log

LOOK_S = 30.0  # between two calls of `squeue` while all jobs work
EAGER_LOOK_S = 10.0  # the same while some job is queued, starting or ending
LEAST_LOOK_S = 2.0  # the same after something has happened to a job
_LONGEST_REST_S = 60.0  # after failed commands. Each failure in a row doubles the rest
_CLOSING_S = 60.0  # how long a driver that leaves tries to end its jobs
# A job that ends so, and has never connected, would be followed by one that ends the same way.
_CANNOT_START = ("COMPLETED", "FAILED", "OUT_OF_MEMORY", "TIMEOUT")
# The reasons for waiting that no amount of waiting removes.
_LASTING = re.compile(
    "Partition(Time|Node)Limit|PartitionConfig|BadConstraints|Invalid|PerJob|NeverSatisfied|held",
    re.IGNORECASE,
)


class JobQueue:
    """Keeps the pool's jobs in step with SLURM."""

    def __init__(
        self, pool: SlurmPool, slurm: Slurm, folder: JobFolder, wake: Callable[[], None]
    ) -> None:
        self._pool = pool
        self._slurm = slurm
        self._folder = folder
        self._wake = wake
        self._script = pool.submitter.script(folder.path)
        self._thread = ThreadPoolExecutor(1, "steadytune-slurm")
        # The command under way, with what is to be done with its outcome.
        self._call: tuple[Future[Any], Callable[[Future[Any]], None]] | None = None
        self.looked_at = -math.inf  # when the last `squeue` that answered was called
        self.trouble = ""  # what SLURM said to the last command, if that failed
        self._asked_at = -math.inf  # the same as `looked_at`, whether it answered or not
        self._is_curious = True
        self._is_in_doubt = True  # SLURM may have jobs of this run that the pool lacks
        self._failures = 0  # in a row
        self._submits_from = 0.0
        self._accepted: set[str] = set()  # the kinds of which SLURM has taken a job
        self._warned: set[str] = set()

    def look_soon(self) -> None:
        self._is_curious = True

    def tend(self, now: float) -> None:
        """Take the outcome of the last command, and start the next one that is due."""
        if self._call:
            future, take = self._call
            if not future.done():
                return
            self._call = None
            take(future)
        jobs = self._pool.jobs.values()
        unwanted = [
            job for job in jobs if job.is_retiring and not (job.channel or job.is_cancelled)
        ]
        # One that is ending already may be about to be requeued, and so keep its place.
        unwanted = [job for job in unwanted if not (job.is_terminated or job.is_exiting(now))]
        may_change_queue = now >= self._submits_from and not self._is_in_doubt
        if now - self._asked_at >= self._interval():
            self._asked_at = now
            self._is_curious = False
            self._start(self._slurm.list_jobs, functools.partial(self._looked, now))
        elif unwanted and not self._is_in_doubt:
            cancel = functools.partial(self._slurm.cancel, [job.id for job in unwanted])
            self._start(cancel, functools.partial(self._cancelled, unwanted))
        elif may_change_queue and not self._pool.error and (kind := self._pool.kind_to_submit()):
            arguments = kind.name, kind.options, self._script, self._folder.path
            submit = functools.partial(self._slurm.submit, *arguments)
            self._start(submit, functools.partial(self._submitted, kind))

    def _interval(self) -> float:
        if self._is_curious or self._is_in_doubt:
            return self._rest_s()
        is_steady = all(job.channel for job in self._pool.jobs.values())
        return LOOK_S if is_steady else EAGER_LOOK_S

    def _rest_s(self) -> float:
        return min(LEAST_LOOK_S * 2.0 ** min(self._failures, 10), _LONGEST_REST_S)

    def _start(self, call: Callable[[], Any], take: Callable[[Future[Any]], None]) -> None:
        future = self._thread.submit(call)
        future.add_done_callback(lambda _: self._wake())
        self._call = future, take

    def _submitted(self, kind: Kind, future: Future[str]) -> None:
        try:
            job = future.result()
        except SlurmError as error:
            was_accepted = kind.name in self._accepted
            if error.is_passing or (error.may_be_submit_limit and was_accepted):
                self._bear_with(error)
                self._submits_from = time.monotonic() + self._rest_s()
            else:
                self._pool.error = TuneError(f"SLURM has refused a job: {error}")
            return
        self._accepted.add(kind.name)
        self._failures = 0
        self.trouble = ""
        # Its agent may have connected already.
        self._pool.jobs.setdefault(job, Job(job, kind.name, time.monotonic(), is_adopted=False))
        self._pool.jobs[job].is_adopted = False
        self.look_soon()

    def _cancelled(self, jobs: list[Job], future: Future[None]) -> None:
        try:
            future.result()
        except SlurmError as error:
            self._bear_with(error)
            return
        for job in jobs:
            job.is_cancelled = True
        self.look_soon()

    def _bear_with(self, error: SlurmError) -> None:
        """A command that timed out may have had its effect, so look before the next one."""
        self._is_in_doubt = True
        self._failures += 1
        self.trouble = " ".join(str(error).split())
        self._warn_once(f"Waiting for SLURM, which says: {self.trouble}")

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            log.warning("%s", text)

    def _looked(self, asked_at: float, future: Future[list[Row]]) -> None:
        try:
            rows = {row.id: row for row in future.result()}
        except SlurmError as error:
            if self.looked_at == -math.inf and not error.is_passing:
                self._pool.error = TuneError(f"SLURM cannot list its jobs: {error}")
            else:
                self._bear_with(error)
            return
        self.looked_at = asked_at
        self._is_in_doubt = False
        if not self._pool.kind_to_submit():  # else the trouble may be a limit on submitting
            self._failures = 0
            self.trouble = ""
        jobs = self._pool.jobs
        for row in rows.values():
            if row.id not in jobs and row.state not in ENDED:
                kind = row.name.removeprefix(self._slurm.prefix)
                jobs[row.id] = Job(row.id, kind, -math.inf, is_adopted=True)
                self._accepted.add(kind)
        for job in list(jobs.values()):
            if job.changed_at > asked_at:
                self.look_soon()  # this listing is older than what the driver knows
            else:
                forgotten = Row(job.id, "FORGOTTEN", "", "", math.inf, "0", "", "")
                self._update(job, rows.get(job.id, forgotten))

    def _update(self, job: Job, row: Row) -> None:
        job.row = row
        if row.state in ENDED:
            del self._pool.jobs[job.id]
            has_never_worked = not (job.has_connected or job.is_adopted or job.is_retiring)
            if has_never_worked and row.state in _CANNOT_START:
                self._pool.error = self._cannot_start(job)
        elif row.state == "RUNNING":
            job.node = row.node
            job.ends_at = row.ends_at
        elif row.state not in ALIVE and job.is_terminated:  # SLURM has requeued it
            job.is_terminated = False
            job.is_retiring = False
        if row.state == "PENDING" and _LASTING.search(row.reason):
            self._warn_once(
                f"SLURM holds this run's jobs back for the reason {row.reason}, which waiting will "
                "not remove. Check the partition's limits, and SlurmBackend's settings."
            )

    def _cannot_start(self, job: Job) -> TuneError:
        output = self._folder.log_of(job.id)
        if not output:
            output = f"It printed nothing. Does every node see {self._folder.path}?"
        return TuneError(
            f"SLURM job {job.id} ended as {job.state} before it could take a trial.\n{output}"
        )

    def close(self, cancels: bool) -> None:
        """If it `cancels`, end all the run's jobs, and wait until they have left the queue."""
        self._thread.shutdown()  # a submission that is under way must be known before the listing
        if not cancels:
            return
        deadline = time.monotonic() + _CLOSING_S
        rest_s = 0.25
        left = set(self._pool.jobs)
        cancelled: set[str] = set()
        while time.monotonic() < deadline:
            try:
                left = {row.id for row in self._slurm.list_jobs() if row.state not in ENDED}
                if not left:
                    return
                now = time.monotonic()
                exiting = {job.id for job in self._pool.jobs.values() if job.is_exiting(now)}
                if due := left - cancelled - exiting:
                    self._slurm.cancel(sorted(due))
                    cancelled |= due
            except SlurmError as error:
                if not (self._pool.jobs or self._accepted) or not error.is_passing:
                    break
            time.sleep(rest_s)
            rest_s = min(2 * rest_s, EAGER_LOOK_S)
        if unended := sorted(left - cancelled):
            log.warning(
                "SLURM did not answer, so these jobs were not cancelled. Each ends as soon as it "
                "starts, or with: scancel %s",
                " ".join(unended),
            )
