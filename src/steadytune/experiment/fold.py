"""What each record does to a run's state, for a live driver and for a reader alike.

`apply` takes one record and `fold` takes a journal's entries. Both call the function that `_APPLY`
has for the record's type.
"""

import bisect
from collections.abc import Callable, Iterable, Reversible, Sequence
from typing import Any, Protocol, TypeAlias

from msgspec import structs

from steadytune.errors import DamagedError
from steadytune.experiment import records as r
from steadytune.experiment import transitions
from steadytune.experiment.ladder import Ladder, remove_sorted
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.requests import is_added
from steadytune.experiment.state import RunState
from steadytune.experiment.steps import Attempt, Step
from steadytune.experiment.trial_state import CheckpointState, Clone, TrialState


def _opened(state: RunState, record: r.Opened) -> None:
    """The new driver may have another metric or retention, so everything is ranked anew."""
    state.opened = record
    state.closed = None
    state.drivers += 1
    state.ladder = Ladder()
    state.ladders = {}
    for checkpoint in state.checkpoints.values():
        state.add_to_ladders(checkpoint)
    state.ranking = []
    if record.retention.keep_best_trials is not None:
        ended = [trial for trial in state.listed() if trial.status is Status.TERMINATED]
        state.ranking = sorted(state.standing(trial) for trial in ended)
    state.find_front()


def _closed(state: RunState, record: r.Closed) -> None:
    state.closed = record
    state.tidy = state.drivers
    state.unswept.clear()


def _snapshot(state: RunState, record: r.Snapshot) -> None:
    state.snapshots[record.plugin] = record


def _steered(state: RunState, record: r.Steered) -> None:
    state.requests[record.request] = record
    if not record.is_applied:
        return
    if record.verb in ("pause", "resume"):
        state.trials[record.trial].has_pause_request = record.verb == "pause"
    elif record.verb == "set":
        state.opened = structs.replace(
            state.opened,
            overrides=record.overrides,
            planned=record.planned,
            time_budget_s=record.time_budget_s,
        )


def _created(state: RunState, record: r.Created) -> None:
    state.trials[record.trial] = TrialState(
        index=len(state.trials),
        created=record,
        config=record.config,
        resources=record.resources,
        driver=state.drivers,
    )
    state.counts[Status.PENDING] += 1
    if is_added(record) and not record.replaces:
        state.added += 1
        if state.opened.planned is not None:
            state.opened = structs.replace(state.opened, planned=state.opened.planned + 1)


def _started(state: RunState, record: r.Started) -> None:
    trial = state.trials[record.trial]
    state.running[record.trial] = trial
    _move(state, trial, Status.RUNNING, Cause.STARTED, "running")
    base = state.checkpoints[record.checkpoint].step if record.checkpoint else None
    trial.attempts = record.attempt
    trial.attempt = Attempt(
        trial=record.trial,
        number=record.attempt,
        config=trial.config,
        checkpoint=record.checkpoint,
        iteration=base.iteration if base else 0,
        total=base.total if base else 0.0,
    )


def _reported(state: RunState, record: r.Reported) -> None:
    trial = state.trials[record.trial]
    attempt = trial.attempt
    if attempt is None:
        raise _out_of_order(state, trial, "reports a result, but it is not running")
    if record.worker:
        attempt.worker = record.worker
    trial.length += 1
    # The arguments are positional because that is faster, and a fold does this for each result.
    trial.last = Step(
        record.metrics,
        record.iteration,
        record.took,
        record.total,
        state.time,
        record.done,
        attempt,
    )
    _note_score(state, trial, trial.last)


def _note_score(state: RunState, trial: TrialState, step: Step) -> None:
    metric = state.opened.metric
    # The first test is only a shortcut for the usual case.
    if metric and (type(step.metrics.get(metric)) is float or step.number(metric) is not None):
        trial.scored = step
    if state.opened.constraints or state.opened.objectives:
        names = (*state.opened.objectives, *state.constraints.metrics)
        found = {name: value for name in names if (value := step.number(name)) is not None}
        trial.latest = (trial.latest or {}) | found


def _amended(state: RunState, record: r.Amended) -> None:
    """Replace the last result, also in the points and the checkpoint that were made at it."""
    trial = state.trials[record.trial]
    if trial.last is None:
        raise _out_of_order(state, trial, "has its last result amended, but it has no result")
    old = trial.last
    new = structs.replace(trial.last, metrics=record.metrics)
    trial.last = new
    _note_score(state, trial, new)
    for key in trial.points_made_at(old):
        trial.points[key] = structs.replace(
            trial.points[key], last=new, scored=trial.scored, latest=trial.latest
        )
    checkpoint = trial.latest_checkpoint
    if checkpoint and checkpoint.step is old:
        state.take_off_ladders(checkpoint)
        checkpoint.step = new
        state.add_to_ladders(checkpoint)


def _staged(state: RunState, record: r.Staged) -> None:
    """Add a checkpoint of the last result, which becomes the trial's restore point."""
    trial = state.trials[record.trial]
    key = record.checkpoint
    if trial.last is None:
        raise _out_of_order(state, trial, "saves a checkpoint, but it has no result")
    checkpoint = CheckpointState(
        key=key,
        trial=trial.id,
        number=trial.checkpoints_made,
        manifest=record.manifest,
        step=trial.last,
        latest=trial.latest,
    )
    state.checkpoints[key] = checkpoint
    state.staged[key] = checkpoint
    trial.checkpoints[key] = checkpoint
    trial.checkpoints_made += 1
    trial.staged[key] = None
    trial.points[key] = trial.point_at(key)
    state.add_to_ladders(checkpoint)


