"""Which checkpoints to keep: one pure function of the state.

A checkpoint is needed if it is among its trial's best `num_to_keep`, its trial's latest, some
trial's restore point, the run's best, or being read. The rules are applied to all checkpoints and
again to the stored ones alone, so a copy that is only staged never evicts one that is stored.
"""

from collections.abc import Container, Iterator

from steadytune.experiment import records as r
from steadytune.experiment.records import Status
from steadytune.experiment.state import CheckpointState, RunState, TrialState
from steadytune.experiment.steps import Rank, rank


def unneeded(state: RunState, trial: TrialState, reading: Container[str] = ()) -> list[str]:
    """The checkpoints of `trial` that nothing needs. `reading` has those that the driver reads."""
    limit = state.opened.retention.num_to_keep
    gave_up = _gave_up(state, trial)
    if not gave_up and (limit is None or len(trial.checkpoints) <= limit):
        return []
    every = list(trial.checkpoints.values())
    keep = {best.key for best in (state.best, state.best_stored) if best}
    if not gave_up:
        for group in (every, [checkpoint for checkpoint in every if checkpoint.stored]):
            keep.update(checkpoint.key for checkpoint in best_last(state, group) + group[-1:])
    return [
        checkpoint.key
        for checkpoint in every
        if checkpoint.key not in keep
        and checkpoint.key not in reading
        and not _is_start(state, checkpoint)
    ]


def best_last(state: RunState, checkpoints: list[CheckpointState]) -> list[CheckpointState]:
    """The best `num_to_keep` of one trial's checkpoints, worst first. Ties favour the newer."""
    retention = state.opened.retention

    def merit(checkpoint: CheckpointState) -> tuple[Rank, int]:
        score = checkpoint.step.number(retention.score) if retention.score else None
        return rank(score, retention.order), checkpoint.number

    return sorted(checkpoints, key=merit)[-(retention.num_to_keep or 0) :]


def _gave_up(state: RunState, trial: TrialState) -> bool:
    """Whether the trial has ended outside the best `keep_best_trials`."""
    places = state.opened.retention.keep_best_trials
    if places is None or trial.status is not Status.TERMINATED:
        return False
    if trial.cause is r.Cause.REPLACED:
        return True
    return len(state.ranking) > places and state.standing(trial) <= state.ranking[-places - 1]


def _is_start(state: RunState, checkpoint: CheckpointState) -> bool:
    """Whether a trial will start from the checkpoint, or has started and may be reading it."""
    for user in (checkpoint.trial, *checkpoint.borrowers):
        trial = state.trials[user]
        if trial.attempt and trial.attempt.checkpoint == checkpoint.key:
            return True
        if trial.status is Status.TERMINATED:
            continue
        # The newest point, and the newest that is stored.
        for place, key in enumerate(reversed(trial.points)):
            stored = state.checkpoints[key].stored
            if key == checkpoint.key and (stored or place == 0):
                return True
            if stored:
                break
    return False


def affected(state: RunState, record: r.Record) -> Iterator[str]:
    """The trials for which `unneeded` may give more once `record` is applied to `state`."""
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
        trial = state.trials[user]
        if len(trial.clones) < len(trial.points):  # either names its donors; one of them is short
            yield from (clone.record.donor for clone in trial.clones)
        else:
            yield from (state.checkpoints[key].trial for key in trial.points)
    yield from (best.trial for best in (state.best, state.best_stored) if best)
    if retention.keep_best_trials and len(state.ranking) >= retention.keep_best_trials:
        yield state.ranking[-retention.keep_best_trials][2]
