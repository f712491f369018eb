"""Finds the CPUs and the memory of this machine, and counts which resources are free."""

import contextlib
import itertools
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from steadytune.errors import TuneError, did_you_mean
from steadytune.experiment.records import Resources

_UNIT = 10_000  # amounts are counted in whole ten-thousandths, so fractions add up exactly


def from_environment(name: str) -> float | None:
    """The amount in an environment variable, or None if that is unset or empty."""
    text = os.environ.get(name)
    if not text:
        return None
    with contextlib.suppress(ValueError):
        amount = float(text)
        if 0 <= amount < math.inf:
            return amount
    raise ValueError(f"{name} must be a number of at least 0, not {text!r}.")


def count_cpus(root: Path = Path("/")) -> float:
    """The CPUs that this process may use, by its affinity, its cgroups' quotas and its SLURM job.

    `root` is the folder that holds `proc` and `sys`.
    """
    has_affinity = hasattr(os, "sched_getaffinity")
    cpus = len(os.sched_getaffinity(0)) if has_affinity else (os.cpu_count() or 1)
    cgroup_v2_files = ("cpu.max",)
    cgroup_v1_files = ("cpu.cfs_quota_us", "cpu.cfs_period_us")
    for files in (cgroup_v2_files, cgroup_v1_files):
        for quota, period in _cgroup_limits(root, "cpu", files):
            cpus = min(cpus, max(1, quota // period))
    allocated = _slurm_cpus()
    return min(cpus, allocated) if allocated else cpus


def _slurm_cpus() -> int | None:
    """What SLURM has allocated here. Not every cluster confines a job to it."""
    per_task = _count_in("SLURM_CPUS_PER_TASK")
    # A job script that starts no tasks with srun has the CPUs of them all.
    tasks_here = _count_in("SLURM_TASKS_PER_NODE") or 1
    has_all_tasks = "SLURM_STEP_ID" not in os.environ and tasks_here > 1
    if per_task and not has_all_tasks:
        return per_task
    # SLURM_JOB_CPUS_PER_NODE lists every node, as in "72(x2),36". A script runs on the first.
    return _count_in("SLURM_CPUS_ON_NODE") or _count_in("SLURM_JOB_CPUS_PER_NODE")


def _count_in(variable: str) -> int | None:
    """The number with which an environment variable begins, if it does."""
    found = re.match(r"\d+", os.environ.get(variable, ""))
    return int(found[0]) if found else None


def count_memory(root: Path = Path("/")) -> float:
    """The bytes of memory that this process may use, by the machine and its cgroups' limits."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for file in ("memory.max", "memory.limit_in_bytes"):
        for (limit,) in _cgroup_limits(root, "memory", (file,)):
            memory = min(memory, limit)
    return memory


def _cgroup_limits(root: Path, controller: str, files: tuple[str, ...]) -> Iterator[list[int]]:
    """The numbers in `files`, for each cgroup around this process that sets a limit."""
    for folder in _cgroup_folders(root, controller):
        with contextlib.suppress(OSError):
            words = [word for file in files for word in (folder / file).read_text().split()]
            if all(word.isdecimal() for word in words):  # "max" and "-1" mean no limit
                yield [int(word) for word in words]


def _cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
    """Where this process's cgroups and their ancestors may be. Some of these do not exist."""
    listing = root / "proc/self/cgroup"
    if not listing.exists():
        return
    for line in listing.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # cgroup v2 has one tree for all controllers
            mounts = {""}
        elif controller in controllers.split(","):
            # A v1 mount may list its controllers in another order, but each has a link to it.
            mounts = {controllers, controller}
        else:
            continue
        own_group = Path(path.lstrip("/"))
        for mount, group in itertools.product(mounts, (own_group, *own_group.parents)):
            yield root / "sys/fs/cgroup" / mount / group


@dataclass(frozen=True)
class Grant:
    """The resources that one attempt holds. Amounts are in ten-thousandths."""

    amounts: tuple[tuple[str, int], ...]  # the name and amount of each resource but for GPUs
    gpus: tuple[str, ...]  # their names
    gpu_share: int  # how much it holds of each of those GPUs
    threads: int  # the size for its libraries' thread pools


class LocalPool:
    """Implements `Pool` for one machine. A fraction of a GPU always lies on one GPU.

    `gpus` returns the names of the GPUs. It is called only once a trial asks for one, since it may
    have to run `nvidia-smi`.
    """

    has_grown = False
    error: TuneError | None = None

    def __init__(self, capacity: dict[str, float], gpus: Callable[[], list[str]]) -> None:
        self._capacity = {name: round(amount * _UNIT) for name, amount in capacity.items()}
        self._free = dict(self._capacity)
        self._find_gpus = gpus
        # `_need` remembers its last answer, because in most runs all trials ask alike.
        self._last_request: Resources | None = None
        self._last_need = Grant(amounts=(), gpus=(), gpu_share=0, threads=1)

    @cached_property
    def _free_gpus(self) -> dict[str, int]:
        """How much of each GPU is free, by its name."""
        return dict.fromkeys(self._find_gpus(), _UNIT)

    def totals(self) -> dict[str, float]:
        """The whole amount of each resource that there is any of."""
        amounts = {name: float(self.total(name)) for name in (*self._capacity, "GPU")}
        return {name: amount for name, amount in amounts.items() if amount}

    def want(self, request: Resources, count: float, aside: Sequence[Resources] = ()) -> None:
        """Do nothing, since one machine cannot grow to meet demand."""

    def is_out_of_reach(self, request: Resources) -> bool:
        return False

    def problem(self, request: Resources) -> str | None:
        for name, needed in request.total.items():
            total = self.total(name)
            if needed > total:
                is_known = name == "GPU" or name in self._capacity
                guess = "" if is_known else did_you_mean(name, ["GPU", *self._capacity])
                return (
                    f"A trial needs {needed:g} {name}, and {total:g} "
                    f"{'is' if total == 1 else 'are'} available here.{guess} {_advice(name)}"
                )
        return None

    def ceiling(self, request: Resources) -> tuple[float, str]:
        """Divide each resource among such trials. The scarcest one sets the limit."""
        need = self._need(request)
        fits: dict[str, float] = {
            name: self._capacity.get(name, 0) // amount for name, amount in need.amounts
        }
        if need.gpus:
            shares = len(self._free_gpus) * (_UNIT // need.gpu_share)
            fits["GPU"] = shares // len(need.gpus)
        if not fits:
            return math.inf, ""
        scarcest = min(fits, key=lambda name: fits[name])
        reason = (
            f"each holds {request.total[scarcest]:g} {scarcest}, "
            f"and this run has {self.total(scarcest):g}. {_advice(scarcest)}"
        )
        return fits[scarcest], reason

    def total(self, name: str) -> float:
        """How much of a resource there is, free or not."""
        if name == "GPU":
            return len(self._free_gpus)
        return self._capacity.get(name, 0) / _UNIT

    def _need(self, request: Resources) -> Grant:
        """The request as a grant whose GPUs are not chosen yet, and so have empty names."""
        if request != self._last_request:
            amounts = {
                name: max(1, int(amount * _UNIT + 1e-6)) for name, amount in request.total.items()
            }
            gpu_amount = amounts.pop("GPU", 0)
            self._last_need = Grant(
                amounts=tuple(amounts.items()),
                gpus=("",) * math.ceil(gpu_amount / _UNIT),
                gpu_share=min(gpu_amount, _UNIT),
                threads=threads_for(request),
            )
            self._last_request = request
        return self._last_need

    def _fit(self, request: Resources) -> Grant | None:
        """The grant that the request would get, or None if there is no room for it."""
        need = self._need(request)
        for name, amount in need.amounts:
            if self._free.get(name, 0) < amount:
                return None
        if not need.gpus:
            return need
        gpus = [name for name, free in self._free_gpus.items() if free >= need.gpu_share]
        if len(gpus) < len(need.gpus):
            return None
        gpus.sort(key=lambda name: -self._free_gpus[name])  # the freest first, to spread the load
        return replace(need, gpus=tuple(gpus[: len(need.gpus)]))

    def has_room(self, request: Resources) -> bool:
        return self._fit(request) is not None

    def take(self, request: Resources) -> Grant:
        grant = self._fit(request)
        assert grant is not None
        self._change_free(grant, sign=-1)
        return grant

    def give_back(self, grant: Grant) -> None:
        self._change_free(grant, sign=1)

    def _change_free(self, grant: Grant, sign: int) -> None:
        for name, amount in grant.amounts:
            self._free[name] += sign * amount
        for name in grant.gpus:
            self._free_gpus[name] += sign * grant.gpu_share


def _advice(name: str) -> str:
    options = {"CPU": "num_cpus=", "GPU": "num_gpus="}
    option = options.get(name, f"resources={{{name!r}: ...}}")
    return (
        "Ask for less in with_resources, or declare more with "
        f"Tuner(backend=LocalBackend({option}))."
    )


def threads_for(request: Resources) -> int:
    """How many threads the libraries of a trial with this request should use."""
    return max(1, int(request.total.get("CPU", 0)))
