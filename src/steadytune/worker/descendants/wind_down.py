"""Ends a trial's processes after one of them has been told to stop.

`report` unwinds only the process that called it. The others may never notice: a shell script goes
on to its next line, a rank waits for its peer, and a `multiprocessing.Pool` for a lost task.
"""

import contextlib
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import ClassVar

from steadytune.worker.session import Session, flush_output

UNWIND_S = 10.0  # how long the process that reported has for its `finally` blocks
FOLLOW_S = 1.0  # how long the others then have to end by themselves


class WindDown:
    """The end of one attempt's processes. It does nothing more once the trainable has returned."""

    _by_session: ClassVar["weakref.WeakKeyDictionary[Session, WindDown]"] = (
        weakref.WeakKeyDictionary()
    )
    _lock = threading.Lock()

    def __init__(self, session: Session) -> None:
        from steadytune.worker.descendants import tree  # here, since most trials never need it

        self._has_trainable_ended = session.has_trainable_ended
        self._trial_thread = session.thread_id
        # Only those that exist now. The trainable may start more to clean up with.
        self._processes = tree.descendants()
        self._has_reporter_exited = threading.Event()
        self._is_ignored = threading.Event()

    @classmethod
    def after_stop(cls, session: Session, start_thread: Callable[..., None]) -> "WindDown":
        """Begin with a session's first stop. A second one shows that the first was ignored."""
        with cls._lock:
            wind_down = cls._by_session.get(session)
            if wind_down:
                wind_down._has_reporter_exited.set()
                wind_down._is_ignored.set()
                return wind_down
            wind_down = cls._by_session[session] = cls(session)
        with contextlib.suppress(RuntimeError):  # with no thread, the driver's deadline ends them
            start_thread(wind_down._run)
        return wind_down

    def reporter_has_exited(self) -> None:
        self._has_reporter_exited.set()

    def _run(self) -> None:
        from steadytune.worker.descendants import tree

        self._has_reporter_exited.wait(UNWIND_S)
        self._is_ignored.wait(FOLLOW_S)
        if self._has_trainable_ended.is_set():
            return
        tree.end(self._processes)
        if not self._has_trainable_ended.wait(FOLLOW_S) and self._is_trial_only_waiting():
            print(
                "This trial was stopped, but waits for a process that has ended.", file=sys.stderr
            )
            flush_output()
            os._exit(0)

    def _is_trial_only_waiting(self) -> bool:
        """Whether the trainable is blocked in `multiprocessing`, as on a pool's result."""
        frame = sys._current_frames().get(self._trial_thread)
        while frame and frame.f_globals.get("__name__") in ("threading", "selectors"):
            frame = frame.f_back
        return bool(frame and frame.f_globals.get("__name__", "").startswith("multiprocessing."))
