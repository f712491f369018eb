"""The settings that the controller goes by, which are not stored with the run."""

from dataclasses import dataclass

from steadytune.experiment.records import Resources


@dataclass(frozen=True)
class ControllerSettings:
    """What the driver has worked out from the user's configs, the trainable and the store."""

    request: Resources | None = None  # what every trial asks for, if all ask alike
    max_concurrent: int | None = None  # how many trials may be unfinished at once
    max_failures: int = 0  # how often a trial is retried. A negative number means always
    fail_fast: bool = False
    stall_timeout_s: float | None = None
    can_save: bool = False  # whether a worker can be asked for a checkpoint after any result
    save_at_end: bool = False  # whether to ask for one when a trial is stopped
    max_staged_bytes: int | None = None  # None where checkpoints are written in their final place
    waits_for_store: bool = False  # whether a report returns only once its checkpoint is stored
    has_queue: bool = False  # whether room comes from a batch system's queue
