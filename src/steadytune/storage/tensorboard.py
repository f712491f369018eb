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

from steadytune.experiment.values import flatten

# Always the same name, so that a file made anew replaces the old one, in a bucket too.
EVENTS = "events.out.tfevents.0.steadytune"

_OPENING = 2
_NOT_PLOTTED = {"config", "pid", "timestamp", "time_total_s", "training_iteration"}


def append(path: Path, results: Sequence[dict[str, Any]], times: Sequence[float]) -> None:
    with open(path, "ab") as file:
        if results and not file.tell():
            file.write(_record(times[0], _field(3, b"brain.Event:2")))
            file.write(_record(times[0], _field(5, _hparams(results[0]["config"]))))
        for result, when in zip(results, times, strict=True):
            step = b"\x10" + _varint(step_of(result))
            file.write(_record(when, step + _field(5, _scalars(result))))


def cut(path: Path, kept: int) -> None:
    """Keep only the first `kept` results."""
    with open(path, "a+b") as file:
        ends = [0, *_ends(file)][: _OPENING + kept + 1]
        file.truncate(ends[-1] if kept else 0)


def count(path: Path) -> int:
    """How many whole results the file has."""
    with open(path, "rb") as file:
        return max(0, sum(1 for _ in _ends(file)) - _OPENING)


def step_of(result: dict[str, Any]) -> int:
    """Where a result goes on a tracker's x axis."""
    for key in ("timesteps_total", "training_iteration"):
        if isinstance(value := result.get(key), int | float) and 0 < value < 2**63:
            return int(value)
    return 0


def numbers(result: dict[str, Any]) -> Iterator[tuple[str, float]]:
    """A result's numbers, by flat name."""
    for name, value in flatten({k: v for k, v in result.items() if k != "config"}).items():
        if isinstance(value, float) or (isinstance(value, int) and value.bit_length() < 1024):
            yield name, float(value)


def _ends(file: IO[bytes]) -> Iterator[int]:
    size, end = file.seek(0, os.SEEK_END), 0
    while end + 16 <= size:
        file.seek(end)
        end += 16 + int.from_bytes(file.read(8), "little")
        if end <= size:
            yield end


def _scalars(result: dict[str, Any]) -> bytes:
    return b"".join(
        _before_value(name) + _float32(value)
        for name, value in numbers(result)
        if name not in _NOT_PLOTTED and not math.isnan(value)
    )


@functools.lru_cache(4096)
def _before_value(name: str) -> bytes:
    """A `Summary.Value` with a tag and a `simple_value`, up to the value's four bytes."""
    return _field(1, _field(1, _utf8(f"ray/tune/{name}")) + b"\x15" + bytes(4))[:-4]


def _float32(value: float) -> bytes:
    try:
        return struct.pack("<f", value)
    except OverflowError:
        return struct.pack("<f", math.copysign(math.inf, value))


def _hparams(config: dict[Any, Any]) -> bytes:
    """The `Summary` from which the HParams tab learns a config."""
    entries = b""
    for name, value in flatten(config).items():
        if isinstance(value, bool):
            encoded = b"\x20" + _varint(value)
        elif isinstance(value, int | float) and abs(value) < 1e308:
            encoded = b"\x11" + struct.pack("<d", value)
        else:
            encoded = _field(3, _utf8(str(value)[:200]))
        entries += _field(1, _field(1, _utf8(name)) + _field(2, encoded))
    plugin = _field(1, b"hparams") + _field(2, _field(3, entries))
    return _field(1, _field(1, b"_hparams_/session_start_info") + _field(9, _field(1, plugin)))


def _utf8(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _field(number: int, data: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(data)) + data


def _varint(value: int) -> bytes:
    data = bytearray()
    while value > 127:
        data.append(value & 127 | 128)
        value >>= 7
    data.append(value)
    return bytes(data)


def _record(when: float, fields: bytes) -> bytes:
    """An `Event`, framed as a TFRecord."""
    event = b"\x09" + struct.pack("<d", when) + fields
    length = struct.pack("<Q", len(event))
    return length + _checksum(length) + event + _checksum(event)


@functools.cache
def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [crc >> 1 ^ (0x82F63B78 if crc & 1 else 0) for crc in table]
    return table


def _checksum(data: bytes) -> bytes:
    """TFRecord's masked CRC-32C."""
    table, crc = _crc_table(), 0xFFFFFFFF
    for byte in data:
        crc = table[crc & 255 ^ byte] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
