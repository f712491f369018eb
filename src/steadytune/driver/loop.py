"""The driver's loop: it feeds events to the controller and carries out its commands, in order."""

import functools
import time
from collections import deque
from collections.abc import Sequence
from typing import Protocol

from msgspec import structs

from steadytune.backends.base import Workers
from steadytune.controller import events as e
from steadytune.controller.controller import Controller
from steadytune.controller.guard import UserCodeGuard
from steadytune.driver.lanes import FollowUp, Lane, Lanes
from steadytune.driver.trial_factory import TrialFactory
from steadytune.errors import DamagedError, log
from steadytune.experiment import records as r
from steadytune.experiment.objects import Objects
from steadytune.experiment.state import CheckpointState, RunState
from steadytune.storage.writer.base import FETCHED, RunWriter
from steadytune.worker.messages import Answer, AttemptMessage, Delayed, Gone, Start

TICK_S = 0.1
SYNC_S = 0.5
FLUSH_S = 1.0  # in a bucket, where each costs a request


class Clock(Protocol):
    def time(self) -> float: ...

    def monotonic(self) -> float: ...


class Listener:
    """Something outside the controller that follows the run, and may have work of its own."""

    def observe(self, record: r.Record, state: RunState) -> None:
        """Take note of a record that is in the journal. `state` includes its whole entry."""

    def turn(self, driver: "Driver", has_begun: bool) -> None:
        """Called before and after each turn of the loop."""

    def tick(self, driver: "Driver") -> None:
        """Called about ten times a second."""

    def finish(self, driver: "Driver") -> None:
        """Called once no trial runs any more, before the run is closed."""


