"""The connection between a job's agent and the driver, on a network that strangers share.

Each driver draws a secret, which only the user's processes can read (see `job_folder`). Until the
other end has proved that it knows the secret, each end reads only a fixed number of bytes:

    driver                                     agent
    its nonce                  ---------->
                               <----------     its nonce, proof("agent")
    proof("driver")            ---------->

A proof is an HMAC of a role and both nonces, so it is of no use on another connection or in the
other direction. After that, each message is a pickle behind an HMAC of its number and its bytes,
which is checked first. Nothing is encrypted.

The agent says `Hello`, and gets `Welcome` or `Dismiss`. The driver then sends `Start`, `Reply`,
`Kill` and `Dismiss`. The agent sends each `AttemptMessage` of its worker, `Leaving` and `Unfit`.
"""

import hmac
import itertools
import pickle
import secrets
import socket
from typing import Any, NamedTuple

from steadytune.experiment.records import Resources
from steadytune.worker.channel import Channel
from steadytune.worker.messages import Answer

NONCE_BYTES = 32
PROOF_BYTES = 32
AGENT = b"agent"
DRIVER = b"driver"
# A peer whose machine has gone silent counts as gone after about two minutes.
_KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}


class Hello(NamedTuple):
    """The agent's first message."""

    job: str  # its id
    name: str  # the job's name, which tells its kind
    node: str
    restarts: int  # how often SLURM has requeued the job


class Welcome(NamedTuple):
    """How to start workers for this driver."""

    path: list[str]  # its `sys.path`
    launch_dir: str
    log_files: tuple[str, str]
    request: Resources | None  # of the job's trials, if that is known yet


class Reply(NamedTuple):
    """An answer for the worker."""

    trial: str
    attempt: int
    answer: Answer


class Kill(NamedTuple):
    """End this attempt's processes."""

    trial: str
    attempt: int


class Dismiss:
    """The job is needed no more. Its agent lets a reused worker clean up, and exits."""


class Leaving:
    """SLURM has sent SIGTERM, so the job has only moments left."""


class Unfit(NamedTuple):
    """The job cannot start workers, and nor could another. The driver hangs up, and stops."""

    why: str


class Keys:
    """What the secret and the two nonces give both ends of one connection."""

    def __init__(self, secret: bytes, drivers_nonce: bytes, agents_nonce: bytes) -> None:
        self._key = hmac.digest(secret, drivers_nonce + agents_nonce, "sha256")

    def proof(self, role: bytes) -> bytes:
        return hmac.digest(self._key, b"proof " + role, "sha256")

    def channel(self, sock: socket.socket, role: bytes) -> Channel:
        """The channel for the end with this role. A forged message raises `EOFError`."""
        other_role = AGENT if role == DRIVER else DRIVER
        sent = itertools.count()
        received = itertools.count()

        def dump(message: Any) -> bytes:
            data = pickle.dumps(message)
            return self._seal(role, next(sent), data) + data

        def load(sealed: bytearray) -> Any:
            data = bytes(sealed[PROOF_BYTES:])
            seal = self._seal(other_role, next(received), data)
            if not hmac.compare_digest(seal, sealed[:PROOF_BYTES]):
                raise EOFError("A message was changed on its way.")
            return pickle.loads(data)

        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEPALIVE.items():
            if hasattr(socket, option):
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
        return Channel(sock, dump, load)

    def _seal(self, role: bytes, number: int, data: bytes) -> bytes:
        return hmac.digest(self._key, b"%s %d %s" % (role, number, data), "sha256")


def connect(host: str, port: int, secret: bytes, timeout_s: float) -> Channel:
    """The agent's part of the handshake. Raises `OSError` unless the driver proves the secret."""
    sock = socket.create_connection((host, port), timeout_s)
    try:
        nonce = secrets.token_bytes(NONCE_BYTES)
        keys = Keys(secret, _read(sock, NONCE_BYTES), nonce)
        sock.sendall(nonce + keys.proof(AGENT))
        if not hmac.compare_digest(_read(sock, PROOF_BYTES), keys.proof(DRIVER)):
            raise ConnectionError("What listens there is not this run's driver")
    except OSError:
        sock.close()
        raise
    return keys.channel(sock, AGENT)


def _read(sock: socket.socket, count: int) -> bytes:
    data = b""
    while len(data) < count:
        more = sock.recv(count - len(data))
        if not more:
            raise ConnectionError("It hung up")
        data += more
    return data
