"""Runs attempts in this process, one after another. The workers of every backend use it."""

import contextlib
import functools
import inspect
import numbers
import os
import shutil
import socket
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from msgspec import structs

from steadytune.experiment.checkpoint_names import PARTIAL
from steadytune.experiment.records import Failure, Fault, Manifest, Process
from steadytune.experiment.steps import DEFAULT_METRIC, Attempt
from steadytune.experiment.values import copied
from steadytune.storage.layout import WORKING
from steadytune.storage.manifest import copy_in, has_links
from steadytune.worker import session as sessions
from steadytune.worker.descendants.listener import Listener
from steadytune.worker.descendants.relaunch import refuse_relaunch
from steadytune.worker.faults.failures import failure_of, tells_of_a_signalled_child
from steadytune.worker.faults.interruptions import SIGNAL_LAG_S, watch
from steadytune.worker.faults.output import LAST_OUTPUT, Output
from steadytune.worker.messages import Raised, Returned, Start
from steadytune.worker.script.fresh_run import FreshRun
from steadytune.worker.session import Link, Session, flush_output
from steadytune.worker.setup import WorkerSetup
from steadytune.worker.trainable import Trainable, overrides


class Runner:
    """Takes each attempt from its `Start` to its end, and tells the driver how it ended.

    `load_setup` returns a new copy of the trainable and its data at each call. `log_files` name
    the files for standard output and standard error, inside each trial's folder.
    """

    def __init__(
        self, load_setup: Callable[[], WorkerSetup], link: Link, log_files: tuple[str, str], ip: str
    ) -> None:
        self._fresh_run = FreshRun(load_setup, link)
        self._link = link
        self._log_files = log_files
        self.process = Process(socket.gethostname(), os.getpid(), ip)
        self._listener = Listener()
        self._instance: Trainable | None = None  # of a class; it may serve several trials

    def run(self, start: Start) -> bool:
        """Run one attempt, after its `Began`. Returns whether this process may take another."""
        if watch.is_heeded:
            # A signal came while this process was idle, and an earlier trial's handler took it.
            self._link.send(Raised(_ended_by_signal()))
            return self._fresh_run.end_attempt(has_failed=True)
        output = Output(start.folder, self._log_files, start.attempt)
        left_dir: str | None = None  # the launch directory, if the trial runs in another
        try:
            files_dir = f"{start.folder}/{WORKING}"
            os.makedirs(files_dir, exist_ok=True)
            _redirect_output(output.paths)
            self._listener.admit(start)
            refuse_relaunch()
            # Users' modules load here: after the fork, and still in the launch directory.
            has_instance = self._instance is not None
            setup, config = self._fresh_run.begin_attempt(start, has_instance=has_instance)
            left_dir = setup.launch_dir if setup.chdir else None
            os.chdir(files_dir if setup.chdir else setup.launch_dir)
            session = Session(setup, start, self._link)
            self.train(session, config)
            return self._finish(session)
        except BaseException as error:
            flush_output()
            failure = failure_of(error, start.folder, left_dir, output)
            return self._fail(error, failure)
        finally:
            flush_output()

    def _finish(self, session: Session) -> bool:
        """End an attempt that has returned or was stopped. Returns whether another may follow."""
        self._end_if_forked(0)
        if not watch.is_heeded:
            self._fresh_run.wait_for_threads(session)  # they may still report
        self._listener.dismiss()
        if session.close():
            self._link.send(Raised(_ended_by_signal()) if watch.is_heeded else Returned())
        if watch.received or not self._fresh_run.keeps_instance:
            self.close()
        # What a signal has left behind, such as a flag, would end the next trial too.
        return self._fresh_run.end_attempt(has_failed=watch.received is not None)

    def _fail(self, error: BaseException, failure: Failure) -> bool:
        """End an attempt that has raised `error`. Returns whether another may follow."""
        # The traceback goes to the trial's log, without the lines that it quotes from that log.
        traceback = failure.traceback.partition(LAST_OUTPUT)[0]
        with contextlib.suppress(OSError, ValueError):
            print(traceback, end="", file=sys.stderr, flush=True)
        code = error.code if isinstance(error, SystemExit) else 1
        self._end_if_forked(code if isinstance(code, int) else 1)
        if sessions.current:
            sessions.current.close()  # or a descendant's report could break into this message
        self._listener.dismiss()
        if _follows_a_signal(error):
            failure = structs.replace(failure, fault=Fault.SIGNALLED)
        self._link.send(Raised(failure))
        return self._fresh_run.end_attempt(has_failed=True)

    def train(self, session: Session, config: dict[Any, Any]) -> None:
        """Run the trainable until it returns or is stopped."""
        session.config = copied(config)
        sessions.current = session
        try:
            if session.is_class:
                self._run_class(session, config)
            else:
                _run_function(session, config)
        except (SystemExit, Exception) as error:
            is_exit = isinstance(error, SystemExit) and error.code in (0, None)
            # Once a descendant has been stopped, its parent and its peers fail for that reason.
            if not is_exit and not session.has_stopped_descendant:
                raise
        finally:
            session.has_trainable_ended.set()

    def _end_if_forked(self, status: int) -> None:
        """Exit if this is a child that the trainable forked, which must not speak for the trial."""
        if os.getpid() != self.process.pid:
            flush_output()
            os._exit(status)

    def close(self) -> None:
        """Let a class trainable clean up."""
        instance = self._instance
        self._instance = None
        if instance is not None:
            instance.stop()

    def _instance_for(self, session: Session, config: dict[Any, Any]) -> Trainable:
        """The last trial's instance if it can be reset to this config, or else a new one."""
        if self._instance is not None and not self._instance.reset(config):
            self.close()  # the process is still reused
            config = self._fresh_run.reload_setup(session)
        if self._instance is None:
            self._instance = session.setup.trainable(config)
        return self._instance

    def _run_class(self, session: Session, config: dict[Any, Any]) -> None:
        """Step a `Trainable` and report each result, until the driver's STOP raises `Stopped`."""
        instance = self._instance_for(session, config)
        setup = session.setup
        start = session.start
        progress = session.progress
        if session.checkpoint:
            instance.restore(session.checkpoint)
        instance._count_with(progress)
        attempt = Attempt(
            trial=start.trial,
            number=start.attempt,
            config={},
            checkpoint=None,
            iteration=start.iteration,
            total=start.total,
            worker=self.process,
        )
        logs_results = overrides(setup.trainable, "log_result")
        frequency = setup.checkpoint_frequency
        write = functools.partial(_write_checkpoint, instance, session)
        save = functools.partial(session.save, write)
        progress.begin_step()
        while True:
            metrics = session.end_step(instance.step())
            done = metrics.get("done", False)
            if done and watch.is_heeded:
                # The signal may have cut this step short, so it is no final result. Nor is it an
                # ordinary one: if the trial really is done, a resume would take a step too many.
                return
            if logs_results:
                step = progress.as_step(metrics, done, attempt)
                instance.log_result(step.result(lambda _: instance.config))
            is_periodic = frequency and progress.iteration % frequency == 0
            is_final = done and setup.checkpoint_at_end
            should_save = is_periodic or metrics.get("should_checkpoint") or is_final
            with watch:
                saved = save() if should_save else None
                session.send(metrics, saved, is_last=done, save=save)


