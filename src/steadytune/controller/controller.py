"""The controller: events in, commands out, with no clock, file, socket or thread inside.

Each event makes at most one journal entry, which is the first command. So whatever the driver does
next (reply, launch or delete) follows from something already recorded, and a driver that dies
between any two commands leaves a journal that the next one can go on from.

The parts share a `Ledger`. `Attempts` answers workers, `Flights` keeps their clocks, `Endings`
deals with their ends, `Custody` and `Staging` with checkpoints, `Admission` with free slots, and
`recovery` with what an earlier driver left.
"""

from collections.abc import Iterable

from steadytune.controller import events as e
from steadytune.controller import recovery
from steadytune.controller.admission import Admission
from steadytune.controller.checkpoints import Custody
from steadytune.controller.endings import Endings
from steadytune.controller.live_attempts import Flight, Flights
from steadytune.controller.message_handler import Attempts
from steadytune.controller.metric_watch import MetricWatch, lack
from steadytune.controller.pool import Pool
from steadytune.controller.recorder import Ledger
from steadytune.controller.review import ENOUGH_TRIALS, Finding, review_run
from steadytune.controller.settings import Rules
from steadytune.controller.staging_quota import Staging
from steadytune.controller.stop_rules import StopRules
from steadytune.errors import TuneError
from steadytune.experiment import records as r
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.schedulers.policy import Continue, Decision, Policy, Stop
from steadytune.worker.messages import Mail, Report

IDLE_LIMIT_S = 30.0  # how long nothing may run before the run is called stuck
_MAX_TICK_S = 0.25  # a longer gap means that the driver was busy, which is no trial's fault
_HEARTBEAT_S = 60.0


