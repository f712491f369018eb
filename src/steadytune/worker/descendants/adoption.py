"""Keeps hold of all that one program starts, so that it can be ended while this process goes on.

On Linux this process adopts the program's orphans, so each of them stays a descendant, whatever
session it has moved to. Elsewhere an orphan is out of reach until the worker's process group ends.
"""

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, Self

if TYPE_CHECKING:
    import psutil

# Options of Linux's prctl.
_PR_SET_CHILD_SUBREAPER = 36
_PR_GET_CHILD_SUBREAPER = 37
_POLL_S = 0.005
_SWEEPS = 10  # one is not enough, since a process may start another while it is being ended


class Adoption:
    """A context in which one program runs. Children that this process had before are left alone.

    Most programs leave nothing behind. One system call shows that, and psutil is never imported.
    """

    _lock = threading.Lock()
    _open: ClassVar[list["Adoption"]] = []  # a trial's threads may each run a program
    _was_adopting = False  # before the first of those began

    def __init__(self) -> None:
        self._program: subprocess.Popen[bytes] | None = None
        self._earlier = set(_children())

    def __enter__(self) -> Self:
        with self._lock:
            if not self._open:
                Adoption._was_adopting = _adopt_orphans(True)
            self._open.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._open.remove(self)
            if not self._open:
                _adopt_orphans(self._was_adopting)

    def start(self, launch: Callable[[], subprocess.Popen[bytes]]) -> subprocess.Popen[bytes]:
        with self._lock:
            self._program = launch()
        return self._program

    def wait(self, timeout_s: float, pause: Callable[[float], object]) -> None:
        """Give the processes some time to end by themselves. `pause` passes that time."""
        deadline = time.monotonic() + timeout_s
        while self._remaining() and time.monotonic() < deadline:
            pause(_POLL_S)

    def end(self, pause: Callable[[float], object]) -> None:
        """End the program and all that it has started."""
        for sweep in range(_SWEEPS):
            remaining = self._remaining()
            if not remaining:
                return
            from steadytune.worker.descendants import tree

            tree.end(remaining, pause, grace_s=0 if sweep else tree.TERM_GRACE_S)
            pause(_POLL_S)

    def _remaining(self) -> list["psutil.Process"]:
        """The program and its orphans. Orphans that have exited are collected and left out."""
        with self._lock:
            programs = {each._program.pid: each for each in self._open if each._program}
            children = [child for child in _children() if child not in self._earlier]
        remaining = []
        for child in children:
            if child.pid in programs:
                if programs[child.pid] is self and self._program and self._program.poll() is None:
                    remaining.append(child)
                continue
            with contextlib.suppress(ChildProcessError):
                if os.waitpid(child.pid, os.WNOHANG) == (0, 0):
                    remaining.append(child)
        return remaining


def _children() -> list["psutil.Process"]:
    if hasattr(os, "waitid"):  # which macOS may lack
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return []
    import psutil

    children: list[psutil.Process] = psutil.Process().children()
    return children


def _adopt_orphans(should_adopt: bool) -> bool:
    """Set whether orphaned descendants become this process's children. Returns the old setting."""
    if sys.platform != "linux":
        return False
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    unused = [ctypes.c_ulong(0)] * 3
    was_adopting = ctypes.c_int()
    prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(was_adopting), *unused)
    prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(should_adopt), *unused)
    return bool(was_adopting.value)
