"""What goes into the controller, besides workers' `AttemptMessage`, and what comes out of it."""

from collections.abc import Callable
from typing import Any, TypeAlias

from msgspec import Struct

from steadytune.config import ResumeConfig
from steadytune.experiment import records as r
from steadytune.experiment.state import CheckpointState, TrialState
from steadytune.experiment.values import Encoded
from steadytune.worker.messages import Answer, AttemptMessage


class Begin(Struct, frozen=True):
    """A driver takes the run. `restarts` are the new trials that `resume` calls for."""

    opened: r.Opened
    resume: ResumeConfig
    request: Callable[[TrialState], r.Resources | None]  # what the script now asks for a trial
    restarts: list[r.Created] = []
    reopen: bool = False  # whether the limits may have been raised


class Tick(Struct, frozen=True):
    pass


class Suggested(Struct, frozen=True):
    created: r.Created | None  # None if the search has no trial for now,
    finished: bool = False  # or none any more
    snapshot: r.Snapshot | None = None


class CheckpointStored(Struct, frozen=True):
    key: str


class CheckpointDamaged(Struct, frozen=True):
    """Found while storing it, or while fetching it for `trial`, whose attempt never began."""

    key: str
    reason: str
    trial: str | None = None


class Discarded(Struct, frozen=True):
    """The local copies of what a `Delete` named are gone."""

    keys: list[str]


class Amend(Struct, frozen=True):
    trial: str
    metrics: Encoded


class Snapshotted(Struct, frozen=True):
    snapshot: r.Snapshot


class Interrupt(Struct, frozen=True):
    """Stop in order. `fit` then raises `error`, if there is one."""

    reason: str
    error: BaseException | None = None
    by_signal: bool = False


class Abort(Struct, frozen=True):
    """The driver is leaving now, and has ended its workers."""

    reason: str


class Close(Struct, frozen=True):
    pass


Event: TypeAlias = (
    AttemptMessage
    | Begin
    | Tick
    | Suggested
    | CheckpointStored
    | CheckpointDamaged
    | Discarded
    | Amend
    | Snapshotted
    | Interrupt
    | Abort
    | Close
)


class Append(Struct, frozen=True):
    """Write an entry. If there is one, it is the first command."""

    entry: r.Entry


class Launch(Struct, frozen=True):
    trial: TrialState
    grant: Any


class Reply(Struct, frozen=True):
    trial: str
    attempt: int
    answer: Answer
    once_durable: bool = False  # not before the journal is


class Kill(Struct, frozen=True):
    trial: str
    attempt: int


class Suggest(Struct, frozen=True):
    index: int


class StoreCheckpoint(Struct, frozen=True):
    checkpoint: CheckpointState
    is_inherited: bool  # from an earlier driver, so it may not have survived


class Delete(Struct, frozen=True):
    """Delete these keys, once the journal is durable."""

    keys: list[str]


class Warn(Struct, frozen=True):
    text: str


Command: TypeAlias = Append | Launch | Reply | Kill | Suggest | StoreCheckpoint | Delete | Warn
