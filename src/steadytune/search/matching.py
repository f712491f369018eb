"""When a value in a stored config is the same as a value in today's space.

Stored configs are read without unpickling, so an object is known by its description alone.
"""

import sys
from typing import Any

from steadytune.experiment.values import Opaque, describe, fingerprint, is_inline


def value_key(value: Any) -> str:
    """A text that is the same for a value and for what the journal gives back for it."""
    return fingerprint(_as_stored(value))


def value_keys(value: Any) -> list[str]:
    """The keys to look for `value` under, best first: a 1 may stand in for a 1.0 that is absent."""
    value = _as_stored(value)
    keys = [fingerprint(value)]
    if type(value) is float and value.is_integer():
        keys.append(fingerprint(int(value)))
    elif type(value) is int and abs(value) <= 2**53:
        keys.append(fingerprint(float(value)))
    return keys


def _as_stored(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_stored(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_as_stored(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic) and value.dtype.kind in "biufU":
        return value.item()
    is_bulk = isinstance(value, (bytes, numpy.ndarray, numpy.generic) if numpy else bytes)
    return Opaque(describe(value)) if is_bulk and not is_inline(value) else value
