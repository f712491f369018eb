"""Checkpoints and results that are read from a bucket."""

import os
import pickle
import shutil
from pathlib import Path

import pytest
import servers

import steadytune as tune
from steadytune.checkpoint import stored_checkpoint
from steadytune.errors import DamagedError, UnavailableError
from steadytune.experiment.records import Manifest
from steadytune.storage.manifest import survey, walk
from steadytune.storage.stores.locations import open_store

KEY = "trial/checkpoint_000000"
EXPERIMENT = Path(__file__).parents[1] / "fixtures/format-1"


def upload(folder, store, key=""):
    for name in walk(folder)[0]:
        store.upload(f"{key}/{name}".lstrip("/"), str(folder / name))


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    (folder / "deep/empty").mkdir(parents=True)
    for name, text in {"a b#é?.pt": "weights", "deep/100%": "more", "nothing": ""}.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def store(bucket, proxy, source):
    store = open_store(bucket.uri, bucket.through(proxy).storage_options, name="my exp")
    upload(source, store, KEY)
    return store


@pytest.fixture
def checkpoint(store, source):
    return stored_checkpoint(store, KEY, survey(source))


def test_a_download_is_the_same_folder_and_is_removed(checkpoint, source, bucket):
    checkpoint.set_metadata({"a": 1})
    checkpoint.update_metadata({"b": 2})
    with checkpoint.as_directory() as folder:
        assert survey(Path(folder)) == survey(source)
        assert tune.Checkpoint(folder).get_metadata() == {"a": 1, "b": 2}
    assert not os.path.exists(folder)
    assert checkpoint.path == f"{bucket.uri}/my exp/{KEY}"
    assert servers.SECRET.encode() not in pickle.dumps(checkpoint)


def test_to_directory_adds_to_what_is_there(checkpoint, source, tmp_path):
    target = tmp_path / "target"
    assert survey(Path(checkpoint.to_directory(target))) == survey(source)
    (target / "mine").write_text("x")
    (target / "deep/100%").write_text("older")
    checkpoint.to_directory(target)
    (target / "mine").unlink()
    assert survey(target) == survey(source)


@pytest.mark.parametrize(
    ("data", "message"),
    [(None, "is missing"), (b"x", "1 bytes instead of 4"), (b"MORE", "changed")],
)
def test_nothing_of_a_damaged_checkpoint_is_handed_out(data, message, checkpoint, store, tmp_path):
    if data is None:
        store.delete([f"{KEY}/deep"])
    else:
        store.put(f"{KEY}/deep/100%", data)
    (tmp_path / "old").mkdir()
    for target in ("old", "new"):
        with pytest.raises(DamagedError, match=message):
            checkpoint.to_directory(tmp_path / target)
    assert os.listdir(tmp_path / "old") == []
    assert not (tmp_path / "new").exists()


def test_a_store_that_does_not_answer_is_not_damage(checkpoint, proxy, tmp_path):
    proxy.refusing = True
    with pytest.raises(UnavailableError, match="no answer"):
        checkpoint.to_directory(tmp_path / "target")


def test_a_name_that_would_leave_the_folder_is_refused(store, tmp_path):
    for name in ("../../../out", str(tmp_path / "out")):
        for manifest in (Manifest({name: (0, "")}, ()), Manifest({}, (name,))):
            with pytest.raises(DamagedError, match="would leave its folder"):
                stored_checkpoint(store, KEY, manifest).to_directory(tmp_path / "target")
    assert os.listdir(tmp_path) == ["source"]


def test_the_staged_copy_serves_while_it_is_whole(store, source, proxy):
    manifest = survey(source)
    checkpoint = stored_checkpoint(store, KEY, manifest, staged=str(source))
    proxy.requests.clear()
    with checkpoint.as_directory() as folder:
        (source / "nothing").unlink()
        assert (survey(Path(folder)), proxy.count()) == (manifest, 0)
    with checkpoint.as_directory() as folder:
        assert survey(Path(folder)) == manifest
    shutil.rmtree(source)
    checkpoint.set_metadata({"a": 1})
    with checkpoint.as_directory() as folder:
        assert survey(Path(folder)) == manifest
    assert (checkpoint.get_metadata(), source.exists()) == ({"a": 1}, False)


def test_the_path_works_alone_and_on_the_filesystem(checkpoint, source, tmp_path):
    from pyarrow import fs

    path = checkpoint.path
    filesystem = checkpoint.filesystem
    (tmp_path / "arrow/deep").mkdir(parents=True)
    fs.copy_files(path, str(tmp_path / "arrow"), source_filesystem=filesystem)
    tune.Checkpoint(path).to_directory(tmp_path / "uri")
    tune.Checkpoint(path, filesystem).to_directory(tmp_path / "both")
    for name in ("arrow", "uri", "both"):
        assert survey(tmp_path / name).files == survey(source).files
    with filesystem.open_output_stream(f"{path}-notes") as file:
        file.write(b"note")
    filesystem.move(f"{path}-notes", f"{path}-moved")
    old, new = filesystem.get_file_info([f"{path}-notes", f"{path}-moved"])
    assert (old.size, new.size) == (None, 4)
    with pytest.raises(FileNotFoundError, match="no checkpoint"):
        tune.Checkpoint(f"{path}0").to_directory(tmp_path / "none")


@pytest.mark.parametrize("kind", ["storage_options", "storage_filesystem"])
def test_an_experiment_that_was_copied_to_a_bucket_loads(kind, bucket, tmp_path):
    import fsspec

    if kind == "storage_options":
        path = f"{bucket.uri}/exp"
        value = bucket.storage_options
        upload(EXPERIMENT, open_store(path, value))
    else:
        path = str(tmp_path / "exp")
        value = fsspec.filesystem("memory")
        upload(EXPERIMENT, open_store(path, filesystem=value))
    local = tune.load(EXPERIMENT)
    remote = tune.load(path, **{kind: value})
    assert [result.status for result in remote] == [result.status for result in local]
    result = tune.Result.from_path(remote[0].path, **{kind: value})
    assert result.metrics_dataframe.equals(local[0].metrics_dataframe)
    with result.checkpoint.as_directory() as folder:
        assert survey(Path(folder)) == survey(Path(local[0].checkpoint.path))
    assert result.filesystem.get_file_info(f"{result.path}/params.json").is_file
