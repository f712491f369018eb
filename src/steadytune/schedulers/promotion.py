"""ASHA with promotions: Algorithm 2 of Li et al. (2020).

A trial waits at each rung until it is among the best `1 / reduction_factor` of those that have
reached it, rounded down. Promotions come before new trials, and higher rungs before lower ones.

The paper's search never ends. Ours does, so a rung closes once no trial can reach it any more. Its
quota is then rounded up, so that its best trial always goes on, and the rest are stopped.
"""

import math
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from sortedcontainers import SortedList

from steadytune.experiment import records as r
from steadytune.experiment.records import Cause
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.experiment.transitions import FINISHED
from steadytune.schedulers.async_hyperband import AsyncHyperBandScheduler, _Arrival, _Halving
from steadytune.schedulers.policy import (
    CONTINUE,
    Continue,
    ControllerView,
    Decision,
    Pause,
    Plan,
    PolicyContext,
    Stop,
)

_NO_MORE = ", and no more trials will come"
_OUT_OF_TIME = "stopped by ASHA: the time budget is used up"
_ROUNDING = 1e-9  # keeps the error of floats from changing a whole number when it is rounded


class _Entry(NamedTuple):
    """A trial at a rung. Entries sort from the best, and the older trial wins a tie."""

    is_nan: bool
    loss: float
    number: int
    trial: str
    bracket: int
    rung: int
    lateness: int


class _Table:
    """Sorted entries of one rung of one bracket, grouped by lateness as `_Rung`'s scores are."""

    def __init__(self) -> None:
        self.groups: dict[int, SortedList] = {}

    def add(self, entry: _Entry) -> None:
        if entry.lateness not in self.groups:
            self.groups[entry.lateness] = SortedList()
        self.groups[entry.lateness].add(entry)

    def remove(self, entry: _Entry) -> None:
        group = self.groups[entry.lateness]
        group.remove(entry)
        if not group:
            del self.groups[entry.lateness]


