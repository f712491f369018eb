"""Gives one thread its own values of the settings that MLflow reads only from the environment.

The environment is shared. A token that was put there for a request would reach the workers that
start meanwhile, and the server of any other logger.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

_thread = threading.local()


@contextlib.contextmanager
def settings(values: Mapping[str, Any]) -> Iterator[None]:
    """Within the block, MLflow reads these values in this thread, by their variables' names."""
    for name in values:
        _intercept(name)
    before = getattr(_thread, "values", {})
    _thread.values = {**before, **values}
    try:
        yield
    finally:
        _thread.values = before


@functools.cache
def _intercept(name: str) -> None:
    """Make MLflow's reader of one variable ask this thread's values first."""
    from mlflow import environment_variables

    variable = getattr(environment_variables, name)
    variable.get = functools.partial(_read, name, variable.get)


def _read(name: str, from_environment: Callable[[], Any]) -> Any:
    values = getattr(_thread, "values", {})
    return values[name] if name in values else from_environment()
