"""`export`: results as CSV, JSON Lines or Parquet."""

import csv
import io
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from steadytune.cli.output import say, to_json
from steadytune.display.text import counted
from steadytune.errors import missing_extra
from steadytune.experiment import values
from steadytune.experiment.trial import last_result
from steadytune.results.live import LiveRun
from steadytune.results.result import RunView
from steadytune.storage.exports.cells import inert
from steadytune.storage.run import Run

_Row = dict[str, Any]

_SUFFIXES = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}


def export(run: Run, target: Path | None, kind: str | None, every: bool) -> None:
    kind = kind or (_SUFFIXES.get(target.suffix.lower()) if target else "csv")
    if kind is None:
        raise ValueError(f"End {target} with .csv, .jsonl or .parquet, or pass --format.")
    if kind == "parquet" and target is None:
        raise ValueError("Parquet is not text. Name a file with --output.")
    rows = list(_rows(LiveRun(run), every))
    data = _WRITERS[kind](rows)
    if target:
        target.write_bytes(data)
        say(f"Wrote {counted(len(rows), 'row')} to {target}")
    elif sys.stdout.isatty():
        say(*data.decode().splitlines())
    else:
        sys.stdout.buffer.writelines(io.BytesIO(data))


def _rows(sight: LiveRun, every: bool) -> Iterator[_Row]:
    view = RunView(sight.run, sight.state)
    for trial in sight.state.listed():
        status, reason = sight.standing(trial)
        ours = {
            "trial_id": trial.id,
            "trial_name": trial.created.name,
            "trial_status": status,
            "trial_reason": reason,
        }
        if every:
            results = map(view.row, view.history(trial))
        else:
            results = map(values.flatten, [last_result(trial, values.decode)])
        for result in results:
            yield {values.clean(key): values.plain(item) for key, item in (ours | result).items()}


def _names(rows: list[_Row]) -> list[str]:
    return list(dict.fromkeys(["trial_id", *(name for row in rows for name in row)]))


def _text(value: Any) -> str:
    return values.clean(value) if isinstance(value, str) else to_json(value)


def _cell(value: Any) -> Any:
    if value is None or isinstance(value, float | bool):
        return value
    return inert(_text(value)) if isinstance(value, str) else _text(value)


def _csv(rows: list[_Row]) -> bytes:
    names = _names(rows)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, names))
    writer.writerows([_cell(row.get(name)) for name in names] for row in rows)
    return text.getvalue().encode()


def _jsonl(rows: list[_Row]) -> bytes:
    return "".join(f"{to_json(row)}\n" for row in rows).encode()


def _parquet(rows: list[_Row]) -> bytes:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise missing_extra("pyarrow", "Parquet", "arrow") from None

    def column(name: str) -> Any:
        """Numbers or flags if all its values are, else text."""
        cells = [row.get(name) for row in rows]
        kinds = {type(cell) for cell in cells if cell is not None}
        if kinds <= {int, float} or kinds == {bool}:
            try:
                return pyarrow.array(cells)
            except (OverflowError, pyarrow.ArrowInvalid):
                pass  # an int that the column cannot hold
        return pyarrow.array([None if cell is None else _text(cell) for cell in cells])

    data = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({name: column(name) for name in _names(rows)}), data)
    return data.getvalue()


_WRITERS: dict[str, Callable[[list[_Row]], bytes]] = {
    "csv": _csv,
    "jsonl": _jsonl,
    "parquet": _parquet,
}
