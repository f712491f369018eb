"""Tells whether a signal from outside has reached a local worker, whoever handles it.

A trial that handles SIGTERM may then exit with status 0, or return as if it had finished. Python
has no way to observe a signal beside its handler, since asyncio claims the wakeup descriptor. So
`Watch` stands between `signal.signal` and the system, and sees each signal before its handler does.
"""

import _signal  # type: ignore[import-not-found]
import _thread
import contextlib
import functools
import os
import select
import signal
import struct
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

_STOP_SIGNAL_NAMES = "SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"
STOP_SIGNALS = tuple(signal.Signals[name] for name in _STOP_SIGNAL_NAMES if hasattr(signal, name))

# What a worker writes to the alarm socket: its pid, the signal or 0 to take it back, and whether
# the trial may act on it. The channel would not do: a signal can come in the middle of a message.
NOTE = struct.Struct("!qB?")

SIGNAL_LAG_S = 2.0  # how long a batch system may take from one process of a job to the next
# After a signal, a trial that is ending may report the step under way, and then a last checkpoint.
_PARTING_REPORTS = 2

_real_signal = _signal.signal
_real_getsignal = _signal.getsignal


def handle_stop_signals(handler: Callable[[int, FrameType | None], None]) -> None:
    """Give `handler` the stop signals, and let through those that were held back."""
    for number in STOP_SIGNALS:
        is_optional = number in (signal.SIGHUP, signal.SIGUSR2)
        if not (is_optional and signal.getsignal(number) == signal.SIG_IGN):  # as under nohup
            signal.signal(number, handler)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


