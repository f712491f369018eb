"""Calls `sbatch`, `squeue` and `scancel`. Each call blocks, so it is made on a thread."""

import os
import re
import subprocess
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

_TIMEOUT_S = 120.0  # sbatch retries by itself for a long time while the controller's queue is full
_FORMAT = "%i|%T|%N|%l|%L|%m|%r|%j"
# What SLURM says when its controller is slow, restarting or full.
_UNREACHABLE = re.compile(
    "unable to contact|timed out|zero bytes|temporarily|standby|queue full|communication|"
    "connection (refused|reset)|transport endpoint",
    re.IGNORECASE,
)
_SUBMIT_LIMIT = re.compile("(Max|Grp)Submit")
_GPU_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
)


class SlurmError(Exception):
    """A command has failed. The text is SLURM's own."""

    @property
    def is_passing(self) -> bool:
        """Whether the same command may well work later."""
        return bool(_UNREACHABLE.search(str(self)) or _SUBMIT_LIMIT.search(str(self)))

    @property
    def may_be_submit_limit(self) -> bool:
        """Some sites give one sentence for every limit of an account, also for lasting ones."""
        return "job submit limit" in str(self)


class Row(NamedTuple):
    """What `squeue` says of one job."""

    id: str
    state: str
    node: str
    limit: str  # of its time, as SLURM spells it
    ends_at: float  # when it reaches that limit if it is running, as a time of `time.monotonic`
    memory: str  # "0" if it has asked for none
    reason: str
    name: str


def seconds_in(duration: str) -> float:
    """The seconds in one of `squeue`'s durations. "UNLIMITED" and "NOT_SET" are infinite."""
    if duration == "INVALID":  # the time that is left once the limit has passed
        return 0.0
    found = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", duration)
    if not found:
        return float("inf")
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _environment() -> dict[str, str]:
    """The driver's variables, which jobs inherit, without those that would mislead SLURM."""
    # These would filter what `squeue` lists, or change what a job is.
    misleading = ["SQUEUE_", "SCANCEL_"]
    misleading += [f"SBATCH_{name}" for name in ("WAIT", "ARRAY_INX", "CLUSTERS", "ERROR")]
    if "SLURM_JOB_ID" in os.environ:  # the driver's own allocation says nothing of a trial's
        misleading += ["SLURM_", "SLURMD_", *_GPU_VARIABLES]
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(tuple(misleading)) or name.startswith("SLURM_CONF")
    }


class Slurm:
    """The commands, for the jobs whose names begin with `prefix`. They raise `SlurmError`."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self._environment = _environment()
        self._folder = os.getcwd()

    def submit(self, kind: str, options: Sequence[str], script: str, logs: Path) -> str:
        """Submit a job, and return its id."""
        if "\\" in str(logs):  # which turns off the %j
            raise SlurmError(f"it cannot write logs in {logs}, which has a backslash. Rename that.")
        pattern = f"{str(logs).replace('%', '%%')}/%j.log"
        own = [f"--job-name={self.prefix}{kind}", f"--output={pattern}", "--open-mode=append"]
        output = self._run("sbatch", "--parsable", *options, *own, text=script)
        # A site's plug-in may print before the id, and a federation adds ";cluster" after it.
        ids: list[str] = re.findall(r"^(\d+)(?:;|$)", output, re.MULTILINE)
        if not ids:
            raise SlurmError(f"sbatch gave no job id: {output.strip()}")
        return ids[-1]

    def list_jobs(self) -> list[Row]:
        """The jobs, with those that ended in the last few minutes. This needs no accounting."""
        own = f"--user={os.getuid()}"
        output = self._run("squeue", own, "--all", "--states=all", "--noheader", "-o", _FORMAT)
        now = time.monotonic()
        rows = []
        for line in output.splitlines():
            fields = line.split("|", _FORMAT.count("|"))
            if len(fields) == len(Row._fields) and fields[-1].startswith(self.prefix):
                job, state, node, limit, left, memory, reason, name = fields
                ends_at = now + seconds_in(left)
                rows.append(Row(job, state, node, limit, ends_at, memory, reason, name))
        return rows

    def cancel(self, jobs: Iterable[str]) -> None:
        self._run("scancel", "--quiet", *jobs)

    def _run(self, *command: str, text: str = "") -> str:
        try:
            done = subprocess.run(
                command,
                input=text,
                capture_output=True,
                encoding="utf-8",
                errors="surrogateescape",
                env=self._environment,
                cwd=self._folder,
                timeout=_TIMEOUT_S,
                start_new_session=True,  # so that Ctrl-C does not leave a submission in doubt
            )
        except subprocess.TimeoutExpired:
            raise SlurmError(f"{command[0]} timed out after {_TIMEOUT_S:g} s") from None
        except OSError as error:
            raise SlurmError(f"{command[0]}: {error.strerror}") from None
        if done.returncode:
            words = done.stderr.strip() or done.stdout.strip()
            raise SlurmError(words[-2000:] or f"{command[0]} exited with status {done.returncode}")
        return done.stdout
