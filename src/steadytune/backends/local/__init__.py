"""`LocalBackend`: trials in processes on this machine."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from steadytune.backends.base import Backend, Workers
from steadytune.backends.local import machine
from steadytune.backends.local.gpus import find_gpus
from steadytune.errors import TuneError, check_number, refuses_unknown_arguments
from steadytune.experiment.records import Resources
from steadytune.worker.setup import WorkerSetup


@refuses_unknown_arguments
@dataclass
class LocalBackend(Backend):
    """Runs each trial in a fresh process on this machine. What is not given is detected.

    With `start_method="fork"`, the default on Linux, that process is forked from a template that
    has already imported your libraries. With "spawn" it is a new interpreter.

        Tuner(train, backend=LocalBackend(num_cpus=8, resources={"licences": 2}))
    """

    num_cpus: float | None = None
    num_gpus: int | None = None
    resources: Mapping[str, float] | None = None
    start_method: str | None = None

    def __post_init__(self) -> None:
        if self.num_cpus is not None:
            check_number("num_cpus", self.num_cpus, least=0, most=2**20)
        if self.num_gpus is not None:
            check_number("num_gpus", self.num_gpus, least=0, most=2**10, whole=True)
        for name, amount in (self.resources or {}).items():
            if name.upper() in ("CPU", "GPU"):
                raise ValueError(f"Give {name!r} as num_{name.lower()}s=, not in resources.")
            check_number(f"The amount of {name!r}", amount, least=0, most=2**60)
        if self.start_method not in (None, "fork", "spawn"):
            raise ValueError(f'start_method must be "fork" or "spawn", not {self.start_method!r}.')

    def _pool(self) -> machine.LocalPool:
        cpus = self.num_cpus
        gpus = self.num_gpus
        if cpus is None:
            cpus = machine.from_environment("STEADYTUNE_NUM_CPUS")
        if gpus is None and (count := machine.from_environment("STEADYTUNE_NUM_GPUS")) is not None:
            gpus = int(count)
        capacity = {
            "CPU": machine.count_cpus() if cpus is None else cpus,
            "memory": machine.count_memory(),
            **(self.resources or {}),
        }
        return machine.LocalPool(capacity, lambda: find_gpus(gpus))

    def _open(self, job: WorkerSetup, request: Resources | None) -> Workers:
        if os.name != "posix":
            raise TuneError("Local trials need Linux or macOS. On Windows, run under WSL.")
        from steadytune.backends.local.workers import LocalWorkers

        pool = self._pool()
        if request and (problem := pool.problem(request)):
            raise ValueError(problem)
        fork = self.start_method == "fork" if self.start_method else sys.platform == "linux"
        return LocalWorkers(job, pool, fork, request)
