"""Starts a template process, sends it orders, and ends it.

This imports little, so that a template can start before the driver has imported the rest.
"""

import array
import contextlib
import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from typing import Any

from steadytune import _interpreter
from steadytune.backends import orphans
from steadytune.backends.local.orders import MESSAGE
from steadytune.worker.faults.interruptions import STOP_SIGNALS

_TEMPLATE = "steadytune.backends.local.template"
_MARK = "_STEADYTUNE_TEMPLATE"  # an environment variable, which all that a template starts inherits


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    """Block the stop signals. A template that is started inside the block inherits that.

    A batch system's signal then waits until the template has handlers, instead of killing it.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class TemplateHandle:
    """The driver's handle on a template process, which it starts.

    Libraries size their thread pools on import, so there is one template for each size.
    """

    def __init__(self, threads: str, setup_descriptor: int, alarm: int, fork: bool) -> None:
        self.threads = threads  # its value of OMP_NUM_THREADS
        self._mark = os.urandom(16).hex()
        self.is_ready = False  # whether it has finished its imports
        self.unread = bytearray()  # the part of a message that has come from it
        self.workers: dict[int, Any] = {}  # what the driver knows of each, by number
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
        with signals_held():
            return subprocess.Popen(
                _interpreter.command(_TEMPLATE, "serve", *arguments),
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
        """Send an order about the worker with this number."""
        # `socket.send_fds` would do, but it ignores the flags that it is given.
        rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors)
        with contextlib.suppress(ConnectionError):  # reading will tell that it has died
            self.control.sendmsg([MESSAGE.pack(number, order)], [rights], _interpreter.NO_SIGPIPE)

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
