"""Carries out the controller's `Launch` and `Kill`."""

import functools
from collections import deque

from msgspec import structs

from steadytune.backends.base import Workers
from steadytune.controller import events
from steadytune.driver.group_commit import GroupCommit
from steadytune.driver.lanes import FollowUp, Lane, Lanes
from steadytune.errors import DamagedError
from steadytune.experiment.objects import Objects
from steadytune.experiment.repeats import repeat_of, seed_of
from steadytune.experiment.state import CheckpointState, RunState, TrialState
from steadytune.storage.layout import FETCHED
from steadytune.storage.writer.base import RunWriter
from steadytune.worker.messages import AttemptMessage, Gone, Start


class Launcher:
    """Starts an attempt at once, or after a lane has fetched what it needs from the store.

    What the controller must learn goes to `inbox`.
    """

    def __init__(
        self,
        state: RunState,
        writer: RunWriter,
        workers: Workers,
        objects: Objects,
        lanes: Lanes,
        group: GroupCommit,
        inbox: deque[events.Event],
    ) -> None:
        self._state = state
        self._writer = writer
        self._workers = workers
        self._objects = objects
        self._lanes = lanes
        self._group = group
        self._inbox = inbox
        # The (trial, attempt) pairs that a lane is preparing, and that have no worker yet.
        self._preparing: set[tuple[str, int]] = set()
        # By trial, the local copy of the checkpoint that its attempt started from.
        self._fetched: dict[str, list[str]] = {}

    def launch(self, launch: events.Launch) -> None:
        trial = launch.trial
        assert trial.attempt is not None
        # Read the trial's state here. It may have changed by the time that a lane gets to it.
        start = self._first_message(trial)
        checkpoint = self._state.checkpoints.get(trial.attempt.checkpoint or "")
        if not checkpoint and not self._writer.is_remote:
            self._group.then(self._workers.start, self._with_pickles(start), launch.grant)
            return
        if checkpoint:
            self._fetched[trial.id] = [f"{trial.created.folder}/{FETCHED}{start.attempt}"]
        self._preparing.add((trial.id, start.attempt))
        job = functools.partial(self._prepare, launch, start, checkpoint)
        self._group.then(self._lanes.submit, Lane.FETCH, job)

    def _first_message(self, trial: TrialState) -> Start:
        """The worker's `Start`, without what may have to come from the store."""
        created = trial.created
        opened = self._state.opened
        repeat = repeat_of(created)
        return Start(
            trial=created.trial,
            attempt=trial.attempts,
            name=created.name,
            folder=self._writer.local_folder(created.folder),
            config=trial.config,
            pickles={},
            resources=trial.resources,
            next_checkpoint=trial.checkpoints_made,
            seed=seed_of(opened.seed, repeat),
            repeat=repeat if opened.repeats > 1 else None,
        )

    def _with_pickles(self, start: Start) -> Start:
        return structs.replace(start, pickles=self._objects.pickles(start.config))

    def _prepare(
        self, launch: events.Launch, start: Start, checkpoint: CheckpointState | None
    ) -> FollowUp:
        """On the fetch lane: get the trial's folder and its checkpoint ready."""
        # This is outside the try. A missing pickle also raises DamagedError, which would be blamed
        # on the checkpoint, and a good checkpoint would be deleted.
        start = self._with_pickles(start)
        trial_folder = launch.trial.created.folder
        try:
            folder = self._writer.prepare(trial_folder, start.attempt, checkpoint, launch.grant)
        except DamagedError as error:
            damage = events.CheckpointDamaged(
                checkpoint.key if checkpoint else "", str(error), start.trial
            )
            return functools.partial(self._give_up, start, damage)
        if folder:
            assert checkpoint is not None
            step = checkpoint.step
            start = structs.replace(
                start,
                checkpoint=folder,
                metrics=step.metrics,
                iteration=step.iteration,
                total=step.total,
            )
        return functools.partial(self._start_prepared, start, launch.grant)

    def _start_prepared(self, start: Start, grant: object) -> None:
        if self._end_preparing(start.trial, start.attempt):
            self._workers.start(start, grant)

    def _give_up(self, start: Start, damage: events.CheckpointDamaged) -> None:
        if self._end_preparing(start.trial, start.attempt):
            self._inbox.append(damage)

    def _end_preparing(self, trial: str, attempt: int) -> bool:
        """Returns whether the attempt was being prepared, which it is not once it was killed."""
        was_preparing = (trial, attempt) in self._preparing
        self._preparing.discard((trial, attempt))
        return was_preparing

    def kill(self, trial: str, attempt: int) -> None:
        if self._end_preparing(trial, attempt):
            # The attempt has no worker that could be seen to exit, so say here that it is gone.
            self._inbox.append(AttemptMessage(trial, attempt, Gone()))
        else:
            self._group.then(self._workers.kill, trial, attempt)

    def take_fetched(self, trial: str) -> list[str]:
        """The key of any local copy of a checkpoint that was made for the trial's last attempt."""
        return self._fetched.pop(trial, [])
