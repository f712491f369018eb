"""Pickling a job, and naming the variable that is to blame when that fails."""

import contextlib
import functools
import inspect
import io
import mmap
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cloudpickle

from steadytune.errors import TuneError
from steadytune.worker import ray_calls
from steadytune.worker.script import imports
from steadytune.worker.script.state import carrying, generators
from steadytune.worker.script.state.by_value import ValuePickler
from steadytune.worker.setup import WorkerSetup

_MAX_DEPTH = 20


def dumps(
    value: Any,
    take_buffer: Callable[[pickle.PickleBuffer], None] | None = None,
    references: list[Any] | None = None,
) -> bytes:
    """Pickle for another process of this Python version, with scripts' own code by value."""
    with io.BytesIO() as file:
        pickler = ValuePickler(file, protocol=5, buffer_callback=take_buffer)
        pickler.references = references
        pickler.dump(value)
        return file.getvalue()


def pickle_setup(
    job: WorkerSetup, references: list[Any] | None = None
) -> tuple[bytes, list[pickle.PickleBuffer]]:
    """The pickle, and the buffers of its arrays, which are left out of it so as to be shared.

    One more buffer follows them, with the script's state.
    Its references into Ray's object store are added to `references`, or refused without that.
    """
    buffers: list[pickle.PickleBuffer] = []
    script = sys.modules["__main__"]
    if script.__name__ == "__mp_main__":  # in a process that multiprocessing has spawned
        cloudpickle.register_pickle_by_value(script)
    packer = carrying.Packer(job.trainable)
    file = io.BytesIO()
    pickler = carrying.LinkingPickler(file, packer, buffer_callback=buffers.append)
    pickler.references = references
    try:
        pickler.dump_whole(job)
    except Exception as error:
        parts = [(getattr(job.trainable, "__name__", "the trainable"), job.trainable)]
        fails = functools.partial(_fails, references=references)
        name, value = _culprit(iter([*parts, *job.parameters.items()]), set(), fails) or parts[0]
        raise TypeError(
            f"The trainable cannot be sent to its trials: `{name}`, a {type(value).__name__}, "
            f"cannot be pickled ({error}). Create it inside the trainable instead."
        ) from None
    script_state = pickle.dumps(carrying.ScriptState(packer, pickler))
    return file.getvalue(), [*buffers, pickle.PickleBuffer(script_state)]


def unpickle_setup(
    pickled: bytes | mmap.mmap,
    buffers: list[Any],
    references: Sequence[Any] = (),
    script_state: carrying.ScriptState | None = None,
) -> WorkerSetup:
    """A new copy of the job, in a process that is set up as the script's was.

    A caller that has read the `script_state` from the last buffer already may pass it.
    """
    imports.forget_waiting()
    ray_calls.redirect()
    generators.reseed_globals()  # they are the template's, or the last trial's
    carrying.begin()
    file = io.BytesIO(pickled) if isinstance(pickled, bytes) else pickled
    unpickler = carrying.LinkingUnpickler(file, buffers=buffers)
    unpickler.references = references
    try:
        job: WorkerSetup = unpickler.load_whole()
    except ModuleNotFoundError as error:
        raise TuneError(
            f"The trial cannot import {error.name!r}, which the trainable needs. On a cluster, "
            "install it on every node, or send it along with "
            "ray.init(runtime_env={'working_dir': ...}) or {'pip': [...]}. "
            "On one machine, put it on sys.path."
        ) from error
    script_state = script_state or pickle.loads(buffers[-1])
    script_state.apply()
    return job


def _fails(value: Any, references: list[Any] | None) -> bool:
    try:
        dumps(value, lambda _: None, references)
    except Exception:
        return True
    return False


def _culprit(
    parts: Iterator[tuple[str, Any]], seen: set[int], fails: Callable[[Any], bool]
) -> tuple[str, Any] | None:
    """The innermost of `parts` that cannot be pickled, by the expression that reaches it."""
    for name, value in parts:
        if id(value) not in seen and len(seen) < _MAX_DEPTH and fails(value):
            seen.add(id(value))
            return _culprit(_parts(name, value), seen, fails) or (name, value)
    return None


def _parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if inspect.isfunction(value):
        for key, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # a variable that is not yet assigned
                yield key, cell.cell_contents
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
