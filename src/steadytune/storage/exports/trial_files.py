"""Ray Tune's per-trial files, written from the records for people and other tools to read.

Nothing here is the truth about a run. The files are buffered, never synced, and rebuilt from the
journal when a crash may have left them behind. A fault in one stops nothing, unless the
disk is full.
"""

import contextlib
import csv
import io
import itertools
import json
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from steadytune.errors import log
from steadytune.experiment import records as r
from steadytune.experiment.fold import Replay
from steadytune.experiment.records import Status
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.experiment.values import Json, decode, plain
from steadytune.storage.exports import tensorboard
from steadytune.storage.exports.cells import inert
from steadytune.storage.exports.rows import RESULTS as RESULTS
from steadytune.storage.exports.rows import as_json, as_row, parse_result, write_csv
from steadytune.storage.exports.tensorboard import EVENTS
from steadytune.storage.stores.folder import NO_SPACE

PARAMS = "params.json"
PROGRESS = "progress.csv"
ERROR = "error.txt"
EXPORTS = frozenset({PARAMS, RESULTS, PROGRESS, ERROR, EVENTS})  # a resume makes them anew

_EXPORTED = r.Reported, r.Created, r.Exited, r.Amended, r.Rewound, r.Cloned, r.Failed
_MAX_BUFFERED_ROWS = 5_000
_indented = json.JSONEncoder(indent=2, sort_keys=True, check_circular=False).encode


@dataclass
class _Changes:
    """What is to be written for one trial."""

    kept: int  # how many of the rows in the files stay
    cut: bool = False  # whether the files have more rows than that
    rows: list[Step] = field(default_factory=list)  # the rows to add after those
    config: Json = None  # a config to write, if it has changed
    is_new: bool = False  # whether the trial was just created, so that its files start anew
    errors: list[str] = field(default_factory=list)  # texts to add to error.txt
    has_exited: bool = False  # whether its worker has exited


