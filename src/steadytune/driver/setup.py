"""Puts a run's parts together, and brings them up to date with its journal.

A new run and a resumed one take the same three steps, since a new run only has an empty journal:

1. `RunSetup(...)` replays the journal into the state, the scheduler, the search and the stop rules.
2. `RunSetup.driver` builds the controller, and the loop with its listeners.
3. `RunSetup.begin` takes the run over and appends this driver's first entry.
"""

import dataclasses
import functools
import os
import secrets
import shutil
import socket
import time
from collections.abc import Callable

from steadytune._version import __version__
from steadytune.backends.base import Workers
from steadytune.config import ResumeConfig, ResumeType
from steadytune.controller import recovery
from steadytune.controller.controller import Controller
from steadytune.controller.events import Begin
from steadytune.controller.settings import ControllerSettings
from steadytune.driver import definition, resume_checks
from steadytune.driver.changes import Changes, Limits
from steadytune.driver.exporting import Exporting, FileUploader
from steadytune.driver.hooks.allocation import Allocation
from steadytune.driver.hooks.callbacks import Callbacks, with_state
from steadytune.driver.hooks.kinds import has_hooks
from steadytune.driver.hooks.scheduler import UserPolicy
from steadytune.driver.hooks.searcher import SearcherUpdates
from steadytune.driver.hooks.snapshots import Saver, Snapshots, load_snapshot, pickling_saver
from steadytune.driver.hooks.trials import TrialViews
from steadytune.driver.idle_scheduler import IdleSchedulerWarning
from steadytune.driver.lanes import Lane, Lanes
from steadytune.driver.loop import Clock, Driver, Listener
from steadytune.driver.methods import TuningMethods
from steadytune.driver.requests import RequestReader
from steadytune.driver.settings import RunSettings
from steadytune.driver.trial_factory import Naming, TrialFactory
from steadytune.errors import log
from steadytune.experiment import records as r
from steadytune.experiment import requests
from steadytune.experiment.fold import Observer, fold
from steadytune.experiment.objects import Objects
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.values import clean
from steadytune.schedulers.trial_scheduler import Ranking
from steadytune.search.searcher_source import SearcherSource
from steadytune.search.source import LearningSource
from steadytune.space.constants import Constants
from steadytune.storage.exports.batches import Exports
from steadytune.storage.exports.rebuild import Rebuild
from steadytune.storage.journal.reader import Reader
from steadytune.storage.writer.base import RunWriter, started_together
from steadytune.storage.writer.bucket import BucketWriter
from steadytune.storage.writer.leftovers import unused_pickles


