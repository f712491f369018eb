"""The verb `export`, which writes a run's results as CSV, JSON Lines or Parquet."""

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
from steadytune.results.answers import Answers
from steadytune.results.live import LiveRun
from steadytune.results.result import RunView
from steadytune.storage.exports.cells import inert
from steadytune.storage.run import Run

_Row = dict[str, Any]

_SUFFIXES = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}


def export(run: Run, *, target: Path | None, file_format: str | None, all_results: bool) -> None:
    """Write each trial's last result, or all results, to `target` or else to stdout."""
    if file_format is None:
        file_format = _SUFFIXES.get(target.suffix.lower()) if target else "csv"
    if file_format is None:
        raise ValueError(f"End {target} with .csv, .jsonl or .parquet, or pass --format.")
    if file_format == "parquet" and target is None:
        raise ValueError("Parquet is not text. Name a file with --output.")
    rows = list(_rows(LiveRun(run), all_results))
    data = _WRITERS[file_format](rows)
    if target:
        target.write_bytes(data)
        say(f"Wrote {counted(len(rows), 'row')} to {target}")
    elif sys.stdout.isatty():
        say(*data.decode().splitlines())
    else:
        sys.stdout.buffer.writelines(io.BytesIO(data))


def _rows(live_run: LiveRun, all_results: bool) -> Iterator[_Row]:
    """Each result as a flat row of plain data, which starts with the columns about its trial."""
    view = RunView(live_run.run, live_run.state)
    answers = Answers(view).by_trial()
    for trial in live_run.state.listed():
        status, reason = live_run.standing(trial)
        trial_columns = {
            "trial_id": trial.id,
            "trial_name": trial.created.name,
            "trial_status": status,
            "trial_reason": reason,
        }
        trial_columns |= {f"trial_{name}": value for name, value in answers[trial.id].items()}
        if all_results:
            for step in view.history(trial):
                yield _plain(trial_columns | view.row(step))
        else:
            yield _plain(trial_columns | values.flatten(last_result(trial, values.decode)))


def _plain(row: _Row) -> _Row:
    return {values.clean(name): values.plain(value) for name, value in row.items()}


def _column_names(rows: list[_Row]) -> list[str]:
    """Every name in the rows, in order of appearance. Even an empty table has "trial_id"."""
    return list(dict.fromkeys(["trial_id", *(name for row in rows for name in row)]))


def _text(value: Any) -> str:
    return values.clean(value) if isinstance(value, str) else to_json(value)


def _csv_cell(value: Any) -> Any:
    """A value for the CSV writer. Text is changed so that no spreadsheet takes it for a formula."""
    if value is None or isinstance(value, float | bool):
        return value
    return inert(_text(value)) if isinstance(value, str) else _text(value)


def _csv(rows: list[_Row]) -> bytes:
    names = _column_names(rows)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_csv_cell, names))
    writer.writerows([_csv_cell(row.get(name)) for name in names] for row in rows)
    return text.getvalue().encode()


def _jsonl(rows: list[_Row]) -> bytes:
    return "".join(f"{to_json(row)}\n" for row in rows).encode()


def _parquet(rows: list[_Row]) -> bytes:
    """The rows as a Parquet file, which needs the optional pyarrow."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise missing_extra("pyarrow", "Parquet", "arrow") from None

    def column(name: str) -> Any:
        """A column of numbers or of booleans if all its values are such, and else of text."""
        cells = [row.get(name) for row in rows]
        kinds = {type(cell) for cell in cells if cell is not None}
        if kinds <= {int, float} or kinds == {bool}:
            try:
                return pyarrow.array(cells)
            except (OverflowError, pyarrow.ArrowInvalid):
                pass  # An integer does not fit the column's type.
        return pyarrow.array([None if cell is None else _text(cell) for cell in cells])

    data = io.BytesIO()
    pyarrow.parquet.write_table(
        pyarrow.table({name: column(name) for name in _column_names(rows)}), data
    )
    return data.getvalue()


_WRITERS: dict[str, Callable[[list[_Row]], bytes]] = {
    "csv": _csv,
    "jsonl": _jsonl,
    "parquet": _parquet,
}
