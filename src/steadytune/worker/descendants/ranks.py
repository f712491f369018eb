"""Which of a distributed job's ranks a process is. Only the first one's reports count.

A process group knows best. Without one, a process is the first rank unless some variable says
otherwise. For that to hold, a worker calls `disown` so that no variable speaks of the driver's
own job, and the ranks of `torch.multiprocessing.spawn`, which sets none, get one from here.

This file imports only the standard library, so an interpreter without steadytune can load it.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import MutableMapping
from typing import Any

_RANK = "STEADYTUNE_RANK"  # the rank that a group or `spawn` gave this process or an ancestor
_SPAWN = "STEADYTUNE_SPAWN"  # which call of `torch.multiprocessing.spawn` started that process
_INHERITED = "STEADYTUNE_DRIVER_RANKS"  # the driver's own places in SLURM's and MPI's jobs

_TORCH_RANKS = ("RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK")
_TORCH_SIZES = ("WORLD_SIZE", "LOCAL_WORLD_SIZE")
# Each variable that holds a task's rank, with those that tell one job from another.
_TASK_RANKS = {
    "OMPI_COMM_WORLD_RANK": ("PMIX_NAMESPACE", "OMPI_COMM_WORLD_SIZE"),
    "PMIX_RANK": ("PMIX_NAMESPACE",),
    "PMI_RANK": ("PMI_JOBID", "PMI_SIZE"),
    "MV2_COMM_WORLD_RANK": ("MV2_COMM_WORLD_SIZE",),
    "SLURM_PROCID": ("SLURM_JOB_ID", "SLURM_STEP_ID"),
}


def is_first_rank() -> bool:
    """Whether this process is rank 0, or is no rank at all."""
    return not rank()


def rank() -> int | None:
    """The rank that this process is or belongs to, or None if there is none."""
    in_group = _rank_in_group()
    if in_group is not None:
        os.environ[_RANK] = str(in_group)  # for its children, and for when the group is gone
        return in_group
    told = (_number(os.environ, name) for name in (_RANK, *_TORCH_RANKS, *_own_tasks()))
    numbers = [number for number in told if number is not None]
    return next(filter(None, numbers), 0) if numbers else None


def launch() -> str:
    """A name that ranks which were started together share. It is empty if nothing names them."""
    # torchrun's file is RUN/attempt_N/RANK/error.json, so a restart is a launch of its own.
    error_file = os.environ.get("TORCHELASTIC_ERROR_FILE", "")
    torchrun = os.path.dirname(os.path.dirname(error_file))
    jobs = [_job(os.environ, name) for name in _own_tasks()]
    return " ".join([torchrun, os.environ.get(_SPAWN, ""), *jobs]).strip()


def disown(environment: MutableMapping[str, str]) -> None:
    """Change a trial's environment, so that a rank which the driver has is not the trial's."""
    environment.pop(_RANK, None)
    environment.pop(_SPAWN, None)
    # These must go, or a real rank of the same number could not be told apart. Rank 0 silences
    # nothing, and scripts set it to make a group of one.
    if any(_number(environment, name) for name in _TORCH_RANKS):
        for name in (*_TORCH_RANKS, *_TORCH_SIZES):
            environment.pop(name, None)
    # These must stay, since libraries expect them whenever they find SLURM or MPI.
    places = [_place(environment, name) for name in _TASK_RANKS if name in environment]
    environment[_INHERITED] = " ".join(places)


def _rank_in_group() -> int | None:
    distributed: Any = sys.modules.get("torch.distributed")
    is_initialized = getattr(distributed, "is_initialized", None)  # not every build has it
    if is_initialized and is_initialized() and distributed.get_world_size() > 1:
        return int(distributed.get_rank())
    return None


def _own_tasks() -> list[str]:
    """The variables that `srun` or `mpirun` has set since the trial began."""
    present = [name for name in _TASK_RANKS if name in os.environ]
    inherited = os.environ.get(_INHERITED, "").split()
    return [name for name in present if _place(os.environ, name) not in inherited]


def _place(environment: MutableMapping[str, str], name: str) -> str:
    return f"{name}={environment[name]}@{_job(environment, name)}"


def _job(environment: MutableMapping[str, str], name: str) -> str:
    return ",".join(environment.get(part, "") for part in _TASK_RANKS[name])


def _number(environment: MutableMapping[str, str], name: str) -> int | None:
    """The rank in a variable. Scripts write -1 for none."""
    text = environment.get(name, "")
    return int(text) if text.isdecimal() else None


def _note_spawned(process: Any) -> None:
    """If `torch.multiprocessing.spawn` made this process, put its index into the environment."""
    target = getattr(process, "_target", None)
    is_from_torch = getattr(target, "__module__", "") == "torch.multiprocessing.spawn"
    if not is_from_torch or _number(os.environ, _RANK):  # all that a later rank starts is silent
        return
    index = process._args[1]
    os.environ[_RANK] = str(index)
    # A parent numbers its children in order, so the first one's number stands for them all.
    os.environ[_SPAWN] = f"{process._parent_pid}.{process._identity[-1] - index}"


def _watch_for_spawn() -> None:
    """Note a spawned rank before its function runs, since that may start children at once."""
    processes: Any = sys.modules.get("multiprocessing.process")
    is_in_trial = _INHERITED in os.environ
    if not is_in_trial or processes is None or hasattr(processes.BaseProcess.run, "notes_rank"):
        return
    _note_spawned(processes.current_process())  # its function may be running already
    run = processes.BaseProcess.run

    @functools.wraps(run)
    def note_and_run(process: Any) -> None:
        _note_spawned(process)
        run(process)

    note_and_run.notes_rank = True  # type: ignore[attr-defined]
    processes.BaseProcess.run = note_and_run


_watch_for_spawn()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watch_for_spawn)
