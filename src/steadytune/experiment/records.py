"""The records of the journal: every fact and decision of a run.

These classes are the stored format (docs/format.md). A field may be added with a default; any
other change needs a new format version.
"""

import enum
from collections.abc import Sequence
from typing import Literal, TypeAlias

from msgspec import UNSET, Struct, UnsetType

from steadytune.experiment.values import Encoded, Json

Mode: TypeAlias = Literal["min", "max"]


class Status(enum.StrEnum):
    """Where a trial stands. `transitions` says which status may follow which."""

    PENDING = "PENDING"
    RUNNING = "RUNNING"
    PAUSED = "PAUSED"
    TERMINATED = "TERMINATED"
    ERROR = "ERROR"


class Cause(enum.StrEnum):
    """Why a trial has its status. Code reads this; people read the reason beside it."""

    NEW = "new"
    STARTED = "started"
    COMPLETED = "completed"  # the trainable ended by itself
    LIMIT = "limit"  # a stop rule or a scheduler's max_t, which a resume may raise
    PRUNED = "pruned"  # a scheduler gave up on it
    HELD = "held"  # paused until its scheduler says otherwise
    YIELDED = "yielded"  # paused only until a slot is free
    INTERRUPTED = "interrupted"
    RETRY = "retry"
    MOVED = "moved"  # it starts again with no retry used, as after its node was taken away
    FAILED = "failed"
    REOPENED = "reopened"
    ABANDONED = "abandoned"  # a user stopped it, or told a resume to skip it
    REPLACED = "replaced"  # a new trial restarts its config


class Fault(enum.StrEnum):
    """What kind of thing ended an attempt badly."""

    EXCEPTION = "exception"
    CRASH = "crash"
    STALL = "stall"
    DISK_FULL = "disk_full"
    RESOURCES = "resources"
    MEMORY = "memory"
    NODE_LOST = "node_lost"
    # These are not the trial's own, so they use no retry and are never recorded.
    PREEMPTED = "preempted"
    SIGNALLED = "signalled"  # it ended after a signal from outside
    EXHAUSTED = "exhausted"  # the machine has no processes, threads or open files left


class Value(Struct, frozen=True, omit_defaults=True, gc=False):
    """A part of a record."""


class Failure(Value, frozen=True):
    """What went wrong in an attempt."""

    fault: Fault
    summary: str
    traceback: str = ""
    classes: tuple[str, ...] = ()  # "module:name" of the exception's class and its bases


class Manifest(Value, frozen=True):
    """What a checkpoint holds, against which its files are verified."""

    files: dict[str, tuple[int, str]]  # relative name: size and xxh3_128
    folders: tuple[str, ...] = ()  # those that hold no file
    executables: tuple[str, ...] = ()  # the files that may be run, which a bucket does not note

    @property
    def size(self) -> int:
        return sum(size for size, _ in self.files.values())


class Process(Value, frozen=True):
    """Where a driver or a worker ran."""

    host: str
    pid: int
    ip: str = ""


class Resources(Value, frozen=True):
    """What a trial asks for, in the terms of a placement group."""

    bundles: tuple[dict[str, float], ...] = ({"CPU": 1.0},)
    strategy: str = "PACK"

    @property
    def total(self) -> dict[str, float]:
        total: dict[str, float] = {}
        for bundle in self.bundles:
            for name, amount in bundle.items():
                total[name] = total.get(name, 0) + amount
        return total


class Retention(Value, frozen=True):
    """The settings that decide which checkpoints are kept."""

    num_to_keep: int | None = None  # of each trial
    score: str | None = None  # the metric that ranks a trial's checkpoints. None keeps the newest
    order: Mode = "max"
    keep_best_trials: int | None = None


class Override(Value, frozen=True):
    """A setting that a request has changed. It holds while the script's own value stays."""

    value: int | float | None
    script: int | float | None


class Record(Struct, frozen=True, omit_defaults=True, tag_field="record", tag=str.lower, gc=False):
    """One fact or decision."""


class Opened(Record, frozen=True):
    """A driver took the run. Its settings hold from here on."""

    run_id: str
    driver: Process
    version: str
    trainable: str
    seed: int
    metric: str | None = None
    mode: Mode | None = None
    retention: Retention = Retention()
    planned: int | None = None  # how many trials the run will have, if that is known
    time_budget_s: float | None = None
    searcher: str = ""
    scheduler: str = ""
    definition: str = ""  # the key of the pickled definition
    objectives: dict[str, Mode] = {}  # by metric, if the run has more than one
    repeats: int = 1  # how many trials each config gets
    is_sweep: bool = False  # whether `steadytune run` began it, so that advice fits
    constraints: tuple[str, ...] = ()  # as the user wrote them
    skip_duplicates: bool = False
    overrides: dict[str, Override] = {}  # those of earlier requests that still hold, by name


