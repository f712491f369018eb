"""Refuses Lightning's `strategy="ddp"` in a trial's own process.

That strategy starts its other ranks by running the main script again. In a worker, that would be
the script which tunes. No callback is called before the launch, so it is caught as it starts.
"""

import functools
import subprocess
from typing import Any

from steadytune.errors import TuneError

# What Lightning passes to Python, given the name that a worker's `__main__` has.
_MAIN_AGAIN = ["-m", "__main__"]
_MESSAGE = (
    'Lightning\'s strategy="ddp", its default on several devices, runs the main script again for '
    'each rank, and here that is the script which tunes. Pass strategy="ddp_spawn" or "ddp_fork" '
    "to the Trainer, or put the training in a script of its own and tune steadytune.Command."
)


@functools.cache
def refuse_relaunch() -> None:
    """From now on, this process fails at once if it tries to start its main script again."""
    initialize = subprocess.Popen.__init__

    @functools.wraps(initialize)
    def check_and_initialize(process: Any, args: Any, *rest: Any, **options: Any) -> None:
        if isinstance(args, list) and args[1:3] == _MAIN_AGAIN:
            raise TuneError(_MESSAGE)
        initialize(process, args, *rest, **options)

    subprocess.Popen.__init__ = check_and_initialize  # type: ignore[method-assign, assignment]
