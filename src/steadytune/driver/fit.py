"""One call of `fit`: real processes, threads, signals and a display around the engine."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

from steadytune.backends.base import Workers
from steadytune.config import ResumeConfig, log_files
from steadytune.controller.events import Abort, Interrupt
from steadytune.display import Display, make_display
from steadytune.driver.lanes import ThreadLanes
from steadytune.driver.loop import Driver, Listener
from steadytune.driver.settings import RunSettings
from steadytune.driver.setup import RunSetup
from steadytune.driver.signals import Signals
from steadytune.errors import DamagedError, StorageError, log
from steadytune.experiment import records as r
from steadytune.experiment.state import RunState, TrialState
from steadytune.logger import _wants_events
from steadytune.results.grid import ResultGrid
from steadytune.storage.exports.trial_files import Exports
from steadytune.storage.run import Run, find_run, run_numbers, runs_in
from steadytune.storage.stores.base import Store
from steadytune.storage.stores.retrying import AbandonedError, RetryingBucket
from steadytune.storage.writer.opening import fence_other_runs, open_writer


class _Showing(Listener):
    def __init__(self, display: Display, signals: Signals) -> None:
        self._display = display
        self._signals = signals
        self._has_told = False

    def observe(self, record: r.Record, state: RunState) -> None:
        self._display.observe(record, state)

    def tick(self, driver: Driver) -> None:
        self._display.refresh()
        if (received := self._signals.received) and driver.state.running and not self._has_told:
            self._has_told = True
            log.warning(
                "Stopping (%s): running trials end their step first. Ctrl-C exits at once.",
                received.reason,
            )


class FitCall:
    def __init__(self, plan: RunSettings, store: Store, restored: int | None) -> None:
        """`restored` is the number of the run that `Tuner.restore` found."""
        self._plan = plan
        self._store = store
        self._restored = restored
        self.run: Run | None = None  # once it has been written to
        self.results: ResultGrid | None = None  # if the driver's state is the journal's
        self.first_failed: TrialState | None = None  # which made fail_fast stop the run

    def fit(self, workers: Workers) -> None:
        plan = self._plan
        with _explained(self._store), contextlib.ExitStack() as stack:
            logs = log_files(plan.run.log_to_file)
            sync = plan.sync
            site = stack.enter_context(
                open_writer(
                    self._store, self._choose_run, logs, sync.sync_timeout, sync.sync_artifacts
                )
            )
            stack.callback(workers.close, patient=False)  # before another driver can get in
            resume = self._plan.run.resume
            options = resume if isinstance(resume, ResumeConfig) else ResumeConfig()
            exports = Exports(site.local_folder, _wants_events(plan.callbacks))
            assembly = RunSetup(self._plan, site, exports, options, reopen=self._restored is None)
            fence_other_runs(site.run)
            lanes = stack.enter_context(contextlib.closing(ThreadLanes(workers.wake)))
            workers.attach(site, assembly.state)
            driver = assembly.driver(workers, lanes)
            try:
                self._drive(assembly, driver, workers)
            finally:
                assembly.parts.stops.mark_shown(driver.state)
                if self.run and driver.is_recorded and (driver.state.closed or not site.is_remote):
                    self.results = ResultGrid(self.run, driver.state, assembly.parts.objects.decode)

    def _choose_run(self, store: Store) -> Run:
        if self._restored is not None:
            return find_run(store, self._restored)
        if self._plan.run.resume and (runs := runs_in(store)):
            return runs[-1]
        return _new_run(store)

    def _drive(self, assembly: RunSetup, driver: Driver, workers: Workers) -> None:
        def interrupt(event: Interrupt) -> None:
            workers.expect_sigterm()
            driver.inbox.append(event)
            workers.wake()
            if isinstance(store := driver.writer.run.store, RetryingBucket):
                store.hurry(may_leave=lambda: driver.controller.awaits_only_the_store)

        signals = Signals(interrupt)
        verbose = self._plan.run.verbose
        with signals.handled(), _leaving_as_signalled(signals):
            assembly.begin(driver)
            self.run = Run(self._store, driver.writer.run.number, self._plan.run.name)
            display = make_display(
                self.run,
                driver.state,
                1 if verbose is None else verbose,
                self._plan.run.progress_reporter,
            )
            driver.listeners = [*driver.listeners, _Showing(display, signals)]
            try:
                with display:
                    driver.run()
                    workers.close(patient=True)
            except BaseException as error:
                workers.close(patient=False)
                _abort(driver, error)
                raise
        display.summarise()
        stop = signals.received or driver.controller.stopping
        if error_to_raise := (stop and stop.error) or assembly.parts.guard.error:
            raise error_to_raise
        self.first_failed = driver.controller.first_failed


@contextlib.contextmanager
def _leaving_as_signalled(signals: Signals) -> Iterator[None]:
    """A driver that a signal stopped during an outage ends as that signal asks."""
    try:
        yield
    except AbandonedError as error:
        if not (signals.received and signals.received.error):
            raise
        log.warning("%s", error)
        raise signals.received.error from None


def _abort(driver: Driver, error: BaseException) -> None:
    """Record that the trials have stopped. The next driver does if this cannot."""
    if driver.is_recorded and not driver.state.closed:
        name = "Ctrl-C" if isinstance(error, KeyboardInterrupt) else type(error).__name__
        driver.listeners = ()
        driver.inbox.clear()
        with contextlib.suppress(OSError, StorageError):
            driver.handle(Abort(f"interrupted: {name}"))


def _new_run(store: Store) -> Run:
    try:
        runs = runs_in(store)
        last = runs[-1].reader().skip_to_end() if runs else None
    except DamagedError:  # what is wrong with an earlier run need not hold up a new one
        return Run(store, run_numbers(store)[-1] + 1)
    if not runs:
        return Run(store, 1)
    if not any(
        type(record) is r.Closed and record.complete for record in (last.records if last else ())
    ):
        log.warning(
            "Run %d in %s is unfinished. It stays as it is, and a new run starts beside it. "
            "RunConfig(resume=True) continues the newest run instead of starting one; "
            "Tuner.restore(path, trainable, run=%d) continues that one.",
            runs[-1].number,
            store.locate(),
            runs[-1].number,
        )
    return Run(store, runs[-1].number + 1)


@contextlib.contextmanager
def _explained(store: Store) -> Iterator[None]:
    """Turns the operating system's errors about the store into one that says what to do."""
    try:
        yield
    except OSError as error:
        place = store.locate()
        # A write to an open file fails without a name, and the driver writes only to the store.
        is_named = isinstance(error.filename, str | bytes | os.PathLike)
        if is_named and not _is_part_of(place, os.fsdecode(error.filename)):
            raise
        resume = "then resume with RunConfig(resume=True)"
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            problem = f"The disk of {place} is full ({error.strerror})"
            fix = f"Nothing stored is lost. Free some space, {resume}"
        elif error.errno == errno.EFBIG:
            problem = f"A file in {place} has reached the limit on its size ({error.strerror})"
            fix = f"Nothing stored is lost. Raise the limit (ulimit -f), {resume}"
        elif error.errno == errno.ESTALE:
            problem = f"A file in {place} was replaced or deleted from another machine"
            fix = f"Let nothing else write to a running experiment, {resume}"
        elif is_named:
            problem = f"Cannot write the experiment to {place} ({error.strerror}: {error.filename})"
            fix = "Fix that, or choose another RunConfig(storage_path=...)"
        else:
            raise
        raise StorageError(f"{problem}. {fix}.") from error


def _is_part_of(experiment: str, filename: str) -> bool:
    """Whether a file is in the experiment's folder, or is a folder on the way to it."""
    root = Path(experiment)
    path = Path(filename)
    return path.is_relative_to(root) or path in root.parents
