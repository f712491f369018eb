"""Opening stores, their credentials, and what they say when a server fails."""

import json
import multiprocessing
import os
import random
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import servers
from servers import KEY, SECRET

from steadytune.errors import StorageError, UnavailableError
from steadytune.storage.stores import connection, object_store
from steadytune.storage.stores.folder import Folder
from steadytune.storage.stores.locations import check_writable, open_store


@pytest.fixture
def store(bucket, proxy):
    return open_store(bucket.uri, bucket.through(proxy).storage_options, name="exp")


@pytest.fixture
def no_keys(bucket, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)


@pytest.fixture
def minio(s3_server):
    if s3_server.kind != "minio":
        pytest.skip("moto checks no signatures")


def test_local_paths_and_filesystems_give_a_folder(tmp_path):
    import fsspec
    from pyarrow.fs import LocalFileSystem

    for filesystem in (None, LocalFileSystem(), fsspec.filesystem("file")):
        for path in (tmp_path, f"file://{tmp_path}"):
            store = open_store(path, filesystem=filesystem, name="exp")
            assert (type(store), store.locate()) == (Folder, str(tmp_path / "exp"))


@pytest.mark.parametrize(
    ("uri", "located"),
    [
        ("s3://b", "s3://b/exp"),
        ("gcs://b/a//c/", "gs://b/a/c/exp"),
        ("az://b/lr?x=1#2", "az://b/lr?x=1#2/exp"),
        ("s3://k:se/cret@b/why??region=r", "s3://b/why?/exp"),
    ],
)
def test_a_location_has_the_name_and_neither_query_nor_keys(uri, located):
    assert open_store(uri, name="exp").locate() == located


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("hdfs://k:hush@b/p", None, "'hdfs://' is unknown"),
        ("s3://", None, "no valid bucket"),
        ("s3://k:hush/p", None, "no valid bucket"),
        ("s3://b/a/../c", None, r"cannot hold '\.\.'"),
        (Path("s3://b/p"), None, "two slashes"),
        ("folder", {"region": "r"}, "is a folder"),
        ("s3://b", {"regoin": "hush"}, "Did you mean 'region'"),
        ("s3://k:hush@b?endpoint_overide=e", None, "Did you mean 'endpoint_override'"),
        ("s3://b", {"secret": "hush"}, "Give both"),
        ("s3://b", {"endpoint": "a", "endpoint_url": "b"}, "given twice"),
        ("s3://b", {"endpoint": "http://k:hush@e"}, "no keys in it"),
    ],
)
def test_a_bad_location_is_named_without_its_secret(path, options, message):
    with pytest.raises(ValueError, match=message) as caught:
        open_store(path, options)
    assert "hush" not in str(caught.value)


def test_the_usual_spellings_all_reach_the_given_server(bucket, proxy, no_keys, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", bucket.endpoint)
    url = proxy.endpoint
    host = proxy.endpoint.removeprefix("http://")
    ray = f"s3://{KEY}:{SECRET}@{bucket.name}?endpoint_override={host}&scheme=http&region=us-east-1"
    fsspec = {"key": KEY, "secret": SECRET, "client_kwargs": {"endpoint_url": url}}
    boto = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET, "endpoint_url": url}
    for name, given in {"a": (ray,), "b": (bucket.uri, fsspec), "c": (bucket.uri, boto)}.items():
        open_store(*given, name=name).put("é #?%20", b"x")
    assert bucket.keys() == [f"{name}/é #?%20" for name in "abc"]
    assert proxy.count() == 3


def test_the_environment_alone_is_enough(bucket):
    open_store(bucket.uri).put("key", b"x")
    assert bucket.keys() == ["key"]


def test_a_fork_is_told_that_its_client_would_hang(bucket):
    open_store(bucket.uri).put("key", b"x")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        reading = pool.apply_async(open_store(bucket.uri).get, ["key"])
        with pytest.raises(StorageError, match="would hang"):
            reading.get()


def test_missing_credentials_and_profiles_are_named(bucket, no_keys):
    with pytest.raises(UnavailableError, match=r"No AWS credentials.*none found"):
        check_writable(open_store(bucket.uri))
    with pytest.raises(UnavailableError, match=r"profile \(absent\)"):
        check_writable(open_store(bucket.uri, {"profile": "absent"}))


@pytest.mark.parametrize("source", ["file", "process"])
def test_keys_that_rotate_are_read_again(source, bucket, proxy, no_keys, tmp_path):
    def issue(key):
        if source == "file":
            text = f"[team]\naws_access_key_id={key}\naws_secret_access_key={SECRET}\n"
            Path(os.environ["AWS_SHARED_CREDENTIALS_FILE"]).write_text(text)
            return
        keys = json.dumps({"Version": 1, "AccessKeyId": key, "SecretAccessKey": SECRET})
        (tmp_path / "keys.py").write_text(f"print({keys!r})")
        text = f"[profile team]\ncredential_process={sys.executable} {tmp_path}/keys.py\n"
        Path(os.environ["AWS_CONFIG_FILE"]).write_text(text)

    proxy.answer = lambda request: request.access_key == "old" and (400, "ExpiredToken")
    store = open_store(bucket.uri, {"profile": "team", "endpoint": proxy.endpoint})
    issue("old")
    with pytest.raises(UnavailableError, match="expired"):
        store.put("key", b"x")
    proxy.answer = lambda request: request.access_key == "old" and 500
    with pytest.raises(UnavailableError, match="server error"):
        store.put("key", b"x")  # which leaves a client that holds the old key
    proxy.answer = lambda request: request.access_key == "old" and (403, "InvalidAccessKeyId")
    issue(KEY)
    store.put("key", b"x")
    assert [request.access_key for request in proxy.requests[-2:]] == ["old", KEY]
    assert bucket.keys() == ["key"]


