"""One process's obstore clients for a bucket, with the credentials and the region they use."""

import os
import re
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from steadytune.errors import missing_extra
from steadytune.storage.address import Address
from steadytune.storage.refusals import CredentialsError, RefusedError, scrub

EXTRAS = {"s3": "s3", "gs": "gcs", "az": "azure"}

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
# obstore asks for keys again five minutes before they expire, so this is about once a minute:
# well inside the ten minutes by which botocore renews them early.
_KEY_LIFE = timedelta(minutes=6)


class Connection:
    """Making a new one reads the environment and the credential files afresh."""

    def __init__(self, address: Address, region: str | None = None) -> None:
        self._address = address
        self._clients: dict[int, Any] = {}
        self._lock = threading.Lock()
        self._config = config = dict(address.options)
        self._credentials: Any = None
        self._keys: tuple[str, str, str | None] | None = None
        if address.scheme == "s3":
            self._resolve_aws(region)
        # To write http:// in the endpoint is to ask for it.
        endpoint = config.get("endpoint") or os.environ.get("AZURE_STORAGE_ENDPOINT", "")
        is_plain = endpoint.startswith("http://") or bool(config.get("use_emulator"))
        self._http: dict[str, Any] = {"allow_http": config.pop("allow_http", is_plain)}
        if is_plain and not self._http["allow_http"]:
            raise RefusedError(f"{endpoint} is plain http. Use https, or drop allow_http=False.")
        if "proxy_url" in config:
            self._http["proxy_url"] = config.pop("proxy_url")
        verify = config.pop("verify", True)
        if verify is False:
            self._http["allow_invalid_certificates"] = True
        elif verify is not True:
            try:
                self._http["root_certificate"] = Path(verify).expanduser().read_bytes()
            except OSError:
                raise RefusedError(f"Cannot read the CA file {verify}. Correct its path.") from None
        if address.scheme == "gs" and "endpoint" in config:
            config["base_url"] = config.pop("endpoint")

    def _resolve_aws(self, region: str | None) -> None:
        """obstore reads no profiles and knows no SSO, so boto3 finds the settings."""
        config, environment = self._config, os.environ
        profile_name, profile = config.pop("profile", None), {}
        if "access_key_id" in config:
            names = "access_key_id", "secret_access_key"
            self._keys = (
                config.pop(names[0]),
                config.pop(names[1]),
                config.pop("session_token", None),
            )
        needs_keys = self._keys is None and not config.get("skip_signature")
        if needs_keys or profile_name:
            try:
                import botocore.session
            except ImportError:
                raise missing_extra("boto3", "An s3:// path", "s3") from None
            try:
                session = botocore.session.Session(profile=profile_name)
                profile = session.get_scoped_config()
                self._credentials = session.get_credentials() if needs_keys else None
            except Exception as error:
                raise self._no_keys(error) from None
            if needs_keys and self._credentials is None:
                raise self._no_keys(None)
        found = {
            "endpoint": environment.get("AWS_ENDPOINT_URL_S3")
            or environment.get("AWS_ENDPOINT_URL")
            or environment.get("AWS_ENDPOINT")
            or profile.get("endpoint_url"),
            "region": region
            or environment.get("AWS_REGION")
            or environment.get("AWS_DEFAULT_REGION")
            or profile.get("region")
            or "us-east-1",
            "verify": environment.get("AWS_CA_BUNDLE") or profile.get("ca_bundle"),
        }
        config.update({name: value for name, value in found.items() if value} | config)
        if "endpoint" in config:
            # In obstore this one's variable would win even over an endpoint that was passed.
            config["aws_endpoint_url_s3"] = config["endpoint"]

    def _no_keys(self, error: Exception | None) -> CredentialsError:
        # A credential_process's own words may hold anything, so only these are repeated.
        name = type(error).__name__
        cause = scrub(str(error)) if name == "ProfileNotFound" else name if error else "none found"
        return CredentialsError(
            f"No AWS credentials for {self._address.uri()} ({cause}). Set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, choose a profile, run `aws sso login`, or pass storage_options."
        )

    def _provide(self) -> dict[str, Any]:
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

    def client(self, patience_s: int) -> Any:
        """A client that gives up once it has heard nothing for this long."""
        if self._credentials is not None:
            self._provide()  # here a failure keeps its class, which it would lose inside obstore
        with self._lock:
            if patience_s not in self._clients:
                self._clients[patience_s] = self._build(patience_s)
            return self._clients[patience_s]

    def _build(self, patience_s: int) -> Any:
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
            return classes[address.scheme](
                address.bucket,
                config=self._config,
                client_options=self._http | waits,
                retry_config=_RETRIES,
                credential_provider=self._provide if self._keys or self._credentials else None,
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
        import urllib.error
        import urllib.request

        server = self._config.get("endpoint", f"https://s3.{self._config['region']}.amazonaws.com")
        request = urllib.request.Request(f"{server}/{self._address.bucket}", method="HEAD")
        try:
            reply = urllib.request.urlopen(request, timeout=5)
        except urllib.error.HTTPError as refusal:  # which names the region too
            reply = refusal
        except OSError:
            return None
        with reply:
            region: str | None = reply.headers.get("x-amz-bucket-region")
            return region
