"""Which jobs a run should have, given what its trials want. This does no I/O."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from steadytune.backends.slurm.job import Job
from steadytune.backends.slurm.submission import Kind, Submitter
from steadytune.errors import TuneError
from steadytune.experiment.records import Resources

# Demand dips between one trial's end and the next one's start, which must not cost a queued job.
_SURPLUS_S = 5.0


class SlurmPool:
    """Implements `Pool`. Room for a trial is a free job of its kind, which is then the grant."""

    has_grown = False
    error: TuneError | None = None

    def __init__(self, submitter: Submitter, max_jobs: int, idle_timeout_s: float) -> None:
        self.submitter = submitter
        self.jobs: dict[str, Job] = {}  # by id, oldest first. They are dropped once they have ended
        self.kinds: dict[str, Kind] = {}  # those that a trial has asked for, by name
        self._max_jobs = max_jobs
        self._idle_timeout_s = idle_timeout_s
        self._wanted: Counter[str] = Counter()  # by kind: how many more trials could start now
        self._surplus_since = math.inf

    def kind_for(self, request: Resources) -> Kind:
        kind = self.submitter.kind_for(request)
        return self.kinds.setdefault(kind.name, kind)

    def want(self, request: Resources, count: float, aside: Sequence[Resources] = ()) -> None:
        self._wanted = Counter(self.kind_for(each).name for each in aside)
        if count > 0:
            self._wanted[self.kind_for(request).name] += int(min(count, self._max_jobs))

    def is_out_of_reach(self, request: Resources) -> bool:
        """While there may be more jobs, other trials pass, so that all queue side by side."""
        may_grow = len(self.jobs) < self._max_jobs or any(
            job.is_coming for job in self._of_kind(self.kind_for(request).name)
        )
        return may_grow and not self.has_room(request)

    def problem(self, request: Resources) -> str | None:
        return self.submitter.problem(request)

    def ceiling(self, request: Resources) -> tuple[float, str]:
        return self._max_jobs, "each needs a job. Raise SlurmBackend(max_jobs=)."

    def total(self, name: str) -> float:
        """What the jobs hold that have started."""
        kinds = (self.kinds.get(job.kind) for job in self.jobs.values() if job.channel)
        return sum(kind.request.total.get(name, 0) for kind in kinds if kind)

    def has_room(self, request: Resources) -> bool:
        return bool(self._free(request))

    def take(self, request: Resources) -> Job:
        # The job that worked last, so that any which the run does not need stay idle, and leave.
        job = max(self._free(request), key=lambda job: job.idle_since)
        job.is_taken = True
        return job

    def give_back(self, grant: Job) -> None:
        grant.is_taken = False
        grant.idle_since = time.monotonic()

    def _of_kind(self, kind: str) -> Iterator[Job]:
        return (job for job in self.jobs.values() if job.kind == kind)

    def _free(self, request: Resources) -> list[Job]:
        return [job for job in self._of_kind(self.kind_for(request).name) if job.is_free]

    def _lacking(self) -> Counter[str]:
        """By kind, how many more jobs the waiting trials could use."""
        supply = Counter(job.kind for job in self.jobs.values() if job.is_free or job.is_coming)
        # A job that is about to end needs a successor for its trial.
        handing_over = (job for job in self.jobs.values() if job.is_taken and job.is_retiring)
        return self._wanted + Counter(job.kind for job in handing_over) - supply

    def kind_to_submit(self) -> Kind | None:
        lacking = self._lacking() if len(self.jobs) < self._max_jobs else ()
        return next((self.kinds[name] for name in lacking), None)

    def retire_unneeded(self, unfinished: int, now: float) -> None:
        """Mark the jobs that should end. `unfinished` counts the run's trials, paused ones too."""
        needs_place = len(self.jobs) >= self._max_jobs and bool(self._lacking())
        needs_place &= not any(job.is_retiring for job in self.jobs.values())
        for job in self.jobs.values():
            if self._wanted[job.kind] or not (job.is_free or job.is_coming):
                continue
            is_idle = job.is_free and now - job.idle_since >= self._idle_timeout_s
            if is_idle or needs_place:
                job.is_retiring = True
                needs_place = False
        surplus = self._surplus(unfinished)
        self._surplus_since = min(self._surplus_since, now) if surplus else math.inf
        if now - self._surplus_since >= _SURPLUS_S:
            for job in surplus:
                job.is_retiring = True

    def _surplus(self, unfinished: int) -> list[Job]:
        """The jobs that no trial will need: the last in the queue, and those of other settings."""
        staying = [job for job in self.jobs.values() if not job.is_retiring]
        foreign = [job for job in staying if job.kind not in self.kinds]
        usable = [job for job in staying if job.kind in self.kinds]
        taken = sum(job.is_taken for job in self.jobs.values())
        # A paused trial may go on at any moment, so it keeps a place in the queue.
        needed = min(max(taken + self._wanted.total(), unfinished), self._max_jobs)
        excess = max(len(usable) - needed, 0)
        # Free jobs of other kinds may make up the count, but serve no trial that waits for these.
        awaited = self._wanted - Counter(job.kind for job in usable if job.is_free)
        spare = []
        for job in usable:
            if job.is_coming and awaited[job.kind]:
                awaited[job.kind] -= 1
            elif job.is_coming:
                spare.append(job)
        return foreign + spare[::-1][:excess]
