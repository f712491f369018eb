"""Finds and ends the processes that a trial has started."""

import contextlib
import time
from collections.abc import Callable, Iterable

import psutil

TERM_GRACE_S = 3.0  # how long a process has between SIGTERM and SIGKILL
_POLL_S = 0.01


def descendants() -> list[psutil.Process]:
    """All that this process has started, and that is still there."""
    found: list[psutil.Process] = psutil.Process().children(recursive=True)
    return found


def end(
    processes: Iterable[psutil.Process],
    pause: Callable[[float], object] = time.sleep,
    grace_s: float = TERM_GRACE_S,
) -> None:
    """Ask these processes and their descendants to end, and kill those that do not in time.

    It collects no exit status, since whoever started a process may be waiting for that.
    `pause` passes the time meanwhile.
    """
    doomed = _with_descendants(processes)
    _signal(doomed, psutil.Process.terminate)
    deadline = time.monotonic() + grace_s
    while any(map(_is_alive, doomed)) and time.monotonic() < deadline:
        pause(_POLL_S)
    _signal(_with_descendants(doomed), psutil.Process.kill)


def _with_descendants(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    """Those of the processes that are alive, with all that they have started. Parents are first."""
    found: dict[int, psutil.Process] = {}
    for process in processes:
        if process.pid not in found and _is_alive(process):
            found[process.pid] = process
            with contextlib.suppress(psutil.Error):
                found |= {child.pid: child for child in process.children(recursive=True)}
    return list(found.values())


def _signal(processes: list[psutil.Process], send: Callable[[psutil.Process], None]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            send(process)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
