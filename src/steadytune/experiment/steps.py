"""One result as the state keeps it, and the dict that users see of it."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any, TypeAlias

from msgspec import Struct

from steadytune.experiment.keys import DEFAULT_METRIC as DEFAULT_METRIC
from steadytune.experiment.records import Mode, Process
from steadytune.experiment.values import TAG, Encoded, Json, decode, flatten

# A sort key for results: whether there is a value, and the value, signed so that more is better.
Rank: TypeAlias = tuple[bool, float]

# Filled in for every result, whatever the trainable reported under these names.
RESERVED_KEYS = frozenset(
    {
        "trial_id",
        "date",
        "time_total_s",
        "pid",
        "hostname",
        "node_ip",
        "config",
        "time_since_restore",
        "iterations_since_restore",
    }
)
# Every key that steadytune may add to a result.
AUTO_KEYS = RESERVED_KEYS | {
    "training_iteration",
    "done",
    "time_this_iter_s",
    "timestamp",
    "checkpoint_dir_name",
    "should_checkpoint",
    "experiment_tag",
}


class Attempt(Struct, gc=False):
    """One start of a trial."""

    trial: str
    number: int
    config: Json
    checkpoint: str | None  # the key of what it started from
    iteration: int  # this and `total` are those of that checkpoint's result, or 0
    total: float
    worker: Process | None = None  # known from its first result on


class Step(Struct, frozen=True, gc=False):
    """One result. `metrics` holds only what the trainable reported."""

    metrics: Encoded
    iteration: int
    took: float  # seconds for this iteration
    total: float  # seconds for all iterations so far
    time: float  # when it was recorded, in seconds since the epoch
    done: bool
    attempt: Attempt

    def result(self, decode_config: Callable[[Json], Any] = decode) -> dict[str, Any]:
        """The nested result with its auto-filled keys, as a fresh dict."""
        result: dict[str, Any] = decode(self.metrics)
        attempt = self.attempt
        worker = attempt.worker or Process("", 0)
        result.setdefault("timestamp", int(self.time))
        result["done"] = self.done or result.get("done", False)
        result.setdefault("training_iteration", self.iteration)
        result["trial_id"] = attempt.trial
        result["date"] = _date(int(self.time))
        result.setdefault("time_this_iter_s", self.took)
        result["time_total_s"] = self.total
        result["pid"] = worker.pid
        result["hostname"] = worker.host
        result["node_ip"] = worker.ip
        result["config"] = decode_config(attempt.config)
        result["time_since_restore"] = self.total - attempt.total
        result["iterations_since_restore"] = self.iteration - attempt.iteration
        return result

    def get(self, key: str) -> Any:
        """The value under a flat key such as "val/loss", or None."""
        if key in self.metrics and key != "done":
            return decode(self.metrics[key])
        if key == "training_iteration":
            return self.iteration
        if key == "time_total_s":
            return self.total
        if key in AUTO_KEYS or key.startswith("config/"):
            return flatten(self.result()).get(key)
        return _nested(self.metrics, key)

    def number(self, key: str) -> float | None:
        """Like `get`, but None unless the value is a number. NaN is a number here."""
        value = self.metrics.get(key)
        if type(value) is float:
            return value
        # This is only a shortcut. Most schedulers ask for it several times at each result.
        if key == "training_iteration" and key not in self.metrics:
            return self.iteration
        value = self.get(key)
        return value if isinstance(value, (int, float)) else None

    def names(self) -> list[str]:
        """The flat keys of what the trainable reported."""
        return [key for key in flatten(decode(self.metrics)) if key not in AUTO_KEYS]


@functools.lru_cache(16)
def _date(second: int) -> str:
    return time.strftime("%Y-%m-%d_%H-%M-%S", time.localtime(second))


def _nested(metrics: Encoded, key: str) -> Any:
    """The value that a flat key leads to in nested metrics, decoding no more than it must."""
    if key in metrics:
        return decode(metrics[key])
    for name, below in metrics.items():
        if type(below) is dict and key.startswith(f"{name}/"):
            rest = key.removeprefix(f"{name}/")
            if TAG not in below:
                return _nested(below, rest)
            if below[TAG] == "dict":
                return flatten(decode(below)).get(rest)
    return None


def rank(value: float | None, mode: Mode | None) -> Rank:
    """A sort key that is greater for better values, and least for NaN or no value."""
    if value is None or (type(value) is float and math.isnan(value)):
        return False, 0.0
    return True, -value if mode == "min" else value


def is_nan(value: float) -> bool:
    return isinstance(value, float) and math.isnan(value)


def is_finite(value: float) -> bool:
    return isinstance(value, int) or math.isfinite(value)  # an int may be too large for a float
