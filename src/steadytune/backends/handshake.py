"""A connection between two of a run's processes, on a network that strangers share.

Until the other end has proved that it knows their secret, each end reads only a fixed number of
bytes:

    listener                                   caller
    its nonce                  ---------->
                               <----------     its nonce, and its proof
    its proof                  ---------->

A proof is an HMAC of a role and both nonces, so it is of no use on another connection or in the
other direction. After that, each message is a pickle behind an HMAC of its number and its bytes,
which is checked first. Nothing is encrypted. The listener's part is in `lobby`.
"""

import hmac
import itertools
import pickle
import secrets
import socket
from typing import Any

from steadytune._interpreter import NO_SIGPIPE
from steadytune.worker.channel import Channel

NONCE_BYTES = 32
PROOF_BYTES = 32
# The roles keep these spellings, since a SLURM job may outlive an upgrade of its driver.
CALLER = b"agent"
LISTENER = b"driver"
# A peer whose machine has gone silent counts as gone after about two minutes.
_KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}


class Keys:
    """What the secret and the two nonces give both ends of one connection."""

    def __init__(self, secret: bytes, listeners_nonce: bytes, callers_nonce: bytes) -> None:
        self._key = hmac.digest(secret, listeners_nonce + callers_nonce, "sha256")

    def proof(self, role: bytes) -> bytes:
        return hmac.digest(self._key, b"proof " + role, "sha256")

    def channel(self, sock: socket.socket, role: bytes) -> Channel:
        """The channel for the end with this role. A forged message raises `EOFError`."""
        other_role = CALLER if role == LISTENER else LISTENER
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
    """The caller's part of the handshake. Raises `OSError` unless the secret is proved."""
    sock = socket.create_connection((host, port), timeout_s)
    try:
        nonce = secrets.token_bytes(NONCE_BYTES)
        keys = Keys(secret, _read(sock, NONCE_BYTES), nonce)
        sock.sendall(nonce + keys.proof(CALLER), NO_SIGPIPE)
        if not hmac.compare_digest(_read(sock, PROOF_BYTES), keys.proof(LISTENER)):
            raise ConnectionError("What listens there does not belong to this run")
    except OSError:
        sock.close()
        raise
    return keys.channel(sock, CALLER)


def _read(sock: socket.socket, count: int) -> bytes:
    data = b""
    while len(data) < count:
        more = sock.recv(count - len(data))
        if not more:
            raise ConnectionError("It hung up")
        data += more
    return data
