"""Runs a program to its end, and leaves none of its processes behind.

The program stays in the worker's process group, so whatever kills the worker reaches it too.
"""

import contextlib
import errno
import os
import select
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from steadytune.errors import TuneError
from steadytune.worker import calls
from steadytune.worker import session as sessions
from steadytune.worker.command.patterns import Patterns
from steadytune.worker.command.terminals import Terminals
from steadytune.worker.descendants import wind_down
from steadytune.worker.descendants.adoption import Adoption
from steadytune.worker.faults.interruptions import watch

_TICK_S = 0.1
_LINGER_S = 0.5  # how long the processes that outlive the program have to finish, as `tee` must
_MAX_SHOWN = 600  # characters of a command line, so that a failure's summary has room for more
_CANNOT_START = errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ENOEXEC, errno.E2BIG


class CommandFailed(subprocess.CalledProcessError):
    """A program ended badly. As a `CalledProcessError` it gets the trial's last output added."""

    def __init__(self, returncode: int, cmd: str) -> None:
        super().__init__(returncode, cmd)
        self.args = ()  # `failures` would search them for paths, as if it ran in the trial's folder

    def __str__(self) -> str:
        if self.returncode >= 0:
            return f"`{self.cmd}` exited with status {self.returncode}."
        names = {int(number): number.name for number in signal.Signals}
        name = names.get(-self.returncode, f"signal {-self.returncode}")
        return f"`{self.cmd}` was killed by {name}."

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.returncode, self.cmd)


class CommandNotStarted(TuneError):
    """A program or its folder is missing, or cannot be used."""

    def __init__(self, message: str) -> None:
        self.args = ()  # as in `CommandFailed`
        self._message = message

    def __str__(self) -> str:
        return self._message

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._message,)


@dataclass(frozen=True)
class Program:
    """One start of a command, with its macros expanded."""

    arguments: list[str] = field(repr=False)
    shown: list[str]  # the same, without the values of environment variables
    environment: Mapping[str, str] = field(repr=False)
    folder: str
    patterns: Patterns

    def run(self) -> None:
        """Raises `CommandFailed`, or `Stopped` if a result that a pattern found ends the trial."""
        with contextlib.ExitStack() as cleanup:
            terminals = Terminals(self.patterns, calls.report, cleanup) if self.patterns else None
            adoption = cleanup.enter_context(Adoption())
            process = adoption.start(lambda: self._start(terminals))
            pause: Callable[[float], object] = terminals.carry if terminals else time.sleep
            try:
                _wait(process, terminals, cleanup)
                adoption.wait(_LINGER_S, pause)
            except BaseException:
                if terminals:
                    terminals.is_reading = False
                raise
            finally:
                adoption.end(pause)
                if terminals:
                    terminals.finish()
        # A program that handles a signal to the whole job may exit with 0, and is not done.
        if process.returncode or (watch.received and not watch.is_heeded):
            raise CommandFailed(process.returncode, self._command_line())
        if terminals and not terminals.results.has_reported:
            names = ", ".join(map(repr, self.patterns))
            print(f"No line of the output matched the pattern for {names}.", file=sys.stderr)

    def _start(self, terminals: Terminals | None) -> subprocess.Popen[bytes]:
        if not os.path.isdir(self.folder):
            raise CommandNotStarted(f"The command's cwd, {self.folder}, is not a folder.")
        if not self.arguments:
            raise CommandNotStarted(
                "The command is empty for this config. Begin it with a program."
            )
        self._refuse_zero_bytes()
        sessions.flush_output()
        try:
            return subprocess.Popen(
                self.arguments,
                env=self.environment,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=terminals.stdout if terminals else None,
                stderr=terminals.stderr if terminals else None,
            )
        except OSError as error:
            if error.errno not in _CANNOT_START:
                raise
            raise CommandNotStarted(
                f"Cannot start `{self._command_line()}`: {self._cause(error)}"
            ) from None

    def _refuse_zero_bytes(self) -> None:
        """`Command` has refused those in its own text, so any that is left came from the config."""
        places = [f"the argument {text!r:.80}" for text in self.shown if "\0" in text]
        places += [f"env[{name!r}]" for name, text in self.environment.items() if "\0" in text]
        if places:
            raise CommandNotStarted(
                f"The config puts a zero byte into {places[0]}, which no program can be given. "
                "Pass the config as ${args_json_file}."
            )

    def _cause(self, error: OSError) -> str:
        name = self.shown[0]
        if error.errno == errno.E2BIG:
            return "its arguments are too long. Pass the config as ${args_json_file}."
        if os.path.isfile(os.path.join(self.folder, self.arguments[0])):
            launcher = "${interpreter}" if name.endswith(".py") else "sh"
            return (
                f"{name} cannot be run by itself. Put {launcher} before it, or make it "
                "executable, with a #! line, and give its path."
            )
        if error.errno == errno.EACCES:
            return f"{name} is not a program that this user may run."
        place = f"in {self.folder}" if os.sep in self.arguments[0] else "on PATH"
        return f"there is no {name!r} {place}."

    def _command_line(self) -> str:
        line = shlex.join(self.shown)
        return line if len(line) <= _MAX_SHOWN else f"{line[:_MAX_SHOWN]} [...]"


def _wait(
    process: subprocess.Popen[bytes], terminals: Terminals | None, cleanup: contextlib.ExitStack
) -> None:
    """Return when the process has exited, or has ignored a stop for too long.

    In a worker, `wind_down` ends it before that. Under `rerun` nothing else would.
    """
    session = sessions.current
    exited, exiting = os.pipe()
    cleanup.callback(os.close, exited)

    def wait_and_wake() -> None:
        process.wait()
        os.close(exiting)

    waiter = threading.Thread(target=wait_and_wake, name="command", daemon=True)
    waiter.start()
    cleanup.callback(waiter.join, _LINGER_S)  # a worker with a thread left over is not reused
    poller = select.poll()
    poller.register(exited, select.POLLIN)
    deadline = None
    while process.returncode is None:
        if terminals:
            terminals.carry(_TICK_S, wake=exited)
        else:
            poller.poll(_TICK_S * 1000)
        if session and session.has_stopped_descendant:
            deadline = deadline or time.monotonic() + wind_down.UNWIND_S + wind_down.FOLLOW_S
            if time.monotonic() > deadline:
                return
