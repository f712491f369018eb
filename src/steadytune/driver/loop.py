"""The driver's loop: it feeds events to the controller and carries out its commands, in order.

One turn of the loop (`Driver.turn`) does this:

1. It waits for messages from workers, at most until the next tick, and handles each as an event.
   Their entries go to the journal in one write, and the workers then get their replies.
2. It runs the follow-ups of the jobs that lanes have finished, and handles the events they add.
3. About ten times a second it ticks. The controller learns that time has passed, the journal is
   synced if that is due, and the listeners do their regular work.
4. It starts to delete what the controller has released.

To handle an event is to pass it to `Controller.handle`, and to execute the commands that come back.
If the event changed the run, the first command is `Append`, which adds an entry to a `GroupCommit`.
Whatever the later commands do outside the loop waits there until that entry is in the journal.

Only the loop's thread changes the controller and the state. While that thread waits, no worker gets
a reply, so slow work goes to a lane: a queue with threads of its own (see `lanes`). A job on a lane
never calls the controller. It returns a follow-up, which the loop runs in step 2.

The clock, the workers, the lanes and the writer are passed in. The tests' simulator runs this same
loop with fakes for them.
"""

import functools
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import structs

from steadytune.backends.base import Workers
from steadytune.controller import events
from steadytune.controller.controller import Controller
from steadytune.controller.guard import UserCodeGuard
from steadytune.driver.group_commit import GroupCommit
from steadytune.driver.lanes import FollowUp, Job, Lane, Lanes
from steadytune.driver.launcher import Launcher
from steadytune.driver.trial_factory import TrialFactory
from steadytune.errors import DamagedError, log
from steadytune.experiment import records as r
from steadytune.experiment.objects import Objects
from steadytune.experiment.state import CheckpointState, RunState
from steadytune.storage.writer.base import RunWriter
from steadytune.worker.messages import Answer, AttemptMessage, Delayed

TICK_S = 0.1
SYNC_S = 0.5  # the least time between timed syncs of a journal in a folder
FLUSH_S = 1.0  # the same in a bucket, where each sync costs a request
GROUP_S = 0.005  # an entry that is this old waits for no further event


class Clock(Protocol):
    """The `time` module, or a simulated clock."""

    def time(self) -> float: ...

    def monotonic(self) -> float: ...


class Listener:
    """Follows the run from outside the controller. Its methods run on the loop's thread."""

    def observe(self, record: r.Record, state: RunState) -> None:
        """Take note of a record. `state` includes its whole entry.

        The entry may still wait for its group, unless the run has users' hooks.
        """

    def before_turn(self, driver: "Driver") -> None:
        """Called at the start of each turn of the loop."""

    def after_turn(self, driver: "Driver") -> None:
        """Called at the end of each turn of the loop."""

    def tick(self, driver: "Driver") -> None:
        """Called about ten times a second."""

    def finish(self, driver: "Driver") -> None:
        """Called once no trial runs any more, before the run is closed."""