class Driver:
    def __init__(
        self,
        controller: Controller,
        site: RunWriter,
        workers: Workers,
        trial_factory: TrialFactory,
        objects: Objects,
        lanes: Lanes,
        guard: UserCodeGuard,
        clock: Clock = time,
    ) -> None:
        self.controller = controller
        self.state = controller.state
        self.writer = site
        self.lanes = lanes
        self.listeners: Sequence[Listener] = ()
        self.inbox: deque[e.Event] = deque()  # listeners and signal handlers may add to it
        self.to_save: set[str] = set()  # trials that a callback wants a checkpoint of
        self.is_recorded = True  # whether the journal has all that the state has
        self._workers = workers
        self._trial_factory = trial_factory
        self._objects = objects
        self._guard = guard
        self._clock = clock
        self._epoch = clock.monotonic() - self.state.elapsed
        self._next_tick = self._next_sync = 0.0
        self._launching: set[tuple[str, int]] = set()
        self._to_delete: list[str] = []
        self._fetched: dict[str, list[str]] = {}

    @property
    def elapsed(self) -> float:
        """How many seconds this driver and all before it have run."""
        return self._clock.monotonic() - self._epoch

    def run(self) -> None:
        """Drive the run until it is closed. `Begin` must have been handled."""
        while not self.controller.is_done:
            self.turn()
        for listener in self.listeners:
            listener.finish(self)
        # A suggestion or a fetch that is still on its way is of no more use.
        lanes = set(Lane) - {Lane.SEARCH, Lane.FETCH}
        while self._to_delete or any(map(self.lanes.is_busy, lanes)):
            self._start_deleting()
            self._workers.wait(TICK_S)
            self._collect()
        self.writer.journal.sync()  # so that the last entry vouches for all before it
        self.handle(e.Close())
        self.writer.journal.sync()

    def turn(self) -> None:
        for listener in self.listeners:
            listener.turn(self, False)
        wait = 0 if self.inbox else max(0.0, self._next_tick - self._clock.monotonic())
        for mail in self._workers.wait(wait):
            self.handle(mail)
        self._collect()
        if self._workers.pool.has_grown:
            self._workers.pool.has_grown = False
            self.handle(e.Tick())
        if (now := self._clock.monotonic()) >= self._next_tick:
            self._next_tick = now + TICK_S
            self._tick(now)
        if self._to_delete:
            self._start_deleting()
        for listener in self.listeners:
            listener.turn(self, True)

    def _collect(self) -> None:
        for then in self.lanes.finished():
            then()
        self._drain()

    def _tick(self, now: float) -> None:
        journal = self.writer.journal
        journal.check()  # so that a driver which is overtaken stops even if it has nothing to write
        self.handle(e.Tick())
        if (
            now >= self._next_sync
            and not journal.is_synced
            and not self.lanes.is_busy(Lane.JOURNAL)
        ):
            self._next_sync = now + (FLUSH_S if self.writer.is_remote else SYNC_S)
            self.lanes.submit(Lane.JOURNAL, journal.sync)
        for listener in self.listeners:
            listener.tick(self)

    def handle(self, event: e.Event) -> None:
        """Handle an event, after any that wait in the inbox and with all that follow from it."""
        self.inbox.append(event)
        self._drain()

    def _drain(self) -> None:
        while True:
            error = self._guard.error or self._workers.pool.error
            if error and not self.controller.stopping:
                reason = f"interrupted: {str(error).splitlines()[0]}"
                self.inbox.appendleft(e.Interrupt(reason, error))
            if not self.inbox:
                return
            event = self.inbox.popleft()
            clock = self._clock
            self.is_recorded = False
            now = round(clock.time() * 1000) / 1000, round(self.elapsed * 1000) / 1000
            commands = self.controller.handle(event, *now)
            self.is_recorded = not commands or type(commands[0]) is not e.Append
            for command in commands:
                self._execute(command)

    def _execute(self, command: e.Command) -> None:
        match command:
            case e.Append(entry):
                self._append(entry)
            case e.Reply(trial, attempt, answer, once_durable):
                if trial in self.to_save and answer is not Answer.ROOM:
                    self.to_save.remove(trial)
                    answer = Answer.SAVE
                if once_durable:
                    self.lanes.submit(
                        Lane.JOURNAL, lambda: self._answer_late(trial, attempt, answer)
                    )
                else:
                    self._workers.answer(trial, attempt, answer)
            case e.Launch():
                self._launch(command)
            case e.Suggest(index):
                if self._trial_factory.is_quick:
                    self.inbox.append(self._trial_factory.propose(index))
                else:
                    ask = self._trial_factory.prepare(index)
                    self.lanes.submit(Lane.SEARCH, lambda: self.later(ask()))
            case e.StoreCheckpoint(checkpoint, is_inherited):
                self.lanes.submit(Lane.STORE, lambda: self._store(checkpoint, is_inherited))
            case e.Delete(keys):
                self.delete(keys)
            case e.Kill(trial, attempt):
                if (trial, attempt) in self._launching:
                    self._launching.remove((trial, attempt))
                    self.inbox.append(AttemptMessage(trial, attempt, Gone()))
                else:
                    self._workers.kill(trial, attempt)
            case e.Warn(text):
                log.warning("%s", text)

    def _answer_late(self, trial: str, attempt: int, answer: Answer) -> FollowUp:
        self.writer.journal.sync()

        def send() -> None:
            self._workers.answer(trial, attempt, answer)
            self.handle(AttemptMessage(trial, attempt, Delayed(False)))

        return send

    def later(self, event: e.Event) -> FollowUp:
        """For a job on a lane to return, so that the loop handles `event`."""
        return functools.partial(self.inbox.append, event)

    def _append(self, entry: r.Entry) -> None:
        while self._objects.unsaved:
            key, data = self._objects.unsaved.popitem()
            self.writer.journal.attach(self.writer.run.object_key(key), data)
        self.writer.journal.append(entry)
        self.is_recorded = True
        for record in entry.records:
            if type(record) is r.Opened:
                self.writer.journal.sync()  # or a power cut could hide that there is a mess to sweep
            elif type(record) is r.Exited:
                trial = self.state.trials[record.trial]
                self._discard(self._fetched.pop(trial.id, []))
            self._trial_factory.observe(record, self.state)
            for listener in self.listeners:
                listener.observe(record, self.state)

    def _launch(self, launch: e.Launch) -> None:
        trial = launch.trial
        site = self.writer
        assert trial.attempt is not None
        attempt = (trial.id, trial.attempts)
        created = trial.created
        config = trial.config
        checkpoint = self.state.checkpoints.get(trial.attempt.checkpoint or "")
        next_checkpoint = trial.checkpoints_made
        resources = trial.resources

        def prepare() -> Start:
            start = Start(
                *attempt,
                created.name,
                site.local_folder(created.folder),
                config,
                self._objects.pickles(config),
                resources,
                next_checkpoint,
            )
            if folder := site.prepare(created.folder, start.attempt, checkpoint, launch.grant):
                assert checkpoint is not None
                step = checkpoint.step
                counters = {"iteration": step.iteration, "total": step.total}
                return structs.replace(start, checkpoint=folder, metrics=step.metrics, **counters)
            return start

        def prepare_on_lane() -> FollowUp:
            self._objects.pickles(
                config
            )  # so that no fault of theirs is taken for the checkpoint's
            try:
                return functools.partial(prepared, prepare())
            except DamagedError as error:
                key = checkpoint.key if checkpoint else ""
                return functools.partial(prepared, e.CheckpointDamaged(key, str(error), trial.id))

        def prepared(outcome: Start | e.CheckpointDamaged) -> None:
            if attempt in self._launching:  # or it was killed meanwhile
                self._launching.remove(attempt)
                if isinstance(outcome, Start):
                    self._workers.start(outcome, launch.grant)
                else:
                    self.handle(outcome)

        if checkpoint or site.is_remote:
            if checkpoint:
                self._fetched[trial.id] = [f"{created.folder}/{FETCHED}{trial.attempts}"]
            self._launching.add(attempt)
            self.lanes.submit(Lane.FETCH, prepare_on_lane)
        else:
            self._workers.start(prepare(), launch.grant)

    def _store(self, checkpoint: CheckpointState, is_inherited: bool) -> FollowUp:
        if self.writer.is_remote:
            # Record first. A checkpoint in the bucket that the journal lacks then proves that the
            # journal has lost entries, and is never mere garbage.
            self.writer.journal.sync()
        try:
            self.writer.store_checkpoint(checkpoint, is_inherited)
        except DamagedError as error:
            return self.later(e.CheckpointDamaged(checkpoint.key, str(error)))
        return self.later(e.CheckpointStored(checkpoint.key))

    def delete(self, keys: list[str]) -> None:
        self._to_delete += keys
        self._discard(keys)

    def _discard(self, keys: list[str]) -> None:
        """Staging must drain even while the store is down, so this waits for no flush."""

        def discard() -> FollowUp:
            self.writer.discard(keys)
            return self.later(e.Discarded(keys))

        if keys and self.writer.is_remote:
            self.lanes.submit(Lane.DISCARD, discard)

    def _start_deleting(self) -> None:
        if self._to_delete and not self.lanes.is_busy(Lane.DELETE):
            keys = self._to_delete
            self._to_delete = []
            self.lanes.submit(Lane.DELETE, functools.partial(self._delete, keys))

    def _delete(self, keys: list[str]) -> None:
        # Record first: no release may be forgotten after this, or be news to a later driver.
        self.writer.journal.sync()
        self.writer.delete(keys)
