"""`with_parameters` and `with_resources`, which attach things to a trainable."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from steadytune.errors import TuneError, did_you_mean, log
from steadytune.resources import PlacementGroupFactory, as_resources
from steadytune.worker.trainable import Trainable

Request = Mapping[str, Any] | PlacementGroupFactory


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Wrapped:
    """A function or a `Trainable` class, with its parameters and resources."""

    trainable: Any
    parameters: dict[str, Any] = dataclasses.field(default_factory=dict)
    resources: Request | Callable[[dict[Any, Any]], Request] | None = None
    name: str | None = None  # from `register_trainable`

    @property
    def __name__(self) -> str:
        inner = self.trainable
        while isinstance(inner, functools.partial):
            inner = inner.func
        return self.name or getattr(inner, "__name__", type(inner).__name__)

    @property
    def is_class(self) -> bool:
        return isinstance(self.trainable, type)

    @property
    def takes_checkpoint_dir(self) -> bool:
        """Whether it is a function in Ray Tune's old style, with a `checkpoint_dir` argument."""
        if self.is_class or "checkpoint_dir" in self.parameters:
            return False
        with contextlib.suppress(ValueError):
            names = list(inspect.signature(self.trainable, follow_wrapped=False).parameters)
            is_bound = "checkpoint_dir" in getattr(self.trainable, "keywords", {})
            return "checkpoint_dir" in names[1:] and not is_bound
        return False

    def __call__(self, config: dict[Any, Any]) -> Any:
        """Call the function, or make an instance of the class, here and now."""
        if not self.is_class:
            return self.trainable(config, **self.parameters)
        setup = functools.partialmethod(self.trainable.setup, **self.parameters)
        return type(self.__name__, (self.trainable,), {"setup": setup})(config)

    def __repr__(self) -> str:
        return f"<trainable {self.__name__}>"

    def check_signature(self) -> None:
        """Raise ValueError unless it can be called with a config and its parameters."""
        target = self.trainable.setup if self.is_class else self.trainable
        name = f"{self.__name__}.setup" if self.is_class else self.__name__
        try:
            signature = inspect.signature(target, follow_wrapped=False)
            positional = ["self", "config"] if self.is_class else ["config"]
            old_style = {"checkpoint_dir": None} if self.takes_checkpoint_dir else {}
            signature.bind(*positional, **self.parameters, **old_style)
        except ValueError:
            return  # it has no signature to check
        except TypeError as error:
            raise ValueError(
                f"{name} cannot be called with a config: {error}. Its first argument takes the "
                "config; pass the others with with_parameters(trainable, name=value)."
            ) from None


_registered: dict[str, Wrapped] = {}


def register_trainable(name: str, trainable: Any, warn: bool = True) -> None:
    """Let `name` stand for a trainable in this process. `warn` says so if it stood for another."""
    wrapped = dataclasses.replace(wrap(trainable), name=name)
    if warn and name in _registered and _registered[name].trainable is not wrapped.trainable:
        log.warning("The name %r now stands for another trainable.", name)
    _registered[name] = wrapped


def wrap(trainable: Any) -> Wrapped:
    """Check a function, a class or a registered name, and return it as a `Wrapped`."""
    if isinstance(trainable, Wrapped):
        return trainable
    if isinstance(trainable, str):
        if trainable not in _registered:
            raise TuneError(
                f"No trainable is named {trainable!r}.{did_you_mean(trainable, _registered)} "
                "Pass the function or class, or call register_trainable(name, trainable) first."
            )
        return _registered[trainable]
    if trainable is None:
        raise TuneError("There is nothing to tune. Pass a function or a Trainable class.")
    is_other_class = isinstance(trainable, type) and not issubclass(trainable, Trainable)
    if is_other_class or not callable(trainable):
        raise TypeError(
            "A trainable is a function of a config, or a subclass of steadytune.Trainable, "
            f"not {trainable!r}."
        )
    if isinstance(trainable, type):
        _refuse_async_methods(trainable)
    return Wrapped(trainable)


def _refuse_async_methods(cls: type) -> None:
    """Raise TypeError if a method that steadytune calls is `async def`: nothing would await it."""
    for name in vars(Trainable):
        method = getattr(cls, name, None)
        if inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method):
            raise TypeError(
                f"{cls.__name__}.{name} is async, but a Trainable's methods are not awaited. "
                "Make it a plain method that calls asyncio.run, or tune an async function."
            )


def with_parameters(trainable: Any, /, **kwargs: Any) -> Wrapped:
    """Pass more arguments to a function, or to a class's `setup`.

    They are pickled once for all trials, and are not stored with the experiment.

        Tuner(with_parameters(train, data=big_array))
    """
    wrapped = wrap(trainable)
    return dataclasses.replace(wrapped, parameters=wrapped.parameters | kwargs)


def with_resources(
    trainable: Any, resources: Request | Callable[[dict[Any, Any]], Request]
) -> Wrapped:
    """Say what each trial holds while it runs. Without this, it is one CPU.

    `resources` is a dict, a `PlacementGroupFactory`, or a function from a config to either.

        Tuner(with_resources(train, {"cpu": 2, "gpu": 0.5}))
    """
    if not callable(resources):
        as_resources(resources)
    return dataclasses.replace(wrap(trainable), resources=resources)
