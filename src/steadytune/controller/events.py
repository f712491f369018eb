"""The events that go into the controller, and the commands that come out of it.

What workers say is an event too: `AttemptMessage`, in `steadytune.worker.messages`.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from msgspec import Struct

from steadytune.config import ResumeConfig
from steadytune.experiment import records as r
from steadytune.experiment.requests import Request, Unreadable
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
    # Whether requests have waited for this driver. Nothing then starts or ends before `Proceed`.
    has_requests: bool = False


class Proceed(Struct, frozen=True):
    """The requests that waited for this driver are answered."""


class Requested(Struct, frozen=True):
    """A user's request has come."""

    id: str
    request: Request | Unreadable


class Prepared(Struct, frozen=True):
    """The answer to `Prepare`."""

    steered: r.Steered
    created: list[r.Created] = []  # the trials of an `add`
    max_concurrent: int | None = None  # the limit after a `set`


class Tick(Struct, frozen=True):
    """Time has passed, or the pool has grown."""


class Suggested(Struct, frozen=True):
    """The search's answer to `Suggest`."""

    created: r.Created | None  # None if the search has no trial to give
    finished: bool = False  # whether it will never have another
    snapshot: r.Snapshot | None = None  # the searcher's state, to be recorded with the trial


class CheckpointStored(Struct, frozen=True):
    """A `StoreCheckpoint` has succeeded."""

    key: str


class CheckpointDamaged(Struct, frozen=True):
    """A checkpoint's files are missing or wrong.

    That was found while storing it, or while fetching it for `trial`, whose worker never started.
    """

    key: str
    reason: str
    trial: str | None = None


class Discarded(Struct, frozen=True):
    """The local copies of what a `Delete` named are gone."""

    keys: list[str]


class Amend(Struct, frozen=True):
    """A callback has changed the metrics of a trial's last result."""

    trial: str
    metrics: Encoded


class Snapshotted(Struct, frozen=True):
    """The state of a user's scheduler, searcher or callback has been pickled."""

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
    """The driver has finished its work, and is leaving in order."""


Event: TypeAlias = (
    AttemptMessage
    | Begin
    | Proceed
    | Requested
    | Prepared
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
    """Start a worker on the trial's new attempt."""

    trial: TrialState
    grant: Any  # the room that `Pool.take` reserved for it


class Reply(Struct, frozen=True):
    """Answer a worker that is waiting."""

    trial: str
    attempt: int
    answer: Answer
    once_durable: bool = False  # whether the journal must be synced first


class Kill(Struct, frozen=True):
    """End an attempt's worker by force. The attempt is over once its `Gone` message arrives."""

    trial: str
    attempt: int


class Suggest(Struct, frozen=True):
    """Ask the search for a new trial. The answer is `Suggested`."""

    index: int  # how many trials the run has so far


class Prepare(Struct, frozen=True):
    """Put an `add` or a `set` to the search, in place of a `Suggest`. The answer is `Prepared`."""

    requested: Requested
    index: int  # how many trials the run has so far


class StoreCheckpoint(Struct, frozen=True):
    """Make a staged checkpoint durable. The answer is `CheckpointStored` or `CheckpointDamaged`."""

    checkpoint: CheckpointState
    is_inherited: bool  # whether an earlier driver staged it, so that it may not have survived


class Delete(Struct, frozen=True):
    """Delete these keys, once the journal is durable."""

    keys: list[str]


class Warn(Struct, frozen=True):
    """Show the user a warning."""

    text: str


Command: TypeAlias = (
    Append | Launch | Reply | Kill | Suggest | Prepare | StoreCheckpoint | Delete | Warn
)
