"""The worker protocol: what a worker and the driver say to each other.

A worker runs one attempt at a time. After `Start`, the driver speaks only to answer. The worker
blocks after each `Report`, `Reserve` and `Saved` until its `Answer` comes, and after no other
message. The driver never blocks on a worker.

    driver                       worker
    Start            ---------->
                     <----------  Began
                     <----------  Reserve    } before each checkpoint    \\
    ROOM or STOP     ---------->             } is written                 | any number
                     <----------  Report                                  | of times
    CONTINUE or STOP ---------->                                         /
                     <----------  Returned or Raised
                     <----------  Gone

A report. The driver appends the result to the journal, and only then answers. On CONTINUE the
trainable goes on.

A checkpoint. Its files never travel in a message. The worker reserves room, writes the files into
the trial's folder, and describes them in a `Saved`, which goes inside the `Report`. If the driver
needs a checkpoint that a class has not sent, it answers the `Report` with SAVE. The worker then
reserves room, saves, and sends the `Saved` by itself. The answer to that is the report's answer.

A pause. The worker cannot tell a pause from a stop: both are STOP, which unwinds the trainable with
a `SystemExit`. To pause without losing work, the driver first asks a class to SAVE, and lets a
function run on to its next report with a checkpoint. A paused trial goes on as a new attempt, whose
`Start` names the checkpoint.

An end. A trainable that ends by itself is followed by `Returned`, and an error by `Raised`. After
STOP there is no `Returned`. The last message is always `Gone`. The backend sees to that even if the
process crashes. It also adds `Began`, and `Delayed`, `Draining` and `Signalled` of its own.

The transport. A local worker has a socket (see `channel`). On Ray, the driver keeps one numbered
call to the worker's actor open, which takes a `Start` or an `Answer` there and brings the next
messages back. On SLURM, an agent in each job passes a local worker's messages on. Every backend
hands each message to the driver in an `AttemptMessage`.
"""

import enum
from typing import TypeAlias

from msgspec import Struct

from steadytune.experiment.records import Failure, Manifest, Process, Resources
from steadytune.experiment.values import Encoded, Json


class Start(Struct, frozen=True):
    """Tells an idle worker to run one attempt of a trial."""

    trial: str  # the trial's id
    attempt: int  # counted from 1 in each trial
    name: str  # the trial's name, as the user sees it
    folder: str  # where the worker puts its checkpoints, files and output
    config: Json  # encoded as in the journal
    pickles: dict[str, bytes]  # the config's objects that are not JSON, by their keys in `config`
    resources: Resources
    next_checkpoint: int  # the number of the first checkpoint that this attempt saves
    checkpoint: str | None = None  # a verified local folder to start from
    # The counters and metrics of the result that this checkpoint was saved with.
    iteration: int = 0
    total: float = 0.0
    metrics: Encoded = {}
    seed: int = 0
    repeat: int | None = None  # which of its config's repeats the trial is, if the run has any


class Answer(enum.IntEnum):
    """The driver's reply to a `Report`, a `Reserve` or a `Saved`."""

    CONTINUE = 0  # go on training
    SAVE = 1  # save a checkpoint of this step, and send `Saved`
    STOP = 2  # the attempt is over
    ROOM = 3  # the checkpoint may be written


class _ToDriver(Struct, frozen=True, tag=True, array_like=True):
    """A message to the driver. It holds only plain data, so it can be read without pickle."""


class Began(_ToDriver, frozen=True):
    """The worker is alive and has been sent its `Start`, so it is about to load the trainable."""

    worker: Process  # its host, pid and address


class Reserve(_ToDriver, frozen=True):
    """Asks for room to stage a checkpoint in. The answer is ROOM, or STOP."""

    name: str  # of the checkpoint's folder
    size: int  # in bytes. It may be a guess, which a later `Reserve` raises.


class Saved(_ToDriver, frozen=True):
    """A checkpoint has been written whole, though it is not yet synced or uploaded."""

    name: str  # of its folder, inside the trial's
    manifest: Manifest  # its files, with their sizes and hashes


class Report(_ToDriver, frozen=True):
    """The result of one step. The answer is CONTINUE, STOP or, to a class, SAVE."""

    metrics: Encoded
    iteration: int  # how many steps are complete, with those before the attempt's checkpoint
    took: float  # seconds that this step took
    total: float  # seconds that all those steps took
    checkpoint: Saved | None = None  # of the state after this step
    is_last: bool = False  # whether the trainable returned this result, or marked it "done"


class Notice(_ToDriver, frozen=True):
    """A warning for the user. The driver shows equal texts once in a run."""

    text: str  # follows the words "Trial NAME"


class Returned(_ToDriver, frozen=True):
    """The trainable has ended by itself, without an error."""


class Raised(_ToDriver, frozen=True):
    """The trainable has raised an error, or has ended early because of a signal."""

    failure: Failure


class Gone(_ToDriver, frozen=True):
    """The attempt's process has exited, or is idle and can take another attempt."""

    failure: Failure | None = None  # how the process died, in case the attempt had not ended


class Delayed(_ToDriver, frozen=True):
    """From the backend: work of its own, such as a file transfer, holds the attempt up."""

    is_delayed: bool  # True as that work begins, and False when it has ended


class Draining(_ToDriver, frozen=True):
    """From the backend: the cluster is about to take the attempt's node or job away."""

    why: str = "its node is being drained"


class Signalled(_ToDriver, frozen=True):
    """From the backend: the trial has got a signal, and may want to save before it ends."""


Message: TypeAlias = (
    Notice
    | Delayed
    | Draining
    | Signalled
    | Began
    | Reserve
    | Report
    | Saved
    | Returned
    | Raised
    | Gone
)


class AttemptMessage(Struct, frozen=True):
    """A message, and the attempt that it came from."""

    trial: str
    attempt: int
    message: Message
