"""A socket to an actor whose trials report so often that Ray's own calls would hold them up.

A call through Ray costs both machines about a millisecond, and one on this line a fraction of that.
The line carries the same numbered calls, so a call whose reply does not come is simply repeated
through Ray, which then also tells why an actor has died. Nothing depends on the line.
"""

import contextlib
import functools
import selectors
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from ray.exceptions import RayError

from steadytune.backends import handshake
from steadytune.backends.lobby import Lobby
from steadytune.backends.ray.loop_queue import LoopQueue
from steadytune.worker.channel import Channel
from steadytune.worker.descendants.listener import start_thread

# An actor gets a line once it has had so many calls in so many seconds.
_BUSY_CALLS = 50
_BUSY_S = 5.0
_CONNECT_S = 3.0  # how long the actor listens, and the driver tries to reach it
_SILENCE_S = 1.0  # a line is closed if no reply comes for this long
_LONGEST_CALL = 2**13  # bytes. A socket always has room for that, so the loop never waits to send


def offer(host: str, exchange: Callable[[bytes], bytes]) -> tuple[str, int, bytes]:
    """In the actor: listen for the driver, on a thread. Returns the address and the secret."""
    selector = selectors.DefaultSelector()
    admitted: list[Channel] = []
    lobby = Lobby(selector, admitted.append, host)

    def serve() -> None:
        deadline = time.monotonic() + _CONNECT_S
        with selector, contextlib.closing(lobby):
            while not admitted and time.monotonic() < deadline:
                for key, _ in selector.select(deadline - time.monotonic()):
                    key.data()
        for channel in admitted:
            with channel.socket, contextlib.suppress(EOFError):
                channel.socket.setblocking(True)
                while True:
                    channel.send(exchange(channel.receive()))

    start_thread(serve)
    return host, lobby.port, lobby.secret


class DirectLine:
    """The driver's end of one actor's line. Its state changes only on the driver's loop."""

    def __init__(self, actor: Any, loop: LoopQueue) -> None:
        self._actor = actor
        self._loop = loop
        self._channel: Channel | None = None
        self._may_open = True  # false while it is opening or open, and if opening has failed
        self._on_reply: Callable[[bytes | None], None] | None = None  # of the call that is open
        self._calls = 0  # through Ray, since `_counting_since`
        self._counting_since = 0.0

    def try_call(self, sent: bytes, on_reply: Callable[[bytes | None], None]) -> bool:
        """Returns whether the line takes the call. `on_reply` gets None if it must be repeated."""
        if self._channel is None or len(sent) > _LONGEST_CALL:
            self._open_if_busy()
            return False
        self._on_reply = on_reply
        self._channel.send(sent)
        return True

    def _open_if_busy(self) -> None:
        now = time.monotonic()
        if now - self._counting_since > _BUSY_S:
            self._counting_since = now
            self._calls = 0
        self._calls += 1
        if self._may_open and self._calls >= _BUSY_CALLS:
            self._may_open = False
            self._loop.when_done(self._actor.offer_line.remote(), self._on_offer)

    def _on_offer(self, offered: Future[tuple[str, int, bytes]]) -> None:
        with contextlib.suppress(RayError):
            address = offered.result()
            threading.Thread(
                target=self._read, args=address, name="steadytune-line", daemon=True
            ).start()

    def _read(self, host: str, port: int, secret: bytes) -> None:
        """On the line's thread: connect, and pass each reply to the loop."""
        try:
            channel = handshake.connect(host, port, secret, _CONNECT_S)
        except OSError:  # such as a firewall's, which would stop the next try too
            return
        channel.socket.settimeout(_SILENCE_S)
        self._loop.post(functools.partial(self._on_open, channel))
        with contextlib.suppress(EOFError):
            while True:
                self._loop.post(functools.partial(self._end_call, channel.receive()))
        self._loop.post(functools.partial(self._on_closed, channel))

    def _on_open(self, channel: Channel) -> None:
        self._channel = channel

    def _end_call(self, reply: bytes | None) -> None:
        on_reply = self._on_reply
        self._on_reply = None
        if on_reply:
            on_reply(reply)

    def _on_closed(self, channel: Channel) -> None:
        channel.socket.close()
        self._channel = None
        self._may_open = True
        self._calls = 0
        self._end_call(None)

    def close(self) -> None:
        if self._channel:
            self._channel.socket.close()