class RunSetup:
    """A run that has been read. Nothing is written to it before `begin`.

    `resume` says what becomes of the run's earlier trials. `reopen` says whether the script may
    have raised its limits, so that trials which stopped at the old ones should go on.
    """

    def __init__(
        self,
        settings: RunSettings,
        writer: RunWriter,
        exports: Exports,
        resume: ResumeConfig,
        reopen: bool,
    ) -> None:
        self._settings = settings
        self._writer = writer
        self._exports = exports
        self._resume = resume
        self._reopen = reopen

        first_opened = self._first_opened()
        self._is_new = first_opened is None
        self._seed = resume_checks.choose_seed(settings, first_opened)
        self._run_id = first_opened.run_id if first_opened else self._new_run_id()
        self.methods = TuningMethods(settings, self._seed, Objects(writer.run.read_object))
        self._definition = self._dump_definition()
        self.state = RunState()
        self._trainable_name = clean(settings.trainable.__name__)
        self._views = TrialViews(
            state=self.state,
            trainable_name=self._trainable_name,
            objects=self.methods.objects,
            writer=writer,
            exports=exports,
        )
        # Each plug-in's last snapshot. It is None until a plug-in has asked for its own.
        self._snapshots: dict[str, r.Snapshot] | None = None
        self._savers: dict[str, Saver] = {}  # for the plug-ins that `Snapshots` is to save
        self._allocation: Allocation | None = None
        if settings.resizer:
            guard = self.methods.guard
            self._allocation = Allocation(
                settings.resizer, self._scripts_request, self._views, guard
            )

        self._has_hooks = bool(
            settings.callbacks or settings.resizer or has_hooks(settings.scheduler)
        )

        self._reader = self._catch_up()
        self._limits = Limits(settings, self.methods, self.state)
        self._request_reader = RequestReader(writer, self.state)
        self._constants = Constants(settings.whole_space(), self.state)
        if self._constants.warning:
            self.methods.warnings.append(self._constants.warning)
        self._restore_callbacks()
        if self.methods.guard.error:
            raise self.methods.guard.error

    def _first_opened(self) -> r.Opened | None:
        """The record of the run's first driver, if it has had one."""
        entry = self._writer.run.reader().first_entry()
        if entry and isinstance(entry.records[0], r.Opened):
            return entry.records[0]
        return None

    def _dump_definition(self) -> bytes:
        settings = self._settings
        # Store the warm start as resolved locations, and not as the user gave it.
        warm_start = settings.warm_start or None
        tune_config = dataclasses.replace(settings.tune_config, warm_start=warm_start)
        return definition.dump(settings.space, tune_config, settings.run_config)

    def _catch_up(self) -> Reader:
        """Replay the journal into the state and the tuning methods. Returns a reader at its end."""
        methods = self.methods
        user_policy = self._adapt_scheduler() if has_hooks(self._settings.scheduler) else None
        observers: list[Observer] = [methods.policy, methods.stop_rules, methods.metric_watch]
        if methods.searcher:
            self._start_searcher(methods.searcher)
            observers.append(methods.searcher)
        elif isinstance(methods.source, LearningSource):
            methods.source.warm_up(self._writer.run)
            observers.append(methods.source)
        if self._allocation:
            observers.append(self._allocation)
        reader = self._read(self.state, observers)
        if self._snapshots not in (None, self.state.snapshots):
            # Another driver has written between the pass that found the snapshots and this one,
            # so the plug-ins began from old states.
            raise started_together(self._writer.run.store)
        if user_policy:
            user_policy.end_replay()
        methods.stop_rules.end_replay(self.state, self._resume, self._replay)
        methods.source.begin(self.state)
        return reader

    def _restore_callbacks(self) -> None:
        for name, callback in with_state(self._settings.callbacks).items():
            self._savers[name] = pickling_saver(callback.get_state)
            if snapshot := self.state.snapshots.get(name):
                with self._views.relinked():
                    callback.set_state(load_snapshot(self._writer.run, snapshot))

    def _read(self, state: RunState, observers: list[Observer]) -> Reader:
        """Fold the whole journal into `state`, and see to it that no other driver adds more."""
        writer = self._writer
        reader = writer.run.reader()
        fold(reader.entries(), observers, state)
        resume_checks.check_goal(self._settings, writer.run, state)
        resume_checks.check_repeats(self._settings, state)
        writer.claim(reader, state, lambda: fold(reader.entries(), observers, state))
        if state.drivers and self._is_new:
            raise started_together(writer.run.store)
        return reader

    def _replay(self, observers: list[Observer]) -> None:
        """Show `observers` the entries that the state was folded from, and no more.

        In a bucket, another driver may have added some since.
        """
        self._writer.run.read(observers, self.state.entries)

    def _saved_state(self, plugin: str) -> tuple[int, bytes] | None:
        """How many entries the plug-in had been told of when it was last saved, and its state."""
        if self._snapshots is None:
            # A plug-in's replay starts from its last snapshot, which takes a pass to find.
            final = RunState()
            self._read(final, [])
            self._snapshots = final.snapshots
        snapshot = self._snapshots.get(plugin)
        if snapshot is None:
            return None
        return snapshot.entries, load_snapshot(self._writer.run, snapshot, bytes)

    def _start_searcher(self, searcher: SearcherSource) -> None:
        settings = self._settings
        saved = self._saved_state(searcher.name) if searcher.name else None
        spec = {
            "stop": settings.run_config.stop,
            "num_samples": settings.tune_config.num_samples,
            "total_num_samples": settings.tune_config.num_samples,
        }
        decode = self.methods.objects.decode
        searcher.start(self._writer.run, saved, decode, spec, settings.controller.max_concurrent)

    def _adapt_scheduler(self) -> UserPolicy:
        """Replace the policy with one that calls the hooks of the user's scheduler."""
        methods = self.methods
        policy = UserPolicy(
            scheduler=self._settings.scheduler,
            built_in=methods.policy,
            context=methods.policy_context,
            search_alg=self._settings.search,
            views=self._views,
            guard=methods.guard,
        )
        methods.policy = policy
        self._savers[policy.name] = policy.save
        if saved := self._saved_state(policy.name):
            entries, snapshot = saved
            policy.start_from(entries, snapshot)
        return policy

    def _new_run_id(self) -> str:
        """Five hex digits that no trial folder of the experiment has in its name."""
        names = self._writer.run.store.children("")
        while True:
            run_id = secrets.token_hex(3)[:5]
            if not any(f"_{run_id}_" in name for name in names):
                return run_id

    def _controller_settings(self, workers: Workers) -> ControllerSettings:
        """Add the limit on staged checkpoints for a bucket. The default is half the free disk."""
        has_queue = getattr(workers, "has_queue", False)
        settings = dataclasses.replace(
            self._settings.controller,
            has_queue=has_queue,
            max_concurrent=self._limits.max_concurrent,
        )
        if self._allocation:  # trials no longer all ask alike
            settings = dataclasses.replace(settings, request=None)
        if not self._writer.is_remote:
            return settings
        limit = self._settings.sync.max_staged_bytes
        if not limit:
            limit = shutil.disk_usage(self._writer.local_folder("")).free // 2 + 1
        return dataclasses.replace(settings, max_staged_bytes=limit)

    def driver(self, workers: Workers, lanes: Lanes, clock: Clock = time) -> Driver:
        """Build the controller and the loop around it. This calls the callbacks' `setup`."""
        methods = self.methods
        self._trial_factory = self._make_trial_factory()
        if self._allocation:
            self._allocation.pool = workers.pool
        controller = Controller(
            state=self.state,
            settings=self._controller_settings(workers),
            policy=methods.policy,
            stops=methods.stop_rules,
            watch=methods.metric_watch,
            pool=workers.pool,
            allocator=self._allocation,
        )
        driver = Driver(
            controller=controller,
            writer=self._writer,
            workers=workers,
            trial_factory=self._trial_factory,
            prepare_change=Changes(self._limits, self._trial_factory).prepare,
            objects=methods.objects,
            lanes=lanes,
            guard=methods.guard,
            has_hooks=self._has_hooks,
            clock=clock,
        )
        driver.listeners = self._make_listeners(driver)
        return driver

    def _make_trial_factory(self) -> TrialFactory:
        tune_config = self._settings.tune_config
        methods = self.methods
        naming = Naming(
            run_id=self._run_id,
            trainable=self._trainable_name,
            name_creator=tune_config.trial_name_creator,
            dirname_creator=tune_config.trial_dirname_creator,
        )
        return TrialFactory(
            source=methods.source,
            naming=naming,
            request=self._settings.request,
            policy=methods.policy,
            objects=methods.objects,
            views=self._views,
            writer=self._writer,
            guard=methods.guard,
            constants=self._constants,
            space=self._settings.space,
        )

    def _make_listeners(self, driver: Driver) -> list[Listener]:
        """The listeners, in the order in which they are called.

        The order matters: callbacks read the exported files, snapshots save what callbacks have
        learnt, and the uploader sends the files that the others have written.
        """
        settings = self._settings
        methods = self.methods
        listeners: list[Listener] = []
        if methods.searcher:
            listeners.append(SearcherUpdates(self._trial_factory))
        listeners.append(self._request_reader)
        listeners.append(Exporting(self._exports))
        # A scheduler whose groups are capped has had its warning already, and one is enough.
        if isinstance(settings.scheduler, Ranking) and not methods.is_group_capped:
            name = type(settings.scheduler).__name__
            listeners.append(IdleSchedulerWarning(name, methods.policy))
        if settings.callbacks:
            listeners.append(self._set_up_callbacks(driver))
        if self._savers:
            listeners.append(Snapshots(self._savers, methods.guard))
        if isinstance(self._writer, BucketWriter):
            listeners.append(FileUploader(self._writer, self._exports, settings.sync, self.state))
        return listeners

    def _set_up_callbacks(self, driver: Driver) -> Callbacks:
        settings = self._settings
        callbacks = Callbacks(
            callbacks=settings.callbacks,
            driver=driver,
            views=self._views,
            exports=self._exports,
            guard=self.methods.guard,
            can_save=settings.controller.can_save,
        )
        callbacks.setup(
            stop=settings.run_config.stop,
            num_samples=settings.tune_config.num_samples,
            total_num_samples=self.methods.source.planned,
        )
        return callbacks

    def begin(self, driver: Driver) -> None:
        """Take the run over, tidy up after the last driver, and record this one."""
        writer = self._writer
        state = self.state
        restarts = self._trial_factory.restarts(state, recovery.to_restart(state, self._resume))
        definition_key = writer.run.new_pickle_key("definition")
        begin = Begin(
            opened=self._opened_record(definition_key),
            resume=self._resume,
            request=self._current_request,
            restarts=restarts,
            reopen=self._reopen,
        )
        resumes_finished = self._resume.finished is ResumeType.RESUME
        garbage = writer.take_over(self._reader, state, definition_key, resumes_finished)
        # These are deleted only once this driver is recorded. Until then, entries that an earlier
        # one kept on its machine may yet reach the journal, and name them.
        old_pickles = unused_pickles(writer.run, state)
        if state.opened.definition:
            old_pickles.append(state.opened.definition)
        waiting = self._request_reader.first_look(state)
        may_raise_budget = any(isinstance(each.request, requests.Set) for each in waiting)

        def may_go_on(trial: TrialState) -> bool:
            """Whether a finished trial may run again, by this resume or by a request."""
            if may_raise_budget and trial.next_cause is r.Cause.LIMIT:
                return True
            return recovery.reopens(trial, begin, driver.controller.is_at_limit)

        self._rebuild_exports(may_go_on)
        writer.journal.attach(definition_key, self._definition)
        for warning in self.methods.warnings:
            log.warning("%s", warning)
        driver.begin(begin, waiting)
        driver.delete(old_pickles)
        if garbage:  # Finding it takes a listing for each trial, which no other need wait for.
            driver.lanes.submit(Lane.SWEEP, garbage.delete)

    def _rebuild_exports(self, goes_on: Callable[[TrialState], bool]) -> None:
        """After a kill this looks at every trial's files, so trials need not wait for it."""
        if not self.state.trials:
            return
        replay = functools.partial(self._writer.run.read, entries=self.state.entries)
        self._exports.rebuild(Rebuild(self.state, replay, goes_on))
        # Hooks may read the files, and a bucket's writer brings its own copies of them back.
        if self._has_hooks or self._writer.is_remote:
            self._exports.write_sealed()

    def _opened_record(self, definition_key: str) -> r.Opened:
        settings = self._settings
        methods = self.methods
        searchers_objectives = methods.searcher.objectives if methods.searcher else {}
        # A sweep ranks by its first metric, and has a Pareto front whatever its method is.
        searchers_objectives = getattr(settings.search, "_objectives", searchers_objectives)
        return r.Opened(
            run_id=self._run_id,
            driver=r.Process(clean(socket.gethostname()), os.getpid()),
            version=__version__,
            trainable=self._trainable_name,
            seed=self._seed,
            metric=settings.metric,
            mode=settings.mode,
            retention=settings.retention,
            planned=self._limits.planned,
            time_budget_s=self._limits.time_budget_s,
            overrides=self._limits.overrides,
            searcher=type(settings.search).__name__ if settings.tune_config.search_alg else "",
            scheduler=type(settings.scheduler).__name__,
            definition=definition_key,
            objectives=settings.objectives or searchers_objectives,
            constraints=tuple(settings.tune_config.constraints or ()),
            skip_duplicates=settings.tune_config.skip_duplicates,
            repeats=settings.repeats,
            is_sweep=getattr(settings.trainable.trainable, "_is_sweep", False) is True,
        )

    def _current_request(self, trial: TrialState) -> r.Resources | None:
        """The resources that an earlier trial should have, or None to leave them as they are."""
        if self._allocation and self._allocation.keeps(trial):
            return None
        return self._scripts_request(trial)

    def _scripts_request(self, trial: TrialState) -> r.Resources | None:
        """The resources that the script asks for an earlier trial, or None if asking raised."""
        if self._settings.controller.request:
            return self._settings.controller.request
        config = self.methods.objects.decode(trial.config)
        request: r.Resources | None = self.methods.guard.call(self._settings.request, config)
        return request
