"""`WorkerSetup`: what all trials of a run have in common."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from steadytune.storage.stores.base import Store


@dataclass(frozen=True)
class WorkerSetup:
    """The trainable, and the settings that workers and backends need to run it.

    It is pickled once for each `fit`. What differs from trial to trial comes in a `Start`.
    """

    trainable: Any  # a function or a Trainable class
    experiment: str  # the experiment's name
    launch_dir: str  # the driver's working directory
    parameters: dict[str, Any] = field(default_factory=dict)  # from `with_parameters`
    chdir: bool = True  # whether a trial works in its own folder, and not in `launch_dir`
    log_files: tuple[str, str] = ("output.log", "output.log")  # for stdout and stderr
    reuse: bool = False  # whether a process may run one trial after another
    checkpoint_frequency: int = 0  # a class saves every so many steps, unless this is 0
    checkpoint_at_end: bool = False  # whether a class saves its last step
    open_store: Callable[[], Store] | None = None  # set if checkpoints are staged for a bucket
    sync_timeout: float = 1800  # as in `SyncConfig`, like the other `sync_` fields
    sync_artifacts: bool = False
    takes_checkpoint_dir: bool = False  # whether a function has an argument of that name
    sync_artifacts_on_checkpoint: bool = False
