"""Puts a run's parts together, and brings them up to date with its journal."""

import dataclasses
import os
import secrets
import shutil
import socket
import time
from collections.abc import Callable

from steadytune._version import __version__
from steadytune.backends.base import Workers
from steadytune.config import ResumeConfig
from steadytune.controller import recovery
from steadytune.controller.controller import Controller
from steadytune.controller.events import Begin
from steadytune.controller.metric_watch import MetricWatch
from steadytune.controller.settings import ControllerSettings
from steadytune.driver import definition
from steadytune.driver.exporting import FileUploader
from steadytune.driver.hooks.callbacks import Callbacks, states_of
from steadytune.driver.hooks.scheduler import UserPolicy, has_hooks
from steadytune.driver.hooks.searcher import SearcherUpdates
from steadytune.driver.hooks.snapshots import (
    Exporting,
    IdleScheduler,
    Snapshots,
    load_snapshot,
    pickled,
)
from steadytune.driver.hooks.trials import TrialViews
from steadytune.driver.lanes import Lanes
from steadytune.driver.loop import Clock, Driver, Listener
from steadytune.driver.methods import TuningMethods
from steadytune.driver.settings import RunSettings, fresh_seed
from steadytune.driver.trial_factory import Naming, TrialFactory
from steadytune.errors import TuneError, log
from steadytune.experiment import records as r
from steadytune.experiment.objects import Objects
from steadytune.experiment.state import Observer, RunState, TrialState, fold
from steadytune.experiment.values import clean
from steadytune.schedulers.trial_scheduler import Ranking
from steadytune.search.searcher_source import SearcherSource
from steadytune.space.constants import Constants
from steadytune.storage.exports.trial_files import Exports
from steadytune.storage.journal.reader import Reader
from steadytune.storage.writer.base import RunWriter, started_together
from steadytune.storage.writer.bucket import BucketWriter
from steadytune.storage.writer.leftovers import unused_pickles


