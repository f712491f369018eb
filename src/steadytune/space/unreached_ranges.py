"""Finds ranges that a search does not reach, and that trials would get as they are."""

import gc
import logging
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any

from steadytune.space.compiler import join, keyed_items
from steadytune.space.domains import Categorical, Domain
from steadytune.space.foreign_ranges import as_ours, library_of

_SCALARS = frozenset({int, float, str, bool, bytes, type(None)})
# Objects of these types are not looked into, because they lead to the whole program.
_CLOSED = (type, ModuleType, FunctionType, MethodType, logging.Logger)
# An object may be a whole data set, so only this much of it is looked at.
_MAX_PARTS = 5000
_MAX_DEPTH = 8


def is_grid(value: Any) -> bool:
    return isinstance(value, dict) and len(value) == 1 and "grid_search" in value


def is_omegaconf(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("omegaconf"), "Container", ()))


def range_within(value: Any) -> Any:
    """The first range or grid, of any library, that `value` is or holds. None if there is none."""
    queue = deque([(value, 0)])
    seen = {id(value): value}  # Holding the objects keeps their ids from being reused.
    while queue:
        part, depth = queue.popleft()
        if issubclass(type(part), Domain) or library_of(part) or is_grid(part):
            return part
        if depth >= _MAX_DEPTH:
            continue
        for inner in _parts(part):
            if len(seen) > _MAX_PARTS:
                break
            if type(inner) not in _SCALARS and id(inner) not in seen:
                seen[id(inner)] = inner
                queue.append((inner, depth + 1))
    return None


def _parts(value: Any) -> Iterable[Any]:
    """What a value holds, found without running any code of the user's."""
    # A search of scikit-learn's holds ranges for its own use.
    if issubclass(type(value), _CLOSED) or type(value).__name__.endswith("SearchCV"):
        return ()
    if is_omegaconf(value):  # Its referents would include the config around it.
        return [sys.modules["omegaconf"].OmegaConf.to_container(value)]
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray):
        return value.flat[:_MAX_PARTS] if value.dtype == object else ()
    return gc.get_referents(value)


def unreached_warnings(space: Any, owner: str = "param_space") -> list[str]:
    """Warn of other libraries' ranges in a checked space, and of ranges inside its objects."""
    foreign: dict[str, list[str]] = {}
    hidden = []
    for name, value in _constants(space, ""):
        if library := library_of(value):
            foreign.setdefault(library, []).append(name)
        elif range_within(value) is not None:
            hidden.append(f"{name!r} (a {type(value).__name__})")
    warnings = [
        f"{owner} has {library}'s ranges at {_listed(map(repr, names))}. They are not searched, so "
        "trials get the objects themselves. Use steadytune's ranges, such as uniform(), or draw a "
        "value in sample_from(). If they are constants, pass them by with_parameters."
        for library, names in foreign.items()
    ]
    if hidden:
        warnings.append(
            f"{owner} has a range or a grid inside {_listed(hidden)}. Only the values of dicts, "
            "lists and tuples are searched, so trials get the range itself. Give it a key of its "
            "own, and build the object from that in the trainable or in sample_from(). If it is a "
            "constant, pass it by with_parameters."
        )
    return warnings


def parameter_warnings(parameters: Mapping[str, Any]) -> list[str]:
    """The warning for ranges that were given to `with_parameters`, if there are any."""
    names = [
        name for name, value in parameters.items() if isinstance(value, Domain) or is_grid(value)
    ]
    if not names:
        return []
    return [
        f"with_parameters searches nothing, so trials get {_listed(map(repr, names))} as the range "
        "itself. To search it, move it to param_space."
    ]


def _listed(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names))


def _constants(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """The values that pass to trials as they are, other than scalars, by the key they are under."""
    value = as_ours(value, name)
    if is_grid(value) or isinstance(value, Categorical):
        options = value["grid_search"] if is_grid(value) else value.categories
        if not isinstance(options, range):
            for option in options:
                yield from _constants(option, name)
    elif isinstance(value, dict | list | tuple):
        for key, item in keyed_items(value):
            if type(key) not in _SCALARS:
                # The key may itself be a range. In a dict, it is searched as any value is.
                yield join(name, key), {key: None}
            if type(item) not in _SCALARS:
                yield from _constants(item, join(name, key))
    elif type(value) not in _SCALARS and not isinstance(value, Domain):
        yield name, value
