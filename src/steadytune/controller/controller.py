"""`Controller.handle`: the one way in for events, and the one way out for commands.

An event is handled in three steps:

1. The part that the event concerns deals with it. Parts write records and commands to a shared
   `Recorder`, which applies each record to the state at once.
2. If that may have made more possible, `_advance` follows the scheduler's plan, releases
   checkpoints, starts trials, stores checkpoints and asks for the next trial. A plain result skips
   this step, which keeps a report cheap.
3. The recorder hands over the commands. All the records are in one `Append`, which comes first.
   So a driver that dies between any two commands leaves a journal that the next one can go on from.

The package's docstring has the life of an attempt and of a checkpoint, and a map of the parts.
"""

from collections.abc import Iterable

from steadytune.controller import events, recovery
from steadytune.controller.admission import Admission
from steadytune.controller.checkpoints import CheckpointKeeper
from steadytune.controller.endings import Endings
from steadytune.controller.live_attempts import LiveAttempt, LiveAttempts
from steadytune.controller.message_handler import MessageHandler
from steadytune.controller.metric_watch import MetricWatch, describe_missing
from steadytune.controller.pool import Allocator, Pool
from steadytune.controller.recorder import Recorder
from steadytune.controller.review import ENOUGH_TRIALS, Finding, review_run
from steadytune.controller.settings import ControllerSettings
from steadytune.controller.staging_quota import StagingQuota
from steadytune.controller.steering import Steering
from steadytune.controller.stop_rules import StopRules
from steadytune.errors import TuneError
from steadytune.experiment import records as r
from steadytune.experiment.fold import Observer
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.schedulers.policy import Continue, Decision, Policy, Stop
from steadytune.worker.messages import AttemptMessage, Report

IDLE_LIMIT_S = 30.0  # how long nothing may run before the run is called stuck
_MAX_TICK_S = 0.25  # a longer gap means that the driver was busy, which is no trial's fault
_HEARTBEAT_S = 60.0  # the longest time between two journal entries
_MIN_HEARTBEAT_S = 0.5


