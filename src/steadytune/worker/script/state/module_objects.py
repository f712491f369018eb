"""Objects that belong to a module, such as the `CONFIG` of `from settings import CONFIG`.

A pickle holds a copy of one, and the trial's own import of the module makes a second. So the copy's
state is put into the module's object, and the trial gets that. A module that holds much data is not
imported for this: the trial gets the copy, and so does the module if it is ever imported.
"""

import collections
import contextlib
import copyreg
import dis
import enum
import functools
import importlib
import logging
import os
import sys
from collections.abc import Callable, Collection, Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from steadytune.errors import TuneError
from steadytune.worker import notices
from steadytune.worker.libraries import is_library_file
from steadytune.worker.script.imports import when_imported
from steadytune.worker.script.state import generators, on_demand
from steadytune.worker.script.state.sharing import Sharing
from steadytune.worker.script.state.survey import Scope, Survey, attributes_of, is_module

_CONTAINERS = (dict, list, set, bytearray, collections.deque)
# These never change, or are pickled by their names.
_NEVER_LINKED = (
    type, FunctionType, ModuleType, logging.Logger, enum.Enum, os.PathLike, str, bytes, int, float,
    tuple, frozenset,
)  # fmt: skip
_MANY_ITEMS = 10_000
_MANY_BYTES = 2**20

# Copies whose `__del__` would close or delete what the module's object now shares with them.
_kept_alive: list[Any] = []


class Home(NamedTuple):
    """Where modules keep an object."""

    places: list[tuple[str, str]]  # each a module and a name in it. The first module made it.
    is_worth_importing: bool


class Change(NamedTuple):
    """An attribute that the script has assigned, of a module or of a class in it."""

    module: str
    path: tuple[str, ...]
    value: Any


def _is_array(value: object) -> bool:
    return hasattr(type(value), "shape") and hasattr(type(value), "__array__")


def _can_link(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, _NEVER_LINKED) or kind.__module__.startswith(("steadytune.", "typing")):
        return False
    if kind.__name__ == "memmap":  # whose state is in its file, which a copy would not write to
        return False
    if issubclass(kind, _CONTAINERS) or kind is object or _is_array(value):
        return True
    if issubclass(kind, generators.kinds()) or kind.__module__.startswith("numpy.random"):
        return True
    has_state = kind.__dictoffset__ != 0 or bool(getattr(kind, "__slots__", ()))
    is_routine = "__wrapped__" in attributes_of(value) or hasattr(kind, "__self__")
    return has_state and not is_routine


def _bytes_in(array: Any) -> int:
    """Roughly, or 0 if its shape does not tell."""
    with contextlib.suppress(Exception):
        return int(functools.reduce(int.__mul__, array.shape, 8))
    return 0


def _is_bulky(value: Any, depth: int = 2) -> bool:
    if issubclass(type(value), _NEVER_LINKED[:-2]):
        return False
    if _is_array(value) and (size := _bytes_in(value)):
        return size > _MANY_BYTES
    if issubclass(type(value), (*_CONTAINERS, tuple)):
        if len(value) > _MANY_ITEMS:
            return True
        parts = dict.values(value) if isinstance(value, dict) else value
    else:
        parts = attributes_of(value).values()
    return depth > 0 and any(_is_bulky(part, depth - 1) for part in list(parts)[:100])


def _is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


