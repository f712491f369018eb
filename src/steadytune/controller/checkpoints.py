"""The controller's care of checkpoints: which to store next, and which to let go."""

from itertools import islice

from steadytune.controller.events import Delete, StoreCheckpoint
from steadytune.controller.recorder import Recorder
from steadytune.experiment import records as r
from steadytune.experiment import retention
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.state import RunState
from steadytune.experiment.transitions import FINISHED

STORING_PER_MACHINE = 4
MAX_STORING = 64


class CheckpointKeeper:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._state = state = recorder.state
        self._storing: set[str] = set()
        # Trials take turns, so that one which saves often cannot starve the others.
        self._turns = {trial.id: trial for trial in state.trials.values() if trial.staged}
        self._inherited = set(state.staged)

    @property
    def is_idle(self) -> bool:
        return not self._storing and not self._turns

    def observe(self, record: r.Record, state: RunState) -> None:
        if type(record) is r.Staged:
            self._turns[record.trial] = state.trials[record.trial]

    def stored(self, key: str) -> None:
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
        fallen = [trial for trial in users if trial.restore_point.checkpoint == key]
        recorder.record(r.Lost(checkpoint.trial, key, problem))
        recorder.command(Delete([key]))
        self._turns[checkpoint.trial] = users[0]
        outcomes = []
        for trial in fallen:
            if trial.status in FINISHED or (trial.attempt and not trial.decision):
                continue
            start = trial.restore_point.checkpoint
            outcome = f"goes back to {start.rpartition('/')[2]}" if start else "starts over"
            if trial.next_cause not in (Cause.FAILED, Cause.ABANDONED, Cause.REPLACED):
                outcomes.append(f" Trial {trial.created.name} {outcome}.")
                if not trial.attempt:
                    recorder.rewind(trial)
                reason = f"its checkpoint was lost, so it {outcome}"
                if trial.decision and trial.decision.cause in (Cause.RETRY, Cause.MOVED):
                    continue  # which does the same, and tells more
                recorder.decide(trial, Status.PENDING, Cause.REOPENED, reason)
        recorder.warn_once(f"The checkpoint {key} cannot be used: {problem}.{''.join(outcomes)}")
        for trial in users:
            recorder.settle(trial)

    def release(self) -> None:
        """Let go of whatever the records since the last call made unneeded."""
        recorder = self._recorder
        keys = []
        while recorder.affected:
            trial = self._state.trials[recorder.affected.popitem()[0]]
            for key in retention.unneeded(self._state, trial, self._storing):
                recorder.record(r.Released(trial.id, key))
                self._inherited.discard(key)
                keys.append(key)
            recorder.settle(trial)
        if keys:
            recorder.command(Delete(keys))

    def store_more(self, machines: int) -> None:
        limit = STORING_PER_MACHINE * max(machines, 1)
        while self._turns and len(self._storing) < min(limit, MAX_STORING):
            trial = self._turns.pop(next(iter(self._turns)))
            # The oldest are stored first, so those under way are at the front.
            waiting = list(islice((key for key in trial.staged if key not in self._storing), 2))
            is_storing = next(iter(trial.staged), None) in self._storing
            if self._state.opened.retention.num_to_keep and is_storing:
                continue  # one at a time, or those that a slow link should skip would all be sent
            if waiting:
                key = waiting[0]
                self._storing.add(key)
                checkpoint = self._state.checkpoints[key]
                self._recorder.command(StoreCheckpoint(checkpoint, key in self._inherited))
            if len(waiting) > 1:
                self._turns[trial.id] = trial
