"""Pickled messages over a local socket."""

import pickle
import socket
import struct
from typing import Any

_LENGTH = struct.Struct("!Q")


class Channel:
    """Works on a blocking socket, in a worker, and on a non-blocking one, in the driver.

    The driver must never wait for a worker, which may freeze half way through a message.
    """

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self.unsent = bytearray()
        self._unread = bytearray()

    def send(self, message: object) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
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
        message = pickle.loads(self._unread[_LENGTH.size : end])
        del self._unread[:end]
        return message

    def receive(self) -> Any:
        while (message := self.pop()) is None:
            self.fill()
        return message
