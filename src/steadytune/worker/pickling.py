"""Pickles the `WorkerSetup`, and names the variable that is to blame when that fails."""

import contextlib
import functools
import inspect
import io
import mmap
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import cloudpickle

from steadytune.errors import TuneError
from steadytune.worker import ray_calls
from steadytune.worker.ray_patch import switch
from steadytune.worker.script import imports
from steadytune.worker.script.state import carrying, generators
from steadytune.worker.script.state.by_value import ValuePickler
from steadytune.worker.setup import WorkerSetup

_MAX_DEPTH = 20  # how far to follow an unpicklable value inwards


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
    setup: WorkerSetup, references: list[Any] | None = None
) -> tuple[bytes, list[pickle.PickleBuffer]]:
    """The pickle, and the buffers of its arrays, which are left out of it so as to be shared.

    One more buffer follows them, with the script's state.
    Its references into Ray's object store are added to `references`, or refused without that.
    """
    buffers: list[pickle.PickleBuffer] = []
    script = sys.modules["__main__"]
    if script.__name__ == "__mp_main__":  # in a process that multiprocessing has spawned
        cloudpickle.register_pickle_by_value(script)
    packer = carrying.Packer(setup.trainable)
    file = io.BytesIO()
    pickler = carrying.LinkingPickler(file, packer, buffer_callback=buffers.append)
    pickler.references = references
    try:
        pickler.dump_whole(setup)
    except Exception as error:
        trainable = getattr(setup.trainable, "__name__", "the trainable"), setup.trainable
        suspects = [trainable, *setup.parameters.items()]
        fails = functools.partial(_fails, references=references)
        name, value = _culprit(suspects, seen=set(), fails=fails) or trainable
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
    """A new copy of the setup, in a process that is set up as the script's was.

    A caller that has read the `script_state` from the last buffer already may pass it.
    """
    script_state = script_state or pickle.loads(buffers[-1])
    switch.follow_driver(script_state.ray_patch)
    imports.forget_waiting()
    ray_calls.redirect()
    generators.reseed_globals()  # their state is still the template's, or the last trial's
    carrying.begin()
    file = io.BytesIO(pickled) if isinstance(pickled, bytes) else pickled
    unpickler = carrying.LinkingUnpickler(file, buffers=buffers)
    unpickler.references = references
    try:
        setup: WorkerSetup = unpickler.load_whole()
    except ModuleNotFoundError as error:
        raise TuneError(
            f"The trial cannot import {error.name!r}, which the trainable needs. On a cluster, "
            "install it on every node, or send it along with "
            "ray.init(runtime_env={'working_dir': ...}) or {'pip': [...]}. "
            "On one machine, put it on sys.path."
        ) from error
    script_state.apply()
    return setup


def _fails(value: Any, references: list[Any] | None) -> bool:
    """Whether the value cannot be pickled."""
    try:
        dumps(value, lambda _: None, references)
    except Exception:
        return True
    return False


def _culprit(
    parts: Iterable[tuple[str, Any]], seen: set[int], fails: Callable[[Any], bool]
) -> tuple[str, Any] | None:
    """The innermost of `parts` that cannot be pickled, by the expression that reaches it."""
    for name, value in parts:
        if id(value) not in seen and len(seen) < _MAX_DEPTH and fails(value):
            seen.add(id(value))
            return _culprit(_parts(name, value), seen, fails) or (name, value)
    return None


def _parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """What is pickled along with a value, each part with the expression that reaches it."""
    if inspect.isfunction(value):
        yield from _parts_of_function(value)
    elif inspect.ismethod(value):
        yield "self", value.__self__
        yield name, value.__func__
    elif isinstance(value, functools.partial):
        yield name, value.func
        yield f"{name}.args", value.args
        yield from value.keywords.items()
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{name}[{key!r}]", item
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield f"{name}[{index}]", item
    else:
        yield from _parts_of_object(name, value)


def _parts_of_function(function: Any) -> Iterator[tuple[str, Any]]:
    """Its closure, the globals that it uses, and its defaults."""
    for key, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # a variable that is not yet assigned
            yield key, cell.cell_contents
    used = _names(function.__code__)
    for key, item in function.__globals__.items():
        if key in used:
            yield key, item
    for parameter in inspect.signature(function).parameters.values():
        yield parameter.name, parameter.default


def _parts_of_object(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Its attributes, and then an instance's class, or a class's bases and methods."""
    attributes = dict(getattr(value, "__dict__", {}))
    for slot in getattr(type(value), "__slots__", ()):
        attributes[slot] = getattr(value, slot, None)
    for key, item in attributes.items():
        if key[:2] != "__":
            yield f"{name}.{key}", item
    if not isinstance(value, type):
        yield type(value).__name__, type(value)
        return
    for base in value.__bases__:
        yield base.__name__, base
    for item in attributes.values():
        if inspect.isfunction(item):
            yield name, item


def _names(code: Any) -> set[str]:
    """The global and attribute names that code uses, its nested functions included."""
    inner = (_names(constant) for constant in code.co_consts if inspect.iscode(constant))
    return set(code.co_names).union(*inner)
