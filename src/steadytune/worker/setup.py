"""`WorkerSetup`: what all trials of a run have in common."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from steadytune.storage.stores.base import Store


@dataclass(frozen=True)
class WorkerSetup:
    trainable: Any  # a function or a Trainable class
    experiment: str
    launch_dir: str
    parameters: dict[str, Any] = field(default_factory=dict)
    chdir: bool = True
    log_files: tuple[str, str] = ("output.log", "output.log")
    reuse: bool = False
    checkpoint_frequency: int = 0
    checkpoint_at_end: bool = False
    open_store: Callable[[], Store] | None = None  # if checkpoints are staged for a bucket
    sync_timeout: float = 1800
    sync_artifacts: bool = False
    takes_checkpoint_dir: bool = False
    sync_artifacts_on_checkpoint: bool = False
