"""What a job's agent and the driver say to each other.

Each driver draws a secret, which only the user's processes can read (see `job_folder`). The agent
calls the driver, and both prove that secret as `backends.handshake` describes.

The agent says `Hello`, and gets `Welcome` or `Dismiss`. The driver then sends `Start`, `Reply`,
`Kill` and `Dismiss`. The agent sends each `AttemptMessage` of its worker, `Leaving` and `Unfit`.
"""

from typing import NamedTuple

from steadytune.experiment.records import Resources
from steadytune.worker.messages import Answer


class Hello(NamedTuple):
    """The agent's first message."""

    job: str  # its id
    name: str  # the job's name, which tells its kind
    node: str
    restarts: int  # how often SLURM has requeued the job


class Welcome(NamedTuple):
    """How to start workers for this driver."""

    path: list[str]  # its `sys.path`
    launch_dir: str
    log_files: tuple[str, str]
    request: Resources | None  # of the job's trials, if that is known yet


class Reply(NamedTuple):
    """An answer for the worker."""

    trial: str
    attempt: int
    answer: Answer


class Kill(NamedTuple):
    """End this attempt's processes."""

    trial: str
    attempt: int


class Dismiss:
    """The job is needed no more. Its agent lets a reused worker clean up, and exits."""


class Leaving:
    """SLURM has sent SIGTERM, so the job has only moments left."""


class Unfit(NamedTuple):
    """The job cannot start workers, and nor could another. The driver hangs up, and stops."""

    why: str
