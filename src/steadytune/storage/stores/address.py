"""A bucket's URI and `storage_options`, checked and brought to one spelling."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self
from urllib.parse import unquote

from steadytune.errors import did_you_mean
from steadytune.storage.stores import azure_settings

SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs", "az": "az", "azure": "az"}

# Each entry is an option's name, then its other spellings. A star marks a secret.
_COMMON = (
    "endpoint endpoint_url endpoint_override",
    "scheme",
    "use_ssl",
    "allow_http",
    "verify",
    "*proxy_url",
    "skip_signature anon anonymous",
)
_OPTIONS = {
    "s3": (
        "*access_key_id key access_key",
        "*secret_access_key secret secret_key",
        "*session_token token",
        "region region_name default_region",
        "profile profile_name",
        "virtual_hosted_style_request force_virtual_addressing",
        "request_payer requester_pays",
        "server_side_encryption",
        "sse_kms_key_id",
        "checksum_algorithm",
        "disable_bulk_delete",
        "s3_express",
    ),
    "gs": (
        "service_account service_account_path",
        "*service_account_key",
        "application_credentials",
        "*bearer_token access_token",
    ),
    "az": (
        "*connection_string",
        "account_name",
        "*account_key access_key",
        "*sas_key sas_token",
        "*token bearer_token",
        "client_id",
        "*client_secret",
        "tenant_id",
        "use_azure_cli",
        "use_emulator",
    ),
}
_ENTRIES = {kind: [e.split() for e in (*_COMMON, *own)] for kind, own in _OPTIONS.items()}
_SPELLINGS = {
    kind: {word.lstrip("*"): words[0].lstrip("*") for words in entries for word in words}
    for kind, entries in _ENTRIES.items()
}
_SECRETS = {words[0][1:] for kind in _ENTRIES.values() for words in kind if words[0][0] == "*"}
_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_SWITCHES = ("use_ssl", "allow_http", "skip_signature", "virtual_hosted_style_request")
_VENDOR = re.compile(r"^(aws|google|azure_storage|azure)_")


@dataclass(frozen=True)
class Address:
    """Where a store is, and how to reach it."""

    scheme: str
    bucket: str
    prefix: str
    options: Mapping[str, Any] = field(repr=False)

    def path(self, key: str) -> str:
        """A key's name within the bucket."""
        return "/".join(filter(None, (self.prefix, key)))

    def uri(self, key: str = "") -> str:
        return f"{self.scheme}://{self.bucket}/{self.path(key)}".removesuffix("/")

    def secrets(self) -> list[str]:
        return [str(value) for name, value in self.options.items() if name in _SECRETS]

    def without_secrets(self) -> Self:
        return replace(self, options={k: v for k, v in self.options.items() if k not in _SECRETS})


def parse(uri: str, storage_options: Mapping[str, Any] | None) -> Address:
    """The prefix is taken letter for letter, as the AWS CLI takes it. No error repeats the URI."""
    given, _, rest = uri.partition("://")
    scheme = SCHEMES.get(given.lower())
    if scheme is None:
        raise ValueError(
            f"The scheme {given + '://'!r} is unknown. Give a folder, an s3://, gs:// or az:// "
            "URI, or a pyarrow or fsspec filesystem as storage_filesystem."
        )
    rest, in_uri = _split_query(rest, scheme)
    if keys := re.match(r"([^/:@]+):([^@]*)@", rest):
        in_uri |= {"access_key": unquote(keys[1]), "secret_key": unquote(keys[2])}
        rest = rest[keys.end() :]
    bucket, _, prefix = rest.partition("/")
    if not re.fullmatch(r"[\w.$-]+", bucket, re.ASCII):
        raise ValueError(
            f"The URI has no valid bucket name. Write {scheme}://<bucket>/<prefix>, and give a "
            'server as storage_options={"endpoint": ...}.'
        )
    if not isinstance(storage_options, Mapping | None):
        raise TypeError(f"storage_options must be a dict, not {type(storage_options).__name__}.")
    options = _respell(in_uri, scheme) | _respell(storage_options or {}, scheme)
    if "connection_string" in options:
        text = str(options.pop("connection_string"))
        from_string = azure_settings.read_connection_string(text, "The option connection_string")
        options = azure_settings.filled_in(options, from_string)
    return Address(scheme, bucket, tidy(prefix), _settle(options))


def tidy(prefix: str) -> str:
    parts = [part for part in prefix.split("/") if part not in ("", ".")]
    if ".." in parts or re.search(r"[\x00-\x1f\x7f]", prefix):
        raise ValueError("A path in a bucket cannot hold '..' or a control character. Rename it.")
    return "/".join(parts)


def _split_query(text: str, scheme: str) -> tuple[str, dict[str, Any]]:
    """A "?" starts a query only if something like an option follows; else it is part of a name."""
    path, mark, query = text.rpartition("?")
    pairs = [pair.partition("=") for pair in query.split("&") if pair]
    known = _SPELLINGS[scheme]
    if mark and any(
        sign and difflib.get_close_matches(_VENDOR.sub("", name.lower()), known, cutoff=0.75)
        for name, sign, _ in pairs
    ):
        return path, {name: unquote(value) for name, _, value in pairs}
    return text, {}


def _respell(options: Mapping[str, Any], scheme: str) -> dict[str, Any]:
    known = _SPELLINGS[scheme]
    found: dict[str, Any] = {}
    for name, value in options.items():
        spelling = _VENDOR.sub("", str(name).lower())
        if spelling == "client_kwargs" and isinstance(value, Mapping):
            more = _respell(value, scheme)
        elif spelling in known:
            more = {} if value is None else {known[spelling]: value}
        else:
            names = ", ".join(dict.fromkeys(known.values()))
            fix = did_you_mean(spelling, known) or f" It takes: {names}."
            raise ValueError(f"{scheme}:// has no storage option {name!r}.{fix}")
        for key, each in more.items():
            if found.setdefault(key, each) != each:
                raise ValueError(f"The storage option {key!r} is given twice. Keep one spelling.")
    return found


def _settle(options: dict[str, Any]) -> dict[str, Any]:
    for name, value in options.items():
        if name in _SWITCHES or (name == "verify" and str(value).lower() in _FLAGS):
            if str(value).lower() not in _FLAGS:
                raise ValueError(f"The storage option {name!r} must be True or False.")
            options[name] = _FLAGS[str(value).lower()]
        elif not isinstance(value, bool):
            options[name] = str(value)
    scheme = options.pop("scheme", "https" if options.pop("use_ssl", True) else "http")
    if scheme not in ("http", "https"):
        raise ValueError(f'The storage option "scheme" must be "http" or "https", not {scheme!r}.')
    if endpoint := str(options.pop("endpoint", "")):
        endpoint = endpoint if "://" in endpoint else f"{scheme}://{endpoint}"
        if not re.fullmatch(r"https?://[^\s@?#/]+(/[^\s?#]*)?", endpoint):
            raise ValueError("The endpoint must look like https://host:port, with no keys in it.")
        options["endpoint"] = endpoint.rstrip("/")
    elif scheme == "http":
        raise ValueError('Plain http needs a server. Add the storage option "endpoint".')
    if ("access_key_id" in options) != ("secret_access_key" in options):
        raise ValueError("Give both access_key_id and secret_access_key, or neither.")
    if "session_token" in options and "access_key_id" not in options:
        raise ValueError("A session_token needs its access_key_id and secret_access_key. Add them.")
    return options
