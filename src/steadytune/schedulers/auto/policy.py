"""`AutoScheduler`'s decisions: which trials go on at a rung, which wait there, and which end.

A trial that reaches a rung goes on at once if it is within the rung's quota. Otherwise it is held,
and is resumed if later arrivals lift it into the quota. It is dropped once that is unlikely.

A search ends in one of two ways, and neither leaves a trial paused. When no more trials will be
made, the rungs close one by one from the lowest, and each rounds its quota up. When the time budget
has room for little more than one whole training, no more trials are made and the quotas are lifted
for the trials that can still finish.
"""

import math

from steadytune.experiment import records as r
from steadytune.experiment.goal import Question
from steadytune.experiment.records import Cause, Mode
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.schedulers.auto.board import Board
from steadytune.schedulers.auto.curve import WORST, Arrival, Standing
from steadytune.schedulers.auto.rung import Place
from steadytune.schedulers.policy import (
    CONTINUE,
    Continue,
    ControllerView,
    Decision,
    Pause,
    Plan,
    Policy,
    PolicyContext,
    Stop,
    out_of_reach,
)

# Where a trial cannot be paused, this share of a rung goes on. No quota holds the number down
# there, and a stop is final.
_KEEP_WITHOUT_PAUSES = 0.4
# How much longer than estimated a training may take, and still end within the budget.
_MARGIN = 1.25
_OUT_OF_TIME = "stopped by AutoScheduler: the time budget is used up"


