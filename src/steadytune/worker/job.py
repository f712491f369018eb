"""`Job`: what all trials of a run have in common."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Job:
    trainable: Any  # a function or a Trainable class
    experiment: str
    launch_dir: str
    parameters: dict[str, Any] = field(default_factory=dict)
    chdir: bool = True
    log_files: tuple[str, str] = ("output.log", "output.log")
    reuse: bool = False
    checkpoint_frequency: int = 0
    checkpoint_at_end: bool = False