class Driver:
    """Connects the controller to the workers, the journal, the search and the listeners.

    Users' hooks may act on what they are shown, and may take long. So if the run `has_hooks`, each
    entry is committed by itself, before any listener sees it.
    """

    def __init__(
        self,
        controller: Controller,
        writer: RunWriter,
        workers: Workers,
        trial_factory: TrialFactory,
        prepare_change: Callable[[events.Requested, int], events.Prepared],
        objects: Objects,
        lanes: Lanes,
        guard: UserCodeGuard,
        has_hooks: bool,
        clock: Clock = time,
    ) -> None:
        self.controller = controller
        self.state = controller.state
        self.writer = writer
        self.lanes = lanes
        self.listeners: Sequence[Listener] = ()
        self.inbox: deque[events.Event] = deque()  # listeners and signal handlers may add to it
        self.to_save: set[str] = set()  # trials that a callback wants a checkpoint of
        self._group = GroupCommit(writer)
        self._has_hooks = has_hooks
        self._is_deciding = False  # whether the state may have records that no entry has yet
        self._launcher = Launcher(
            self.state, writer, workers, objects, lanes, self._group, self.inbox
        )
        self._workers = workers
        self._trial_factory = trial_factory
        self._prepare_change = prepare_change
        self._is_beginning = False
        self._objects = objects
        self._guard = guard
        self._clock = clock
        # The clock's reading at which the run would have begun, had it never been interrupted.
        self._epoch = clock.monotonic() - self.state.elapsed
        self._next_tick = 0.0
        self._next_sync = 0.0
        self._to_delete: list[str] = []  # keys that wait for the delete lane

    @property
    def is_recorded(self) -> bool:
        """Whether the journal has all that the state has."""
        return not self._is_deciding and not self._group.entries

    @property
    def elapsed(self) -> float:
        """How many seconds this driver and all before it have run."""
        return self._clock.monotonic() - self._epoch

    def begin(self, begin: events.Begin, waiting: Sequence[events.Requested]) -> None:
        """Take the run. The requests that have waited are answered before anything starts."""
        self._is_beginning = True
        self.handle(structs.replace(begin, has_requests=bool(waiting)))
        for requested in waiting:
            self.handle(requested)
        self._is_beginning = False
        if waiting:
            self.handle(events.Proceed())

    def run(self) -> None:
        """Drive the run until it is closed. `begin` comes first."""
        while not self.controller.is_done:
            self.turn()
        for listener in self.listeners:
            listener.finish(self)
        self._wait_for_lanes()
        # An entry says how much of the journal was durable, so sync before the last one too.
        self.writer.journal.sync()
        self.handle(events.Close())
        self.writer.journal.sync()

    def _wait_for_lanes(self) -> None:
        # A suggestion, a fetch or a request that is still on its way is of no more use.
        needed = set(Lane) - {Lane.SEARCH, Lane.FETCH, Lane.MAILBOX}
        while self._to_delete or any(map(self.lanes.is_busy, needed)):
            self._start_deleting()
            self._workers.wait(TICK_S)
            self._collect_from_lanes()

    def turn(self) -> None:
        """Wait for something to happen, at most until the next tick, and deal with it."""
        for listener in self.listeners:
            listener.before_turn(self)
        timeout = 0 if self.inbox else max(0.0, self._next_tick - self._clock.monotonic())
        for message in self._workers.wait(timeout):
            self.inbox.append(message)
            self._drain()
        self._group.commit()
        self._collect_from_lanes()
        if self._workers.pool.has_grown:  # Waiting trials may fit, so do not wait for the tick.
            self._workers.pool.has_grown = False
            self.handle(events.Tick())
        now = self._clock.monotonic()
        if now >= self._next_tick:
            self._next_tick = now + TICK_S
            self._tick(now)
        if self._to_delete:
            self._start_deleting()
        for listener in self.listeners:
            listener.after_turn(self)

    def _collect_from_lanes(self) -> None:
        for follow_up in self.lanes.finished():
            follow_up()
        self._drain()
        self._group.commit()

    def _tick(self, now: float) -> None:
        journal = self.writer.journal
        # A driver that has lost the run to another must stop, even if it has nothing to write.
        journal.check()
        self.handle(events.Tick())
        is_sync_due = now >= self._next_sync and not journal.is_synced
        if is_sync_due and not self.lanes.is_busy(Lane.JOURNAL):
            self._next_sync = now + (FLUSH_S if self.writer.is_remote else SYNC_S)
            self.lanes.submit(Lane.JOURNAL, journal.sync)
        for listener in self.listeners:
            listener.tick(self)

    def handle(self, event: events.Event) -> None:
        """Handle an event, after any that wait in the inbox and with all that follow from it."""
        self.inbox.append(event)
        self._drain()
        self._group.commit()

    def _drain(self) -> None:
        """Handle all events in the inbox. An error in a plug-in or the pool becomes the first."""
        while True:
            error = self._guard.error or self._workers.pool.error
            if error and not self.controller.stopping:
                reason = f"interrupted: {str(error).splitlines()[0]}"
                self.inbox.appendleft(events.Interrupt(reason, error))
            if not self.inbox:
                return
            event = self.inbox.popleft()
            self._is_deciding = True
            now = round(self._clock.time() * 1000) / 1000
            elapsed = round(self.elapsed * 1000) / 1000
            commands = self.controller.handle(event, now, elapsed)
            self._is_deciding = bool(commands) and type(commands[0]) is events.Append
            for command in commands:
                self._execute(command)
            unwritten = self._group.entries
            if unwritten and elapsed - unwritten[0].elapsed >= GROUP_S:
                self._group.commit()

    def _execute(self, command: events.Command) -> None:
        """Carry out one command. Whatever comes of it reaches the controller as a later event."""
        match command:
            case events.Append(entry):
                self._append(entry)
            case events.Reply(trial, attempt, answer, once_durable):
                if trial in self.to_save and answer is not Answer.ROOM:
                    self.to_save.remove(trial)
                    answer = Answer.SAVE
                if once_durable:
                    job = functools.partial(self._answer_once_durable, trial, attempt, answer)
                    self._submit(Lane.JOURNAL, job)
                else:
                    self._group.then(self._workers.answer, trial, attempt, answer)
            case events.Launch():
                self._launcher.launch(command)
            case events.Suggest(index):
                self._suggest(index)
            case events.Prepare(requested, index):
                self._prepare(requested, index)
            case events.StoreCheckpoint(checkpoint, is_inherited):
                self._submit(Lane.STORE, lambda: self._store(checkpoint, is_inherited))
            case events.Delete(keys):
                self.delete(keys)
            case events.Kill(trial, attempt):
                self._launcher.kill(trial, attempt)
            case events.Warn(text):
                log.warning("%s", text)

    def _submit(self, lane: Lane, job: Job) -> None:
        self._group.then(self.lanes.submit, lane, job)

    def _suggest(self, index: int) -> None:
        if self._trial_factory.is_quick:
            self.inbox.append(self._trial_factory.suggest(index))
        else:
            suggest = self._trial_factory.suggest_later(index)
            self._submit(Lane.SEARCH, lambda: self.later(suggest()))

    def _prepare(self, requested: events.Requested, index: int) -> None:
        # At the beginning the search lane has had no job yet, so the loop may call the search.
        if self._trial_factory.is_quick or self._is_beginning:
            self.inbox.append(self._prepare_change(requested, index))
        else:
            prepare = functools.partial(self._prepare_change, requested, index)
            self._submit(Lane.SEARCH, lambda: self.later(prepare()))

    def _answer_once_durable(self, trial: str, attempt: int, answer: Answer) -> FollowUp:
        """On the journal lane: sync the journal, and only then let the loop answer the worker."""
        self.writer.journal.sync()

        def send() -> None:
            self._workers.answer(trial, attempt, answer)
            self.handle(AttemptMessage(trial, attempt, Delayed(False)))

        return send

    def later(self, event: events.Event) -> FollowUp:
        """For a job on a lane to return, so that the loop handles `event`."""
        return functools.partial(self.inbox.append, event)

    def _append(self, entry: r.Entry) -> None:
        """Add an entry with the new pickles that it names, and show its records to listeners."""
        while self._objects.unsaved:
            key, data = self._objects.unsaved.popitem()
            self.writer.journal.attach(self.writer.run.object_key(key), data)
        self._group.entries.append(entry)
        self._is_deciding = False
        if self._has_hooks:
            self._group.commit()
        for record in entry.all_records:
            if type(record) is r.Opened:
                # If a power cut lost this record, the next driver would not know that this one
                # ran, and would not tidy up after it.
                self._group.commit()
                self.writer.journal.sync()
            elif type(record) is r.Exited:
                self._discard(self._launcher.take_fetched(record.trial))
            self._trial_factory.observe(record, self.state)
            for listener in self.listeners:
                listener.observe(record, self.state)

    def _store(self, checkpoint: CheckpointState, is_inherited: bool) -> FollowUp:
        """On the store lane: make a staged checkpoint durable."""
        if self.writer.is_remote:
            # Record first. A checkpoint in the bucket that the journal lacks then proves that the
            # journal has lost entries, and is never mere garbage.
            self.writer.journal.sync()
        try:
            self.writer.store_checkpoint(checkpoint, is_inherited)
        except DamagedError as error:
            return self.later(events.CheckpointDamaged(checkpoint.key, str(error)))
        return self.later(events.CheckpointStored(checkpoint.key))

    def delete(self, keys: list[str]) -> None:
        """Drop the local copies of these keys, and delete them once the journal is durable."""
        self._to_delete += keys
        self._discard(keys)

    def _discard(self, keys: list[str]) -> None:
        """Drop the local copies of keys that belong in a bucket.

        This does not wait for the journal to be synced, because staged checkpoints must make room
        for new ones even while the bucket is down.
        """

        def discard() -> FollowUp:
            self.writer.discard(keys)
            return self.later(events.Discarded(keys))

        if keys and self.writer.is_remote:
            self._submit(Lane.DISCARD, discard)

    def _start_deleting(self) -> None:
        if self._to_delete and not self.lanes.is_busy(Lane.DELETE):
            keys = self._to_delete
            self._to_delete = []
            self.lanes.submit(Lane.DELETE, functools.partial(self._delete, keys))

    def _delete(self, keys: list[str]) -> None:
        # Sync first. Otherwise a crash could lose the entry that released these keys, and the
        # next driver would count on files that are gone.
        self.writer.journal.sync()
        self.writer.delete(keys)
