"""Pickling a job, and naming the variable that is to blame when that fails."""

import functools
import inspect
import pickle
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle

from steadytune.worker.job import Job

_MAX_DEPTH = 20


def dump_job(job: Job, take_buffer: Callable[[pickle.PickleBuffer], None]) -> bytes:
    try:
        pickled: bytes = cloudpickle.dumps(job, protocol=5, buffer_callback=take_buffer)
    except Exception as error:
        parts = [(getattr(job.trainable, "__name__", "the trainable"), job.trainable)]
        name, value = _culprit(iter([*parts, *job.parameters.items()]), set()) or parts[0]
        raise TypeError(
            f"The trainable cannot be sent to its trials: `{name}`, a {type(value).__name__}, "
            f"cannot be pickled ({error}). Create it inside the trainable instead."
        ) from None
    return pickled


def _fails(value: Any) -> bool:
    try:
        cloudpickle.dumps(value, protocol=5, buffer_callback=lambda _: None)
    except Exception:
        return True
    return False


def _culprit(parts: Iterator[tuple[str, Any]], seen: set[int]) -> tuple[str, Any] | None:
    """The innermost of `parts` that cannot be pickled, by the expression that reaches it."""
    for name, value in parts:
        if id(value) not in seen and len(seen) < _MAX_DEPTH and _fails(value):
            seen.add(id(value))
            return _culprit(_parts(name, value), seen) or (name, value)
    return None


def _parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if inspect.isfunction(value):
        yield from inspect.getclosurevars(value).nonlocals.items()
        used = _names(value.__code__)
        yield from ((key, item) for key, item in value.__globals__.items() if key in used)
        defaults = inspect.signature(value).parameters.values()
        yield from ((parameter.name, parameter.default) for parameter in defaults)
    elif inspect.ismethod(value):
        yield from (("self", value.__self__), (name, value.__func__))
    elif isinstance(value, functools.partial):
        yield from ((name, value.func), (f"{name}.args", value.args), *value.keywords.items())
    elif isinstance(value, dict):
        yield from ((f"{name}[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"{name}[{index}]", item) for index, item in enumerate(value))
    else:
        attributes = dict(getattr(value, "__dict__", {}))
        for slot in getattr(type(value), "__slots__", ()):
            attributes[slot] = getattr(value, slot, None)
        yield from ((f"{name}.{key}", item) for key, item in attributes.items() if key[:2] != "__")
        if isinstance(value, type):
            yield from ((base.__name__, base) for base in value.__bases__)
            yield from ((name, item) for item in attributes.values() if inspect.isfunction(item))
        else:
            yield type(value).__name__, type(value)


def _names(code: Any) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if inspect.iscode(constant))
    return set(code.co_names).union(*inner)
