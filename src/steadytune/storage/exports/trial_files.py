"""The exported files in each trial's folder, and how a batch of changes is applied to them."""

import contextlib
import csv
import io
import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from steadytune.errors import log
from steadytune.experiment.steps import Step
from steadytune.experiment.values import decode, plain
from steadytune.storage.exports import tensorboard
from steadytune.storage.exports.cells import inert
from steadytune.storage.exports.changes import Batch, Changes
from steadytune.storage.exports.rows import RESULTS as RESULTS
from steadytune.storage.exports.rows import as_json, as_row, header_of, parse_result, write_csv
from steadytune.storage.exports.tensorboard import EVENTS
from steadytune.storage.stores.folder import NO_SPACE

PARAMS = "params.json"
PROGRESS = "progress.csv"
ERROR = "error.txt"
EXPORTS = frozenset({PARAMS, RESULTS, PROGRESS, ERROR, EVENTS})  # a resume makes them anew

_indented = json.JSONEncoder(indent=2, sort_keys=True, check_circular=False).encode


class ExportFiles:
    """Reads and writes the exported files of the trials whose folders are in `root`.

    Trials and people can do anything to these files. So a fault in one gets a single warning, and
    is raised only if the disk is full, or if this `is_strict`.
    """

    def __init__(self, root: str, with_events: bool, is_strict: bool = False) -> None:
        self._root = root
        self._with_events = with_events  # for TensorBoard
        self._is_strict = is_strict
        self._has_warned = False

    def _path(self, folder: str) -> str:
        """The path of a trial's folder, with a separator at its end."""
        return f"{self._root}{os.sep}{folder}{os.sep}"

    @contextlib.contextmanager
    def _forgiving(self, path: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, csv.Error) as error:
            if self._is_strict or (isinstance(error, OSError) and error.errno in NO_SPACE):
                raise
            if not self._has_warned:
                self._has_warned = True
                log.warning(
                    "The exported files in %s may be incomplete (%s: %s). No result is lost, and "
                    "the run goes on. Leave %s, %s, %s and %s to steadytune.",
                    path.removesuffix(os.sep),
                    type(error).__name__,
                    error,
                    PARAMS,
                    RESULTS,
                    PROGRESS,
                    ERROR,
                )

    def read(self, folder: str, offset: int, count: int) -> tuple[list[dict[str, Any]], int]:
        """So many results from byte `offset` of result.json, and the offset after them."""
        path = self._path(folder)
        results = []
        with self._forgiving(path), open(path + RESULTS, "rb") as file:
            file.seek(offset)
            for line in itertools.islice(file, count):
                offset += len(line)
                with self._forgiving(path):
                    results.append(parse_result(line))
        return results, offset

    def is_whole(self, folder: str, length: int, last: Step | None) -> bool:
        """Whether a trial has all its files, with this many results, of which this is the last.

        The last one tells its rows from those of an attempt whose records a power cut took.
        """
        path = self._path(folder)
        # A `ValueError` is from a result that JSON cannot hold, which `write` tells of.
        with contextlib.suppress(OSError, ValueError), open(path + RESULTS, "rb") as file:
            count = 0
            line = b""
            for line in file:
                count += line.endswith(b"\n")
            last_line = _encoded(_as_line(last.result())) if last else b""
            has_all_rows = count == length and line == last_line
            if self._with_events:
                has_all_rows &= tensorboard.count(path + EVENTS) == length
            others = [PARAMS, PROGRESS] if length else [PARAMS]
            return has_all_rows and all(os.stat(path + name).st_size for name in others)
        return False

    def write(self, batch: Batch) -> list[str]:
        """Apply the changes. Returns the folders among them whose progress.csv is still narrow."""
        for folder, changes in batch.items():
            path = self._path(folder)
            with self._forgiving(path):
                self._write(path, changes)
        return [folder for folder, changes in batch.items() if changes.is_narrow]

    def _write(self, path: str, changes: Changes) -> None:
        """Apply one trial's changes to its files, and bring `changes.is_narrow` up to date."""
        if not os.path.isdir(path):
            os.makedirs(path, exist_ok=True)
        if changes.config is not None:
            _put(path + PARAMS, _indented(plain(decode(changes.config))) + "\n")
        if changes.errors:
            _add_errors(path + ERROR, changes)
        elif changes.is_new and changes.is_repeat:
            Path(path, ERROR).unlink(missing_ok=True)
        if changes.cut and changes.kept:
            changes.is_narrow = False
            self._cut_rows(path, changes.kept)
        starts_anew = not changes.kept and (changes.cut or changes.is_new)
        if changes.rows or starts_anew:
            changes.is_narrow |= self._add_rows(path, changes.rows, append=changes.kept > 0)
        if changes.has_exited and changes.is_narrow:
            changes.is_narrow = False
            self._rewrite_progress(path)

    def _cut_rows(self, path: str, kept: int) -> None:
        """Keep only the first `kept` results in each file."""
        if self._with_events:
            with self._forgiving(path):
                tensorboard.cut(path + EVENTS, kept)
        with open(path + RESULTS, "r+b") as results:
            kept_bytes = sum(len(line) for line in itertools.islice(results, kept))
            results.truncate(kept_bytes)
        self._rewrite_progress(path)

    def _add_rows(self, path: str, steps: list[Step], append: bool) -> bool:
        """Returns whether progress.csv lacks a column of these results."""
        results = [step.result() for step in steps]
        rows = [as_row(result) for result in results]
        if self._with_events:
            with self._forgiving(path):
                events = tensorboard.events(rows, [step.time for step in steps])
                if steps and not append:
                    events = tensorboard.opening(results[0]["config"], steps[0].time) + events
                _put(path + EVENTS, events, append)
        is_narrow = False
        if rows:
            is_narrow = _add_progress(path + PROGRESS, rows, append)
        else:
            Path(path, PROGRESS).unlink(missing_ok=True)  # pandas cannot read an empty one
        # result.json goes last, so if it is whole then so are the others.
        _put(path + RESULTS, "".join(map(_as_line, results)), append)
        return is_narrow

    def _rewrite_progress(self, path: str) -> None:
        """Make progress.csv anew from result.json, with every column that any result has."""
        with open(path + RESULTS, "rb") as results:
            columns = {key: None for line in results for key in as_row(parse_result(line))}
            results.seek(0)
            with _open(path + PROGRESS, "w") as file:
                file.write(header_of(tuple(columns)))
                write_csv(file, columns, (as_row(parse_result(line)) for line in results))


