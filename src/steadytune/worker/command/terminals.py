"""Carries a program's output to the trial's log, and reads results from it on the way.

The program writes to a pseudo-terminal, since most programs hold their output back in a pipe.
"""

import contextlib
import os
import select
import termios
import time
import tty
from collections.abc import Callable
from dataclasses import dataclass

from steadytune.worker.command.patterns import Patterns, Results, Screen

# A terminal must not make the program animate its output, or wait for a key.
VARIABLES = {"TERM": "dumb", "PAGER": "cat"}
_SIZE = 50, 200  # in rows and columns, since progress bars cut off what does not fit
_STDOUT = 1
_STDERR = 2
_MAX_LAST_READS = 256  # enough to empty a terminal, and an end if something still writes to it


@dataclass
class _Terminal:
    ours: int
    theirs: int
    log: int  # the descriptor that its output is passed on to
    screen: Screen


class Terminals:
    """One terminal for each of the trial's log files. With a single file, lines keep their order.

    The descriptors are closed by `cleanup`.
    """

    def __init__(
        self,
        patterns: Patterns,
        report: Callable[[dict[str, object]], None],
        cleanup: contextlib.ExitStack,
    ) -> None:
        self.results = Results(patterns, report)
        self.is_reading = True  # whether output is still searched, and not only logged
        self._terminals: dict[int, _Terminal] = {}  # by `ours`
        logs = [_STDOUT] if os.path.sameopenfile(_STDOUT, _STDERR) else [_STDOUT, _STDERR]
        for log in logs:
            ours, theirs = os.openpty()
            cleanup.callback(os.close, ours)
            cleanup.callback(os.close, theirs)
            tty.setraw(theirs)  # so that the log gets the bytes as they were written
            termios.tcsetwinsize(theirs, _SIZE)
            self._terminals[ours] = _Terminal(ours, theirs, log, Screen(patterns, self.results.add))
        ends = [terminal.theirs for terminal in self._terminals.values()]
        self.stdout = ends[0]
        self.stderr = ends[-1]

    def carry(self, wait_s: float, wake: int | None = None) -> bool:
        """Wait for output or for `wake`, and pass the output on. Returns whether any came."""
        poller = select.poll()
        for descriptor in self._terminals if wake is None else (*self._terminals, wake):
            poller.register(descriptor, select.POLLIN)
        ready = [descriptor for descriptor, _ in poller.poll(wait_s * 1000) if descriptor != wake]
        for descriptor in ready:
            terminal = self._terminals[descriptor]
            data = os.read(descriptor, 2**16)
            with open(terminal.log, "wb", closefd=False) as log:
                log.write(data)
            if self.is_reading:
                terminal.screen.feed(data)
        if self.is_reading:
            self.results.tick(time.monotonic())
        return bool(ready)

    def finish(self) -> None:
        """Pass on what is left, and report the last result."""
        for _ in range(_MAX_LAST_READS):
            if not self.carry(0):
                break
        if self.is_reading:
            for terminal in self._terminals.values():
                terminal.screen.close()
            self.results.flush()
