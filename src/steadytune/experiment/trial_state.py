"""What the state of a run holds of one trial and of its checkpoints.

These objects form no reference cycle, so `gc=False` safely spares the collector from visiting them.
"""

import itertools
from collections import OrderedDict

from msgspec import Struct, field

from steadytune.experiment import records as r
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.steps import Attempt, Step
from steadytune.experiment.values import Json


class CheckpointState(Struct, gc=False):
    """A checkpoint that is kept: it has been staged, and neither released nor lost."""

    key: str  # "<trial folder>/checkpoint_000007"
    trial: str  # the id of the trial that saved it
    number: int  # how many that trial had made before it
    manifest: r.Manifest
    step: Step  # the result that it belongs to
    stored: bool = False
    borrowers: tuple[str, ...] = ()  # the trials that were cloned from it
    latest: dict[str, float] | None = None  # its trial's, at that result

    def number_of(self, metric: str) -> float | None:
        """A metric of its result, or if the run constrains that, its last value until then."""
        value = self.step.number(metric)
        return self.latest.get(metric) if value is None and self.latest else value


class Point(Struct, frozen=True, gc=False):
    """A restore point: a checkpoint, a config and a place in a trial's history to start from."""

    checkpoint: str | None  # its own or a donor's. None stands for the trial's very beginning
    config: Json
    length: int  # this and the next two are the `TrialState`'s values at the time
    last: Step | None
    scored: Step | None = None
    serial: int = 0  # greater for a trial's newer points
    latest: dict[str, float] | None = None


class Clone(Struct, frozen=True):
    """One time that a trial took over another's checkpoint."""

    record: r.Cloned
    length: int  # of the trial's history at the time
    donor_step: Step  # the result that the checkpoint belongs to


class TrialState(Struct, gc=False):
    """All that the records say of one trial, except its earlier results."""

    index: int  # how many trials were created before it
    created: r.Created
    config: Json  # the present one, which a clone changes
    resources: r.Resources
    driver: int  # the number of the last driver that changed its folder
    status: Status = Status.PENDING
    cause: Cause = Cause.NEW
    reason: str = "waiting to start"
    decision: r.Decided | None = None  # made, and not yet in effect
    attempts: int = 0  # the number of its latest attempt, counting from 1
    attempt: Attempt | None = None  # until it has exited
    failures: int = 0
    failure: r.Failure | None = None  # the latest
    length: int = 0  # how many results its history has. A rewind lowers it
    last: Step | None = None
    scored: Step | None = None  # the last result that has the run's metric
    checkpoints_made: int = 0
    checkpoints: dict[str, CheckpointState] = {}  # its own that are kept, oldest first
    # Those of them that are not stored yet. A plain dict is slow to take from at its front.
    staged: OrderedDict[str, None] = field(default_factory=OrderedDict)
    points: dict[str, Point] = {}  # where it could start from, by checkpoint, oldest first
    clones: tuple[Clone, ...] = ()
    latest_stored: str | None = None  # the newest of `checkpoints` that is stored
    stored_point: str | None = None  # the newest of `points` whose checkpoint is stored
    # The last values of the run's objectives and constrained metrics. The dict never changes.
    latest: dict[str, float] | None = None
    has_pause_request: bool = False  # from a user's `pause` until their `resume`, or its end

    @property
    def id(self) -> str:
        return self.created.trial

    def number(self, metric: str) -> float | None:
        """The last value of a metric that the run goes by. Of others, only recent ones are kept."""
        value = self.last.number(metric) if self.last else None
        if value is None and self.latest:
            value = self.latest.get(metric)
        if value is None and self.scored:
            value = self.scored.number(metric)
        return value

    @property
    def restore_point(self) -> Point:
        """Where its next attempt would start: its newest point, or else its beginning."""
        newest = next(reversed(self.points.values()), None)
        return newest or Point(checkpoint=None, config=self.created.config, length=0, last=None)

    def points_made_at(self, last: Step | None) -> list[str]:
        """The keys of its newest points, if made at this result: its own, and that of a clone."""
        newest_first = reversed(self.points)
        return list(itertools.takewhile(lambda key: self.points[key].last is last, newest_first))

    def point_at(self, checkpoint: str) -> Point:
        """A new point for the trial as it is now."""
        return Point(
            checkpoint=checkpoint,
            config=self.config,
            length=self.length,
            last=self.last,
            scored=self.scored,
            serial=self.restore_point.serial + 1,
            latest=self.latest,
        )

    @property
    def latest_checkpoint(self) -> CheckpointState | None:
        return next(reversed(self.checkpoints.values()), None)

    @property
    def is_saved(self) -> bool:
        """Whether it can start again without repeating a step."""
        return self.restore_point.length == self.length

    @property
    def next_status(self) -> Status:
        """Its status once the decision, if there is one, has taken effect."""
        return self.decision.status if self.decision else self.status

    @property
    def next_cause(self) -> Cause:
        return self.decision.cause if self.decision else self.cause

    @property
    def is_parked(self) -> bool:
        """Whether a user's pause has taken effect, so that schedulers must go on without it."""
        return self.has_pause_request and self.next_status is not Status.RUNNING

    @property
    def is_held(self) -> bool:
        """Whether it is paused until its scheduler says otherwise."""
        return self.cause is Cause.HELD and self.decision is None and not self.has_pause_request

    @property
    def is_runnable(self) -> bool:
        """Whether it waits only for a slot."""
        waits = self.status in (Status.PENDING, Status.PAUSED) and not self.has_pause_request
        return waits and self.decision is None and self.cause is not Cause.HELD
