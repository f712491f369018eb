"""Backends start and end workers, and carry messages between them and the driver.

A backend decides where a trial runs, and nothing else. The controller decides what runs and when,
and `steadytune.worker` is the code inside a trial's process, which is the same on every backend.

    base.py        the interfaces that a backend implements, and how the driver calls them
    local/         `LocalBackend`: a process on this machine for each trial
    ray/           `RayBackend`: an actor on a Ray cluster for each trial
    slurm/         `SlurmBackend`: SLURM jobs, each of which runs trial after trial
    orphans.py     finds and kills the processes that a trial leaves behind, for all of them
    handshake.py   a connection whose two ends prove a secret, and sign their messages
    lobby.py       accepts such connections
"""

from typing import TYPE_CHECKING

from steadytune import _imports
from steadytune.backends.base import Backend
from steadytune.backends.local import LocalBackend

if TYPE_CHECKING:
    from steadytune.backends.ray import RayBackend
    from steadytune.backends.slurm import SlurmBackend

__all__ = ["LocalBackend", "RayBackend", "SlurmBackend"]

_imports.load_when_used(__name__, {"RayBackend": "ray", "SlurmBackend": "slurm"})


def default_backend() -> Backend:
    """The backend of a `Tuner` that is given none."""
    from steadytune.backends.ray import RayBackend, is_ray_in_use
    from steadytune.worker.ray_patch import switch

    if switch.local_settings is not None and not switch.has_cluster():
        return LocalBackend(**switch.local_settings)  # after `ray.init` under `patch_ray`
    return RayBackend() if is_ray_in_use() else LocalBackend()
