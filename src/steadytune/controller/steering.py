"""The controller's answers to users' requests.

A request's id, its answer and its effect are one journal entry, so it takes effect exactly once.
`add` and `set` first need the search, which is asked one thing at a time, and off the loop.

A pause is a mark on the trial, which only a request clears. A trial that has the mark and is not
running is parked: it gets no slot, and schedulers go on without it.
"""

from collections import deque
from collections.abc import Callable

from steadytune.controller.admission import Admission
from steadytune.controller.endings import Endings
from steadytune.controller.events import Interrupt, Prepare, Prepared, Requested
from steadytune.controller.live_attempts import LiveAttempts
from steadytune.controller.recorder import Recorder
from steadytune.controller.settings import ControllerSettings
from steadytune.experiment import records as r
from steadytune.experiment import requests
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.transitions import FINISHED
from steadytune.experiment.values import clean, describe
from steadytune.schedulers.policy import Policy, Stop

_STOPPED = "stopped on request"
_MAX_TEXT = 1000  # an answer may quote its request, which is anybody's text


class Steering:
    """Applies or refuses each request, and knows which trials users have paused."""

    def __init__(
        self,
        recorder: Recorder,
        settings: ControllerSettings,
        policy: Policy,
        admission: Admission,
        live_attempts: LiveAttempts,
        endings: Endings,
        is_at_limit: Callable[[TrialState], bool],
    ) -> None:
        self._recorder = recorder
        self._state = recorder.state
        self._settings = settings
        self._policy = policy
        self._admission = admission
        self._live_attempts = live_attempts
        self._endings = endings
        self._is_at_limit = is_at_limit
        self._for_search: deque[Requested] = deque()
        self._is_preparing = False  # a `Prepare` has not been answered yet
        self.paused = {trial.id for trial in self._state.trials.values() if trial.has_pause_request}

    @property
    def is_idle(self) -> bool:
        """Whether every request that has come is answered."""
        return not self._for_search and not self._is_preparing

    def observe(self, record: r.Record, state: RunState) -> None:
        if isinstance(record, (r.Steered, r.Decided)) and record.trial in state.trials:
            if state.trials[record.trial].has_pause_request:
                self.paused.add(record.trial)
            else:
                self.paused.discard(record.trial)

    def receive(self, event: Requested) -> None:
        request = event.request
        if event.id in self._state.requests:
            return
        if isinstance(request, requests.Unreadable):
            self._answer(event, request.problem, is_applied=False)
        elif isinstance(request, requests.Add | requests.Set):
            self._for_search.append(event)
        elif isinstance(request, requests.Stop) and not request.trial:
            self._answer(event, "The run stops, once its running trials have ended their step.")
            self._live_attempts.wind_down(Interrupt(f"interrupted: {_STOPPED}"))
        elif trial := self._state.trials.get(request.trial):
            act = {
                requests.Stop: self._stop,
                requests.Pause: self._pause,
                requests.Resume: self._resume,
                requests.Retry: self._retry,
            }[type(request)]
            act(event, trial)
        else:
            self._answer(event, f"There is no trial {describe(request.trial)}.", is_applied=False)

    def _answer(
        self, event: Requested, text: str, trial: TrialState | None = None, is_applied: bool = True
    ) -> None:
        """Record the answer, which comes before the effect. With a trial, it follows its name."""
        steered = r.Steered(
            request=event.id,
            verb=requests.verb_of(event.request),
            text=clean(f"Trial {trial.created.name} {text}" if trial else text)[:_MAX_TEXT],
            is_applied=is_applied,
            trial=trial.id if trial else "",
        )
        self._recorder.steer(steered)

    def _refuse(self, event: Requested, text: str, trial: TrialState) -> None:
        self._answer(event, text, trial, is_applied=False)

    def _stop(self, event: Requested, trial: TrialState) -> None:
        if trial.next_status in FINISHED:
            self._refuse(event, f"has already ended, as {trial.next_status}.", trial)
            return
        self._answer(event, "stops at its next report." if trial.attempt else "is stopped.", trial)
        self._endings.enact(trial, Stop(_STOPPED, Cause.ABANDONED))

    def _pause(self, event: Requested, trial: TrialState) -> None:
        if trial.next_status in FINISHED:
            self._refuse(event, f"has already ended, as {trial.next_status}.", trial)
        elif trial.has_pause_request:
            self._refuse(event, "is already paused, or about to be.", trial)
        elif trial.next_status is Status.RUNNING:
            text = "pauses at its next checkpoint."
            if not (self._settings.can_save or trial.points):
                text += " It has saved none so far, and without one it runs to its end."
            self._answer(event, text, trial)
        else:
            self._answer(event, "is paused.", trial)
            # A trial that its scheduler holds is held again when the user lets it go.
            cause = Cause.HELD if trial.next_cause is Cause.HELD else Cause.YIELDED
            self._decide(trial, Status.PAUSED, cause, requests.PAUSED_ON_REQUEST)

    def _resume(self, event: Requested, trial: TrialState) -> None:
        is_held = trial.next_cause is Cause.HELD
        if not trial.has_pause_request:
            text = f"was not paused on request. It is {trial.next_status}."
            if is_held:
                text += " Its scheduler decides when it goes on."
            elif trial.next_status is Status.ERROR:
                text += " Use retry."
            self._refuse(event, text, trial)
        elif trial.next_status is Status.RUNNING:
            self._answer(event, "had not paused yet, and runs on.", trial)
        elif is_held:
            self._answer(event, "goes on when its scheduler says so.", trial)
            self._decide(trial, Status.PAUSED, Cause.HELD, "waits for its scheduler")
        else:
            self._answer(event, "goes on when there is room.", trial)
            self._decide(trial, Status.PENDING, Cause.REOPENED, "resumed on request")

    def _retry(self, event: Requested, trial: TrialState) -> None:
        if trial.next_cause is Cause.REPLACED:
            self._refuse(event, f"was {trial.reason}.", trial)
        elif trial.next_status is not Status.ERROR:
            self._refuse(event, f"has not failed. It is {trial.next_status}.", trial)
        else:
            start = "its last checkpoint" if trial.points else "its beginning"
            self._answer(event, f"starts again from {start} when there is room.", trial)
            self._decide(trial, Status.PENDING, Cause.REOPENED, "retried on request")

    def _decide(self, trial: TrialState, status: Status, cause: Cause, reason: str) -> None:
        self._recorder.decide(trial, status, cause, reason)
        self._recorder.settle(trial)

    def ask_search(self) -> None:
        """Have the next `add` or `set` prepared, unless the search is at work on something."""
        if self._for_search and not self._admission.is_asking:
            self._is_preparing = True
            self._admission.is_asking = True
            self._recorder.command(Prepare(self._for_search.popleft(), len(self._state.trials)))

    def prepared(self, event: Prepared) -> None:
        """Record the answer that the search has given, and what follows from it."""
        self._is_preparing = False
        self._admission.is_asking = False
        steered = event.steered
        self._recorder.steer(steered)
        for created in event.created:
            self._recorder.record(created)
        if steered.verb == "set" and steered.is_applied:
            self._admission.take_settings(event.max_concurrent)
            self._take_time_budget(steered.time_budget_s)

    def _take_time_budget(self, seconds: float | None) -> None:
        """Tell the policy, and reopen the trials that it had ended at a smaller budget."""
        limited = [
            trial
            for trial in self._state.trials.values()
            if trial.next_cause is Cause.LIMIT and trial.last and self._policy.limit(trial.last)
        ]
        self._policy.set_time_budget(seconds)
        for trial in limited:
            is_free = trial.last and not self._policy.limit(trial.last)
            if is_free and trial.is_saved and not self._is_at_limit(trial):
                self._decide(trial, Status.PENDING, Cause.REOPENED, "its limit was raised")

    def describe_paused(self) -> str:
        """Why a run ends in which nothing but paused trials could go on."""
        names = [self._state.trials[trial].created.name for trial in sorted(self.paused)]
        listed = ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if names[3:] else "")
        return f"only trials that were paused on request could go on: {listed}"
