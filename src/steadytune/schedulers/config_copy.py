"""A config that a user's function may change in place, objects included."""

import contextlib
import copy
from typing import Any

from steadytune.experiment.objects import dumps
from steadytune.experiment.references import is_reference


class ConfigCopy:
    """Holds in `config` a deep copy of a config, and can tell which of its objects were changed.

    Trials share the objects in their configs, so a user's function must not get the originals.
    """

    def __init__(self, original: dict[Any, Any]) -> None:
        self._memo: dict[int, Any] = {}  # for `deepcopy`, so that one object gets one copy
        # By the id of each copy: its original, and the copy's pickle from before any change.
        self._lent: dict[int, tuple[Any, bytes]] = {}
        self.config = self._copied(original)

    def _copied(self, value: Any) -> Any:
        if type(value) is dict:
            return {key: self._copied(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(self._copied, value))
        if is_reference(value):
            return value
        # What cannot be copied, such as a module, is passed on as it is.
        with contextlib.suppress(TypeError, RuntimeError, copy.Error):
            made = copy.deepcopy(value, self._memo)
            if made is not value:
                self._lent[id(made)] = value, dumps(made)
            return made
        return value

    def with_originals(self, value: Any) -> Any:
        """`value` with the original of each copy that is unchanged, so that none is stored anew."""
        if type(value) is dict:
            return {key: self.with_originals(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(self.with_originals, value))
        if id(value) not in self._lent:
            return value
        original, before = self._lent[id(value)]
        return original if dumps(value) == before else value
