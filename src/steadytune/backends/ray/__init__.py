"""`RayBackend` runs trials in actors on a Ray cluster.

Ray is optional, so this file must not import it. The other files are imported only by `_open`.

Each attempt runs in a `TrialActor`. The pool orders actors ahead of need, and tells the controller
that there is room once Ray has placed one. The driver then keeps one call to the actor open: the
call carries a `Start` or an answer, and its reply carries the worker's next messages.

How a trial's files reach the run's store depends on that store:

- A folder that the node sees too: the trial writes there, as a local trial does.
- A folder that only the driver sees: the trial writes to a workspace on its node, and a `Relay`
  copies files both ways. A checkpoint comes over before the controller hears of its report.
- A bucket: checkpoints go straight between the node's workspace and the bucket. A `Relay` copies
  the trial's other files, such as its logs.

In the last two cases each node has a `FileActor`, which does the node's side of the copying.

In the driver:

    workers.py      starts attempts, and carries their messages
    direct_line.py  carries them on a socket, for an actor that reports very often
    loop_queue.py   hands what other threads finish to the driver's loop
    pool.py         orders, keeps and ends the trials' actors
    cluster.py      asks Ray which nodes there are, and which are draining
    capacity.py     works out how many trials those nodes could hold
    nodes.py        starts and calls each node's file actor
    relay.py        copies a trial's files between the driver and a node
    staging.py      has the nodes upload and download checkpoints
    rescue.py       finds a checkpoint that an earlier driver left on a node
    failures.py     turns Ray's errors into a `Failure` or an error for the user

On the nodes:

    trial_actor.py  runs attempts
    file_actor.py   reads, writes and uploads the node's files
"""

import os
import socket
import sys
from dataclasses import dataclass
from urllib.parse import urlsplit

from steadytune.backends.base import Backend, Workers
from steadytune.errors import TuneError, missing_extra, refuses_unknown_arguments
from steadytune.experiment.records import Resources
from steadytune.worker.ray_patch import switch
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

    def _open(self, setup: WorkerSetup, request: Resources | None) -> Workers:
        """Pickle the setup, and connect to the cluster unless this process is connected."""
        try:
            switch.use_cluster()
            import ray
        except ImportError:
            feature = "Running on a cluster (RayBackend, or RAY_ADDRESS being set)"
            raise missing_extra("ray", feature, "ray") from None
        from steadytune.backends.ray.workers import RayWorkers
        from steadytune.worker.pickling import pickle_setup

        references: list[object] = []  # to Ray's object store, which pickling finds in the setup
        pickled, buffers = pickle_setup(setup, references)
        pickled_setup = pickled, buffers, references
        if ray.is_initialized():
            self._check_same_cluster(ray.get_runtime_context().gcs_address)
            return RayWorkers(setup, pickled_setup, disconnect=False)
        address = self.address or os.environ.get("RAY_ADDRESS")
        _check_answers(address)
        try:
            ray.init(address)
        except ConnectionError as error:
            hint = "If it is running, this machine may lack its token: see `ray get-auth-token`."
            raise TuneError(f"{_no_cluster(address, error)} {hint}") from error
        return RayWorkers(setup, pickled_setup, disconnect=True)

    def _check_same_cluster(self, connected: str) -> None:
        """Refuse an address whose port is not that of the cluster that is connected already.

        Hosts are not compared, since one machine has many names.
        """
        _, port = _endpoint(self.address)
        if port and "://" not in str(self.address) and not connected.endswith(f":{port}"):
            raise ValueError(
                f"This process is connected to Ray at {connected}, not at {self.address}. "
                "Leave out the address, or call ray.shutdown() first."
            )


def _endpoint(address: str | None) -> tuple[str | None, int | None]:
    """The host and the port in an address, as far as it has them."""
    url = address or ""
    if "://" not in url:
        url = f"//{url}"
    try:
        parts = urlsplit(url)
        return parts.hostname, parts.port
    except ValueError as error:
        raise _no_cluster(address, error) from None


def _check_answers(address: str | None) -> None:
    """Fail at once if nothing listens at the address. `ray.init` would try for minutes."""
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
