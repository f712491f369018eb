"""One process's obstore clients for a bucket, with the credentials and the region they use."""

import contextlib
import os
import re
import threading
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from steadytune.errors import missing_extra
from steadytune.storage.stores import aws_settings, azure_settings, google_credentials
from steadytune.storage.stores.address import Address
from steadytune.storage.stores.client_errors import CredentialsError, RefusedError, scrub

EXTRAS = {"s3": "s3", "gs": "gcs", "az": "azure"}  # the extra to install for each scheme

# Callers ride out outages. These retries only smooth over a stray failure.
_RETRIES = {
    "max_retries": 4,
    "retry_timeout": timedelta(seconds=2),
    "backoff": {
        "init_backoff": timedelta(milliseconds=50),
        "max_backoff": timedelta(milliseconds=500),
        "base": 2,
    },
}
# If one part of an upload fails for good, all are sent again. obstore counts the timeout from a
# part's first try, so it must outlast a slow one. It asks for under five minutes, lest keys expire.
_PART_RETRIES = {
    "max_retries": 10,
    "retry_timeout": timedelta(seconds=280),
    "backoff": {
        "init_backoff": timedelta(milliseconds=100),
        "max_backoff": timedelta(seconds=2),
        "base": 3,
    },
}
# obstore asks for keys again five minutes before they expire, so this is about once a minute:
# well inside the ten minutes by which botocore renews them early.
_KEY_LIFE = timedelta(minutes=6)


