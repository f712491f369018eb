"""What this machine has, and the bookkeeping of who holds it."""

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
    text = os.environ.get(name)
    with contextlib.suppress(ValueError):
        if not text or 0 <= float(text) < math.inf:
            return float(text) if text else None
    raise ValueError(f"{name} must be a number of at least 0, not {text!r}.")


def count_cpus(root: Path = Path("/")) -> float:
    """The CPUs that this process may use, by its affinity, its cgroups' quotas and its job."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cpus = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    for files in (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")):
        for quota, period in _cgroup_limits(root, "cpu", files):
            cpus = min(cpus, max(1, quota // period))
    return min(cpus, _slurm_cpus() or cpus)


def _slurm_cpus() -> int | None:
    """What SLURM has allocated here. Not every cluster confines a job to it."""
    per_task = _count_in("SLURM_CPUS_PER_TASK")
    # A job script that starts no tasks with srun has the CPUs of them all.
    has_all_tasks = (
        "SLURM_STEP_ID" not in os.environ and (_count_in("SLURM_TASKS_PER_NODE") or 1) > 1
    )
    if per_task and not has_all_tasks:
        return per_task
    # The last lists every node of the job, as in "72(x2),36". A script runs on the first.
    return _count_in("SLURM_CPUS_ON_NODE") or _count_in("SLURM_JOB_CPUS_PER_NODE")


def _count_in(variable: str) -> int | None:
    found = re.match(r"\d+", os.environ.get(variable, ""))
    return int(found[0]) if found else None


def count_memory(root: Path = Path("/")) -> float:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for file in ("memory.max", "memory.limit_in_bytes"):
        memory = min([memory, *(limit for (limit,) in _cgroup_limits(root, "memory", (file,)))])
    return memory


def _cgroup_limits(root: Path, controller: str, files: tuple[str, ...]) -> Iterator[list[int]]:
    """The numbers in `files`, for each cgroup around this process that sets a limit."""
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            inner = Path(path.lstrip("/"))
            # A v1 mount may list its controllers in another order, but each has a link to it.
            mounts = {controllers, controller} if controllers else {""}
            for mount, group in itertools.product(mounts, (inner, *inner.parents)):
                folder = root / "sys/fs/cgroup" / mount / group
                with contextlib.suppress(OSError):
                    words = [word for file in files for word in (folder / file).read_text().split()]
                    if all(word.isdecimal() for word in words):
                        yield [int(word) for word in words]


@dataclass(frozen=True)
class Grant:
    amounts: tuple[tuple[str, int], ...]
    gpus: tuple[str, ...]
    gpu_share: int
    threads: int


class LocalPool:
    """Implements `Pool`. A fraction of a GPU always lies on one GPU."""

    has_grown = False
    error: TuneError | None = None

    def __init__(self, capacity: dict[str, float], gpus: Callable[[], list[str]]) -> None:
        self._capacity = {name: round(amount * _UNIT) for name, amount in capacity.items()}
        self._free = dict(self._capacity)
        self._find_gpus = gpus
        self._last: tuple[Resources | None, Grant] = None, Grant((), (), 0, 1)

    @cached_property
    def _free_gpus(self) -> dict[str, int]:
        return dict.fromkeys(self._find_gpus(), _UNIT)

    def want(self, request: Resources, count: float, aside: Sequence[Resources] = ()) -> None:
        """This machine has what it has."""

    def is_out_of_reach(self, request: Resources) -> bool:
        return False

    def problem(self, request: Resources) -> str | None:
        for name, needed in request.total.items():
            has = self._has(name)
            if needed > has:
                is_known = name == "GPU" or name in self._capacity
                guess = "" if is_known else did_you_mean(name, ["GPU", *self._capacity])
                return (
                    f"A trial needs {needed:g} {name}, and {has:g} "
                    f"{'is' if has == 1 else 'are'} available here.{guess} {_advice(name)}"
                )
        return None

    def ceiling(self, request: Resources) -> tuple[float, str]:
        need = self._need(request)
        fits: dict[str, float] = {
            name: self._capacity.get(name, 0) // amount for name, amount in need.amounts
        }
        if need.gpus:
            fits["GPU"] = len(self._free_gpus) * (_UNIT // need.gpu_share) // len(need.gpus)
        if not fits:
            return math.inf, ""
        name = min(fits, key=fits.__getitem__)
        reason = (
            f"each holds {request.total[name]:g} {name}, and this run has {self._has(name):g}. "
            f"{_advice(name)}"
        )
        return fits[name], reason

    def _has(self, name: str) -> float:
        return len(self._free_gpus) if name == "GPU" else self._capacity.get(name, 0) / _UNIT

    def _need(self, request: Resources) -> Grant:
        """The request in whole units, with an empty name for each GPU."""
        if request != self._last[0]:  # most runs have only one
            total = request.total.items()
            amounts = {name: max(1, int(amount * _UNIT + 1e-6)) for name, amount in total}
            wanted = amounts.pop("GPU", 0)
            gpus = ("",) * math.ceil(wanted / _UNIT)
            share = min(wanted, _UNIT)
            self._last = request, Grant(tuple(amounts.items()), gpus, share, threads_for(request))
        return self._last[1]

    def _fit(self, request: Resources) -> Grant | None:
        need = self._need(request)
        for name, amount in need.amounts:
            if self._free.get(name, 0) < amount:
                return None
        if not need.gpus:
            return need
        gpus = [name for name, free in self._free_gpus.items() if free >= need.gpu_share]
        gpus.sort(key=lambda name: -self._free_gpus[name])  # spread the load
        chosen = tuple(gpus[: len(need.gpus)])
        return replace(need, gpus=chosen) if len(chosen) == len(need.gpus) else None

    def has_room(self, request: Resources) -> bool:
        return self._fit(request) is not None

    def take(self, request: Resources) -> Grant:
        grant = self._fit(request)
        assert grant is not None
        self._add(grant, -1)
        return grant

    def give_back(self, grant: Grant) -> None:
        self._add(grant, 1)

    def _add(self, grant: Grant, sign: int) -> None:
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
    return max(1, int(request.total.get("CPU", 0)))
