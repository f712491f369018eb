"""References into Ray's object store, which a plain pickle would leave dangling."""

import pickle
import sys
from typing import Any


class LocalReference:
    """What `ray.put` gives under `patch_ray`, where there is no object store.

    As in Ray, it holds the value as it was then, and its arrays come back read-only and uncopied.
    """

    def __init__(self, value: Any) -> None:
        import cloudpickle

        buffers: list[pickle.PickleBuffer] = []
        self._pickled = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        self._buffers = [bytes(buffer.raw()) for buffer in buffers]

    def value(self) -> Any:
        return pickle.loads(self._pickled, buffers=self._buffers)

    def __reduce__(self) -> tuple[Any, ...]:
        return by_value(self)

    def __deepcopy__(self, memo: object) -> "LocalReference":
        return self

    def __repr__(self) -> str:
        return "ObjectRef"


def is_reference(value: object) -> bool:
    """Whether the value is a `ray.ObjectRef`. This does not import Ray."""
    rays_own = getattr(sys.modules.get("ray"), "ObjectRef", ())
    return isinstance(value, (LocalReference, rays_own))


def value_of(reference: Any) -> Any:
    if isinstance(reference, LocalReference):
        return reference.value()
    return sys.modules["ray"].get(reference)


def by_value(reference: Any) -> tuple[Any, ...]:
    """How to pickle one so that it outlasts its cluster."""
    return put, (value_of(reference),)


def put(value: Any) -> Any:
    """Stored pickles name this function, so it stays here."""
    try:
        import ray
    except ImportError:  # it was stored under `patch_ray`, which needs no Ray
        return LocalReference(value)
    return ray.put(value)
