"""Configs and metrics as standard JSON that keeps their types.

Whatever JSON lacks is written as `{"$type": kind, "value": ...}`. The state holds values in this
encoded form, which nothing changes in place; users get a decoded copy.
"""

import base64
import enum
import math
import numbers
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, TypeAlias

from steadytune.experiment.references import is_reference

Json: TypeAlias = Any
Encoded: TypeAlias = dict[str, Json]

TAG = "$type"
MAX_DEPTH = 32
MAX_REPORT_BYTES = 16 * 2**20
_MAX_INLINE_BYTES = 2**16
_INLINE_DTYPE_KINDS = "biufcmMSU"  # NumPy's numbers, times and strings, whose bytes say it all
_CONTAINERS = frozenset({dict, list})
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


@dataclass(frozen=True)
class Opaque:
    """Stands for a value that is not data, such as a class, where nothing is unpickled."""

    description: str

    def __repr__(self) -> str:
        return self.description


def describe(value: object) -> str:
    """A short text for any value, the same in every process."""
    if callable(value) and hasattr(value, "__qualname__"):
        return clean(f"{getattr(value, '__module__', '?')}.{value.__qualname__}")
    if is_reference(value):
        return "ObjectRef"
    text = _ADDRESS.sub("", repr(value))
    return clean(text if len(text) <= 200 else text[:197] + "...")


def clean(text: str) -> str:
    """`text` without lone surrogates, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _tagged(kind: str, value: Json, **more: Json) -> Encoded:
    return {TAG: kind, "value": value, **more}


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _is_text(text: str) -> bool:
    """Whether UTF-8 can hold the string as it is."""
    return text.isascii() or clean(text) == text


class Encoder:
    """Encodes the built-in types. Subclasses say what becomes of the others."""

    def encode(self, value: Any, depth: int = 0) -> Json:
        """Only the exact built-in types are encoded here. Their subclasses go to `other`."""
        kind = type(value)
        if kind is float:
            return value if math.isfinite(value) else _tagged("float", repr(value))
        if kind is int:
            return value if value.bit_length() < 64 else _tagged("int", hex(value))
        if kind is bool or value is None:
            return value
        if kind is str:
            self.count(len(value))
            if _is_text(value):
                return value
            return _tagged("str", _base64(value.encode(errors="surrogatepass")))
        if kind in (dict, list, tuple, set, frozenset):
            return self._container(value, depth + 1)
        if kind is complex:
            return _tagged("complex", repr(value))
        if kind is type(Path()):
            return _tagged("path", self.encode(str(value)))
        return self.other(value, depth)

    def _container(self, value: Any, depth: int) -> Json:
        if depth > MAX_DEPTH:
            raise self.too_deep()
        self.count(8 * len(value))
        if type(value) is not dict:
            items = [self.encode(item, depth) for item in value]
            if isinstance(value, set | frozenset):
                items.sort(key=repr)
            return items if type(value) is list else _tagged(type(value).__name__, items)
        # A dict stays a JSON object if its keys allow that. Otherwise it becomes a list of pairs.
        if TAG not in value and set(map(type, value)) <= {str}:
            all_keys = "".join(value)
            if _is_text(all_keys):
                self.count(len(all_keys))
                return {key: self.encode(item, depth) for key, item in value.items()}
        pairs = [[self.encode(key, depth), self.encode(item, depth)] for key, item in value.items()]
        return _tagged("dict", pairs)

    def count(self, size: int) -> None:
        """Note that about `size` more bytes were encoded."""

    def too_deep(self) -> ValueError:
        return ValueError(f"A config may nest {MAX_DEPTH} deep. This one is deeper, or circular.")

    def other(self, value: Any, depth: int) -> Json:
        """Encode a value that is of no built-in type, without pickling it."""
        numpy = sys.modules.get("numpy")
        if isinstance(value, bytes):
            self.count(len(value))
            return _tagged("bytes", _base64(value))
        if numpy and isinstance(value, numpy.ndarray | numpy.generic):
            self.count(value.nbytes)
            if value.dtype.kind not in _INLINE_DTYPE_KINDS or not value.dtype.itemsize:
                return self.encode(value.tolist(), depth)
            shape = list(value.shape) if isinstance(value, numpy.ndarray) else None
            return _tagged("numpy", _base64(value.tobytes()), dtype=value.dtype.str, shape=shape)
        if isinstance(value, Mapping):
            return self.encode(dict(value), depth)
        if not isinstance(value, enum.Enum):
            bases: tuple[type, ...] = (int, float, str, list, tuple)
            for base in bases:
                if isinstance(value, base):
                    return self.encode(base(value), depth)
        return _tagged("object", describe(value))


class _MetricsEncoder(Encoder):
    """Encodes one report. It refuses one that is too large, and turns tensors into plain data."""

    def __init__(self) -> None:
        self._left = MAX_REPORT_BYTES  # how many more bytes the report may take

    def count(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise self._refusal(f"hold {MAX_REPORT_BYTES // 2**20} MB, and this one is larger")

    def too_deep(self) -> ValueError:
        return self._refusal(f"nest {MAX_DEPTH} deep, and this one is deeper or circular")

    @staticmethod
    def _refusal(limit: str) -> ValueError:
        return ValueError(
            f"One report may {limit}. Write such data to a folder and report it as a checkpoint: "
            "report(metrics, checkpoint=Checkpoint.from_directory(folder))."
        )

    def other(self, value: Any, depth: int) -> Json:
        if isinstance(value, type):
            return super().other(value, depth)
        if hasattr(value, "shape") and hasattr(value, "__array__"):
            return self._array(value, depth)
        if isinstance(value, numbers.Number) and not isinstance(value, int | complex):
            return self.encode(float(value))  # type: ignore[arg-type]
        return super().other(value, depth)

    def _array(self, value: Any, depth: int) -> Json:
        """Any framework's tensor becomes a Python number or a NumPy array."""
        import numpy

        elements = math.prod(value.shape)
        if elements > self._left:
            self.count(elements)  # which raises, before a huge tensor is copied
        if hasattr(value, "detach"):
            value = value.detach().cpu()
            if value.is_floating_point() and value.element_size() < 4:
                value = value.float()  # NumPy has no bfloat16
            value = value.numpy()
        array = numpy.asarray(value)
        if array.ndim:
            return super().other(array, depth)
        return self.encode(float(array) if array.dtype.kind == "f" else array.item(), depth)


