"""How attempts end: by a decision, by a failure, or because the run stops."""

import functools

from msgspec import structs

from steadytune.controller.events import Delete, Interrupt
from steadytune.controller.live_attempts import Flight, Flights
from steadytune.controller.pool import Pool
from steadytune.controller.recorder import Ledger
from steadytune.controller.setbacks import Setbacks
from steadytune.controller.settings import Rules
from steadytune.controller.staging_quota import Staging
from steadytune.errors import StorageError, TuneError
from steadytune.experiment import records as r
from steadytune.experiment.checkpoint_names import PARTIAL
from steadytune.experiment.records import Cause, Failure, Fault, Status
from steadytune.experiment.state import TrialState
from steadytune.schedulers.policy import Clone, Continue, Decision, Pause, Stop
from steadytune.worker.messages import Report

_MAX_SIGNALS = 3  # in a row, after which they are taken for the trial's own doing
_MAX_SHORTAGES = 5  # in a row, after which the run stops
_FIRST_REST_S = 0.5  # after a shortage. It doubles with each
_REST_BESIDE_OTHERS_S = 5.0
_NOT_ITS_OWN = Fault.DISK_FULL, Fault.EXHAUSTED, Fault.SIGNALLED


def result_record(flight: Flight, report: Report, done: bool) -> r.Reported:
    trial = flight.trial
    worker = None if trial.attempt and trial.attempt.worker else flight.worker
    numbers = report.iteration, report.took, report.total
    return r.Reported(trial.id, report.metrics, *numbers, done, worker)


def _as_its_own(failure: Failure) -> Failure:
    """What to record of a trial that a signal ends however often it is started."""
    summary = (
        f"{failure.summary.rstrip('.')}. A signal that the driver did not get has ended this "
        "trial again and again."
    )
    fault = Fault.EXCEPTION if failure.classes else Fault.CRASH
    return structs.replace(failure, fault=fault, summary=summary)


