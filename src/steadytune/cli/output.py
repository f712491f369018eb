"""Prints plain lines, tables and standard JSON.

A run holds whatever text its trials made. `say`, `table` and `say_json` spell out the control
characters in it, so that no terminal acts on them.
"""

import json
import math
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len

from steadytune.display.spelling import LONGEST_INT_BITS
from steadytune.display.text import safe
from steadytune.experiment.values import plain


def write(text: str) -> None:
    """Write text that is safe already, whatever the locale can encode."""
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
    sys.stdout.flush()


def say(*lines: str) -> None:
    """Print each line, with its control characters spelt out."""
    write("".join(f"{safe(line)}\n" for line in lines))


def table(rows: Iterable[Sequence[str]]) -> list[str]:
    """Rows as lines, in aligned columns."""
    cells = [list(map(safe, row)) for row in rows]
    # The last column needs no padding, and one long value there would cost it in every row.
    padded_columns = list(zip(*cells, strict=True))[:-1]
    widths = [max(map(cell_len, column)) for column in padded_columns]
    lines = []
    for *first, last in cells:
        sized = zip(first, widths, strict=True)
        padded = [cell + " " * (width - cell_len(cell)) for cell, width in sized]
        lines.append("  ".join([*padded, last]).rstrip())
    return lines


def to_json(value: Any, indent: int | None = None) -> str:
    """A value as standard JSON, in which NaN and the infinities are strings such as "NaN"."""
    return json.dumps(_standard(plain(value)), allow_nan=False, indent=indent)


def say_json(value: Any, *, one_line: bool = False) -> None:
    write(to_json(value, None if one_line else 2) + "\n")


def _standard(value: Any) -> Any:
    """A copy of plain data, with strings in place of the numbers that JSON cannot hold."""
    if isinstance(value, dict):
        return {key: _standard(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_standard, value))
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, int) and value.bit_length() > LONGEST_INT_BITS:
        return hex(value)
    return value


def date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
