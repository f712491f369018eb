"""The worker's end of the socket on which a trial's descendants report. `client` has the protocol.

One thread accepts connections, and each connection gets a thread of its own. They are made with
`_thread`, so that a trainable which lists or joins its threads does not find them.
"""

import _thread
import contextlib
import json
import os
import signal
import socket
import struct
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from steadytune._interpreter import NO_SIGPIPE
from steadytune.checkpoint import Checkpoint
from steadytune.errors import TuneError
from steadytune.experiment.values import MAX_REPORT_BYTES, decode
from steadytune.worker import session as sessions
from steadytune.worker.descendants import client, ranks
from steadytune.worker.descendants.rank_checkpoints import KEPT_FOLDERS, Call, RankCheckpoints
from steadytune.worker.descendants.rendezvous import Rendezvous
from steadytune.worker.descendants.wind_down import WindDown
from steadytune.worker.faults.interruptions import STOP_SIGNALS
from steadytune.worker.messages import Start
from steadytune.worker.session import Session
from steadytune.worker.stopped import Stopped

_MAX_LINE = 8 * MAX_REPORT_BYTES  # JSON's escapes can make a report several times as long
_CREDENTIALS = struct.Struct("iII")  # pid, uid and gid, as SO_PEERCRED gives them
_RETRY_S = 0.05
_STOP = {"stop": True}


class Listener:
    """Answers the descendants of this process's attempts, one attempt after another.

    With `ends_processes`, it also ends them once one of them has been told to stop. That is wrong
    in a process that is the user's own, whose other children are none of the trial's.
    """

    def __init__(self, ends_processes: bool = True) -> None:
        self._ends_processes = ends_processes
        self._cleanup = contextlib.ExitStack()
        self._address = ""
        self._is_closed = False
        self._rendezvous = Rendezvous()
        self._rank_checkpoints = RankCheckpoints()

    def admit(self, start: Start) -> None:
        """Let whatever this process starts from now on speak for this attempt."""
        if not self._address:
            self._listen()
        os.environ[client.VARIABLE] = f"{_attempt_id(start)} {self._address}"
        os.environ[client.CHECKPOINT_VARIABLE] = start.checkpoint or ""
        ranks.disown(os.environ)
        self._rendezvous.open(os.environ)
        self._rank_checkpoints = RankCheckpoints()

    def dismiss(self) -> None:
        """Remove what was kept for the attempt's ranks."""
        self._rank_checkpoints.close()

    def close(self) -> None:
        self._is_closed = True
        self.dismiss()
        self._rendezvous.close()
        self._cleanup.close()

    def _listen(self) -> None:
        if sys.platform == "linux":
            # An abstract address leaves no file behind, even after a kill.
            address = f"{client.ABSTRACT}steadytune-{os.urandom(8).hex()}"
        else:
            folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="steadytune"))
            address = os.path.join(folder, "report")
        server = self._cleanup.enter_context(socket.socket(socket.AF_UNIX))
        server.settimeout(None)  # whatever default the script has set
        server.bind(client.socket_address(address))
        server.listen(socket.SOMAXCONN)
        self._cleanup.callback(_shut_down, server)
        start_thread(self._accept, server)
        self._address = address

    def _accept(self, server: socket.socket) -> None:
        while not self._is_closed:
            try:
                connection, _ = server.accept()
            except OSError:  # out of descriptors for now, or closed
                time.sleep(_RETRY_S)
                continue
            if not _is_trusted(connection):
                connection.close()
                continue
            serve = _Descendant(
                connection, self._ends_processes, lambda: self._rank_checkpoints
            ).serve
            try:
                start_thread(serve)
            except RuntimeError:  # the machine has no thread to spare, so the others must wait
                serve()


