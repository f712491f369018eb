"""The controller: events in, commands out, with no clock, file, socket or thread inside.

Each event makes at most one journal entry, which is the first command. So whatever the driver does
next (reply, launch or delete) follows from something already recorded, and a driver that dies
between any two commands leaves a journal that the next one can go on from.

The parts share a `Recorder`. `MessageHandler` answers workers, `LiveAttempts` keeps their clocks,
`Endings` deals with their ends, `CheckpointKeeper` and `StagingQuota` with checkpoints, `Admission`
with free slots, and `recovery` with what an earlier driver left.
"""

from collections.abc import Iterable

from steadytune.controller import events, recovery
from steadytune.controller.admission import Admission
from steadytune.controller.checkpoints import CheckpointKeeper
from steadytune.controller.endings import Endings
from steadytune.controller.live_attempts import LiveAttempt, LiveAttempts
from steadytune.controller.message_handler import MessageHandler
from steadytune.controller.metric_watch import MetricWatch, describe_missing
from steadytune.controller.pool import Pool
from steadytune.controller.recorder import Recorder
from steadytune.controller.review import ENOUGH_TRIALS, Finding, review_run
from steadytune.controller.settings import ControllerSettings
from steadytune.controller.staging_quota import StagingQuota
from steadytune.controller.stop_rules import StopRules
from steadytune.errors import TuneError
from steadytune.experiment import records as r
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.schedulers.policy import Continue, Decision, Policy, Stop
from steadytune.worker.messages import AttemptMessage, Report

IDLE_LIMIT_S = 30.0  # how long nothing may run before the run is called stuck
_MAX_TICK_S = 0.25  # a longer gap means that the driver was busy, which is no trial's fault
_HEARTBEAT_S = 60.0


