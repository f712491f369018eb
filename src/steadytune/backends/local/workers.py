"""The driver's side of local workers.

One selector watches a socket for each worker and for each template. Every socket is registered
with the function that reads it, and `wait` calls those functions. They collect the messages that
`wait` then returns.
"""

import contextlib
import errno
import functools
import itertools
import os
import secrets
import selectors
import signal
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from typing import IO

from steadytune.backends import orphans
from steadytune.backends.base import CLEANUP_S
from steadytune.backends.local import gpus, template
from steadytune.backends.local.failures import describe_exit, failure_from_exit, failure_to_start
from steadytune.backends.local.machine import Grant, LocalPool, threads_for
from steadytune.errors import TuneError
from steadytune.experiment.records import Resources
from steadytune.worker.channel import Channel
from steadytune.worker.faults.interruptions import NOTE
from steadytune.worker.faults.output import Output
from steadytune.worker.messages import (
    Answer,
    AttemptMessage,
    Began,
    Gone,
    Raised,
    Returned,
    Signalled,
    Start,
)

_MARK = "_STEADYTUNE_TEMPLATE"  # an environment variable, which all that a template starts inherits
_READ = selectors.EVENT_READ
_WRITE = selectors.EVENT_WRITE
# These errors mean that the system has run out of processes, memory or descriptors.
_SHORTAGES = errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ETOOMANYREFS


class _TemplateHandle:
    """The driver's handle on a template process, which it starts.

    Libraries size their thread pools on import, so there is one template for each size.
    """

    def __init__(self, threads: str, setup_descriptor: int, alarm: int, fork: bool) -> None:
        self.threads = threads  # its value of OMP_NUM_THREADS
        self._mark = secrets.token_hex(16)
        self.is_ready = False  # whether it has finished its imports
        self.unread = bytearray()  # the part of a message that has come from it
        self.workers: dict[int, _Worker] = {}  # by number
        with contextlib.ExitStack() as on_error:
            self.output = on_error.enter_context(tempfile.TemporaryFile())
            self.control, theirs = socket.socketpair()
            on_error.enter_context(self.control)
            with theirs:
                self.process = self._launch(theirs, setup_descriptor, alarm, fork)
            on_error.pop_all()

    def _launch(
        self, theirs: socket.socket, setup_descriptor: int, alarm: int, fork: bool
    ) -> subprocess.Popen[bytes]:
        """Start the process, in its own session so that Ctrl-C at a terminal does not reach it."""
        arguments = theirs.fileno(), setup_descriptor, alarm, os.getpid(), int(fork)
        with template.signals_held():
            return subprocess.Popen(
                template.command("serve", *arguments),
                stdin=subprocess.DEVNULL,
                stdout=self.output,
                stderr=self.output,
                pass_fds=(theirs.fileno(), setup_descriptor, alarm),
                env={
                    **os.environ,
                    "OMP_NUM_THREADS": self.threads,
                    "TUNE_ORIG_WORKING_DIR": os.getcwd(),
                    _MARK: self._mark,
                },
                start_new_session=True,
            )

    def order(self, number: int, order: int, *descriptors: int) -> None:
        """Send `START` or `KILL` for the worker with this number."""
        with contextlib.suppress(ConnectionError):  # reading will tell that it has died
            socket.send_fds(self.control, [template.MESSAGE.pack(number, order)], descriptors)

    def close(self) -> None:
        """Hang up, so that the template kills its workers and exits. Kill it if it does not."""
        with contextlib.suppress(OSError):
            self.control.shutdown(socket.SHUT_RDWR)
        self.control.close()
        if not self.is_ready and not self.workers:
            self.process.kill()  # it is still importing
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(5 if self.is_ready else 0.1)
        self.process.kill()
        self.process.wait()
        self.output.close()
        if self.is_ready and self.process.returncode:
            # The template was killed, so it could not kill what its workers had started.
            orphans.end_marked(_MARK, self._mark)


@dataclass(eq=False)
class _Worker:
    """What the driver knows of one worker's process."""

    number: int  # by which its template knows it
    template: _TemplateHandle
    channel: Channel
    gpus: tuple[str, ...]
    attempt: tuple[str, int] | None = None  # the trial's id and the attempt's number, unless idle
    pid: int | None = None  # known once it has last_output `Began`
    output: Output | None = None  # to explain a crash with; None once the attempt is to end anyway
    signal: int = 0  # the one from outside that its attempt has got, if any
    watched: int = 0  # the selector events that it is registered for


