"""The template process, which imports libraries once, then forks, reaps and guards the workers.

It runs none of the user's code, so it can always act. When the driver goes, however that happens,
it kills every worker and whatever the workers started. `orders` has what the driver and the
template say to each other.
"""

import contextlib
import errno
import gc
import glob
import importlib
import os
import select
import signal
import socket
import sys
from pathlib import Path

from steadytune import _interpreter
from steadytune.backends.local.orders import KILL, MESSAGE, READY, START, UNSTARTED
from steadytune.worker import process
from steadytune.worker.faults.interruptions import STOP_SIGNALS, handle_stop_signals
from steadytune.worker.script import ending
from steadytune.worker.script.state import generators
from steadytune.worker.session import flush_output
from steadytune.worker.setup_file import GPU_DEVICES, SetupFile

_POLL_MS = 200  # how often an idle template checks that the driver is alive


def serve(control: int, setup: int, alarm: int, driver: int, fork: int) -> None:
    """The template's entry point.

    `control` is the descriptor of the control socket, and `setup` that of the setup file. `alarm`
    is that of the socket on which workers and the driver tell each other of signals. `driver` is
    the driver's pid. If `fork` is 0, each worker is a fresh interpreter.
    """
    handle_stop_signals(lambda *_: None)  # the template stays until the driver has gone
    connection = socket.socket(fileno=control)
    if _await_setup(connection, driver):
        _Template(connection, setup, alarm, driver).serve(bool(fork))


def _await_setup(control: socket.socket, driver: int) -> bool:
    """Wait for the first order, which is `LOAD`. Returns False if the driver has gone instead."""
    poller = select.poll()
    poller.register(control, select.POLLIN)
    while not poller.poll(_POLL_MS):
        if os.getppid() != driver:
            return False
    return bool(control.recv(MESSAGE.size))


def work(channel: int, setup: int, alarm: int) -> None:
    """The entry point of a worker that is a fresh interpreter.

    `channel` is the descriptor of its socket to the driver. The others are as for `serve`.
    """
    gc.enable()
    process.main(channel, SetupFile(setup), alarm)


def _touched_gpu() -> bool:
    """Whether a GPU driver is open here, which no forked child could then use."""
    with contextlib.suppress(OSError):
        for descriptor in Path("/proc/self/fd").iterdir():
            if os.path.realpath(descriptor).startswith(GPU_DEVICES):
                return True
    return False


