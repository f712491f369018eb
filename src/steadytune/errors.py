"""The exceptions that steadytune raises, and the checks that keep their messages short."""

import functools
import logging
import math
import numbers
import warnings
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

log = logging.getLogger("steadytune")

_Class = TypeVar("_Class", bound=type)


class TuneError(Exception):
    """A run cannot start or go on. The message names the cause and the fix."""


class StorageError(TuneError):
    """An experiment's store cannot be read or written."""


class DamagedError(StorageError):
    """Stored bytes are missing, or are not the bytes that were written."""


class UnavailableError(StorageError):
    """A request to an object store failed or was refused. That says nothing of what it holds."""


class TrialError(Exception):
    """What a trial failed with: `Result.error`.

    It is also an instance of the original exception's class where that class is already
    imported, so `isinstance(result.error, ValueError)` works. Nothing is unpickled to build it.
    """

    def __init__(self, summary: str, traceback: str = "") -> None:
        self.args = (summary, traceback)
        self.summary = summary
        self.traceback = traceback

    def __str__(self) -> str:
        return f"{self.summary}\n\n{self.traceback}".rstrip()

    def __repr__(self) -> str:
        return f"TrialError({self.summary!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        # The class that mixes in the original exception's has no name that a pickle could import.
        return TrialError, (self.summary, self.traceback)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the known name nearest to `name`, or ""."""
    import difflib

    lowered = name.lower()
    by_lower = {option.lower(): option for option in known}
    near = difflib.get_close_matches(lowered, by_lower, n=1)
    if not near:
        # A part of a name, as "loss" is of "validation_loss", may be too short to count as close.
        near = [option for option in by_lower if lowered in option or option in lowered]
        near.sort(key=lambda option: abs(len(option) - len(name)))
    return f" Did you mean {by_lower[near[0]]!r}?" if near else ""


def refuses_unknown_arguments(cls: _Class) -> _Class:
    """Make a class answer a misspelt keyword with the nearest one that it takes.

    Keywords in its `_OLD_SPELLINGS` are warned about, and passed on to its `_take_old`.
    """
    init: Callable[..., None] = cls.__init__  # type: ignore[misc]
    code = init.__code__
    known = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]  # without self
    spellings: dict[str, str] = getattr(cls, "_OLD_SPELLINGS", {})

    @functools.wraps(init)
    def checked(self: Any, *args: Any, **kwargs: Any) -> None:
        old = {}
        for name in spellings:
            if name in kwargs:
                old[name] = kwargs.pop(name)
        for name in kwargs:
            if name not in known:
                fix = did_you_mean(name, known) or f" It takes: {', '.join(known) or 'nothing'}."
                raise TypeError(f"{cls.__name__} has no argument {name!r}.{fix}")
        init(self, *args, **kwargs)
        for name, value in old.items():
            old_spelling(f"{cls.__name__}({name}=...)", spellings[name])
            self._take_old(name, value)

    cls.__init__ = checked  # type: ignore[misc]
    return cls


def check_number(
    name: str,
    value: Any,
    *,
    least: float = -math.inf,
    above: float = -math.inf,
    most: float = math.inf,
    whole: bool = False,
) -> None:
    """Raise ValueError unless `value` is a number within the given bounds."""
    kind = numbers.Integral if whole else numbers.Real
    is_number = isinstance(value, kind) and not isinstance(value, bool)
    if is_number and least <= value <= most and value > above:
        return
    bounds = {"of at least": least, "above": above, "at most": most}
    phrases = [f" {words} {bound:g}" for words, bound in bounds.items() if math.isfinite(bound)]
    noun = "whole number" if whole else "number"
    raise ValueError(f"{name} must be a {noun}{' and'.join(phrases)}, not {value!r}.")


def check_mode(name: str, mode: object) -> None:
    """Raise ValueError unless `mode` is "min", "max" or None."""
    if mode not in (None, "min", "max"):
        raise ValueError(f'{name} must be "min" or "max", not {mode!r}.')


def old_spelling(old: str, new: str, stacklevel: int = 3) -> None:
    """Warn that a spelling which Ray Tune dropped was used. It keeps working here."""
    warnings.warn(f"{old} is an old spelling; use {new}.", FutureWarning, stacklevel=stacklevel)


def missing_extra(package: str, feature: str, extra: str) -> ImportError:
    """The error for a feature whose optional dependency is not installed."""
    return ImportError(
        f"{feature} needs {package}, which is not installed. "
        f"Run `pip install {package}`, or install steadytune with its [{extra}] extra."
    )
