"""`LocalBackend` runs trials in processes on this machine.

    driver --starts--> template --forks--> worker, worker, ...

The driver does not fork workers itself, since they would inherit its threads and all its state.
It starts a template: a fresh interpreter that imports the script's libraries once, and then forks
a worker whenever the driver asks. So each trial gets a clean process without waiting for imports.
With `start_method="spawn"`, the template imports no libraries, and each fork becomes a new
interpreter.

Each worker has a socket to the driver, and its messages do not pass through the template. The
template tells the driver how each worker exited, and kills them all if the driver dies.

    workers.py           the driver's side: starts attempts, and reads all the sockets
    template_handle.py   starts and ends a template
    template.py          the code that runs in a template process
    orders.py            what the driver and a template say to each other
    failures.py          turns a worker's exit code into a `Failure`
    machine.py           finds the CPUs and the memory, and counts which resources are free
    gpus.py              finds the GPUs, and makes some of them visible to a trial
"""

import os
import sys
import tempfile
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
        """Take each amount from the settings, else from the environment, else from the machine."""
        cpus = self.num_cpus
        if cpus is None:
            cpus = machine.from_environment("STEADYTUNE_NUM_CPUS")
        gpus = self.num_gpus
        if gpus is None:
            declared = machine.from_environment("STEADYTUNE_NUM_GPUS")
            gpus = None if declared is None else int(declared)
        capacity = {
            "CPU": machine.count_cpus() if cpus is None else cpus,
            "memory": machine.count_memory(),
            **(self.resources or {}),
        }
        return machine.LocalPool(capacity, lambda: find_gpus(gpus))

    def _open(self, setup: WorkerSetup, request: Resources | None) -> Workers:
        if os.name != "posix":
            raise TuneError("Local trials need Linux or macOS. On Windows, run under WSL.")
        from steadytune.backends.local.workers import LocalWorkers

        pool = self._pool()
        problem = pool.problem(request) if request else None
        if problem:
            raise ValueError(problem)
        default_method = "fork" if sys.platform == "linux" else "spawn"
        method = self.start_method or default_method
        fork = method == "fork"
        file = tempfile.TemporaryFile()  # noqa: SIM115, since the workers close it
        workers = LocalWorkers(file, setup.log_files, pool, fork, request)
        try:
            # Only now, so that the template's imports run beside these and the pickling.
            from steadytune.worker import setup_file

            setup_file.pack(setup, fork, file)
        except BaseException:
            workers.close(allow_cleanup=False)
            raise
        workers.load()
        return workers
