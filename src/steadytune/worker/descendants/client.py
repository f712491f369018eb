"""A descendant's connection to its trial's worker.

The worker puts its socket's address and the running attempt into `STEADYTUNE_REPORT`, which every
descendant inherits. A request is one line of JSON, and so is its reply. Nothing is pickled. Each
request also holds `attempt`, so that a process left from an earlier one cannot speak for this one.

    request                                          reply
    {"ask": "report", "metrics": {...},              {}, once the result is kept
     "checkpoint": an absolute folder or null}
    {"ask": "checkpoint"}                            {"folder": a local folder or null}
    {"ask": "facts"}                                 {"trial", "name", "folder", "experiment",
                                                      "bundles", "strategy", "config", "seed",
                                                      "repeat"}

A rank adds its "launch" to the first two. To the second it also adds its "rank", the number of this
"call", and how many "reports" it has skipped. `rank_checkpoints` says why.

Any request may also get {"stop": true}, if the attempt is over, or {"error": text}. An error adds
"kind", the name of its class, and "errno". Metrics and the config are encoded as in the journal,
which leaves plain JSON as it is.

This file imports only the standard library, so an interpreter without steadytune can load it.
"""

from __future__ import annotations

import _thread
import json
import os
import socket
from typing import Any

VARIABLE = "STEADYTUNE_REPORT"  # holds "ATTEMPT ADDRESS"
CHECKPOINT_VARIABLE = "STEADYTUNE_CHECKPOINT"  # the folder that the attempt began from, or empty
ABSTRACT = "@"  # begins an address that is in Linux's abstract namespace, and so is no file

_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)  # A program may let that signal end it.


class Over(Exception):
    """The attempt is over: it was stopped or paused, or its worker has gone."""


class Refused(Exception):
    """The worker could not do what was asked."""

    def __init__(self, reply: dict[str, Any]) -> None:
        super().__init__(reply["error"])
        self.kind: str = reply["kind"]
        self.errno: int | None = reply["errno"]


def is_in_trial() -> bool:
    return bool(os.environ.get(VARIABLE))


def socket_address(address: str) -> str:
    """The address as `bind` and `connect` take it. An environment cannot hold a zero byte."""
    return "\0" + address[1:] if address.startswith(ABSTRACT) else address


class _Connection:
    """This process's socket. It stays open, so that the worker can tell when the process exits."""

    def __init__(self) -> None:
        self._lock = _thread.allocate_lock()  # threads ask one at a time
        self._socket: socket.socket | None = None
        self._address = ""

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        """Send a request and return its reply. Raises `Over` or `Refused`."""
        attempt, _, address = os.environ[VARIABLE].partition(" ")
        line = json.dumps({**request, "attempt": attempt}).encode() + b"\n"
        with self._lock:
            try:
                reply: dict[str, Any] = json.loads(self._exchange(address, line))
            except BaseException:
                # A reply may still be on its way, and would be taken for that of the next request.
                self._close()
                raise
        if reply.get("stop"):
            raise Over
        if "error" in reply:
            raise Refused(reply)
        return reply

    def _exchange(self, address: str, line: bytes) -> bytearray:
        connected = self._connected(address)
        reply = bytearray()
        try:
            connected.sendall(line, _NO_SIGPIPE)
            while not reply.endswith(b"\n"):
                data = connected.recv(2**16)
                if not data:
                    raise Over
                reply += data
        except ConnectionError:
            raise Over from None
        return reply

    def _connected(self, address: str) -> socket.socket:
        if self._socket and self._address == address:
            return self._socket
        self._close()
        self._address = address
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(None)  # whatever default the program has set
        try:
            self._socket.connect(socket_address(address))
        except (ConnectionError, FileNotFoundError):
            raise ConnectionError(
                "This process cannot reach its trial. Either the trial has ended, or the process "
                "runs on another machine or in a container with a network of its own. "
                f"Report from a process beside the trial, or unset {VARIABLE}."
            ) from None
        return self._socket

    def _close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None

    def forget(self) -> None:
        """In a forked child: drop the parent's socket, and a lock that one of its threads held."""
        self._lock = _thread.allocate_lock()
        self._close()


_connection = _Connection()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_connection.forget)

ask = _connection.ask
