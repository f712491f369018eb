"""Decides which requests the dashboard answers."""

import ipaddress
import secrets
import socket
from collections.abc import Mapping
from urllib.parse import urlsplit

EVERY_ADDRESS = ("0.0.0.0", "::")


class Guard:
    """Knows the token, and the names under which the server may be reached.

    Ports are not compared with the server's own, since an SSH tunnel may have any.
    """

    def __init__(self, host: str) -> None:
        self.token = secrets.token_urlsafe(24)
        self._is_everywhere = host in EVERY_ADDRESS
        self._names = {"localhost", "127.0.0.1", "::1", host.lower()}
        if self._is_everywhere:
            self._names.add(socket.gethostname().lower())

    def objection(self, headers: Mapping[str, str], token: str) -> str | None:
        """Why a request is refused, or None if it is not."""
        host = headers.get("host", "")
        # Another site could point a name of its own at this machine.
        if not self._is_ours(host):
            return "This host name is not the dashboard's. Use localhost, or name it with --host."
        if headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return "The dashboard answers only its own page."
        if not secrets.compare_digest(token.encode(errors="replace"), self.token.encode()):
            return "Open the address that `steadytune dashboard` printed, with its token."
        return None

    def _is_ours(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            if name in self._names:
                return True
            ipaddress.ip_address(name)
        except ValueError:
            return False
        return self._is_everywhere
