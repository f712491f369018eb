"""How attempts end: by a decision, by a failure, or because the run stops."""

import functools

from msgspec import structs

from steadytune.controller.events import Delete, Interrupt
from steadytune.controller.live_attempts import LiveAttempt, LiveAttempts
from steadytune.controller.pool import Pool
from steadytune.controller.recorder import Recorder
from steadytune.controller.setbacks import Setbacks
from steadytune.controller.settings import ControllerSettings
from steadytune.controller.staging_quota import StagingQuota
from steadytune.errors import StorageError, TuneError
from steadytune.experiment import records as r
from steadytune.experiment.checkpoint_names import PARTIAL
from steadytune.experiment.records import Cause, Failure, Fault, Status
from steadytune.experiment.state import TrialState
from steadytune.schedulers.policy import Clone, Continue, Decision, Pause, Stop
from steadytune.worker.messages import Report

_MAX_SIGNALS = 3  # in a row, after which the trial is taken to cause them itself
# A shortage is a machine that is out of processes, threads or open files.
_MAX_SHORTAGES = 5  # in a row, after which the run stops
_FIRST_REST_S = 0.5  # how long a slot stays empty after a shortage. Each further one doubles it
_REST_BESIDE_OTHERS_S = 5.0  # the same, when a worker could not start while others run
_OUTSIDE_FAULTS = (Fault.DISK_FULL, Fault.EXHAUSTED, Fault.SIGNALLED)


def result_record(live: LiveAttempt, report: Report, done: bool) -> r.Reported:
    """The record of a report. Only an attempt's first one names the worker."""
    trial = live.trial
    worker = None if trial.attempt and trial.attempt.worker else live.worker
    return r.Reported(
        trial.id,
        report.metrics,
        iteration=report.iteration,
        took=report.took,
        total=report.total,
        done=done,
        worker=worker,
    )


def _blame_on_trial(failure: Failure) -> Failure:
    """What to record of a trial that a signal ends however often it is started."""
    summary = (
        f"{failure.summary.rstrip('.')}. A signal that the driver did not get has ended this "
        "trial again and again."
    )
    fault = Fault.EXCEPTION if failure.classes else Fault.CRASH
    return structs.replace(failure, fault=fault, summary=summary)


