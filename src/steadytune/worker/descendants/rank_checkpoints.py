"""Gives every rank of a launch the same checkpoint, however late it asks.

The rule: each rank's nth `get_checkpoint` gets what the first rank to make its nth call got, which
was the trial's latest checkpoint then. Retention may delete that one before the last rank has read
it, so the ranks get a folder of hard links to its files.
"""

import collections
import contextlib
import os
import shutil
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from steadytune.checkpoint import Checkpoint
from steadytune.errors import DamagedError, TuneError
from steadytune.experiment.checkpoint_names import PARTIAL
from steadytune.worker.session import Session
from steadytune.worker.stopped import Stopped

KEPT_FOLDERS = 3  # nothing says when a rank has finished reading, so the newest few stay
_CATCH_UP_S = 60.0  # a limit, since a rank may call `report` more often than rank 0 ever will
_POLL_S = 0.05
_OUT_OF_STEP = (
    "The checkpoint that the other ranks got from this call of get_checkpoint has been deleted. "
    "Call get_checkpoint equally often on every rank, with a barrier between the calls."
)


class Call(NamedTuple):
    """One rank's call of `get_checkpoint`."""

    launch: str
    rank: int
    number: int  # counted in the calling process
    skipped_reports: int  # that process's calls of `report` that returned at once


class RankCheckpoints:
    """What the ranks of one attempt have been given."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._is_closed = False
        self._reports: collections.Counter[str] = collections.Counter()  # rank 0's, by launch
        # By launch and call. Launches that nothing names follow one another in one list.
        self._answers: dict[tuple[str, int], list[Checkpoint | None]] = {}
        self._taken: collections.Counter[tuple[str, int, int]] = collections.Counter()
        self._folders: dict[Checkpoint, str] = {}  # oldest first
        self._folders_made = 0

    @contextlib.contextmanager
    def reporting(self, launch: str) -> Iterator[None]:
        """Surround a descendant's report, which may replace the checkpoint that a rank asks for."""
        with self._changed:
            self._reports[launch] += 1
            self._changed.notify_all()
            yield

    def folder_for(self, session: Session, call: Call) -> str | None:
        """The folder that answers the call. Raises `Stopped` if the attempt is over."""
        with self._changed:
            self._wait_for_first_rank(session, call)
            if self._is_closed:
                raise Stopped
            answers = self._answers.setdefault((call.launch, call.number), [])
            turn = self._taken[call.launch, call.number, call.rank]
            self._taken[call.launch, call.number, call.rank] += 1
            if turn == len(answers):
                answers.append(session.checkpoint)
            return self._folder_of(session, answers[turn])

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            for folder in self._folders.values():
                shutil.rmtree(folder, ignore_errors=True)

    def _wait_for_first_rank(self, session: Session, call: Call) -> None:
        """Wait until rank 0 has made the reports that the caller has skipped."""
        deadline = time.monotonic() + _CATCH_UP_S
        while not session.is_over and time.monotonic() < deadline:
            # Where nothing names the launch, its rank 0 may be the trial's own process.
            in_attempt = session.progress.iteration - session.start.iteration
            if (self._reports[call.launch] if call.launch else in_attempt) >= call.skipped_reports:
                return
            self._changed.wait(_POLL_S)

    def _folder_of(self, session: Session, checkpoint: Checkpoint | None) -> str | None:
        start = session.start
        if checkpoint is None:
            return None
        if start.checkpoint and checkpoint == Checkpoint(start.checkpoint):
            return start.checkpoint  # retention keeps it while the attempt runs
        if checkpoint not in self._folders:
            self._folders[checkpoint] = self._link(session, checkpoint)
        if len(self._folders) > KEPT_FOLDERS:
            oldest = next(iter(self._folders))
            shutil.rmtree(self._folders.pop(oldest), ignore_errors=True)
        return self._folders[checkpoint]

    def _link(self, session: Session, checkpoint: Checkpoint) -> str:
        start = session.start
        self._folders_made += 1
        # It is named like a half-written checkpoint, which is never uploaded and is swept after a
        # crash. No attempt's number begins with a zero.
        name = f"checkpoint_{self._folders_made:06d}_0{start.attempt}{PARTIAL}"
        folder = os.path.join(start.folder, name)
        try:
            with checkpoint.as_directory() as source:
                shutil.copytree(source, folder, copy_function=_link_or_copy)
        except BaseException as error:
            shutil.rmtree(folder, ignore_errors=True)
            is_deleted = isinstance(error, FileNotFoundError | DamagedError)
            if is_deleted and checkpoint != session.checkpoint:
                raise TuneError(_OUT_OF_STEP) from error
            raise
        return folder


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # it is on another file system, or on one without hard links
        shutil.copy2(source, target)