class Closed(Record, frozen=True):
    """The driver left in order: exports are written and released checkpoints are deleted."""

    reason: str
    complete: bool


class Snapshot(Record, frozen=True):
    """A user's plug-in was pickled at `key`, having been told of `entries` entries."""

    plugin: str
    key: str
    entries: int


class Steered(Record, frozen=True):
    """The answer to a user's request. Its entry's records are the effect.

    It is stored beside those, as `Entry.steered`, where releases that do not know it pass it over.
    """

    request: str  # its id
    verb: str  # empty if the request could not be read
    text: str
    is_applied: bool = True
    trial: str = ""  # the id of the trial that it concerns, or of the first that it adds
    # After a `set`, these three take the place of the same fields of `Opened`.
    overrides: dict[str, Override] = {}
    planned: int | None = None
    time_budget_s: float | None = None


class TrialRecord(Record, frozen=True):
    """A record about one trial."""

    trial: str  # its id


class Created(TrialRecord, frozen=True):
    """A new trial, which is PENDING."""

    name: str
    folder: str
    config: Json
    varied: Encoded = {}  # the searched values, by "a/b" name
    origin: Encoded = {}  # what the searcher needs to remember about this suggestion
    resources: Resources = Resources()
    replaces: str | None = None  # the id of the trial whose config it restarts


class Started(TrialRecord, frozen=True):
    """An attempt begins, and the trial is RUNNING."""

    attempt: int  # counting from 1
    checkpoint: str | None = None  # the key of the one that it starts from
    job: str = ""  # the id of the SLURM job that it runs in
    node: str = ""  # that job's


class Reported(TrialRecord, frozen=True):
    """One result of the running attempt."""

    metrics: Encoded
    iteration: int
    took: float  # seconds for this iteration
    total: float  # seconds for all iterations so far
    done: bool = False  # whether the trial was stopped at this result, or ended with it
    worker: Process | None = None  # with an attempt's first result


class Amended(TrialRecord, frozen=True):
    """A callback changed the trial's last result."""

    metrics: Encoded


class Staged(TrialRecord, frozen=True):
    """A checkpoint of the trial's last result exists, but might not survive its machine."""

    checkpoint: str
    manifest: Manifest


class Stored(TrialRecord, frozen=True):
    """The checkpoint is on the disk or in the bucket."""

    checkpoint: str


class Released(TrialRecord, frozen=True):
    """Nothing needs the checkpoint. It may be deleted once this record is durable."""

    checkpoint: str


class Lost(TrialRecord, frozen=True):
    """The checkpoint was found missing or damaged."""

    checkpoint: str
    reason: str


class Failed(TrialRecord, frozen=True):
    """The trial failed. The `Decided` that follows says whether it is retried."""

    failure: Failure


class Decided(TrialRecord, frozen=True):
    """The trial's next status. It takes effect with `Settled`, unless decided anew before."""

    status: Status
    cause: Cause
    reason: str


class Exited(TrialRecord, frozen=True):
    """The attempt is over, and its worker reads and writes nothing more."""


class Settled(TrialRecord, frozen=True):
    """The attempt has exited and the checkpoints are stored, so the decision takes effect."""


class Rewound(TrialRecord, frozen=True):
    """The trial went back to its restore point, where its history held `length` results."""

    length: int


class Cloned(TrialRecord, frozen=True):
    """The trial's restore point is now another trial's checkpoint, with a new config."""

    donor: str
    checkpoint: str
    config: Json
    changes: Encoded = {}  # "a/b" name: [the donor's value, the new one]


class Resized(TrialRecord, frozen=True):
    """A resume, a clone's new config or a scheduler asks for other resources from now on."""

    resources: Resources
    is_allocated: bool = False  # whether a scheduler asked, so that a resume keeps them


class Noted(TrialRecord, frozen=True):
    """A scheduler did something, about this trial or its group, that no other record shows."""

    topic: str


AnyRecord: TypeAlias = (
    Opened
    | Closed
    | Snapshot
    | Created
    | Started
    | Reported
    | Amended
    | Staged
    | Stored
    | Released
    | Lost
    | Failed
    | Decided
    | Exited
    | Settled
    | Rewound
    | Cloned
    | Resized
    | Noted
)


class Entry(Struct, frozen=True):
    """Records that are stored together or not at all: one line of the journal."""

    time: float  # seconds since the epoch
    elapsed: float  # seconds that the run's drivers have run, all together
    records: list[AnyRecord]
    synced: int = 0  # how many bytes of its segment were on the disk when it was written
    after: int = 0  # the checksum of the entry before it, so that a missing one shows
    steered: Steered | UnsetType = UNSET

    @property
    def all_records(self) -> Sequence[Record]:
        """The records in the order in which they take effect, a request's answer first."""
        return self.records if self.steered is UNSET else [self.steered, *self.records]
