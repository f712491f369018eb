"""A run as a reader sees it at this moment, and whether its driver is still alive.

A driver that was killed leaves a journal in which trials still run. So a reader judges the driver
by the process that the last `Opened` names, and by the age of the journal's last entry. It never
tries the run's lock: holding that for an instant could get a starting driver refused.
"""

import enum
import os
import socket
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from steadytune.experiment import records as r
from steadytune.experiment.fold import Observer, fold
from steadytune.experiment.history import Histories
from steadytune.experiment.records import Status
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.results.result import RunView
from steadytune.storage.job_list import JobList, read_job_list
from steadytune.storage.journal.follower import DivergedError
from steadytune.storage.run import Run

# The status that readers give a trial that was running when its driver was lost.
INTERRUPTED = "INTERRUPTED"

SILENCE_S = 180.0  # three of the driver's heartbeats
_CLOCK_SLACK_S = 2.0  # how far off the computed start time of a process may be

# Positions in /proc/PID/stat, counted from the field after the program's name.
_STAT_STATE = 0
_STAT_START_TICKS = 19


class Phase(enum.StrEnum):
    """What a reader can tell about a run and its driver."""

    FINISHED = "finished"
    STOPPED = "stopped"  # The driver closed the run with something left to do.
    RUNNING = "running"
    MAY_BE_RUNNING = "may be running"  # It wrote lately, but its process cannot be checked.
    MAY_BE_DEAD = "may be dead"  # It has written nothing for `SILENCE_S`.
    DEAD = "dead"  # Its process is gone, and it did not close the run.

    @property
    def is_over(self) -> bool:
        """Whether the driver is known to write no more."""
        return self in (Phase.FINISHED, Phase.STOPPED, Phase.DEAD)


class LiveRun:
    """The `state` and `phase` of a run, as they were at the last call of `refresh`.

    It takes no lock, and reads only what is new. Each of `observers` sees each record once, from
    the first on, which the constructor reads. Only one thread at a time may use it.

    If what was read is no longer the journal's, it starts over: `state` is a new object,
    `restarts` goes up, and observers see every record again, after a call of their `reset()` if
    they have one. While the experiment is deleted, `state` has no entries.
    """

    def __init__(self, run: Run, observers: Sequence[Observer] = ()) -> None:
        self.run = run
        self.restarts = 0
        self.job_list = JobList()  # empty unless a live driver has SLURM jobs
        self._observers = tuple(observers)
        self._begin()
        self.refresh()

    def _begin(self) -> None:
        self.state = RunState()
        self.started_at = 0.0  # when the first driver opened the run
        self._opened_at = 0.0  # when the latest driver did
        self.places: dict[str, r.Started] = {}  # by trial: its last start in a SLURM job
        self._follower = self.run.follower()
        self._histories: Histories | None = None  # kept only once they have been asked for
        self._is_half_folded = False

    def _start_over(self) -> None:
        self.restarts += 1
        self._begin()
        for observer in self._observers:
            if reset := getattr(observer, "reset", None):
                reset()

    def observe(self, record: r.Record, state: RunState) -> None:
        """Note when drivers opened the run, and where trials ran. `fold` calls this."""
        if type(record) is r.Started and record.job:
            self.places[record.trial] = record
        elif type(record) is r.Started:
            self.places.pop(record.trial, None)
        elif type(record) is r.Opened:
            self._opened_at = state.time
            self.started_at = self.started_at or state.time

    def refresh(self) -> None:
        """Fold the journal's new entries into `state`, and judge the driver again.

        After an error, such as a bucket's outage, it may be called again.
        """
        self._read_journal()
        self.phase = phase_of(self.state, self._opened_at)
        if self.phase is Phase.DEAD:
            # The driver may have closed the run and exited just after the journal was read.
            self._read_journal()
            self.phase = phase_of(self.state, self._opened_at)
        self.job_list = JobList() if self.phase.is_over else read_job_list(self.run)

    def _read_journal(self) -> None:
        if self._is_half_folded:
            self._start_over()
        try:
            self._fold_new_entries()
        except DivergedError:
            self._start_over()
            self._fold_new_entries()

    def _fold_new_entries(self) -> None:
        observers: list[Observer] = [self, *self._observers]
        if self._histories:
            observers.append(self._histories)
        for entries in self._follower.poll():
            # An error in the fold, such as an observer's, leaves the state behind the follower.
            self._is_half_folded = True
            fold(entries, observers, self.state)
            self._is_half_folded = False

    def view(self) -> RunView:
        """The run for ranking its trials, until the next `refresh`."""
        return _LiveView(self)

    def histories(self) -> dict[str, list[Step]]:
        """All trials' results. The first call reads them, and `refresh` then keeps them current."""
        if self._histories is None:
            histories = Histories()
            self.run.read([histories], entries=self.state.entries)
            self._histories = histories
        return self._histories.steps

    def standing(self, trial: TrialState) -> tuple[str, str]:
        """A trial's status and the reason for it, allowing for a driver that has been lost."""
        if trial.status is Status.RUNNING and self.phase in (Phase.DEAD, Phase.MAY_BE_DEAD):
            if trial.decision:
                return INTERRUPTED, f"it was about to end: {trial.decision.reason}"
            if self.phase is Phase.DEAD:
                return INTERRUPTED, "its driver died"
            return INTERRUPTED, "its driver may be dead"
        reason = trial.decision.reason if trial.decision else trial.reason
        if trial.is_runnable and (wait := self._wait_for_jobs()):
            reason = f"{wait}; {reason}" if trial.attempts else wait
        return trial.status.value, reason

    def _wait_for_jobs(self) -> str:
        """What a trial that could run is waiting for, if the run is on SLURM."""
        jobs = self.job_list.jobs
        if coming := [job for job in jobs if job.state in ("starting", "queued")]:
            job = min(coming, key=lambda job: job.state == "queued")
            return f"waits for job {job.id}: {job.reason or job.state}"
        if self.job_list.trouble:
            return f"waits for SLURM, which says: {self.job_list.trouble}"
        return "waits for a job to be free" if jobs else ""

    def identity(self, trial: TrialState) -> dict[str, Any]:
        """The fields that describe a trial in the JSON of `status`, `best` and `show`."""
        status, reason = self.standing(trial)
        started = self.places.get(trial.id)
        place = {"job_id": started.job, "node": started.node} if started else {}
        return {
            "index": trial.index,
            "trial_id": trial.id,
            "name": trial.created.name,
            "path": self.run.store.locate(trial.created.folder),
            "status": status,
            "reason": reason,
            "attempts": trial.attempts,
            "failures": trial.failures,
            "iteration": trial.last.iteration if trial.last else 0,
            **place,
        }


