"""The state of a run, which is a fold over its records.

Only records change it, for a live driver and for a reader alike. `RunState.apply` takes one record
and `fold` takes a journal's entries. Both call the method that `_APPLY` has for the record's type.

The state holds a summary of each trial and the checkpoints that are kept, not every result.
Users' pickles of results hold these objects, and some look for all of their classes in this module.
"""

import bisect
from collections.abc import Callable, Iterable, Iterator, Reversible, Sequence
from typing import Any, Protocol, TypeAlias

from msgspec import Struct, field, structs

from steadytune.errors import DamagedError
from steadytune.experiment import records as r
from steadytune.experiment import transitions
from steadytune.experiment.goal import (
    Constraints,
    as_losses,
    dominates,
    parse_constraints,
    undominated,
)
from steadytune.experiment.ladder import Ladder, Rung, remove_sorted
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.steps import Attempt, Rank, Step, is_finite, rank
from steadytune.experiment.trial_state import CheckpointState as CheckpointState
from steadytune.experiment.trial_state import Clone as Clone
from steadytune.experiment.trial_state import Point as Point
from steadytune.experiment.trial_state import TrialState as TrialState


class RunState(Struct):
    """All that the records say of a run. It starts empty, before any driver has opened it."""

    # The latest driver's record, with the settings that hold now.
    opened: r.Opened = r.Opened(
        run_id="", driver=r.Process("", 0), version="", trainable="", seed=0
    )
    closed: r.Closed | None = None  # None unless the latest driver has left in order
    drivers: int = 0  # how many have opened the run, which is also the latest one's number
    tidy: int = 0  # the number of the last driver that closed
    entries: int = 0  # how many have been applied
    time: float = 0.0  # this and `elapsed` are those of the latest entry
    elapsed: float = 0.0
    trials: dict[str, TrialState] = {}
    # How many trials have each status, without those that a restart replaced.
    counts: dict[Status, int] = field(default_factory=lambda: dict.fromkeys(Status, 0))
    running: dict[str, TrialState] = {}  # those with an attempt
    checkpoints: dict[str, CheckpointState] = {}
    staged: dict[str, CheckpointState] = {}  # those that are not stored yet
    best: CheckpointState | None = None  # by the run's metric
    best_stored: CheckpointState | None = None
    # The `standing` of each TERMINATED trial, worst first. It is kept only for `keep_best_trials`.
    ranking: list[tuple[Rank, int, str]] = []
    snapshots: dict[str, r.Snapshot] = {}  # the latest of each plug-in
    unswept: set[str] = set()  # trials that gave up checkpoints after the last driver closed
    ladder: Ladder = field(default_factory=Ladder)  # the checkpoints with the run's metric
    ladders: dict[str, Ladder] = {}  # each trial's by `merit`, if there is a `num_to_keep`
    # The losses of the TERMINATED trials on the Pareto front. This too is for `keep_best_trials`.
    front: dict[str, tuple[float, ...]] = {}

    @property
    def constraints(self) -> Constraints:
        return parse_constraints(self.opened.constraints)

    @property
    def unfinished(self) -> int:
        counts = self.counts
        return counts[Status.PENDING] + counts[Status.RUNNING] + counts[Status.PAUSED]

    def listed(self) -> list[TrialState]:
        """The trials that results show: all but those that a restart replaced."""
        return [trial for trial in self.trials.values() if trial.cause is not Cause.REPLACED]

    def begin_entry(self, time: float, elapsed: float) -> None:
        self.entries += 1
        self.time = time
        self.elapsed = elapsed

    def apply(self, record: r.Record) -> None:
        _APPLY[type(record)](self, record)

    def score(self, step: Step | None) -> Rank:
        """How good a result is by the run's metric."""
        metric = self.opened.metric
        return rank(step.number(metric) if step and metric else None, self.opened.mode)

    def standing(self, trial: TrialState) -> tuple[Rank, int, str]:
        """A trial's place in `ranking`. Ties go to the earlier trial."""
        opened = self.opened
        score = self.score(trial.scored or trial.last)
        if opened.objectives and not opened.metric:
            metric, mode = next(iter(opened.objectives.items()))
            score = rank(trial.number(metric), mode)
        if self.constraints.missed(trial.number):
            score = rank(None, opened.mode)
        return score, -trial.index, trial.id

    def losses(self, trial: TrialState) -> tuple[float, ...] | None:
        """A trial's objectives, signed so that less is better, if it could be on the front."""
        losses = as_losses(self.opened.objectives, trial.number)
        is_usable = losses and all(map(is_finite, losses))
        return losses if is_usable and not self.constraints.missed(trial.number) else None

    def _join_front(self, trial: TrialState) -> None:
        losses = self.losses(trial)
        if losses and not any(dominates(other, losses) for other in self.front.values()):
            self.front = {
                member: other
                for member, other in self.front.items()
                if not dominates(losses, other)
            }
            self.front[trial.id] = losses

    def _find_front(self) -> None:
        entries = ((self.losses(self.trials[each]), each) for _, _, each in self.ranking)
        self.front = dict(undominated((loss, (each, loss)) for loss, each in entries if loss))

    def merit(self, checkpoint: CheckpointState) -> Rung:
        """A checkpoint's place among its trial's, for `num_to_keep`. Ties favour the newer."""
        retention = self.opened.retention
        score = checkpoint.step.number(retention.score) if retention.score else None
        return *rank(score, retention.order), checkpoint.number, checkpoint.key

    def _rungs(self, checkpoint: CheckpointState) -> Iterator[tuple[Ladder, Rung]]:
        """Each ladder that the checkpoint belongs on, with its place there."""
        is_scored, score = self.score(checkpoint.step)
        if is_scored and not (
            self.opened.constraints and self.constraints.missed(checkpoint.number_of)
        ):
            index = self.trials[checkpoint.trial].index
            yield self.ladder, (score, -index, checkpoint.number, checkpoint.key)
        if self.opened.retention.num_to_keep is not None:
            if checkpoint.trial not in self.ladders:
                self.ladders[checkpoint.trial] = Ladder()
            yield self.ladders[checkpoint.trial], self.merit(checkpoint)

    def _rank(self, checkpoint: CheckpointState) -> None:
        for ladder, rung in self._rungs(checkpoint):
            ladder.add(rung, checkpoint.stored)
        self._note_best()

    def _unrank(self, checkpoint: CheckpointState) -> None:
        """Take a checkpoint off the ladders, as is due before its result or `stored` changes."""
        for ladder, rung in self._rungs(checkpoint):
            ladder.remove(rung, checkpoint.stored)
        self._note_best()

    def _note_best(self) -> None:
        every = self.ladder.every
        stored = self.ladder.stored
        # The best rung is the last, and a rung ends with its checkpoint's key.
        self.best = self.checkpoints[every[-1][-1]] if every else None
        self.best_stored = self.checkpoints[stored[-1][-1]] if stored else None

    def _newest_stored(self, keys: Reversible[str]) -> str | None:
        return next((key for key in reversed(keys) if self.checkpoints[key].stored), None)

    def _move(self, trial: TrialState, status: Status, cause: Cause, reason: str) -> None:
        """Change a trial's status, and keep `ranking` and `counts` in step."""
        transitions.check(trial.id, trial.status, status)
        if self.opened.retention.keep_best_trials is not None:
            if trial.status is Status.TERMINATED:
                remove_sorted(self.ranking, self.standing(trial))
                if trial.id in self.front:
                    self._find_front()
            if status is Status.TERMINATED and cause is not Cause.REPLACED:
                bisect.insort(self.ranking, self.standing(trial))
                self._join_front(trial)
        self.counts[trial.status] -= 1
        if cause is not Cause.REPLACED:
            self.counts[status] += 1
        trial.status = status
        trial.cause = cause
        trial.reason = reason
        trial.driver = self.drivers

    def _out_of_order(self, trial: TrialState, problem: str) -> DamagedError:
        return DamagedError(
            f"The journal's records are in an impossible order: in entry {self.entries}, "
            f"trial {trial.id} {problem}."
        )

    # The rest of the class applies the records, with one method for each type.

    def _opened(self, record: r.Opened) -> None:
        """The new driver may have another metric or retention, so everything is ranked anew."""
        self.opened = record
        self.closed = None
        self.drivers += 1
        self.ladder = Ladder()
        self.ladders = {}
        for checkpoint in self.checkpoints.values():
            self._rank(checkpoint)
        self.ranking = []
        if record.retention.keep_best_trials is not None:
            ended = [trial for trial in self.listed() if trial.status is Status.TERMINATED]
            self.ranking = sorted(self.standing(trial) for trial in ended)
        self._find_front()

    def _closed(self, record: r.Closed) -> None:
        self.closed = record
        self.tidy = self.drivers
        self.unswept.clear()

    def _snapshot(self, record: r.Snapshot) -> None:
        self.snapshots[record.plugin] = record

    def _created(self, record: r.Created) -> None:
        self.trials[record.trial] = TrialState(
            index=len(self.trials),
            created=record,
            config=record.config,
            resources=record.resources,
            driver=self.drivers,
        )
        self.counts[Status.PENDING] += 1

    def _started(self, record: r.Started) -> None:
        trial = self.trials[record.trial]
        self.running[record.trial] = trial
        self._move(trial, Status.RUNNING, Cause.STARTED, "running")
        base = self.checkpoints[record.checkpoint].step if record.checkpoint else None
        trial.attempts = record.attempt
        trial.attempt = Attempt(
            trial=record.trial,
            number=record.attempt,
            config=trial.config,
            checkpoint=record.checkpoint,
            iteration=base.iteration if base else 0,
            total=base.total if base else 0.0,
        )

    def _reported(self, record: r.Reported) -> None:
        trial = self.trials[record.trial]
        attempt = trial.attempt
        if attempt is None:
            raise self._out_of_order(trial, "reports a result, but it is not running")
        if record.worker:
            attempt.worker = record.worker
        trial.length += 1
        # The arguments are positional because that is faster, and a fold does this for each result.
        trial.last = Step(
            record.metrics,
            record.iteration,
            record.took,
            record.total,
            self.time,
            record.done,
            attempt,
        )
        self._note_score(trial, trial.last)

    def _note_score(self, trial: TrialState, step: Step) -> None:
        metric = self.opened.metric
        # The first test is only a shortcut for the usual case.
        if metric and (type(step.metrics.get(metric)) is float or step.number(metric) is not None):
            trial.scored = step
        if self.opened.constraints or self.opened.objectives:
            names = (*self.opened.objectives, *self.constraints.metrics)
            found = {name: value for name in names if (value := step.number(name)) is not None}
            trial.latest = (trial.latest or {}) | found

    def _amended(self, record: r.Amended) -> None:
        """Replace the last result, also in the point and the checkpoint that were made at it."""
        trial = self.trials[record.trial]
        if trial.last is None:
            raise self._out_of_order(trial, "has its last result amended, but it has no result")
        old = trial.last
        new = structs.replace(trial.last, metrics=record.metrics)
        trial.last = new
        self._note_score(trial, new)
        point = trial.restore_point
        if point.checkpoint and point.last is old:
            trial.points[point.checkpoint] = structs.replace(
                point, last=new, scored=trial.scored, latest=trial.latest
            )
        checkpoint = trial.latest_checkpoint
        if checkpoint and checkpoint.step is old:
            self._unrank(checkpoint)
            checkpoint.step = new
            self._rank(checkpoint)

    def _staged(self, record: r.Staged) -> None:
        """Add a checkpoint of the last result, which becomes the trial's restore point."""
        trial = self.trials[record.trial]
        key = record.checkpoint
        if trial.last is None:
            raise self._out_of_order(trial, "saves a checkpoint, but it has no result")
        checkpoint = CheckpointState(
            key=key,
            trial=trial.id,
            number=trial.checkpoints_made,
            manifest=record.manifest,
            step=trial.last,
            latest=trial.latest,
        )
        self.checkpoints[key] = checkpoint
        self.staged[key] = checkpoint
        trial.checkpoints[key] = checkpoint
        trial.checkpoints_made += 1
        trial.staged[key] = None
        trial.points[key] = trial.point_at(key)
        self._rank(checkpoint)

    def _stored(self, record: r.Stored) -> None:
        """Mark a checkpoint as stored, for its trial and for those that were cloned from it."""
        trial = self.trials[record.trial]
        key = record.checkpoint
        checkpoint = self.checkpoints[key]
        self._unrank(checkpoint)
        checkpoint.stored = True
        self._rank(checkpoint)
        del self.staged[key]
        del trial.staged[key]
        # Checkpoints may be stored in another order than they were made in.
        latest = trial.latest_stored
        if latest is None or self.checkpoints[latest].number < checkpoint.number:
            trial.latest_stored = key
        for user_id in (trial.id, *checkpoint.borrowers):
            user = self.trials[user_id]
            newest = user.stored_point
            if newest is None or user.points[newest].serial < user.points[key].serial:
                user.stored_point = key

    def _gone(self, record: r.Released | r.Lost) -> None:
        """Forget a checkpoint, and the restore points that its trial and its clones had at it."""
        trial = self.trials[record.trial]
        key = record.checkpoint
        checkpoint = self.checkpoints[key]
        self._unrank(checkpoint)
        del self.checkpoints[key]
        del trial.checkpoints[key]
        self.staged.pop(key, None)
        trial.staged.pop(key, None)
        trial.driver = self.drivers
        if self.closed:
            self.unswept.add(trial.id)
        if trial.latest_stored == key:
            trial.latest_stored = self._newest_stored(trial.checkpoints)
        for user_id in (trial.id, *checkpoint.borrowers):
            user = self.trials[user_id]
            user.points.pop(key, None)
            if user.stored_point == key:
                user.stored_point = self._newest_stored(user.points)

    def _failed(self, record: r.Failed) -> None:
        trial = self.trials[record.trial]
        trial.failures += 1
        trial.failure = record.failure

    def _decided(self, record: r.Decided) -> None:
        trial = self.trials[record.trial]
        transitions.check(trial.id, trial.status, record.status)
        trial.decision = record

    def _exited(self, record: r.Exited) -> None:
        trial = self.running.pop(record.trial)
        trial.attempt = None

    def _settled(self, record: r.Settled) -> None:
        trial = self.trials[record.trial]
        decision = trial.decision
        if decision is None:
            raise self._out_of_order(trial, "changes its status, but none was decided")
        trial.decision = None
        self._move(trial, decision.status, decision.cause, decision.reason)

    def _rewound(self, record: r.Rewound) -> None:
        """Put the trial back as it was at its restore point, and forget the clones after that."""
        trial = self.trials[record.trial]
        point = trial.restore_point
        trial.config = point.config
        trial.length = point.length
        trial.last = point.last
        trial.scored = point.scored
        trial.latest = point.latest
        trial.driver = self.drivers
        trial.clones = tuple(
            clone
            for clone in trial.clones
            if clone.length < point.length or clone.record.checkpoint == point.checkpoint
        )

    def _resized(self, record: r.Resized) -> None:
        self.trials[record.trial].resources = record.resources

    def _cloned(self, record: r.Cloned) -> None:
        trial = self.trials[record.trial]
        checkpoint = self.checkpoints[record.checkpoint]
        if trial.id not in checkpoint.borrowers:
            checkpoint.borrowers += (trial.id,)
        trial.config = record.config
        trial.points.pop(checkpoint.key, None)  # so that the new point comes last
        trial.points[checkpoint.key] = trial.point_at(checkpoint.key)
        if checkpoint.stored:
            trial.stored_point = checkpoint.key
        trial.clones += (Clone(record, trial.length, checkpoint.step),)
        trial.driver = self.drivers


