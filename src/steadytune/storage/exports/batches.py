"""`Exports`: gathers the records' changes on the driver's loop, and has them written elsewhere."""

import threading
from collections import deque
from typing import Any

from steadytune.experiment import records as r
from steadytune.experiment.state import RunState
from steadytune.storage.exports.changes import EXPORTED, Batch, Changes, Gatherer
from steadytune.storage.exports.process import ExportProcess
from steadytune.storage.exports.rebuild import Rebuild
from steadytune.storage.exports.trial_files import ExportFiles

# A batch with this much work would hold the driver's interpreter lock for some 10 ms, so it goes to
# the process. Few runs ever report that fast, and the others never start one.
_HEAVY_ROWS = 400
_ROWS_PER_FOLDER = 10  # how many rows take as long to write as a trial's files take to open


class Exports:
    """Writes each trial's files in three steps, so that the slow one can run on another thread.

    `observe` gathers changes in memory, `seal` closes them into a batch, and `write_sealed` writes
    the batches in order. Only the driver's loop calls `observe`; any thread may call the rest.
    """

    def __init__(self, files: ExportFiles, process: ExportProcess) -> None:
        self._files = files
        self._process = process
        self._open = Gatherer()  # what is not sealed yet
        self._sealed: deque[Batch | Rebuild] = deque()
        self._gathering = threading.RLock()  # guards what is not sealed yet
        self._writing = threading.Lock()
        self._narrow: set[str] = set()  # the folders whose progress.csv lacks some columns
        self._is_closed = False

    @property
    def is_far_behind(self) -> bool:
        """Whether so much has gathered that it should be written without delay."""
        return self._open.is_full

    def rebuild(self, rebuild: Rebuild) -> None:
        """Have the next `write_sealed` begin with this. Call it before any record is observed."""
        self._sealed.append(rebuild)

    def observe(self, record: r.Record, state: RunState) -> None:
        if type(record) in EXPORTED:
            assert isinstance(record, r.TrialRecord)
            with self._gathering:
                self._open.gather(record, state)

    def seal(self) -> bool:
        """Hand what has gathered to `write_sealed`. Returns whether there is anything."""
        with self._gathering:
            if self._open.batch:
                self._sealed.append(self._open.take())
        return bool(self._sealed)

    def write_sealed(self) -> None:
        with self._writing:
            while self._sealed:
                work = self._sealed.popleft()
                if isinstance(work, Rebuild):
                    work.run(self._files, self._write)
                else:
                    self._write(work)

    def write_now(self) -> None:
        self.seal()
        self.write_sealed()

    def _write(self, batch: Batch) -> None:
        """Have the process write a heavy batch. If it dies, write all of that batch again here."""
        for folder in self._narrow.intersection(batch):
            batch[folder].is_narrow = True
        narrow = None
        if self._process.is_usable and _is_heavy(batch):
            narrow = self._process.write(batch)
            if narrow is None:
                _mark_as_repeat(batch)
        # Once the driver has left, these files may be the next one's.
        if narrow is None and not self._is_closed:
            narrow = self._files.write(batch)
        self._narrow.difference_update(batch)
        self._narrow.update(narrow or ())

    def read(
        self, folder: str, offset: int, start: int, end: int
    ) -> tuple[list[dict[str, Any]], int]:
        """A trial's results from `start`, which is at byte `offset`, and the offset of `end`."""
        self._seal_rows(folder, end)
        self.write_sealed()
        return self._files.read(folder, offset, end - start)

    def _seal_rows(self, folder: str, count: int) -> None:
        """Seal all but a trial's rows beyond the first `count`.

        A callback may yet change those, and once they are written that costs the whole file.
        """
        with self._gathering:
            changes = self._open.batch.get(folder)
            if changes is None or not changes.kept <= count < changes.kept + len(changes.rows):
                self.seal()
                return
            later = changes.rows[count - changes.kept :]
            del changes.rows[count - changes.kept :]
            self.seal()
            self._open.batch[folder] = Changes(count, rows=later, has_exited=changes.has_exited)

    def close(self) -> None:
        """End the process, and begin no further batch."""
        self._is_closed = True
        self._process.close()


def _is_heavy(batch: Batch) -> bool:
    rows = sum(len(changes.rows) for changes in batch.values())
    return rows + _ROWS_PER_FOLDER * len(batch) >= _HEAVY_ROWS


def _mark_as_repeat(batch: Batch) -> None:
    """Make the changes right for files that may hold any part of them already."""
    for changes in batch.values():
        changes.cut = True
        changes.is_repeat = True
