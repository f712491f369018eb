"""Classes of Ray's that are not offered.

Libraries import such a class only to name it in an annotation, an `isinstance` or an `except`, or
as the base of a class that this run never uses. All of that works. Any other use fails.
"""

import abc
import copyreg
import functools
from typing import Any, NoReturn

from steadytune.worker.ray_patch import paths


def refuse_call(path: str) -> NoReturn:
    from steadytune.errors import TuneError

    raise TuneError(paths.refusal(path))


# With this base, a placeholder can share a subclass with an abstract class.
class _Placeholder(abc.ABCMeta):
    """The type of the placeholders, and of their subclasses."""

    _ray_path: str

    def __call__(cls, *arguments: Any, **keywords: Any) -> NoReturn:
        refuse_call(cls._ray_path)

    def __getattr__(cls, name: str) -> NoReturn:
        raise AttributeError(name if name.startswith("_") else paths.refusal(cls._ray_path))


@functools.cache
def placeholder(module: str, name: str) -> type:
    """The class that stands for `name` in Ray's `module`."""
    bases = (Exception,) if name.endswith(("Error", "Exception")) else ()
    return _Placeholder(name, bases, {"__module__": module, "_ray_path": f"{module}.{name}"})


def _reduce(cls: _Placeholder) -> Any:
    """Make a placeholder anew when it is unpickled, as that process may not have imported it."""
    is_subclass = "_ray_path" not in vars(cls)
    return cls.__qualname__ if is_subclass else (placeholder, (cls.__module__, cls.__name__))


copyreg.pickle(_Placeholder, _reduce)
