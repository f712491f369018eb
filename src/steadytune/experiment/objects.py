"""Config values that are not data, such as classes: each is pickled once, under its hash."""

import contextlib
import functools
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType, ModuleType, SimpleNamespace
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
        """`read` gives the stored pickle for a key."""
        self._read = read
        self._encoded: dict[int, _Known] = {}  # by the object's id, to spare pickling it again
        # These three are by key, which is the hash of the pickle.
        self._values: dict[str, Any] = {}
        self._pickles: dict[str, bytes] = {}
        self.unsaved: dict[str, bytes] = {}

    def other(self, value: Any, depth: int) -> Json:
        """Encode an object as its pickle's key, with something readable beside it."""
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
            self._pickles[key] = data
            self.unsaved[key] = data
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
    pieces: list[bytes] = []
    file = SimpleNamespace(write=pieces.append)  # this package may not import `io`
    pickler = _pickler_class()(file)
    pickler.reduce_code = reduce_code
    pickler.dump(value)
    return b"".join(pieces)


@functools.cache
def _pickler_class() -> Any:
    """Made at the first call, since a reader of a run never imports cloudpickle."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        reduce_code: Callable[[Any], Any]

        def reducer_override(self, part: Any) -> Any:
            if is_reference(part):
                return by_value(part)
            if isinstance(part, type | FunctionType) and part.__module__ == "__main__":
                reduced = self.reduce_code(part)
                if reduced:
                    return reduced
            return super().reducer_override(part)

    return Pickler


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
        if is_named.get(name) and hasattr(_in_script(name), "__wrapped__"):
            return
        # A name counts only if all the code that is met under it is what the script calls so.
        is_named[name] = is_named.get(name, True) and _in_script(name) is code

    try:
        data = dumps(value, note)
        return data, sorted(name for name, is_found in is_named.items() if is_found)
    except Exception as error:
        raise TypeError(
            f"The config value {describe(value)} cannot be pickled ({error}). "
            "Put a name for it in param_space, and create it inside the trainable."
        ) from None


def _renewed(data: bytes, names: list[str]) -> bytes:
    """A stored pickle, with today's code for those of `names` that the script still has."""
    found = {}
    for name in names:
        code = _in_script(name)
        if code is not None:
            found[name] = code
    if not found:
        return data
    # cloudpickle forgets what a class was nested in, so a class goes by its bare name too.
    by_bare_name = {code.__name__: code for code in found.values() if isinstance(code, type)}
    found = by_bare_name | found
    # If this fails, the old pickle is used. The trial then meets any fault in it, and reports it.
    with contextlib.suppress(Exception):
        # Pickle today's code first. In the process that wrote `data`, loading it can put old
        # methods back on the script's classes.
        current = {name: _pickled(code)[0] for name, code in found.items()}

        def swap(old: Any) -> Any:
            new = current.get(old.__qualname__)
            return (pickle.loads, (new,)) if new else None

        return dumps(pickle.loads(data), swap)
    return data


def pickled_nodes(value: Json) -> Iterator[Encoded]:
    """The parts of an encoded value that stand for pickles."""
    if type(value) is dict and value.get(TAG) == "pickle":
        yield value
    elif type(value) is dict:
        for item in value.values():
            yield from pickled_nodes(item)
    elif type(value) is list:
        for item in value:
            yield from pickled_nodes(item)


def mark_of(value: Any) -> str:
    """A hash of an object's state that, unlike its pickle, is the same in every process.

    Code counts only in a lambda. Other code is known by its name, so that it can be fixed.
    """
    # By id: each part and its mark. Holding the part keeps its id from being reused.
    seen: dict[int, tuple[Any, str]] = {}

    def mark(part: Any, depth: int) -> str:
        if type(part) in _SCALARS:
            return hex(part) if type(part) is int else ascii(part)
        if type(part) is bytes:
            return xxhash.xxh3_64_hexdigest(part)
        if id(part) in seen:
            _, digest = seen[id(part)]
            return digest
        seen[id(part)] = (part, "")  # what a circular reference to it counts as
        try:
            marks = [mark(item, depth + 1) for item in _state(part) if depth < _MARK_DEPTH]
        except Exception:
            marks = []
        if isinstance(part, set | frozenset) or type(part) is dict:
            marks.sort()
        digest = xxhash.xxh3_64_hexdigest(ascii([type(part).__name__, marks]).encode())
        seen[id(part)] = (part, digest)
        return digest

    return mark(value, 0)


def _state(value: Any) -> Any:
    """The values that make `value` what it is."""
    if type(value) in (list, tuple) or isinstance(value, set | frozenset):
        return value
    if type(value) is dict:
        return value.items()
    if isinstance(value, type):
        attributes = vars(value) if value.__module__ == "__main__" else {}
        constants = {
            name: item
            for name, item in attributes.items()
            if type(item) in _SCALARS and not name.startswith("_")
        }
        return value.__name__, constants
    if is_reference(value):
        return [value_of(value)]
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        code = value.__code__ if value.__name__ == "<lambda>" else value.__name__
        return code, value.__defaults__, value.__kwdefaults__, cells
    if hasattr(value, "co_code"):
        return value.co_code, value.co_consts, value.co_names
    if hasattr(value, "shape") and hasattr(value, "__array__"):
        if hasattr(value, "detach"):  # a PyTorch tensor
            value = value.detach().cpu()
        array = value.__array__()
        content = array.tolist() if array.dtype.hasobject else array.tobytes()
        return array.shape, content
    reduced = value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return [reduced]
    maker, arguments, *rest = (
        list(part) if isinstance(part, Iterator) else part for part in reduced
    )
    # A class counts only by its name here, so that its code can be fixed.
    return [
        part.__name__ if isinstance(part, type) else part for part in (maker, *arguments, *rest)
    ]