class AutoPolicy(Policy):
    holds_trials = True
    limit_counts_held = False
    ends_trials_at_budget = True
    _honours = (Question.CONSTRAINTS, Question.SKIP_DUPLICATES)

    def __init__(
        self, max_t: float, time_attr: str, metric: str, mode: Mode, context: PolicyContext
    ) -> None:
        self.metrics = (metric, time_attr)
        self._board = Board(max_t, time_attr, metric, mode, context.constraints)
        self._budget_s = context.time_budget_s or math.inf
        self._elapsed = 0.0  # as of the latest record
        self._is_finishing = False  # whether the time budget is nearly used up
        self._thinned_at = -1  # the board's `changes` when the held trials were last looked over

    @property
    def wants_trials(self) -> bool:
        return not self._is_finishing and self._elapsed < self._budget_s

    def set_time_budget(self, seconds: float | None) -> None:
        budget_s = seconds or math.inf
        if budget_s != self._budget_s:
            self._budget_s = budget_s
            self._is_finishing = False

    def observe(self, record: r.Record, state: RunState) -> None:
        self._elapsed = state.elapsed
        self._board.observe(record, state)

    def limit(self, step: Step) -> str | None:
        board = self._board
        if (step.number(board.time_attr) or 0) >= board.max_t:
            return f"reached AutoScheduler's max_t of {board.max_t:g}"
        return _OUT_OF_TIME if self._elapsed >= self._budget_s else None

    def why_idle(self, state: RunState) -> str | None:
        board = self._board
        if not board.rungs:
            return "its max_t leaves no room for a rung. Give it the length of a whole training."
        return out_of_reach(state, board.time_attr, "max_t", board.rungs[0].time)

    def judge(
        self, trial: TrialState, step: Step, resumable: bool, view: ControllerView
    ) -> Decision:
        board = self._board
        arrival = board.arrival(trial, step)
        if arrival is None:
            return CONTINUE
        rung = board.rungs[arrival.rung]
        place = rung.place(arrival.score, is_new=True)
        if drop := self._drop(arrival, place):
            return drop
        if obstacle := self._obstacle_to_pausing(arrival, resumable):
            if place.rank <= max(1, _KEEP_WITHOUT_PAUSES * place.total):
                return CONTINUE
            return Stop(self._explain("dropped", arrival, f"{place}, and {obstacle}"))
        if self._deserves_promotion(arrival, place, view) and not self._must_yield(arrival, view):
            return CONTINUE
        if place.is_among_best:
            why = f"{place}. It waits for its turn, as only {rung.keep:.0%} of a rung go on"
        else:
            why = f"{place}. It goes on if it comes to be among the best {rung.keep:.0%}"
        return Pause(self._explain("paused", arrival, why), Cause.HELD)

    def _drop(self, arrival: Arrival, place: Place) -> Stop | None:
        """End a trial that is not worth holding."""
        board = self._board
        has_numbers = board.rungs[arrival.rung].typical_loss < math.inf
        if arrival.score >= WORST and has_numbers:
            why = "it has diverged"
        elif place.is_out_of_reach and arrival.level > board.best:
            why = f"{place}, too far from the best {place.keep:.0%}"
        elif board.is_hopeless(arrival):
            why = f"at its pace it would not beat {board.sign * board.best.loss:.4g}"
        else:
            return None
        return Stop(self._explain("dropped", arrival, why))

    def _obstacle_to_pausing(self, arrival: Arrival, resumable: bool) -> str | None:
        board = self._board
        if not resumable:
            return "this result has no checkpoint to pause at"
        following = board.rungs[arrival.rung + 1 :]
        next_time = following[0].time if following else board.max_t
        if board.timing.is_resume_dear(next_time - board.rungs[arrival.rung].time):
            return "a resume would cost too much to pause it here"
        return None

    def _deserves_promotion(self, arrival: Arrival, place: Place, view: ControllerView) -> bool:
        if self._is_finishing:
            return place.is_among_best and self._is_worth_finishing(arrival, view)
        if place.is_within_quota:
            return True
        if not self._is_closed(arrival, view):
            return False
        # Earlier arrivals may have used up the quota, which must not keep the best from finishing.
        is_outstanding = place.rank <= math.ceil(place.quota / 2)
        return place.is_among_best and (place.promoted < place.quota or is_outstanding)

    def _must_yield(self, arrival: Arrival, view: ControllerView) -> bool:
        """Whether a held trial has a better claim than this running one."""
        held = self._board.rungs[arrival.rung].held
        if held and held[0][0] < arrival.score and not self._is_closed(arrival, view):
            return True
        rival = self._next_to_promote(view) if self._is_finishing else None
        return rival is not None and rival.rung > arrival.rung

    def _is_closed(self, arrival: Arrival, view: ControllerView) -> bool:
        """Whether no other trial is on its way to the rung."""
        if view.more_may_come or not view.is_all_made:
            return False
        board = self._board
        others = (trial for trial in board.moving if trial != arrival.trial)
        return all(board.curves[trial].next_rung > arrival.rung for trial in others)

    def _is_worth_finishing(self, arrival: Arrival, view: ControllerView) -> bool:
        """Whether it can finish in time. Until some trial has, any progress is welcome."""
        board = self._board
        left = max(board.whole_t - board.rungs[arrival.rung].time, 0)
        needed_s = board.timing.seconds_for(left, arrival.trial) or 0.0
        return not board.completed or view.elapsed + _MARGIN * needed_s <= self._budget_s

    def plan(self, view: ControllerView) -> Plan:
        board = self._board
        trials = view.state.trials
        if view.elapsed >= self._budget_s:
            yield from self._end_all(view)
            return
        self._is_finishing = self._is_finishing or self._is_time_to_finish(view)
        while board.strays:
            _, stray = board.strays.popitem()
            yield stray, Continue(reason="goes on to AutoScheduler's first rung")
        if self._thinned_at != board.changes:
            self._thinned_at = board.changes
            yield from self._thin_out(view)
        if view.others_wait:
            return  # a promotion is decided as late as possible, when the most is known
        arrival = self._next_to_promote(view)
        is_stalled = not board.moving and not view.more_may_come
        if arrival is None and is_stalled and view.is_all_made:
            arrival = self._last_to_promote(view)
        if arrival:
            place = board.rungs[arrival.rung].place(arrival.score)
            reason = self._explain("promoted", arrival, str(place))
            yield trials[arrival.trial], Continue(reason=reason)
        elif is_stalled and view.is_all_made:
            yield from self._drop_held(view, "when the search ended")
        elif is_stalled:
            yield from self._unblock_searcher(view)

    def _is_time_to_finish(self, view: ControllerView) -> bool:
        """At least half of a short budget goes to new trials, or there would be none to choose."""
        if view.elapsed < self._budget_s / 2:
            return False
        whole_s = self._board.timing.seconds_for(self._board.whole_t)
        return whole_s is not None and view.elapsed + _MARGIN**2 * whole_s >= self._budget_s

    def _held(self, index: int, position: int) -> Arrival:
        """The trial at this position, from the best, among those held at a rung."""
        _, trial = self._board.rungs[index].held[position]
        return self._board.curves[trial].arrivals[-1]

    def _thin_out(self, view: ControllerView) -> Plan:
        """Drop the held trials that have fallen out of reach, and the next in line if hopeless."""
        for index, rung in enumerate(self._board.rungs):
            for position in (-1, 0):
                while rung.held:
                    arrival = self._held(index, position)
                    drop = self._drop(arrival, rung.place(arrival.score))
                    if drop is None:
                        break
                    yield view.state.trials[arrival.trial], drop

    def _next_to_promote(self, view: ControllerView) -> Arrival | None:
        """The best held trial of the highest rung that has a promotion to give."""
        for index, rung in reversed(list(enumerate(self._board.rungs))):
            if rung.held:
                arrival = self._held(index, 0)
                if self._deserves_promotion(arrival, rung.place(arrival.score), view):
                    return arrival
        return None

    def _last_to_promote(self, view: ControllerView) -> Arrival | None:
        """Before the search ends, see to it that the leader finishes, and that some trial does."""
        board = self._board
        arrivals = board.curves[board.leader].arrivals if board.leader else []
        if arrivals and arrivals[-1].standing is Standing.HELD:
            return arrivals[-1]
        holding = [index for index, rung in enumerate(board.rungs) if rung.held]
        return self._held(holding[-1], 0) if holding and not board.completed else None

    def _unblock_searcher(self, view: ControllerView) -> Plan:
        """The searcher gives no config until a trial ends, so one that is held must."""
        for index, rung in enumerate(self._board.rungs):
            if rung.held:
                arrival = self._held(index, -1)
                place = rung.place(arrival.score)
                why = f"{place}, and the searcher waits for a trial to end"
                trial = view.state.trials[arrival.trial]
                if place.is_among_best:
                    yield trial, Continue(reason=self._explain("promoted", arrival, why))
                else:
                    yield trial, Stop(self._explain("dropped", arrival, why))
                return

    def _drop_held(self, view: ControllerView, when: str) -> Plan:
        for index, rung in enumerate(self._board.rungs):
            while rung.held:
                arrival = self._held(index, -1)
                why = f"{rung.place(arrival.score)} {when}"
                yield view.state.trials[arrival.trial], Stop(self._explain("dropped", arrival, why))

    def _end_all(self, view: ControllerView) -> Plan:
        """The trials that were under way end at a limit, so a greater budget reopens them."""
        board = self._board
        yield from self._drop_held(view, "when the time budget was used up")
        for trial in [*board.moving.values(), *board.strays.values()]:
            yield trial, Stop(_OUT_OF_TIME, Cause.LIMIT)

    def _explain(self, verb: str, arrival: Arrival, why: str) -> str:
        board = self._board
        facts = []
        if arrival.level != WORST:
            facts.append(f"best {board.metric} {board.sign * arrival.level.loss:.4g}")
        if arrival.score.loss < arrival.level.loss:
            facts.append(f"heading for {board.sign * arrival.score.loss:.4g}")
        if arrival.level != WORST and arrival.level.violation:
            facts.append("outside the constraints")
        time = board.rungs[arrival.rung].time
        return f"{verb} by AutoScheduler at {time:g}: {', '.join([*facts, why])}"
