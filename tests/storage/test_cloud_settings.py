"""Each cloud's own ways to name a server and its credentials. Every request ends on loopback."""

import contextlib
import json
import os
import pickle
import random
import time
import traceback
from datetime import timedelta
from pathlib import Path

import obstore
import pytest
import servers
from storage.fake_clouds import DataLake, Google, Recorder, serving

from steadytune.errors import UnavailableError
from steadytune.storage.stores import azure_settings, connection
from steadytune.storage.stores.locations import check_writable, open_store

pytestmark = pytest.mark.usefixtures("loopback_only")


@pytest.fixture
def address_of(monkeypatch):
    """Where an upload would go, as a proxy that passes nothing on hears it."""
    for name in ("AWS_ENDPOINT_URL", "AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name)
    with serving(Recorder) as server:

        def upload(uri="s3://models", **options):
            with contextlib.suppress(UnavailableError):
                open_store(uri, {"proxy_url": server.endpoint, **options}).put("key", b"x")
            return server.requests[-1][0]

        yield upload


def configure(text):
    Path(os.environ["AWS_CONFIG_FILE"]).write_text(text)


@pytest.mark.parametrize(
    ("endpoint", "address"),
    [
        ("http://store.test:9000", "http://models.store.test:9000/key"),
        ("http://models.store.test", "http://models.store.test/key"),
        ("http://127.0.0.1:9", "http://127.0.0.1:9/models/key"),
    ],
)
def test_virtual_addressing_names_the_bucket_once(address_of, endpoint, address):
    assert address_of(endpoint=endpoint, force_virtual_addressing=True) == address


def test_virtual_addressing_can_be_set_in_a_uri_or_a_profile(address_of):
    uri = "s3://models?endpoint_override=http://store.test&force_virtual_addressing="
    assert address_of(f"{uri}true") == "http://models.store.test/key"
    assert address_of(f"{uri}false") == "http://store.test/models/key"
    configure("[default]\nendpoint_url = http://own.test\ns3 =\n  addressing_style = virtual\n")
    assert address_of() == "http://models.own.test/key"


@pytest.mark.parametrize(
    ("region", "domain"),
    [
        ("eu-west-1", "amazonaws.com"),
        ("cn-north-1", "amazonaws.com.cn"),
        ("us-iso-east-1", "c2s.ic.gov"),
    ],
)
def test_a_region_is_reached_in_its_own_partition(region, domain, monkeypatch):
    for name in ("AWS_ENDPOINT_URL", "AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name)
    configure(f"[default]\nregion = {region}\n")

    def signed_address(**options):
        """Signing an address makes no request."""
        client = open_store("s3://models", options)._connect().client(8)
        return obstore.sign(client, "GET", "key", timedelta(minutes=1)).partition("?")[0]

    assert signed_address() == f"https://s3.{region}.{domain}/models/key"
    virtual = signed_address(force_virtual_addressing=True, key="k", secret="s")
    assert virtual == f"https://models.s3.{region}.{domain}/key"


SERVICES = """
[default]
endpoint_url = http://general.test
services = own

[services own]
s3 =
  endpoint_url = http://service.test
"""


def test_a_services_endpoint_comes_between_the_environments_and_the_profiles(
    address_of, monkeypatch
):
    configure(SERVICES)
    assert address_of() == address_of(key="k", secret="s") == "http://service.test/models/key"
    configure(SERVICES.replace("s3 =", "sqs ="))
    assert address_of() == "http://general.test/models/key"
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://environment.test")
    assert address_of() == "http://environment.test/models/key"


def test_a_missing_services_section_is_named(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    configure("[default]\nendpoint_url = http://127.0.0.1:9\nservices = absent\n")
    with pytest.raises(UnavailableError, match=r"no section \[services absent\]"):
        open_store("s3://models").put("key", b"x")


def test_a_slow_part_that_fails_is_sent_again_alone(bucket, proxy, monkeypatch):
    monkeypatch.setitem(connection._RETRIES, "retry_timeout", timedelta(seconds=0.1))
    failed = []

    def fail_second_part_slowly(request):
        if "partNumber=2" in request.query and not failed:
            failed.append(request)
            time.sleep(0.2)
            return 500
        return None

    proxy.answer = fail_second_part_slowly
    store = open_store(bucket.uri, bucket.through(proxy).storage_options)
    data = random.Random(0).randbytes(11 * 2**20)
    store.put("large", data)
    assert proxy.count(lambda request: "partNumber=" in request.query) == 3 + 1
    assert store.get("large") == data


@pytest.fixture
def google(tmp_path):
    """A server, with the `file` of an external account whose token it knows."""
    with serving(Google, file=tmp_path / "account.json") as server:
        (tmp_path / "token").write_text("known")
        account = {
            "type": "external_account",
            "audience": "//iam.test/pool",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": f"{server.endpoint}/token",
            "credential_source": {"file": str(tmp_path / "token")},
        }
        server.file.write_text(json.dumps(account))
        yield server


@pytest.mark.parametrize("place", ["option", "variable", "gcloud"])
def test_an_external_accounts_token_is_exchanged_and_sent(google, place, monkeypatch):
    options = {"endpoint": google.endpoint}
    if place == "option":
        options["application_credentials"] = google.file
    elif place == "variable":
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(google.file))
    else:
        usual = Path.home() / ".config/gcloud/application_default_credentials.json"
        usual.parent.mkdir(parents=True)
        usual.write_text(google.file.read_text())
    open_store("gs://models", options).put("key", b"x")
    assert google.requests == [("/models/key", "Bearer granted")]


def test_a_given_token_wins_over_an_external_account(google, monkeypatch):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(google.file))
    open_store("gs://models", {"endpoint": google.endpoint, "bearer_token": "own"}).put("key", b"x")
    assert google.requests == [("/models/key", "Bearer own")]


def test_a_refused_external_account_is_named_without_the_servers_words(google, tmp_path):
    (tmp_path / "token").write_text("unknown")
    options = {"endpoint": google.endpoint, "application_credentials": google.file}
    with pytest.raises(UnavailableError, match=r"No Google token .*account\.json") as caught:
        open_store("gs://models", options).put("key", b"x")
    assert "hush" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.heavy
def test_a_connection_string_opens_a_container_and_is_never_pickled(azurite, monkeypatch):
    uri = f"az://{servers.new_container(azurite)}/exp"
    text = (
        f"DefaultEndpointsProtocol=http;AccountName={servers.AZURE_ACCOUNT};"
        f"AccountKey={servers.AZURE_KEY};BlobEndpoint={azurite};"
    )
    store = open_store(uri, {"connection_string": text})
    check_writable(store)
    store.put("key", b"x")
    assert servers.AZURE_KEY.encode() not in pickle.dumps(store)
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
    assert open_store(uri).get("key") == pickle.loads(pickle.dumps(store)).get("key") == b"x"


KEYED = "DefaultEndpointsProtocol=http;AccountName=team;AccountKey=a2V5;EndpointSuffix=cloud.test"


@pytest.mark.parametrize(
    ("text", "address"),
    [
        (KEYED, "http://team.blob.cloud.test/models/key"),
        (
            "blobendpoint=http://team.blob.test/;SharedAccessSignature=sv=1&sig=abc",
            "http://team.blob.test/models/key?sv=1&sig=abc",
        ),
        ("UseDevelopmentStorage=true", "http://127.0.0.1:10000/devstoreaccount1/models/key"),
    ],
)
def test_each_form_of_connection_string_finds_its_server(address_of, text, address):
    assert address_of("az://models", connection_string=text) == address


def test_the_environments_connection_string_is_not_used_for_another_account(monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", KEYED)
    assert azure_settings.with_environment({"account_name": "team"})["account_key"] == "a2V5"
    assert azure_settings.with_environment({"account_name": "other"}) == {"account_name": "other"}


def test_the_given_server_and_credentials_win_over_the_environments_connection_string(monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", KEYED)
    with serving(Recorder) as server:
        options = {"endpoint": server.endpoint, "account_name": "team", "sas_key": "sig=own"}
        open_store("az://models", options).put("key", b"x")
    assert server.requests == [("/models/key?sig=own", None)]


def test_a_bad_connection_string_is_named_without_its_secret():
    with pytest.raises(ValueError, match="no Azure connection string") as caught:
        open_store("az://models", {"connection_string": "AccountKey=hush"})
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize("count", [1, 10])
@pytest.mark.parametrize("deletes_folders", [True, False])
def test_a_data_lakes_folders_are_deleted_after_their_files(count, deletes_folders):
    with serving(DataLake, files=set(), folders=set(), deletes_folders=deletes_folders) as lake:
        keys = {"account_name": "a", "account_key": "a2V5"}
        store = open_store("az://c/exp", {"endpoint": f"{lake.endpoint}/a", **keys})
        doomed = [f"trial/checkpoint_{number}" for number in range(count)]
        for key in (*doomed, "trial/kept"):
            store.put(f"{key}/weights", b"x")
            store.put(f"{key}/shards/deep/1", b"x")
        for _ in range(2):
            store.delete(doomed)
    assert lake.files == {"exp/trial/kept/weights", "exp/trial/kept/shards/deep/1"}
    assert any("checkpoint" in folder for folder in lake.folders) != deletes_folders
    assert "exp/trial/kept/shards" in lake.folders