class Controller:
    """Also the `Scene` that the policy sees."""

    def __init__(
        self,
        state: RunState,
        rules: Rules,
        policy: Policy,
        stops: StopRules,
        watch: MetricWatch,
        pool: Pool,
    ) -> None:
        """`policy`, `stops` and `watch` have observed the records that `state` was folded from."""
        self.state = state
        self._rules, self._policy, self._stops, self._watch = rules, policy, stops, watch
        self._ledger = ledger = Ledger(state)
        self._custody = Custody(ledger)
        self._admission = Admission(ledger, rules, policy, pool)
        self._flights = flights = Flights(ledger, rules)
        self._staging = staging = Staging(ledger, rules, flights)
        self._endings = endings = Endings(ledger, rules, pool, flights, staging)
        self._attempts = Attempts(ledger, rules, flights, staging, endings, self._judge)
        self._stop = flights.wind_down
        ledger.observers += [policy, stops, watch, self._custody, self._admission, self]
        self._ticked = state.elapsed
        self._idle_s = 0.0
        self._reconfigured: list[TrialState] = []
        self._ended_blind: Step | None = None
        self._is_reviewed = False
        self._exits = 0  # of attempts that this driver started

    @property
    def stopping(self) -> e.Interrupt | None:
        """Why the run is being cut short, if it is."""
        return self._flights.stopping

    @property
    def first_failed(self) -> TrialState | None:
        """The trial that made `fail_fast` stop the run."""
        return self._endings.first_failed

    @property
    def is_done(self) -> bool:
        """Whether nothing is left for this driver but to close."""
        if self.state.running or not self._custody.is_idle:
            return False
        return self.stopping is not None or self._is_complete

    @property
    def awaits_only_the_store(self) -> bool:
        """Whether no attempt can get further before the store answers. Any thread may ask."""
        flights = list(self._flights.by_trial.values())
        return all(flight.is_kept_waiting or flight.worker is None for flight in flights)

    @property
    def _is_complete(self) -> bool:
        return self._admission.is_exhausted and not self.state.unfinished

    @property
    def others_wait(self) -> bool:
        return bool(self._admission.waiting)

    @property
    def more_may_come(self) -> bool:
        return self._admission.more_may_come

    @property
    def is_all_made(self) -> bool:
        return self._admission.is_exhausted

    def await_checkpoint(self, trial: TrialState) -> Continue:
        return self._attempts.await_checkpoint(trial)

    def handle(self, event: e.Event, time: float, elapsed: float) -> list[e.Command]:
        """Decide on an event. `elapsed` counts the seconds of this driver and all before it."""
        ledger = self._ledger
        ledger.time, ledger.elapsed = time, elapsed
        match event:
            case Mail():
                self._attempts.receive(event)
            case e.Tick():
                self._tick(elapsed)
            case e.Suggested():
                if event.snapshot:
                    self._snapshot(event.snapshot)
                self._admission.suggested(event)
            case e.CheckpointStored(key):
                owner = self.state.checkpoints[key].trial
                self._custody.stored(key)
                self._staging.free([key])
                self._flights.unblock(owner, key)
            case e.Discarded(keys):
                self._staging.free(keys)
            case e.CheckpointDamaged(key, problem, trial):
                if trial:
                    self._endings.call_off(self.state.trials[trial])
                elif checkpoint := self.state.checkpoints.get(key):
                    self._flights.unblock(checkpoint.trial, key)
                self._custody.lose(key, problem)
            case e.Amend(trial, metrics):
                ledger.record(r.Amended(trial, metrics))
            case e.Snapshotted(snapshot):
                self._snapshot(snapshot)
            case e.Interrupt():
                self._stop(event)
            case e.Begin():
                self._request = event.request
                recovery.recover(ledger, event, self.is_at_limit)
                self._exits = 0
                self._tell(self._stops.flaws(event.opened))
                self._hand_over()
                self._tick(elapsed)
            case e.Abort(reason):
                recovery.end_attempts(ledger, reason)
                return ledger.take()
            case e.Close():
                stopping = None if self._is_complete else self.stopping
                ledger.record(r.Closed(stopping.reason if stopping else "completed", not stopping))
                if self._exits:
                    self._tell(review_run(self.state, is_over=True))
                    self._tell(self._stops.review.findings(self.state, is_over=True))
                return ledger.take()
        if ledger.has_news:
            self._advance()
        return ledger.take()

    def observe(self, record: r.Record, state: RunState) -> None:
        if type(record) is r.Started:
            self._idle_s = 0.0
        elif isinstance(record, (r.Cloned, r.Rewound)):
            self._reconfigured.append(state.trials[record.trial])
        elif type(record) is r.Exited:
            self._exits += 1
            trial = state.trials[record.trial]
            if self._watch.unseen and trial.next_status is Status.TERMINATED and trial.last:
                self._ended_blind = trial.last

    def _tell(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self._ledger.warn_once(finding.text, finding.topic)

    def _review_early(self) -> None:
        """Say what need not wait for the run's end."""
        if self._exits >= ENOUGH_TRIALS and not self._is_reviewed:
            self._is_reviewed = self.state.counts[Status.TERMINATED] >= ENOUGH_TRIALS
            if self._is_reviewed:
                self._tell(review_run(self.state, is_over=False))
        if self._stops.review.is_due:
            self._tell(self._stops.review.findings(self.state, is_over=False))

    def _advance(self) -> None:
        """Do all that has become possible."""
        ledger = self._ledger
        while ledger.has_news:
            ledger.has_news = False
            if self._ended_blind and self._watch.unseen:
                error = self._watch.error(self._ended_blind)
                self._stop(e.Interrupt("interrupted: no trial reports the metric", error))
            if not self.stopping:
                self._follow_plan()
            while self._reconfigured:
                recovery.resize(ledger, self._reconfigured.pop(), self._request)
            self._custody.release()
            for trial, grant in () if self.stopping else self._admission.admit():
                if trial.attempt:
                    self._flights.by_trial[trial.id] = Flight(trial, grant)
                    ledger.command(e.Launch(trial, grant))
                else:
                    self._endings.note_error(trial)
                if self.stopping:
                    break
            ledger.has_news |= self._policy.has_plans and not self.stopping
        self._custody.store_more(self._staging.machines)
        if self.stopping:
            self._admission.want_nothing()
        else:
            self._admission.ask()

    def _follow_plan(self) -> None:
        for step in self._policy.plan(self):
            if isinstance(step, tuple):
                self._endings.enact(*step)
            else:
                self._ledger.record(step)

    def _judge(self, trial: TrialState, step: Step, report: Report) -> Decision:
        for metric in self._watch.metrics:
            if step.number(metric) is None:
                text = f"A result was kept but not judged, for lack of {lack(metric, step)}"
                self._ledger.warn_once(text, topic=f"metric {metric}")
        score = self.state.opened.retention.score
        if score and (report.checkpoint or self._rules.can_save) and step.number(score) is None:
            text = f"Checkpoints are ranked last when their result lacks {lack(score, step)}"
            self._ledger.warn_once(text, topic=f"metric {score}")
        limit = self._stops.check(trial, step, self._ledger.warn_once, is_last=report.is_last)
        limit = limit or self._policy.limit(step)
        if reason := self._stops.stop_all():
            self._stop(e.Interrupt(reason))
        if report.is_last:
            return Stop("completed", Cause.COMPLETED)
        if limit:
            return Stop(limit, Cause.LIMIT)
        resumable = self._rules.can_save or report.checkpoint is not None
        decision = self._policy.judge(trial, step, resumable, self)
        self._ledger.has_news |= self._policy.has_plans
        return decision

    def _hand_over(self) -> None:
        """Put the trials that an earlier driver left paused into the policy's terms."""
        for trial in self.state.trials.values():
            if trial.next_cause is Cause.HELD and not self._policy.holds_trials:
                self._endings.enact(trial, Continue(reason="its scheduler was replaced"))
            elif trial.next_cause is Cause.INTERRUPTED and self._policy.owns_pauses:
                self._ledger.decide(trial, Status.PENDING, Cause.REOPENED, "waiting to resume")
                self._ledger.settle(trial)

    def is_at_limit(self, trial: TrialState) -> bool:
        """Whether the present limits would stop the trial at its last result."""
        step = trial.last
        return step is None or self._stops.holds(trial, step) or bool(self._policy.limit(step))

    def _snapshot(self, snapshot: r.Snapshot) -> None:
        old = self.state.snapshots.get(snapshot.plugin)
        self._ledger.record(snapshot)
        if old and old.key != snapshot.key:
            self._ledger.command(e.Delete([old.key]))

    def _tick(self, elapsed: float) -> None:
        state, ledger, admission = self.state, self._ledger, self._admission
        seconds, self._ticked = min(elapsed - self._ticked, _MAX_TICK_S), elapsed
        for stalled in self._flights.tick(seconds):
            self._endings.stall(stalled)
        budget = state.opened.time_budget_s
        if budget is not None and elapsed >= budget:
            self._stop(e.Interrupt(f"interrupted: the time budget of {budget:g} s is used up"))
        elif reason := self._stops.stop_all():
            self._stop(e.Interrupt(reason))
        # The time of the last entry is all that a resume knows of how much budget was spent.
        beat = min(max(budget / 100, 0.5), _HEARTBEAT_S) if budget else _HEARTBEAT_S
        if elapsed - state.elapsed >= beat:
            ledger.open_entry()
        is_idle = not state.running and self._custody.is_idle and not admission.is_waiting_for_room
        if not is_idle:
            self._idle_s = 0.0
        elif not admission.is_asking:
            self._idle_s += seconds
        if self._idle_s > IDLE_LIMIT_S:
            who = "scheduler starts none of the waiting" if state.unfinished else "search makes no"
            reason = f"nothing has run for {IDLE_LIMIT_S:g} s, and the {who} trials"
            self._stop(e.Interrupt(f"stuck: {reason}", TuneError(f"The run is stuck: {reason}.")))
        self._review_early()
        admission.is_put_off = False
        ledger.has_news = True
