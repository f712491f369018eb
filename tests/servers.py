"""Real object stores on loopback, and the settings that keep their clients there."""

import base64
import contextlib
import functools
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid
from dataclasses import dataclass, replace
from pathlib import Path

KEY = "testing"
SECRET = "testing-secret"
AZURE_ACCOUNT = "testing"
AZURE_KEY = base64.b64encode(SECRET.encode()).decode()

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def is_outside_setting(name):
    """Whether this variable could lead a client to the user's own accounts, or to a proxy."""
    vendors = "AWS_", "AZURE_", "GOOGLE_", "MINIO_", "BOTO_", "CLOUDSDK_"
    return name.startswith(vendors) or name.lower().endswith("_proxy")


def loopback_settings(home, endpoint):
    """The variables that lead S3 clients to `endpoint`, and keep them from the user's files."""
    return {
        "HOME": str(home),
        "NO_PROXY": "*",
        "AWS_CONFIG_FILE": f"{home}/aws-config",
        "AWS_SHARED_CREDENTIALS_FILE": f"{home}/aws-credentials",
        "BOTO_CONFIG": f"{home}/boto-config",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": endpoint,
    }


def ray_environment(home, endpoint):
    """All the variables for a process that starts Ray and is to reach nothing but loopback."""
    # Without this file the head asks the clouds' metadata addresses which cloud it is in.
    (home / "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not is_outside_setting(name) and not name.startswith("RAY_")
    }
    return {
        **inherited,
        **loopback_settings(home, endpoint),
        "RAY_TMPDIR": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # nodes take 127.0.0.1 as their address
    }


def _find(program, variable, *in_venv):
    """A program's path: by the variable, on PATH, or in these folders of the environment."""
    if named := os.environ.get(variable):
        return named
    places = [str(Path(sys.prefix, folder)) for folder in in_venv]
    return shutil.which(program) or shutil.which(program, path=os.pathsep.join(places))


def find_minio():
    """STEADYTUNE_TEST_MINIO is a path, or "moto" to use that even where there is a MinIO."""
    found = _find("minio", "STEADYTUNE_TEST_MINIO", "minio/bin", "bin")
    return None if found == "moto" else found


def find_azurite():
    return _find("azurite-blob", "STEADYTUNE_TEST_AZURITE", "azurite/node_modules/.bin")


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def _answers(url, any_status):
    """Whether a server answers there. With `any_status`, an error is an answer too."""
    try:
        _DIRECT.open(url, timeout=2).close()
    except urllib.error.HTTPError as refusal:
        refusal.close()
        return any_status
    except OSError:
        return False
    return True


@contextlib.contextmanager
def _serving(command_for, folder, settings, health=""):
    """Yields the endpoint. Another process may take the port first, so there are three tries."""
    log = folder / "server.log"
    own = {name: value for name, value in os.environ.items() if not is_outside_setting(name)}
    for _ in range(3):
        port = free_port()
        endpoint = f"http://127.0.0.1:{port}"
        environment = own | loopback_settings(folder, endpoint) | settings
        with log.open("wb") as output:
            server = subprocess.Popen(
                command_for(port), env=environment, cwd=folder, stdout=output, stderr=output
            )
        try:
            deadline = time.monotonic() + 90
            while server.poll() is None and time.monotonic() < deadline:
                if _answers(endpoint + health, any_status=not health):
                    yield endpoint
                    return
                time.sleep(0.05)
        finally:
            server.kill()
            server.wait()
    raise RuntimeError(f"The test server did not start:\n{log.read_text()[-2000:]}")


@functools.cache  # making one is slow
def _client(endpoint, key, secret):
    import botocore.session

    return botocore.session.Session().create_client(
        "s3",
        endpoint_url=endpoint,
        region_name="us-east-1",
        aws_access_key_id=key,
        aws_secret_access_key=secret,
    )


@dataclass(frozen=True)
class Bucket:
    """A bucket on a test server. Iterating over it gives its keys."""

    name: str
    endpoint: str
    server: str  # "minio" or "moto", which accepts any keys

    @property
    def uri(self):
        return f"s3://{self.name}"

    @property
    def storage_options(self):
        return {"endpoint": self.endpoint, "access_key_id": KEY, "secret_access_key": SECRET}

    def through(self, proxy):
        """The same bucket, as reached through a proxy."""
        return replace(self, endpoint=proxy.endpoint)

    def client(self):
        """boto3's client: a second opinion on what is stored."""
        return _client(self.endpoint, KEY, SECRET)

    def keys(self):
        pages = self.client().get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return sorted(each["Key"] for page in pages for each in page.get("Contents", ()))

    def __iter__(self):
        return iter(self.keys())


@dataclass(frozen=True)
class S3Server:
    """A running server. Its `kind` is "minio" or "moto"."""

    kind: str
    endpoint: str

    def new_bucket(self):
        bucket = Bucket(f"test-{uuid.uuid4().hex[:12]}", self.endpoint, self.kind)
        bucket.client().create_bucket(Bucket=bucket.name)
        return bucket


@contextlib.contextmanager
def s3_server(folder, region=None, keys=(KEY, SECRET), keeps_data=False):
    """Run MinIO, or else moto. With `keeps_data`, a later MinIO in `folder` has its buckets."""
    minio = find_minio()
    settings = {
        "MINIO_ROOT_USER": keys[0],
        "MINIO_ROOT_PASSWORD": keys[1],
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    } | ({"MINIO_SITE_REGION": region} if region else {})

    def command(port):
        if minio:
            return [minio, "server", "--quiet", "--address", f"127.0.0.1:{port}", "data"]
        return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]

    try:
        with _serving(command, folder, settings, "/minio/health/cluster" if minio else "") as url:
            yield S3Server("minio" if minio else "moto", url)
    finally:
        if not keeps_data:
            shutil.rmtree(folder / "data", ignore_errors=True)


@contextlib.contextmanager
def azurite_server(folder):
    """Yields the account's endpoint."""

    def command(port):
        quiet = "--disableTelemetry", "--silent", "--skipApiVersionCheck", "--inMemoryPersistence"
        return [find_azurite(), *quiet, "--blobHost", "127.0.0.1", "--blobPort", str(port)]

    with _serving(command, folder, {"AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{AZURE_KEY}"}) as url:
        yield f"{url}/{AZURE_ACCOUNT}"


def new_container(endpoint):
    """obstore cannot make one, so this signs the one request by hand."""
    import email.utils
    import hmac

    name = f"test-{uuid.uuid4().hex[:12]}"
    headers = {"x-ms-date": email.utils.formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
    lines = ["PUT", *[""] * 11, *(f"{key}:{value}" for key, value in headers.items())]
    lines += [f"/{AZURE_ACCOUNT}/{AZURE_ACCOUNT}/{name}", "restype:container"]
    signature = base64.b64encode(hmac.digest(SECRET.encode(), "\n".join(lines).encode(), "sha256"))
    headers["Authorization"] = f"SharedKey {AZURE_ACCOUNT}:{signature.decode()}"
    url = f"{endpoint}/{name}?restype=container"
    _DIRECT.open(urllib.request.Request(url, headers=headers, method="PUT"), timeout=30).close()
    return name
