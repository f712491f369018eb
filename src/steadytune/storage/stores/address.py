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


def _spellings_of(scheme: str) -> dict[str, str]:
    """The name of each of a scheme's options, by each of its spellings."""
    names = {}
    for entry in (*_COMMON, *_OPTIONS[scheme]):
        spellings = entry.removeprefix("*").split()
        for spelling in spellings:
            names[spelling] = spellings[0]
    return names


_SPELLINGS = {scheme: _spellings_of(scheme) for scheme in _OPTIONS}
_SECRETS = {
    entry.split()[0].removeprefix("*")
    for entries in (_COMMON, *_OPTIONS.values())
    for entry in entries
    if entry.startswith("*")
}
_FLAGS = {"true": True, "1": True, "false": False, "0": False}  # how a switch may be given
_SWITCHES = ("use_ssl", "allow_http", "skip_signature", "virtual_hosted_style_request")
_VENDOR = re.compile(r"^(aws|google|azure_storage|azure)_")  # any option may have such a prefix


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
        public = {name: value for name, value in self.options.items() if name not in _SECRETS}
        return replace(self, options=public)


def parse(uri: str, storage_options: Mapping[str, Any] | None) -> Address:
    """Check a URI and its options, which may also stand in the URI itself.

    The prefix is taken letter for letter, as the AWS CLI takes it. No error repeats the URI, since
    it may hold keys.
    """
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
    """A path in a bucket, without empty parts and dots."""
    parts = [part for part in prefix.split("/") if part not in ("", ".")]
    if ".." in parts or re.search(r"[\x00-\x1f\x7f]", prefix):
        raise ValueError("A path in a bucket cannot hold '..' or a control character. Rename it.")
    return "/".join(parts)


def _split_query(text: str, scheme: str) -> tuple[str, dict[str, Any]]:
    """The text before the query, and the query's options.

    A "?" starts a query only if something like an option follows. Otherwise it is part of a name.
    """
    path, mark, query = text.rpartition("?")
    pairs = [pair.partition("=") for pair in query.split("&") if pair]
    if mark and any(equals and _resembles_option(name, scheme) for name, equals, _ in pairs):
        return path, {name: unquote(value) for name, _, value in pairs}
    return text, {}


def _resembles_option(name: str, scheme: str) -> bool:
    spelling = _VENDOR.sub("", name.lower())
    return bool(difflib.get_close_matches(spelling, _SPELLINGS[scheme], cutoff=0.75))


def _respell(options: Mapping[str, Any], scheme: str) -> dict[str, Any]:
    """The options under their own names. Raises for one that is unknown, or has two values."""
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
    """Bring the options' values to one form, in place, and check that they fit together."""
    _settle_types(options)
    _settle_endpoint(options)
    if ("access_key_id" in options) != ("secret_access_key" in options):
        raise ValueError("Give both access_key_id and secret_access_key, or neither.")
    if "session_token" in options and "access_key_id" not in options:
        raise ValueError("A session_token needs its access_key_id and secret_access_key. Add them.")
    return options


def _settle_types(options: dict[str, Any]) -> None:
    """Make each switch a bool, and other values text. `verify` is a switch or a file's path."""
    for name, value in options.items():
        flag = _FLAGS.get(str(value).lower())
        if name in _SWITCHES or (name == "verify" and flag is not None):
            if flag is None:
                raise ValueError(f"The storage option {name!r} must be True or False.")
            options[name] = flag
        elif not isinstance(value, bool):
            options[name] = str(value)


def _settle_endpoint(options: dict[str, Any]) -> None:
    """Fold `scheme` and `use_ssl` into `endpoint`."""
    uses_ssl = options.pop("use_ssl", True)
    scheme = options.pop("scheme", "https" if uses_ssl else "http")
    if scheme not in ("http", "https"):
        raise ValueError(f'The storage option "scheme" must be "http" or "https", not {scheme!r}.')
    endpoint = str(options.pop("endpoint", ""))
    if endpoint:
        if "://" not in endpoint:
            endpoint = f"{scheme}://{endpoint}"
        if not re.fullmatch(r"https?://[^\s@?#/]+(/[^\s?#]*)?", endpoint):
            raise ValueError("The endpoint must look like https://host:port, with no keys in it.")
        options["endpoint"] = endpoint.rstrip("/")
    elif scheme == "http":
        raise ValueError('Plain http needs a server. Add the storage option "endpoint".')
