"""What a driver decides when it takes over a run: which trials go on, and from where."""

from collections.abc import Callable

from steadytune.config import ResumeConfig, ResumeType
from steadytune.controller.events import Begin
from steadytune.controller.recorder import Recorder
from steadytune.experiment import records as r
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.transitions import FINISHED


def resume_choice(trial: TrialState, resume: ResumeConfig) -> ResumeType | str:
    """Whether the user wants a trial with this status resumed, restarted or skipped."""
    if trial.next_status is Status.TERMINATED:
        return resume.finished
    if trial.next_status is Status.ERROR:
        return resume.errored
    return resume.unfinished


def to_restart(state: RunState, resume: ResumeConfig) -> list[TrialState]:
    """The trials that new trials with the same configs should replace."""
    return [
        trial
        for trial in state.trials.values()
        if trial.next_cause is not Cause.REPLACED
        and resume_choice(trial, resume) is ResumeType.RESTART
    ]


def reopens(trial: TrialState, begin: Begin, is_at_limit: Callable[[TrialState], bool]) -> bool:
    """Whether a trial that has finished is to go on."""
    if resume_choice(trial, begin.resume) is ResumeType.RESUME:
        return True
    return _has_higher_limit(trial, begin, is_at_limit) and trial.is_saved


def _has_higher_limit(
    trial: TrialState, begin: Begin, is_at_limit: Callable[[TrialState], bool]
) -> bool:
    """Whether a limit stopped the trial, and the present limits would let it go on."""
    return begin.reopen and trial.next_cause is Cause.LIMIT and not is_at_limit(trial)


def resize(
    recorder: Recorder, trial: TrialState, request: Callable[[TrialState], r.Resources | None]
) -> None:
    """Record what the script asks for the trial's present config, if that is not what it has."""
    resources = request(trial)
    if resources and resources != trial.resources:
        recorder.record(r.Resized(trial.id, resources))


def end_attempts(recorder: Recorder, reason: str) -> None:
    """Record that no attempt is running any more."""
    for trial in list(recorder.state.running.values()):
        if not trial.decision:
            recorder.decide(trial, Status.PAUSED, Cause.INTERRUPTED, reason)
        recorder.record(r.Exited(trial.id))
        recorder.settle(trial)


def recover(recorder: Recorder, begin: Begin, is_at_limit: Callable[[TrialState], bool]) -> None:
    """Record the new driver, end the last one's attempts, and apply the user's `ResumeConfig`."""
    state = recorder.state
    recorder.record(begin.opened)
    end_attempts(recorder, "interrupted: the driver died")
    stranded = 0  # trials that a higher limit would reopen, if their last result had a checkpoint
    for trial in list(state.trials.values()):
        if trial.checkpoints:
            recorder.affected[trial.id] = None  # the retention may be tighter now
        if trial.next_cause is Cause.REPLACED:
            continue
        choice = resume_choice(trial, begin.resume)
        if trial.next_status not in FINISHED:
            if choice is ResumeType.SKIP:
                recorder.decide(trial, Status.TERMINATED, Cause.ABANDONED, "not resumed, as asked")
        elif choice is ResumeType.RESUME:
            recorder.decide(trial, Status.PENDING, Cause.REOPENED, "resumed, as asked")
        elif _has_higher_limit(trial, begin, is_at_limit):
            if trial.is_saved:
                recorder.decide(trial, Status.PENDING, Cause.REOPENED, "its limit was raised")
            else:
                stranded += 1
        recorder.settle(trial)
    for created in begin.restarts:
        _replace(recorder, created)
    for trial in state.trials.values():
        if trial.next_status not in FINISHED:
            resize(recorder, trial, begin.request)
    if stranded:
        recorder.warn_once(
            f"{stranded} of the trials that reached the old limit stay stopped, because their "
            "last result has no checkpoint to go on from."
        )


def _replace(recorder: Recorder, created: r.Created) -> None:
    """Retire a trial, and record the new one that restarts its config."""
    old = recorder.state.trials[created.replaces or ""]
    status = Status.ERROR if old.status is Status.ERROR else Status.TERMINATED
    recorder.decide(old, status, Cause.REPLACED, f"restarted as {created.name}")
    recorder.settle(old)
    recorder.record(created)
