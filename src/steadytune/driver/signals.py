"""Ctrl-C and the signals of batch systems stop a run in order. A second Ctrl-C ends it at once."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator

from steadytune.controller.events import Interrupt
from steadytune.worker.faults.interruptions import STOP_SIGNALS

# A launcher such as `uv run` passes on the Ctrl-C that this process has also got directly. So one
# that comes this soon after the first signal is not taken for a second Ctrl-C.
_ECHO_S = 0.1


def _should_handle(number: int) -> bool:
    """SIGHUP and SIGUSR2 are left to a script that handles them, or ignores them as under nohup."""
    is_optional = number in (signal.SIGHUP, signal.SIGUSR2)
    return not is_optional or signal.getsignal(number) == signal.SIG_DFL


class Signals:
    """Turns the first stop signal into an `Interrupt`, and passes that to `interrupt`."""

    def __init__(self, interrupt: Callable[[Interrupt], None]) -> None:
        self._interrupt = interrupt
        self._first_at = 0.0
        self.received: Interrupt | None = None

    @contextlib.contextmanager
    def handled(self) -> Iterator[None]:
        """Install the handlers for the block. Python allows that only on the main thread."""
        previous = {}
        if threading.current_thread() is threading.main_thread():
            for number in filter(_should_handle, STOP_SIGNALS):
                previous[number] = signal.signal(number, self._handle)
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, frame: object) -> None:
        if self.received is None:
            self.received = _interrupt_for(signal.Signals(number))
            self._first_at = time.monotonic()
            self._interrupt(self.received)
        elif number == signal.SIGINT and time.monotonic() - self._first_at > _ECHO_S:
            raise KeyboardInterrupt


def _interrupt_for(received: signal.Signals) -> Interrupt:
    """The event for a signal, with what `fit` raises afterwards. After SIGUSR1 it returns."""
    if received is signal.SIGINT:
        return Interrupt("interrupted: Ctrl-C", KeyboardInterrupt(), by_signal=True)
    error = None if received is signal.SIGUSR1 else SystemExit(128 + received)
    return Interrupt(f"interrupted: {received.name}", error, by_signal=True)
