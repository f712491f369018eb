"""`RayBackend`: trials in actors on a Ray cluster. Nothing imports Ray until a run opens it."""

import os
import socket
import sys
from dataclasses import dataclass
from urllib.parse import urlsplit

from steadytune.backends.base import Backend, Workers
from steadytune.errors import TuneError, missing_extra, refuses_unknown_arguments
from steadytune.experiment.records import Resources
from steadytune.worker.setup import WorkerSetup

_CONNECT_S = 5.0


def is_ray_in_use() -> bool:
    """Whether this process has called `ray.init`, or was started for a cluster."""
    is_initialized = getattr(sys.modules.get("ray"), "is_initialized", None)
    return bool(os.environ.get("RAY_ADDRESS") or (is_initialized and is_initialized()))


@refuses_unknown_arguments
@dataclass
class RayBackend(Backend):
    """Runs each trial in an actor on a Ray cluster. It is the default after `ray.init(...)`.

    If the process is not connected yet, `fit` calls `ray.init(address)`, and disconnects after.

        Tuner(train, backend=RayBackend("auto"))
    """

    address: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.address, str | None):
            raise TypeError(f'address must be "auto" or "host:port", not {self.address!r}.')

    def _open(self, job: WorkerSetup, request: Resources | None) -> Workers:
        try:
            import ray
        except ImportError:
            feature = "Running on a cluster (RayBackend, or RAY_ADDRESS being set)"
            raise missing_extra("ray", feature, "ray") from None
        from steadytune.backends.ray.workers import RayWorkers
        from steadytune.worker.pickling import pickle_setup

        references: list[object] = []
        parts = *pickle_setup(job, references), references
        if ray.is_initialized():
            self._check_same_cluster(ray.get_runtime_context().gcs_address)
            return RayWorkers(job, parts, disconnect=False)
        address = self.address or os.environ.get("RAY_ADDRESS")
        _check_answers(address)
        try:
            ray.init(address)
        except ConnectionError as error:
            hint = "If it is running, this machine may lack its token: see `ray get-auth-token`."
            raise TuneError(f"{_no_cluster(address, error)} {hint}") from error
        return RayWorkers(job, parts, disconnect=True)

    def _check_same_cluster(self, connected: str) -> None:
        port = _endpoint(self.address)[1]
        if port and "://" not in str(self.address) and not connected.endswith(f":{port}"):
            raise ValueError(
                f"This process is connected to Ray at {connected}, not at {self.address}. "
                "Leave out the address, or call ray.shutdown() first."
            )


def _endpoint(address: str | None) -> tuple[str | None, int | None]:
    try:
        parts = urlsplit(address if address and "://" in address else f"//{address or ''}")
        return parts.hostname, parts.port
    except ValueError as error:
        raise _no_cluster(address, error) from None


def _check_answers(address: str | None) -> None:
    """Ray itself would try for minutes."""
    host, port = _endpoint(address)
    if str(address).startswith("http"):
        raise _no_cluster(address, "that is a dashboard's address, for `ray job submit`")
    if host and port:
        try:
            socket.create_connection((host, port), _CONNECT_S).close()
        except OSError as error:
            raise _no_cluster(address, error.strerror or error) from None


def _no_cluster(address: str | None, cause: object) -> TuneError:
    return TuneError(
        f"No Ray cluster answers at {address!r} ({str(cause).splitlines()[0]}). Start one with "
        "`ray start --head` and give the address that it prints, or run here with "
        "Tuner(backend=LocalBackend())."
    )
