"""The launching script, as a trial has it: a `__main__` module that is filled from pickles.

The script is never run again, since it may have no `__main__` guard or be a notebook. Its classes
and functions arrive by value, and cloudpickle would give those of each pickle globals of their own,
in no module. Here they all get one module's, so they share them, and `pickle` finds them by name.
"""

import contextlib
import functools
import importlib
import io
import pickle
import sys
from collections.abc import Callable, Collection
from importlib.machinery import ModuleSpec
from types import CodeType, FunctionType, ModuleType
from typing import Any

# A key in the pickled globals of a function, which says that they are the script's.
MARK = "__steadytune_script__"
# A key which says that they are the globals of a module that the trial imports.
MODULE_MARK = "__steadytune_module__"

# The script's names that the setup does not hold, each with a function that makes its value.
spare: dict[str, Callable[[], Any]] = {}

# The original `__main__` is kept alive, since the worker may still be running in its globals.
_launcher = sys.modules["__main__"]
# By cloudpickle's id: each class that was made, and the attributes that it had when it was empty.
_classes: dict[str, tuple[type, frozenset[str]]] = {}
_filled: set[int] = set()  # the ids of the classes that have their attributes


def begin() -> None:
    """Give this process an empty script."""
    module = ModuleType("__main__")
    # With this name, multiprocessing and loky do not run `__file__` in the processes they spawn.
    module.__spec__ = ModuleSpec("__main__", None)
    vars(module)["__getattr__"] = _make_spare
    sys.modules["__main__"] = module
    spare.clear()
    _filled.clear()


def namespace() -> dict[str, Any]:
    """The script's globals in this process."""
    return vars(sys.modules["__main__"])


def _make_spare(name: str) -> Any:
    """The script module's `__getattr__`: makes a name from `spare` when it is first used."""
    if name not in spare:
        raise AttributeError(f"The script's {name!r} was not sent to this trial.")
    make = spare.pop(name)
    return namespace().setdefault(name, make())


def attribute_of(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def is_named(code: Any) -> bool:
    """Whether the script holds this class or function under its qualified name."""
    first, *rest = code.__qualname__.split(".")
    found = namespace().get(first)
    for part in rest:
        found = getattr(found, part, None)
    return found is code


def loads(data: bytes, names: Collection[str] = ()) -> Any:
    """Unpickle into the script's module. See `ScriptUnpickler` for `names`."""
    return ScriptUnpickler(io.BytesIO(data), names=names).load()


class ScriptUnpickler(pickle.Unpickler):
    """Adds a pickle's classes, functions and globals to the script, and replaces none that it has.

    `names` are the qualified names of those in the pickle that the script holds under that name.
    """

    def __init__(self, file: Any, *, names: Collection[str] = (), buffers: Any = ()) -> None:
        super().__init__(file, buffers=buffers)
        self._names = names

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        # Stored pickles name these functions, so cloudpickle keeps them from version to version.
        if module.startswith("cloudpickle") and name in _WRAPPERS:
            return functools.partial(_WRAPPERS[name], found, self._names)
        return found


def _make_function(
    make: Any, names: Collection[str], code: CodeType, scope: dict[str, Any], *rest: Any
) -> Any:
    """Make an empty function with its module's real globals, or reuse the script's equal one."""
    if MODULE_MARK in scope:
        with contextlib.suppress(Exception):  # a node of a cluster may lack the module
            scope = vars(importlib.import_module(scope["__name__"]))
        return make(code, scope, *rest)
    script = namespace()
    is_from_main = scope.get("__name__") == "__main__"
    is_from_this_script = is_from_main and scope.get("__file__") == script.get("__file__")
    if MARK not in scope and not is_from_this_script:
        return make(code, scope, *rest)
    name = code.co_qualname
    if name not in names or not name.isidentifier():
        return make(code, script, *rest)
    known = script.get(name)
    if isinstance(known, FunctionType) and known.__code__ == code:
        return known
    function = make(code, script, *rest)
    script.setdefault(name, function)
    return function


def _fill_function(fill: Any, names: Collection[str], function: FunctionType, state: Any) -> None:
    """Give a function its state, without overwriting globals that the script already has."""
    script = namespace()
    if function.__globals__ is script:
        slots = state[1]  # the first item is the function's `__dict__`
        used = slots["__globals__"]
        for name in list(used):
            if name in script:
                del used[name]
            elif name in spare and not isinstance(used[name], type):
                make = spare.pop(name)
                used[name] = make()
    fill(function, state)
    if function.__qualname__ in names and function.__qualname__.isidentifier():
        script.setdefault(function.__qualname__, function)  # a decorator's wrapper has its name now


def _make_class(make: Any, names: Collection[str], *arguments: Any) -> Any:
    """Make an empty class, or empty the one that an earlier trial of this process had."""
    key = arguments[4]  # cloudpickle's `class_tracking_id`
    if key not in _classes:
        made = make(*arguments)
        _classes[key] = made, frozenset(vars(made))
    cls, first_attributes = _classes[key]
    if id(cls) not in _filled:
        for name in vars(cls).keys() - first_attributes:  # from an earlier trial of this process
            type.__delattr__(cls, name)
    return cls


def _fill_class(fill: Any, names: Collection[str], cls: type, state: Any) -> type:
    """Give a class its attributes, once in a trial, and its name in the script."""
    if id(cls) not in _filled:
        fill(cls, state)
        _filled.add(id(cls))
    if cls.__module__ == "__main__" and cls.__name__ in names:
        namespace().setdefault(cls.__name__, cls)
    return cls


# cloudpickle makes a function or a class empty, and then fills it. Each of its steps is wrapped by
# one of ours, which gets cloudpickle's own function and the unpickler's `names` first.
_WRAPPERS: dict[str, Callable[..., Any]] = {
    "_make_function": _make_function,
    "_function_setstate": _fill_function,
    "_make_skeleton_class": _make_class,
    "_class_setstate": _fill_class,
}
