"""Kills the processes that a trial has started, and that a signal to its process group misses.

A child in a session of its own has left the trial's process group, and torchrun starts such
children. They still inherit the environment, so a variable there marks them and finds them again.

On Ray, each actor starts a guard: a small process that runs this file as a script, waits for the
actor to die, and then kills the marked processes. So this file imports only the standard library.
"""

import contextlib
import glob
import os
import select
import signal
import sys

_MARK = "STEADYTUNE_ACTOR"  # the variable that marks what an actor starts
_SWEEPS = 10  # one is not enough, since a process may start another while it is being killed


def start_guard() -> None:
    """Start a guard for this process, and mark all that this process starts from here on.

    This needs Linux 5.3. Elsewhere it does nothing, and only Ray's own clean-up applies.
    """
    import subprocess  # here, because the guard itself has no use for it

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
        os.environ[_MARK] = token  # only now, so that the guard does not kill itself


def end_marked(variable: str, token: str) -> None:
    """Kill every process whose environment has this setting. Finds none without `/proc`."""
    mark = f"{variable}={token}".encode()
    for _ in range(_SWEEPS):
        has_found = False
        for path in glob.glob("/proc/[0-9]*/environ"):
            with contextlib.suppress(OSError), open(path, "rb") as file:
                if mark in file.read().split(b"\0"):
                    pid = int(path.split("/")[2])
                    os.kill(pid, signal.SIGKILL)
                    has_found = True
        if not has_found:
            return


def _guard(actor: int, token: str) -> None:
    """Wait for the process behind the pidfd `actor` to exit, then kill what it has marked."""
    # Ray kills an actor's own children as it exits, so a grandchild does the waiting.
    if os.fork():
        return
    poller = select.poll()
    poller.register(actor, select.POLLIN)
    poller.poll()
    end_marked(_MARK, token)


if __name__ == "__main__":
    _guard(int(sys.argv[1]), sys.argv[2])
