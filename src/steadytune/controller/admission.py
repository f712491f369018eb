"""The controller's choice of when to make a trial, and which trial gets a free slot."""

import math
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from steadytune.controller.events import Suggest, Suggested
from steadytune.controller.pool import Pool
from steadytune.controller.recorder import Recorder
from steadytune.controller.settings import ControllerSettings
from steadytune.experiment import records as r
from steadytune.experiment.records import Cause, Fault, Status
from steadytune.experiment.state import RunState, TrialState
from steadytune.schedulers.policy import Policy

MAX_ASIDE = 16


class Admission:
    def __init__(
        self, recorder: Recorder, settings: ControllerSettings, policy: Policy, pool: Pool
    ) -> None:
        self._recorder = recorder
        self._settings = settings
        self._policy = policy
        self._pool = pool
        self._state = recorder.state
        self._limit = settings.max_concurrent or math.inf
        # Not a dict, which is slow to find its first item after many were removed.
        self.waiting = OrderedDict((t.id, t) for t in self._state.trials.values() if t.is_runnable)
        self._awaiting_nodes: dict[
            str, TrialState
        ] = {}  # those that wait for more machines instead
        self.is_asking = False
        self.is_exhausted = False
        self.is_put_off = False  # the search said "later", and nothing has happened since
        self.is_waiting_for_room = False
        self._blocked: r.Resources | None = None  # the request that there is no room for
        self._has_trial_finished = False
        self._had_none = False
        self._has_checked_limit = not settings.max_concurrent

    @property
    def more_may_come(self) -> bool:
        has_place = self._state.unfinished < self._limit
        return has_place and not self.is_exhausted and not self._had_none

    def observe(self, record: r.Record, state: RunState) -> None:
        if isinstance(record, (r.Created, r.Decided, r.Settled, r.Started)):
            trial = state.trials[record.trial]
            self._awaiting_nodes.pop(trial.id, None)
            if trial.is_runnable:
                self.waiting[trial.id] = trial
            else:
                self.waiting.pop(trial.id, None)
            if trial.next_status in (Status.TERMINATED, Status.ERROR):
                self._has_trial_finished = True
                self.is_put_off = self._had_none = False

    def suggested(self, event: Suggested) -> None:
        self.is_asking = False
        self.is_exhausted = event.finished
        self.is_put_off = self._had_none = event.created is None and not self._has_trial_finished
        self._recorder.needs_advance = True
        if event.created:
            self._recorder.record(event.created)

    def admit(self) -> Iterator[tuple[TrialState, Any]]:
        """Start trials while there is room. Yields each with its grant."""
        recorder = self._recorder
        for back in reversed(list(self._awaiting_nodes.values())):
            if not self._pool.is_out_of_reach(back.resources):
                self.waiting[back.id] = self._awaiting_nodes.pop(back.id)
                self.waiting.move_to_end(back.id, last=False)
        self.is_waiting_for_room = bool(self._awaiting_nodes)
        self._blocked = None
        while self.waiting and len(self._state.running) < self._limit:
            if self._settings.request and not self._pool.has_room(self._settings.request):
                self.is_waiting_for_room = True
                return
            trial = self._policy.choose(self.waiting.values())
            if trial is None:
                return
            request = trial.resources
            if self._pool.has_room(request):
                grant = self._pool.take(request)
                recorder.rewind(trial)
                start = trial.restore_point.checkpoint
                recorder.record(r.Started(trial.id, trial.attempts + 1, start))
                yield trial, grant
            elif problem := self._pool.problem(request):
                recorder.record(r.Failed(trial.id, r.Failure(Fault.RESOURCES, problem)))
                recorder.decide(trial, Status.ERROR, Cause.FAILED, problem)
                recorder.settle(trial)
                yield trial, None
            elif self._can_step_aside(trial):
                self.is_waiting_for_room, self._awaiting_nodes[trial.id] = (
                    True,
                    self.waiting.pop(trial.id),
                )
            else:
                self.is_waiting_for_room = True
                self._blocked = request
                return

    def _can_step_aside(self, trial: TrialState) -> bool:
        """A user's scheduler may insist on one that has done so already."""
        has_place = trial.id in self.waiting and len(self._awaiting_nodes) < MAX_ASIDE
        return has_place and self._pool.is_out_of_reach(trial.resources)

    def ask(self) -> None:
        """Ask for a trial as late as possible, so that the search knows as much as it can."""
        state = self._state
        request = self._settings.request
        planned = state.opened.planned
        unmade = math.inf if planned is None else planned - sum(state.counts.values())
        expected = max(min(unmade, self._limit - state.unfinished), 0) if self.more_may_come else 0
        self._tell_pool(expected)
        if not self._has_checked_limit:
            self._check_limit(unmade if not self.is_exhausted else 0)
        if (
            self.is_asking
            or self.is_exhausted
            or self.is_put_off
            or state.unfinished >= self._limit
        ):
            return
        # Where no trial is expected, no room is on its way, and the answer will be "none" anyway.
        has_room = request is None or not expected or self._pool.has_room(request)
        self.is_waiting_for_room |= not has_room
        is_ahead = state.counts[Status.PENDING] >= self._policy.lookahead
        if not is_ahead or (has_room and not self.waiting):
            self.is_asking = True
            self._has_trial_finished = False
            self._recorder.command(Suggest(len(state.trials)))

    def _check_limit(self, unmade: float) -> None:
        """Say so if the resources, and not the user's limit, decide how many trials run at once."""
        running = self._state.running.values()
        request = self._settings.request or self._blocked
        if not running or not request or any(trial.resources != request for trial in running):
            return
        self._has_checked_limit = True
        fits, reason = self._pool.ceiling(request)
        # The limit counts paused trials too, so it still sets the size of a scheduler's groups.
        is_in_effect = (
            self._policy.compares_groups and self._state.unfinished + unmade > self._limit
        )
        if 0 < fits < min(self._limit, self._state.unfinished + unmade) and not is_in_effect:
            self._recorder.warn_once(
                f"Only {fits} {'trial' if fits == 1 else 'trials'} can run at once, not the "
                f"{self._limit} that max_concurrent_trials or the searcher allows: {reason}"
            )

    def _tell_pool(self, expected: float) -> None:
        places = self._limit - len(self._state.running)
        if self._settings.request:
            self._pool.want(self._settings.request, min(len(self.waiting) + expected, places))
        else:  # only the next, or a later trial could take room that the next one needs
            count = min(self._blocked is not None, places)
            aside = [trial.resources for trial in self._awaiting_nodes.values()]
            self._pool.want(self._blocked or r.Resources(), count, aside)

    def want_nothing(self) -> None:
        self._pool.want(r.Resources(), 0)
