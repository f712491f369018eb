"""Running attempts and their clocks: how long each may stay silent, and how long it has to end."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from steadytune.controller.events import Interrupt, Kill, Reply
from steadytune.controller.recorder import Ledger
from steadytune.controller.settings import Rules
from steadytune.experiment import records as r
from steadytune.experiment.checkpoint_names import checkpoint_name
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.state import TrialState
from steadytune.schedulers.policy import Clone, Decision, Pause
from steadytune.worker.messages import Answer, Mail, Report

MIN_GRACE_S = 3.0  # for a step to end when the run stops, on top of twice the last step's time
MAX_GRACE_S = 60.0  # and for a trainable to unwind once its attempt is over
SAVE_GRACE_S = 600.0


@dataclass
class Flight:
    """What the controller knows of an attempt, and the journal need not."""

    trial: TrialState
    grant: Any
    worker: r.Process | None = None
    heard: float = math.inf  # by `Flights.clock`
    deadline: float = math.inf
    pending: tuple[Report, Decision] | None = None  # while the worker saves
    wish: Pause | Clone | None = None  # to be granted at a result that it can restart from
    overdue: int = 0  # how many of its results the scheduler wished had a checkpoint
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


class Flights:
    def __init__(self, ledger: Ledger, rules: Rules) -> None:
        self._ledger, self._rules = ledger, rules
        self.by_trial: dict[str, Flight] = {}
        self.clock = 0.0  # stands still while the driver does
        self.stopping: Interrupt | None = None

    def sender(self, mail: Mail) -> Flight | None:
        """None if the message is from an attempt that is over."""
        flight = self.by_trial.get(mail.trial)
        is_current = flight and flight.trial.attempts == mail.attempt and not flight.end_rest
        return flight if is_current else None

    def reply(self, flight: Flight, answer: Answer, once_durable: bool = False) -> None:
        flight.heard, flight.is_kept_waiting = self.clock, once_durable
        self._ledger.command(Reply(flight.trial.id, flight.trial.attempts, answer, once_durable))

    def answer(self, flight: Flight, once_durable: bool = False) -> None:
        """Let a report return, or end its attempt, unless its checkpoint must be stored first."""
        if flight.unstored:
            flight.is_kept_waiting = True
        elif flight.trial.decision:
            flight.deadline = self.clock + MAX_GRACE_S
            self.reply(flight, Answer.STOP, once_durable)
        else:
            self.reply(flight, Answer.CONTINUE, once_durable)

    def unblock(self, trial: str, key: str) -> None:
        """A checkpoint is stored, or lost. Answer the report that has waited for that."""
        flight = self.by_trial.get(trial)
        if flight and flight.unstored == key:
            flight.unstored = None
            self.answer(flight, once_durable=True)

    def hurry(self, flight: Flight) -> None:
        """Its attempt is over, so it has only to unwind."""
        flight.deadline = min(flight.deadline, self.clock + MAX_GRACE_S)

    def rest(self, flight: Flight, seconds: float, then: Callable[[], None]) -> None:
        """Its worker has gone. Keep its slot empty for a while, or until the run stops."""
        flight.deadline = self.clock + seconds
        flight.end_rest = then

    def wind_down(self, interrupt: Interrupt) -> None:
        """Stop the run, and give each attempt the time to end its step."""
        if self.stopping:
            return
        self.stopping = interrupt
        # Someone at a keyboard can press Ctrl-C again, so a step that can be saved is waited for.
        is_patient = isinstance(interrupt.error, KeyboardInterrupt) and self._rules.can_save
        for flight in self.by_trial.values():
            if flight.end_rest:
                continue
            last = flight.trial.last
            grace = min(MIN_GRACE_S + 2 * (last.took if last else 0), MAX_GRACE_S)
            if flight.worker is None:
                self.kill(flight)
            elif flight.pending or flight.is_saving:
                flight.deadline = self.clock + SAVE_GRACE_S
            elif not flight.trial.decision and not is_patient:
                flight.deadline = self.clock + grace

    def tick(self, seconds: float) -> Iterator[Flight]:
        """Kill the attempts whose time is up, and yield those that have stalled."""
        self.clock += seconds
        timeout = self._rules.stall_timeout_s or math.inf
        for flight in list(self.by_trial.values()):
            if flight.end_rest:
                if self.stopping or self.clock > flight.deadline:
                    flight.end_rest()
            elif flight.is_killed:
                continue
            elif flight.is_kept_waiting:
                flight.deadline += seconds
            elif self.clock - flight.heard > timeout:
                yield flight
            elif self.clock > flight.deadline:
                self.kill(flight)

    def kill(self, flight: Flight) -> None:
        trial = flight.trial
        if self.stopping and not trial.decision:
            self._ledger.decide(trial, Status.PAUSED, Cause.INTERRUPTED, self.stopping.reason)
        if not flight.is_killed:
            flight.is_killed, flight.pending = True, None
            self._ledger.command(Kill(trial.id, trial.attempts))
