"""References into Ray's object store, which a plain pickle would leave dangling."""

import sys
from typing import Any


def is_reference(value: object) -> bool:
    """Whether the value is a `ray.ObjectRef`. This does not import Ray."""
    return isinstance(value, getattr(sys.modules.get("ray"), "ObjectRef", ()))


def value_of(reference: Any) -> Any:
    return sys.modules["ray"].get(reference)


def by_value(reference: Any) -> tuple[Any, ...]:
    """How to pickle one so that it outlasts its cluster."""
    return put, (value_of(reference),)


def put(value: Any) -> Any:
    """Stored pickles name this function, so it stays here."""
    import ray

    return ray.put(value)
