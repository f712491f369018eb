"""What a worker and the driver say to each other.

    driver                              worker
    Start          ------------------>
                   <------------------  Began
                   <------------------  Report      \\  any number of times
    Answer         ------------------>              /  (SAVE is followed by Saved and an Answer)
                   <------------------  Returned or Raised, unless it was told to STOP

A `Reserve` comes before each checkpoint is written.
The backend adds `Gone` when the process has exited, or is idle and can be reused.
"""

import enum
from typing import TypeAlias

from msgspec import Struct

from steadytune.experiment.records import Failure, Manifest, Process, Resources
from steadytune.experiment.values import Encoded, Json


class Start(Struct, frozen=True):
    trial: str
    attempt: int
    name: str
    folder: str  # where the worker puts its checkpoints, files and output
    config: Json
    pickles: dict[str, bytes]
    resources: Resources
    next_checkpoint: int
    checkpoint: str | None = None  # a verified local folder to start from, and its result:
    iteration: int = 0
    total: float = 0.0
    metrics: Encoded = {}


class Answer(enum.IntEnum):
    CONTINUE = 0
    SAVE = 1
    STOP = 2
    ROOM = 3


class _Said(Struct, frozen=True, tag=True, array_like=True):
    """A message to the driver. It holds only what the journal could."""


class Began(_Said, frozen=True):
    worker: Process


class Reserve(_Said, frozen=True):
    """Asks for room to stage a checkpoint in. The answer is ROOM, or STOP."""

    name: str
    size: int


class Saved(_Said, frozen=True):
    name: str
    manifest: Manifest


class Report(_Said, frozen=True):
    metrics: Encoded
    iteration: int
    took: float
    total: float
    checkpoint: Saved | None = None
    is_last: bool = False


class Notice(_Said, frozen=True):
    """Something for the user to read, once in a run."""

    text: str


class Returned(_Said, frozen=True):
    pass


class Raised(_Said, frozen=True):
    failure: Failure


class Gone(_Said, frozen=True):
    failure: Failure | None = None  # what to call it, if the attempt had not said that it ended


class Delayed(_Said, frozen=True):
    """From the backend: it has begun, or ended, some work of its own that holds the attempt up."""

    is_delayed: bool


class Draining(_Said, frozen=True):
    """From the backend: the attempt's node is about to go."""


class Signalled(_Said, frozen=True):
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