class Endings:
    """Records why an attempt ends and what its trial does next, and frees its slot at the exit."""

    def __init__(
        self,
        recorder: Recorder,
        settings: ControllerSettings,
        pool: Pool,
        live_attempts: LiveAttempts,
        staging: StagingQuota,
    ) -> None:
        self._recorder = recorder
        self._settings = settings
        self._pool = pool
        self._live_attempts = live_attempts
        self._staging = staging
        self.first_failed: TrialState | None = None  # which made fail_fast stop the run
        self._signals = Setbacks(_MAX_SIGNALS)
        self._shortages = Setbacks(_MAX_SHORTAGES)

    def enact(self, trial: TrialState, decision: Decision) -> None:
        """Carry out a decision that was not made on one of the trial's results.

        A running trial is paused or cloned only at a later result, so that it loses no work.
        """
        live = self._live_attempts.by_trial.get(trial.id)
        if live and not trial.decision and not isinstance(decision, Stop):
            live.deferred_decision = None if isinstance(decision, Continue) else decision
            return
        self.decide(trial, decision)
        if live:
            self._live_attempts.shorten_deadline(live)
        self._recorder.settle(trial)

    def decide(self, trial: TrialState, decision: Decision) -> None:
        """Record a decision. After a `Clone` or a `Continue`, the trial waits for a slot."""
        recorder = self._recorder
        if isinstance(decision, Stop):
            recorder.decide(trial, Status.TERMINATED, decision.cause, decision.reason)
        elif isinstance(decision, Pause):
            if decision.resources:
                recorder.record(r.Resized(trial.id, decision.resources, is_allocated=True))
            recorder.decide(trial, Status.PAUSED, decision.cause, decision.reason)
        else:
            if isinstance(decision, Clone):
                cloned = r.Cloned(
                    trial.id,
                    donor=recorder.state.checkpoints[decision.checkpoint].trial,
                    checkpoint=decision.checkpoint,
                    config=decision.config,
                    changes=decision.changes,
                )
                recorder.record(cloned)
            recorder.decide(trial, Status.PAUSED, Cause.YIELDED, decision.reason)

    def fail(self, live: LiveAttempt, failure: Failure) -> None:
        """Retry the trial or give it up, unless its next status is decided already."""
        recorder = self._recorder
        trial = live.trial
        self._live_attempts.shorten_deadline(live)
        pending = live.pending
        live.pending = None
        if trial.decision:
            if failure.fault is Fault.EXCEPTION and failure != trial.failure:
                text = f"Trial {trial.created.name} raised while it was ending: {failure.summary}"
                recorder.warn_once(text, topic=failure.summary)
            return
        if self._try_to_excuse(live, failure):
            return
        if failure.fault is Fault.SIGNALLED:
            failure = _blame_on_trial(failure)
        recorder.record(r.Failed(trial.id, failure))
        max_failures = self._settings.max_failures
        has_retry = max_failures < 0 or trial.failures <= max_failures
        if has_retry and failure.fault is not Fault.RESOURCES:  # it would get the same again
            reason = f"retry {trial.failures} after {failure.summary}"
            recorder.decide(trial, Status.PENDING, Cause.RETRY, reason)
            return
        if pending:  # the save failed, but the result is real
            report, _ = pending
            recorder.record(result_record(live, report, done=False))
        recorder.decide(trial, Status.ERROR, Cause.FAILED, failure.summary)
        self.apply_fail_fast(trial)

    def _try_to_excuse(self, live: LiveAttempt, failure: Failure) -> bool:
        """If the failure is not the trial's own, pause or restart it without using a retry.

        Returns whether it did.
        """
        trial = live.trial
        if failure.fault is Fault.DISK_FULL:
            error = StorageError(
                f"Trial {trial.created.name} found the disk full ({failure.summary}). Nothing "
                "stored is lost. Free some space or raise the limit, then resume with "
                "RunConfig(resume=True)."
            )
            self._live_attempts.wind_down(Interrupt("interrupted: the disk is full", error))
        elif failure.fault is Fault.EXHAUSTED:
            self._wait_out_shortage(live, failure)
        stopping = self._live_attempts.stopping
        # The signal that stopped the run may well have hit this trial's processes too.
        if stopping and (stopping.by_signal or failure.fault in _OUTSIDE_FAULTS):
            if not trial.decision:
                self.decide(trial, Pause(stopping.reason, Cause.INTERRUPTED))
        elif failure.fault is Fault.PREEMPTED:
            reason = f"moves, with no retry used: {failure.summary}"
            self._recorder.decide(trial, Status.PENDING, Cause.MOVED, reason)
        elif failure.fault is Fault.EXHAUSTED:
            self._start_again(trial, failure)
        elif failure.fault is Fault.SIGNALLED:
            self._signals.add(trial)
            if not self._signals.are_too_many(trial):
                self._start_again(trial, failure)
        return trial.decision is not None

    def _start_again(self, trial: TrialState, failure: Failure) -> None:
        reason = f"starts again, with no retry used: {failure.summary}"
        self._recorder.decide(trial, Status.PENDING, Cause.MOVED, reason)

    def _wait_out_shortage(self, live: LiveAttempt, failure: Failure) -> None:
        """Give the machine time to free processes or files. Stop the run if it does not."""
        trial = live.trial
        shortage = (
            f"Trial {trial.created.name} found the machine out of processes, threads or open "
            f"files ({failure.summary.rstrip('.')})."
        )
        others = self._live_attempts.by_trial.values()
        if not live.worker and any(other.worker and not other.end_rest for other in others):
            # The running trials will make room as they end. This attempt never began, so trying
            # again costs nothing and does not count as a setback.
            live.rest_s = _REST_BESIDE_OTHERS_S
        else:
            in_a_row = self._shortages.add(trial)
            live.rest_s = _FIRST_REST_S * 2 ** (in_a_row - 1)
            if self._shortages.are_too_many(trial):
                error = TuneError(
                    f"{shortage} Waiting did not help. Nothing stored is lost. Raise the limit "
                    "(ulimit -u or -n), run fewer trials at once, or close what the trial leaves "
                    "open, then resume with RunConfig(resume=True)."
                )
                reason = "interrupted: no processes, threads or open files are left"
                self._live_attempts.wind_down(Interrupt(reason, error))
        if not self._live_attempts.stopping:
            text = f"{shortage} It waits, and starts again with no retry used."
            self._recorder.warn_once(text, topic="shortage")

    def stall(self, live: LiveAttempt) -> None:
        """Fail and kill an attempt that has been silent for too long."""
        timeout = self._settings.stall_timeout_s
        summary = f"The trial was silent for {timeout:g} s, its stall_timeout_s."
        self.fail(live, Failure(Fault.STALL, summary))
        self._live_attempts.kill(live)

    def apply_fail_fast(self, trial: TrialState) -> None:
        """Stop the run for a trial that has failed for good, if the user asked for that."""
        if self._settings.fail_fast and not self._live_attempts.stopping:
            self.first_failed = trial
            reason = f"interrupted: fail_fast, after {trial.created.name} failed"
            self._live_attempts.wind_down(Interrupt(reason))

    def gone(self, live: LiveAttempt, failure: Failure | None) -> None:
        """Deal with a worker's exit. That is a failure only if nothing was decided before it."""
        self.fail(live, failure or Failure(Fault.CRASH, "The trial's worker went away."))
        if live.is_saving:  # it left a checkpoint that will never be recorded
            key = live.next_checkpoint
            self._staging.end_save(live)
            self._recorder.command(Delete([key + PARTIAL, key]))
        if live.rest_s and not self._live_attempts.stopping:
            self._live_attempts.rest(live, live.rest_s, then=functools.partial(self._exit, live))
        else:
            self._exit(live)

    def cancel_launch(self, trial: TrialState) -> None:
        """End an attempt whose worker was never started."""
        if not trial.decision:
            self._recorder.decide(trial, Status.PENDING, Cause.REOPENED, "waiting to start again")
        self._exit(self._live_attempts.by_trial[trial.id])

    def _exit(self, live: LiveAttempt) -> None:
        del self._live_attempts.by_trial[live.trial.id]
        self._pool.give_back(live.grant)
        self._recorder.record(r.Exited(live.trial.id))
        self._recorder.settle(live.trial)
