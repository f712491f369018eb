"""A process that writes exported files, so that a busy driver keeps its interpreter to itself.

It has no state. The driver sends a batch, and waits for the answer: the folders whose progress.csv
is narrow. Each message is its length and then msgpack. The process exits at any fault, and the
driver then writes that batch itself, and so meets the fault and tells of it.
"""

import contextlib
import gc
import os
import signal
import socket
import struct
import subprocess
import threading

import msgspec

from steadytune import _interpreter
from steadytune.storage.exports.changes import Batch
from steadytune.storage.exports.trial_files import ExportFiles

_LENGTH = struct.Struct("!Q")


class ExportProcess:
    """The driver's side. The process starts with the first batch. A dead one is not replaced."""

    def __init__(self, root: str, with_events: bool) -> None:
        self._settings = root, with_events
        self._child: subprocess.Popen[bytes] | None = None
        self._connection: socket.socket | None = None
        self._changing = threading.Lock()  # `close` may come while another thread starts it
        self.is_usable = True

    def write(self, batch: Batch) -> list[str] | None:
        """Like `ExportFiles.write`. None means that the process is gone, maybe half way through."""
        try:
            if self._child is None:
                self._start()
            assert self._connection is not None
            _send(self._connection, batch)
            return msgspec.msgpack.decode(_receive(self._connection), type=list[str])
        except (OSError, EOFError):
            self.close()
            return None
        except BaseException:  # after Ctrl-C, a later batch would get this one's answer
            self.close()
            raise

    def _start(self) -> None:
        with self._changing:
            if not self.is_usable:
                raise EOFError
            self._connection, theirs = socket.socketpair()
            self._connection.setblocking(True)  # whatever default timeout the script has set
            with theirs:
                self._child = self._launch(theirs)

    def _launch(self, theirs: socket.socket) -> subprocess.Popen[bytes]:
        arguments = theirs.fileno(), os.getpid(), *self._settings
        # In its own session, so that Ctrl-C at a terminal does not reach it.
        return subprocess.Popen(
            _interpreter.command(__name__, "serve", *arguments),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )

    def close(self) -> None:
        """Return once the process can write nothing more."""
        with self._changing:
            self.is_usable = False
            if self._child:
                self._child.kill()
                self._child.wait()
            if self._connection:
                self._connection.close()


def serve(descriptor: int, driver: int, root: str, with_events: bool) -> None:
    """The process's entry point. `descriptor` is that of its socket, and `driver` is a pid."""
    _interpreter.linux_prctl()(_interpreter.SET_DEATH_SIGNAL, signal.SIGKILL)
    gc.freeze()
    gc.enable()
    files = ExportFiles(root, with_events, is_strict=True)
    decode = msgspec.msgpack.Decoder(Batch).decode
    connection = socket.socket(fileno=descriptor)
    connection.setblocking(True)
    with connection, contextlib.suppress(EOFError):
        while os.getppid() == driver:
            narrow = []
            for folder, changes in decode(_receive(connection)).items():
                # Outside Linux, this is all that keeps it from writing beside the next driver.
                if os.getppid() != driver:
                    return
                narrow += files.write({folder: changes})
            _send(connection, narrow)


def _send(connection: socket.socket, message: object) -> None:
    data = msgspec.msgpack.encode(message)
    connection.sendall(_LENGTH.pack(len(data)) + data, _interpreter.NO_SIGPIPE)


def _receive(connection: socket.socket) -> bytearray:
    (length,) = _LENGTH.unpack(_read(connection, _LENGTH.size))
    return _read(connection, length)


def _read(connection: socket.socket, size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        more = connection.recv(size - len(data), socket.MSG_WAITALL)
        if not more:
            raise EOFError
        data += more
    return data
