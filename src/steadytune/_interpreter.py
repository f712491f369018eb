"""Starting a Python process that helps the driver, and ends with it."""

import json
import os
import socket
import sys
from collections.abc import Callable

# Options of Linux's prctl.
SET_DEATH_SIGNAL = 1  # send this process a signal when its parent dies
SET_SUBREAPER = 36  # make this process the parent of its orphaned descendants

# For each send to another process. A script may let that signal end it, and the peer may have died.
NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


def command(module: str, function: str, *arguments: int | str) -> list[str]:
    """The command line of a fresh interpreter that has this one's path, and calls a function.

    The collector is off until that function turns it on, since imports make no garbage.
    """
    program = (
        "import gc; gc.disable(); import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
        f"from {module} import {function}; {function}(*map(json.loads, sys.argv[2:]))"
    )
    path = json.dumps([os.path.abspath(place) for place in sys.path])
    options = ["-" + "O" * sys.flags.optimize] if sys.flags.optimize else []
    # -P: until sys.path is set, a json.py in the launch directory must not be found.
    return [sys.executable, *options, "-P", "-c", program, path, *map(json.dumps, arguments)]


def linux_prctl() -> Callable[[int, int], object]:
    """A function that sets an option of this process. Outside Linux it does nothing."""
    if sys.platform != "linux":
        return lambda option, value: None
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    return lambda option, value: prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
