"""Google credentials that obstore cannot read, such as workload identity federation."""

import contextlib
import json
import os
import tempfile
import threading
from collections.abc import Iterator, Mapping
from datetime import UTC
from pathlib import Path
from typing import Any

from steadytune.errors import missing_extra
from steadytune.storage.stores.client_errors import CredentialsError

# The types of credential file that obstore refuses.
_KINDS = "external_account", "external_account_authorized_user", "impersonated_service_account"
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_AWS_TOKEN = "urn:ietf:params:aws:token-type:aws4_request"
_OTHER_OPTIONS = "service_account", "service_account_key", "bearer_token", "skip_signature"
_OTHER_VARIABLES = (
    "SERVICE_ACCOUNT",
    "GOOGLE_SERVICE_ACCOUNT",
    "GOOGLE_SERVICE_ACCOUNT_PATH",
    "GOOGLE_SERVICE_ACCOUNT_KEY",
)


def federated_file(options: Mapping[str, Any]) -> Path | None:
    """The file of application default credentials, if it is of a kind that obstore refuses."""
    gcloud = os.environ.get("CLOUDSDK_CONFIG") or "~/.config/gcloud"
    name = (
        options.get("application_credentials")
        or os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
        or f"{gcloud}/application_default_credentials.json"
    )
    path = Path(name).expanduser()
    try:
        kind = json.loads(path.read_bytes())["type"]
    except (OSError, ValueError, KeyError, TypeError):
        return None  # obstore says what is wrong with it, if it needs it
    return path if kind in _KINDS else None


def has_other_credentials(options: Mapping[str, Any]) -> bool:
    """Whether something is given that comes before the application default credentials."""
    if any(map(options.get, _OTHER_OPTIONS)):
        return True
    return "application_credentials" not in options and any(map(os.environ.get, _OTHER_VARIABLES))


@contextlib.contextmanager
def stand_in() -> Iterator[str]:
    """A dummy credentials file. obstore parses the default one even when it is given tokens."""
    unused = {"type": "authorized_user", "client_id": "", "client_secret": "", "refresh_token": ""}
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(unused, file)
        file.flush()
        yield file.name


class GoogleTokens:
    """A credential provider for obstore, which gets its tokens through google-auth."""

    def __init__(self, path: Path) -> None:
        try:
            from google.auth.transport.requests import Request
        except ImportError:
            raise missing_extra("google-auth", f"The credentials in {path}", "gcs") from None
        self._path = path
        self._request = Request()
        self._lock = threading.Lock()
        with self._explaining():
            self._credentials = _load(json.loads(path.read_bytes()))

    def __call__(self) -> dict[str, Any]:
        with self._lock, self._explaining():
            credentials = self._credentials
            if not credentials.valid:
                credentials.refresh(self._request)
            expiry = credentials.expiry and credentials.expiry.replace(tzinfo=UTC)
            return {"token": credentials.token, "expires_at": expiry}

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # its text may hold a token, so only its class is named
            raise CredentialsError(
                f"No Google token for the credentials in {self._path} ({type(error).__name__}). "
                "Check that file, and that its source of tokens and its token_url can be reached."
            ) from None


def _load(info: dict[str, Any]) -> Any:
    """Make google-auth's credentials from the content of a file.

    `google.auth.default` would do that too, but also asks another service for a project's name.
    """
    from google.auth import (
        aws,
        external_account_authorized_user,
        identity_pool,
        impersonated_credentials,
        pluggable,
    )

    if info["type"] == "impersonated_service_account":
        impersonated: Any = impersonated_credentials.Credentials
        return impersonated.from_impersonated_service_account_info(info, scopes=_SCOPES)
    module: Any = identity_pool
    if info["type"] == "external_account_authorized_user":
        module = external_account_authorized_user
    elif info.get("subject_token_type") == _AWS_TOKEN:
        module = aws
    elif "executable" in info.get("credential_source", {}):
        module = pluggable
    scopes = {"scopes": _SCOPES} if info["type"] == "external_account" else {}
    return module.Credentials.from_info(info, **scopes)