def encode_metrics(metrics: Mapping[Any, Any]) -> Encoded:
    """Encode one report. Scalars become Python numbers; top-level keys become strings."""
    named = {clean(str(key)): value for key, value in metrics.items()}
    if TAG in named:
        raise ValueError(f"A metric cannot be named {TAG!r}. Give it another name.")
    encoded: Encoded = _MetricsEncoder().encode(named)
    return encoded


def fingerprint(value: Any) -> str:
    """A short text that is equal for equal values, in any process."""
    import msgspec
    import xxhash

    return xxhash.xxh3_64_hexdigest(msgspec.json.encode(Encoder().encode(value), order="sorted"))


def is_inline(value: Any) -> bool:
    """Whether `Encoder.other` keeps this value's type, in few enough bytes for every trial."""
    numpy = sys.modules.get("numpy")
    if numpy and (type(value) is numpy.ndarray or isinstance(value, numpy.generic)):
        return value.dtype.kind in _INLINE_DTYPE_KINDS and value.nbytes <= _MAX_INLINE_BYTES
    return type(value) is bytes and len(value) <= _MAX_INLINE_BYTES


def decode(value: Json, unpickle: Callable[[str], Any] | None = None) -> Any:
    """A fresh copy of what was encoded. Without `unpickle`, objects are `Opaque` descriptions."""
    kind = type(value)
    if kind is list:
        return [decode(item, unpickle) for item in value]
    if kind is not dict:
        return value
    if TAG not in value:
        if _CONTAINERS.isdisjoint(map(type, value.values())):  # a shortcut for a flat dict
            return value.copy()
        return {key: decode(item, unpickle) for key, item in value.items()}
    tag = value[TAG]
    inner = value["value"]
    if tag == "pickle":
        return unpickle(value["key"]) if unpickle else decode(inner)
    if tag == "dict":
        return {decode(key, unpickle): decode(item, unpickle) for key, item in inner}
    if tag == "numpy":
        import numpy

        array = numpy.frombuffer(base64.b64decode(inner), dtype=value["dtype"])
        return array[0] if value["shape"] is None else array.reshape(value["shape"]).copy()
    return _DECODERS[tag](decode(inner, unpickle))


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "int": lambda digits: int(digits, 16),
    "str": lambda text: base64.b64decode(text).decode(errors="surrogatepass"),
    "bytes": base64.b64decode,
    "complex": complex,
    "path": Path,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "object": Opaque,
}


def plain(value: Any) -> Any:
    """A decoded value as what `json.dumps` takes, for files and pages. Types are not kept."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item) for item in value]
    if hasattr(value, "tolist") and not isinstance(value, type):
        return plain(value.tolist())
    return str(value) if isinstance(value, PurePath) else describe(value)


def flatten(nested: Mapping[Any, Any], delimiter: str = "/") -> dict[str, Any]:
    """`{"a": {"b": 1}}` as `{"a/b": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, dict):
            for below, item in flatten(value, delimiter).items():
                flat[f"{key}{delimiter}{below}"] = item
        else:
            flat[str(key)] = value
    return flat


def copied(value: Any) -> Any:
    """A copy of the plain containers. Other objects keep their identity."""
    if type(value) is dict:
        return {key: copied(item) for key, item in value.items()}
    return [copied(item) for item in value] if type(value) is list else value
