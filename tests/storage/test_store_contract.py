"""What every store promises, on real servers and filesystems."""

import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import servers

from steadytune.storage.stores.base import CHUNK_BYTES
from steadytune.storage.stores.locations import check_writable, open_store

PREFIX = "my runs/é #1 100%20?"
OBJECT_STORES = ["s3", "azure"]
FILESYSTEMS = ["pyarrow-s3", "pyarrow-folder", "fsspec-memory", "fsspec-folder"]
BUCKETS = [*OBJECT_STORES, *FILESYSTEMS]


def on(kinds):
    """Run a test on only these kinds of store."""
    return pytest.mark.parametrize("store", kinds, indirect=True)


@pytest.fixture(params=["folder", *BUCKETS])
def store(request, tmp_path):
    kind = request.param
    root = tmp_path / "root"
    root.mkdir()
    if kind == "folder":
        return open_store(root, name=PREFIX)
    if kind == "s3":
        bucket = request.getfixturevalue("bucket")
        return open_store(f"{bucket.uri}/{PREFIX}", bucket.storage_options)
    if kind == "azure":
        endpoint = request.getfixturevalue("azurite")
        request.getfixturevalue("loopback_only")
        keys = {"account_name": servers.AZURE_ACCOUNT, "account_key": servers.AZURE_KEY}
        uri = f"az://{servers.new_container(endpoint)}/{PREFIX}"
        return open_store(uri, {"endpoint": endpoint, **keys})
    if kind.startswith("fsspec"):
        import fsspec

        if kind == "fsspec-memory":
            return open_store(root, filesystem=fsspec.filesystem("memory"), name=PREFIX)
        return open_store(
            PREFIX,
            filesystem=fsspec.filesystem("dir", path=str(root), fs=None, target_protocol="file"),
        )
    from pyarrow import fs

    if kind == "pyarrow-folder":
        return open_store(PREFIX, filesystem=fs.SubTreeFileSystem(str(root), fs.LocalFileSystem()))
    bucket = request.getfixturevalue("bucket")
    s3 = fs.S3FileSystem(
        access_key=servers.KEY,
        secret_key=servers.SECRET,
        endpoint_override=bucket.endpoint,
        region="us-east-1",
    )
    return open_store(bucket.name, filesystem=s3, name=PREFIX)


def test_bytes_come_back_under_any_name(store):
    names = ["a b", "a#1", "100%", "%20", "why?", "é", "a+b", "[x]*", "model.gz"]
    files = {name: name.encode() for name in names} | {"empty": b""}
    for name, data in files.items():
        store.put(f"in/{name}", b"earlier")
        store.put(f"in/{name}", data)
    assert {name: store.get(f"in/{name}") for name in store.children("in")} == files
    assert store.locate("in/é").endswith(f"{PREFIX}/in/é")


def test_what_is_no_file_is_not_found(store):
    store.put("folder/file", b"x")
    for key in ("other", "folder", "folder/other", "folder/file/below"):
        lazy = store.chunks(key)
        with pytest.raises(FileNotFoundError):
            next(lazy)


def test_create_writes_only_a_new_key(store):
    assert [store.create("j/1", data) for data in (b"first", b"second")] == [True, False]
    assert store.get("j/1") == b"first"


def test_children_are_the_sorted_names_directly_below(store):
    assert store.children("") == []
    for key in ("j/3", "j/1", "j/2", "j2/4", "top", "deep/er/file"):
        store.put(key, b"x")
    assert store.children("") == ["deep", "j", "j2", "top"]
    assert store.children("deep") == ["er"]
    assert [store.children("j", after) for after in ("1", "15", "3")] == [["2", "3"]] * 2 + [[]]
    assert store.children("nothing") == store.children("top") == []


@pytest.mark.parametrize("extra", [0, 12])
def test_delete_takes_all_below_a_key_and_nothing_beside_it(store, extra):
    many = [f"t/{number}" for number in range(extra)]
    for key in ("t/c1/a", "t/c1/b/c", "t/c10/a", "t/file", "t/x?", "t/xy", *many):
        store.put(key, b"x")
    store.delete(iter(["t/absent", "t/c1", "t/file", "t/x?", *many]))
    store.delete([])
    assert store.children("t") == ["c10", "xy"]


def test_threads_share_a_store(store):
    def round_trip(number):
        store.put(f"t/{number}", b"%d" % number)
        return int(store.get(f"t/{number}"))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(round_trip, range(32))) == list(range(32))


@on(BUCKETS)
def test_a_large_file_goes_up_whole_and_comes_down_in_chunks(store, tmp_path):
    data = random.Random(0).randbytes(11 * 2**20 + 1)
    (tmp_path / "large").write_bytes(data)
    store.upload("large.gz", str(tmp_path / "large"))
    chunks = list(store.chunks("large.gz"))
    assert b"".join(chunks) == data
    assert max(map(len, chunks)) <= 2 * CHUNK_BYTES
    assert store.sizes("") == {"large.gz": len(data)}


@on(BUCKETS)
def test_an_upload_of_a_missing_file_leaves_the_earlier_object(store, tmp_path):
    store.put("key", b"earlier")
    with pytest.raises(FileNotFoundError):
        store.upload("key", str(tmp_path / "absent"))
    assert (store.children(""), store.get("key")) == (["key"], b"earlier")


@on(FILESYSTEMS)
def test_a_write_that_breaks_off_publishes_nothing(store, monkeypatch):
    def break_off(source, target, _):
        target.write(source.read(2))
        raise ConnectionResetError

    store.put("key", b"earlier")
    monkeypatch.setattr("shutil.copyfileobj", break_off)
    with pytest.raises(Exception, match="no answer"):
        store.put("key", b"later")
    assert (store.children(""), store.get("key")) == (["key"], b"earlier")


@on(BUCKETS)
def test_only_the_opener_pickles_with_secrets(store):
    store.put("key", b"x")
    for secret in (servers.SECRET, servers.AZURE_KEY):
        assert secret.encode() not in pickle.dumps(store) + repr(store).encode()
    assert pickle.loads(pickle.dumps(store)).locate() == store.locate()
    assert pickle.loads(pickle.dumps(store.with_secrets()))().get("key") == b"x"


@on(BUCKETS)
def test_the_write_check_passes_and_leaves_nothing(store):
    check_writable(store)
    assert store.children("") == []


@on(OBJECT_STORES)
def test_a_race_to_create_has_at_most_one_winner(store):
    def create(data):
        return store.create("key", data)

    offers = [os.urandom(8) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        outcomes = [pool.submit(create, data) for data in offers]
    winners = [
        data
        for data, outcome in zip(offers, outcomes, strict=True)
        if not outcome.exception() and outcome.result()
    ]
    assert winners == [store.get("key")]
