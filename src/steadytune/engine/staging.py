"""The bound on checkpoints that await upload.

A worker reserves a checkpoint's whole size before it writes. The space is free again when the
local copy is gone, whether it was uploaded or superseded.
"""

import math
from collections.abc import Iterator

from steadytune.experiment.state import RunState


class Staging:
    def __init__(self, limit: int | None, state: RunState) -> None:
        self._limit = math.inf if limit is None else limit
        inherited = state.staged if limit else {}
        self._sizes = {key: checkpoint.manifest.size for key, checkpoint in inherited.items()}
        self._total = sum(self._sizes.values())
        self._waiting: dict[str, tuple[str, int]] = {}  # by checkpoint: trial and size, in order

    def knows(self, key: str) -> bool:
        return key in self._sizes or key in self._waiting

    def ask(self, trial: str, key: str, size: int) -> bool:
        """Queue a request, which replaces a smaller one. Returns False for a repeat."""
        if key in self._waiting or self._sizes.get(key, -1) >= size:
            return False
        self.free(key)
        self._waiting[key] = trial, size
        return True

    def withdraw(self, key: str) -> None:
        """The checkpoint will never be whole."""
        self._waiting.pop(key, None)
        self.written(key)

    def written(self, key: str) -> None:
        if self._limit == math.inf:  # it is in its final place, so no copy will be removed
            self.free(key)

    def free(self, key: str) -> None:
        self._total -= self._sizes.pop(key, 0)

    def admit(self) -> Iterator[str]:
        """The trials that may write now. Empty staging admits any one checkpoint."""
        while self._waiting:
            key, (trial, size) = next(iter(self._waiting.items()))
            if self._total and self._total + size > self._limit:
                return
            del self._waiting[key]
            self._sizes[key] = size
            self._total += size
            yield trial