class RunSetup:
    """A run that has been read. Nothing is written to it before `begin`."""

    def __init__(
        self,
        plan: RunSettings,
        site: RunWriter,
        exports: Exports,
        resume: ResumeConfig,
        reopen: bool,
    ) -> None:
        self._exports = exports
        self._plan = plan
        self._site = site
        self._resume = resume
        self._reopen = reopen
        run = site.run
        first = run.reader().first_entry()
        stored = first.records[0] if first and isinstance(first.records[0], r.Opened) else None
        given = plan.given_seed()
        if stored and given not in (None, stored.seed):
            raise _cannot_change("seed", stored.seed, given)
        self._seed = stored.seed if stored else fresh_seed() if given is None else given
        self._run_id = stored.run_id if stored else self._new_run_id()
        self.parts = parts = TuningMethods(plan, self._seed, Objects(run.read_object))
        stored_tune = dataclasses.replace(plan.tune, warm_start=plan.warm_start or None)
        self._definition = definition.dump(plan.space, stored_tune, plan.run)
        self.state = RunState()
        self._is_new = stored is None
        self._name = clean(plan.trainable.__name__)
        self._views = TrialViews(self.state, self._name, parts.objects, site, exports)
        self._snapshots: dict[str, r.Snapshot] | None = None  # once a plug-in has asked for its own
        self._savers: dict[str, Callable[[], bytes | None]] = {}
        adapter = self._adapt_scheduler() if has_hooks(plan.scheduler) else None
        observers: list[Observer] = [parts.policy, parts.stops, parts.watch]
        if parts.searcher:
            self._start_searcher(parts.searcher)
            observers.append(parts.searcher)
        self._reader = self._read(self.state, observers)
        if self._snapshots not in (None, self.state.snapshots):
            # A rival has written between the two passes, so the plug-ins began from old states.
            raise started_together(run.store)
        if adapter:
            adapter.end_replay()
        parts.stops.end_replay(self.state, resume, self._replay)
        parts.source.begin(self.state)
        self._constants = Constants(plan.whole_space(), self.state)
        if self._constants.warning:
            parts.warnings.append(self._constants.warning)
        for name, callback in states_of(plan.callbacks).items():
            self._savers[name] = pickled(callback.get_state)
            if snapshot := self.state.snapshots.get(name):
                with self._views.relinked():
                    callback.set_state(load_snapshot(run, snapshot))
        if parts.guard.error:
            raise parts.guard.error

    def _read(self, state: RunState, observers: list[Observer]) -> Reader:
        """Fold the whole journal into `state`, and see to it that no other driver adds more."""
        site = self._site
        reader = site.run.reader()
        fold(reader.entries(), observers, state)
        self._check_goal(state)
        site.claim(reader, state, lambda: fold(reader.entries(), observers, state))
        if state.drivers and self._is_new:
            raise started_together(site.run.store)
        return reader

    def _replay(self, observers: list[Observer]) -> None:
        """Only the entries that were read: in a bucket, a rival may have added more since."""
        self._site.run.read(observers, self.state.entries)

    def _saved_state(self, plugin: str) -> tuple[int, bytes] | None:
        """How many entries the plug-in had been told of when it was last saved, and its state."""
        if self._snapshots is None:
            # A plug-in's replay starts from its last snapshot, which takes a pass to find.
            self._read(final := RunState(), [])
            self._snapshots = final.snapshots
        snapshot = self._snapshots.get(plugin)
        if snapshot is None:
            return None
        return snapshot.entries, load_snapshot(self._site.run, snapshot, bytes)

    def _start_searcher(self, searcher: SearcherSource) -> None:
        plan = self._plan
        run = self._site.run
        saved = self._saved_state(searcher.name) if searcher.name else None
        samples = plan.tune.num_samples
        spec = {"stop": plan.run.stop, "num_samples": samples, "total_num_samples": samples}
        searcher.start(run, saved, self.parts.objects.decode, spec, plan.rules.max_concurrent)

    def _adapt_scheduler(self) -> UserPolicy:
        plan = self._plan
        parts = self.parts
        adapter = parts.policy = UserPolicy(
            plan.scheduler,
            parts.policy,
            parts.setting,
            plan.search,
            self._views,
            parts.guard,
        )
        self._savers[adapter.name] = adapter.save
        if saved := self._saved_state(adapter.name):
            adapter.start_from(*saved)
        return adapter

    def _new_run_id(self) -> str:
        names = self._site.run.store.children("")
        while True:
            run_id = secrets.token_hex(3)[:5]
            if not any(f"_{run_id}_" in name for name in names):
                return run_id

    def _check_goal(self, state: RunState) -> None:
        old = state.opened
        plan = self._plan
        if (old.metric, old.mode) == (plan.metric, plan.mode) or old.metric is None:
            return
        # A metric that was misspelt has steered nothing, so it may be put right.
        watch = MetricWatch([old.metric])
        self._site.run.read([watch], state.entries)
        if not watch.unseen:
            name = "metric" if old.metric != plan.metric else "mode"
            raise _cannot_change(name, getattr(old, name), getattr(plan, name))

    def _rules(self) -> ControllerSettings:
        rules = self._plan.rules
        if not self._site.is_remote:
            return rules
        limit = self._plan.sync.max_staged_bytes
        limit = limit or shutil.disk_usage(self._site.local_folder("")).free // 2 + 1
        return dataclasses.replace(rules, max_staged_bytes=limit)

    def driver(self, workers: Workers, lanes: Lanes, clock: Clock = time) -> Driver:
        plan = self._plan
        parts = self.parts
        site = self._site
        state = self.state
        views = self._views
        exports = self._exports
        naming = Naming(
            self._run_id, self._name, plan.tune.trial_name_creator, plan.tune.trial_dirname_creator
        )
        self._trial_factory = TrialFactory(
            parts.source,
            naming,
            plan.request,
            parts.policy,
            parts.objects,
            views,
            site,
            parts.guard,
            self._constants,
        )
        controller = Controller(
            state, self._rules(), parts.policy, parts.stops, parts.watch, workers.pool
        )
        driver = Driver(
            controller, site, workers, self._trial_factory, parts.objects, lanes, parts.guard, clock
        )
        listeners: list[Listener] = [SearcherUpdates(self._trial_factory)] if parts.searcher else []
        listeners.append(Exporting(exports))
        # One warning that the scheduler can do little is enough.
        if isinstance(plan.scheduler, Ranking) and not parts.is_group_capped:
            listeners.append(IdleScheduler(type(plan.scheduler).__name__, parts.policy))
        if plan.callbacks:
            callbacks = Callbacks(
                plan.callbacks, driver, views, exports, parts.guard, plan.rules.can_save
            )
            callbacks.setup(
                stop=plan.run.stop,
                num_samples=plan.tune.num_samples,
                total_num_samples=parts.source.planned,
            )
            listeners.append(callbacks)
        if self._savers:
            listeners.append(Snapshots(self._savers, parts.guard))
        if isinstance(site, BucketWriter):
            listeners.append(FileUploader(site, exports, plan.sync, state))
        driver.listeners = listeners
        return driver

    def begin(self, driver: Driver) -> None:
        """Take the run over, tidy up after the last driver, and record this one."""
        plan = self._plan
        parts = self.parts
        site = self._site
        state = self.state
        run = site.run
        restarts = self._trial_factory.restarts(state, recovery.to_restart(state, self._resume))
        key = run.new_pickle_key("definition")
        opened = r.Opened(
            run_id=self._run_id,
            driver=r.Process(clean(socket.gethostname()), os.getpid()),
            version=__version__,
            trainable=self._name,
            seed=self._seed,
            metric=plan.metric,
            mode=plan.mode,
            retention=plan.retention,
            planned=parts.source.planned,
            time_budget_s=plan.time_budget_s(parts.stops.time_budget_s),
            searcher=type(plan.search).__name__ if plan.tune.search_alg else "",
            scheduler=type(plan.scheduler).__name__,
            definition=key,
            objectives=parts.searcher.objectives if parts.searcher else {},
            repeats=plan.repeats,
        )
        begin = Begin(opened, self._resume, self._request, restarts, self._reopen)
        site.take_over(self._reader, state, key)
        # These go only once this driver is recorded. Until then, entries that an earlier one kept
        # on its machine may yet reach the journal, and name them.
        old_pickles = unused_pickles(run, state)
        if state.opened.definition:
            old_pickles.append(state.opened.definition)
        is_at_limit = driver.controller.is_at_limit
        self._exports.rebuild(
            state, self._replay, lambda t: recovery.reopens(t, begin, is_at_limit)
        )
        site.journal.attach(key, self._definition)
        for warning in parts.warnings:
            log.warning("%s", warning)
        driver.handle(begin)
        driver.delete(old_pickles)

    def _request(self, trial: TrialState) -> r.Resources | None:
        plan = self._plan
        parts = self.parts
        return plan.rules.request or parts.guard.call(
            plan.request, parts.objects.decode(trial.config)
        )


def _cannot_change(name: str, old: object, new: object) -> TuneError:
    return TuneError(
        f"This run has {name}={old!r}, which a resume cannot change to {new!r}. "
        "Set it back, or start a new run under another name."
    )