_APPLY: dict[type, Callable[[RunState, Any], None]] = {
    r.Opened: RunState._opened,
    r.Closed: RunState._closed,
    r.Snapshot: RunState._snapshot,
    r.Created: RunState._created,
    r.Started: RunState._started,
    r.Reported: RunState._reported,
    r.Amended: RunState._amended,
    r.Staged: RunState._staged,
    r.Stored: RunState._stored,
    r.Released: RunState._gone,
    r.Lost: RunState._gone,
    r.Failed: RunState._failed,
    r.Decided: RunState._decided,
    r.Exited: RunState._exited,
    r.Settled: RunState._settled,
    r.Rewound: RunState._rewound,
    r.Cloned: RunState._cloned,
    r.Resized: RunState._resized,
    r.Noted: lambda state, record: None,
}


class Observer(Protocol):
    """Something that learns from the records."""

    def observe(self, record: r.Record, state: RunState) -> None:
        """Take note of a record, which `state` already includes."""


# Goes through the stored records once more, for these observers.
Replay: TypeAlias = Callable[[list[Observer]], object]


def fold(
    entries: Iterable[r.Entry], observers: Sequence[Observer] = (), state: RunState | None = None
) -> RunState:
    """Apply entries to a state, by default an empty one, telling observers of each record."""
    state = RunState() if state is None else state
    for entry in entries:
        state.begin_entry(entry.time, entry.elapsed)
        for record in entry.records:
            try:
                _APPLY[type(record)](state, record)
            except (KeyError, ValueError) as error:
                # It names an unknown trial or checkpoint, or a status that cannot come next.
                raise DamagedError(
                    f"The journal's records are in an impossible order: in entry {state.entries}, "
                    f"{type(record).__name__} does not follow from the earlier records ({error})."
                ) from error
            for observer in observers:
                observer.observe(record, state)
    return state
