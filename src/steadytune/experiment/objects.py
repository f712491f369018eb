"""Config values that are not data, such as classes: each is pickled once, under its hash."""

import contextlib
import functools
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

import xxhash

from steadytune.experiment.outline import outline
from steadytune.experiment.references import by_value, is_reference, value_of
from steadytune.experiment.values import (
    TAG,
    Encoded,
    Encoder,
    Json,
    decode,
    describe,
    is_inline,
)

_SCALARS = frozenset({int, float, complex, str, bool, type(None), type(...)})
_MARK_DEPTH = 24


class _Known(NamedTuple):
    """An object that was encoded, as it was then."""

    encoded: Encoded
    outline: list[Any]


class Objects(Encoder):
    """Encodes and decodes configs with their objects.

    New pickles wait in `unsaved`. The driver stores them before the records that name them.

    A pickle names a module's classes and functions, but holds the code of the script's own. When
    one is read back, today's script supplies those too, so that a fix to them takes effect.
    """

    def __init__(self, read: Callable[[str], bytes] | None = None) -> None:
        self._read = read
        self._encoded: dict[int, _Known] = {}
        self._values: dict[str, Any] = {}
        self._pickles: dict[str, bytes] = {}
        self.unsaved: dict[str, bytes] = {}

    def other(self, value: Any, depth: int) -> Json:
        if is_inline(value):
            return super().other(value, depth)
        if known := self._encoded.get(id(value)):
            if known.outline == outline(value):
                return known.encoded
            # It was changed in place, so earlier trials must get theirs from its old pickle.
            del self._encoded[id(value)]
            old_key = known.encoded["key"]
            self._values[old_key] = pickle.loads(self._pickles[old_key])
        data, names = _pickled(value)
        key = xxhash.xxh3_128_hexdigest(data)
        # What a reader sees in place of the pickle.
        is_data = isinstance(value, Mapping | tuple | list | str | int | float)
        shown = Encoder().encode(value) if is_data else {TAG: "object", "value": describe(value)}
        encoded = {TAG: "pickle", "value": shown, "key": key}
        if not is_data:
            encoded["mark"] = mark_of(value)
        if names:
            encoded["names"] = names
        if key not in self._values:
            self._values[key] = value  # which also keeps its id from being reused
            self._encoded[id(value)] = _Known(encoded, outline(value))
            self._pickles[key] = self.unsaved[key] = data
        return encoded

    def decode(self, config: Json) -> Any:
        return decode(config, functools.partial(self._value, config))

    def _value(self, config: Json, key: str) -> Any:
        if key not in self._values:
            self._values[key] = pickle.loads(self.pickles(config)[key])
        return self._values[key]

    def _pickle(self, node: Encoded) -> bytes:
        key = node["key"]
        if key not in self._pickles and self._read:
            self._pickles[key] = _renewed(self._read(key), node.get("names", []))
        return self._pickles[key]

    def pickles(self, config: Json) -> dict[str, bytes]:
        """The pickles that a worker needs to decode `config`."""
        return {node["key"]: self._pickle(node) for node in pickled_nodes(config)}


def dumps(value: Any, reduce_code: Callable[[Any], Any] = lambda _: None) -> bytes:
    """Pickle for storage.

    `reduce_code` sees each of the script's classes and functions, and may say how to make it.
    """
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, part: Any) -> Any:
            if is_reference(part):
                return by_value(part)
            is_scripts = isinstance(part, type | FunctionType) and part.__module__ == "__main__"
            return (is_scripts and reduce_code(part)) or super().reducer_override(part)

    pieces: list[bytes] = []
    Pickler(SimpleNamespace(write=pieces.append)).dump(value)
    return b"".join(pieces)


def _in_script(name: str) -> Any:
    """The class or function that the script defines under this qualified name, or None."""
    found: Any = sys.modules.get("__main__")
    for part in name.split("."):
        found = getattr(found, part, None)
    is_own = isinstance(found, type | FunctionType) and found.__module__ == "__main__"
    return found if is_own and found.__qualname__ == name else None


