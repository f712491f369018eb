"""Ends what a trial's actor has started, however the actor dies.

Ray signals a dead worker's process group, which a child in a session of its own has left: torchrun
starts such children. So they inherit a mark in their environment, and a small process, which is
this file run as a script, outlives the actor to end those that carry it.
"""

import contextlib
import os
import select
import signal
import sys

_MARK = "STEADYTUNE_ACTOR"
_SWEEPS = 10  # a process may start another while it is being ended


def start_guard() -> None:
    """Needs Linux 5.3. Elsewhere it does nothing, and Ray's own care has to do."""
    import subprocess

    token = os.urandom(16).hex()
    with contextlib.suppress(AttributeError, OSError):
        actor = os.pidfd_open(os.getpid())
        try:
            subprocess.run(
                [sys.executable, "-I", "-S", __file__, str(actor), token],
                pass_fds=[actor],
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        finally:
            os.close(actor)
        os.environ[_MARK] = token


def _end_marked(mark: bytes) -> bool:
    has_found = False
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{name}/environ", "rb") as file:
            if mark in file.read().split(b"\0"):
                os.kill(int(name), signal.SIGKILL)
                has_found = True
    return has_found


def _guard(actor: int, token: str) -> None:
    if os.fork():  # Ray kills a worker's own children as it exits
        return
    poller = select.poll()
    poller.register(actor, select.POLLIN)
    poller.poll()
    for _ in range(_SWEEPS):
        if not _end_marked(f"{_MARK}={token}".encode()):
            break


if __name__ == "__main__":
    _guard(int(sys.argv[1]), sys.argv[2])