class Exports:
    """Writes each trial's files in three steps, so that the slow one can run on another thread.

    `observe` gathers changes in memory, `seal` closes them into a batch, and `write_sealed` writes
    the batches in order. Only the driver's loop calls `observe`; any thread may call the rest.
    """

    def __init__(self, local_folder: Callable[[str], str], with_events: bool = False) -> None:
        self._local_folder = local_folder
        self._with_events = with_events  # for TensorBoard
        self._open: dict[str, _Changes] = {}  # what is not sealed yet, by trial's folder
        self._rows = 0  # how many rows have been gathered since the last seal
        self._sealed: deque[dict[str, _Changes]] = deque()
        self._gathering = threading.RLock()  # guards what is not sealed yet
        self._writing = threading.Lock()
        self._narrow: set[str] = set()  # the folders whose progress.csv lacks some columns
        self._has_warned = False

    @property
    def is_far_behind(self) -> bool:
        """Whether so many rows have gathered that they should be written without delay."""
        return self._rows > _MAX_BUFFERED_ROWS

    def observe(self, record: r.Record, state: RunState) -> None:
        if isinstance(record, _EXPORTED):
            with self._gathering:
                self._gather(record, state)

    def _gather(self, record: r.TrialRecord, state: RunState) -> None:
        """Note how a record changes its trial's files. `state` already includes the record."""
        trial = state.trials[record.trial]
        changes = self._open.get(trial.created.folder)
        if changes is None:
            written = trial.length - 1 if type(record) is r.Reported else trial.length
            changes = _Changes(kept=written)
            self._open[trial.created.folder] = changes
        is_rewind = type(record) is r.Rewound
        if is_rewind:
            # `state` is at the entry's end, so an earlier record may have seen the shorter length.
            changes.cut = True
        if is_rewind or isinstance(record, (r.Reported, r.Amended)):
            # A report adds the last row, and an amendment replaces it. A rewind only drops rows.
            staying = trial.length if is_rewind else trial.length - 1
            if staying < changes.kept:
                changes.kept = staying
                changes.cut = True
            del changes.rows[staying - changes.kept :]
            if not is_rewind and trial.last:
                changes.rows.append(trial.last)
                self._rows += 1
        if isinstance(record, (r.Created, r.Cloned, r.Rewound)):
            changes.config = trial.config
            changes.is_new |= type(record) is r.Created
        elif type(record) is r.Failed:
            when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(state.time))
            text = record.failure.traceback or record.failure.summary
            changes.errors.append(f"Failure {trial.failures}, at {when}\n{text.rstrip()}\n\n")
        elif type(record) is r.Exited:
            changes.has_exited = True

    def seal(self) -> bool:
        """Hand what has gathered to `write_sealed`. Returns whether there is anything."""
        with self._gathering:
            if self._open:
                self._sealed.append(self._open)
                self._open = {}
                self._rows = 0
        return bool(self._sealed)

    def write_sealed(self) -> None:
        with self._writing:
            while self._sealed:
                for folder, changes in self._sealed.popleft().items():
                    with self._forgiving(folder):
                        self._write(folder, changes)

    @contextlib.contextmanager
    def _forgiving(self, folder: str) -> Iterator[None]:
        """Warn once of a file that cannot be used, and go on unless the disk is full.

        Trials and people can do anything to these files.
        """
        try:
            yield
        except (OSError, ValueError, csv.Error) as error:
            if isinstance(error, OSError) and error.errno in NO_SPACE:
                raise
            if not self._has_warned:
                self._has_warned = True
                log.warning(
                    "The exported files in %s may be incomplete (%s: %s). No result is lost, and "
                    "the run goes on. Leave %s, %s, %s and %s to steadytune.",
                    self._local_folder(folder),
                    type(error).__name__,
                    error,
                    PARAMS,
                    RESULTS,
                    PROGRESS,
                    ERROR,
                )

    def write_now(self) -> None:
        self.seal()
        self.write_sealed()

    def _seal_rows(self, folder: str, count: int) -> None:
        """Seal all but a trial's rows beyond the first `count`.

        A callback may yet change those, and once they are written that costs the whole file.
        """
        with self._gathering:
            changes = self._open.get(folder)
            if changes is None or not changes.kept <= count < changes.kept + len(changes.rows):
                self.seal()
                return
            later = changes.rows[count - changes.kept :]
            del changes.rows[count - changes.kept :]
            self.seal()
            self._open[folder] = _Changes(count, rows=later, has_exited=changes.has_exited)

    def read(
        self, folder: str, offset: int, start: int, end: int
    ) -> tuple[list[dict[str, Any]], int]:
        """A trial's results from `start`, which is at byte `offset`, and the offset of `end`."""
        self._seal_rows(folder, end)
        self.write_sealed()
        path = os.path.join(self._local_folder(folder), RESULTS)
        results = []
        with self._forgiving(folder), open(path, "rb") as file:
            file.seek(offset)
            for line in itertools.islice(file, end - start):
                offset += len(line)
                with self._forgiving(folder):
                    results.append(parse_result(line))
        return results, offset

    def _write(self, folder: str, changes: _Changes) -> None:
        """Apply one trial's changes to its files."""
        path = self._local_folder(folder) + os.sep
        if not os.path.isdir(path):
            os.makedirs(path, exist_ok=True)
        if changes.config is not None:
            _put(path + PARAMS, _indented(plain(decode(changes.config))) + "\n")
        if changes.errors:
            _put(path + ERROR, "".join(changes.errors), append=not changes.is_new)
        if changes.cut and changes.kept:
            self._cut_rows(folder, path, changes.kept)
        starts_anew = not changes.kept and (changes.cut or changes.is_new)
        if changes.rows or starts_anew:
            self._add_rows(folder, path, changes.rows, append=changes.kept > 0)
        if changes.has_exited and folder in self._narrow:
            self._rewrite_progress(folder)

    def _cut_rows(self, folder: str, path: str, kept: int) -> None:
        """Keep only the first `kept` results in each file."""
        if self._with_events:
            with self._forgiving(folder):
                tensorboard.cut(path + EVENTS, kept)
        with open(path + RESULTS, "r+b") as results:
            kept_bytes = sum(len(line) for line in itertools.islice(results, kept))
            results.truncate(kept_bytes)
        self._rewrite_progress(folder)

    def _add_rows(self, folder: str, path: str, steps: list[Step], append: bool) -> None:
        results = [step.result() for step in steps]
        rows = [as_row(result) for result in results]
        if self._with_events:
            with self._forgiving(folder):
                events = tensorboard.events(rows, [step.time for step in steps])
                if steps and not append:
                    events = tensorboard.opening(results[0]["config"], steps[0].time) + events
                _put(path + EVENTS, events, append)
        if rows:
            self._add_progress(folder, path + PROGRESS, rows, append)
        else:
            Path(path, PROGRESS).unlink(missing_ok=True)  # pandas cannot read an empty one
        # result.json goes last, so if it is whole then so are the others.
        _put(path + RESULTS, "".join([f"{as_json(result)}\n" for result in results]), append)

    def _add_progress(
        self, folder: str, path: str, rows: list[dict[str, Any]], append: bool
    ) -> None:
        """Write rows to progress.csv. New columns wait until the whole file is written anew."""
        columns = list(dict.fromkeys(itertools.chain.from_iterable(rows)))
        if append:
            with _open(path, "a+") as file:
                file.seek(0)
                written = next(csv.reader(file), [])
            names = {inert(name): name for name in columns}
            if len(names) < len(columns) or names.keys() - written:
                self._narrow.add(folder)
            columns = [names.get(title, title) for title in written]
        text = io.StringIO(newline="")
        write_csv(text, columns, rows, with_header=not append)
        _put(path, text.getvalue(), append)

    def _rewrite_progress(self, folder: str) -> None:
        """Make progress.csv anew from result.json, with every column that any result has."""
        self._narrow.discard(folder)
        path = self._local_folder(folder) + os.sep
        with open(path + RESULTS, "rb") as results:
            columns = {key: None for line in results for key in as_row(parse_result(line))}
            results.seek(0)
            with _open(path + PROGRESS, "w") as file:
                rows = (as_row(parse_result(line)) for line in results)
                write_csv(file, columns, rows, with_header=True)

    def rebuild(
        self, state: RunState, replay: Replay, goes_on: Callable[[TrialState], bool]
    ) -> None:
        """Write anew the files that an earlier driver left incomplete, or that are gone.

        A terminated trial is passed over if a driver has closed the run since, unless `goes_on`
        says that it will run again.
        """
        stale = set()
        for trial in state.trials.values():
            is_done = trial.status is Status.TERMINATED and trial.driver <= state.tidy
            if is_done and not goes_on(trial):
                continue
            if self._is_stale(trial, state):
                stale.add(trial.id)
        if stale:
            replay([_Rebuilder(self, stale)])
            self.write_now()

    def _is_stale(self, trial: TrialState, state: RunState) -> bool:
        """Whether a trial's files may differ from what the journal says."""
        path = Path(self._local_folder(trial.created.folder))
        # Counting rows proves nothing if a driver may have died before it replaced some of them.
        was_left_tidy = trial.driver <= state.tidy
        ended_in_one_attempt = trial.status is Status.TERMINATED and trial.attempts <= 1
        if not was_left_tidy and not ended_in_one_attempt:
            return True
        with contextlib.suppress(OSError), open(path / RESULTS, "rb") as file:
            is_whole = sum(line.endswith(b"\n") for line in file) == trial.length
            if self._with_events:
                is_whole &= tensorboard.count(path / EVENTS) == trial.length
            others = [PARAMS, PROGRESS] if trial.length else [PARAMS]
            return not (is_whole and all((path / name).stat().st_size for name in others))
        return True


class _Rebuilder:
    """Passes the replayed records of some trials to `Exports`, which writes their files anew."""

    def __init__(self, exports: Exports, trials: set[str]) -> None:
        self._exports = exports
        self._trials = trials

    def observe(self, record: r.Record, state: RunState) -> None:
        if isinstance(record, r.TrialRecord) and record.trial in self._trials:
            if type(record) is r.Created:
                with self._exports._forgiving(record.folder):
                    Path(self._exports._local_folder(record.folder), ERROR).unlink(missing_ok=True)
            self._exports.observe(record, state)
            if self._exports.is_far_behind:
                self._exports.write_now()


def _put(path: str, content: str | bytes, append: bool = False) -> None:
    """Write a file in three system calls. With instant trials, these are most of the work."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if append else os.O_TRUNC)
    descriptor = os.open(path, flags, 0o666)
    try:
        while data:
            written = os.write(descriptor, data)
            data = data[written:]
    finally:
        os.close(descriptor)


def _open(path: str, mode: str) -> IO[str]:
    return open(path, mode, encoding="utf-8", errors="backslashreplace", newline="")