class _Descendant:
    """One process that has connected. Its thread serves it until it exits."""

    def __init__(
        self,
        connection: socket.socket,
        ends_processes: bool,
        rank_checkpoints: Callable[[], RankCheckpoints],
    ) -> None:
        self._rank_checkpoints = rank_checkpoints  # gives those of the running attempt
        self._connection = connection
        self._ends_processes = ends_processes
        # The checkpoints that it was given, oldest first: each one's folder, and what removes that.
        self._given: dict[Checkpoint, tuple[str, contextlib.ExitStack]] = {}
        self._wind_down: WindDown | None = None  # set once it has been told to stop

    def serve(self) -> None:
        self._connection.settimeout(None)
        with contextlib.suppress(OSError), self._connection, contextlib.ExitStack() as cleanup:
            cleanup.callback(self._keep_given, 0)
            lines = cleanup.enter_context(self._connection.makefile("rb"))
            while (line := lines.readline(_MAX_LINE)).endswith(b"\n"):
                reply = json.dumps(self._reply_to(line)).encode()
                self._connection.sendall(reply + b"\n", NO_SIGPIPE)
        if self._wind_down:
            self._wind_down.reporter_has_exited()

    def _reply_to(self, line: bytes) -> dict[str, Any]:
        try:
            request = json.loads(line)
            session = sessions.current
            if session is None or request["attempt"] != _attempt_id(session.start):
                return _STOP
            match request["ask"]:
                case "report":
                    with self._rank_checkpoints().reporting(request.get("launch", "")):
                        return self._report(session, request["metrics"], request.get("checkpoint"))
                case "checkpoint":
                    return {"folder": self._checkpoint_folder(session, request)}
                case "facts":
                    return _facts(session)
            raise ValueError(f"A worker cannot answer {request['ask']!r}.")
        except Stopped:
            return _STOP
        except Exception as error:
            errno = error.errno if isinstance(error, OSError) else None
            text = str(error).removeprefix(f"[Errno {errno}] ")
            return {"error": text, "kind": type(error).__name__, "errno": errno}

    def _report(self, session: Session, metrics: Any, folder: str | None) -> dict[str, Any]:
        if session.is_class:
            raise TuneError(sessions.CLASSES_RETURN_RESULTS)
        # The descendant may have read STEADYTUNE_CHECKPOINT, which no call would show.
        session.has_unread_checkpoint = False
        try:
            session.report(decode(metrics), Checkpoint(folder) if folder else None)
        except Stopped:
            session.has_stopped_descendant = True
            if self._ends_processes:
                self._wind_down = WindDown.after_stop(session, start_thread)
            return _STOP
        return {}

    def _checkpoint_folder(self, session: Session, request: dict[str, Any]) -> str | None:
        session.has_unread_checkpoint = False
        if request.get("rank") is not None:
            call = Call(request["launch"], request["rank"], request["call"], request["reports"])
            return self._rank_checkpoints().folder_for(session, call)
        checkpoint = session.checkpoint
        if checkpoint is None:
            return None
        if checkpoint not in self._given:
            download = contextlib.ExitStack()
            self._given[checkpoint] = download.enter_context(checkpoint.as_directory()), download
            self._keep_given(KEPT_FOLDERS)
        folder, _ = self._given[checkpoint]
        return folder

    def _keep_given(self, count: int) -> None:
        """Remove the older downloads, or asking at each epoch would fill the disk."""
        while len(self._given) > count:
            _, download = self._given.pop(next(iter(self._given)))
            download.close()


def _facts(session: Session) -> dict[str, Any]:
    start = session.start
    return {
        "trial": start.trial,
        "name": start.name,
        "folder": start.folder,
        "experiment": session.setup.experiment,
        "bundles": start.resources.bundles,
        "strategy": start.resources.strategy,
        "config": start.config,
        "seed": start.seed,
        "repeat": start.repeat or 0,
    }


def _attempt_id(start: Start) -> str:
    return f"{start.trial}.{start.attempt}"


def _is_trusted(connection: socket.socket) -> bool:
    """Whether the peer is this user or root. Anyone can connect to an abstract address."""
    if sys.platform != "linux":
        return True  # the socket's folder admits no one else
    packed = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    _, user, _ = _CREDENTIALS.unpack(packed)
    return user in (os.geteuid(), 0)


def _shut_down(server: socket.socket) -> None:
    """Wake the thread that waits in `accept`, which closing the socket would not do."""
    with contextlib.suppress(OSError):
        server.shutdown(socket.SHUT_RDWR)


def start_thread(function: Callable[..., None], *arguments: Any) -> None:
    """Start a thread that takes no signal, so that each one still wakes the trial's own thread."""

    def run() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [*STOP_SIGNALS, signal.SIGALRM, signal.SIGCHLD])
        function(*arguments)

    _thread.start_new_thread(run, ())
