"""Azure's connection strings, which obstore does not read, as storage options."""

import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

VARIABLE = "AZURE_STORAGE_CONNECTION_STRING"

_CREDENTIALS = {"account_key", "sas_key", "token", "client_id", "use_azure_cli", "skip_signature"}


def read_connection_string(text: str, source: str) -> dict[str, Any]:
    """The storage options in a connection string.

    `source` says where the string is from. An error names that, and repeats none of the string.
    """
    pairs = [part.partition("=") for part in text.split(";") if part.strip()]
    fields = {name.strip().lower(): value.strip() for name, _, value in pairs}
    if fields.get("usedevelopmentstorage", "").lower() == "true":
        return {"use_emulator": True}
    endpoint = fields.get("blobendpoint", "").rstrip("/")
    account = fields.get("accountname") or _account_at(endpoint)
    if not account or not all(equals for _, equals, _ in pairs):
        raise ValueError(
            f"{source} is no Azure connection string. It must have name=value pairs between "
            "semicolons, with an AccountName or a BlobEndpoint. Copy it anew from the portal."
        )
    protocol = fields.get("defaultendpointsprotocol", "https").lower()
    suffix = fields.get("endpointsuffix", "core.windows.net")
    options = {
        "account_name": account,
        "endpoint": endpoint or f"{protocol}://{account}.blob.{suffix}",
        "account_key": fields.get("accountkey"),
        "sas_key": fields.get("sharedaccesssignature"),
    }
    return {name: value for name, value in options.items() if value}


def _account_at(endpoint: str) -> str:
    """An emulator has the account in its path, and Azure at the start of its host's name."""
    parts = urlsplit(endpoint)
    return parts.path.strip("/") or (parts.hostname or "").partition(".")[0]


def filled_in(options: Mapping[str, Any], from_string: Mapping[str, Any]) -> dict[str, Any]:
    """Options win over a connection string, and credentials among them replace all of its own."""
    has_credentials = any(options.get(name) for name in _CREDENTIALS)
    replaced = _CREDENTIALS if has_credentials else set()
    kept = {name: value for name, value in from_string.items() if name not in replaced}
    return kept | dict(options)


def with_environment(options: Mapping[str, Any]) -> dict[str, Any]:
    """Add the environment's connection string, unless it is for another account."""
    text = os.environ.get(VARIABLE)
    account = options.get("account_name") or os.environ.get("AZURE_STORAGE_ACCOUNT_NAME")
    if not text or options.get("use_emulator"):
        return dict(options)
    try:
        from_string = read_connection_string(text, VARIABLE)
    except ValueError:
        if account:  # so the string is some other program's
            return dict(options)
        raise
    if account and account != from_string.get("account_name"):
        return dict(options)
    if os.environ.get("AZURE_STORAGE_ENDPOINT"):
        from_string.pop("endpoint", None)
    return filled_in(options, from_string)
