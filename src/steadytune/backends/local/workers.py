"""The driver's side of local workers: one selector over their sockets and their templates'."""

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

from steadytune.backends import orphans
from steadytune.backends.base import CLEANUP_S
from steadytune.backends.local import gpus, template
from steadytune.backends.local.machine import Grant, LocalPool, threads_for
from steadytune.errors import TuneError
from steadytune.experiment.records import Failure, Fault, Resources
from steadytune.worker import setup_file as parcel
from steadytune.worker.channel import Channel
from steadytune.worker.faults.failures import explain_crash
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
from steadytune.worker.setup import WorkerSetup

_MARK = "_STEADYTUNE_TEMPLATE"  # an environment variable, which all that a template starts inherits
_READ = selectors.EVENT_READ
_WRITE = selectors.EVENT_WRITE
_SHORTAGES = errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ETOOMANYREFS


class _Template:
    """A template process. Libraries size their thread pools on import, so each size has one."""

    def __init__(self, threads: str, parcel: int, alarm: int, fork: bool) -> None:
        self.threads = threads
        self._mark = secrets.token_hex(16)
        self.is_ready = False
        self.unread = bytearray()
        self.workers: dict[int, _Worker] = {}
        with contextlib.ExitStack() as on_error:
            self.output = on_error.enter_context(tempfile.TemporaryFile())
            self.control, theirs = socket.socketpair()
            on_error.enter_context(self.control)
            with theirs:
                self.process = self._launch(theirs, parcel, alarm, fork)
            on_error.pop_all()

    def _launch(
        self, theirs: socket.socket, parcel: int, alarm: int, fork: bool
    ) -> subprocess.Popen[bytes]:
        with template.signals_held():
            return subprocess.Popen(
                template.command("serve", theirs.fileno(), parcel, alarm, os.getpid(), int(fork)),
                stdin=subprocess.DEVNULL,
                stdout=self.output,
                stderr=self.output,
                pass_fds=(theirs.fileno(), parcel, alarm),
                env={
                    **os.environ,
                    "OMP_NUM_THREADS": self.threads,
                    "TUNE_ORIG_WORKING_DIR": os.getcwd(),
                    _MARK: self._mark,
                },
                start_new_session=True,
            )

    def order(self, number: int, order: int, *descriptors: int) -> None:
        with contextlib.suppress(ConnectionError):  # reading will tell that it has died
            socket.send_fds(self.control, [template.MESSAGE.pack(number, order)], descriptors)

    def close(self) -> None:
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
        if self.is_ready and self.process.returncode:  # it was killed, so it could not end them
            orphans.end_marked(_MARK, self._mark)


@dataclass(eq=False)
class _Worker:
    number: int
    template: _Template
    channel: Channel
    gpus: tuple[str, ...]
    attempt: tuple[str, int] | None = None
    pid: int | None = None
    output: Output | None = None  # of its attempt, until that is known to be over
    signal: int = 0  # the one from outside that its attempt has got, if any
    watched: int = 0  # the selector events that it is registered for


