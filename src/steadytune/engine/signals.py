"""Ctrl-C, SIGTERM and SIGUSR1 stop a run in order. A second Ctrl-C ends it at once."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator

from steadytune.engine.events import Interrupt

_ECHO_S = 0.1  # a launcher such as `uv run` passes on the Ctrl-C that we got as well


class Signals:
    def __init__(self, interrupt: Callable[[Interrupt], None]) -> None:
        self._interrupt = interrupt
        self._first_at = 0.0
        self.received: Interrupt | None = None

    @contextlib.contextmanager
    def handled(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1) if is_main else ()
        before = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, frame: object) -> None:
        if self.received is None:
            errors = {signal.SIGINT: KeyboardInterrupt(), signal.SIGTERM: SystemExit(128 + number)}
            known = signal.Signals(number)
            name = "Ctrl-C" if known is signal.SIGINT else known.name
            self.received = Interrupt(f"interrupted: {name}", errors.get(known), by_signal=True)
            self._first_at = time.monotonic()
            self._interrupt(self.received)
        elif number == signal.SIGINT and time.monotonic() - self._first_at > _ECHO_S:
            raise KeyboardInterrupt
