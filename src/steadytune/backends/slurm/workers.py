"""The driver's side of the attempts that run in SLURM jobs.

`wait` hears what the agents say, and then tends the jobs.
"""

import contextlib
import os
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from steadytune.backends.base import CLEANUP_S
from steadytune.backends.slurm import link
from steadytune.backends.slurm.commands import Slurm
from steadytune.backends.slurm.connections import Connections
from steadytune.backends.slurm.job import ALIVE, FROZEN, Job
from steadytune.backends.slurm.job_folder import JobFolder
from steadytune.backends.slurm.losses import Loss, may_be_memory
from steadytune.backends.slurm.pool import SlurmPool
from steadytune.backends.slurm.queue import JobQueue
from steadytune.backends.slurm.time_limits import TimeLimits
from steadytune.errors import TuneError
from steadytune.experiment.records import Failure, Fault
from steadytune.experiment.state import RunState
from steadytune.storage.job_list import JobList, JobListWriter, ListedJob
from steadytune.storage.scratch import scratch_stem
from steadytune.storage.writer.base import RunWriter
from steadytune.worker import messages, setup_file
from steadytune.worker.channel import Channel
from steadytune.worker.messages import Answer, AttemptMessage, Start
from steadytune.worker.setup import WorkerSetup
from steadytune.worker.trainable import overrides

GRACE_S = 300.0  # how long a job waits for a driver
_TEND_S = 0.05  # the least time between two rounds of care for all jobs
_INQUEST_S = 15.0  # how long a lost attempt waits for SLURM to say why
_NEW_JOB_S = 10.0  # a job that has waited longer for its first trial has lost some of its time
_COMPLETING_S = 120.0  # a job that SLURM has been ending for so long has lost its node


@dataclass(eq=False)
class _Attempt:
    """An attempt that runs in a job."""

    trial: str
    number: int
    job: Job
    saved_at: float  # when it started, or last saved or could have
    had_new_job: bool
    has_saved: bool = False
    is_over: bool = False  # it has ended or was told to, so the loss of its job would cost nothing
    is_frozen: bool = False
    failure: Failure | None = None  # one that SLURM may have caused, and is yet to be asked about


