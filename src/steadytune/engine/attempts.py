"""The controller's dealings with running attempts: their reports, their ends and their silences.

A result and the decision on it are one entry. When the decision needs a checkpoint that the result
lacks, the worker is asked for it first, and all three are recorded together.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec import structs

from steadytune.backends.base import Pool
from steadytune.engine.events import Delete, Interrupt, Kill, Launch, Reply
from steadytune.engine.ledger import Ledger
from steadytune.engine.rules import Rules
from steadytune.engine.staging import Staging
from steadytune.errors import StorageError
from steadytune.experiment import records as r
from steadytune.experiment.records import Cause, Failure, Fault, Status
from steadytune.experiment.state import TrialState
from steadytune.experiment.steps import Step
from steadytune.schedulers.policy import CONTINUE, Clone, Continue, Decision, Pause, Stop
from steadytune.storage.folder import PARTIAL
from steadytune.storage.manifest import checkpoint_name
from steadytune.worker import messages as m
from steadytune.worker.messages import Answer

MIN_GRACE_S = 3.0  # for a step to end when the run stops, on top of twice the last step's time
MAX_GRACE_S = 60.0  # and for a trainable to unwind once its attempt is over
SAVE_GRACE_S = 600.0
_PATIENT_RESULTS = 20
_WAITS_BEFORE_ADVICE = 3


@dataclass
class _Flight:
    """What the controller knows of an attempt, and the journal need not."""

    trial: TrialState
    grant: Any
    worker: r.Process | None = None
    heard: float = math.inf  # by the attempts' clock
    deadline: float = math.inf
    pending: tuple[m.Report, Decision] | None = None  # while the worker saves
    wish: Pause | Clone | None = None  # to be granted at a result that it can restart from
    overdue: int = 0  # how many of its results the scheduler wished had a checkpoint
    unstored: str | None = None  # the checkpoint that its answer waits for
    is_kept_waiting: bool = False  # by us, so that its clocks stand still
    waits: int = 0  # how often it found staging full
    is_on_last_chance: bool = False  # to end by itself, when the run stops
    is_killed: bool = False


class Attempts:
    def __init__(
        self,
        ledger: Ledger,
        rules: Rules,
        pool: Pool,
        judge: Callable[[TrialState, Step, m.Report], Decision],
        stop: Callable[[Interrupt], None],
    ) -> None:
        self._ledger, self._rules, self._pool = ledger, rules, pool
        self._judge, self._stop = judge, stop
        self._flights: dict[str, _Flight] = {}
        self._staging = Staging(rules.max_staged_bytes, ledger.state)
        self._clock = 0.0  # stands still while the driver does
        self.stopping: Interrupt | None = None
        self.first_failed: TrialState | None = None

    def launch(self, trial: TrialState, grant: Any) -> None:
        self._flights[trial.id] = _Flight(trial, grant)
        self._ledger.command(Launch(trial, grant))

    def receive(self, mail: m.Mail) -> None:
        flight, message = self._sender(mail), mail.message
        if flight is None:
            self._turn_away(mail)
        elif type(message) is m.Report:
            self._report(flight, message)
        elif type(message) is m.Began:
            flight.worker, flight.heard = message.worker, self._clock
        elif type(message) is m.Reserve:
            self._reserve(flight, message)
        elif type(message) is m.Saved:
            self._saved(flight, message)
        elif type(message) is m.Returned:
            self.enact(flight.trial, Stop("completed", Cause.COMPLETED), unless_decided=True)
        elif type(message) is m.Raised:
            self._fail(flight, message.failure)
        elif type(message) is m.Gone:
            self._gone(flight, message.failure)

    def _sender(self, mail: m.Mail) -> _Flight | None:
        flight = self._flights.get(mail.trial)
        return flight if flight and flight.trial.attempts == mail.attempt else None

    def _turn_away(self, mail: m.Mail) -> None:
        """Drop a message from an attempt that is over, and any checkpoint that came with it."""
        message = mail.message
        if isinstance(message, m.Reserve):
            self._ledger.command(Reply(mail.trial, mail.attempt, Answer.STOP))
        elif isinstance(message, m.Report | m.Saved):
            saved = message.checkpoint if isinstance(message, m.Report) else message
            folder = self._ledger.state.trials[mail.trial].created.folder
            if saved and (key := f"{folder}/{saved.name}") not in self._ledger.state.checkpoints:
                self._ledger.command(Delete([key]))
            self._ledger.command(Reply(mail.trial, mail.attempt, Answer.STOP))

    def _report(self, flight: _Flight, report: m.Report) -> None:
        trial, attempt = flight.trial, flight.trial.attempt
        assert attempt is not None
        if flight.pending or report.iteration <= _iteration(trial):
            return  # a repeat
        is_worth_keeping = report.checkpoint or report.is_last or self._rules.can_save
        if self.stopping and flight.is_on_last_chance and not (is_worth_keeping or trial.decision):
            self._decide(trial, Pause(self.stopping.reason, Cause.INTERRUPTED))
        if trial.decision:
            self._turn_away(m.Mail(trial.id, attempt.number, report))
            return
        if attempt.worker is None:
            attempt = structs.replace(attempt, worker=flight.worker)
        numbers = report.iteration, report.took, report.total, self._ledger.time
        decision = self._judge(trial, Step(report.metrics, *numbers, False, attempt), report)
        can_save = self._rules.can_save and not report.checkpoint
        if isinstance(decision, Pause) and not (can_save or report.checkpoint):
            flight.wish, decision = decision, self.await_checkpoint(trial)
        if isinstance(decision, Continue):
            if flight.wish and (can_save or report.checkpoint):
                decision = flight.wish
            elif self.stopping and not is_worth_keeping and not trial.points:
                # A pause would forfeit all its work, and this may be the report that it ends with.
                flight.is_on_last_chance = True
                flight.deadline = self._clock + MIN_GRACE_S
            elif self.stopping:
                decision = Pause(self.stopping.reason, Cause.INTERRUPTED)
        if can_save and self._needs_checkpoint(decision):
            flight.pending = report, decision
            if flight.deadline < math.inf:
                flight.deadline = self._clock + SAVE_GRACE_S
            self._reply(flight, Answer.SAVE)
        else:
            self._accept(flight, report, report.checkpoint, decision)

    def await_checkpoint(self, trial: TrialState) -> Continue:
        flight = self._flights[trial.id]
        flight.overdue += 1
        if flight.overdue == _PATIENT_RESULTS:
            self._tell_of_no_checkpoints(trial)
        return CONTINUE

    def _tell_of_no_checkpoints(self, trial: TrialState) -> None:
        if not trial.checkpoints_made:
            self._ledger.warn_once(
                "The scheduler can pause or clone a trial only at a checkpoint, and trial "
                f"{trial.created.name} has saved none, so it ran on. Pass checkpoint= to report, "
                "and start from get_checkpoint(); in a class, implement save_checkpoint.",
                topic="no checkpoints",
            )

    def _needs_checkpoint(self, decision: Decision) -> bool:
        if isinstance(decision, Continue):
            return decision.save
        return (
            self._rules.save_at_end if isinstance(decision, Stop) else isinstance(decision, Pause)
        )

    def _reserve(self, flight: _Flight, request: m.Reserve) -> None:
        trial, key = flight.trial, _next_key(flight.trial)
        if key.endswith(f"/{request.name}") and self._staging.ask(trial.id, key, request.size):
            flight.is_kept_waiting = True
            self._give_room()
            flight.waits += flight.is_kept_waiting
            if flight.waits == _WAITS_BEFORE_ADVICE:
                self._ledger.warn_once(
                    "Checkpoints are made faster than they are uploaded, so trials wait in report. "
                    "Save less often; or set CheckpointConfig(num_to_keep=...) and let "
                    "SyncConfig(max_staged_bytes=...) hold three checkpoints per running trial, "
                    "so that superseded ones are skipped."
                )

    def _give_room(self) -> None:
        for trial in self._staging.admit():
            flight = self._flights[trial]
            self._reply(flight, Answer.ROOM)
            if not self._rules.can_save:  # the copying is our work, not the trial's silence
                flight.heard += SAVE_GRACE_S
            flight.deadline = max(flight.deadline, self._clock + SAVE_GRACE_S)

    def unstaged(self, keys: list[str]) -> None:
        """These checkpoints' local copies are gone."""
        for key in keys:
            self._staging.free(key)
        self._give_room()

    def unblock(self, trial: str, key: str) -> None:
        """A checkpoint is stored, or lost. Answer the report that has waited for that."""
        flight = self._flights.get(trial)
        if flight and flight.unstored == key:
            flight.unstored = None
            self._answer(flight, once_durable=True)

    def _saved(self, flight: _Flight, saved: m.Saved) -> None:
        trial = flight.trial
        if saved.name != checkpoint_name(trial.checkpoints_made, trial.attempts):
            return  # a repeat
        if flight.pending:
            (report, decision), flight.pending = flight.pending, None
            if self.stopping and isinstance(decision, Continue):
                decision = Pause(self.stopping.reason, Cause.INTERRUPTED)
            self._accept(flight, report, saved, decision)
        elif flight.is_killed or (trial.clones and trial.clones[-1].length == trial.length):
            self._turn_away(m.Mail(trial.id, trial.attempts, saved))
        else:  # a callback asked for it
            self._stage(flight, saved)
            self._answer(flight)

    def _accept(
        self, flight: _Flight, report: m.Report, saved: m.Saved | None, decision: Decision
    ) -> None:
        trial = flight.trial
        self._record_result(flight, report, done=isinstance(decision, Stop))
        if saved:
            self._stage(flight, saved)
        if not isinstance(decision, Continue) and not trial.decision:
            self._decide(trial, decision)
        self._answer(flight)

    def _answer(self, flight: _Flight, once_durable: bool = False) -> None:
        if flight.unstored:
            flight.is_kept_waiting = True
        elif flight.trial.decision:
            flight.deadline = self._clock + MAX_GRACE_S
            self._reply(flight, Answer.STOP, once_durable)
        else:
            self._reply(flight, Answer.CONTINUE, once_durable)

    def _record_result(self, flight: _Flight, report: m.Report, done: bool) -> None:
        trial = flight.trial
        worker = None if trial.attempt and trial.attempt.worker else flight.worker
        numbers = report.iteration, report.took, report.total
        self._ledger.record(r.Reported(trial.id, report.metrics, *numbers, done, worker))

    def _stage(self, flight: _Flight, saved: m.Saved) -> None:
        key = f"{flight.trial.created.folder}/{saved.name}"
        self._ledger.record(r.Staged(flight.trial.id, key, saved.manifest))
        flight.unstored = key if self._rules.waits_for_store else None
        self._staging.written(key)

    def _reply(self, flight: _Flight, answer: Answer, once_durable: bool = False) -> None:
        flight.heard, flight.is_kept_waiting = self._clock, once_durable
        self._ledger.command(Reply(flight.trial.id, flight.trial.attempts, answer, once_durable))

    def answered(self, trial: str, attempt: int) -> None:
        """A reply that had to wait has been sent."""
        flight = self._flights.get(trial)
        if flight and flight.trial.attempts == attempt:
            flight.heard, flight.is_kept_waiting = self._clock, False

    def enact(self, trial: TrialState, decision: Decision, unless_decided: bool = False) -> None:
        """Carry out a decision that was not made on one of the trial's results."""
        flight = self._flights.get(trial.id)
        if flight and not trial.decision and not isinstance(decision, Stop):
            flight.wish = None if isinstance(decision, Continue) else decision
            return
        if not (unless_decided and trial.decision):
            self._decide(trial, decision)
        if flight:
            flight.deadline = min(flight.deadline, self._clock + MAX_GRACE_S)
        self._ledger.settle(trial)

    def _decide(self, trial: TrialState, decision: Decision) -> None:
        ledger = self._ledger
        if isinstance(decision, Stop):
            ledger.decide(trial, Status.TERMINATED, decision.cause, decision.reason)
        elif isinstance(decision, Pause):
            ledger.decide(trial, Status.PAUSED, decision.cause, decision.reason)
        else:
            if isinstance(decision, Clone):
                key, config = decision.checkpoint, decision.config
                donor = ledger.state.checkpoints[key].trial
                ledger.record(r.Cloned(trial.id, donor, key, config, decision.changes))
            ledger.decide(trial, Status.PAUSED, Cause.YIELDED, decision.reason)

    def _fail(self, flight: _Flight, failure: Failure) -> None:
        ledger, trial = self._ledger, flight.trial
        flight.deadline = min(flight.deadline, self._clock + MAX_GRACE_S)
        pending, flight.pending = flight.pending, None
        if trial.decision:
            if failure.fault is Fault.EXCEPTION and failure != trial.failure:
                text = f"Trial {trial.created.name} raised while it was ending: {failure.summary}"
                ledger.warn_once(text, topic=failure.summary)
            return
        if failure.fault is Fault.DISK_FULL:
            error = StorageError(
                f"Trial {trial.created.name} found the disk full ({failure.summary}). Nothing "
                "stored is lost. Free some space or raise the limit, then resume with "
                "RunConfig(resume=True)."
            )
            self._stop(Interrupt("interrupted: the disk is full", error))
        if self.stopping and (self.stopping.by_signal or failure.fault is Fault.DISK_FULL):
            # The signal that stopped the run may well have hit this trial's processes too.
            if not trial.decision:
                ledger.decide(trial, Status.PAUSED, Cause.INTERRUPTED, self.stopping.reason)
            return
        ledger.record(r.Failed(trial.id, failure))
        limit = self._rules.max_failures
        if limit < 0 or trial.failures <= limit:
            reason = f"retry {trial.failures} after {failure.summary}"
            ledger.decide(trial, Status.PENDING, Cause.RETRY, reason)
        else:
            if pending:  # the save failed, but the result is real
                self._record_result(flight, pending[0], done=False)
            ledger.decide(trial, Status.ERROR, Cause.FAILED, failure.summary)
            self.note_error(trial)

    def note_error(self, trial: TrialState) -> None:
        if self._rules.fail_fast and not self.stopping:
            self.first_failed = trial
            self._stop(Interrupt(f"interrupted: fail_fast, after {trial.created.name} failed"))

    def _gone(self, flight: _Flight, failure: Failure | None) -> None:
        trial = flight.trial
        self._fail(flight, failure or Failure(Fault.CRASH, "The trial's worker went away."))
        key = _next_key(trial)
        if self._staging.knows(key) or (failure and trial.next_status is not Status.TERMINATED):
            self._staging.withdraw(key)
            self._ledger.command(Delete([key + PARTIAL, key]))  # which it may have been writing
        if flight.overdue and trial.next_status is Status.TERMINATED:
            self._tell_of_no_checkpoints(trial)
        self._exit(flight)
        self._give_room()

    def _exit(self, flight: _Flight) -> None:
        del self._flights[flight.trial.id]
        self._pool.give_back(flight.grant)
        self._ledger.record(r.Exited(flight.trial.id))
        self._ledger.settle(flight.trial)

    def call_off(self, trial: TrialState) -> None:
        """End an attempt whose worker was never started."""
        if not trial.decision:
            self._ledger.decide(trial, Status.PENDING, Cause.REOPENED, "waiting to start again")
        self._exit(self._flights[trial.id])

    def wind_down(self, interrupt: Interrupt) -> None:
        """Give each attempt the time to end its step."""
        self.stopping = interrupt
        # Someone at a keyboard can press Ctrl-C again, so a step that can be saved is waited for.
        is_patient = isinstance(interrupt.error, KeyboardInterrupt) and self._rules.can_save
        for flight in self._flights.values():
            last = flight.trial.last
            grace = min(MIN_GRACE_S + 2 * (last.took if last else 0), MAX_GRACE_S)
            if flight.worker is None:
                self._kill(flight)
            elif flight.pending or self._staging.knows(_next_key(flight.trial)):
                flight.deadline = self._clock + SAVE_GRACE_S
            elif not flight.trial.decision and not is_patient:
                flight.deadline = self._clock + grace

    def tick(self, seconds: float) -> None:
        self._clock += seconds
        timeout = self._rules.stall_timeout_s or math.inf
        for flight in self._flights.values():
            if flight.is_killed:
                continue
            if flight.is_kept_waiting:
                flight.deadline += seconds
            elif self._clock - flight.heard > timeout:
                summary = f"The trial was silent for {timeout:g} s, its stall_timeout_s."
                self._fail(flight, Failure(Fault.STALL, summary))
                self._kill(flight)
            elif self._clock > flight.deadline:
                self._kill(flight)

    def _kill(self, flight: _Flight) -> None:
        trial = flight.trial
        if self.stopping and not trial.decision:
            self._ledger.decide(trial, Status.PAUSED, Cause.INTERRUPTED, self.stopping.reason)
        flight.is_killed, flight.pending = True, None
        self._ledger.command(Kill(trial.id, trial.attempts))


def _next_key(trial: TrialState) -> str:
    return f"{trial.created.folder}/{checkpoint_name(trial.checkpoints_made, trial.attempts)}"


def _iteration(trial: TrialState) -> int:
    """The iteration that the trial's running attempt has reached."""
    assert trial.attempt is not None
    has_reported = trial.last is not None and trial.last.attempt is trial.attempt
    return trial.last.iteration if trial.last and has_reported else trial.attempt.iteration
