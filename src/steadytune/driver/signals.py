"""Ctrl-C and the signals of batch systems stop a run in order. A second Ctrl-C ends it at once."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator

from steadytune.controller.events import Interrupt
from steadytune.worker.faults.interruptions import STOP_SIGNALS

_ECHO_S = 0.1  # a launcher such as `uv run` passes on the Ctrl-C that we got as well


def _is_ours(number: int) -> bool:
    """SIGHUP and SIGUSR2 are left to a script that handles them, or ignores them as under nohup."""
    is_optional = number in (signal.SIGHUP, signal.SIGUSR2)
    return not is_optional or signal.getsignal(number) == signal.SIG_DFL


class Signals:
    def __init__(self, interrupt: Callable[[Interrupt], None]) -> None:
        self._interrupt = interrupt
        self._first_at = 0.0
        self.received: Interrupt | None = None

    @contextlib.contextmanager
    def handled(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        numbers = filter(_is_ours, STOP_SIGNALS) if is_main else ()
        before = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, frame: object) -> None:
        if self.received is None:
            errors = {signal.SIGINT: KeyboardInterrupt(), signal.SIGUSR1: None}
            known = signal.Signals(number)
            name = "Ctrl-C" if known is signal.SIGINT else known.name
            error = errors.get(known, SystemExit(128 + number))
            self.received = Interrupt(f"interrupted: {name}", error, by_signal=True)
            self._first_at = time.monotonic()
            self._interrupt(self.received)
        elif number == signal.SIGINT and time.monotonic() - self._first_at > _ECHO_S:
            raise KeyboardInterrupt