def _as_line(result: dict[str, Any]) -> str:
    return f"{as_json(result)}\n"


def _add_errors(path: str, changes: Changes) -> None:
    text = _encoded("".join(changes.errors))
    may_be_there = changes.is_repeat and not changes.is_new and os.path.isfile(path)
    if not (may_be_there and Path(path).read_bytes().endswith(text)):
        _put(path, text, append=not changes.is_new)


def _add_progress(path: str, rows: list[dict[str, Any]], append: bool) -> bool:
    """Write rows to progress.csv. Returns whether they have columns that it lacks.

    New columns wait until the whole file is written anew.
    """
    columns = tuple(dict.fromkeys(itertools.chain.from_iterable(rows)))
    header = header_of(columns)
    is_narrow = False
    if append and not _begins_with(path, _encoded(header)):
        with _open(path, "a+") as file:
            file.seek(0)
            written = next(csv.reader(file), [])
        names = {inert(name): name for name in columns}
        is_narrow = len(names) < len(columns) or bool(names.keys() - written)
        columns = tuple(names.get(title, title) for title in written)
    text = io.StringIO(newline="")
    if not append:
        text.write(header)
    write_csv(text, columns, rows)
    _put(path, text.getvalue(), append)
    return is_narrow


def _begins_with(path: str, data: bytes) -> bool:
    descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)
    try:
        return os.read(descriptor, len(data)) == data
    finally:
        os.close(descriptor)


def _put(path: str, content: str | bytes, append: bool = False) -> None:
    """Write a file in three system calls. With instant trials, these are most of the work."""
    data = _encoded(content) if isinstance(content, str) else content
    flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if append else os.O_TRUNC)
    descriptor = os.open(path, flags, 0o666)
    try:
        while data:
            written = os.write(descriptor, data)
            data = data[written:]
    finally:
        os.close(descriptor)


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _open(path: str, mode: str) -> IO[str]:
    return open(path, mode, encoding="utf-8", errors="backslashreplace", newline="")