class Promoting(_Halving):
    """Holds trials at rungs. A result that has no checkpoint is judged as plain ASHA would."""

    _honours = _Halving._honours
    holds_trials = True
    limit_counts_held = False
    ends_trials_at_budget = True

    def __init__(self, scheduler: AsyncHyperBandScheduler, context: PolicyContext) -> None:
        super().__init__(scheduler, context)
        self._factor = scheduler._factor
        self._budget_s = context.time_budget_s or math.inf
        self._elapsed = 0.0  # as of the latest record
        # The keys of these two are a rung and a bracket.
        self._arrived: defaultdict[tuple[int, int], _Table] = defaultdict(_Table)
        self._waiting: defaultdict[tuple[int, int], _Table] = defaultdict(_Table)
        # The rest are by trial.
        self._entries: dict[str, list[_Entry]] = {}  # one for each rung that it has reached
        self._held: dict[str, _Entry] = {}
        self._strays: dict[str, TrialState] = {}  # held between rungs, as by another scheduler
        self._moving: dict[str, TrialState] = {}  # neither held nor finished
        self._queued: dict[str, TrialState] = {}  # past a rung, and waiting for a slot

    @property
    def wants_trials(self) -> bool:
        return self._elapsed < self._budget_s

    def set_time_budget(self, seconds: float | None) -> None:
        self._budget_s = seconds or math.inf

    def observe(self, record: r.Record, state: RunState) -> None:
        super().observe(record, state)
        self._elapsed = state.elapsed
        if not isinstance(record, r.TrialRecord):
            return
        trial = state.trials[record.trial]
        if isinstance(record, (r.Reported, r.Rewound)):
            self._follow_marks(trial)
        if isinstance(record, (r.Created, r.Started, r.Decided, r.Settled, r.Rewound)):
            self._update_standing(trial)

    def _arrival(self, trial: str, step: Step) -> _Arrival | None:
        """As in plain ASHA, but a trial never goes back to a rung that it has skipped."""
        arrival = super()._arrival(trial, step)
        is_new = arrival and arrival.rung > max(self._marks[trial], default=-1)
        return arrival if is_new else None

    def _entry(self, trial: TrialState, arrival: _Arrival) -> _Entry:
        is_nan = math.isnan(arrival.score)
        loss = 0.0 if is_nan else -arrival.score
        bracket = self._bracket[trial.id]
        return _Entry(is_nan, loss, trial.index, trial.id, bracket, arrival.rung, arrival.lateness)

    def _follow_marks(self, trial: TrialState) -> None:
        """Keep one entry for each of the trial's marks, which come and go at the end."""
        marks = self._marks[trial.id]
        entries = self._entries.setdefault(trial.id, [])
        while len(entries) > len(marks):
            entry = entries.pop()
            self._arrived[entry.rung, entry.bracket].remove(entry)
        if len(entries) < len(marks):
            entry = self._entry(trial, marks[max(marks)].arrival)
            entries.append(entry)
            self._arrived[entry.rung, entry.bracket].add(entry)

    def _update_standing(self, trial: TrialState) -> None:
        if entry := self._held.pop(trial.id, None):
            self._waiting[entry.rung, entry.bracket].remove(entry)
        for trials in (self._strays, self._moving, self._queued):
            trials.pop(trial.id, None)
        entries = self._entries.setdefault(trial.id, [])
        if not trial.is_held:
            if trial.status not in FINISHED and not trial.is_parked:
                self._moving[trial.id] = trial
            if trial.is_runnable and entries:
                self._queued[trial.id] = trial
        elif entries and self._marks[trial.id][entries[-1].rung].length == trial.length:
            entry = self._held[trial.id] = entries[-1]
            self._waiting[entry.rung, entry.bracket].add(entry)
        else:
            self._strays[trial.id] = trial

    def _place(self, entry: _Entry) -> tuple[int, int]:
        """Its place from 1 among the trials that trained no longer, and how many those are."""
        groups = self._arrived[entry.rung, entry.bracket].groups
        peers = [group for lateness, group in groups.items() if lateness <= entry.lateness]
        is_recorded = entry in self._entries[entry.trial]
        ahead = sum(group.bisect_left(entry) for group in peers)
        return ahead + 1, sum(map(len, peers)) + (not is_recorded)

    def _is_among_best(self, entry: _Entry, *, round_up: bool) -> bool:
        place, total = self._place(entry)
        share = total / self._factor
        quota = math.ceil(share - _ROUNDING) if round_up else math.floor(share + _ROUNDING)
        return place <= quota and not entry.is_nan

    def _is_closed(self, entry: _Entry, view: ControllerView) -> bool:
        """Whether no other trial can still come to the entry's rung."""
        if not view.is_all_made or self._strays:
            return False
        if any(table.groups for (rung, _), table in self._waiting.items() if rung < entry.rung):
            return False
        others = (trial for trial in self._moving if trial != entry.trial)
        return all(max(self._marks[trial], default=-1) >= entry.rung for trial in others)

    def _explain(self, verb: str, entry: _Entry, more: str = "") -> str:
        place, total = self._place(entry)
        value = math.nan if entry.is_nan else -self._sign * entry.loss
        score = self._constraints.describe_score(value)
        return (
            f"{verb} by ASHA at {self._rungs[entry.rung]:g}: {self._metric} {score}, "
            f"place {place} of {total}{more}"
        )

    def limit(self, step: Step) -> str | None:
        return super().limit(step) or (_OUT_OF_TIME if self._elapsed >= self._budget_s else None)

    def judge(
        self, trial: TrialState, step: Step, resumable: bool, view: ControllerView
    ) -> Decision:
        if not resumable:
            return super().judge(trial, step, resumable, view)
        arrival = self._arrival(trial.id, step)
        if arrival is None:
            return CONTINUE
        entry = self._entry(trial, arrival)
        is_closed = self._is_closed(entry, view)
        if self._is_among_best(entry, round_up=is_closed):
            return CONTINUE
        if entry.is_nan:
            return Stop(self._explain("stopped", entry))
        if is_closed:
            return Stop(self._explain("stopped", entry, _NO_MORE))
        hope = f". It waits for a turn among the best 1/{self._factor:g}"
        return Pause(self._explain("paused", entry, hope), Cause.HELD)

    def plan(self, view: ControllerView) -> Plan:
        trials = view.state.trials
        if view.elapsed >= self._budget_s:
            yield from self._end_all(view)
            return
        for stray in list(self._strays.values()):
            yield stray, Continue(reason="goes on to its next ASHA rung")
        while (worst := self._worst_held()) and self._is_closed(worst, view):
            yield trials[worst.trial], self._last_word(worst, _NO_MORE)
        if self._queued:
            return  # a promotion is decided as late as possible, when the most is known
        if entry := self._next_to_promote():
            yield trials[entry.trial], Continue(reason=self._explain("promoted", entry))
        elif worst and not self._moving and not view.more_may_come:
            why = ", and the searcher waits for a trial to end"
            yield trials[worst.trial], self._last_word(worst, why)

    def _worst_held(self) -> _Entry | None:
        """The worst of the trials that wait at the lowest rung where any do."""
        for _, table in sorted(self._waiting.items()):
            if table.groups:
                worst: _Entry = max(group[-1] for group in table.groups.values())
                return worst
        return None

    def _next_to_promote(self) -> _Entry | None:
        """The paper's `get_job`: the best promotable trial of the highest rung that has one."""
        for _, table in sorted(self._waiting.items(), reverse=True):
            bests: list[_Entry] = sorted(group[0] for group in table.groups.values())
            for entry in bests:
                if self._is_among_best(entry, round_up=False):
                    return entry
        return None

    def _last_word(self, entry: _Entry, why: str) -> Decision:
        """Decide on a trial that can wait no longer."""
        if self._is_among_best(entry, round_up=True):
            return Continue(reason=self._explain("promoted", entry, why))
        return Stop(self._explain("stopped", entry, why))

    def _end_all(self, view: ControllerView) -> Plan:
        """The trials that were under way end at a limit, so a greater budget reopens them."""
        for entry in list(self._held.values()):
            reason = self._explain("stopped", entry, " when the time budget was used up")
            yield view.state.trials[entry.trial], Stop(reason)
        for trial in [*self._moving.values(), *self._strays.values()]:
            if trial.next_cause is Cause.HELD:
                yield trial, Stop(_OUT_OF_TIME)
            elif trial.next_status not in FINISHED:
                yield trial, Stop(_OUT_OF_TIME, Cause.LIMIT)

    def choose(self, waiting: Collection[TrialState]) -> TrialState | None:
        """A promoted trial goes before a new one."""
        promoted = (trial for trial in self._queued.values() if trial in waiting)
        return next(promoted, None) or super().choose(waiting)
