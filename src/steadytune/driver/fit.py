"""One call of `fit`: it puts the lock, threads, signal handlers and a display around the loop."""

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
from steadytune.storage.exports.batches import Exports
from steadytune.storage.exports.process import ExportProcess
from steadytune.storage.exports.trial_files import ExportFiles
from steadytune.storage.run import Run, find_run, run_numbers, runs_in
from steadytune.storage.stores.base import Store
from steadytune.storage.stores.retrying import AbandonedError, RetryingBucket
from steadytune.storage.writer.base import RunWriter
from steadytune.storage.writer.opening import fence_other_runs, open_writer


class _DisplayUpdates(Listener):
    """Feeds the display, and says once why the run has not ended yet after a signal."""

    def __init__(self, display: Display, signals: Signals) -> None:
        self._display = display
        self._signals = signals
        self._has_announced_stop = False

    def observe(self, record: r.Record, state: RunState) -> None:
        self._display.observe(record, state)

    def tick(self, driver: Driver) -> None:
        self._display.refresh()
        received = self._signals.received
        if received and driver.state.running and not self._has_announced_stop:
            self._has_announced_stop = True
            log.warning(
                "Stopping (%s): running trials end their step first. Ctrl-C exits at once.",
                received.reason,
            )


class FitCall:
    """Runs one driver, from opening the experiment to closing it.

    What comes of it is left in attributes, so that the `Tuner` has it even if `fit` raises.
    """

    def __init__(
        self, settings: RunSettings, store: Store, restored: int | None, scratch: Path
    ) -> None:
        """`restored` is the number of the run that `Tuner.restore` found.

        `scratch` holds the workspace, if the run is in a bucket.
        """
        self._scratch = scratch
        self._settings = settings
        self._store = store
        self._restored = restored
        self.run: Run | None = None  # set once the run has been written to
        self.results: ResultGrid | None = None  # None if they have to be read from the journal
        self.first_failed: TrialState | None = None  # the trial that made fail_fast stop the run

    def fit(self, workers: Workers) -> None:
        """Open the run, build its parts, and drive it to its end."""
        settings = self._settings
        with _explaining_os_errors(self._store), contextlib.ExitStack() as stack:
            writer = stack.enter_context(
                open_writer(
                    self._store,
                    choose_run=self._choose_run,
                    log_files=log_files(settings.run_config.log_to_file),
                    timeout_s=settings.sync.sync_timeout,
                    uploads_artifacts=settings.sync.sync_artifacts,
                    scratch=self._scratch,
                )
            )
            # The workers must be gone before the writer closes and lets another driver in.
            stack.callback(workers.close, allow_cleanup=False)
            exports = stack.enter_context(contextlib.closing(self._make_exports(writer)))
            resume = settings.run_config.resume
            setup = RunSetup(
                settings,
                writer,
                exports=exports,
                resume=resume if isinstance(resume, ResumeConfig) else ResumeConfig(),
                reopen=self._restored is None,  # A restored run has its stored limits.
            )
            fence_other_runs(writer.run)
            lanes = stack.enter_context(contextlib.closing(ThreadLanes(workers.wake)))
            workers.attach(writer, setup.state)
            driver = setup.driver(workers, lanes)
            try:
                self._drive(setup, driver, workers)
            finally:
                setup.methods.stop_rules.mark_shown(driver.state)
                self._keep_results(setup, driver)

    def _make_exports(self, writer: RunWriter) -> Exports:
        root = writer.local_folder("")
        with_events = _wants_events(self._settings.callbacks)
        return Exports(ExportFiles(root, with_events), ExportProcess(root, with_events))

    def _keep_results(self, setup: RunSetup, driver: Driver) -> None:
        """Make the results from the driver's state, unless that may be ahead of the journal."""
        # If the run was not closed, its last entries may not have reached the bucket.
        may_lack_entries = driver.writer.is_remote and not driver.state.closed
        if self.run and driver.is_recorded and not may_lack_entries:
            self.results = ResultGrid(self.run, driver.state, setup.methods.objects.decode)

    def _choose_run(self, store: Store) -> Run:
        if self._restored is not None:
            return find_run(store, self._restored)
        if self._settings.run_config.resume:
            runs = runs_in(store)
            if runs:
                return runs[-1]
        return _new_run(store)

    def _drive(self, setup: RunSetup, driver: Driver, workers: Workers) -> None:
        """Run the loop with signal handlers and a display. Raises what cut the run short."""

        def interrupt(event: Interrupt) -> None:
            # This runs in a signal handler, so it leaves the event for the loop to handle.
            workers.expect_sigterm()
            driver.inbox.append(event)
            workers.wake()
            store = driver.writer.run.store
            if isinstance(store, RetryingBucket):
                store.hurry(may_leave=lambda: driver.controller.awaits_only_the_store)

        signals = Signals(interrupt)
        verbose = self._settings.run_config.verbose
        with signals.handled(), _leaving_as_signalled(signals):
            setup.begin(driver)
            self.run = Run(self._store, driver.writer.run.number, self._settings.run_config.name)
            display = make_display(
                self.run,
                driver.state,
                1 if verbose is None else verbose,
                self._settings.run_config.progress_reporter,
            )
            driver.listeners = [*driver.listeners, _DisplayUpdates(display, signals)]
            try:
                with display:
                    driver.run()
                    workers.close(allow_cleanup=True)
            except BaseException as error:
                workers.close(allow_cleanup=False)
                _abort(driver, error)
                raise
        display.summarise()
        stop = signals.received or driver.controller.stopping
        if stop and stop.error:
            raise stop.error
        if setup.methods.guard.error:
            raise setup.methods.guard.error
        self.first_failed = driver.controller.first_failed


@contextlib.contextmanager
def _leaving_as_signalled(signals: Signals) -> Iterator[None]:
    """If a signal made the driver give up on a bucket that is down, raise the signal's error."""
    try:
        yield
    except AbandonedError as error:
        if not (signals.received and signals.received.error):
            raise
        log.warning("%s", error)
        raise signals.received.error from None


def _abort(driver: Driver, error: BaseException) -> None:
    """Record that the trials have stopped. If that fails, the next driver records it."""
    if driver.is_recorded and not driver.state.closed:
        name = "Ctrl-C" if isinstance(error, KeyboardInterrupt) else type(error).__name__
        driver.listeners = ()
        driver.inbox.clear()
        with contextlib.suppress(OSError, StorageError):
            driver.handle(Abort(f"interrupted: {name}"))


def _new_run(store: Store) -> Run:
    """The run after the experiment's last. It warns if that one is unfinished."""
    try:
        runs = runs_in(store)
        last_entry = runs[-1].reader().skip_to_end() if runs else None
    except DamagedError:  # What is wrong with an earlier run need not hold up a new one.
        return Run(store, run_numbers(store)[-1] + 1)
    if not runs:
        return Run(store, 1)
    last_records = last_entry.records if last_entry else ()
    is_complete = any(type(record) is r.Closed and record.complete for record in last_records)
    if not is_complete:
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
def _explaining_os_errors(store: Store) -> Iterator[None]:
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
