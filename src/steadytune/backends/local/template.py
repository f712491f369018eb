"""The template process: it imports libraries once, then starts, reaps and guards the workers.

It runs none of the user's code, so it can always act. When the driver goes, however that happens,
it kills every worker and whatever the workers started.
"""

import contextlib
import errno
import gc
import glob
import importlib
import json
import os
import select
import signal
import socket
import struct
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from steadytune.worker import process
from steadytune.worker.faults.interruptions import STOP_SIGNALS, handle_stop_signals
from steadytune.worker.script import ending
from steadytune.worker.script.state import generators
from steadytune.worker.session import flush_output
from steadytune.worker.setup_file import GPU_DEVICES, SetupFile

# Each way, a message is a worker's number and an order, or the worker's exit code.
MESSAGE = struct.Struct("!qq")
START = 1
KILL = 2
READY = -1  # in place of a worker's number
UNSTARTED = 1000  # plus an errno, in place of the exit code of a worker that could not be made
OUTSIDE_SIGNALS = (signal.SIGKILL, *STOP_SIGNALS)

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def command(entry: str, *arguments: int) -> list[str]:
    """The command line for a fresh interpreter that calls `entry` of this module."""
    program = (
        "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
        f"from steadytune.backends.local.template import {entry}; {entry}(*map(int, sys.argv[2:]))"
    )
    path = json.dumps([os.path.abspath(place) for place in sys.path])
    options = ["-" + "O" * sys.flags.optimize] if sys.flags.optimize else []
    # -P: until sys.path is set, a json.py in the launch directory must not be found.
    return [sys.executable, *options, "-P", "-c", program, path, *map(str, arguments)]


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    """Start a template in this, so that a batch system's signal waits until it has handlers."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def serve(control: int, parcel: int, alarm: int, driver: int, fork: int) -> None:
    """The template's entry point."""
    handle_stop_signals(lambda *_: None)
    _Template(socket.socket(fileno=control), parcel, alarm, driver).serve(bool(fork))


def work(channel: int, parcel: int, alarm: int) -> None:
    """The entry point of a worker that is a fresh interpreter."""
    process.main(channel, SetupFile(parcel), alarm)


def _linux_prctl() -> Callable[[int, int], object]:
    if sys.platform != "linux":
        return lambda option, value: None
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    return lambda option, value: prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _touched_gpu() -> bool:
    """Whether a GPU driver is open here, which no forked child could then use."""
    with contextlib.suppress(OSError):
        for descriptor in Path("/proc/self/fd").iterdir():
            if os.path.realpath(descriptor).startswith(GPU_DEVICES):
                return True
    return False


def _children() -> set[int]:
    listing = Path(f"/proc/self/task/{os.getpid()}/children")
    if listing.exists():
        return set(map(int, listing.read_bytes().split()))
    children = set()  # some kernels are built without that file
    for stat in (Path(folder, "stat") for folder in glob.glob("/proc/[0-9]*")):
        with contextlib.suppress(OSError, IndexError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                children.add(int(stat.parent.name))
    return children


def _kill(pid: int) -> None:
    for send in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            send(pid, signal.SIGKILL)


class _Template:
    def __init__(self, control: socket.socket, parcel: int, alarm: int, driver: int) -> None:
        self._control = control
        self._alarm = alarm
        self._driver = driver
        self._parcel_descriptor = parcel
        self._parcel = SetupFile(parcel)
        self._workers: dict[int, int] = {}  # pid: number
        self._unsent = bytearray(MESSAGE.pack(READY, 0))
        self._prctl = _linux_prctl()
        self._strangers: set[int] = set()
        self._unseeded: list[object] = []

    def serve(self, fork: bool) -> None:
        if fork:
            self._preload()
        self._fork = fork and not _touched_gpu()
        self._strangers = _children()  # what the imports started
        # Orphans come here instead of to init, even those that left their process group.
        self._prctl(_PR_SET_CHILD_SUBREAPER, 1)
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        try:
            # A child that the driver forked may hold the socket open, so watch the driver too.
            while os.getppid() == self._driver and self._turn():
                pass
        finally:
            for pid in self._workers:
                _kill(pid)
            with contextlib.suppress(ChildProcessError):
                while self._workers or _children() - self._strangers:
                    self._reap(0)
            os._exit(0)

    def _preload(self) -> None:
        sys.argv[:] = self._parcel.header.argv
        gc.disable()
        with generators.unseeded_made() as self._unseeded:
            for name in self._parcel.header.preload:
                if os.getppid() != self._driver:
                    os._exit(0)
                if name not in sys.modules:
                    with contextlib.suppress(BaseException):  # a trial that needs it will say so
                        importlib.import_module(name)
        ending.forget_inherited_exit_handlers()
        process.prepare()
        gc.freeze()  # or each worker's collector would touch, and so copy, every page
        gc.enable()

    def _turn(self) -> bool:
        poller = select.poll()  # select() refuses the high descriptors that a busy driver hands on
        poller.register(self._control, select.POLLIN | (select.POLLOUT if self._unsent else 0))
        poller.register(self._woken, select.POLLIN)
        readable = {number for number, events in poller.poll(200) if events & ~select.POLLOUT}
        if self._unsent:
            with contextlib.suppress(BlockingIOError):
                del self._unsent[: self._control.send(self._unsent, socket.MSG_DONTWAIT)]
        if self._woken.fileno() in readable:
            self._woken.recv(4096)
            with contextlib.suppress(ChildProcessError):
                while self._reap(os.WNOHANG):
                    pass
        if self._control.fileno() in readable:
            data, descriptors, _, _ = socket.recv_fds(self._control, MESSAGE.size, 1)
            if not data:
                return False
            number, order = MESSAGE.unpack(data)
            if order == START and descriptors:
                self._start(number, descriptors[0])
            elif order == START:  # the system drops a descriptor that there is no room for
                self._unsent += MESSAGE.pack(number, UNSTARTED + errno.EMFILE)
            for pid in self._workers if order == KILL else ():
                if self._workers[pid] == number:
                    _kill(pid)
        return True

    def _reap(self, flags: int) -> bool:
        for orphan in _children() - self._workers.keys() - self._strangers:
            _kill(orphan)
        pid, status = os.waitpid(-1, flags)
        if pid in self._workers:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)
            self._unsent += MESSAGE.pack(self._workers.pop(pid), os.waitstatus_to_exitcode(status))
        return pid != 0

    def _start(self, number: int, channel: int) -> None:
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
        try:
            os.setpgid(0, 0)
            self._prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            # Its orphans stay with it while it lives, so that they are not taken for leftovers.
            self._prctl(_PR_SET_CHILD_SUBREAPER, 1)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for sock in (self._control, self._woken, self._waker):
                sock.close()
            if self._fork:
                process.main(channel, self._parcel, self._alarm, self._unseeded)
            os.set_inheritable(channel, True)
            signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
            os.execv(sys.executable, command("work", channel, self._parcel_descriptor, self._alarm))
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(1)
