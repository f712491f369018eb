"""Objects that belong to a module, such as the `CONFIG` of `from settings import CONFIG`.

A pickle holds a copy of one, and the trial's own import of the module makes a second. So the copy's
state is put into the module's object, and the trial gets that. A module that holds much data is not
imported for this: the trial gets the copy, and so does the module if it is ever imported.

This is the driver's side, which finds such objects. The trial's side is in `restoring`.
"""

import collections
import contextlib
import enum
import functools
import inspect
import logging
import os
import sys
from collections.abc import Callable, Collection, Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from steadytune.worker.libraries import is_library_file
from steadytune.worker.script.state import generators, on_demand
from steadytune.worker.script.state.sharing import Sharing
from steadytune.worker.script.state.survey import (
    Scope,
    Survey,
    attributes_of,
    instructions_of,
    is_module,
)

CONTAINERS = (dict, list, set, bytearray, collections.deque)
# These never change, or are pickled by their names.
_ATOMS = (
    type, FunctionType, ModuleType, logging.Logger, enum.Enum, os.PathLike, str, bytes, int, float,
)  # fmt: skip
_NEVER_LINKED = (*_ATOMS, tuple, frozenset)
# A module that holds more items or bytes in one object is not imported for its objects' sake.
_MANY_ITEMS = 10_000
MANY_BYTES = 2**20


class Home(NamedTuple):
    """Where modules keep an object."""

    places: list[tuple[str, str]]  # each a module and a name in it. The first module made it.
    is_worth_importing: bool  # False if that module holds much data

    @property
    def origin(self) -> tuple[str, str]:
        """The module that made the object, and its name there."""
        return self.places[0]

    @property
    def module(self) -> str:
        return self.places[0][0]


class Change(NamedTuple):
    """An attribute that the script has assigned, of a module or of a class in it."""

    module: str
    path: tuple[str, ...]
    value: Any


def is_array(value: object) -> bool:
    return hasattr(type(value), "shape") and hasattr(type(value), "__array__")


def _can_link(value: Any) -> bool:
    """Whether it has state that can change, and that can be put into another such object."""
    kind = type(value)
    if issubclass(kind, _NEVER_LINKED) or kind.__module__.startswith(("steadytune.", "typing")):
        return False
    if kind.__name__ == "memmap":  # whose state is in its file, which a copy would not write to
        return False
    if issubclass(kind, CONTAINERS) or kind is object or is_array(value):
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
    """Whether it holds much data, going by a sample of what is in it."""
    if issubclass(type(value), _ATOMS):
        return False
    size = _bytes_in(value) if is_array(value) else 0
    if size:
        return size > MANY_BYTES
    if issubclass(type(value), (*CONTAINERS, tuple)):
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
        self.named = self._find_named()  # by their ids: the objects that the script's code names
        self.places = self._find_places()  # by an object's id: each module and name that holds it
        self._has_bulk = functools.cache(self._look_for_bulk)

    def _find_named(self) -> dict[int, Any]:
        named = {
            id(value): value
            for scope in self._survey.scopes
            for value, _ in scope.expressions()
            if _can_link(value)
        }
        for function in self._survey.functions:
            code = function.__code__
            if code.co_argcount or code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
                named |= _settings_in(function)
        return named

    def _find_places(self) -> dict[int, list[tuple[str, str]]]:
        """Take every object of the user's modules, and of libraries those that the script uses."""
        survey = self._survey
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
                if name.startswith("__"):
                    continue
                is_wanted = _can_link(value) if is_own else id(value) in held
                if is_wanted:
                    places[id(value)].append((module, name))
        # Another module may import such things as `os.environ`, but each process has its own.
        for module, attributes in survey.modules.items():
            if _is_standard(module) and module != "builtins":
                for key in places.keys() & map(id, list(attributes.values())):
                    del places[key]
        if places and "argparse" in survey.modules:
            # A module's parser knows this text by its identity, which a copy would not have.
            places[id(survey.modules["argparse"]["SUPPRESS"])] = [("argparse", "SUPPRESS")]
        return dict(places)

    def home_of(self, value: Any) -> Home:
        places = self.places[id(value)]
        module, _ = places[0]
        return Home(places, is_worth_importing=not self._has_bulk(module))

    def companions(self, ids: Collection[int]) -> list[tuple[Any, int]]:
        """The objects that share parts with these, each with the bytes in the shared arrays."""
        if not ids:
            return []
        return [
            (value, sum(_bytes_in(part) for part in parts if is_array(part)))
            for value, parts in self._sharing.companions(ids)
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
        return _can_link(part) and (id(part) not in self.places or is_array(part))

    def _look_for_bulk(self, module: str) -> bool:
        attributes = list(self._survey.modules[module].items())
        return any(_is_bulky(value) for name, value in attributes if not name.startswith("__"))

    def assignments(self) -> list[Change]:
        """What the script may have assigned in modules, with the values as they are now.

        It may write `settings.DEBUG = True`, use `setattr`, or call a function of the module.
        """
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
    """Whether it is a number, a text or the like, or a small container of such."""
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
    instructions = instructions_of(function.__code__)
    names = {
        instruction.argval for instruction in instructions if instruction.opname == "STORE_GLOBAL"
    }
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
    for owner, instruction in scope.expressions():
        if not is_module(owner) and not issubclass(type(owner), type):
            continue
        attributes = attributes_of(owner)
        module = _module_name(owner)
        is_passed_on = instruction.opname.startswith("LOAD_") and "ATTR" not in instruction.opname
        if instruction.opname == "STORE_ATTR":
            yield owner, instruction.argval
        elif uses_setattr and is_passed_on and "METHOD" not in instruction.opname:
            # The name that `setattr` gets cannot be seen, so take every plain, public attribute.
            if module not in survey.own_modules:
                continue
            for name, value in list(attributes.items()):
                if not name.startswith("_") and _is_plain(value):
                    yield owner, name


class Parts(NamedTuple):
    """What can be sent of an object that cannot be pickled whole, as when it holds a lock."""

    kind: str  # the name of its class
    sent: dict[Any, Any]
    left_out: list[str]  # the names of the parts that a trial may miss


def parts_of(value: Any) -> dict[Any, Any]:
    """A plain dict's items, or any other object's attributes."""
    return value if type(value) is dict else attributes_of(value)


def _is_from_a_library(kind: type) -> bool:
    file = attributes_of(sys.modules.get(kind.__module__)).get("__file__")
    return isinstance(file, str) and is_library_file(file)


def in_parts(value: Any, can_pickle: Callable[[Any], bool]) -> Parts:
    """Split an object that cannot be pickled whole into what is sent and what is not."""
    parts = parts_of(value)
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
