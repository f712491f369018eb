"""What the driver knows of one job."""

import math
from dataclasses import dataclass

from steadytune.backends.slurm.commands import Row, seconds_in
from steadytune.controller.pool import Place
from steadytune.worker.channel import Channel

# The states, as `squeue` names them, in which a job's processes exist but do not run.
FROZEN = frozenset({"SUSPENDED", "STOPPED"})
# Those in which it has processes.
ALIVE = FROZEN | {"RUNNING", "COMPLETING", "RESIZING", "SIGNALING"}
# Those that it never leaves.
ENDED = frozenset(
    {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY"}
    | {"PREEMPTED", "REVOKED", "TIMEOUT", "FORGOTTEN"}  # the last is ours: SLURM lists it no more
)
_EXIT_S = 5.0  # how long a dismissed agent that has hung up may take to exit


@dataclass(eq=False)
class Job(Place):
    """A job is also the grant of the attempt that it runs. Times are of `time.monotonic`."""

    id: str
    kind: str  # the name of its `Kind`
    changed_at: float  # when the driver last learnt of it other than from `squeue`
    is_adopted: bool  # whether an earlier driver submitted it
    node: str = ""
    row: Row | None = None  # what `squeue` last said of it
    ends_at: float = math.inf  # when it reaches its time limit
    channel: Channel | None = None  # to its agent
    has_connected: bool = False  # ever
    attempts: int = 0  # how many it has been given since SLURM last started it
    restarts: int = 0  # how often SLURM had requeued it when it last connected
    idle_since: float = 0.0
    completing_since: float = math.inf  # since when SLURM has been ending it
    has_killed_for_memory: bool = False  # whether it has outlived a trial that ran out of memory
    is_taken: bool = False  # whether the controller holds it as a grant
    is_retiring: bool = False  # it gets no further attempt, and ends after this one
    is_terminated: bool = False  # it has got SIGTERM
    is_dismissed: bool = False  # the driver has told its agent to exit
    is_cancelled: bool = False  # the driver has asked SLURM to end it

    def begin(self, channel: Channel, node: str, restarts: int, now: float) -> None:
        """Its agent has connected, so what SLURM said before is out of date."""
        is_restarted = self.has_connected and restarts > self.restarts
        self.restarts = restarts
        self.completing_since = math.inf
        self.channel = channel
        self.node = node
        self.has_connected = True
        self.changed_at = now
        self.idle_since = now
        self.is_retiring = False
        self.is_terminated = False
        self.is_dismissed = False
        if self.row and (is_restarted or self.state not in ALIVE):
            self.row = self.row._replace(state="RUNNING", reason="")
            self.ends_at = now + seconds_in(self.row.limit)
            self.attempts = 0

    def is_exiting(self, now: float) -> bool:
        """Whether it is about to end as COMPLETED, which an `scancel` would spoil."""
        return self.is_dismissed and now - self.changed_at < _EXIT_S

    @property
    def state(self) -> str:
        if self.row:
            return self.row.state
        return "RUNNING" if self.has_connected else "PENDING"

    @property
    def standing(self) -> str:
        """Its state in the words that `status` uses."""
        if self.state in FROZEN:
            return "suspended"
        if self.channel:
            return "running"
        if self.is_retiring or self.state == "COMPLETING":
            return "ending"
        return "starting" if self.state in ("RUNNING", "CONFIGURING") else "queued"

    @property
    def reason(self) -> str:
        """Why it is queued, if SLURM has said."""
        is_known = self.row and self.standing == "queued" and self.row.reason != "None"
        return self.row.reason if self.row and is_known else ""

    @property
    def is_free(self) -> bool:
        is_usable = self.channel is not None and self.state not in FROZEN
        return is_usable and not (self.is_taken or self.is_retiring)

    @property
    def is_coming(self) -> bool:
        """Whether it is queued or starting, and so will bring room."""
        # A job whose node has died can be COMPLETING for hours.
        return self.channel is None and not self.is_retiring and self.state != "COMPLETING"