def _children() -> set[int]:
    """The pids of this process's children. Without `/proc`, it finds none."""
    listing = Path(f"/proc/self/task/{os.getpid()}/children")
    if listing.exists():
        return set(map(int, listing.read_bytes().split()))
    # Some kernels are built without that file, so look at the parent of every process.
    children = set()
    for folder in glob.glob("/proc/[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            # The file reads "pid (name) state parent ...", and the name may hold any character.
            after_name = Path(folder, "stat").read_bytes().rpartition(b")")[2]
            parent = int(after_name.split()[1])
            if parent == os.getpid():
                children.add(int(os.path.basename(folder)))
    return children


def _kill(pid: int) -> None:
    """Kill a process, and the group that it leads if there is one."""
    for send in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            send(pid, signal.SIGKILL)


class _Template:
    """The loop of a template process, and what it knows of its children."""

    def __init__(
        self, control: socket.socket, setup_descriptor: int, alarm: int, driver_pid: int
    ) -> None:
        self._control = control
        self._alarm = alarm
        self._driver_pid = driver_pid
        self._setup_descriptor = setup_descriptor
        self._setup_file = SetupFile(setup_descriptor)
        self._workers: dict[int, int] = {}  # each worker's number, by its pid
        self._unsent = bytearray(MESSAGE.pack(READY, 0))  # messages for the driver
        self._prctl = _interpreter.linux_prctl()
        self._library_children: set[int] = set()  # started by the imports, and so left alone
        self._unseeded: list[object] = []  # random generators that each worker must reseed

    def serve(self, fork: bool) -> None:
        """Carry out the driver's orders until it has gone, then kill the workers and exit."""
        if fork:
            self._preload()
        gc.enable()
        self._fork = fork and not _touched_gpu()
        self._library_children = _children()
        # Orphans come here instead of to init, even those that left their process group.
        self._prctl(_interpreter.SET_SUBREAPER, 1)
        # A child's exit makes `_woken` readable. Python writes to it only for a handled signal.
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        try:
            is_connected = True
            # A child that the driver forked may hold the socket open, so watch the driver too.
            while is_connected and os.getppid() == self._driver_pid:
                is_connected = self._turn()
        finally:
            for pid in self._workers:
                _kill(pid)
            with contextlib.suppress(ChildProcessError):
                while self._workers or _children() - self._library_children:
                    self._reap(0)
            os._exit(0)

    def _preload(self) -> None:
        """Import the script's libraries, so that every fork has them already."""
        sys.argv[:] = self._setup_file.header.argv
        gc.disable()
        with generators.unseeded_made() as self._unseeded:
            for name in self._setup_file.header.preload:
                if os.getppid() != self._driver_pid:
                    os._exit(0)
                if name not in sys.modules:
                    # A trial that needs this module will import it again, and report the error.
                    with contextlib.suppress(BaseException):
                        importlib.import_module(name)
        ending.forget_inherited_exit_handlers()
        process.prepare()
        gc.freeze()  # or each worker's collector would touch, and so copy, every page

    def _turn(self) -> bool:
        """Wait for an order or an exit, and act on it. Returns False if the driver has hung up."""
        readable = self._poll()
        if self._unsent:
            with contextlib.suppress(BlockingIOError):
                sent = self._control.send(self._unsent, socket.MSG_DONTWAIT)
                del self._unsent[:sent]
        if self._woken.fileno() in readable:
            self._woken.recv(4096)
            with contextlib.suppress(ChildProcessError):
                has_reaped = True
                while has_reaped:
                    has_reaped = self._reap(os.WNOHANG)
        if self._control.fileno() in readable:
            data, descriptors, _, _ = socket.recv_fds(self._control, MESSAGE.size, 1)
            if not data:
                return False
            number, order = MESSAGE.unpack(data)
            self._obey(number, order, descriptors)
        return True

    def _poll(self) -> set[int]:
        """Wait until there is something to do, and return the descriptors that can be read."""
        poller = select.poll()  # select() refuses the high descriptors that a busy driver hands on
        control_events = select.POLLIN
        if self._unsent:
            control_events |= select.POLLOUT
        poller.register(self._control, control_events)
        poller.register(self._woken, select.POLLIN)
        ready = poller.poll(_POLL_MS)
        return {descriptor for descriptor, events in ready if events & ~select.POLLOUT}

    def _obey(self, number: int, order: int, descriptors: list[int]) -> None:
        if order == START and descriptors:
            self._start(number, channel=descriptors[0])
        elif order == START:  # the system drops a descriptor that there is no room for
            self._unsent += MESSAGE.pack(number, UNSTARTED + errno.EMFILE)
        elif order == KILL:
            for pid, its_number in self._workers.items():
                if its_number == number:
                    _kill(pid)

    def _reap(self, flags: int) -> bool:
        """Kill the orphans of dead workers, and collect one child. Returns whether one had exited.

        `flags` are those of `os.waitpid`.
        """
        for orphan in _children() - self._workers.keys() - self._library_children:
            _kill(orphan)
        pid, status = os.waitpid(-1, flags)
        if pid in self._workers:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)
            number = self._workers.pop(pid)
            self._unsent += MESSAGE.pack(number, os.waitstatus_to_exitcode(status))
        return pid != 0

    def _start(self, number: int, channel: int) -> None:
        """Fork a worker that talks to the driver over the descriptor `channel`."""
        flush_output()
        try:
            pid = os.fork()
        except OSError as error:
            os.close(channel)
            self._unsent += MESSAGE.pack(number, UNSTARTED + (error.errno or errno.EAGAIN))
            return
        if pid:
            self._workers[pid] = number
            os.close(channel)
            return
        # This is the child, which must never return to the template's loop.
        try:
            self._leave_template()
            if self._fork:
                process.main(channel, self._setup_file, self._alarm, self._unseeded)
            else:
                os.set_inheritable(channel, True)
                signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # until it has handlers
                descriptors = channel, self._setup_descriptor, self._alarm
                os.execv(sys.executable, _interpreter.command(__name__, "work", *descriptors))
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(1)

    def _leave_template(self) -> None:
        """In a new worker, take a process group, and drop the template's handler and sockets."""
        os.setpgid(0, 0)
        self._prctl(_interpreter.SET_DEATH_SIGNAL, signal.SIGKILL)
        # The worker adopts its own orphans while it lives, or the template would kill them.
        self._prctl(_interpreter.SET_SUBREAPER, 1)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for inherited in (self._control, self._woken, self._waker):
            inherited.close()