class SlurmWorkers:
    """Implements `Workers`. `scratch` is a folder that all nodes see, for a run in a bucket."""

    has_queue = True

    def __init__(self, setup: WorkerSetup, pool: SlurmPool, scratch: Path) -> None:
        self.pool = pool
        self._setup = setup
        trainable = setup.trainable
        # Such a class can be asked to save at any result.
        self._can_save = isinstance(trainable, type) and overrides(trainable, "save_checkpoint")
        self._scratch = scratch
        with contextlib.ExitStack() as on_error:
            self._setup_file = on_error.enter_context(tempfile.TemporaryFile())
            setup_file.pack(setup, fork=True, file=self._setup_file)
            on_error.pop_all()
        self._connections = Connections(self._hear, self._on_close)
        self._connected: dict[Channel, Job] = {}  # the jobs that were welcomed
        self._attempts: dict[str, _Attempt] = {}  # by trial
        self._by_job: dict[Job, _Attempt] = {}
        self._losses: list[Loss] = []
        self._time_limits = TimeLimits()
        # The ids and restarts of jobs whose agents have lived on after SLURM gave them up.
        self._disowned: set[tuple[str, int]] = set()
        self._messages: list[AttemptMessage] = []  # for the next `wait` to return
        self._next_tending = 0.0
        self._is_attached = False
        self._is_closed = False

    def attach(self, writer: RunWriter, state: RunState) -> None:
        """Invite the run's jobs. They have its address in their names, which no other run has."""
        run = writer.run
        self._state = state
        if writer.is_remote:
            stem = scratch_stem(run.store.locate(run.key("")))
            self._folder = JobFolder(self._scratch / f"jobs-{stem}")
        else:
            self._folder = JobFolder(Path(run.store.locate(run.key("jobs"))).resolve())
            stem = scratch_stem(str(self._folder.path))
        self._prefix = f"steadytune-{stem}-"
        self._lobby = self._connections.open_lobby()
        self._queue = JobQueue(self.pool, Slurm(self._prefix), self._folder, self.wake)
        self._job_list = JobListWriter(run)
        self._is_attached = True
        self._folder.invite(self._lobby.port, self._lobby.secret, self._setup_file, GRACE_S)
        self._setup_file.close()

    def start(self, start: Start, grant: Job) -> None:
        job = grant
        if job.channel is None:  # it was lost while the trial's checkpoint was fetched
            failure = Failure(Fault.PREEMPTED, f"SLURM job {job.id} ended before the trial began.")
            self._messages.append(
                AttemptMessage(start.trial, start.attempt, messages.Gone(failure))
            )
            return
        now = time.monotonic()
        had_new_job = not (job.attempts or job.is_adopted) and now - job.idle_since < _NEW_JOB_S
        attempt = _Attempt(start.trial, start.attempt, job, now, had_new_job)
        self._time_limits.note_start(start.trial)
        job.attempts += 1
        self._attempts[start.trial] = attempt
        self._by_job[job] = attempt
        self._connections.send(job.channel, start)

    def answer(self, trial: str, attempt: int, answer: Answer) -> None:
        self._tell(link.Reply(trial, attempt, answer), ends_attempt=answer is Answer.STOP)

    def kill(self, trial: str, attempt: int) -> None:
        self._tell(link.Kill(trial, attempt), ends_attempt=True)

    def _tell(self, order: link.Reply | link.Kill, ends_attempt: bool) -> None:
        attempt = self._attempts.get(order.trial)
        if attempt is None or attempt.number != order.attempt or not attempt.job.channel:
            return
        attempt.is_over |= ends_attempt
        self._connections.send(attempt.job.channel, order)
        if isinstance(order, link.Kill) and attempt.job.state in FROZEN:
            attempt.job.is_retiring = True  # its agent cannot act, so SLURM must
            self._connections.hang_up(attempt.job.channel)

    def wait(self, timeout: float) -> list[AttemptMessage]:
        self._connections.wait(0 if self._messages else timeout)
        now = time.monotonic()
        if self._is_attached and not self._is_closed and now >= self._next_tending:
            self._next_tending = now + _TEND_S
            self._tend(now)
        taken = self._messages
        self._messages = []
        return taken

    def wake(self) -> None:
        self._connections.wake()

    def expect_sigterm(self) -> None:
        """Do nothing, since a signal to the driver's job does not reach the trials' jobs."""

    def _hear(self, channel: Channel, message: object) -> None:
        if isinstance(message, link.Hello):
            self._welcome(channel, message)
            return
        job = self._connected.get(channel)
        if job is None:
            return
        attempt = self._by_job.get(job)
        if isinstance(message, link.Leaving):
            job.is_terminated = True
            job.is_retiring = True
            if attempt:
                self._pass_on(attempt, messages.Draining(f"SLURM is ending job {job.id}"))
        elif isinstance(message, link.Unfit):
            where = f"SLURM job {job.id} on {job.node}"
            self.pool.error = TuneError(f"{where} cannot run trials. {message.why}")
            raise EOFError  # which closes the connection
        elif attempt and isinstance(message, AttemptMessage):
            self._hear_worker(attempt, message.message)

    def _welcome(self, channel: Channel, hello: link.Hello) -> None:
        now = time.monotonic()
        kind = hello.name.removeprefix(self._prefix)
        job = self.pool.jobs.get(hello.job) or Job(hello.job, kind, now, is_adopted=True)
        is_stale = hello.restarts < job.restarts or (job.id, hello.restarts) in self._disowned
        if is_stale or job.is_cancelled or self._is_closed:
            self._connections.send(channel, link.Dismiss())
            return
        if job.channel:  # it was requeued, or its network failed, before the driver noticed
            self._connections.hang_up(job.channel)
        self.pool.jobs[job.id] = job
        self._connected[channel] = job
        job.begin(channel, hello.node, hello.restarts, now)
        known = self.pool.kinds.get(job.kind)
        welcome = link.Welcome(
            path=[os.path.abspath(place) for place in sys.path],
            launch_dir=self._setup.launch_dir,
            log_files=self._setup.log_files,
            request=known.request if known else None,
        )
        self._connections.send(channel, welcome)
        self._queue.look_soon()  # for the time that it has left
        self.pool.has_grown = True

    def _hear_worker(self, attempt: _Attempt, message: messages.Message) -> None:
        job = attempt.job
        match message:
            case messages.Report():
                attempt.has_saved |= message.checkpoint is not None
                if message.checkpoint or self._can_save:
                    self._reach_checkpoint(attempt)
            case messages.Saved():
                attempt.has_saved = True
            case messages.Returned():
                attempt.is_over = True
                self._time_limits.note_stretch(time.monotonic() - attempt.saved_at)
            case messages.Raised(failure) if not attempt.is_over:
                if job.is_terminated or may_be_memory(failure):
                    attempt.failure = failure
                    return
                attempt.is_over = True
            case messages.Gone(failure):
                self._end(attempt, failure)
                return
        self._pass_on(attempt, message)

    def _reach_checkpoint(self, attempt: _Attempt) -> None:
        """Have the controller pause the trial at this result, if the next would come too late."""
        now = time.monotonic()
        job = attempt.job
        stretch_s = now - attempt.saved_at
        attempt.saved_at = now
        self._time_limits.note_stretch(stretch_s)
        if not self._time_limits.has_time_for(job, stretch_s, now):
            job.is_retiring = True
            self._pass_on(attempt, messages.Draining(f"SLURM job {job.id} is near its time limit"))

    def _pass_on(self, attempt: _Attempt, message: messages.Message) -> None:
        self._messages.append(AttemptMessage(attempt.trial, attempt.number, message))

    def _end(self, attempt: _Attempt, failure: Failure | None) -> None:
        """Tell the controller that an attempt is gone: now, or once SLURM has said why."""
        job = attempt.job
        now = time.monotonic()
        del self._attempts[attempt.trial]
        del self._by_job[job]
        job.is_retiring |= job.channel is not None and self._time_limits.is_spent(job, now)
        failure = attempt.failure or failure
        is_job_lost = job.is_terminated or job.channel is None
        if attempt.is_over or not (is_job_lost or (failure and may_be_memory(failure))):
            self._pass_on(attempt, messages.Gone(failure))
            return
        loss = Loss(
            trial=attempt.trial,
            attempt=attempt.number,
            job=job,
            at=now,
            stretch_s=now - attempt.saved_at,
            has_saved=attempt.has_saved,
            had_new_job=attempt.had_new_job,
            is_job_lost=is_job_lost,
            failure=failure,
        )
        self._losses.append(loss)
        self._pass_on(attempt, messages.Delayed(True))
        self._queue.look_soon()

    def _on_close(self, channel: Channel) -> None:
        """An attempt ends with its connection, on both sides."""
        job = self._connected.pop(channel, None)
        if job is None:
            return
        job.channel = None
        job.changed_at = time.monotonic()
        self._queue.look_soon()
        if attempt := self._by_job.get(job):
            self._end(attempt, failure=None)

    def _tend(self, now: float) -> None:
        self._queue.tend(now)
        for channel, job in list(self._connected.items()):
            self._tend_job(job, channel, now)
        self._settle_losses(now)
        # This comes after the losses, so that a trial that was cut short gets a job with more time.
        for job in self._connected.values():
            if job.is_free and self._time_limits.is_spent(job, now):
                job.is_retiring = True
        self.pool.retire_unneeded(self._state.unfinished, now)
        self._job_list.update(self._listing)

    def _tend_job(self, job: Job, channel: Channel, now: float) -> None:
        """Act on what SLURM says of a connected job, since a lost node closes no connection."""
        if job.state == "COMPLETING":
            job.completing_since = min(job.completing_since, now)
        if job.state not in ALIVE or now - job.completing_since > _COMPLETING_S:
            self._disowned.add((job.id, job.restarts))
            self._connections.hang_up(channel)
            return
        attempt = self._by_job.get(job)
        if attempt and attempt.is_frozen != (job.state in FROZEN):
            attempt.is_frozen = not attempt.is_frozen
            self._pass_on(attempt, messages.Delayed(attempt.is_frozen))
        if job.is_retiring and not (job.is_taken or job.is_terminated or job.is_dismissed):
            job.is_dismissed = True
            self._connections.send(channel, link.Dismiss())

    def _settle_losses(self, now: float) -> None:
        for loss in list(self._losses):
            job = loss.job
            loss.is_job_lost |= job.channel is None or job.is_terminated
            # SLURM takes a moment to notice that a job has ended, and to say how.
            is_unclear = loss.is_job_lost and job.state in ALIVE
            is_known = self._queue.looked_at > loss.at and not is_unclear
            if not is_known and now - loss.at < _INQUEST_S:
                self._queue.look_soon()
                continue
            self._losses.remove(loss)
            log = self._folder.log_of(job.id)
            failure = loss.explain(log)
            job.has_killed_for_memory |= not loss.is_job_lost
            is_cut_short = loss.is_time_limit(log) and failure.fault is Fault.PREEMPTED
            if is_cut_short and not loss.has_saved:
                self._time_limits.note_cut_short(loss.trial, loss.stretch_s)
            self._messages.append(AttemptMessage(loss.trial, loss.attempt, messages.Gone(failure)))

    def _listing(self) -> JobList:
        jobs = [
            ListedJob(job.id, job.standing, job.node if job.state in ALIVE else "", job.reason)
            for job in self.pool.jobs.values()
        ]
        return JobList(jobs, self._queue.trouble)

    def close(self, allow_cleanup: bool) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        try:
            if self._is_attached:
                self._leave(allow_cleanup)
        finally:
            self._connections.close()
            self._setup_file.close()

    def _leave(self, allow_cleanup: bool) -> None:
        """End the jobs, unless a later driver has taken the run and so adopts them."""
        self._lobby.close()
        owns_jobs = not self._folder.is_taken_over
        if owns_jobs:
            self._folder.withdraw()
        if owns_jobs and allow_cleanup:
            for job in self._connected.values():
                job.is_dismissed = True
            for channel in self._connections.channels:
                self._connections.send(channel, link.Dismiss())
            deadline = time.monotonic() + CLEANUP_S
            while self._connections.channels and time.monotonic() < deadline:
                self.wait(0.1)
        for channel in list(self._connections.channels):
            self._connections.hang_up(channel)
        self._queue.close(cancels=owns_jobs)
        self._job_list.close(removes=owns_jobs)
        if owns_jobs:
            self._folder.tidy()
