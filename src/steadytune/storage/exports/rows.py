"""A result as a line of `result.json`, and as a row of `progress.csv`."""

import csv
import functools
import io
import json
from collections.abc import Collection, Iterable
from typing import IO, Any

from steadytune.experiment.values import flatten, plain
from steadytune.storage.exports.cells import inert

RESULTS = "result.json"

_NOT_TEXT = frozenset({int, float, bool, type(None)})
_to_json = json.JSONEncoder(default=plain, check_circular=False).encode


def as_json(result: dict[str, Any]) -> str:
    try:
        return _to_json(result)
    except TypeError:  # a key that JSON cannot hold
        return _to_json(plain(result))


def parse_result(line: bytes) -> dict[str, Any]:
    """The result in a line of `result.json`. Raises `ValueError` if it holds anything else."""
    result = json.loads(line)
    if not isinstance(result, dict) or not {"config", "training_iteration"} <= result.keys():
        raise ValueError(f"{RESULTS} has a line that is not a result")
    return result


def as_row(result: dict[str, Any]) -> dict[str, Any]:
    """A result without its config, and with nested dicts flattened."""
    row = result.copy()
    del row["config"]
    return flatten(row) if dict in map(type, row.values()) else row


@functools.lru_cache(16)
def header_of(columns: tuple[str, ...]) -> str:
    """The first line of `progress.csv`, or nothing if there are no columns."""
    text = io.StringIO(newline="")
    if columns:
        csv.writer(text).writerow(map(inert, columns))
    return text.getvalue()


def write_csv(file: IO[str], columns: Collection[str], rows: Iterable[dict[str, Any]]) -> None:
    writer = csv.writer(file)
    for row in rows:
        cells = map(row.get, columns)
        writer.writerow([cell if type(cell) in _NOT_TEXT else _text(cell) for cell in cells])


def _text(value: Any) -> str:
    """The cell for a value that is not a number."""
    if type(value) is str and value[:1].isalnum():  # as nearly all text is, which is quick to see
        return value
    # NumPy's own text rounds an array's numbers, and leaves out the middle of a long one.
    if type(value) is tuple:
        value = tuple(plain(value))
    elif type(value) is list or hasattr(value, "tolist"):
        value = plain(value)
    return inert(str(value))
