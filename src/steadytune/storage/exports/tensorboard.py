"""A trial's TensorBoard events: two opening records, then one record for each result.

The few protobuf fields that this takes are written here, because importing a library that knows
them would cost every driver, and the template of its workers, far more than the writing does.
"""

import functools
import math
import os
import struct
from collections.abc import Iterator, Sequence
from typing import IO, Any

import google_crc32c

from steadytune.experiment.values import flatten

# Always the same name, so that a file made anew replaces the old one, in a bucket too.
EVENTS = "events.out.tfevents.0.steadytune"

_OPENING = 2  # how many records come before the first result
_FRAMING_BYTES = 16  # around a record's data: its length in 8 bytes, and two checksums
_NOT_PLOTTED = {"pid", "timestamp", "time_total_s", "training_iteration"}


def opening(config: dict[Any, Any], when: float) -> bytes:
    """What a file begins with: its version, and the trial's config."""
    version = _field(3, b"brain.Event:2")  # Event.file_version
    summary = _field(5, _hparams(config))  # Event.summary
    return _record(when, version) + _record(when, summary)


def events(rows: Sequence[dict[str, Any]], times: Sequence[float]) -> bytes:
    """A record for each flat result."""
    # The byte 0x10 announces Event.step, and field 5 is Event.summary.
    return b"".join(
        _record(when, b"\x10" + _varint(step_of(row)) + _field(5, _scalars(row)))
        for row, when in zip(rows, times, strict=True)
    )


def cut(path: str, kept: int) -> None:
    """Keep only the first `kept` results."""
    with open(path, "a+b") as file:
        kept_ends = list(_ends(file))[: _OPENING + kept]
        file.truncate(kept_ends[-1] if kept_ends else 0)


def count(path: str) -> int:
    """How many whole results the file has."""
    with open(path, "rb") as file:
        return max(0, sum(1 for _ in _ends(file)) - _OPENING)


def step_of(result: dict[str, Any]) -> int:
    """Where a result goes on a tracker's x axis."""
    for key in ("timesteps_total", "training_iteration"):
        value = result.get(key)
        if isinstance(value, (int, float)) and 0 < value < 2**63:
            return int(value)
    return 0


def numbers(result: dict[str, Any]) -> Iterator[tuple[str, float]]:
    """A result's numbers, by flat name."""
    metrics = {key: value for key, value in result.items() if key != "config"}
    for name, value in flatten(metrics).items():
        if _is_number(value):
            yield name, float(value)


def _ends(file: IO[bytes]) -> Iterator[int]:
    """The offset at which each whole record ends."""
    size = file.seek(0, os.SEEK_END)
    end = 0
    while end + _FRAMING_BYTES <= size:
        file.seek(end)
        end += _FRAMING_BYTES + int.from_bytes(file.read(8), "little")
        if end <= size:
            yield end


def _scalars(row: dict[str, Any]) -> bytes:
    """The `Summary` with a result's numbers."""
    return b"".join(
        [
            _before_value(name) + _float32(value)
            for name, value in row.items()
            if name not in _NOT_PLOTTED and _is_number(value) and value == value  # not NaN
        ]
    )


def _is_number(value: object) -> bool:
    """Whether it is a float, or an int that is small enough to become one."""
    return isinstance(value, float) or (isinstance(value, int) and value.bit_length() < 1000)


@functools.lru_cache(4096)
def _before_value(name: str) -> bytes:
    """A `Summary.Value` with a tag and a `simple_value`, up to the value's four bytes."""
    tag = _field(1, _utf8(f"ray/tune/{name}"))
    simple_value = b"\x15" + bytes(4)  # the four bytes count in the length, and are then cut off
    return _field(1, tag + simple_value)[:-4]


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
            encoded = b"\x20" + _varint(value)  # Value.bool_value
        elif isinstance(value, (int, float)) and abs(value) < 1e308:
            encoded = b"\x11" + struct.pack("<d", value)  # Value.number_value
        else:
            encoded = _field(3, _utf8(str(value)[:200]))  # Value.string_value
        entries += _field(1, _field(1, _utf8(name)) + _field(2, encoded))
    content = _field(3, entries)  # HParamsPluginData.session_start_info
    plugin_data = _field(1, b"hparams") + _field(2, content)
    tag = _field(1, b"_hparams_/session_start_info")
    metadata = _field(9, _field(1, plugin_data))
    return _field(1, tag + metadata)


def _utf8(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _field(number: int, data: bytes) -> bytes:
    """A protobuf field that holds bytes, text or a message. `number` must be below 16."""
    return b"%c%b%b" % (number << 3 | 2, _varint(len(data)), data)


@functools.lru_cache(1024)
def _varint(value: int) -> bytes:
    """A protobuf integer: seven bits to a byte, with the high bit set on all but the last."""
    data = bytearray()
    while value > 127:
        data.append(value & 127 | 128)
        value >>= 7
    data.append(value)
    return bytes(data)


def _record(when: float, fields: bytes) -> bytes:
    """An `Event`, framed as a TFRecord."""
    event = struct.pack("<Bd", 9, when) + fields  # the byte 9 announces Event.wall_time
    return _frame(len(event)) + event + _checksum(event)


@functools.lru_cache(1024)
def _frame(size: int) -> bytes:
    """What comes before a record's data: its length, and the checksum of that."""
    length = struct.pack("<Q", size)
    return length + _checksum(length)


def _checksum(data: bytes) -> bytes:
    """TFRecord's masked CRC-32C."""
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
