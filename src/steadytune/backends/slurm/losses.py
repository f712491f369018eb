"""Why an attempt has ended that its job, or a SIGKILL, took with it. SLURM is asked first."""

import re
from dataclasses import dataclass

from msgspec import structs

from steadytune.backends.slurm.commands import seconds_in
from steadytune.backends.slurm.job import Job
from steadytune.experiment.records import Failure, Fault

# What SLURM writes to a job's log if it polls the memory, and if it leaves that to a cgroup.
_OVER_MEMORY = re.compile(r"exceeded (job |virtual )?memory limit", re.IGNORECASE)
_KILLED_BY_CGROUP = re.compile(r"oom.kill", re.IGNORECASE)
_TIME_LIMIT = re.compile(r"DUE TO TIME LIMIT \*\*\*$")
_WHOLE_JOB = 0.95  # an attempt that had this share of the limit could not do better in another job


@dataclass
class Loss:
    """An attempt that has ended, and waits for the next listing of the queue to say why."""

    trial: str
    attempt: int
    job: Job
    at: float  # as a time of `time.monotonic`
    stretch_s: float  # how long it had run since its start or its last checkpoint
    has_saved: bool
    had_new_job: bool  # whether it began as its job did, so that it had all the time there is
    is_job_lost: bool  # if not, only the trial's own process was killed
    failure: Failure | None  # what the worker or its agent made of it

    def is_time_limit(self, log: str) -> bool:
        return self.is_job_lost and (self.job.state == "TIMEOUT" or bool(_TIME_LIMIT.search(log)))

    def explain(self, log: str) -> Failure:
        """`log` is the end of the job's log."""
        job = self.job
        name = f"SLURM job {job.id}"
        # A cgroup's kills are told when the job ends, so they may have hit an earlier trial.
        has_cgroup_killed = job.state == "OUT_OF_MEMORY" or _KILLED_BY_CGROUP.search(log)
        is_told_of_memory = _OVER_MEMORY.search(log) or (
            has_cgroup_killed and not job.has_killed_for_memory
        )
        if self.is_time_limit(log):
            return self._at_time_limit(name)
        if self.is_job_lost and is_told_of_memory and job.state != "PENDING":
            summary = f"{name} ran out of memory. {_memory_advice(job)}"
            return Failure(Fault.MEMORY, summary, f"{summary}\n{log}\n")
        if not self.is_job_lost and self.failure:
            summary = f"{self.failure.summary.rstrip('.')}. {_memory_advice(job)}"
            traceback = f"{self.failure.traceback}\n{summary}\n".lstrip()
            fault = Fault.MEMORY if self.failure.fault is Fault.CRASH else self.failure.fault
            return structs.replace(self.failure, fault=fault, summary=summary, traceback=traceback)
        if job.state == "FAILED":
            # The agent has died. If that keeps happening to one trial, the trial is blamed.
            summary = f"{name} died on {job.node}."
            return Failure(Fault.SIGNALLED, summary, f"{summary}\n{log}\n")
        endings = {
            "CANCELLED": "was cancelled",
            "PREEMPTED": "was preempted",
            "PENDING": "was preempted or requeued",
            "NODE_FAIL": f"lost its node, {job.node}",
        }
        return Failure(Fault.PREEMPTED, f"{name} {endings.get(job.state, 'was taken away')}.")

    def _at_time_limit(self, name: str) -> Failure:
        limit = self.job.row.limit if self.job.row else "unknown"
        had_whole_job = self.had_new_job or self.stretch_s >= _WHOLE_JOB * seconds_in(limit)
        if self.has_saved or not had_whole_job:
            return Failure(Fault.PREEMPTED, f"{name} reached its time limit.")
        return Failure(
            Fault.RESOURCES,
            f"The trial reached no checkpoint within the time limit of {name}, {limit}, so another "
            "job would not help. Raise SlurmBackend(time=), or save checkpoints more often.",
        )


def may_be_memory(failure: Failure) -> bool:
    """Whether the failure is one that a limit on memory causes."""
    return "SIGKILL" in failure.summary or failure.summary.startswith("MemoryError")


def _memory_advice(job: Job) -> str:
    memory = job.row.memory if job.row else "0"
    limit = "the partition's default" if memory == "0" else memory
    return (
        f'Its job\'s memory limit is {limit}. Raise it by with_resources(..., {{"memory": bytes}}).'
    )
