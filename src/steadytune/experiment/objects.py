"""Config values that are not data, such as classes: each is pickled once, under its hash."""

import pickle
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import xxhash

from steadytune.experiment.values import (
    TAG,
    Encoded,
    Encoder,
    Json,
    decode,
    describe,
    is_inline,
)


class Objects(Encoder):
    """Encodes and decodes configs with their objects.

    New pickles wait in `unsaved`. The driver stores them before the records that name them.
    """

    def __init__(self, read: Callable[[str], bytes] | None = None) -> None:
        self._read = read
        self._encoded: dict[int, Encoded] = {}
        self._values: dict[str, Any] = {}
        self._pickles: dict[str, bytes] = {}
        self.unsaved: dict[str, bytes] = {}

    def other(self, value: Any, depth: int) -> Json:
        if is_inline(value):
            return super().other(value, depth)
        if id(value) in self._encoded:
            return self._encoded[id(value)]
        data = _pickled(value)
        key = xxhash.xxh3_128_hexdigest(data)
        # What a reader sees in place of the pickle.
        is_data = isinstance(value, Mapping | tuple | list | str | int | float)
        shown = Encoder().encode(value) if is_data else {TAG: "object", "value": describe(value)}
        encoded = {TAG: "pickle", "value": shown, "key": key}
        if key not in self._values:
            self._values[key] = value  # which also keeps its id from being reused
            self._encoded[id(value)] = encoded
            self._pickles[key] = self.unsaved[key] = data
        return encoded

    def decode(self, config: Json) -> Any:
        return decode(config, self._value)

    def _value(self, key: str) -> Any:
        if key not in self._values:
            self._values[key] = pickle.loads(self._pickle(key))
        return self._values[key]

    def _pickle(self, key: str) -> bytes:
        if key not in self._pickles and self._read:
            self._pickles[key] = self._read(key)
        return self._pickles[key]

    def pickles(self, config: Json) -> dict[str, bytes]:
        """The pickles that a worker needs to decode `config`."""
        return {key: self._pickle(key) for key in _keys(config)}


def _pickled(value: Any) -> bytes:
    import cloudpickle

    try:
        data: bytes = cloudpickle.dumps(value)
    except Exception as error:
        raise TypeError(
            f"The config value {describe(value)} cannot be pickled ({error}). "
            "Put a name for it in param_space, and create it inside the trainable."
        ) from None
    return data


def _keys(value: Json) -> Iterator[str]:
    if type(value) is dict and value.get(TAG) == "pickle":
        yield value["key"]
    elif type(value) in (dict, list):
        for item in value.values() if type(value) is dict else value:
            yield from _keys(item)