class Connection:
    """Finds a bucket's settings and credentials, and makes clients with them.

    Making a new one reads the environment and the credential files afresh.
    """

    def __init__(self, address: Address, region: str | None = None) -> None:
        self._address = address
        self._clients: dict[tuple[int, bool], Any] = {}  # by the arguments of `client`
        self._lock = threading.Lock()
        self._config = dict(address.options)  # becomes obstore's `config`
        self._credentials: Any = None  # botocore's, which renew themselves
        self._keys: tuple[str, str, str | None] | None = None  # the AWS keys in the options
        self._provider: Callable[[], dict[str, Any]] | None = None  # obstore asks it for keys
        self._hides_google_file = False  # whether obstore would choke on the default credentials
        if address.scheme == "s3":
            self._resolve_aws(region)
        elif address.scheme == "gs":
            self._resolve_google()
        else:
            self._resolve_azure()
        self._http = self._take_http_options()
        if address.scheme == "gs" and "endpoint" in self._config:
            self._config["base_url"] = self._config.pop("endpoint")

    def _take_http_options(self) -> dict[str, Any]:
        """Take out of the config what obstore wants as `client_options`."""
        config = self._config
        # An endpoint that begins with http:// allows plain http, unless an option forbids it.
        endpoint = config.get("endpoint") or os.environ.get("AZURE_STORAGE_ENDPOINT", "")
        is_plain = endpoint.startswith("http://") or bool(config.get("use_emulator"))
        options: dict[str, Any] = {"allow_http": config.pop("allow_http", is_plain)}
        if is_plain and not options["allow_http"]:
            raise RefusedError(f"{endpoint} is plain http. Use https, or drop allow_http=False.")
        if "proxy_url" in config:
            options["proxy_url"] = config.pop("proxy_url")
        verify = config.pop("verify", True)
        if verify is False:
            options["allow_invalid_certificates"] = True
        elif verify is not True:
            try:
                options["root_certificate"] = Path(verify).expanduser().read_bytes()
            except OSError:
                raise RefusedError(f"Cannot read the CA file {verify}. Correct its path.") from None
        return options

    def _resolve_azure(self) -> None:
        try:
            self._config.update(azure_settings.with_environment(self._config))
        except ValueError as error:
            raise CredentialsError(str(error)) from None

    def _resolve_google(self) -> None:
        if path := google_credentials.federated_file(self._config):
            self._hides_google_file = True
            if not google_credentials.has_other_credentials(self._config):
                self._provider = google_credentials.GoogleTokens(path)

    def _resolve_aws(self, region: str | None) -> None:
        """obstore reads no profiles and knows no SSO, so boto3 finds the settings."""
        config = self._config
        environment = os.environ
        if "access_key_id" in config:
            self._keys = (
                config.pop("access_key_id"),
                config.pop("secret_access_key"),
                config.pop("session_token", None),
            )
        profile = self._read_profile(config.pop("profile", None))
        if self._keys or self._credentials:
            self._provider = self._provide
        found = {
            "region": region
            or environment.get("AWS_REGION")
            or environment.get("AWS_DEFAULT_REGION")
            or profile.settings.get("region")
            or "us-east-1",
            "verify": environment.get("AWS_CA_BUNDLE") or profile.settings.get("ca_bundle"),
        }
        for name, value in found.items():
            if value:
                config.setdefault(name, value)  # the user's options come first
        self._find_server(profile)

    def _read_profile(self, name: str | None) -> aws_settings.Profile:
        """Read the AWS profile, and find the credentials unless the options have them."""
        needs_keys = self._keys is None and not self._config.get("skip_signature")
        is_needed = needs_keys or name is not None
        if not is_needed and "endpoint" in self._config:
            return aws_settings.Profile()  # nothing is needed of botocore, which is slow to import
        try:
            import botocore.session

            session = botocore.session.Session(profile=name)
            profile = aws_settings.Profile(session)
            self._credentials = session.get_credentials() if needs_keys else None
        except Exception as error:
            if not is_needed:
                return aws_settings.Profile()
            if isinstance(error, ImportError):
                raise missing_extra("boto3", "An s3:// path", "s3") from None
            raise self._no_keys(error) from None
        if needs_keys and self._credentials is None:
            raise self._no_keys(None)
        return profile

    def _find_server(self, profile: aws_settings.Profile) -> None:
        """Put the S3 endpoint into the config: a configured one, or else that of the region."""
        config = self._config
        bucket = self._address.bucket
        in_environment = aws_settings.endpoint_in_environment()
        server = config.get("endpoint")
        if not server and not profile.ignores_endpoints:
            try:
                server = in_environment or profile.endpoint()
            except LookupError as error:
                raise RefusedError(str(error)) from None
        is_left_to_obstore = False
        if not server:
            domain = profile.domain(config["region"])
            server = f"https://s3.{config['region']}.{domain}"
            is_left_to_obstore = domain == aws_settings.USUAL_DOMAIN and not in_environment
        server = server.rstrip("/")
        is_virtual = config.get(
            "virtual_hosted_style_request",
            aws_settings.is_on("AWS_VIRTUAL_HOSTED_STYLE_REQUEST", profile.wants_virtual_hosts),
        )
        host = aws_settings.virtual_host(server, bucket) if is_virtual else None
        config["virtual_hosted_style_request"] = host is not None
        self._bucket_url = host or f"{server}/{bucket}"
        # obstore finds the usual addresses by itself, and knows those of S3 Express too.
        if not is_left_to_obstore:
            config["endpoint"] = host or server
            # Without this, obstore would let AWS_ENDPOINT_URL_S3 win over the endpoint.
            config["aws_endpoint_url_s3"] = host or server

    def _no_keys(self, error: Exception | None) -> CredentialsError:
        # An error's text may quote a credential_process, and so a secret. Mostly only its class is
        # named.
        if error is None:
            cause = "none found"
        elif type(error).__name__ == "ProfileNotFound":
            cause = scrub(str(error))
        else:
            cause = type(error).__name__
        return CredentialsError(
            f"No AWS credentials for {self._address.uri()} ({cause}). Set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, choose a profile, run `aws sso login`, or pass storage_options."
        )

    def _provide(self) -> dict[str, Any]:
        """The current AWS keys, in the form that obstore asks of a credential provider."""
        try:
            key, secret, token = self._keys or self._credentials.get_frozen_credentials()[:3]
        except Exception as error:
            raise self._no_keys(error) from None
        expiry = None if self._keys else datetime.now(UTC) + _KEY_LIFE
        return {
            "access_key_id": key,
            "secret_access_key": secret,
            "token": token,
            "expires_at": expiry,
        }

    def client(self, patience_s: int, is_multipart: bool = False) -> Any:
        """A client that gives up once it has heard nothing for this long."""
        if self._provider:
            # Ask for keys here first, since inside obstore a failure would lose its class.
            self._provider()
        kind = patience_s, is_multipart
        with self._lock:
            if kind not in self._clients:
                self._clients[kind] = self._build(patience_s, is_multipart)
            return self._clients[kind]

    def _build(self, patience_s: int, is_multipart: bool) -> Any:
        """Make an obstore client."""
        address = self._address
        try:
            from obstore import store
        except ImportError:
            feature = f"A path in {address.scheme}://"
            raise missing_extra("obstore", feature, EXTRAS[address.scheme]) from None
        classes: dict[str, Any] = {
            "s3": store.S3Store,
            "gs": store.GCSStore,
            "az": store.AzureStore,
        }
        waits = {
            "connect_timeout": timedelta(seconds=5),
            "read_timeout": timedelta(seconds=patience_s),
            "timeout": timedelta(days=7),  # for a whole request, however well it is going
        }
        try:
            with contextlib.ExitStack() as stack:
                config = dict(self._config)
                if self._hides_google_file:
                    stand_in = stack.enter_context(google_credentials.stand_in())
                    config["application_credentials"] = stand_in
                return classes[address.scheme](
                    address.bucket,
                    config=config,
                    client_options=self._http | waits,
                    retry_config=_PART_RETRIES if is_multipart else _RETRIES,
                    credential_provider=self._provider,
                )
        except Exception as error:
            raise CredentialsError(
                f"Cannot set up {address.uri()}: {scrub(str(error), address.secrets())}. "
                "Check storage_options and the environment."
            ) from None

    def better_region(self, error: BaseException) -> str | None:
        """The bucket's region, if the error is about that and the user did not name one."""
        if self._address.scheme != "s3" or "region" in self._address.options:
            return None
        region = None
        if named := re.search(r"<Region>([\w-]+)</Region>", str(error)):
            region = named[1]
        elif "redirect without" in str(error):
            region = self._ask_region()
        return region if region != self._config["region"] else None

    def _ask_region(self) -> str | None:
        """Ask S3 for the bucket's region, which it names in a header even without keys."""
        import urllib.error
        import urllib.request

        request = urllib.request.Request(self._bucket_url, method="HEAD")
        try:
            reply = urllib.request.urlopen(request, timeout=5)
        except urllib.error.HTTPError as refusal:  # which names the region too
            reply = refusal
        except OSError:
            return None
        with reply:
            region: str | None = reply.headers.get("x-amz-bucket-region")
            return region
