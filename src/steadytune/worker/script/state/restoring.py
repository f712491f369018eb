"""In a trial: gives a module's object the state that it has in the driver.

A pickle brings a copy of the driver's object. `object_for` picks the object that the trial will
use, and `restore` puts the copy's state into it once the whole pickle has been read.
"""

import collections
import contextlib
import copyreg
import functools
import importlib
import sys
from typing import Any

from steadytune.errors import TuneError
from steadytune.worker import notices
from steadytune.worker.script.imports import when_imported
from steadytune.worker.script.state import generators
from steadytune.worker.script.state.module_objects import (
    CONTAINERS,
    MANY_BYTES,
    Home,
    Parts,
    is_array,
    parts_of,
)
from steadytune.worker.script.state.survey import attributes_of

# Copies whose `__del__` would close or delete what the module's object now shares with them.
_kept_alive: list[Any] = []


def assign(path: tuple[str, ...], value: Any, module: Any) -> None:
    """Set a module's attribute, or with a longer `path` that of a class in it."""
    owner = functools.reduce(getattr, path[:-1], module)
    setattr(owner, path[-1], value)


def object_for(copy: Any, home: Home) -> Any:
    """In a trial: the object to use for `copy`. Unless it is the copy, `restore` must follow."""
    module, name = home.origin
    if home.is_worth_importing and not is_array(copy):
        # A node of a cluster may lack the module, and then nothing there can miss the object.
        with contextlib.suppress(Exception):
            importlib.import_module(module)
    own = attributes_of(sys.modules.get(module)).get(name)
    if type(own) is type(copy) and (not is_array(copy) or _has_same_layout(own, copy)):
        return own
    for module, name in home.places:
        when_imported(module, functools.partial(assign, (name,), copy))
    return copy


def _has_same_layout(own: Any, copy: Any) -> bool:
    """Whether a NumPy array can take the other's numbers, and is small enough to copy them."""
    if type(own).__name__ != "ndarray" or own.nbytes > MANY_BYTES:
        return False
    return bool(own.shape == copy.shape and own.dtype == copy.dtype and own.flags.writeable)


def restore(own: Any, copy: Any) -> None:
    """Give a module's object the state of the driver's."""
    kind = type(own)
    if own is copy:
        return
    if hasattr(kind, "__del__"):
        _kept_alive.append(copy)
    if is_array(own):
        own[...] = copy
    elif issubclass(kind, generators.kinds()):
        generators.set_state(own, generators.state_of(copy))
    elif hasattr(kind, "bit_generator"):
        restore(own.bit_generator, copy.bit_generator)
    elif hasattr(kind, "__setstate__") and not issubclass(kind, CONTAINERS):
        # Not `__getstate__`: a class with a `__reduce__` of its own may expect another state.
        reduced = copy.__reduce_ex__(4)
        state = reduced[2] if len(reduced) > 2 else None
        if state is not None:
            own.__setstate__(state)
    else:
        _restore_items(own, copy)
        _restore_attributes(own, copy)


def _restore_items(own: Any, copy: Any) -> None:
    """Copy a container's items, through its built-in class.

    A subclass may be frozen, or may convert what it gets.
    """
    bases: tuple[Any, ...] = (collections.OrderedDict, *CONTAINERS)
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
    """Copy an object's `__dict__` and slots."""
    attributes = attributes_of(own)
    # A dict that offers its keys as attributes is its own `__dict__`, and has its items already.
    if attributes is not own:
        kind: Any = type(own)
        if kind.__getstate__ is object.__getstate__ and not isinstance(own, CONTAINERS):
            attributes.clear()  # the copy has them all
        attributes.update(attributes_of(copy))
    for slot in copyreg._slotnames(type(own)):  # type: ignore[attr-defined]
        with contextlib.suppress(AttributeError):
            object.__setattr__(own, slot, object.__getattribute__(copy, slot))


def object_for_parts(parts: Parts, home: Home) -> Any:
    """The module's own object, which must exist, since no whole copy has come."""
    module, name = home.origin
    own = getattr(importlib.import_module(module), name, None)
    if type(own).__name__ != parts.kind:
        raise TuneError(
            f"`{module}.{name}`, a {parts.kind}, cannot be pickled, and importing {module} does "
            "not make it. Create it inside the trainable instead."
        )
    return own


def restore_parts(own: Any, parts: Parts, home: Home) -> None:
    """Put the sent parts into the module's object, and warn of those that it lacks."""
    present = parts_of(own)
    present.update(parts.sent)
    for key in parts.left_out:
        if present.get(key) is None:
            notices.tell(
                f"runs without the {key!r} that the script put into {'.'.join(home.origin)}, "
                "since that cannot be pickled. Create it inside the trainable."
            )
