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

MIN_GRACE_S = 3.0  # for a step to end when the run stops, on top of twice the last step's time
MAX_GRACE_S = 60.0  # and for a trainable to unwind once its attempt is over
SAVE_GRACE_S = 600.0


@dataclass
class LiveAttempt:
    """What the controller knows of an attempt, and the journal need not."""

    trial: TrialState
    grant: Any
    worker: r.Process | None = None
    last_heard_at: float = math.inf  # by `LiveAttempts.clock`
    deadline: float = math.inf
    pending: tuple[Report, Decision] | None = None  # while the worker saves
    deferred_decision: Pause | Clone | None = (
        None  # to be granted at a result that it can restart from
    )
    results_without_checkpoint: int = (
        0  # how many of its results the scheduler wished had a checkpoint
    )
    unstored: str | None = None  # the checkpoint that its answer waits for
    rest_s: float = 0.0  # how long its slot is to stay empty after it
    waits: int = 0  # how often it found staging full
    is_saving: bool = False
    is_kept_waiting: bool = False  # by us, so that its clocks stand still
    is_on_last_chance: bool = False  # to end by itself, when the run stops
    is_signalled: bool = False  # so it may be about to save, and to end by itself
    is_killed: bool = False
    end_rest: Callable[[], None] | None = None  # while it keeps its slot without a worker

    @property
    def next_checkpoint(self) -> str:
        """The key of the checkpoint that it would write next."""
        trial = self.trial
        return f"{trial.created.folder}/{checkpoint_name(trial.checkpoints_made, trial.attempts)}"


class LiveAttempts:
    def __init__(self, recorder: Recorder, settings: ControllerSettings) -> None:
        self._recorder = recorder
        self._settings = settings
        self.by_trial: dict[str, LiveAttempt] = {}
        self.clock = 0.0  # stands still while the driver does
        self.stopping: Interrupt | None = None

    def sender(self, incoming: AttemptMessage) -> LiveAttempt | None:
        """None if the message is from an attempt that is over."""
        live = self.by_trial.get(incoming.trial)
        is_current = live and live.trial.attempts == incoming.attempt and not live.end_rest
        return live if is_current else None

    def reply(self, live: LiveAttempt, answer: Answer, once_durable: bool = False) -> None:
        live.last_heard_at = self.clock
        live.is_kept_waiting = once_durable
        self._recorder.command(Reply(live.trial.id, live.trial.attempts, answer, once_durable))

    def answer(self, live: LiveAttempt, once_durable: bool = False) -> None:
        """Let a report return, or end its attempt, unless its checkpoint must be stored first."""
        if live.unstored:
            live.is_kept_waiting = True
        elif live.trial.decision:
            live.deadline = self.clock + MAX_GRACE_S
            self.reply(live, Answer.STOP, once_durable)
        else:
            self.reply(live, Answer.CONTINUE, once_durable)

    def unblock(self, trial: str, key: str) -> None:
        """A checkpoint is stored, or lost. Answer the report that has waited for that."""
        live = self.by_trial.get(trial)
        if live and live.unstored == key:
            live.unstored = None
            self.answer(live, once_durable=True)

    def shorten_deadline(self, live: LiveAttempt) -> None:
        """Its attempt is over, so it has only to unwind."""
        live.deadline = min(live.deadline, self.clock + MAX_GRACE_S)

    def rest(self, live: LiveAttempt, seconds: float, then: Callable[[], None]) -> None:
        """Its worker has gone. Keep its slot empty for a while, or until the run stops."""
        live.deadline = self.clock + seconds
        live.end_rest = then

    def wind_down(self, interrupt: Interrupt) -> None:
        """Stop the run, and give each attempt the time to end its step."""
        if self.stopping:
            return
        self.stopping = interrupt
        # Someone at a keyboard can press Ctrl-C again, so a step that can be saved is waited for.
        is_patient = isinstance(interrupt.error, KeyboardInterrupt) and self._settings.can_save
        for live in self.by_trial.values():
            if live.end_rest:
                continue
            last = live.trial.last
            grace = min(MIN_GRACE_S + 2 * (last.took if last else 0), MAX_GRACE_S)
            if live.worker is None:
                self.kill(live)
            elif live.pending or live.is_saving:
                live.deadline = self.clock + SAVE_GRACE_S
            elif not live.trial.decision and not is_patient:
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
        trial = live.trial
        if self.stopping and not trial.decision:
            self._recorder.decide(trial, Status.PAUSED, Cause.INTERRUPTED, self.stopping.reason)
        if not live.is_killed:
            live.is_killed = True
            live.pending = None
            self._recorder.command(Kill(trial.id, trial.attempts))
