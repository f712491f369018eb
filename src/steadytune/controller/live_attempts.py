"""Running attempts and their clocks: how long each may stay silent, and how long it has to end."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from steadytune.controller.events import Interrupt, Kill, Reply
from steadytune.controller.recorder import Recorder
from steadytune.controller.settings import ControllerSettings
from steadytune.experiment import records as r
from steadytune.experiment.checkpoint_names import checkpoint_name
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.state import TrialState
from steadytune.schedulers.policy import Clone, Decision, Pause
from steadytune.worker.messages import Answer, AttemptMessage, Report

# When the run stops, a step has this long to end, on top of twice the time of the step before it.
MIN_GRACE_S = 3.0
# The most that such a step gets, and the time that a trainable has to unwind after its attempt.
MAX_GRACE_S = 60.0
# The time that a worker has to write a checkpoint.
SAVE_GRACE_S = 600.0


@dataclass
class LiveAttempt:
    """What the controller knows of a running attempt beyond what the journal holds.

    Its times are readings of `LiveAttempts.clock`.
    """

    trial: TrialState
    grant: Any  # the room that it holds in the pool
    worker: r.Process | None = None  # None until the worker has said `Began`
    last_heard_at: float = math.inf  # when its silence began. It cannot stall before `Began`
    deadline: float = math.inf  # when it is killed, or when its rest ends
    # A result and the decision on it, which are recorded once the worker has saved as asked.
    pending: tuple[Report, Decision] | None = None
    # A pause or a clone that waits for a result from which the trial can start again.
    deferred_decision: Pause | Clone | None = None
    # At how many results the scheduler would have paused or cloned it, given a checkpoint.
    results_without_checkpoint: int = 0
    awaited_checkpoint: str | None = None  # must be stored before its report is answered
    rest_s: float = 0.0  # how long its slot stays empty after its worker has gone
    staging_waits: int = 0  # how often it found staging full
    is_saving: bool = False  # from its `Reserve` until the checkpoint is staged
    is_kept_waiting: bool = False  # it waits for the driver, so its clocks stand still
    is_on_last_chance: bool = False  # the run is stopping, and it may report once more
    is_signalled: bool = False  # it got a signal, so it may be about to save and end by itself
    is_killed: bool = False
    # Set while it rests, which is to keep its slot without a worker. Calling it ends the attempt.
    end_rest: Callable[[], None] | None = None

    @property
    def next_checkpoint(self) -> str:
        """The key of the checkpoint that it would write next."""
        trial = self.trial
        return f"{trial.created.folder}/{checkpoint_name(trial.checkpoints_made, trial.attempts)}"


class LiveAttempts:
    """The attempts that have started and not yet exited.

    It replies to their workers, finds those that stay silent, and kills those that take too long
    to end.
    """

    def __init__(self, recorder: Recorder, settings: ControllerSettings) -> None:
        self._recorder = recorder
        self._settings = settings
        self.by_trial: dict[str, LiveAttempt] = {}
        self.clock = 0.0  # seconds, without those in which the driver was too busy to tick
        self.stopping: Interrupt | None = None  # why the run is being cut short, if it is

    def sender(self, incoming: AttemptMessage) -> LiveAttempt | None:
        """The attempt that a message is from, or None if that attempt is over."""
        live = self.by_trial.get(incoming.trial)
        is_current = live and live.trial.attempts == incoming.attempt and not live.end_rest
        return live if is_current else None

    def reply(self, live: LiveAttempt, answer: Answer, once_durable: bool = False) -> None:
        """Send an answer. The worker's silence counts from now."""
        live.last_heard_at = self.clock
        live.is_kept_waiting = once_durable
        self._recorder.command(Reply(live.trial.id, live.trial.attempts, answer, once_durable))

    def answer(self, live: LiveAttempt, once_durable: bool = False) -> None:
        """Let a report return, or end its attempt, unless its checkpoint must be stored first."""
        if live.awaited_checkpoint:
            live.is_kept_waiting = True
        elif live.trial.decision:
            live.deadline = self.clock + MAX_GRACE_S
            self.reply(live, Answer.STOP, once_durable)
        else:
            self.reply(live, Answer.CONTINUE, once_durable)

    def unblock(self, trial: str, key: str) -> None:
        """A checkpoint is stored, or lost. Answer the report that has waited for that."""
        live = self.by_trial.get(trial)
        if live and live.awaited_checkpoint == key:
            live.awaited_checkpoint = None
            self.answer(live, once_durable=True)

    def shorten_deadline(self, live: LiveAttempt) -> None:
        """Leave a worker only the time to unwind, because its attempt is over."""
        live.deadline = min(live.deadline, self.clock + MAX_GRACE_S)

    def rest(self, live: LiveAttempt, seconds: float, then: Callable[[], None]) -> None:
        """Keep the slot of a worker that has gone empty for `seconds`, or until the run stops."""
        live.deadline = self.clock + seconds
        live.end_rest = then

    def wind_down(self, interrupt: Interrupt) -> None:
        """Stop the run, and give each attempt the time to end its step."""
        if self.stopping:
            return
        self.stopping = interrupt
        # Someone at a keyboard can press Ctrl-C again, so a step that can be saved is waited for.
        waits_for_step = isinstance(interrupt.error, KeyboardInterrupt) and self._settings.can_save
        for live in self.by_trial.values():
            if live.end_rest:
                continue
            last = live.trial.last
            grace = min(MIN_GRACE_S + 2 * (last.took if last else 0), MAX_GRACE_S)
            if live.worker is None:
                self.kill(live)
            elif live.pending or live.is_saving:
                live.deadline = self.clock + SAVE_GRACE_S
            elif not live.trial.decision and not waits_for_step:
                live.deadline = self.clock + grace

    def tick(self, seconds: float) -> Iterator[LiveAttempt]:
        """Kill the attempts whose time is up, and yield those that have stalled."""
        self.clock += seconds
        timeout = self._settings.stall_timeout_s or math.inf
        for live in list(self.by_trial.values()):
            if live.end_rest:
                if self.stopping or self.clock > live.deadline:
                    live.end_rest()
            elif live.is_killed:
                continue
            elif live.is_kept_waiting:
                live.deadline += seconds
            elif self.clock - live.last_heard_at > timeout:
                yield live
            elif self.clock > live.deadline:
                self.kill(live)

    def kill(self, live: LiveAttempt) -> None:
        """Kill a worker, once. If the run is stopping, an undecided trial counts as interrupted."""
        trial = live.trial
        if self.stopping and not trial.decision:
            self._recorder.decide(trial, Status.PAUSED, Cause.INTERRUPTED, self.stopping.reason)
        if not live.is_killed:
            live.is_killed = True
            live.pending = None
            self._recorder.command(Kill(trial.id, trial.attempts))