class Controller:
    """Also the `ControllerView` that the policy sees."""

    def __init__(
        self,
        state: RunState,
        settings: ControllerSettings,
        policy: Policy,
        stops: StopRules,
        watch: MetricWatch,
        pool: Pool,
    ) -> None:
        """`policy`, `stops` and `watch` have observed the records that `state` was folded from."""
        self.state = state
        self._settings = settings
        self._policy = policy
        self._stops = stops
        self._watch = watch
        self._recorder = recorder = Recorder(state)
        self._checkpoints = CheckpointKeeper(recorder)
        self._admission = Admission(recorder, settings, policy, pool)
        self._live_attempts = live_attempts = LiveAttempts(recorder, settings)
        self._staging = staging = StagingQuota(recorder, settings, live_attempts)
        self._endings = endings = Endings(recorder, settings, pool, live_attempts, staging)
        self._message_handler = MessageHandler(
            recorder, settings, live_attempts, staging, endings, self._judge
        )
        self._stop = live_attempts.wind_down
        recorder.observers += [policy, stops, watch, self._checkpoints, self._admission, self]
        self._ticked = state.elapsed
        self._idle_s = 0.0
        self._reconfigured: list[TrialState] = []
        self._ended_without_metric: Step | None = None
        self._is_reviewed = False
        self._exits = 0  # of attempts that this driver started

    @property
    def stopping(self) -> events.Interrupt | None:
        """Why the run is being cut short, if it is."""
        return self._live_attempts.stopping

    @property
    def first_failed(self) -> TrialState | None:
        """The trial that made `fail_fast` stop the run."""
        return self._endings.first_failed

    @property
    def is_done(self) -> bool:
        """Whether nothing is left for this driver but to close."""
        if self.state.running or not self._checkpoints.is_idle:
            return False
        return self.stopping is not None or self._is_complete

    @property
    def awaits_only_the_store(self) -> bool:
        """Whether no attempt can get further before the store answers. Any thread may ask."""
        live_attempts = list(self._live_attempts.by_trial.values())
        return all(live.is_kept_waiting or live.worker is None for live in live_attempts)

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
        return self._message_handler.await_checkpoint(trial)

    def handle(self, event: events.Event, time: float, elapsed: float) -> list[events.Command]:
        """Decide on an event. `elapsed` counts the seconds of this driver and all before it."""
        recorder = self._recorder
        recorder.time = time
        recorder.elapsed = elapsed
        match event:
            case AttemptMessage():
                self._message_handler.receive(event)
            case events.Tick():
                self._tick(elapsed)
            case events.Suggested():
                if event.snapshot:
                    self._snapshot(event.snapshot)
                self._admission.suggested(event)
            case events.CheckpointStored(key):
                owner = self.state.checkpoints[key].trial
                self._checkpoints.stored(key)
                self._staging.free([key])
                self._live_attempts.unblock(owner, key)
            case events.Discarded(keys):
                self._staging.free(keys)
            case events.CheckpointDamaged(key, problem, trial):
                if trial:
                    self._endings.cancel_launch(self.state.trials[trial])
                elif checkpoint := self.state.checkpoints.get(key):
                    self._live_attempts.unblock(checkpoint.trial, key)
                self._checkpoints.lose(key, problem)
            case events.Amend(trial, metrics):
                recorder.record(r.Amended(trial, metrics))
            case events.Snapshotted(snapshot):
                self._snapshot(snapshot)
            case events.Interrupt():
                self._stop(event)
            case events.Begin():
                self._request = event.request
                recovery.recover(recorder, event, self.is_at_limit)
                self._exits = 0
                self._tell(self._stops.flaws(event.opened))
                self._hand_over()
                self._tick(elapsed)
            case events.Abort(reason):
                recovery.end_attempts(recorder, reason)
                return recorder.take()
            case events.Close():
                stopping = None if self._is_complete else self.stopping
                recorder.record(
                    r.Closed(stopping.reason if stopping else "completed", not stopping)
                )
                if self._exits:
                    self._tell(review_run(self.state, is_over=True))
                    self._tell(self._stops.review.findings(self.state, is_over=True))
                return recorder.take()
        if recorder.needs_advance:
            self._advance()
        return recorder.take()

    def observe(self, record: r.Record, state: RunState) -> None:
        if type(record) is r.Started:
            self._idle_s = 0.0
        elif isinstance(record, (r.Cloned, r.Rewound)):
            self._reconfigured.append(state.trials[record.trial])
        elif type(record) is r.Exited:
            self._exits += 1
            trial = state.trials[record.trial]
            if self._watch.unseen and trial.next_status is Status.TERMINATED and trial.last:
                self._ended_without_metric = trial.last

    def _tell(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self._recorder.warn_once(finding.text, finding.topic)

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
        recorder = self._recorder
        while recorder.needs_advance:
            recorder.needs_advance = False
            if self._ended_without_metric and self._watch.unseen:
                error = self._watch.error(self._ended_without_metric)
                self._stop(events.Interrupt("interrupted: no trial reports the metric", error))
            if not self.stopping:
                self._follow_plan()
            while self._reconfigured:
                recovery.resize(recorder, self._reconfigured.pop(), self._request)
            self._checkpoints.release()
            for trial, grant in () if self.stopping else self._admission.admit():
                if trial.attempt:
                    self._live_attempts.by_trial[trial.id] = LiveAttempt(trial, grant)
                    recorder.command(events.Launch(trial, grant))
                else:
                    self._endings.note_error(trial)
                if self.stopping:
                    break
            recorder.needs_advance |= self._policy.has_plans and not self.stopping
        self._checkpoints.store_more(self._staging.machines)
        if self.stopping:
            self._admission.want_nothing()
        else:
            self._admission.ask()

    def _follow_plan(self) -> None:
        for step in self._policy.plan(self):
            if isinstance(step, tuple):
                self._endings.enact(*step)
            else:
                self._recorder.record(step)

    def _judge(self, trial: TrialState, step: Step, report: Report) -> Decision:
        for metric in self._watch.metrics:
            if step.number(metric) is None:
                text = f"A result was kept but not judged, for lack of {describe_missing(metric, step)}"
                self._recorder.warn_once(text, topic=f"metric {metric}")
        score = self.state.opened.retention.score
        if score and (report.checkpoint or self._settings.can_save) and step.number(score) is None:
            text = f"Checkpoints are ranked last when their result lacks {describe_missing(score, step)}"
            self._recorder.warn_once(text, topic=f"metric {score}")
        limit = self._stops.check(trial, step, self._recorder.warn_once, is_last=report.is_last)
        limit = limit or self._policy.limit(step)
        if reason := self._stops.stop_all():
            self._stop(events.Interrupt(reason))
        if report.is_last:
            return Stop("completed", Cause.COMPLETED)
        if limit:
            return Stop(limit, Cause.LIMIT)
        resumable = self._settings.can_save or report.checkpoint is not None
        decision = self._policy.judge(trial, step, resumable, self)
        self._recorder.needs_advance |= self._policy.has_plans
        return decision

    def _hand_over(self) -> None:
        """Put the trials that an earlier driver left paused into the policy's terms."""
        for trial in self.state.trials.values():
            if trial.next_cause is Cause.HELD and not self._policy.holds_trials:
                self._endings.enact(trial, Continue(reason="its scheduler was replaced"))
            elif trial.next_cause is Cause.INTERRUPTED and self._policy.owns_pauses:
                self._recorder.decide(trial, Status.PENDING, Cause.REOPENED, "waiting to resume")
                self._recorder.settle(trial)

    def is_at_limit(self, trial: TrialState) -> bool:
        """Whether the present limits would stop the trial at its last result."""
        step = trial.last
        return step is None or self._stops.holds(trial, step) or bool(self._policy.limit(step))

    def _snapshot(self, snapshot: r.Snapshot) -> None:
        old = self.state.snapshots.get(snapshot.plugin)
        self._recorder.record(snapshot)
        if old and old.key != snapshot.key:
            self._recorder.command(events.Delete([old.key]))

    def _tick(self, elapsed: float) -> None:
        state = self.state
        recorder = self._recorder
        admission = self._admission
        seconds = min(elapsed - self._ticked, _MAX_TICK_S)
        self._ticked = elapsed
        for stalled in self._live_attempts.tick(seconds):
            self._endings.stall(stalled)
        budget = state.opened.time_budget_s
        if budget is not None and elapsed >= budget:
            self._stop(events.Interrupt(f"interrupted: the time budget of {budget:g} s is used up"))
        elif reason := self._stops.stop_all():
            self._stop(events.Interrupt(reason))
        # The time of the last entry is all that a resume knows of how much budget was spent.
        beat = min(max(budget / 100, 0.5), _HEARTBEAT_S) if budget else _HEARTBEAT_S
        if elapsed - state.elapsed >= beat:
            recorder.open_entry()
        is_idle = (
            not state.running and self._checkpoints.is_idle and not admission.is_waiting_for_room
        )
        if not is_idle:
            self._idle_s = 0.0
        elif not admission.is_asking:
            self._idle_s += seconds
        if self._idle_s > IDLE_LIMIT_S:
            who = "scheduler starts none of the waiting" if state.unfinished else "search makes no"
            reason = f"nothing has run for {IDLE_LIMIT_S:g} s, and the {who} trials"
            self._stop(
                events.Interrupt(f"stuck: {reason}", TuneError(f"The run is stuck: {reason}."))
            )
        self._review_early()
        admission.is_put_off = False
        recorder.needs_advance = True
