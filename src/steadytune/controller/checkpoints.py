"""The controller's care of checkpoints: which to store next, and which to let go."""

from itertools import islice

from steadytune.controller.events import Delete, StoreCheckpoint
from steadytune.controller.recorder import Recorder
from steadytune.experiment import records as r
from steadytune.experiment import retention
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.transitions import FINISHED

# How many checkpoints may be on their way to the store at once.
STORING_PER_MACHINE = 4
MAX_STORING = 64


class CheckpointKeeper:
    """Has staged checkpoints stored, releases unneeded ones, and forgets damaged ones.

    Which checkpoints are needed is decided in `steadytune.experiment.retention`.
    """

    def __init__(self, recorder: Recorder) -> None:
        state = recorder.state
        self._recorder = recorder
        self._state = state
        self._storing: set[str] = set()  # keys whose `StoreCheckpoint` has no outcome yet
        # The trials that may have something to store. They take turns, so that one which saves
        # often cannot starve the others.
        self._turns = {trial.id: trial for trial in state.trials.values() if trial.staged}
        self._inherited = set(state.staged)  # keys that an earlier driver staged and never stored

    @property
    def is_idle(self) -> bool:
        return not self._storing and not self._turns

    def observe(self, record: r.Record, state: RunState) -> None:
        if type(record) is r.Staged:
            self._turns[record.trial] = state.trials[record.trial]

    def stored(self, key: str) -> None:
        """Record that a checkpoint is stored, and settle the decisions that waited for it."""
        self._storing.remove(key)
        self._inherited.discard(key)
        checkpoint = self._state.checkpoints[key]
        self._recorder.record(r.Stored(checkpoint.trial, key))
        self._turns[checkpoint.trial] = self._state.trials[checkpoint.trial]
        for user in (checkpoint.trial, *checkpoint.borrowers):
            self._recorder.settle(self._state.trials[user])

    def lose(self, key: str, problem: str) -> None:
        """Forget a damaged checkpoint. Trials that would have started from it fall back."""
        self._storing.discard(key)
        self._inherited.discard(key)
        recorder = self._recorder
        checkpoint = self._state.checkpoints.get(key)
        if checkpoint is None:
            return  # another trial found it first
        users = [self._state.trials[user] for user in (checkpoint.trial, *checkpoint.borrowers)]
        dependents = [trial for trial in users if trial.restore_point.checkpoint == key]
        recorder.record(r.Lost(checkpoint.trial, key, problem))
        recorder.command(Delete([key]))
        self._turns[checkpoint.trial] = self._state.trials[checkpoint.trial]
        warning = f"The checkpoint {key} cannot be used: {problem}."
        for trial in dependents:
            if outcome := self._fall_back(trial):
                warning += f" Trial {trial.created.name} {outcome}."
        recorder.warn_once(warning)
        for trial in users:
            recorder.settle(trial)

    def _fall_back(self, trial: TrialState) -> str | None:
        """Send a trial back to the restore point that it has left, unless it needs none.

        Returns where the trial goes, in words, or None if it is left alone.
        """
        is_running_on = trial.attempt and not trial.decision
        if trial.status in FINISHED or is_running_on:
            return None
        if trial.next_cause in (Cause.FAILED, Cause.ABANDONED, Cause.REPLACED):
            return None
        start = trial.restore_point.checkpoint
        outcome = f"goes back to {start.rpartition('/')[2]}" if start else "starts over"
        if not trial.attempt:
            self._recorder.rewind(trial)
        # A retry or a move starts the trial again anyway, and its reason tells the user more.
        is_restarting = trial.decision and trial.decision.cause in (Cause.RETRY, Cause.MOVED)
        if not is_restarting:
            reason = f"its checkpoint was lost, so it {outcome}"
            self._recorder.decide(trial, Status.PENDING, Cause.REOPENED, reason)
        return outcome

    def release(self) -> None:
        """Let go of whatever the records since the last call made unneeded."""
        recorder = self._recorder
        keys = []
        while recorder.affected:
            trial_id, _ = recorder.affected.popitem()
            trial = self._state.trials[trial_id]
            for key in retention.unneeded(self._state, trial, self._storing):
                recorder.record(r.Released(trial.id, key))
                self._inherited.discard(key)
                keys.append(key)
            recorder.settle(trial)
        if keys:
            recorder.command(Delete(keys))

    def store_more(self, machines: int) -> None:
        """Start storing staged checkpoints, each trial's oldest first, up to the limit."""
        limit = min(STORING_PER_MACHINE * max(machines, 1), MAX_STORING)
        while self._turns and len(self._storing) < limit:
            trial = self._turns.pop(next(iter(self._turns)))
            oldest = next(iter(trial.staged), None)
            if self._state.opened.retention.num_to_keep and oldest in self._storing:
                # Store one at a time. On a slow link, retention can then release the checkpoints
                # that are superseded meanwhile, and they are never sent.
                continue
            # Two are enough to know which is next, and whether the trial needs another turn.
            waiting = list(islice((key for key in trial.staged if key not in self._storing), 2))
            if waiting:
                key = waiting[0]
                self._storing.add(key)
                checkpoint = self._state.checkpoints[key]
                is_inherited = key in self._inherited
                self._recorder.command(StoreCheckpoint(checkpoint, is_inherited))
            if len(waiting) > 1:
                self._turns[trial.id] = trial
