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
import selectors
import signal
import socket
import time
from dataclasses import dataclass
from typing import IO

from steadytune._interpreter import NO_SIGPIPE
from steadytune.backends.base import CLEANUP_S
from steadytune.backends.local import gpus, orders
from steadytune.backends.local.failures import describe_exit, failure_from_exit, failure_to_start
from steadytune.backends.local.machine import Grant, LocalPool, threads_for
from steadytune.backends.local.template_handle import TemplateHandle
from steadytune.errors import TuneError
from steadytune.experiment.records import Resources
from steadytune.worker.channel import Channel
from steadytune.worker.faults.interruptions import NOTE, STOP_SIGNALS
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

_OUTSIDE_SIGNALS = (signal.SIGKILL, *STOP_SIGNALS)  # a death by these is not the template's fault
_READ = selectors.EVENT_READ
_WRITE = selectors.EVENT_WRITE
# These errors mean that the system has run out of processes, memory or descriptors.
_SHORTAGES = errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ETOOMANYREFS


@dataclass(eq=False)
class _Worker:
    """What the driver knows of one worker's process."""

    number: int  # by which its template knows it
    template: TemplateHandle
    channel: Channel
    gpus: tuple[str, ...] = ()  # those of its last attempt
    attempt: tuple[str, int] | None = None  # the trial's id and the attempt's number, unless idle
    began: Began | None = None  # its first message, which holds for each of its attempts
    output: Output | None = None  # to explain a crash with; None once the attempt is to end anyway
    signal: int = 0  # the one from outside that its attempt has got, if any
    watched: int = 0  # the selector events that it is registered for

    @property
    def pid(self) -> int | None:
        return self.began.worker.pid if self.began else None


class LocalWorkers:
    """Implements `Workers` with processes that are forked from templates.

    `packed_setup` may still be empty. Call `load` once it is written, and before any attempt.
    """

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
        self._templates: dict[str, TemplateHandle] = {}  # by their `threads`
        self._busy: dict[tuple[str, int], _Worker] = {}  # by their `attempt`
        self._idle: list[_Worker] = []
        self._spare: _Worker | None = None  # a fresh process that waits for its first attempt
        self._numbers = itertools.count()
        self._is_loaded = False
        self._messages: list[AttemptMessage] = []  # for the next `wait` to return
        if request:
            # Start the template early, so that it imports while the driver gets ready.
            with contextlib.suppress(OSError):  # the first attempt tries again
                self._template_for(threads_for(request))

    def load(self) -> None:
        """Let the templates read the setup."""
        self._is_loaded = True
        for handle in self._templates.values():
            handle.order(0, orders.LOAD)

    def _template_for(self, threads: int) -> TemplateHandle:
        """Find or start the template for so many threads. The user's OMP_NUM_THREADS wins."""
        key = os.environ.get("OMP_NUM_THREADS") or str(threads)
        if key not in self._templates:
            handle = TemplateHandle(
                threads=key,
                setup_descriptor=self._setup_file.fileno(),
                alarm=self._workers_alarm.fileno(),
                fork=self._fork,
            )
            self._templates[key] = handle
            if self._is_loaded:
                handle.order(0, orders.LOAD)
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
        worker.gpus = grant.gpus
        worker.attempt = start.trial, start.attempt
        worker.output = Output(start.folder, self._log_files, start.attempt)
        worker.signal = 0
        self._busy[worker.attempt] = worker
        if worker.began:  # To hear it from a reused worker would cost both sides a wake-up.
            self._messages.append(AttemptMessage(start.trial, start.attempt, worker.began))
        self._send(worker, (gpus.environment_for(grant.gpus), start))
        is_fresh = worker.began is None
        if is_fresh and start.checkpoint and worker.template.is_ready:
            # Trials take turns, so have the next one's process ready. To fork a template that has
            # imported PyTorch takes longer than all the rest of a turn-over.
            with contextlib.suppress(OSError):
                self._spare = self._new_worker(worker.template)

    def _worker_for(self, grant: Grant) -> _Worker:
        """Take an idle worker with the same threads and GPUs, or else a fresh one."""
        handle = self._template_for(grant.threads)
        for worker in self._idle:
            if worker.template is handle and worker.gpus == grant.gpus:
                self._idle.remove(worker)
                return worker
        spare = None
        if self._spare and self._spare.template is handle:
            spare = self._spare
            self._spare = None
        self._retire_idle()  # they may still hold the resources that this trial was granted
        return spare or self._new_worker(handle)

    def _new_worker(self, handle: TemplateHandle) -> _Worker:
        number = next(self._numbers)
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as on_error:
            on_error.callback(ours.close)
            theirs.setblocking(True)  # whatever default timeout the script has set
            handle.order(number, orders.START, theirs.fileno())
            on_error.pop_all()
        ours.setblocking(False)
        worker = _Worker(number, handle, Channel.to_worker(ours))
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
            worker.template.order(worker.number, orders.KILL)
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
            self._driver_alarm.send(b"!", socket.MSG_DONTWAIT | NO_SIGPIPE)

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
        """Hang up on the idle workers and the spare, which then clean up and exit."""
        if self._spare:
            self._idle.append(self._spare)
            self._spare = None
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
                worker.began = message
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

    def _read_template(self, handle: TemplateHandle) -> None:
        """Read from a template that it is ready, or which workers have exited."""
        try:
            data = handle.control.recv(2**16)
        except ConnectionError:
            data = b""
        if not data:
            self._on_template_death(handle)
        handle.unread += data
        while len(handle.unread) >= orders.MESSAGE.size:
            number, code = orders.MESSAGE.unpack_from(handle.unread)
            del handle.unread[: orders.MESSAGE.size]
            handle.is_ready = True
            if number in handle.workers:
                self._on_worker_exit(handle.workers[number], code)

    def _on_template_death(self, handle: TemplateHandle) -> None:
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
        if not handle.is_ready and -code not in _OUTSIDE_SIGNALS:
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
        if worker is self._spare:
            self._spare = None
        if worker.attempt:
            if worker.output:
                self._read_signal_notes()  # a signal may explain the exit
            del self._busy[worker.attempt]
            failure = failure_from_exit(code, worker.signal, worker.output)
            self._messages.append(AttemptMessage(*worker.attempt, Gone(failure)))
