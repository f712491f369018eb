"""Which checkpoints to keep: one pure function of the state.

A checkpoint is needed if it is among its trial's best `num_to_keep`, its trial's latest, some
trial's restore point, the run's best, or being read. The rules are applied to all checkpoints and
again to the stored ones alone, so a copy that is only staged never evicts one that is stored.

With `keep_best_trials`, a trial that has ended outside the best gives up its own claims. Its
checkpoints then stay only while one is the run's best, is being read, or is another trial's start.
With several metrics, the trials on the Pareto front count among the best. A trial or a checkpoint
that misses the run's constraints ranks last.
"""

from collections.abc import Container, Iterator

from steadytune.experiment import records as r
from steadytune.experiment.goal import dominates
from steadytune.experiment.records import Status
from steadytune.experiment.state import CheckpointState, RunState, TrialState


def unneeded(state: RunState, trial: TrialState, reading: Container[str] = ()) -> list[str]:
    """The checkpoints of `trial` that nothing needs. `reading` has those that the driver reads."""
    limit = state.opened.retention.num_to_keep
    is_outranked = _is_outranked(state, trial)
    if not is_outranked and (limit is None or len(trial.checkpoints) <= limit):
        return []
    keep: set[str | None] = {best.key for best in (state.best, state.best_stored) if best}
    if limit is None or is_outranked:
        surplus = list(trial.checkpoints)
    else:
        surplus = state.ladders[trial.id].surplus(limit)
        surplus.sort(key=lambda key: trial.checkpoints[key].number)
        latest = next(reversed(trial.checkpoints))
        keep.add(latest)
        keep.add(trial.latest_stored)
    return [
        key
        for key in surplus
        if key not in keep and key not in reading and not _is_start(state, trial.checkpoints[key])
    ]


def best_last(state: RunState, checkpoints: list[CheckpointState]) -> list[CheckpointState]:
    """The best `num_to_keep` of one trial's checkpoints, worst first."""
    ranked = sorted(checkpoints, key=state.merit)
    limit = state.opened.retention.num_to_keep
    return ranked[-limit:] if limit else ranked


def _is_outranked(state: RunState, trial: TrialState) -> bool:
    """Whether the trial has ended outside the best `keep_best_trials`."""
    places = state.opened.retention.keep_best_trials
    if places is None or trial.status is not Status.TERMINATED:
        return False
    if trial.cause is r.Cause.REPLACED:
        return True
    if trial.id in state.front:
        return False
    if len(state.ranking) <= places:
        return False
    best_without_a_place = state.ranking[-places - 1]
    return state.standing(trial) <= best_without_a_place


def _is_start(state: RunState, checkpoint: CheckpointState) -> bool:
    """Whether a trial will start from the checkpoint, or has started and may be reading it."""
    users = (checkpoint.trial, *checkpoint.borrowers)
    return any(checkpoint.key in _starts(state.trials[user]) for user in users)


def _starts(trial: TrialState) -> Iterator[str | None]:
    """What the trial's attempt began from, its newest point, and its newest that is stored."""
    if trial.attempt:
        yield trial.attempt.checkpoint
    if trial.status is not Status.TERMINATED:
        yield trial.restore_point.checkpoint
        yield trial.stored_point


def affected(state: RunState, record: r.Record) -> Iterator[str]:
    """The trials for which `unneeded` may give more once `record` is applied to `state`.

    They are the record's trial, and those whose checkpoints it may stop needing or push out of a
    best place. This spares the controller a look at every trial after every record.
    """
    retention = state.opened.retention
    if retention.num_to_keep is None and retention.keep_best_trials is None:
        return
    if not isinstance(record, (r.Staged, r.Stored, r.Amended, r.Cloned, r.Exited, r.Settled)):
        return
    users = [record.trial]
    if isinstance(record, r.Stored):
        users += state.checkpoints[record.checkpoint].borrowers
    for user in users:
        yield user
        for key in _starts(state.trials[user]):
            if key is not None and key in state.checkpoints:
                yield state.checkpoints[key].trial
    yield from (best.trial for best in (state.best, state.best_stored) if best)
    if isinstance(record, r.Settled) and state.front:
        losses = state.losses(state.trials[record.trial])
        yield from (
            each for each, other in state.front.items() if losses and dominates(losses, other)
        )
    if retention.keep_best_trials and len(state.ranking) >= retention.keep_best_trials:
        _, _, last_with_a_place = state.ranking[-retention.keep_best_trials]
        yield last_with_a_place
