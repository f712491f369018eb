"""`ray.train` and `ray.air`, as far as scripts for Ray Tune use them."""

from typing import Any

from steadytune.checkpoint import Checkpoint
from steadytune.config import CheckpointConfig, FailureConfig, RunConfig, SyncConfig
from steadytune.worker.calls import get_checkpoint, get_context, report

__all__ = [
    "Checkpoint",
    "CheckpointConfig",
    "FailureConfig",
    "RunConfig",
    "SyncConfig",
    "get_checkpoint",
    "get_context",
    "report",
]


def __getattr__(name: str) -> Any:
    if name == "Result":  # whose module a trial need not load
        from steadytune.results.result import Result

        return Result
    raise AttributeError(name)
