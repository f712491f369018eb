"""Messages between the driver and a local worker, over a socket.

Each is sent as its length and then its bytes. A worker sends msgpack. The driver sends pickles,
because its messages hold paths, which may not be UTF-8.
"""

import pickle
import socket
import struct
from collections.abc import Callable
from typing import Any, Self

import msgspec

from steadytune._interpreter import NO_SIGPIPE
from steadytune.worker.messages import Message

_LENGTH = struct.Struct("!Q")
_unpack = msgspec.msgpack.Decoder(Message).decode


class Channel:
    """One end of the socket, which is blocking in a worker and non-blocking in the driver.

    The driver must never wait for a worker, which may freeze half way through a message. So it
    calls `fill`, `pop` and `flush` when the socket is ready, where a worker calls `receive`.
    """

    def __init__(
        self, sock: socket.socket, dump: Callable[[Any], bytes], load: Callable[[bytearray], Any]
    ) -> None:
        self.socket = sock
        self.unsent = bytearray()  # what the socket had no room for
        self._unread = bytearray()  # what has come, and `pop` has not yet returned
        self._dump = dump
        self._load = load

    @classmethod
    def to_worker(cls, sock: socket.socket) -> Self:
        return cls(sock, pickle.dumps, _unpack)

    @classmethod
    def to_driver(cls, sock: socket.socket) -> Self:
        return cls(sock, msgspec.msgpack.encode, pickle.loads)

    def send(self, message: object) -> None:
        data = self._dump(message)
        self.unsent += _LENGTH.pack(len(data)) + data
        self.flush()

    def flush(self) -> None:
        """Send as much of `unsent` as the socket takes."""
        try:
            while self.unsent:
                sent = self.socket.send(self.unsent, NO_SIGPIPE)
                del self.unsent[:sent]
        except BlockingIOError:
            pass
        except OSError:
            self.unsent.clear()  # reading will tell that the other end has gone

    def fill(self) -> bool:
        """Read what has come. Returns False if there is nothing yet; raises EOFError at the end."""
        try:
            data = self.socket.recv(2**16)
        except BlockingIOError:
            return False
        except OSError:  # over a network, that may also be a timeout or a lost route
            raise EOFError from None
        if not data:
            raise EOFError
        self._unread += data
        return True

    def pop(self) -> Any:
        """The next message that has been read whole, or None."""
        if len(self._unread) < _LENGTH.size:
            return None
        (length,) = _LENGTH.unpack_from(self._unread)
        end = _LENGTH.size + length
        if len(self._unread) < end:
            return None
        message = self._load(self._unread[_LENGTH.size : end])
        del self._unread[:end]
        return message

    def receive(self) -> Any:
        """Wait for the next message. Raises `EOFError` if the other end has gone."""
        while (message := self.pop()) is None:
            self.fill()
        return message