class ModuleObjects:
    """The driver's side: which objects belong to modules, and which the script may have changed."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        # By their ids: the objects that the script's code names.
        self.named = {
            id(value): value
            for scope in survey.scopes
            for value, _ in scope.expressions()
            if _can_link(value)
        }
        for function in survey.functions:
            if function.__code__.co_argcount or function.__code__.co_flags & 0b1100:
                self.named |= _settings_in(function)
        held = {id(value) for value in list(survey.script.values()) if _can_link(value)}
        held |= self.named.keys()
        places = collections.defaultdict(list)
        for module, attributes in survey.modules.items():
            is_own = module in survey.own_modules
            if not is_own and (_is_standard(module) or module.startswith(("steadytune", "ray."))):
                continue
            # A library may also hold the script's objects, as caches do, under other names.
            names = list(attributes) if is_own else survey.names.intersection(attributes)
            for name in names:
                value = attributes[name]
                if not name.startswith("__") and (
                    _can_link(value) if is_own else id(value) in held
                ):
                    places[id(value)].append((module, name))
        # Another module may import such things as `os.environ`, but each process has its own.
        for module, attributes in survey.modules.items():
            if _is_standard(module) and module != "builtins":
                for key in places.keys() & map(id, list(attributes.values())):
                    del places[key]
        if places and "argparse" in survey.modules:
            # A module's parser knows this text by its identity, which a copy would not have.
            places[id(survey.modules["argparse"]["SUPPRESS"])] = [("argparse", "SUPPRESS")]
        self.places = dict(places)  # by the object's id
        self._has_bulk = functools.cache(self._look_for_bulk)

    def home_of(self, value: Any) -> Home:
        places = self.places[id(value)]
        return Home(places, is_worth_importing=not self._has_bulk(places[0][0]))

    def companions(self, ids: Collection[int]) -> list[tuple[Any, int]]:
        """The objects that share parts with these, each with the bytes in the shared arrays."""
        return [
            (value, sum(_bytes_in(part) for part in parts if _is_array(part)))
            for value, parts in (self._sharing.companions(ids) if ids else ())
            if not _is_bulky(value)
        ]

    @functools.cached_property
    def _sharing(self) -> Sharing:
        objects = {
            id(value): value
            for attributes in self._survey.own_modules.values()
            for value in list(attributes.values())
            if id(value) in self.places
        }
        return Sharing(objects.values(), self._is_replaced)

    def _is_replaced(self, part: Any) -> bool:
        """Whether a trial gets a copy of it, and not its module's own with the copy's state."""
        return _can_link(part) and (id(part) not in self.places or _is_array(part))

    def _look_for_bulk(self, module: str) -> bool:
        attributes = list(self._survey.modules[module].items())
        return any(_is_bulky(value) for name, value in attributes if not name.startswith("__"))

    def assignments(self) -> list[Change]:
        """As in `settings.DEBUG = True`, or through `setattr` or a function of the module."""
        changes = {}
        for scope in self._survey.scopes:
            for owner, name in _assigned_in(scope, self._survey):
                module = _module_name(owner)
                path = (name,) if is_module(owner) else (*owner.__qualname__.split("."), name)
                is_importable = module in self._survey.modules and "<locals>" not in path
                if is_importable and not _is_standard(module) and name in attributes_of(owner):
                    changes[module, path] = attributes_of(owner)[name]
        for function in self._survey.functions:
            for name, value in _set_by(function).items():
                if function.__module__ in self._survey.modules:
                    changes[function.__module__, (name,)] = value
        return [Change(module, path, value) for (module, path), value in changes.items()]


def _module_name(owner: Any) -> str:
    """Of a module, or of the module that defines a class."""
    return str(attributes_of(owner).get("__name__" if is_module(owner) else "__module__"))


def _is_plain(value: Any, depth: int = 6) -> bool:
    if type(value) in (dict, list, tuple, set):
        parts = value.values() if type(value) is dict else value
        is_small = depth > 0 and len(value) < _MANY_ITEMS
        return is_small and all(_is_plain(part, depth - 1) for part in parts)
    return issubclass(type(value), int | float | str | os.PathLike | enum.Enum | None)


def _settings_in(function: FunctionType) -> dict[int, Any]:
    """The public containers of plain data that a function may put its arguments into."""
    names = (name for name in function.__code__.co_names if not name.startswith("_"))
    values = map(function.__globals__.get, names)
    return {id(value): value for value in values if _can_link(value) and _is_plain(value)}


def _set_by(function: FunctionType) -> dict[str, Any]:
    """The globals that a setter assigns.

    One that takes nothing, or assigns more than plain data, prepares its own process instead.
    """
    steps = dis.get_instructions(function)
    names = {step.argval for step in steps if step.opname == "STORE_GLOBAL"}
    values = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
    if not function.__code__.co_argcount or not all(map(_is_plain, values.values())):
        return {}
    flags = {name for name in values if name.startswith("_") and isinstance(values[name], bool)}
    if _may_fill_a_cache(function):
        flags |= on_demand.guards_of(function)
    return {name: value for name, value in values.items() if name not in flags}


def _may_fill_a_cache(function: FunctionType) -> bool:
    """Whether it names an object that is not sent for its sake, or a function that may do so."""
    sent = _settings_in(function)
    named = map(function.__globals__.get, function.__code__.co_names)
    return any(
        type(value) is FunctionType or (_can_link(value) and id(value) not in sent)
        for value in named
        if value is not None
    )


def _assigned_in(scope: Scope, survey: Survey) -> Iterator[tuple[Any, str]]:
    """The modules and classes whose attributes the code assigns, with each attribute's name."""
    uses_setattr = "setattr" in scope.code.co_names
    for owner, step in scope.expressions():
        if not is_module(owner) and not issubclass(type(owner), type):
            continue
        attributes = attributes_of(owner)
        module = _module_name(owner)
        is_passed_on = step.opname.startswith("LOAD_") and "ATTR" not in step.opname
        if step.opname == "STORE_ATTR":
            yield owner, step.argval
        elif uses_setattr and is_passed_on and "METHOD" not in step.opname:
            for name, value in list(attributes.items()) if module in survey.own_modules else ():
                if not name.startswith("_") and _is_plain(value):
                    yield owner, name


def assign(path: tuple[str, ...], value: Any, module: Any) -> None:
    setattr(functools.reduce(getattr, path[:-1], module), path[-1], value)