def test_the_region_is_found_unless_a_wrong_one_was_named(minio, loopback_only, tmp_path):
    with servers.s3_server(tmp_path, region="eu-west-1") as server:
        bucket = server.new_bucket()
        check_writable(open_store(bucket.uri, bucket.storage_options))
        with pytest.raises(UnavailableError, match="another region"):
            check_writable(open_store(bucket.uri, bucket.storage_options | {"region": "us-west-2"}))


def test_a_missing_bucket_is_never_a_missing_key(bucket):
    store = open_store(f"{bucket.uri}-absent/exp", bucket.storage_options)
    requests = (
        store.get,
        store.children,
        lambda key: store.put(key, b""),
        lambda key: store.delete([key]),
    )
    for request in (*requests, lambda _: check_writable(store)):
        with pytest.raises(UnavailableError, match="bucket does not exist"):
            request("key")


@pytest.mark.parametrize("option", ["access_key_id", "secret_access_key"])
def test_wrong_keys_are_named_and_not_shown(option, minio, bucket):
    wrong = "hush-hush"
    with pytest.raises(UnavailableError, match="keys are wrong") as caught:
        check_writable(open_store(bucket.uri, bucket.storage_options | {option: wrong}))
    assert wrong not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("fault", "value", "message"),
    [
        ("read_only", True, "Cannot write .* access denied"),
        ("listing_status", 403, "Cannot list .* access denied"),
        ("listing_status", 500, "Cannot list .* server error"),
        ("refusing", True, "no answer"),
        ("strip_conditions", True, "ignores conditional writes"),
    ],
)
def test_the_write_check_names_the_fault(fault, value, message, store, bucket, proxy, monkeypatch):
    monkeypatch.setattr("steadytune.storage.stores.locations._TRIES", 2)
    setattr(proxy, fault, value)
    with pytest.raises(StorageError, match=message):
        check_writable(store)
    assert bucket.keys() == []


def test_failures_and_lost_replies_do_not_fool_the_write_check(store, bucket, proxy):
    proxy.fail_share = 0.2
    for _ in range(4):
        proxy.strip_conditions = False
        proxy.drop_replies(2)
        check_writable(store)
        proxy.strip_conditions = True
        proxy.drop_replies(2)
        with pytest.raises(StorageError, match="ignores conditional writes"):
            check_writable(store)
    assert (proxy.replies_dropped, bucket.keys()) == (16, [])


def test_a_frozen_server_fails_a_request_but_a_slow_link_does_not(store, proxy, monkeypatch):
    monkeypatch.setattr(object_store, "PATIENCE_S", 1)
    monkeypatch.setitem(connection._RETRIES, "max_retries", 0)
    data = random.Random(0).randbytes(6 * 2**20)
    proxy.bytes_per_s = 4 * 2**20
    store.put("large", data)
    assert store.get("large") == data
    proxy.freeze()
    requests = store.get, store.children, lambda key: store.create(key, b"x")
    with ThreadPoolExecutor(len(requests)) as pool:  # so that they wait side by side
        outcomes = [pool.submit(request, "large") for request in requests]
    for outcome in outcomes:
        with pytest.raises(UnavailableError, match="no answer"):
            outcome.result()


def test_a_download_that_keeps_breaking_goes_on_where_it_was(store, proxy):
    data = random.Random(0).randbytes(16 * 2**20)
    store.put("large", data)
    proxy.cut_downloads_after = 2**20 + 2**19
    assert store.get("large") == data


def test_the_largest_object_fits_in_ten_thousand_parts():
    for size in (1, 49 * 2**30, 5 * 2**40):
        assert 5 * 2**20 <= object_store.part_bytes(size) <= 5 * 2**30
        assert object_store.part_bytes(size) * 10_000 >= size


def test_listing_starts_at_the_offset_and_deletes_are_batched(store, bucket, proxy):
    keys = [f"j/{number:02}" for number in range(40)]
    for key in keys:
        store.create(key, b"x")
    assert proxy.count() == proxy.count(lambda request: request.is_conditional) == 40
    assert store.children("j", after="38") == ["39"]
    assert "start-after=exp%2Fj%2F38" in proxy.requests[-1].query
    proxy.requests.clear()
    store.delete(keys[1:])
    assert (proxy.count(), bucket.keys()) == (2, ["exp/j/00"])
