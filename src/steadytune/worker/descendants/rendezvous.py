"""Gives each attempt a port of its own, on which its ranks can meet.

The port must stay free until a launcher binds it, which may be minutes later. So it comes from
below the range that the system hands out, and its number is claimed by holding the UDP port of the
same number. Every worker on the machine sees that claim, and it ends with its process.
"""

import contextlib
import os
import socket
from collections.abc import MutableMapping

_HOST = "127.0.0.1"
_PORTS = range(20_000, 29_400)  # PyTorch's own defaults begin at 29400
_TRIES = 100
# torchrun reads each option from a PET_ variable. `accelerate launch` passes it a --master-port of
# its own, and only the endpoint outranks that.
_ENDPOINT = "PET_RDZV_ENDPOINT"
# These would tell a trial's ranks to join the job that the driver is part of.
_INHERITED = (
    "MASTER_ADDR",
    "MASTER_PORT",
    "PET_MASTER_ADDR",
    "PET_MASTER_PORT",
    "PET_NNODES",
    "PET_NODE_RANK",
    "TORCHELASTIC_USE_AGENT_STORE",
    _ENDPOINT,
)


class Rendezvous:
    """The port of this process's running attempt."""

    def __init__(self) -> None:
        self._claim: socket.socket | None = None

    def open(self, environment: MutableMapping[str, str]) -> None:
        """Claim a new port, and name it in the variables that launchers read."""
        self.close()
        for name in _INHERITED:
            environment.pop(name, None)
        self._claim = _claim_port()
        if self._claim:
            _, port = self._claim.getsockname()
            environment["MASTER_ADDR"] = _HOST
            environment["MASTER_PORT"] = str(port)
            environment[_ENDPOINT] = f"{_HOST}:{port}"

    def close(self) -> None:
        if self._claim:
            self._claim.close()
        self._claim = None


def follow_chosen_port(environment: MutableMapping[str, str]) -> None:
    """If a command's environment names a port that is not the trial's, have torchrun use it too."""
    port = environment.get("PET_MASTER_PORT") or environment.get("MASTER_PORT")
    has_own_port = port and port != os.environ.get("MASTER_PORT")
    if has_own_port and environment.get(_ENDPOINT) == os.environ.get(_ENDPOINT):
        host = environment.get("PET_MASTER_ADDR") or environment.get("MASTER_ADDR") or _HOST
        environment[_ENDPOINT] = f"{host}:{port}"


def _claim_port() -> socket.socket | None:
    """A claim on a free port. A trial must run without one too, as where there is no network."""
    for _ in range(_TRIES):
        # Not from `random`, whose state is the trial's and may be the same in every worker.
        port = _PORTS[int.from_bytes(os.urandom(4)) % len(_PORTS)]
        with contextlib.suppress(OSError), contextlib.ExitStack() as on_error:
            claim = on_error.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            claim.bind((_HOST, port))
            with socket.socket() as probe:
                probe.bind(("", port))  # PyTorch listens on every address
            on_error.pop_all()
            return claim
    return None
