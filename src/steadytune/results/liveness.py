"""Whether a run's driver lives.

The lock is never tried: a probe that held it for an instant could get a starting driver refused.
The evidence is the process that the last `Opened` names, and the age of the journal's last entry.
"""

import enum
import os
import socket
import time
from pathlib import Path

from steadytune.experiment.records import Process
from steadytune.experiment.state import RunState

SILENCE_S = 180.0  # three of the driver's heartbeats
_CLOCK_SLACK_S = 2.0


class Phase(enum.StrEnum):
    FINISHED = "finished"
    STOPPED = "stopped"  # in order, with something left to run
    RUNNING = "running"
    MAY_BE_RUNNING = "may be running"
    MAY_BE_DEAD = "may be dead"
    DEAD = "dead"

    @property
    def is_over(self) -> bool:
        """Whether the driver is known to write no more."""
        return self in (Phase.FINISHED, Phase.STOPPED, Phase.DEAD)


def phase_of(state: RunState, opened_at: float) -> Phase:
    if state.closed:
        return Phase.FINISHED if state.closed.complete else Phase.STOPPED
    lives = process_lives(state.opened.driver, opened_at)
    if lives is False:
        return Phase.DEAD
    # Even if its process lives: that may be suspended, or a notebook whose `fit` has failed.
    if time.time() - state.time > SILENCE_S:
        return Phase.MAY_BE_DEAD
    return Phase.RUNNING if lives else Phase.MAY_BE_RUNNING


def process_lives(process: Process, seen_at: float) -> bool | None:
    """Whether the process that had this pid at `seen_at` still runs. None if that is unknown."""
    if process.host != socket.gethostname() or os.name != "posix" or process.pid <= 0:
        return None
    try:
        os.kill(process.pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass  # it is another user's
    try:
        # The fields after the program's name, which may hold anything.
        fields = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b")")[2].split()
        uptime = float(Path("/proc/uptime").read_text().split()[0])
    except OSError:
        return None
    started_at = time.time() - uptime + int(fields[19]) / os.sysconf("SC_CLK_TCK")
    return fields[0] not in (b"Z", b"X") and started_at <= seen_at + _CLOCK_SLACK_S