class Watch:
    """The signals of one process. It sees none until it is installed.

    As a context manager it surrounds each report, and puts the trial's handlers off until that is
    done: a handler may report too, or exit.
    """

    def __init__(self) -> None:
        self.received: signal.Signals | None = None  # the latest signal that may end the attempt
        # Whether the trial may end early because of that signal: its own handler got it, or it has
        # child processes, which may have got it too.
        self.is_heeded = False
        self._alarm: int | None = None  # the descriptor of the alarm socket
        self._handlers: dict[int, Any] = {}  # by signal: the handler that `_receive` stands in for
        self._sent_to_self: set[int] = set()  # signals that the trial has sent and not yet got
        self._watches_senders = False
        self._main_thread: int | None = None
        self._report_depth = 0  # how many reports the main thread is inside
        self._deferred_handlers: list[Callable[[], None]] = []  # to run once it has left them
        self._reports_since_signal = 0

    def install(self, alarm: int) -> None:
        """Start to watch. The driver writes to `alarm` when it gets a signal itself."""
        self._alarm = alarm
        self._main_thread = threading.get_ident()
        _signal.signal = self._set_handler
        _signal.getsignal = self._get_handler
        os.register_at_fork(after_in_child=self._uninstall)
        handle_stop_signals(_leave_to_driver)

    def forget(self) -> None:
        """Take the signal back: it is not why the attempt will end."""
        if self.received:
            self._record(None, is_heeded=False)

    def driver_is_signalled(self, wait_s: float = 0.0) -> bool:
        """Whether the driver has got a signal, or gets one within `wait_s`."""
        if self._alarm is None:
            return False
        poller = select.poll()
        poller.register(self._alarm, select.POLLIN)
        return bool(poller.poll(wait_s * 1000))

    def __enter__(self) -> None:
        if threading.get_ident() == self._main_thread:
            self._report_depth += 1

    def __exit__(self, *exception: object) -> None:
        if self.received:
            self._count_report()
        if threading.get_ident() == self._main_thread:
            self._report_depth -= 1
            while self._deferred_handlers and not self._report_depth:
                handle = self._deferred_handlers.pop(0)
                handle()

    def _count_report(self) -> None:
        """Forget a signal once the trial has clearly gone on after it.

        Some signals have other uses than to stop a trial, such as to ask for a checkpoint.
        """
        self._reports_since_signal += 1
        has_other_uses = self.received not in (signal.SIGINT, signal.SIGTERM)
        has_gone_on = self._reports_since_signal > _PARTING_REPORTS
        if has_other_uses and has_gone_on and not self.driver_is_signalled():
            self.forget()

    def _set_handler(self, number: int, handler: Any) -> Any:
        """Replaces `signal.signal`: keeps the handler, and gives the system `_receive`."""
        if number not in STOP_SIGNALS:
            return _real_signal(number, handler)
        previous = self._get_handler(number)
        _real_signal(number, self._receive if callable(handler) else handler)
        if callable(handler):
            self._handlers[number] = handler
            if handler is not _leave_to_driver:
                self._watch_senders()
        return previous

    def _get_handler(self, number: int) -> Any:
        """Replaces `signal.getsignal`, so that the trial gets back the handler that it set."""
        handler = _real_getsignal(number)
        return self._handlers[number] if handler == self._receive else handler

    def _uninstall(self) -> None:
        """A process that the trial forks gets signals as if nothing had watched them."""
        for number in STOP_SIGNALS:
            if _real_getsignal(number) == self._receive:
                handler = self._handlers[number]
                _real_signal(number, _signal.SIG_DFL if handler is _leave_to_driver else handler)
        _signal.signal = _real_signal
        _signal.getsignal = _real_getsignal
        self._alarm = None
        self._deferred_handlers.clear()

    def _watch_senders(self) -> None:
        """Python does not say who sent a signal, so note those that the trial sends to itself."""
        if self._watches_senders:
            return
        self._watches_senders = True

        def noting(send: Any, is_to_self: Callable[..., bool]) -> Any:
            @functools.wraps(send)
            def send_and_note(*arguments: int) -> None:
                number = arguments[-1] if arguments else signal.SIGINT  # as in `interrupt_main()`
                is_watched = number in STOP_SIGNALS and _real_getsignal(number) == self._receive
                if is_watched and is_to_self(*arguments):
                    self._sent_to_self.add(number)
                send(*arguments)

            return send_and_note

        os.kill = noting(os.kill, lambda pid, _: pid in (0, os.getpid(), -os.getpgrp()))
        os.killpg = noting(os.killpg, lambda group, _: group in (0, os.getpgrp()))
        signal.raise_signal = noting(signal.raise_signal, lambda _: True)
        signal.pthread_kill = noting(signal.pthread_kill, lambda *_: True)
        _thread.interrupt_main = noting(_thread.interrupt_main, lambda *_: True)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        """Record a stop signal, and run its handler now or after the report under way."""
        handler = self._handlers[number]
        is_own = number in self._sent_to_self and not self.driver_is_signalled()
        self._sent_to_self.discard(number)
        if handler is _leave_to_driver:
            # The trial knows nothing of it, unless the signal ends a process that it waits for.
            self._record(signal.Signals(number), is_heeded=self.is_heeded or _has_children())
            handler(number, frame)
            return
        if is_own:
            handle = functools.partial(self._handle_own, handler, number, frame)
        else:
            self._record(signal.Signals(number), is_heeded=True)
            handle = functools.partial(handler, number, frame)
        if self._report_depth:
            self._deferred_handlers.append(handle)
        else:
            handle()

    def _handle_own(self, handler: Any, number: int, frame: FrameType | None) -> None:
        """Run the handler for a signal that the trial has sent to itself.

        That is no interruption, unless it is a SIGTERM whose handler exits. A thread that watches
        for a cloud's notice of preemption passes the notice on in this way.
        """
        if number != signal.SIGTERM or self.received:
            handler(number, frame)
            return
        self._record(signal.SIGTERM, is_heeded=True)
        try:
            handler(number, frame)
        except Exception:
            self.forget()
            raise
        self.forget()

    def _record(self, number: signal.Signals | None, is_heeded: bool) -> None:
        """Set the current signal, or clear it with None, and tell the driver."""
        self.received = number
        self.is_heeded = is_heeded
        self._reports_since_signal = 0
        if self._alarm is not None:
            with contextlib.suppress(OSError):
                os.write(self._alarm, NOTE.pack(os.getpid(), number or 0, is_heeded))


def _leave_to_driver(number: int, frame: FrameType | None) -> None:
    """The handler that a worker has until its trial sets another.

    Batch systems signal every process of a job, and the driver then stops the trial in order.
    A signal that was meant for this process alone has its usual effect.
    """
    if not watch.driver_is_signalled(wait_s=SIGNAL_LAG_S):
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)


def _has_children() -> bool:
    with contextlib.suppress(ChildProcessError, AttributeError):  # macOS may lack waitid
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    return False


watch = Watch()
