"""Accepts connections, and hands on none until it has proved the secret."""

import contextlib
import functools
import hmac
import secrets
import selectors
import socket
from collections.abc import Callable

from steadytune._interpreter import NO_SIGPIPE
from steadytune.backends.handshake import CALLER, LISTENER, NONCE_BYTES, PROOF_BYTES, Keys
from steadytune.worker.channel import Channel

# A further caller takes the place of the oldest, so silent ones use up no files and block nobody.
_MAX_CALLERS = 64
_ANSWER_BYTES = NONCE_BYTES + PROOF_BYTES


class Lobby:
    """The listener's part of the handshake. It never blocks, and gives `admit` each channel.

    It listens on the address `host`, or without one on all of this machine's.
    """

    def __init__(
        self, selector: selectors.BaseSelector, admit: Callable[[Channel], None], host: str = ""
    ) -> None:
        self.secret = secrets.token_bytes(32)
        self._selector = selector
        self._admit = admit
        if host:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._listener = socket.create_server((host, 0), family=family)
        elif socket.has_dualstack_ipv6():
            self._listener = socket.create_server(
                ("", 0), family=socket.AF_INET6, dualstack_ipv6=True
            )
        else:
            self._listener = socket.create_server(("", 0))
        self._listener.setblocking(False)
        self.port: int = self._listener.getsockname()[1]
        # By its socket: the nonce that a caller was sent, and what it has answered so far.
        self._callers: dict[socket.socket, tuple[bytes, bytearray]] = {}
        selector.register(self._listener, selectors.EVENT_READ, self._accept)

    def _accept(self) -> None:
        try:
            sock, _ = self._listener.accept()
        except OSError:
            return
        if len(self._callers) >= _MAX_CALLERS:
            self._turn_away(next(iter(self._callers)))
        sock.setblocking(False)
        nonce = secrets.token_bytes(NONCE_BYTES)
        self._callers[sock] = nonce, bytearray()
        self._selector.register(sock, selectors.EVENT_READ, functools.partial(self._hear, sock))
        with contextlib.suppress(OSError):  # reading will tell that it has gone
            sock.send(nonce, NO_SIGPIPE)

    def _hear(self, sock: socket.socket) -> None:
        if sock not in self._callers:  # it was turned away in this very turn
            return
        nonce, answer = self._callers[sock]
        try:
            data = sock.recv(_ANSWER_BYTES - len(answer))
        except BlockingIOError:
            return
        except OSError:
            data = b""
        answer += data
        if data and len(answer) < _ANSWER_BYTES:
            return
        keys = Keys(self.secret, nonce, bytes(answer[:NONCE_BYTES]))
        if not hmac.compare_digest(answer[NONCE_BYTES:], keys.proof(CALLER)):
            self._turn_away(sock)
            return
        del self._callers[sock]
        self._selector.unregister(sock)
        with contextlib.suppress(OSError):
            sock.send(keys.proof(LISTENER), NO_SIGPIPE)
        self._admit(keys.channel(sock, LISTENER))

    def _turn_away(self, sock: socket.socket) -> None:
        del self._callers[sock]
        self._selector.unregister(sock)
        sock.close()

    def close(self) -> None:
        for sock in list(self._callers):
            self._turn_away(sock)
        self._selector.unregister(self._listener)
        self._listener.close()
