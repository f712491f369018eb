"""Ends the processes that a trial has started, and that a signal to its process group misses.

A child in a session of its own has left that group: torchrun starts such children. So they inherit
a mark in their environment, by which they are found. On Ray, a small process, which is this file
run as a script, outlives each actor to do that, however the actor dies.
"""

import contextlib
import glob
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


def end_marked(variable: str, token: str) -> None:
    """Kill every process whose environment has this setting. Finds none without `/proc`."""
    mark = f"{variable}={token}".encode()
    for _ in range(_SWEEPS):
        has_found = False
        for path in glob.glob("/proc/[0-9]*/environ"):
            with contextlib.suppress(OSError), open(path, "rb") as file:
                if mark in file.read().split(b"\0"):
                    os.kill(int(path.split("/")[2]), signal.SIGKILL)
                    has_found = True
        if not has_found:
            return


def _guard(actor: int, token: str) -> None:
    if os.fork():  # Ray kills a worker's own children as it exits
        return
    poller = select.poll()
    poller.register(actor, select.POLLIN)
    poller.poll()
    end_marked(_MARK, token)


if __name__ == "__main__":
    _guard(int(sys.argv[1]), sys.argv[2])
