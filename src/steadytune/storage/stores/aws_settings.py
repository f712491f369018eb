"""Where an S3 bucket is, by the options, the environment and the profile, as boto3 would find it.

obstore reads no profiles, and takes every region to be under amazonaws.com.
"""

import ipaddress
import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

USUAL_DOMAIN = "amazonaws.com"


def endpoint_in_environment() -> str | None:
    names = "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"
    return next(filter(None, map(os.environ.get, names)), None)


def is_on(variable: str, otherwise: object = None) -> bool:
    """Whether a switch is on in the environment, or else by `otherwise`, a profile's value."""
    return str(os.environ.get(variable, otherwise)).lower() in ("true", "1")


class Profile:
    """The chosen profile of the AWS config file. Without a botocore session, it is empty."""

    def __init__(self, session: Any = None) -> None:
        self._session = session
        self.settings: Mapping[str, Any] = session.get_scoped_config() if session else {}

    @property
    def ignores_endpoints(self) -> bool:
        own = self.settings.get("ignore_configured_endpoint_urls")
        return is_on("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", own)

    @property
    def wants_virtual_hosts(self) -> bool:
        s3 = self.settings.get("s3")
        return isinstance(s3, Mapping) and s3.get("addressing_style") == "virtual"

    def endpoint(self) -> str | None:
        """The profile's endpoint for S3, if it has one.

        Raises `LookupError` if the profile names a `services` section that is not there.
        """
        services: Mapping[str, Any] = {}
        if name := self.settings.get("services"):
            services = self._session.full_config.get("services", {}).get(name)
            if not services:
                raise LookupError(
                    f"The AWS profile names the services {name!r}, but its config file has no "
                    f"section [services {name}]. Add it, or take that line out."
                )
        s3 = services.get("s3")
        own = s3.get("endpoint_url") if isinstance(s3, Mapping) else None
        endpoint: str | None = own or self.settings.get("endpoint_url")
        return endpoint

    def domain(self, region: str) -> str:
        """The domain of the region's partition, such as China's."""
        if not self._session:
            return USUAL_DOMAIN
        for partition in self._session.get_data("partitions")["partitions"]:
            if re.match(partition["regionRegex"], region):
                return str(partition["outputs"]["dnsSuffix"])
        return USUAL_DOMAIN


def virtual_host(server: str, bucket: str) -> str | None:
    """The address that has the bucket in its host's name. None if the server is an IP address.

    obstore takes such an endpoint as it is, while pyarrow and boto3 add the bucket to it. So
    either may be what a user gives.
    """
    parts = urlsplit(server)
    host = parts.hostname or ""
    if f"{host}.".startswith(f"{bucket}.") or parts.path.endswith(f"/{bucket}"):
        return server
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return parts._replace(netloc=f"{bucket}.{parts.netloc}").geturl()
    return None