class Endings:
    def __init__(
        self, ledger: Ledger, rules: Rules, pool: Pool, flights: Flights, staging: Staging
    ) -> None:
        self._ledger, self._rules, self._pool = ledger, rules, pool
        self._flights, self._staging = flights, staging
        self.first_failed: TrialState | None = None  # which made fail_fast stop the run
        self._signals = Setbacks(_MAX_SIGNALS)
        self._shortages = Setbacks(_MAX_SHORTAGES)

    def enact(self, trial: TrialState, decision: Decision) -> None:
        """Carry out a decision that was not made on one of the trial's results."""
        flight = self._flights.by_trial.get(trial.id)
        if flight and not trial.decision and not isinstance(decision, Stop):
            flight.wish = None if isinstance(decision, Continue) else decision
            return
        self.decide(trial, decision)
        if flight:
            self._flights.hurry(flight)
        self._ledger.settle(trial)

    def decide(self, trial: TrialState, decision: Decision) -> None:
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

    def fail(self, flight: Flight, failure: Failure) -> None:
        ledger, trial = self._ledger, flight.trial
        self._flights.hurry(flight)
        pending, flight.pending = flight.pending, None
        if trial.decision:
            if failure.fault is Fault.EXCEPTION and failure != trial.failure:
                text = f"Trial {trial.created.name} raised while it was ending: {failure.summary}"
                ledger.warn_once(text, topic=failure.summary)
        elif not self._is_excused(flight, failure):
            if failure.fault is Fault.SIGNALLED:
                failure = _as_its_own(failure)
            ledger.record(r.Failed(trial.id, failure))
            limit = self._rules.max_failures
            if limit < 0 or trial.failures <= limit:
                reason = f"retry {trial.failures} after {failure.summary}"
                ledger.decide(trial, Status.PENDING, Cause.RETRY, reason)
            else:
                if pending:  # the save failed, but the result is real
                    ledger.record(result_record(flight, pending[0], done=False))
                ledger.decide(trial, Status.ERROR, Cause.FAILED, failure.summary)
                self.note_error(trial)

    def _is_excused(self, flight: Flight, failure: Failure) -> bool:
        """Deal with a failure that is not the trial's own, and so uses no retry."""
        trial = flight.trial
        if failure.fault is Fault.DISK_FULL:
            error = StorageError(
                f"Trial {trial.created.name} found the disk full ({failure.summary}). Nothing "
                "stored is lost. Free some space or raise the limit, then resume with "
                "RunConfig(resume=True)."
            )
            self._flights.wind_down(Interrupt("interrupted: the disk is full", error))
        elif failure.fault is Fault.EXHAUSTED:
            self._wait_out_shortage(flight, failure)
        stopping = self._flights.stopping
        # The signal that stopped the run may well have hit this trial's processes too.
        if stopping and (stopping.by_signal or failure.fault in _NOT_ITS_OWN):
            if not trial.decision:
                self.decide(trial, Pause(stopping.reason, Cause.INTERRUPTED))
        elif failure.fault is Fault.PREEMPTED:
            reason = f"moves, with no retry used: {failure.summary}"
            self._ledger.decide(trial, Status.PENDING, Cause.MOVED, reason)
        elif failure.fault is Fault.EXHAUSTED:
            self._start_again(trial, failure)
        elif failure.fault is Fault.SIGNALLED:
            self._signals.add(trial)
            if not self._signals.are_too_many(trial):
                self._start_again(trial, failure)
        return trial.decision is not None

    def _start_again(self, trial: TrialState, failure: Failure) -> None:
        reason = f"starts again, with no retry used: {failure.summary}"
        self._ledger.decide(trial, Status.PENDING, Cause.MOVED, reason)

    def _wait_out_shortage(self, flight: Flight, failure: Failure) -> None:
        """Give the machine time to free processes or files. Stop the run if it does not."""
        trial = flight.trial
        shortage = (
            f"Trial {trial.created.name} found the machine out of processes, threads or open "
            f"files ({failure.summary.rstrip('.')})."
        )
        others = self._flights.by_trial.values()
        if not flight.worker and any(other.worker and not other.end_rest for other in others):
            flight.rest_s = _REST_BESIDE_OTHERS_S  # they will make room, and to try costs nothing
        else:
            flight.rest_s = _FIRST_REST_S * 2 ** (self._shortages.add(trial) - 1)
            if self._shortages.are_too_many(trial):
                error = TuneError(
                    f"{shortage} Waiting did not help. Nothing stored is lost. Raise the limit "
                    "(ulimit -u or -n), run fewer trials at once, or close what the trial leaves "
                    "open, then resume with RunConfig(resume=True)."
                )
                reason = "interrupted: no processes, threads or open files are left"
                self._flights.wind_down(Interrupt(reason, error))
        if not self._flights.stopping:
            text = f"{shortage} It waits, and starts again with no retry used."
            self._ledger.warn_once(text, topic="shortage")

    def stall(self, flight: Flight) -> None:
        timeout = self._rules.stall_timeout_s
        summary = f"The trial was silent for {timeout:g} s, its stall_timeout_s."
        self.fail(flight, Failure(Fault.STALL, summary))
        self._flights.kill(flight)

    def note_error(self, trial: TrialState) -> None:
        if self._rules.fail_fast and not self._flights.stopping:
            self.first_failed = trial
            reason = f"interrupted: fail_fast, after {trial.created.name} failed"
            self._flights.wind_down(Interrupt(reason))

    def gone(self, flight: Flight, failure: Failure | None) -> None:
        self.fail(flight, failure or Failure(Fault.CRASH, "The trial's worker went away."))
        if flight.is_saving:
            key = flight.next_checkpoint
            self._staging.end_save(flight)
            self._ledger.command(Delete([key + PARTIAL, key]))
        if flight.rest_s and not self._flights.stopping:
            self._flights.rest(flight, flight.rest_s, then=functools.partial(self._exit, flight))
        else:
            self._exit(flight)

    def call_off(self, trial: TrialState) -> None:
        """End an attempt whose worker was never started."""
        if not trial.decision:
            self._ledger.decide(trial, Status.PENDING, Cause.REOPENED, "waiting to start again")
        self._exit(self._flights.by_trial[trial.id])

    def _exit(self, flight: Flight) -> None:
        del self._flights.by_trial[flight.trial.id]
        self._pool.give_back(flight.grant)
        self._ledger.record(r.Exited(flight.trial.id))
        self._ledger.settle(flight.trial)
