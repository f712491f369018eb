"""Calling users' code in the driver, where an exception must stop the run in order."""

from collections.abc import Callable
from typing import Any

from steadytune.errors import TuneError


class UserCodeGuard:
    """Catches what users' code raises, and keeps the first error.

    The driver looks at `error` after each event, and stops the run if there is one.
    """

    def __init__(self) -> None:
        self.error: TuneError | None = None

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """The function's return value, or None if it raised."""
        try:
            return function(*args, **kwargs)
        except Exception as error:
            name = getattr(function, "__qualname__", type(function).__name__)
            self.fail(f"{name} raised {type(error).__name__}: {error}", error)
            return None

    def fail(self, problem: str, cause: BaseException | None = None) -> None:
        """Have the run stop because of `problem`, unless there is an earlier error."""
        if self.error is None:
            self.error = TuneError(
                f"{problem}\nThe run has stopped, and nothing is lost. "
                "Fix that, then continue with RunConfig(name=..., resume=True)."
            )
            self.error.__cause__ = cause
