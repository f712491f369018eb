"""Runs attempts in this process, one after another. Every backend's workers are this code."""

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
from steadytune.experiment.steps import DEFAULT_METRIC, Attempt, Step
from steadytune.storage.manifest import copy_in, has_links
from steadytune.worker import session as sessions
from steadytune.worker.faults.failures import failure_of, tells_of_a_signalled_child
from steadytune.worker.faults.interruptions import SIGNAL_LAG_S, watch
from steadytune.worker.faults.output import LAST_OUTPUT, Output
from steadytune.worker.messages import Began, Raised, Returned, Start
from steadytune.worker.script.fresh_run import FreshRun
from steadytune.worker.session import Link, Session, Stopped, flush_output
from steadytune.worker.setup import WorkerSetup
from steadytune.worker.trainable import Trainable, overrides


class Runner:
    def __init__(
        self, load_job: Callable[[], WorkerSetup], link: Link, log_files: tuple[str, str], ip: str
    ) -> None:
        self._stage = FreshRun(load_job, link)
        self._link = link
        self._log_files = log_files
        self.process = Process(socket.gethostname(), os.getpid(), ip)
        self._instance: Trainable | None = None

    def run(self, start: Start) -> bool:
        """Run one attempt to its end. Returns whether this process may take another."""
        self._link.send(Began(self.process))
        if watch.is_heeded:  # while this process was idle, by a handler that an earlier trial left
            self._link.send(Raised(_early_end()))
            return self._stage.clear(has_failed=True)
        output = Output(start.folder, self._log_files, start.attempt)
        left: str | None = None
        try:
            os.makedirs(files := f"{start.folder}/files", exist_ok=True)
            _redirect_output(output.paths)
            # Users' modules load here: after the fork, and still in the launch directory.
            job, config = self._stage.set(start, has_instance=self._instance is not None)
            left = job.launch_dir if job.chdir else None
            os.chdir(files if job.chdir else job.launch_dir)
            self.train(session := Session(job, start, self._link), config)
            self._end_if_forked(0)
            if not watch.is_heeded:
                self._stage.wait_for_threads(session)  # which may still report
            if not session.is_over:
                session.is_over = True
                self._link.send(Raised(_early_end()) if watch.is_heeded else Returned())
            if watch.received or not self._stage.keeps_instance:
                self.close()
            # What a signal has left behind, such as a flag, would end the next trial too.
            return self._stage.clear(has_failed=watch.received is not None)
        except BaseException as error:
            flush_output()
            failure = failure_of(error, start.folder, left, output)
            story = failure.traceback.partition(LAST_OUTPUT)[0]  # which the log has already
            with contextlib.suppress(OSError, ValueError):
                print(story, end="", file=sys.stderr, flush=True)
            code = error.code if isinstance(error, SystemExit) else 1
            self._end_if_forked(code if isinstance(code, int) else 1)
            if _follows_a_signal(error):
                failure = structs.replace(failure, fault=Fault.SIGNALLED)
            self._link.send(Raised(failure))
            return self._stage.clear(has_failed=True)
        finally:
            flush_output()

    def train(self, session: Session, config: dict[Any, Any]) -> None:
        """Run the trainable until it returns or is stopped."""
        sessions.current = session
        try:
            (self._run_class if session.is_class else _run_function)(session, config)
        except SystemExit as exit:
            if not isinstance(exit, Stopped) and exit.code not in (0, None):
                raise

    def _end_if_forked(self, status: int) -> None:
        """A child that the trainable forked must not speak for the trial."""
        if os.getpid() != self.process.pid:
            flush_output()
            os._exit(status)

    def close(self) -> None:
        """Let a class trainable clean up."""
        instance = self._instance
        self._instance = None
        if instance is not None:
            instance.stop()

    def _run_class(self, session: Session, config: dict[Any, Any]) -> None:
        job = session.job
        start = session.start
        progress = session.progress
        if self._instance is not None and not self._instance.reset(config):
            self.close()  # the process is still reused
            config = self._stage.set_anew(session)
            job = session.job
        if self._instance is None:
            self._instance = job.trainable(config)
        instance = self._instance
        if session.checkpoint:
            instance.restore(session.checkpoint)
        instance._count_with(progress)
        attempt = Attempt(
            start.trial, start.attempt, {}, None, start.iteration, start.total, self.process
        )
        logs = overrides(job.trainable, "log_result")
        every = job.checkpoint_frequency
        save = functools.partial(session.save, functools.partial(_save, instance, session))
        progress.begin_step()
        while True:
            metrics = session.end_step(instance.step())
            done = metrics.get("done", False)
            if done and watch.is_heeded:
                # It may have been cut short. If not, a resume from here would take a step too many.
                return
            if logs:
                counters = progress.iteration, progress.took, progress.total
                step = Step(metrics, *counters, time.time(), done, attempt)
                instance.log_result(step.result(lambda _: instance.config))
            is_due = (every and progress.iteration % every == 0) or metrics.get("should_checkpoint")
            with watch:
                saved = save() if is_due or (done and job.checkpoint_at_end) else None
                session.send(metrics, saved, done, save)


def _early_end() -> Failure:
    assert watch.received is not None
    return Failure(Fault.SIGNALLED, f"The trial ended after {watch.received.name}.")


def _follows_a_signal(error: BaseException) -> bool:
    """A batch system may signal the trial's children before the trial, so wait for its turn."""
    if not watch.received and tells_of_a_signalled_child(error):
        deadline = time.monotonic() + SIGNAL_LAG_S
        with contextlib.suppress(BaseException):  # from the trial's own handler
            while not watch.received and time.monotonic() < deadline:
                time.sleep(0.01)
    return watch.received is not None


def _save(instance: Trainable, session: Session, target: Path) -> Manifest:
    # The trainable never learns the final path: TensorFlow's Saver, for one, deletes its
    # earlier saves by the paths that it remembers.
    scratch = target.with_name(target.name + PARTIAL)
    try:
        session.reserve(session.last_size)  # the best guess that there is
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
    parameters = session.job.parameters
    if session.job.takes_checkpoint_dir:
        parameters = parameters | {"checkpoint_dir": session.start.checkpoint}
        session.has_unread_checkpoint = False
    output = session.job.trainable(config, **parameters)
    if inspect.isgenerator(output):
        with contextlib.closing(output):
            try:
                while True:
                    if (yielded := next(output)) is not None:
                        session.report(_as_metrics(yielded))
            except StopIteration as end:
                output = end.value
    session.has_returned = True
    if watch.is_heeded:
        output = None  # it may have been cut short, so this is not its final result
    if output is None and session.unreported and not session.is_over:
        output = {}  # a checkpoint belongs to a result, and this one must not be lost
    if output is not None:
        session.report(_as_metrics(output), is_last=not watch.is_heeded)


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
    flush_output()
    for target, path in enumerate(paths, 1):
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        os.dup2(descriptor, target)
        os.close(descriptor)
