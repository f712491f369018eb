"""The folder, on the shared file system, through which a run's jobs find their driver.

    invitation.json   the present driver's address and secret
    setup-TOKEN       its trainable, with the data of `with_parameters`
    ID.log            what a job printed outside its trials

Only the user can read it. An orderly end removes it, but for the logs that are not empty.
"""

import contextlib
import os
import secrets
import shutil
import socket
from pathlib import Path
from typing import IO

import msgspec
import psutil

from steadytune._version import __version__
from steadytune.errors import TuneError

_INVITATION = "invitation.json"
_LOG_TAIL_BYTES = 2000


class Invitation(msgspec.Struct, frozen=True):
    """All that an agent needs before it has connected."""

    version: str  # of steadytune, which both ends must share
    host: str
    addresses: list[str]  # to try if the host's name leads nowhere
    port: int
    secret: bytes
    setup: str  # the name of the setup's file
    grace_s: float  # how long a job waits for a driver


class JobFolder:
    """Both ends' view of the folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._own: Invitation | None = None

    def invite(self, port: int, secret: bytes, setup: IO[bytes], grace_s: float) -> None:
        """Call the run's jobs to this driver."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.chmod(0o700)
        if self.path.stat().st_mode & 0o077:
            raise TuneError(
                f"{self.path} cannot be made private, so others could run code as you. "
                "Keep the experiment on a file system that has permissions."
            )
        earlier_setups = list(self.path.glob("setup-*"))
        name = f"setup-{secrets.token_hex(4)}"
        with self._create(name) as file:
            setup.seek(0)
            shutil.copyfileobj(setup, file)
        host = socket.gethostname()
        self._own = Invitation(__version__, host, _addresses(), port, secret, name, grace_s)
        with self._create(f"{name}.json") as file:
            file.write(msgspec.json.encode(self._own))
        os.replace(self.path / f"{name}.json", self.path / _INVITATION)
        for earlier in earlier_setups:
            earlier.unlink(missing_ok=True)

    def _create(self, name: str) -> IO[bytes]:
        return open(self.path / name, "xb", opener=lambda path, flags: os.open(path, flags, 0o600))

    def read_invitation(self) -> Invitation:
        """Raises `FileNotFoundError` if the run's last driver has left in order."""
        return msgspec.json.decode((self.path / _INVITATION).read_bytes(), type=Invitation)

    @property
    def is_taken_over(self) -> bool:
        """Whether a later driver has invited the jobs, which are then its own."""
        return self.has_replaced(self._own)

    def has_replaced(self, invitation: Invitation | None) -> bool:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            return self.read_invitation() != invitation
        return False

    def log_of(self, job: str) -> str:
        """The end of what a job has printed, with what SLURM has said there."""
        with contextlib.suppress(OSError), open(self.path / f"{job}.log", "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            return file.read().decode(errors="replace").strip()
        return ""

    def withdraw(self) -> None:
        """Remove the secret and the setup. A job that starts after this ends at once."""
        with contextlib.suppress(OSError):
            for file in (self.path / _INVITATION, *self.path.glob("setup-*")):
                file.unlink(missing_ok=True)

    def tidy(self) -> None:
        with contextlib.suppress(OSError):
            for log in self.path.glob("*.log"):
                if not log.stat().st_size:
                    log.unlink()
            self.path.rmdir()


def _addresses() -> list[str]:
    """This machine's IPv4 addresses. Its name may stand for one that nodes have no route to."""
    found = (each for interface in psutil.net_if_addrs().values() for each in interface)
    addresses = (each.address for each in found if each.family == socket.AF_INET)
    return [address for address in addresses if not address.startswith("127.")]
