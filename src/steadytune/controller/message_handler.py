"""The controller's answers to what workers say.

A result and the decision on it are one entry. When the decision needs a checkpoint that the result
lacks, the worker is asked for it first, and all three are recorded together.
"""

import math
from collections.abc import Callable

from msgspec import structs

from steadytune.controller.endings import Endings, result_record
from steadytune.controller.events import Delete, Reply
from steadytune.controller.live_attempts import MIN_GRACE_S, SAVE_GRACE_S, LiveAttempt, LiveAttempts
from steadytune.controller.recorder import Recorder
from steadytune.controller.settings import ControllerSettings
from steadytune.controller.staging_quota import StagingQuota
from steadytune.experiment import records as r
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.requests import PAUSED_ON_REQUEST
from steadytune.experiment.state import TrialState
from steadytune.experiment.steps import Step
from steadytune.schedulers.policy import CONTINUE, Continue, Decision, Pause, Stop
from steadytune.worker import messages
from steadytune.worker.messages import Answer

# After this many results at which a trial could not be paused, say that it saves no checkpoints.
_RESULTS_BEFORE_ADVICE = 20


class MessageHandler:
    """Takes each message from a worker, records what it tells, and answers it.

    `judge` decides on a result. This class adds what the attempt's own situation calls for: a
    checkpoint before a pause, or a pause because the run is stopping.
    """

    def __init__(
        self,
        recorder: Recorder,
        settings: ControllerSettings,
        live_attempts: LiveAttempts,
        staging: StagingQuota,
        endings: Endings,
        judge: Callable[[TrialState, Step, messages.Report], Decision],
    ) -> None:
        self._recorder = recorder
        self._settings = settings
        self._live_attempts = live_attempts
        self._staging = staging
        self._endings = endings
        self._judge = judge

    def receive(self, incoming: messages.AttemptMessage) -> None:
        """Deal with one message, or turn it away if its attempt is over."""
        live = self._live_attempts.sender(incoming)
        message = incoming.message
        if live is None:
            self._turn_away(incoming)
            return
        match message:
            case messages.Report():
                self._report(live, message)
            case messages.Reserve():
                self._staging.reserve(live, message)
            case messages.Saved():
                self._saved(live, message)
            case messages.Began(worker):
                live.worker = worker
                live.last_heard_at = self._live_attempts.clock
            case messages.Delayed(is_delayed):
                live.last_heard_at = self._live_attempts.clock if live.worker else math.inf
                live.is_kept_waiting = is_delayed
            case messages.Notice(text):
                self._recorder.warn_once(f"Trial {live.trial.created.name} {text}", topic=text)
            case messages.Draining(why):
                live.deferred_decision = Pause(f"moves, with no retry used: {why}")
            case messages.Signalled():
                live.is_signalled = True
            case messages.Returned() if not live.trial.decision:
                self._endings.enact(live.trial, Stop("completed", Cause.COMPLETED))
            case messages.Raised(failure):
                self._endings.fail(live, failure)
            case messages.Gone(failure):
                if live.results_without_checkpoint and live.trial.next_status is Status.TERMINATED:
                    self._tell_of_no_checkpoints(live.trial)
                self._endings.gone(live, failure)

    def _turn_away(self, incoming: messages.AttemptMessage) -> None:
        """Drop a message from an attempt that is over, and any checkpoint that came with it."""
        recorder = self._recorder
        message = incoming.message
        saved = message.checkpoint if isinstance(message, messages.Report) else message
        if isinstance(saved, messages.Saved):
            key = f"{recorder.state.trials[incoming.trial].created.folder}/{saved.name}"
            if key not in recorder.state.checkpoints:
                recorder.command(Delete([key]))
        if isinstance(message, messages.Report | messages.Saved | messages.Reserve):
            recorder.command(Reply(incoming.trial, incoming.attempt, Answer.STOP))

    def _dismiss(self, live: LiveAttempt, message: messages.Report | messages.Saved) -> None:
        """Turn away a worker that is to end. It no longer needs the time that it had for a copy."""
        live.last_heard_at = self._live_attempts.clock
        self._live_attempts.shorten_deadline(live)
        self._turn_away(messages.AttemptMessage(live.trial.id, live.trial.attempts, message))

    def _report(self, live: LiveAttempt, report: messages.Report) -> None:
        """Judge a result. Then record and answer it, or first ask the worker for a checkpoint."""
        trial = live.trial
        attempt = trial.attempt
        assert attempt is not None
        if live.pending or report.iteration <= _iteration(trial):
            return  # the message is a repeat
        has_had_its_chance = live.is_on_last_chance and not live.is_signalled
        if has_had_its_chance and not (report.checkpoint or report.is_last or trial.decision):
            self._endings.decide(trial, self._interruption() or CONTINUE)
        if trial.decision:
            self._dismiss(live, report)
            return
        if attempt.worker is None:  # the state learns of the worker when this result is recorded
            attempt = structs.replace(attempt, worker=live.worker)
        step = Step(
            metrics=report.metrics,
            iteration=report.iteration,
            took=report.took,
            total=report.total,
            time=self._recorder.time,
            done=False,
            attempt=attempt,
        )
        decision = self._judge(trial, step, report)
        can_save = self._settings.can_save
        is_resumable = can_save or report.checkpoint is not None
        decision = self._defer_pause(live, decision, is_resumable)
        if can_save and not report.checkpoint and self._needs_checkpoint(decision):
            live.pending = (report, decision)
            live.deadline = max(live.deadline, self._live_attempts.clock + SAVE_GRACE_S)
            self._live_attempts.reply(live, Answer.SAVE)
        else:
            self._accept(live, report, report.checkpoint, decision)

    def _interruption(self) -> Pause | None:
        """The pause that every trial gets if the run is stopping."""
        stopping = self._live_attempts.stopping
        return Pause(stopping.reason, Cause.INTERRUPTED) if stopping else None

    def _defer_pause(self, live: LiveAttempt, decision: Decision, is_resumable: bool) -> Decision:
        """Put a pause off until it loses no work, and pause if the run is stopping.

        `is_resumable` says whether the trial could start again from exactly this result.
        """
        if isinstance(decision, Pause) and not is_resumable:
            live.deferred_decision = decision
            decision = self.await_checkpoint(live.trial)
        if not isinstance(decision, Continue):
            return decision
        if live.deferred_decision and is_resumable:
            return live.deferred_decision
        if live.trial.has_pause_request and is_resumable:
            return Pause(PAUSED_ON_REQUEST)
        # A signalled trial may be about to save. A trial with no checkpoint would lose all its
        # work by a pause, and may be about to end by itself.
        may_gain_by_going_on = live.is_signalled or not live.trial.points
        if self._live_attempts.stopping and not is_resumable and may_gain_by_going_on:
            self._give_last_chance(live)
            return decision
        return self._interruption() or decision

    def _give_last_chance(self, live: LiveAttempt) -> None:
        """Let an attempt go on briefly, although the run is stopping."""
        if live.is_on_last_chance:
            return
        live.is_on_last_chance = True
        soon = self._live_attempts.clock + MIN_GRACE_S
        if live.is_signalled and live.deadline < math.inf:
            live.deadline = max(live.deadline, soon)
        else:
            live.deadline = soon

    def _needs_checkpoint(self, decision: Decision) -> bool:
        if isinstance(decision, Continue):
            return decision.save
        if isinstance(decision, Stop):
            return self._settings.save_at_end
        return isinstance(decision, Pause)

    def await_checkpoint(self, trial: TrialState) -> Continue:
        """Let a trial go on that would be paused or cloned if this result had a checkpoint."""
        live = self._live_attempts.by_trial[trial.id]
        live.results_without_checkpoint += 1
        if live.results_without_checkpoint == _RESULTS_BEFORE_ADVICE:
            self._tell_of_no_checkpoints(trial)
        return CONTINUE

    def _tell_of_no_checkpoints(self, trial: TrialState) -> None:
        if not trial.checkpoints_made:
            self._recorder.warn_once(
                "The scheduler can pause or clone a trial only at a checkpoint, and trial "
                f"{trial.created.name} has saved none, so it ran on. Pass checkpoint= to report, "
                "and start from get_checkpoint(); in a class, implement save_checkpoint.",
                topic="no checkpoints",
            )

    def _saved(self, live: LiveAttempt, saved: messages.Saved) -> None:
        """Take a checkpoint that the worker was told to save."""
        trial = live.trial
        if not live.next_checkpoint.endswith(f"/{saved.name}"):
            return  # the message is a repeat
        is_just_cloned = trial.clones and trial.clones[-1].length == trial.length
        if live.pending:
            report, decision = live.pending
            live.pending = None
            decision = self._defer_pause(live, decision, is_resumable=True)
            self._accept(live, report, saved, decision)
        elif live.is_killed or is_just_cloned:
            # After a clone, this checkpoint would take the donor's place as the restore point.
            self._dismiss(live, saved)
        else:  # a callback asked for it
            self._stage(live, saved)
            self._live_attempts.answer(live)

    def _accept(
        self,
        live: LiveAttempt,
        report: messages.Report,
        saved: messages.Saved | None,
        decision: Decision,
    ) -> None:
        """Record a result with its checkpoint and the decision on it, and answer the worker."""
        self._recorder.record(result_record(live, report, done=isinstance(decision, Stop)))
        if saved:
            self._stage(live, saved)
        if not isinstance(decision, Continue) and not live.trial.decision:
            self._endings.decide(live.trial, decision)
        self._live_attempts.answer(live)

    def _stage(self, live: LiveAttempt, saved: messages.Saved) -> None:
        key = live.next_checkpoint
        self._staging.end_save(live)
        self._recorder.record(r.Staged(live.trial.id, key, saved.manifest))
        live.awaited_checkpoint = key if self._settings.waits_for_store else None


def _iteration(trial: TrialState) -> int:
    """The iteration that the trial's running attempt has reached."""
    assert trial.attempt is not None
    if trial.last and trial.last.attempt is trial.attempt:
        return trial.last.iteration
    return trial.attempt.iteration
