"""The driver's connections to its jobs' agents. Nothing here blocks, but for `wait`.

One selector watches the lobby and every connection. Each socket is registered with the function
that reads it.
"""

import contextlib
import functools
import selectors
import socket
from collections.abc import Callable

from steadytune.backends.lobby import Lobby
from steadytune.worker.channel import Channel


class Connections:
    """Gives `hear` each message of an agent, and `on_close` each channel that has been closed."""

    def __init__(
        self, hear: Callable[[Channel, object], None], on_close: Callable[[Channel], None]
    ) -> None:
        self.channels: set[Channel] = set()
        self._hear = hear
        self._on_close = on_close
        self._selector = selectors.DefaultSelector()
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._selector.register(self._woken, selectors.EVENT_READ, lambda: self._woken.recv(4096))

    def open_lobby(self) -> Lobby:
        return Lobby(self._selector, self._admit)

    def wait(self, timeout: float) -> None:
        for key, _ in self._selector.select(timeout):
            serve_socket = key.data
            serve_socket()

    def wake(self) -> None:
        with contextlib.suppress(OSError):
            self._waker.send(b"!")

    def send(self, channel: Channel, order: object) -> None:
        channel.send(order)
        self._watch(channel)

    def hang_up(self, channel: Channel) -> None:
        self.channels.remove(channel)
        self._selector.unregister(channel.socket)
        channel.socket.close()
        self._on_close(channel)

    def close(self) -> None:
        for channel in self.channels:
            channel.socket.close()
        for file in (self._selector, self._woken, self._waker):
            file.close()

    def _admit(self, channel: Channel) -> None:
        self.channels.add(channel)
        serve = functools.partial(self._serve, channel)
        self._selector.register(channel.socket, selectors.EVENT_READ, serve)

    def _watch(self, channel: Channel) -> None:
        key = self._selector.get_key(channel.socket)
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if channel.unsent else 0)
        if key.events != events:
            self._selector.modify(channel.socket, events, key.data)

    def _serve(self, channel: Channel) -> None:
        """Write to an agent, and read from it."""
        if channel not in self.channels:  # it was replaced in this very turn
            return
        try:
            channel.flush()
            channel.fill()
            while (message := channel.pop()) is not None:
                self._hear(channel, message)
        except EOFError:
            self.hang_up(channel)
        else:
            self._watch(channel)