def object_for(copy: Any, home: Home) -> Any:
    """In a trial: the object to use for `copy`. Unless it is the copy, `restore` must follow."""
    module, name = home.places[0]
    if home.is_worth_importing and not _is_array(copy):
        # A node of a cluster may lack the module, and then nothing there can miss the object.
        with contextlib.suppress(Exception):
            importlib.import_module(module)
    own = attributes_of(sys.modules.get(module)).get(name)
    if type(own) is type(copy) and (not _is_array(copy) or _has_same_layout(own, copy)):
        return own
    for module, name in home.places:
        when_imported(module, functools.partial(assign, (name,), copy))
    return copy


def _has_same_layout(own: Any, copy: Any) -> bool:
    """Whether a NumPy array can take the other's numbers, and is small enough to copy them."""
    if type(own).__name__ != "ndarray" or own.nbytes > _MANY_BYTES:
        return False
    return bool(own.shape == copy.shape and own.dtype == copy.dtype and own.flags.writeable)


def restore(own: Any, copy: Any) -> None:
    """Give a module's object the state of the driver's."""
    kind = type(own)
    if own is copy:
        return
    if hasattr(kind, "__del__"):
        _kept_alive.append(copy)
    if _is_array(own):
        own[...] = copy
    elif issubclass(kind, generators.kinds()):
        generators.set_state(own, generators.state_of(copy))
    elif hasattr(kind, "bit_generator"):
        restore(own.bit_generator, copy.bit_generator)
    elif hasattr(kind, "__setstate__") and not issubclass(kind, _CONTAINERS):
        # Not `__getstate__`: a class with a `__reduce__` of its own may expect another state.
        recipe = copy.__reduce_ex__(4)
        if len(recipe) > 2 and recipe[2] is not None:
            own.__setstate__(recipe[2])
    else:
        _restore_items(own, copy)
        _restore_attributes(own, copy)


def _restore_items(own: Any, copy: Any) -> None:
    """Through the built-in class, since a subclass may be frozen or may convert what it gets."""
    bases: tuple[Any, ...] = (collections.OrderedDict, *_CONTAINERS)
    base = next((base for base in bases if issubclass(type(own), base)), None)
    if base is None:
        return
    items = list(base.items(copy) if issubclass(base, dict) else base.__iter__(copy))
    base.clear(own)
    if issubclass(base, dict):
        for key, value in items:
            base.__setitem__(own, key, value)
    elif base is set:
        set.update(own, items)
    else:
        base.extend(own, items)


def _restore_attributes(own: Any, copy: Any) -> None:
    attributes = attributes_of(own)
    if attributes is not own:  # as it is in a dict that offers its keys as attributes
        kind: Any = type(own)
        if kind.__getstate__ is object.__getstate__ and not isinstance(own, _CONTAINERS):
            attributes.clear()  # the copy has them all
        attributes.update(attributes_of(copy))
    for slot in copyreg._slotnames(type(own)):  # type: ignore[attr-defined]
        with contextlib.suppress(AttributeError):
            object.__setattr__(own, slot, object.__getattribute__(copy, slot))


class Parts(NamedTuple):
    """What can be sent of an object that cannot be pickled whole, as when it holds a lock."""

    kind: str  # the name of its class
    sent: dict[Any, Any]
    left_out: list[str]


def _parts_of(value: Any) -> dict[Any, Any]:
    return value if type(value) is dict else attributes_of(value)


def _is_from_a_library(kind: type) -> bool:
    file = attributes_of(sys.modules.get(kind.__module__)).get("__file__")
    return isinstance(file, str) and is_library_file(file)


def in_parts(value: Any, can_pickle: Callable[[Any], bool]) -> Parts:
    parts = _parts_of(value)
    if type(value) is not dict and _is_from_a_library(type(value)):
        # The private parts of a pool or a client describe its own process's threads and sockets.
        parts = {key: part for key, part in parts.items() if not str(key).startswith("_")}
    sent = {key: part for key, part in parts.items() if can_pickle(part)}
    left_out = [key for key in parts if key not in sent and isinstance(key, str)]
    remade = on_demand.made_again(value, left_out)
    return Parts(
        kind=type(value).__name__,
        sent={key: part for key, part in sent.items() if key not in remade},
        left_out=[key for key in left_out if key not in remade],
    )


def object_for_parts(parts: Parts, home: Home) -> Any:
    module, name = home.places[0]
    own = getattr(importlib.import_module(module), name, None)
    if type(own).__name__ != parts.kind:
        raise TuneError(
            f"`{module}.{name}`, a {parts.kind}, cannot be pickled, and importing {module} does "
            "not make it. Create it inside the trainable instead."
        )
    return own


def restore_parts(own: Any, parts: Parts, home: Home) -> None:
    present = _parts_of(own)
    present.update(parts.sent)
    for key in parts.left_out:
        if present.get(key) is None:
            notices.tell(
                f"runs without the {key!r} that the script put into {'.'.join(home.places[0])}, "
                "since that cannot be pickled. Create it inside the trainable."
            )
