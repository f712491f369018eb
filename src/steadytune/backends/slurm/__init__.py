"""`SlurmBackend` runs trials in SLURM jobs.

    driver --sbatch--> job: agent --starts--> template --forks--> worker, worker, ...
       ^------------------------' one connection, which the agent makes

A place in the queue is scarce, so a job serves attempt after attempt. Its agent runs them as
`LocalBackend` would, and passes their messages on. To the controller, room for a trial is a job
whose agent is connected and idle.

An attempt belongs to one connection. If that breaks, the agent kills the attempt and connects
again, to whichever driver the run then has. That is all there is to adopting a job, and to fencing
one that SLURM has requeued.

    submission.py   from the settings and a trial's request to `sbatch`'s options and the script
    commands.py     calls `sbatch`, `squeue` and `scancel`
    job.py          what the driver knows of one job
    pool.py         which jobs there should be
    queue.py        makes it so, on a thread, and watches the queue
    job_folder.py   the private files through which jobs find their driver
    link.py         what an agent and the driver say to each other
    connections.py  carries those messages, on connections that have proved the secret
    workers.py      the driver's side of the attempts
    time_limits.py  when a job should hand its trial over
    losses.py       why an attempt ended with its job
    agent.py        the program that a job runs
"""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from steadytune.backends.base import Backend, Workers
from steadytune.backends.slurm.submission import Submitter
from steadytune.errors import TuneError, check_number, refuses_unknown_arguments
from steadytune.experiment.records import Resources
from steadytune.worker.setup import WorkerSetup


@refuses_unknown_arguments
@dataclass
class SlurmBackend(Backend):
    """Runs trials in at most `max_jobs` SLURM jobs, each of which holds one trial's resources.

    `time` is each job's limit, as SLURM spells it. `options` are further options of `sbatch`, and
    `setup` is a list of shell lines that each job runs first. A job that has had no trial for
    `idle_timeout_s` seconds ends.

        SlurmBackend("gpu", "4:00:00", options=["--account=lab"], setup=["module load cuda"])
    """

    partition: str | None = None
    time: str | int | None = None
    _: KW_ONLY
    max_jobs: int = 32
    options: Sequence[str] | Mapping[str, Any] | str | None = None
    setup: Sequence[str] | str | None = None
    idle_timeout_s: float = 60

    def __post_init__(self) -> None:
        check_number("max_jobs", self.max_jobs, least=1, most=10_000, whole=True)
        check_number("idle_timeout_s", self.idle_timeout_s, least=0)
        self._submitter()  # which checks the rest

    def _submitter(self) -> Submitter:
        return Submitter(self.partition, self.time, self.options, self.setup)

    def _scratch_folder(self) -> Path:
        """Jobs do not see the driver's temporary folder, but they do see the user's home."""
        shared = os.environ.get("STEADYTUNE_SHARED_DIR") or "~/.cache"
        return Path(shared, f"steadytune-{os.getuid()}").expanduser().absolute()

    def _open(self, setup: WorkerSetup, request: Resources | None) -> Workers:
        from steadytune.backends.slurm.pool import SlurmPool
        from steadytune.backends.slurm.workers import SlurmWorkers

        pool = SlurmPool(self._submitter(), self.max_jobs, self.idle_timeout_s)
        problem = pool.problem(request) if request else None
        if problem:
            raise ValueError(problem)
        for program in ("sbatch", "squeue", "scancel"):
            if not shutil.which(program):
                raise TuneError(
                    f"SlurmBackend needs SLURM's {program}, which is not on PATH. "
                    "Run the search on a login node, or in a job."
                )
        return SlurmWorkers(setup, pool, self._scratch_folder())