def _stored(state: RunState, record: r.Stored) -> None:
    """Mark a checkpoint as stored, for its trial and for those that were cloned from it."""
    trial = state.trials[record.trial]
    key = record.checkpoint
    checkpoint = state.checkpoints[key]
    state.take_off_ladders(checkpoint)
    checkpoint.stored = True
    state.add_to_ladders(checkpoint)
    del state.staged[key]
    del trial.staged[key]
    # Checkpoints may be stored in another order than they were made in.
    latest = trial.latest_stored
    if latest is None or state.checkpoints[latest].number < checkpoint.number:
        trial.latest_stored = key
    for user_id in (trial.id, *checkpoint.borrowers):
        user = state.trials[user_id]
        newest = user.stored_point
        if newest is None or user.points[newest].serial < user.points[key].serial:
            user.stored_point = key


def _gone(state: RunState, record: r.Released | r.Lost) -> None:
    """Forget a checkpoint, and the restore points that its trial and its clones had at it."""
    trial = state.trials[record.trial]
    key = record.checkpoint
    checkpoint = state.checkpoints[key]
    state.take_off_ladders(checkpoint)
    del state.checkpoints[key]
    del trial.checkpoints[key]
    state.staged.pop(key, None)
    trial.staged.pop(key, None)
    trial.driver = state.drivers
    if state.closed:
        state.unswept.add(trial.id)
    if trial.latest_stored == key:
        trial.latest_stored = _newest_stored(state, trial.checkpoints)
    for user_id in (trial.id, *checkpoint.borrowers):
        user = state.trials[user_id]
        user.points.pop(key, None)
        if user.stored_point == key:
            user.stored_point = _newest_stored(state, user.points)


def _failed(state: RunState, record: r.Failed) -> None:
    trial = state.trials[record.trial]
    trial.failures += 1
    trial.failure = record.failure


def _decided(state: RunState, record: r.Decided) -> None:
    trial = state.trials[record.trial]
    transitions.check(trial.id, trial.status, record.status)
    trial.decision = record
    if record.status in transitions.FINISHED:
        trial.has_pause_request = False


def _exited(state: RunState, record: r.Exited) -> None:
    trial = state.running.pop(record.trial)
    trial.attempt = None


def _settled(state: RunState, record: r.Settled) -> None:
    trial = state.trials[record.trial]
    decision = trial.decision
    if decision is None:
        raise _out_of_order(state, trial, "changes its status, but none was decided")
    trial.decision = None
    _move(state, trial, decision.status, decision.cause, decision.reason)


def _rewound(state: RunState, record: r.Rewound) -> None:
    """Put the trial back as it was at its restore point, and forget the clones after that."""
    trial = state.trials[record.trial]
    point = trial.restore_point
    trial.config = point.config
    trial.length = point.length
    trial.last = point.last
    trial.scored = point.scored
    trial.latest = point.latest
    trial.driver = state.drivers
    trial.clones = tuple(
        clone
        for clone in trial.clones
        if clone.length < point.length or clone.record.checkpoint == point.checkpoint
    )


def _resized(state: RunState, record: r.Resized) -> None:
    state.trials[record.trial].resources = record.resources


def _cloned(state: RunState, record: r.Cloned) -> None:
    trial = state.trials[record.trial]
    checkpoint = state.checkpoints[record.checkpoint]
    if trial.id not in checkpoint.borrowers:
        checkpoint.borrowers += (trial.id,)
    trial.config = record.config
    trial.points.pop(checkpoint.key, None)  # so that the new point comes last
    trial.points[checkpoint.key] = trial.point_at(checkpoint.key)
    if checkpoint.stored:
        trial.stored_point = checkpoint.key
    trial.clones += (Clone(record, trial.length, checkpoint.step),)
    trial.driver = state.drivers


def _newest_stored(state: RunState, keys: Reversible[str]) -> str | None:
    return next((key for key in reversed(keys) if state.checkpoints[key].stored), None)


def _move(state: RunState, trial: TrialState, status: Status, cause: Cause, reason: str) -> None:
    """Change a trial's status, and keep `ranking` and `counts` in step."""
    transitions.check(trial.id, trial.status, status)
    if state.opened.retention.keep_best_trials is not None:
        if trial.status is Status.TERMINATED:
            remove_sorted(state.ranking, state.standing(trial))
            if trial.id in state.front:
                state.find_front()
        if status is Status.TERMINATED and cause is not Cause.REPLACED:
            bisect.insort(state.ranking, state.standing(trial))
            state.join_front(trial)
    state.counts[trial.status] -= 1
    if cause is not Cause.REPLACED:
        state.counts[status] += 1
    trial.status = status
    trial.cause = cause
    trial.reason = reason
    trial.driver = state.drivers


def _out_of_order(state: RunState, trial: TrialState, problem: str) -> DamagedError:
    return DamagedError(
        f"The journal's records are in an impossible order: in entry {state.entries}, "
        f"trial {trial.id} {problem}."
    )


_APPLY: dict[type, Callable[[RunState, Any], None]] = {
    r.Opened: _opened,
    r.Closed: _closed,
    r.Snapshot: _snapshot,
    r.Steered: _steered,
    r.Created: _created,
    r.Started: _started,
    r.Reported: _reported,
    r.Amended: _amended,
    r.Staged: _staged,
    r.Stored: _stored,
    r.Released: _gone,
    r.Lost: _gone,
    r.Failed: _failed,
    r.Decided: _decided,
    r.Exited: _exited,
    r.Settled: _settled,
    r.Rewound: _rewound,
    r.Cloned: _cloned,
    r.Resized: _resized,
    r.Noted: lambda state, record: None,
}


def apply(state: RunState, record: r.Record) -> None:
    _APPLY[type(record)](state, record)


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
        for record in entry.all_records:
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