class Controller:
    """Makes every decision of one driver's share of a run.

    The first event must be `Begin`. The driver sends more until `is_done`, and then `Close`.
    The controller is also the `ControllerView` that the scheduler's policy sees.
    """

    def __init__(
        self,
        state: RunState,
        settings: ControllerSettings,
        policy: Policy,
        stops: StopRules,
        watch: MetricWatch,
        pool: Pool,
        allocator: Allocator | None = None,
    ) -> None:
        """`policy`, `stops` and `watch` have observed the records that `state` was folded from."""
        self.state = state
        self._settings = settings
        self._policy = policy
        self._stops = stops
        self._watch = watch
        self._recorder = Recorder(state)
        self._checkpoints = CheckpointKeeper(self._recorder)
        self._admission = Admission(self._recorder, settings, policy, pool)
        self._live_attempts = LiveAttempts(self._recorder, settings)
        self._staging = StagingQuota(self._recorder, settings, self._live_attempts)
        self._endings = Endings(
            recorder=self._recorder,
            settings=settings,
            pool=pool,
            live_attempts=self._live_attempts,
            staging=self._staging,
        )
        self._message_handler = MessageHandler(
            recorder=self._recorder,
            settings=settings,
            live_attempts=self._live_attempts,
            staging=self._staging,
            endings=self._endings,
            judge=self._judge,
        )
        self._steering = Steering(
            recorder=self._recorder,
            settings=settings,
            policy=policy,
            admission=self._admission,
            live_attempts=self._live_attempts,
            endings=self._endings,
            is_at_limit=self.is_at_limit,
        )
        parts: list[Observer] = [self._checkpoints, self._admission, self._steering]
        self._recorder.observers += [policy, stops, watch, *parts, self]
        self._recorder.result_observers += [policy, stops, watch]
        self._awaits_requests = False  # from a `Begin` that has requests until `Proceed`
        self._allocator = allocator
        if allocator:
            self._recorder.observers.append(allocator)
            self._recorder.result_observers.append(allocator)
        self._last_tick_at = state.elapsed
        self._idle_s = 0.0  # for how long nothing has run or been stored
        # Trials whose config has changed, so that they may need other resources.
        self._reconfigured: list[TrialState] = []
        # The last result of a trial that terminated before any trial had reported the run's metric.
        self._ended_without_metric: Step | None = None
        self._has_reviewed_early = False
        self._exits = 0  # how many of the attempts that this driver started have exited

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
        if self.stopping:
            return True
        return self._has_nothing_to_run and self._steering.is_idle

    @property
    def awaits_only_the_store(self) -> bool:
        """Whether no attempt can get further before the store answers. Any thread may ask."""
        live_attempts = list(self._live_attempts.by_trial.values())
        return all(live.is_kept_waiting or live.worker is None for live in live_attempts)

    @property
    def _is_complete(self) -> bool:
        return self._admission.is_exhausted and not self.state.unfinished

    @property
    def _has_nothing_to_run(self) -> bool:
        """Whether all trials are made, and each has finished or was paused on request.

        This does not stop the run, because a request may change it until the driver closes.
        """
        return self._admission.is_exhausted and self.state.unfinished == len(self._steering.paused)

    @property
    def _is_out_of_time(self) -> bool:
        budget = self.state.opened.time_budget_s
        return budget is not None and self.elapsed >= budget

    @property
    def elapsed(self) -> float:
        return self._recorder.elapsed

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
                    self._record_snapshot(event.snapshot)
                self._admission.suggested(event)
            case events.Requested():
                self._steering.receive(event)
            case events.Prepared():
                self._steering.prepared(event)
            case events.Proceed():
                self._awaits_requests = False
                self._tick(elapsed)
            case events.CheckpointStored(key):
                self._checkpoint_stored(key)
            case events.Discarded(keys):
                self._staging.free(keys)
            case events.CheckpointDamaged():
                self._checkpoint_damaged(event)
            case events.Amend(trial, metrics):
                recorder.record(r.Amended(trial, metrics))
            case events.Snapshotted(snapshot):
                self._record_snapshot(snapshot)
            case events.Interrupt():
                self._live_attempts.wind_down(event)
            case events.Begin():
                self._begin(event, elapsed)
            case events.Abort(reason):
                recovery.end_attempts(recorder, reason)
                return recorder.take()
            case events.Close():
                self._close()
                return recorder.take()
        if not self._steering.is_idle and not self.stopping:
            self._steering.ask_search()
        if recorder.needs_advance and not self._awaits_requests:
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
            if (
                trial.next_status is Status.TERMINATED
                and trial.last
                and self._watch.is_overdue(trial)
            ):
                self._ended_without_metric = trial.last

    def is_at_limit(self, trial: TrialState) -> bool:
        """Whether the present limits would stop the trial at its last result."""
        step = trial.last
        return step is None or self._stops.holds(trial, step) or bool(self._policy.limit(step))

    def _judge(self, trial: TrialState, step: Step, report: Report) -> Decision:
        """Decide on a result that is not recorded yet.

        The trainable's own end comes first, then the stop rules and the scheduler's limit. Only a
        result that passes those is put to the scheduler.
        """
        recorder = self._recorder
        for metric in self._watch.metrics:
            if step.number(metric) is None:
                missing = describe_missing(metric, step)
                text = f"A result was kept but not judged, for lack of {missing}"
                recorder.warn_once(text, topic=f"metric {metric}")
        is_resumable = self._settings.can_save or report.checkpoint is not None
        score = self.state.opened.retention.score
        if score and is_resumable and step.number(score) is None:
            missing = describe_missing(score, step)
            text = f"Checkpoints are ranked last when their result lacks {missing}"
            recorder.warn_once(text, topic=f"metric {score}")

        # Stoppers are shown even the last result, because it may make them stop the whole run.
        limit = self._stops.check(trial, step, recorder.warn_once, is_last=report.is_last)
        limit = limit or self._policy.limit(step)
        if reason := self._stops.stop_all():
            self._stop_run(reason)
        if report.is_last:
            return Stop("completed", Cause.COMPLETED)
        if limit:
            return Stop(limit, Cause.LIMIT)
        decision = self._policy.judge(trial, step, is_resumable, self)
        if self._allocator:
            decision = self._allocator.amend(decision, trial, step, is_resumable, self)
        if self._policy.has_plans:
            recorder.needs_advance = True
        return decision

    def _advance(self) -> None:
        """Do all that has become possible. One step may enable another, so this repeats."""
        recorder = self._recorder
        while recorder.needs_advance:
            recorder.needs_advance = False
            if self._ended_without_metric and self._watch.unseen:
                error = self._watch.error(self._ended_without_metric)
                self._stop_run("interrupted: no trial reports the metric", error)
            if not self.stopping or (self._policy.ends_trials_at_budget and self._is_out_of_time):
                self._follow_plan()
            while self._reconfigured:
                recovery.resize(recorder, self._reconfigured.pop(), self._request)
            self._checkpoints.release()
            if not self.stopping:
                self._start_trials()
            if self._policy.has_plans and not self.stopping:
                recorder.needs_advance = True
        self._checkpoints.store_more(self._staging.machines)
        if self.stopping:
            self._admission.want_nothing()
        else:
            # A trial that is on its way must arrive first, or it would find the run closing.
            if self._stops.has_search_ended and not self._admission.is_asking:
                self._admission.is_search_over = True
            self._admission.ask()

    def _follow_plan(self) -> None:
        """Carry out what the scheduler has decided apart from any result."""
        for action in self._policy.plan(self):
            if isinstance(action, tuple):
                trial, decision = action
                self._endings.enact(trial, decision)
            else:
                self._recorder.record(action)

    def _start_trials(self) -> None:
        for trial, grant in self._admission.admit():
            if trial.attempt:
                self._live_attempts.by_trial[trial.id] = LiveAttempt(trial, grant)
                self._recorder.command(events.Launch(trial, grant))
            else:  # it has failed, because its request for resources can never be met
                self._endings.apply_fail_fast(trial)
            if self.stopping:
                break

    def _stop_run(self, reason: str, error: BaseException | None = None) -> None:
        self._live_attempts.wind_down(events.Interrupt(reason, error))

    def _begin(self, begin: events.Begin, elapsed: float) -> None:
        self._request = begin.request
        recovery.recover(self._recorder, begin, self.is_at_limit)
        self._exits = 0  # those that recovery recorded were an earlier driver's attempts
        self._warn_of(self._stops.flaws(begin.opened))
        self._adopt_paused_trials()
        self._awaits_requests = begin.has_requests
        if not begin.has_requests:
            self._tick(elapsed)

    def _adopt_paused_trials(self) -> None:
        """Free the trials that an earlier driver paused, if this policy would never do so."""
        for trial in self.state.trials.values():
            if trial.next_cause is Cause.HELD and not self._policy.holds_trials:
                self._endings.enact(trial, Continue(reason="its scheduler was replaced"))
            elif trial.next_cause is Cause.INTERRUPTED and self._policy.owns_pauses:
                self._recorder.decide(trial, Status.PENDING, Cause.REOPENED, "waiting to resume")
                self._recorder.settle(trial)

    def _close(self) -> None:
        if self._is_complete:
            self._recorder.record(r.Closed("completed", complete=True))
        else:
            reason = self.stopping.reason if self.stopping else self._steering.describe_paused()
            self._recorder.record(r.Closed(reason, complete=False))
        if self._exits:
            self._warn_of(review_run(self.state, is_over=True))
            self._warn_of(self._stops.review.findings(self.state, is_over=True))

    def _checkpoint_stored(self, key: str) -> None:
        owner = self.state.checkpoints[key].trial
        self._checkpoints.stored(key)
        self._staging.free([key])
        self._live_attempts.unblock(owner, key)

    def _checkpoint_damaged(self, damage: events.CheckpointDamaged) -> None:
        if damage.trial:
            self._endings.cancel_launch(self.state.trials[damage.trial])
        elif checkpoint := self.state.checkpoints.get(damage.key):
            self._live_attempts.unblock(checkpoint.trial, damage.key)
        self._checkpoints.lose(damage.key, damage.reason)

    def _record_snapshot(self, snapshot: r.Snapshot) -> None:
        """Record a plug-in's new snapshot, and delete the one that it replaces."""
        old = self.state.snapshots.get(snapshot.plugin)
        self._recorder.record(snapshot)
        if old and old.key != snapshot.key:
            self._recorder.command(events.Delete([old.key]))

    def _tick(self, elapsed: float) -> None:
        """Do all that depends on the passing of time."""
        seconds = min(elapsed - self._last_tick_at, _MAX_TICK_S)
        self._last_tick_at = elapsed
        for stalled in self._live_attempts.tick(seconds):
            self._endings.stall(stalled)
        if self._is_out_of_time:
            budget = self.state.opened.time_budget_s
            self._stop_run(f"interrupted: the time budget of {budget:g} s is used up")
        elif reason := self._stops.stop_all():
            self._stop_run(reason)
        self._keep_heartbeat(elapsed)
        self._stop_if_stuck(seconds)
        self._review_early()
        self._admission.is_put_off = False  # ask again a search that had no trial to give
        self._recorder.needs_advance = True

    def _keep_heartbeat(self, elapsed: float) -> None:
        """Write an empty entry in a quiet run.

        The time of the last entry is all that a resume knows of how much budget was spent.
        """
        interval = _HEARTBEAT_S
        if budget := self.state.opened.time_budget_s:
            interval = min(max(budget / 100, _MIN_HEARTBEAT_S), _HEARTBEAT_S)
        if elapsed - self.state.elapsed >= interval:
            self._recorder.open_entry()

    def _stop_if_stuck(self, seconds: float) -> None:
        """Stop a run in which nothing happens, though it waits for no room, store or searcher."""
        admission = self._admission
        if self.state.running or not self._checkpoints.is_idle or admission.is_waiting_for_room:
            self._idle_s = 0.0
        elif not admission.is_asking:
            self._idle_s += seconds
        if self._idle_s <= IDLE_LIMIT_S:
            return
        if self._steering.paused:  # A user's searcher or scheduler may well be waiting for one.
            self._stop_run(self._steering.describe_paused())
            return
        if self.state.unfinished:
            cause = "the scheduler starts none of the waiting trials"
        else:
            cause = "the search makes no trials"
        reason = f"nothing has run for {IDLE_LIMIT_S:g} s, and {cause}"
        self._stop_run(f"stuck: {reason}", TuneError(f"The run is stuck: {reason}."))

    def _review_early(self) -> None:
        """Warn of useless settings as soon as enough trials show them, since a run may not end."""
        is_due = self._exits >= ENOUGH_TRIALS and not self._has_reviewed_early
        if is_due and self.state.counts[Status.TERMINATED] >= ENOUGH_TRIALS:
            self._has_reviewed_early = True
            self._warn_of(review_run(self.state, is_over=False))
        if self._stops.review.is_due:
            self._warn_of(self._stops.review.findings(self.state, is_over=False))

    def _warn_of(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self._recorder.warn_once(finding.text, finding.topic)