class LocalWorkers:
    """Implements `Workers` with processes that are forked from templates."""

    def __init__(
        self,
        packed_setup: IO[bytes],
        log_files: tuple[str, str],
        pool: LocalPool,
        fork: bool,
        request: Resources | None,
    ) -> None:
        self.pool = pool
        self._fork = fork
        self._log_files = log_files
        self._setup_file = packed_setup
        self._selector = selectors.DefaultSelector()
        # `wake` writes to this pair, to end a wait.
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._selector.register(self._woken, _READ, lambda: self._woken.recv(4096))
        # All workers share one end of this pair. They write a note to it when they get a signal,
        # and the driver writes to the other end when it gets one.
        self._workers_alarm, self._driver_alarm = socket.socketpair()
        self._driver_alarm.setblocking(False)
        self._selector.register(self._driver_alarm, _READ, self._read_signal_notes)
        self._templates: dict[str, _TemplateHandle] = {}  # by their `threads`
        self._busy: dict[tuple[str, int], _Worker] = {}  # by their `attempt`
        self._idle: list[_Worker] = []
        self._numbers = itertools.count()
        self._messages: list[AttemptMessage] = []  # for the next `wait` to return
        if request:
            # Start the template early, so that it imports while the driver gets ready.
            with contextlib.suppress(OSError):  # the first attempt tries again
                self._template_for(threads_for(request))

    def _template_for(self, threads: int) -> _TemplateHandle:
        """Find or start the template for so many threads. The user's OMP_NUM_THREADS wins."""
        key = os.environ.get("OMP_NUM_THREADS") or str(threads)
        if key not in self._templates:
            handle = _TemplateHandle(
                threads=key,
                setup_descriptor=self._setup_file.fileno(),
                alarm=self._workers_alarm.fileno(),
                fork=self._fork,
            )
            self._templates[key] = handle
            read = functools.partial(self._read_template, handle)
            self._selector.register(handle.control, _READ, read)
        return self._templates[key]

    def attach(self, writer: object, state: object) -> None:
        """Do nothing, since a local worker can write to the folder that its `Start` names."""

    def start(self, start: Start, grant: Grant) -> None:
        try:
            worker = self._worker_for(grant)
        except OSError as error:
            if error.errno not in _SHORTAGES:
                raise
            gone = Gone(failure_to_start(error.errno))
            self._messages.append(AttemptMessage(start.trial, start.attempt, gone))
            return
        worker.attempt = start.trial, start.attempt
        worker.output = Output(start.folder, self._log_files, start.attempt)
        worker.signal = 0
        self._busy[worker.attempt] = worker
        self._send(worker, (gpus.environment_for(grant.gpus), start))

    def _worker_for(self, grant: Grant) -> _Worker:
        """Take an idle worker with the same threads and GPUs, or else order a new one."""
        handle = self._template_for(grant.threads)
        for worker in self._idle:
            if worker.template is handle and worker.gpus == grant.gpus:
                self._idle.remove(worker)
                return worker
        self._retire_idle()  # they may still hold the resources that this trial was granted
        number = next(self._numbers)
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as on_error:
            on_error.callback(ours.close)
            handle.order(number, template.START, theirs.fileno())
            on_error.pop_all()
        ours.setblocking(False)
        worker = _Worker(number, handle, Channel.to_worker(ours), grant.gpus)
        handle.workers[number] = worker
        return worker

    def answer(self, trial: str, attempt: int, answer: Answer) -> None:
        if worker := self._busy.get((trial, attempt)):
            if answer is Answer.STOP:
                worker.output = None
            self._send(worker, int(answer))

    def kill(self, trial: str, attempt: int) -> None:
        if worker := self._busy.get((trial, attempt)):
            worker.output = None
            self._watch(worker, 0)  # if its `Gone` were read, it would be reused as an idle worker
            worker.template.order(worker.number, template.KILL)
            if not worker.template.is_ready:  # it would not reply until its imports are done
                self._on_worker_exit(worker, -signal.SIGKILL)

    def wait(self, timeout: float) -> list[AttemptMessage]:
        for key, _ in self._selector.select(0 if self._messages else timeout):
            serve_socket = key.data
            serve_socket()
        messages = self._messages
        self._messages = []
        return messages

    def wait_also_for(self, other: socket.socket, events: int) -> list[AttemptMessage]:
        """Like `wait`, but it also returns when a socket of the caller's is ready."""
        self._selector.register(other, events, lambda: None)
        try:
            return self.wait(1.0)
        finally:
            self._selector.unregister(other)

    def wake(self) -> None:
        with contextlib.suppress(OSError):
            self._waker.send(b"!")

    def expect_sigterm(self) -> None:
        with contextlib.suppress(OSError):
            self._driver_alarm.send(b"!", socket.MSG_DONTWAIT)

    def close(self, allow_cleanup: bool) -> None:
        """Hang up on the idle workers, wait for them if `allow_cleanup`, then end the templates."""
        if self._setup_file.closed:
            return
        try:
            self._retire_idle()
            deadline = time.monotonic() + CLEANUP_S
            while allow_cleanup and time.monotonic() < deadline:
                if not any(handle.workers for handle in self._templates.values()):
                    break
                self.wait(0.1)
        finally:
            for handle in self._templates.values():
                handle.close()
                for worker in handle.workers.values():
                    worker.channel.socket.close()
            self._selector.close()
            for file in (
                self._setup_file,
                self._woken,
                self._waker,
                self._workers_alarm,
                self._driver_alarm,
            ):
                file.close()

    def _retire_idle(self) -> None:
        """Hang up on the idle workers, which then clean up and exit."""
        while self._idle:
            with contextlib.suppress(OSError):
                worker = self._idle.pop()
                worker.channel.socket.shutdown(socket.SHUT_WR)

    def _send(self, worker: _Worker, message: object) -> None:
        worker.channel.send(message)
        self._watch(worker, _READ | _WRITE if worker.channel.unsent else _READ)

    def _watch(self, worker: _Worker, events: int) -> None:
        """Set the events for which the selector watches a worker's socket. 0 means none."""
        if events == worker.watched:
            return
        if worker.watched:
            self._selector.unregister(worker.channel.socket)
        if events:
            serve = functools.partial(self._serve, worker)
            self._selector.register(worker.channel.socket, events, serve)
        worker.watched = events

    def _serve(self, worker: _Worker) -> bool:
        """Write to a worker and read from it. Returns whether there may be more to read."""
        if not worker.watched:
            return False
        channel = worker.channel
        if worker.watched & _WRITE:
            channel.flush()
            self._watch(worker, worker.watched if channel.unsent else _READ)
        try:
            has_read = channel.fill()
        except EOFError:
            self._watch(worker, 0)  # its template will say how it ended
            return False
        while worker.attempt:
            message = channel.pop()
            if message is None:
                break
            self._messages.append(AttemptMessage(*worker.attempt, message))
            if type(message) is Began:
                worker.pid = message.worker.pid
            elif type(message) in (Returned, Raised):
                worker.output = None
            elif type(message) is Gone:  # a worker says this itself only if it can be reused
                del self._busy[worker.attempt]
                worker.attempt = None
                self._idle.append(worker)
        return has_read

    def _read_signal_notes(self) -> None:
        """Learn which workers have got a signal. Each note was written, and so is read, whole."""
        try:
            notes = self._driver_alarm.recv(1024 * NOTE.size)
        except BlockingIOError:
            return
        without_pid = [worker for worker in self._busy.values() if worker.pid is None]
        for worker in without_pid:
            self._serve(worker)  # a worker sends its pid before the trial runs, so it may be there
        by_pid = {worker.pid: worker for worker in self._busy.values()}
        for pid, signal_number, is_heeded in NOTE.iter_unpack(notes):
            sender = by_pid.get(pid)
            if sender and sender.attempt:
                sender.signal = signal_number
                if is_heeded:
                    # The controller must learn of the signal before any report that followed it.
                    self._messages.insert(0, AttemptMessage(*sender.attempt, Signalled()))

    def _read_template(self, handle: _TemplateHandle) -> None:
        """Read from a template that it is ready, or which workers have exited."""
        try:
            data = handle.control.recv(2**16)
        except ConnectionError:
            data = b""
        if not data:
            self._on_template_death(handle)
        handle.unread += data
        while len(handle.unread) >= template.MESSAGE.size:
            number, code = template.MESSAGE.unpack_from(handle.unread)
            del handle.unread[: template.MESSAGE.size]
            handle.is_ready = True
            if number in handle.workers:
                self._on_worker_exit(handle.workers[number], code)

    def _on_template_death(self, handle: _TemplateHandle) -> None:
        """End the workers of a template that has died. The next attempt starts a new template.

        Raises `TuneError` if its imports crashed it, since they would crash the next one too.
        """
        del self._templates[handle.threads]
        self._selector.unregister(handle.control)
        for worker in list(handle.workers.values()):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                if worker.pid:
                    os.killpg(worker.pid, signal.SIGKILL)
            self._on_worker_exit(worker, -signal.SIGKILL)
        handle.output.seek(0)
        last_output = handle.output.read()[-1000:].decode(errors="replace")
        handle.close()
        code = handle.process.returncode
        if not handle.is_ready and -code not in template.OUTSIDE_SIGNALS:
            raise TuneError(
                f"The process that starts trials {describe_exit(code)} while "
                f'importing. Try Tuner(backend=LocalBackend(start_method="spawn")).\n{last_output}'
            )

    def _on_worker_exit(self, worker: _Worker, code: int) -> None:
        """Forget a worker whose process has exited, and report its attempt as gone."""
        may_have_more = True  # it may have sent messages just before it exited
        while may_have_more:
            may_have_more = self._serve(worker)
        self._watch(worker, 0)
        worker.channel.socket.close()
        del worker.template.workers[worker.number]
        if worker in self._idle:
            self._idle.remove(worker)
        if worker.attempt:
            if worker.output:
                self._read_signal_notes()  # a signal may explain the exit
            del self._busy[worker.attempt]
            failure = failure_from_exit(code, worker.signal, worker.output)
            self._messages.append(AttemptMessage(*worker.attempt, Gone(failure)))
