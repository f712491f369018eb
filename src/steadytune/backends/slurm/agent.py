"""The program that each job runs. It serves one driver after another, until it is dismissed."""

import contextlib
import os
import selectors
import shutil
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path
from typing import NoReturn

from steadytune._version import __version__
from steadytune.backends import handshake
from steadytune.backends.local.machine import Grant, LocalPool, threads_for
from steadytune.backends.local.workers import LocalWorkers
from steadytune.backends.slurm import link
from steadytune.backends.slurm.job_folder import Invitation, JobFolder
from steadytune.errors import TuneError
from steadytune.worker.channel import Channel
from steadytune.worker.faults.interruptions import STOP_SIGNALS
from steadytune.worker.messages import Gone, Start

_RETRY_S = 0.5
_CONNECT_S = 10.0
_REREAD_S = 5.0  # between two looks for a later driver's invitation


def main(folder: str) -> None:
    """The entry point. A job that cannot do its work says why in its log, and fails."""
    _Agent(JobFolder(Path(folder))).run()


class _Agent:
    """Connects to the driver, and passes messages between it and a local worker."""

    def __init__(self, folder: JobFolder) -> None:
        self._folder = folder
        self._hello = link.Hello(
            job=os.environ["SLURM_JOB_ID"],
            name=os.environ["SLURM_JOB_NAME"],
            node=os.environ.get("SLURMD_NODENAME") or socket.gethostname(),
            restarts=int(os.environ.get("SLURM_RESTART_COUNT") or 0),
        )
        self._workers: LocalWorkers | None = None  # while it has a driver
        self._is_busy = False
        self._is_dismissed = False
        self._is_terminated = False
        for number in STOP_SIGNALS:
            signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, frame: object) -> None:
        """SLURM signals all the job's processes. The trial may use what time is left to save."""
        if self._workers is None:
            sys.exit(0)
        self._is_terminated = True
        self._workers.expect_sigterm()
        self._workers.wake()

    def run(self) -> None:
        while not (self._is_dismissed or self._is_terminated):
            channel, invitation = self._await_driver()
            with channel.socket, contextlib.suppress(EOFError):
                try:
                    self._serve(channel, invitation)
                except FileNotFoundError:  # a later driver has deleted this one's setup
                    time.sleep(_RETRY_S)
                except TuneError as error:
                    _give_up(channel, str(error))

    def _await_driver(self) -> tuple[Channel, Invitation]:
        began = time.monotonic()
        while True:
            invitation = self._read_invitation()
            try:
                return _connect(invitation), invitation
            except OSError as error:
                if time.monotonic() - began > invitation.grace_s:
                    sys.exit(
                        f"No driver has answered at {invitation.host}:{invitation.port} for "
                        f"{invitation.grace_s:g} s: {error}. If it runs, and a firewall is in the "
                        "way, run it in a job."
                    )
            time.sleep(_RETRY_S)

    def _read_invitation(self) -> Invitation:
        try:
            invitation = self._folder.read_invitation()
        except FileNotFoundError:
            if self._folder.path.exists():
                sys.exit(0)  # the run has ended in order
            sys.exit(f"This node does not see {self._folder.path}.")
        if invitation.version != __version__:
            sys.exit(f"The driver has steadytune {invitation.version}, not {__version__}.")
        return invitation

    def _serve(self, channel: Channel, invitation: Invitation) -> None:
        """Work for one driver. If it goes, the attempt is killed, as no one could record it."""
        # Workers map the file, which a later driver may delete from the shared file system.
        setup = tempfile.TemporaryFile()  # noqa: SIM115
        with open(self._folder.path / invitation.setup, "rb") as shared:
            shutil.copyfileobj(shared, setup)
        setup.flush()
        channel.send(self._hello)
        channel.socket.setblocking(True)
        welcome = channel.receive()
        channel.socket.setblocking(False)
        if not isinstance(welcome, link.Welcome):
            self._is_dismissed = True
            return
        sys.path[:] = welcome.path  # which the template is given
        try:
            os.chdir(welcome.launch_dir)
        except OSError as error:
            raise TuneError(
                f"It cannot enter the driver's working directory, {welcome.launch_dir}: "
                f"{error.strerror}. Start the search in a folder that every node sees."
            ) from None
        pool = LocalPool({}, list)  # the driver does the counting
        workers = LocalWorkers(setup, welcome.log_files, pool, fork=True, request=welcome.request)
        workers.load()
        self._workers = workers
        self._is_busy = False
        try:
            self._relay(channel, workers, invitation)
        finally:
            workers.close(allow_cleanup=self._is_dismissed)
            self._workers = None

    def _relay(self, channel: Channel, workers: LocalWorkers, invitation: Invitation) -> None:
        has_said_leaving = False
        reread_at = time.monotonic() + _REREAD_S
        while not self._is_dismissed:
            # A driver that is frozen, or whose machine has died, closes no connection.
            if time.monotonic() >= reread_at:
                reread_at = time.monotonic() + _REREAD_S
                if self._folder.has_replaced(invitation):
                    return
            while (order := channel.pop()) is not None:
                self._obey(order, workers)
            is_over = self._is_dismissed or (has_said_leaving and not self._is_busy)
            if is_over and not channel.unsent:
                return
            events = selectors.EVENT_READ | (selectors.EVENT_WRITE if channel.unsent else 0)
            messages = workers.wait_also_for(channel.socket, events)
            if self._is_terminated and not has_said_leaving:
                has_said_leaving = True
                channel.send(link.Leaving())
            for message in messages:
                channel.send(message)
                if isinstance(message.message, Gone):
                    self._is_busy = False
            channel.flush()
            channel.fill()

    def _obey(self, order: object, workers: LocalWorkers) -> None:
        match order:
            case Start():
                self._is_busy = True
                # The worker sees the job's GPUs, as SLURM has set them in the environment.
                grant = Grant((), gpus=(), gpu_share=0, threads=threads_for(order.resources))
                workers.start(order, grant)
            case link.Reply(trial, attempt, answer):
                workers.answer(trial, attempt, answer)
            case link.Kill(trial, attempt):
                workers.kill(trial, attempt)
            case link.Dismiss():
                self._is_dismissed = True


def _give_up(channel: Channel, why: str) -> NoReturn:
    """Tell the driver, and fail once it has heard."""
    channel.socket.setblocking(True)
    channel.send(link.Unfit(why))
    with contextlib.suppress(EOFError):
        while True:
            channel.receive()
    sys.exit(why)


def _connect(invitation: Invitation) -> Channel:
    is_here = invitation.host == socket.gethostname()
    *others, last = ["127.0.0.1"] if is_here else [invitation.host, *invitation.addresses]
    for host in others:
        with contextlib.suppress(OSError):
            return handshake.connect(host, invitation.port, invitation.secret, _CONNECT_S)
    return handshake.connect(last, invitation.port, invitation.secret, _CONNECT_S)