def _pickled(value: Any) -> tuple[bytes, list[str]]:
    """The pickle, and the script's classes and functions in it that their name alone finds."""
    is_named: dict[str, bool] = {}

    def note(code: Any) -> None:
        name = code.__qualname__
        # A function that is met under a decorator's wrapper shares its name, and goes with it.
        is_inner = is_named.get(name) and hasattr(_in_script(name), "__wrapped__")
        is_named[name] = is_inner or (is_named.get(name, True) and _in_script(name) is code)

    try:
        return dumps(value, note), sorted(filter(is_named.get, is_named))
    except Exception as error:
        raise TypeError(
            f"The config value {describe(value)} cannot be pickled ({error}). "
            "Put a name for it in param_space, and create it inside the trainable."
        ) from None


def _renewed(data: bytes, names: list[str]) -> bytes:
    """A stored pickle, with today's code for those of `names` that the script still has."""
    found = {name: code for name in names if (code := _in_script(name)) is not None}
    if not found:
        return data
    # cloudpickle forgets what a class was nested in.
    found = {code.__name__: code for code in found.values() if isinstance(code, type)} | found
    # Pickled first: in the process that wrote `data`, loading it can put old methods back.
    with contextlib.suppress(Exception):  # else the trial meets the fault, and reports it
        current = {name: _pickled(code)[0] for name, code in found.items()}

        def swap(old: Any) -> Any:
            new = current.get(old.__qualname__)
            return new and (pickle.loads, (new,))

        return dumps(pickle.loads(data), swap)
    return data


def pickled_nodes(value: Json) -> Iterator[Encoded]:
    """The parts of an encoded value that stand for pickles."""
    if type(value) is dict and value.get(TAG) == "pickle":
        yield value
    elif type(value) in (dict, list):
        for item in value.values() if type(value) is dict else value:
            yield from pickled_nodes(item)


def mark_of(value: Any) -> str:
    """A hash of an object's state that, unlike its pickle, is the same in every process.

    Code counts only in a lambda. Other code is known by its name, so that it can be fixed.
    """
    seen: dict[int, tuple[Any, str]] = {}  # which also keeps the ids from being reused

    def mark(part: Any, depth: int) -> str:
        if type(part) in _SCALARS:
            return hex(part) if type(part) is int else ascii(part)
        if type(part) is bytes:
            return xxhash.xxh3_64_hexdigest(part)
        if id(part) not in seen:
            seen[id(part)] = part, ""  # for a circle
            try:
                marks = [mark(item, depth + 1) for item in _state(part) if depth < _MARK_DEPTH]
            except Exception:
                marks = []
            if isinstance(part, set | frozenset) or type(part) is dict:
                marks.sort()
            seen[id(part)] = (
                part,
                xxhash.xxh3_64_hexdigest(ascii([type(part).__name__, marks]).encode()),
            )
        return seen[id(part)][1]

    return mark(value, 0)


def _state(value: Any) -> Any:
    """The values that make `value` what it is."""
    if type(value) in (list, tuple) or isinstance(value, set | frozenset):
        return value
    if type(value) is dict:
        return value.items()
    if isinstance(value, type):
        own = vars(value).items() if value.__module__ == "__main__" else ()
        return value.__name__, {k: v for k, v in own if type(v) in _SCALARS and k[:1] != "_"}
    if is_reference(value):
        return [value_of(value)]
    if isinstance(value, type(sys)):
        return [value.__name__]
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        code = value.__code__ if value.__name__ == "<lambda>" else value.__name__
        return code, value.__defaults__, value.__kwdefaults__, cells
    if hasattr(value, "co_code"):
        return value.co_code, value.co_consts, value.co_names
    if hasattr(value, "shape") and hasattr(value, "__array__"):
        array = (value.detach().cpu() if hasattr(value, "detach") else value).__array__()
        return array.shape, array.tolist() if array.dtype.hasobject else array.tobytes()
    reduced = value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return [reduced]
    # The class goes by its name, as its code does.
    maker, arguments, *rest = (list(x) if isinstance(x, Iterator) else x for x in reduced)
    return [x.__name__ if isinstance(x, type) else x for x in (maker, *arguments, *rest)]