def _ended_by_signal() -> Failure:
    assert watch.received is not None
    return Failure(Fault.SIGNALLED, f"The trial ended after {watch.received.name}.")


def _follows_a_signal(error: BaseException) -> bool:
    """Whether a signal to this process explains the error.

    A batch system may signal the trial's children before the trial. So if the error tells of such
    a child, this waits a little for the trial's own signal.
    """
    if not watch.received and tells_of_a_signalled_child(error):
        deadline = time.monotonic() + SIGNAL_LAG_S
        with contextlib.suppress(BaseException):  # the trial's own handler may raise anything
            while not watch.received and time.monotonic() < deadline:
                time.sleep(0.01)
    return watch.received is not None


def _write_checkpoint(instance: Trainable, session: Session, target: Path) -> Manifest:
    """Have the instance save into a scratch folder, and then move that to `target`."""
    # The trainable never learns the final path: TensorFlow's Saver, for one, deletes its
    # earlier saves by the paths that it remembers.
    scratch = target.with_name(target.name + PARTIAL)
    try:
        session.reserve(session.last_checkpoint_size)  # a guess, until the size is known
        scratch.mkdir()
        manifest = instance._save_into(scratch)
        session.reserve(manifest.size)
        if has_links(scratch, manifest):
            return copy_in(scratch, target)
        scratch.rename(target)
        return manifest
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _run_function(session: Session, config: dict[Any, Any]) -> None:
    """Call a function trainable, and report what it yields and returns."""
    parameters = session.setup.parameters
    if session.setup.takes_checkpoint_dir:
        parameters = parameters | {"checkpoint_dir": session.start.checkpoint}
        session.has_unread_checkpoint = False
    output = session.setup.trainable(config, **parameters)
    if inspect.isawaitable(output) or inspect.isasyncgen(output):
        output = _run_async(session, output)
    elif inspect.isgenerator(output):
        with contextlib.closing(output):
            try:
                while True:
                    _report_yielded(session, next(output))
            except StopIteration as end:
                output = end.value
    session.has_returned = True
    if watch.is_heeded:
        output = None  # the signal may have cut it short, so this is no final result
    if output is None and session.unreported_folder and not session.is_over:
        output = {}  # a checkpoint belongs to a result, and this one must not be lost
    if output is not None:
        session.report(_as_metrics(output), is_last=not watch.is_heeded)


def _run_async(session: Session, output: Any) -> Any:
    """Run a coroutine or an async generator to its end, and return what it returns."""
    from steadytune.worker import coroutines  # here, since asyncio is slow to import

    if inspect.isasyncgen(output):
        output = coroutines.pass_on(output, functools.partial(_report_yielded, session))
    return coroutines.run(output, stopped_tasks=session.stops_by_task)


def _report_yielded(session: Session, yielded: object) -> None:
    if yielded is not None:
        session.report(_as_metrics(yielded))


def _as_metrics(output: object) -> Mapping[str, Any]:
    if isinstance(output, Mapping):
        return output
    if isinstance(output, numbers.Number) or getattr(output, "shape", None) == ():
        return {DEFAULT_METRIC: output}
    raise ValueError(
        f"A trainable may return or yield a dict of metrics or a number, not "
        f"{type(output).__name__}. To keep a model, report it as a checkpoint."
    )


def _redirect_output(paths: list[str]) -> None:
    """Append standard output and standard error, children's included, to these two files."""
    flush_output()
    output, errors = paths
    _append_to(output, target=1)
    if errors == output:
        os.dup2(1, 2)
    else:
        _append_to(errors, target=2)


def _append_to(path: str, target: int) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    os.dup2(descriptor, target)
    os.close(descriptor)
