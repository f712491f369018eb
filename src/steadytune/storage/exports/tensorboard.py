"""A trial's TensorBoard events: two opening records, then one record for each result.

The few protobuf fields that this takes are written here, because importing a library that knows
them would cost every driver, and the template of its workers, far more than the writing does.
"""

import functools
import math
import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import google_crc32c

from steadytune.experiment.values import flatten

# Always the same name, so that a file made anew replaces the old one, in a bucket too.
EVENTS = "events.out.tfevents.0.steadytune"

_OPENING = 2
_NOT_PLOTTED = {"pid", "timestamp", "time_total_s", "training_iteration"}


def opening(config: dict[Any, Any], when: float) -> bytes:
    """What a file begins with."""
    return _record(when, _field(3, b"brain.Event:2")) + _record(when, _field(5, _hparams(config)))


def events(rows: Sequence[dict[str, Any]], times: Sequence[float]) -> bytes:
    """A record for each flat result."""
    return b"".join(
        _record(when, b"\x10" + _varint(step_of(row)) + _field(5, _scalars(row)))
        for row, when in zip(rows, times, strict=True)
    )


def cut(path: str, kept: int) -> None:
    """Keep only the first `kept` results."""
    with open(path, "a+b") as file:
        ends = [0, *_ends(file)][: _OPENING + kept + 1]
        file.truncate(ends[-1])


def count(path: Path) -> int:
    """How many whole results the file has."""
    with open(path, "rb") as file:
        return max(0, sum(1 for _ in _ends(file)) - _OPENING)


def step_of(result: dict[str, Any]) -> int:
    """Where a result goes on a tracker's x axis."""
    for key in ("timesteps_total", "training_iteration"):
        if isinstance(value := result.get(key), (int, float)) and 0 < value < 2**63:
            return int(value)
    return 0


def numbers(result: dict[str, Any]) -> Iterator[tuple[str, float]]:
    """A result's numbers, by flat name."""
    for name, value in flatten({k: v for k, v in result.items() if k != "config"}).items():
        if _is_number(value):
            yield name, float(value)


def _ends(file: IO[bytes]) -> Iterator[int]:
    size = file.seek(0, os.SEEK_END)
    end = 0
    while end + 16 <= size:
        file.seek(end)
        end += 16 + int.from_bytes(file.read(8), "little")
        if end <= size:
            yield end


def _scalars(row: dict[str, Any]) -> bytes:
    return b"".join(
        [
            _before_value(name) + _float32(value)
            for name, value in row.items()
            if name not in _NOT_PLOTTED and _is_number(value) and value == value  # not NaN
        ]
    )


def _is_number(value: object) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and value.bit_length() < 1000)


@functools.lru_cache(4096)
def _before_value(name: str) -> bytes:
    """A `Summary.Value` with a tag and a `simple_value`, up to the value's four bytes."""
    return _field(1, _field(1, _utf8(f"ray/tune/{name}")) + b"\x15" + bytes(4))[:-4]


def _float32(value: float) -> bytes:
    try:
        return struct.pack("<f", float(value))
    except OverflowError:
        return struct.pack("<f", math.copysign(math.inf, value))


def _hparams(config: dict[Any, Any]) -> bytes:
    """The `Summary` from which the HParams tab learns a config."""
    entries = b""
    for name, value in flatten(config).items():
        if isinstance(value, bool):
            encoded = b"\x20" + _varint(value)
        elif isinstance(value, (int, float)) and abs(value) < 1e308:
            encoded = b"\x11" + struct.pack("<d", value)
        else:
            encoded = _field(3, _utf8(str(value)[:200]))
        entries += _field(1, _field(1, _utf8(name)) + _field(2, encoded))
    plugin = _field(1, b"hparams") + _field(2, _field(3, entries))
    return _field(1, _field(1, b"_hparams_/session_start_info") + _field(9, _field(1, plugin)))


def _utf8(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _field(number: int, data: bytes) -> bytes:
    return b"%c%b%b" % (number << 3 | 2, _varint(len(data)), data)


@functools.lru_cache(1024)
def _varint(value: int) -> bytes:
    data = bytearray()
    while value > 127:
        data.append(value & 127 | 128)
        value >>= 7
    data.append(value)
    return bytes(data)


def _record(when: float, fields: bytes) -> bytes:
    """An `Event`, framed as a TFRecord."""
    event = struct.pack("<Bd", 9, when) + fields
    return _frame(len(event)) + event + _checksum(event)


@functools.lru_cache(1024)
def _frame(size: int) -> bytes:
    length = struct.pack("<Q", size)
    return length + _checksum(length)


def _checksum(data: bytes) -> bytes:
    """TFRecord's masked CRC-32C."""
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