class LocalWorkers:
    """Implements `Workers`."""

    def __init__(
        self, job: WorkerSetup, pool: LocalPool, fork: bool, request: Resources | None
    ) -> None:
        self.pool = pool
        self._fork = fork
        self._log_files = job.log_files
        own = [str(getattr(job.trainable, "__module__", "")).partition(".")[0]]
        self._parcel = parcel.pack(job, parcel.imported_libraries(own) if fork else [])
        self._selector = selectors.DefaultSelector()
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._selector.register(self._woken, _READ, lambda: self._woken.recv(4096))
        self._alarm, self._alarm_bell = socket.socketpair()
        self._alarm_bell.setblocking(False)
        self._selector.register(self._alarm_bell, _READ, self._read_notes)
        self._templates: dict[str, _Template] = {}
        self._busy: dict[tuple[str, int], _Worker] = {}
        self._idle: list[_Worker] = []
        self._numbers = itertools.count()
        self._mail: list[AttemptMessage] = []
        if request:
            with contextlib.suppress(OSError):  # the first start tries again
                self._template(threads_for(request))  # it imports while the driver gets ready

    def _template(self, threads: int) -> _Template:
        key = os.environ.get("OMP_NUM_THREADS") or str(threads)
        if key not in self._templates:
            made = _Template(key, self._parcel.fileno(), self._alarm.fileno(), self._fork)
            self._templates[key] = made
            self._selector.register(made.control, _READ, functools.partial(self._hear, made))
        return self._templates[key]

    def attach(self, site: object, state: object) -> None:
        """Local workers write where the driver says."""

    def start(self, start: Start, grant: Grant) -> None:
        try:
            worker = self._worker_for(grant)
        except OSError as error:
            if error.errno not in _SHORTAGES:
                raise
            self._mail.append(
                AttemptMessage(start.trial, start.attempt, Gone(_unstarted(error.errno)))
            )
            return
        worker.attempt = start.trial, start.attempt
        worker.output = Output(start.folder, self._log_files, start.attempt)
        worker.signal = 0
        self._busy[worker.attempt] = worker
        self._send(worker, (gpus.environment_for(grant.gpus), start))

    def _worker_for(self, grant: Grant) -> _Worker:
        source = self._template(grant.threads)
        fitting = (w for w in self._idle if w.template is source and w.gpus == grant.gpus)
        if worker := next(fitting, None):
            self._idle.remove(worker)
            return worker
        self._retire_idle()  # they may hold what this trial was granted
        number = next(self._numbers)
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as on_error:
            on_error.callback(ours.close)
            source.order(number, template.START, theirs.fileno())
            on_error.pop_all()
        ours.setblocking(False)
        source.workers[number] = _Worker(number, source, Channel.to_worker(ours), grant.gpus)
        return source.workers[number]

    def answer(self, trial: str, attempt: int, answer: Answer) -> None:
        if worker := self._busy.get((trial, attempt)):
            if answer is Answer.STOP:
                worker.output = None
            self._send(worker, int(answer))

    def kill(self, trial: str, attempt: int) -> None:
        if worker := self._busy.get((trial, attempt)):
            worker.output = None
            self._watch(worker, 0)  # so that it cannot be taken for idle
            worker.template.order(worker.number, template.KILL)
            if not worker.template.is_ready:  # do not wait for the imports
                self._ended(worker, -signal.SIGKILL)

    def wait(self, timeout: float) -> list[AttemptMessage]:
        for key, _ in self._selector.select(0 if self._mail else timeout):
            key.data()
        mail = self._mail
        self._mail = []
        return mail

    def wake(self) -> None:
        with contextlib.suppress(OSError):
            self._waker.send(b"!")

    def expect_sigterm(self) -> None:
        with contextlib.suppress(OSError):
            self._alarm_bell.send(b"!", socket.MSG_DONTWAIT)

    def close(self, patient: bool) -> None:
        if self._parcel.closed:
            return
        try:
            self._retire_idle()
            deadline = time.monotonic() + CLEANUP_S
            while patient and time.monotonic() < deadline:
                if not any(source.workers for source in self._templates.values()):
                    break
                self.wait(0.1)
        finally:
            for source in self._templates.values():
                source.close()
                for worker in source.workers.values():
                    worker.channel.socket.close()
            self._selector.close()
            for file in (self._parcel, self._woken, self._waker, self._alarm, self._alarm_bell):
                file.close()

    def _retire_idle(self) -> None:
        while self._idle:
            with contextlib.suppress(OSError):
                self._idle.pop().channel.socket.shutdown(socket.SHUT_WR)

    def _send(self, worker: _Worker, message: object) -> None:
        worker.channel.send(message)
        self._watch(worker, _READ | _WRITE if worker.channel.unsent else _READ)

    def _watch(self, worker: _Worker, events: int) -> None:
        if events != worker.watched:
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
            got = channel.fill()
        except EOFError:
            self._watch(worker, 0)  # its template will say how it ended
            return False
        while worker.attempt and (message := channel.pop()) is not None:
            self._mail.append(AttemptMessage(*worker.attempt, message))
            if type(message) is Began:
                worker.pid = message.worker.pid
            elif type(message) in (Returned, Raised):
                worker.output = None
            elif type(message) is Gone:
                del self._busy[worker.attempt]
                worker.attempt = None
                self._idle.append(worker)
        return got

    def _read_notes(self) -> None:
        """Learn which workers have got a signal. Each note was written, and so is read, whole."""
        try:
            notes = self._alarm_bell.recv(1024 * NOTE.size)
        except BlockingIOError:
            return
        for worker in [worker for worker in self._busy.values() if worker.pid is None]:
            self._serve(worker)  # it says its pid before the trial runs
        by_pid = {worker.pid: worker for worker in self._busy.values()}
        for pid, number, is_heeded in NOTE.iter_unpack(notes):
            if (sender := by_pid.get(pid)) and sender.attempt:
                sender.signal = number
                if is_heeded:  # before any report that followed the signal
                    self._mail.insert(0, AttemptMessage(*sender.attempt, Signalled()))

    def _hear(self, source: _Template) -> None:
        try:
            data = source.control.recv(2**16)
        except ConnectionError:
            data = b""
        if not data:
            self._lose(source)
        source.unread += data
        while len(source.unread) >= template.MESSAGE.size:
            number, code = template.MESSAGE.unpack_from(source.unread)
            del source.unread[: template.MESSAGE.size]
            source.is_ready = True
            if number in source.workers:
                self._ended(source.workers[number], code)

    def _lose(self, source: _Template) -> None:
        """A template died. Its workers go with it, and the next start makes a new one."""
        del self._templates[source.threads]
        self._selector.unregister(source.control)
        for worker in list(source.workers.values()):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                if worker.pid:
                    os.killpg(worker.pid, signal.SIGKILL)
            self._ended(worker, -signal.SIGKILL)
        source.output.seek(0)
        said = source.output.read()[-1000:].decode(errors="replace")
        source.close()
        if not source.is_ready and -source.process.returncode not in template.OUTSIDE_SIGNALS:
            raise TuneError(
                f"The process that starts trials {_ending(source.process.returncode)} while "
                f'importing. Try Tuner(backend=LocalBackend(start_method="spawn")).\n{said}'
            )

    def _ended(self, worker: _Worker, code: int) -> None:
        while self._serve(worker):  # it may have said more before it exited
            pass
        self._watch(worker, 0)
        worker.channel.socket.close()
        del worker.template.workers[worker.number]
        if worker in self._idle:
            self._idle.remove(worker)
        if worker.attempt:
            if worker.output:
                self._read_notes()
            del self._busy[worker.attempt]
            self._mail.append(AttemptMessage(*worker.attempt, Gone(_failure(worker, code))))


def _failure(worker: _Worker, code: int) -> Failure:
    """What to call the end of a worker's process, if its attempt was not over."""
    if code >= template.UNSTARTED:
        return _unstarted(code - template.UNSTARTED)
    summary = f"The trial's process {_ending(code)}"
    if -code in STOP_SIGNALS:
        failure = Failure(Fault.SIGNALLED, f"{summary}.")
    elif worker.signal:
        ending = "was killed" if code == -signal.SIGKILL else _ending(code)
        name = signal.Signals(worker.signal).name
        failure = Failure(Fault.SIGNALLED, f"The trial's process {ending} after {name}.")
    else:
        failure = Failure(Fault.CRASH, f"{summary}.")
    return explain_crash(failure, worker.output) if worker.output else failure


def _unstarted(number: int) -> Failure:
    return Failure(Fault.EXHAUSTED, f"The trial's process could not start: {os.strerror(number)}.")


def _ending(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    likely = ", most likely because memory ran out" if code == -signal.SIGKILL else ""
    return f"was killed by {name}{likely}"
