"""The parts of a plug-in that cannot be pickled, such as locks, clients and generators.

A snapshot names each by its place, and a resume puts in the one that the script has made anew. That
is right for a lock or a client. It loses what a generator or a library's optimizer has done.
"""

import gc
import io
import queue
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterator
from types import FunctionType, SimpleNamespace
from typing import Any

from steadytune.experiment.objects import mark_of

_MAX_DEPTH = 8  # how far into a plug-in's attributes the search for handles goes
# What these hold is about their connections and threads, and never about a search.
_PLUMBING_PACKAGES = frozenset(
    {"_io", "_thread", "asyncio", "concurrent", "http", "logging", "multiprocessing", "socket"}
    | {"sqlite3", "ssl", "subprocess", "tempfile", "threading", "tqdm", "urllib3"}
)
_PLUMBING_NAMES = ("Client", "Connection", "Engine", "Pool", "Session", "Writer")


class Handle:
    """A part of a plug-in that cannot be pickled. It notices if its state changes."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._is_spent = _runs_down(value)  # once true, a new one would differ from this one
        # A fingerprint of its state when the run began, unless there is no need to compare.
        self._mark = None if self._is_spent or is_plumbing(value) else _mark(value)

    @property
    def has_state(self) -> bool:
        """Whether a new one would not be where this one is now."""
        if self._mark is not None and not self._is_spent:
            self._is_spent = _mark(self.value) != self._mark
        return self._is_spent


def handles_in(
    value: Any, place: str, can_pickle: Callable[[Any], bool], around: tuple[int, ...]
) -> Iterator[tuple[str, Any]]:
    """The smallest parts of a value that cannot be pickled, by place, yielded as they are found.

    The caller takes note of each, so that `can_pickle` is true from then on for what holds it.
    `around` has the ids of all that holds `value`, which it may refer back to.
    """
    if id(value) in around or can_pickle(value):
        return
    if len(around) < _MAX_DEPTH:
        for step, part in _parts(value):
            yield from handles_in(part, f"{place}{step}", can_pickle, (*around, id(value)))
    if not can_pickle(value):
        yield place, value


def is_plumbing(value: Any) -> bool:
    """Whether it is a library's lock, connection or the like, which a script can make anew."""
    kind = type(value)
    if _is_users(kind) or _runs_down(value):
        return False
    package = kind.__module__.partition(".")[0]
    names = (base.__name__ for base in kind.__mro__)
    return package in _PLUMBING_PACKAGES or any(name.endswith(_PLUMBING_NAMES) for name in names)


def _parts(value: Any) -> list[tuple[str, Any]]:
    """What a container or an object of the user's holds. A library's object is left whole."""
    if isinstance(value, dict):
        return [(f"[{key!r}]", item) for key, item in value.items()]
    if isinstance(value, list | tuple | deque):
        return [(f"[{index}]", item) for index, item in enumerate(value)]
    if isinstance(value, SimpleNamespace) or _is_users(type(value)):
        return [(f".{name}", item) for name, item in getattr(value, "__dict__", {}).items()]
    return []


def _is_users(kind: type) -> bool:
    """Whether a class is neither from the standard library nor from an installed package."""
    package = kind.__module__.partition(".")[0]
    if package in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    installed = (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))
    return not (file.startswith(installed) or "site-packages" in file)


def _runs_down(value: Any) -> bool:
    """Whether it is an iterator, or calls one. How far that has come cannot be seen."""
    if isinstance(value, io.IOBase):  # a log is only written, and a list of points only read
        return not value.closed and value.readable() and not value.writable()
    if type(value).__name__ == "Cursor":  # of a database, where each query starts it anew
        return False
    if isinstance(value, FunctionType):
        cells = value.__closure__ or ()
        inner = gc.get_referents(*cells)
    elif callable(value):
        inner = [getattr(value, "__self__", None)]  # the object that a method is bound to
    else:
        inner = []
    return any(isinstance(part, Iterator | queue.SimpleQueue) for part in (value, *inner))


def _mark(value: Any) -> str:
    """A fingerprint of a handle's state."""
    if isinstance(value, FunctionType):
        return mark_of(value)
    # An object that refuses to be pickled would show no state, so its attributes stand for it.
    return mark_of(getattr(value, "__dict__", value))
