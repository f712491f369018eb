"""The controller's choice of when to make a trial, and which trial gets a free slot."""

import math
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from steadytune.controller.events import Suggest, Suggested
from steadytune.controller.pool import Place, Pool
from steadytune.controller.recorder import Recorder
from steadytune.controller.settings import ControllerSettings
from steadytune.experiment import records as r
from steadytune.experiment.records import Cause, Fault, Status
from steadytune.experiment.requests import is_added
from steadytune.experiment.state import RunState, TrialState
from steadytune.schedulers.policy import Policy

MAX_AWAITING_NODES = 16  # how many trials may let others pass while they wait for new machines


def _is_urgent(trial: TrialState) -> bool:
    return is_added(trial.created) and trial.is_runnable and not trial.attempts


class Admission:
    """Keeps the queue of trials that could run, and starts them as the pool has room.

    It also asks the search for new trials, one at a time, and tells the pool how much room is
    wanted, so that a cluster can grow.
    """

    def __init__(
        self, recorder: Recorder, settings: ControllerSettings, policy: Policy, pool: Pool
    ) -> None:
        self._recorder = recorder
        self._settings = settings
        self._policy = policy
        self._pool = pool
        self._state = recorder.state
        self._limit = settings.max_concurrent or math.inf
        # The runnable trials, in the order of their turns. This is not a plain dict, which is slow
        # to find its first item after many were removed.
        self.waiting = OrderedDict(
            (trial.id, trial) for trial in self._state.trials.values() if trial.is_runnable
        )
        # The added trials that have not started yet, oldest first. They go before the queue.
        self._added = {each.id: each for each in self.waiting.values() if _is_urgent(each)}
        # Runnable trials that fit on no present machine. They leave the queue, so others can pass.
        self._awaiting_nodes: dict[str, TrialState] = {}
        self.is_asking = False  # a `Suggest` or a `Prepare` has not been answered yet
        self.is_search_over = False
        # The trials without a place under the limit on concurrency: parked ones, and maybe held.
        self._placeless: set[str] = set()
        for trial in self._state.trials.values():
            self._note_place(trial)
        self.is_put_off = False  # the search said "later", and no tick or finished trial followed
        self.is_waiting_for_room = False
        self._blocked_request: r.Resources | None = None  # the next trial's, if it does not fit
        self._has_trial_finished = False  # or given up its place, since the last `Suggest`
        self._search_had_none = False  # like `is_put_off`, but a tick does not clear it
        self._has_checked_limit = not settings.max_concurrent

    @property
    def is_exhausted(self) -> bool:
        """Whether the run will make no more trials."""
        return self.is_search_over or not (self._policy.wants_trials or self.is_asking)

    @property
    def _free_places(self) -> float:
        """How many more trials the limit on concurrency allows."""
        return self._limit - self._state.unfinished + len(self._placeless)

    def _note_place(self, trial: TrialState) -> None:
        if trial.is_parked or (trial.is_held and not self._policy.limit_counts_held):
            self._placeless.add(trial.id)
        else:
            self._placeless.discard(trial.id)

    @property
    def more_may_come(self) -> bool:
        """Whether the search can make a new trial before an existing one finishes."""
        has_place = self._free_places > 0
        return has_place and not self.is_exhausted and not self._search_had_none

    def observe(self, record: r.Record, state: RunState) -> None:
        if isinstance(record, (r.Created, r.Decided, r.Settled, r.Started)):
            trial = state.trials[record.trial]
            self._awaiting_nodes.pop(trial.id, None)
            self._note_place(trial)
            if trial.is_runnable:
                self.waiting[trial.id] = trial
            else:
                self.waiting.pop(trial.id, None)
            if _is_urgent(trial):
                self._added[trial.id] = trial
            else:
                self._added.pop(trial.id, None)
            # A searcher learns from a trial that is held, and a limiter gives its place away.
            is_finished = trial.next_status in (Status.TERMINATED, Status.ERROR)
            if is_finished or trial.id in self._placeless:
                self._has_trial_finished = True
                self.is_put_off = False
                self._search_had_none = False

    def suggested(self, event: Suggested) -> None:
        """Take the search's answer."""
        self.is_asking = False
        self.is_search_over = event.finished
        # If a trial has finished since the question, an answer of "later" is already out of date.
        self._search_had_none = event.created is None and not self._has_trial_finished
        self.is_put_off = self._search_had_none
        self._recorder.needs_advance = True
        if event.created:
            self._recorder.record(event.created)

    def take_settings(self, max_concurrent: int | None) -> None:
        """A request has changed the settings, so a search that was over may have more to give."""
        self._limit = max_concurrent or math.inf
        self._has_checked_limit = not max_concurrent
        self.is_search_over = False
        self.is_put_off = False
        self._search_had_none = False

    def admit(self) -> Iterator[tuple[TrialState, Any]]:
        """Start trials while there is room, and yield each with its grant from the pool.

        A trial whose request can never be met fails instead, and is yielded with no attempt.
        """
        recorder = self._recorder
        if self._awaiting_nodes:
            self._requeue_those_in_reach()
        self.is_waiting_for_room = bool(self._awaiting_nodes)
        self._blocked_request = None
        while self.waiting and len(self._state.running) < self._limit:
            if self._settings.request and not self._pool.has_room(self._settings.request):
                self.is_waiting_for_room = True
                return
            added = (each for each in self._added.values() if each.id in self.waiting)
            trial = next(added, None) or self._policy.choose(self.waiting.values())
            if trial is None:
                return
            request = trial.resources
            if self._pool.has_room(request):
                grant = self._pool.take(request)
                recorder.rewind(trial)
                start = trial.restore_point.checkpoint
                job, node = (grant.id, grant.node) if isinstance(grant, Place) else ("", "")
                recorder.record(r.Started(trial.id, trial.attempts + 1, start, job, node))
                yield trial, grant
            elif problem := self._pool.problem(request):
                recorder.record(r.Failed(trial.id, r.Failure(Fault.RESOURCES, problem)))
                recorder.decide(trial, Status.ERROR, Cause.FAILED, problem)
                recorder.settle(trial)
                yield trial, None
            elif self._can_await_nodes(trial):
                self._awaiting_nodes[trial.id] = self.waiting.pop(trial.id)
                self.is_waiting_for_room = True
            else:
                self.is_waiting_for_room = True
                self._blocked_request = request
                return

    def _requeue_those_in_reach(self) -> None:
        """Put the trials whose machines have come back at the front of the queue, in order."""
        for trial in reversed(list(self._awaiting_nodes.values())):
            if not self._pool.is_out_of_reach(trial.resources):
                self.waiting[trial.id] = self._awaiting_nodes.pop(trial.id)
                self.waiting.move_to_end(trial.id, last=False)

    def _can_await_nodes(self, trial: TrialState) -> bool:
        # A user's scheduler may choose a trial that has left the queue already.
        is_queued = trial.id in self.waiting
        has_place = len(self._awaiting_nodes) < MAX_AWAITING_NODES
        return is_queued and has_place and self._pool.is_out_of_reach(trial.resources)

    def ask(self) -> None:
        """Ask for a trial as late as possible, so that the search knows as much as it can."""
        state = self._state
        request = self._settings.request
        planned = state.opened.planned
        unmade = math.inf if planned is None else planned - sum(state.counts.values())
        expected: float = 0  # how many new trials could be made now
        if self.more_may_come:
            expected = max(min(unmade, self._free_places), 0)
        self._tell_pool(expected)
        if not self._has_checked_limit:
            self._warn_if_limit_is_unreachable(0 if self.is_exhausted else unmade)
        if self.is_asking or self.is_exhausted or self.is_put_off:
            return
        if self._free_places <= 0:
            return
        # If no trial is expected, the pool was not asked for room, so do not wait for any. The
        # question is still due, to learn that the search is over.
        has_room = request is None or not expected or self._pool.has_room(request)
        if not has_room:
            self.is_waiting_for_room = True
        policy_wants_more = state.counts[Status.PENDING] < self._policy.lookahead
        # Room may be hours away, and the first trial gives `status` something to explain that by.
        is_first_in_queue = self._settings.has_queue and not state.trials
        if policy_wants_more or is_first_in_queue or (has_room and not self.waiting):
            self.is_asking = True
            self._has_trial_finished = False
            self._recorder.command(Suggest(len(state.trials)))

    def _warn_if_limit_is_unreachable(self, unmade: float) -> None:
        """Say so if the resources, and not the user's limit, decide how many trials run at once."""
        running = self._state.running.values()
        request = self._settings.request or self._blocked_request
        if not running or not request or any(trial.resources != request for trial in running):
            return
        self._has_checked_limit = True
        fits, reason = self._pool.ceiling(request)
        remaining = self._state.unfinished + unmade
        # The limit counts paused trials too, so it still sets the size of a scheduler's groups.
        sets_group_size = self._policy.compares_groups and remaining > self._limit
        if 0 < fits < min(self._limit, remaining) and not sets_group_size:
            self._recorder.warn_once(
                f"Only {fits} {'trial' if fits == 1 else 'trials'} can run at once, not the "
                f"{self._limit} that max_concurrent_trials or the searcher allows: {reason}"
            )

    def _tell_pool(self, expected: float) -> None:
        """Tell the pool how many more trials could start if it had the room."""
        places = self._limit - len(self._state.running)
        if self._settings.request:
            self._pool.want(self._settings.request, min(len(self.waiting) + expected, places))
            return
        # Requests differ, so ask only for the next trial. A later one could take its room.
        count = min(1 if self._blocked_request else 0, places)
        out_of_reach = [trial.resources for trial in self._awaiting_nodes.values()]
        self._pool.want(self._blocked_request or r.Resources(), count, out_of_reach)

    def want_nothing(self) -> None:
        """Tell the pool that no more trials will start."""
        self._pool.want(r.Resources(), 0)
