"""The controller's answers to what workers say.

A result and the decision on it are one entry. When the decision needs a checkpoint that the result
lacks, the worker is asked for it first, and all three are recorded together.
"""

import math
from collections.abc import Callable

from msgspec import structs

from steadytune.controller.endings import Endings, result_record
from steadytune.controller.events import Delete, Reply
from steadytune.controller.live_attempts import MIN_GRACE_S, SAVE_GRACE_S, Flight, Flights
from steadytune.controller.recorder import Ledger
from steadytune.controller.settings import Rules
from steadytune.controller.staging_quota import Staging
from steadytune.experiment import records as r
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.state import TrialState
from steadytune.experiment.steps import Step
from steadytune.schedulers.policy import CONTINUE, Continue, Decision, Pause, Stop
from steadytune.worker import messages as m
from steadytune.worker.messages import Answer

_PATIENT_RESULTS = 20  # before saying that a trial which should pause saves no checkpoints


class Attempts:
    def __init__(
        self,
        ledger: Ledger,
        rules: Rules,
        flights: Flights,
        staging: Staging,
        endings: Endings,
        judge: Callable[[TrialState, Step, m.Report], Decision],
    ) -> None:
        self._ledger, self._rules, self._flights = ledger, rules, flights
        self._staging, self._endings, self._judge = staging, endings, judge

    def receive(self, mail: m.Mail) -> None:
        flight, message = self._flights.sender(mail), mail.message
        if flight is None:
            self._turn_away(mail)
            return
        match message:
            case m.Report():
                self._report(flight, message)
            case m.Reserve():
                self._staging.reserve(flight, message)
            case m.Saved():
                self._saved(flight, message)
            case m.Began(worker):
                flight.worker, flight.heard = worker, self._flights.clock
            case m.Delayed(is_delayed):
                flight.heard = self._flights.clock if flight.worker else math.inf
                flight.is_kept_waiting = is_delayed
            case m.Notice(text):
                self._ledger.warn_once(f"Trial {flight.trial.created.name} {text}", topic=text)
            case m.Draining():
                flight.wish = Pause("moves, with no retry used: its node is being drained")
            case m.Signalled():
                flight.is_signalled = True
            case m.Returned() if not flight.trial.decision:
                self._endings.enact(flight.trial, Stop("completed", Cause.COMPLETED))
            case m.Raised(failure):
                self._endings.fail(flight, failure)
            case m.Gone(failure):
                if flight.overdue and flight.trial.next_status is Status.TERMINATED:
                    self._tell_of_no_checkpoints(flight.trial)
                self._endings.gone(flight, failure)

    def _turn_away(self, mail: m.Mail) -> None:
        """Drop a message from an attempt that is over, and any checkpoint that came with it."""
        ledger, message = self._ledger, mail.message
        saved = message.checkpoint if isinstance(message, m.Report) else message
        if isinstance(saved, m.Saved):
            key = f"{ledger.state.trials[mail.trial].created.folder}/{saved.name}"
            if key not in ledger.state.checkpoints:
                ledger.command(Delete([key]))
        if isinstance(message, m.Report | m.Saved | m.Reserve):
            ledger.command(Reply(mail.trial, mail.attempt, Answer.STOP))

    def _report(self, flight: Flight, report: m.Report) -> None:
        trial, attempt = flight.trial, flight.trial.attempt
        assert attempt is not None
        if flight.pending or report.iteration <= _iteration(trial):
            return  # a repeat
        has_had_its_chance = flight.is_on_last_chance and not flight.is_signalled
        if has_had_its_chance and not (report.checkpoint or report.is_last or trial.decision):
            self._endings.decide(trial, self._interruption() or CONTINUE)
        if trial.decision:
            self._turn_away(m.Mail(trial.id, attempt.number, report))
            return
        if attempt.worker is None:
            attempt = structs.replace(attempt, worker=flight.worker)
        numbers = report.iteration, report.took, report.total, self._ledger.time
        decision = self._judge(trial, Step(report.metrics, *numbers, False, attempt), report)
        decision = self._temper(flight, decision, self._rules.can_save or bool(report.checkpoint))
        if self._rules.can_save and not report.checkpoint and self._needs_checkpoint(decision):
            flight.pending = report, decision
            flight.deadline = max(flight.deadline, self._flights.clock + SAVE_GRACE_S)
            self._flights.reply(flight, Answer.SAVE)
        else:
            self._accept(flight, report, report.checkpoint, decision)

    def _interruption(self) -> Pause | None:
        stopping = self._flights.stopping
        return Pause(stopping.reason, Cause.INTERRUPTED) if stopping else None

    def _temper(self, flight: Flight, decision: Decision, is_resumable: bool) -> Decision:
        """Put a pause off until it loses no work, and pause if the run is stopping."""
        if isinstance(decision, Pause) and not is_resumable:
            flight.wish, decision = decision, self.await_checkpoint(flight.trial)
        if not isinstance(decision, Continue):
            return decision
        if flight.wish and is_resumable:
            return flight.wish
        may_gain = flight.is_signalled or not flight.trial.points
        if self._flights.stopping and not is_resumable and may_gain:
            # Its handler may be about to save. Or a pause would forfeit all its work, and this may
            # be the report that it ends with.
            if not flight.is_on_last_chance:
                flight.is_on_last_chance = True
                soon = self._flights.clock + MIN_GRACE_S
                is_bounded = flight.is_signalled and flight.deadline < math.inf
                flight.deadline = max(flight.deadline, soon) if is_bounded else soon
            return decision
        return self._interruption() or decision

    def _needs_checkpoint(self, decision: Decision) -> bool:
        if isinstance(decision, Stop):
            return self._rules.save_at_end
        return decision.save if isinstance(decision, Continue) else isinstance(decision, Pause)

    def await_checkpoint(self, trial: TrialState) -> Continue:
        flight = self._flights.by_trial[trial.id]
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

    def _saved(self, flight: Flight, saved: m.Saved) -> None:
        trial = flight.trial
        if not flight.next_checkpoint.endswith(f"/{saved.name}"):
            return  # a repeat
        if flight.pending:
            (report, decision), flight.pending = flight.pending, None
            self._accept(flight, report, saved, self._temper(flight, decision, True))
        elif flight.is_killed or (trial.clones and trial.clones[-1].length == trial.length):
            self._turn_away(m.Mail(trial.id, trial.attempts, saved))
        else:  # a callback asked for it
            self._stage(flight, saved)
            self._flights.answer(flight)

    def _accept(
        self, flight: Flight, report: m.Report, saved: m.Saved | None, decision: Decision
    ) -> None:
        self._ledger.record(result_record(flight, report, done=isinstance(decision, Stop)))
        if saved:
            self._stage(flight, saved)
        if not isinstance(decision, Continue) and not flight.trial.decision:
            self._endings.decide(flight.trial, decision)
        self._flights.answer(flight)

    def _stage(self, flight: Flight, saved: m.Saved) -> None:
        key = flight.next_checkpoint
        self._staging.end_save(flight)
        self._ledger.record(r.Staged(flight.trial.id, key, saved.manifest))
        flight.unstored = key if self._rules.waits_for_store else None


def _iteration(trial: TrialState) -> int:
    """The iteration that the trial's running attempt has reached."""
    assert trial.attempt is not None
    has_reported = trial.last is not None and trial.last.attempt is trial.attempt
    return trial.last.iteration if trial.last and has_reported else trial.attempt.iteration