class _LiveView(RunView):
    """A view that takes its histories from the live run, so that no look reads them all again."""

    def __init__(self, live_run: LiveRun) -> None:
        super().__init__(live_run.run, live_run.state)
        self._live_run = live_run

    def _all_histories(self) -> dict[str, list[Step]]:
        return self._live_run.histories()


def phase_of(state: RunState, opened_at: float) -> Phase:
    """Judge a run whose latest driver opened it at the time `opened_at`."""
    if state.closed:
        return Phase.FINISHED if state.closed.complete else Phase.STOPPED
    lives = process_lives(state.opened.driver, opened_at)
    if lives is False:
        return Phase.DEAD
    # Silence counts even if the process lives. It may be suspended, or be a notebook's kernel
    # whose `fit` has failed.
    if time.time() - state.time > SILENCE_S:
        return Phase.MAY_BE_DEAD
    return Phase.RUNNING if lives else Phase.MAY_BE_RUNNING


def process_lives(process: r.Process, seen_at: float) -> bool | None:
    """Whether the process that had this pid at `seen_at` still runs. None if that is unknown."""
    if process.host != socket.gethostname() or os.name != "posix" or process.pid <= 0:
        return None
    try:
        os.kill(process.pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass  # The process exists, and belongs to another user.
    try:
        stat = Path(f"/proc/{process.pid}/stat").read_bytes()
        uptime = float(Path("/proc/uptime").read_text().split()[0])
    except OSError:
        return None
    # The program's name stands in brackets, and may itself hold spaces and brackets.
    fields = stat.rpartition(b")")[2].split()
    booted_at = time.time() - uptime
    started_at = booted_at + int(fields[_STAT_START_TICKS]) / os.sysconf("SC_CLK_TCK")
    has_exited = fields[_STAT_STATE] in (b"Z", b"X")  # A zombie keeps its pid.
    is_pid_reused = started_at > seen_at + _CLOCK_SLACK_S
    return not has_exited and not is_pid_reused
