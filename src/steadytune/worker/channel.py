"""Messages over a local socket."""

import pickle
import socket
import struct
from collections.abc import Callable
from typing import Any, Self

import msgspec

from steadytune.worker.messages import Message

_LENGTH = struct.Struct("!Q")
# Only the way to a worker needs pickle, since a path may not be UTF-8.
_unpack = msgspec.msgpack.Decoder(Message).decode


class Channel:
    """Works on a blocking socket, in a worker, and on a non-blocking one, in the driver.

    The driver must never wait for a worker, which may freeze half way through a message.
    """

    def __init__(
        self, sock: socket.socket, dump: Callable[[Any], bytes], load: Callable[[bytearray], Any]
    ) -> None:
        self.socket = sock
        self.unsent = bytearray()
        self._unread = bytearray()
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
        try:
            while self.unsent:
                del self.unsent[: self.socket.send(self.unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self.unsent.clear()  # reading will tell that the other end has gone

    def fill(self) -> bool:
        """Read what has come. Returns False if there is nothing yet; raises EOFError at the end."""
        try:
            data = self.socket.recv(2**16)
        except BlockingIOError:
            return False
        except ConnectionError:
            raise EOFError from None
        if not data:
            raise EOFError
        self._unread += data
        return True

    def pop(self) -> Any:
        """The next message that has been read whole, or None."""
        if len(self._unread) < _LENGTH.size:
            return None
        end = _LENGTH.size + _LENGTH.unpack_from(self._unread)[0]
        if len(self._unread) < end:
            return None
        message = self._load(self._unread[_LENGTH.size : end])
        del self._unread[:end]
        return message

    def receive(self) -> Any:
        while (message := self.pop()) is None:
            self.fill()
        return message
