"""Calls a `LoggerCallback`'s hooks so that its faults cost no training."""

import functools
import time
from collections.abc import Callable
from typing import Any

from steadytune.callback import Callback
from steadytune.errors import log
from steadytune.logger import LoggerCallback

SLOW_S = 10.0  # A logger gets one warning if a hook takes this long.


class Hooks:
    """The hooks of one callback, as the driver should call them.

    A logger only watches a run, so what it raises once trials have begun is a warning. Any other
    callback may be there to steer the run, and is called as it is.
    """

    def __init__(self, callback: Callback) -> None:
        self._callback = callback
        self._has_failed = False
        self._has_been_slow = False

    def overrides(self, name: str) -> bool:
        """Whether the callback has a hook of this name other than `Callback`'s empty one."""
        hook = getattr(self._callback, name)
        return getattr(hook, "__func__", None) is not getattr(Callback, name)

    def get(self, name: str) -> Callable[..., None]:
        hook: Callable[..., None] = getattr(self._callback, name)
        if name == "setup" or not isinstance(self._callback, LoggerCallback):
            return hook
        return functools.partial(self._call_logger, name, hook)

    def _call_logger(self, name: str, hook: Callable[..., None], /, **arguments: Any) -> None:
        """Call a logger's hook. Warn of its first error, and of its first slow call."""
        began = time.monotonic()
        try:
            hook(**arguments)
        except Exception as error:
            if not self._has_failed:
                self._has_failed = True
                log.warning(
                    "The logger %s raised %s in %s: %s\nThe run goes on and stores every result, "
                    "but the logger may lack some. It is still called, and its further errors "
                    "are not shown.",
                    type(self._callback).__name__,
                    type(error).__name__,
                    name,
                    error,
                    exc_info=error,
                )
        seconds = time.monotonic() - began
        if seconds >= SLOW_S and name != "on_experiment_end" and not self._has_been_slow:
            self._has_been_slow = True
            log.warning(
                "The logger %s took %.0f s in %s, and no report is answered while a hook runs. "
                "Give its requests a timeout, or hand them to a thread.",
                type(self._callback).__name__,
                seconds,
                name,
            )
