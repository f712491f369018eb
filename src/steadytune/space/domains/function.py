"""`Function`, the range that `sample_from` makes."""

import inspect
import random
from collections.abc import Callable, Mapping
from typing import Any

from steadytune.experiment.values import describe
from steadytune.space.config_view import ConfigView, OldSpelling
from steadytune.space.domains.base import Domain
from steadytune.space.seeds import call_seeded


class Function(Domain):
    """Whatever `func` returns. It takes no argument, or the config."""

    sampler = None  # it has no distribution to translate

    def __init__(self, func: Callable[..., Any]) -> None:
        if not callable(func):
            raise TypeError(
                f"sample_from takes a function, not {describe(func)}. "
                "Write sample_from(lambda config: ...)."
            )
        self.func = func
        self._takes_config = _takes_config(func)

    def call(self, config: ConfigView, rng: random.Random) -> Any:
        """Call `func`, with the global generators seeded from `rng` for as long as it runs."""
        arguments = (config,) if self._takes_config else ()
        return call_seeded(lambda: self.func(*arguments), rng.getrandbits(64))

    def _draw_for(self, config: Mapping[Any, Any], rng: random.Random) -> Any:
        return self.call(ConfigView(config, OldSpelling()), rng)

    def draw(self, rng: random.Random) -> Any:
        return self._draw_for({}, rng)

    def clip(self, value: Any) -> Any:
        return value

    def is_valid(self, value: Any) -> bool:
        return True

    def is_function(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"sample_from({describe(self.func)})"


def _takes_config(func: Callable[..., Any]) -> bool:
    """Whether a `sample_from` function can be given the config. Raises if it needs more."""
    try:
        signature = inspect.signature(func)
    except ValueError:  # a built-in that does not say, such as time.time
        return False
    for arguments in ([None], []):
        try:
            signature.bind(*arguments)
        except TypeError:
            continue
        return bool(arguments)
    raise TypeError(
        f"The function given to sample_from must take no argument or the config, not {signature}. "
        "Bind the others with functools.partial."
    )
