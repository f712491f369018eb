"""An experiment that was stored in any format opens and resumes. See fixtures/."""

import importlib
import json
import shutil
import typing
from pathlib import Path

import pytest
from support import history

import steadytune as tune
from steadytune.errors import DamagedError
from steadytune.experiment.records import AnyRecord
from steadytune.storage.journal.format import FORMAT
from steadytune.storage.stores.locations import open_store

FIXTURES = Path(__file__).parents[1] / "fixtures"
every_format = pytest.mark.parametrize("version", range(1, FORMAT + 1))


def saved_step(checkpoint):
    with checkpoint.as_directory() as folder:
        return int(Path(folder, "step.txt").read_text())


def test_the_current_formats_fixtures_have_every_record_that_a_run_can_write():
    segments = FIXTURES.glob(f"format-{FORMAT}*/runs/*/journal/*.jsonl")
    lines = [json.loads(line) for path in segments for line in path.read_bytes().splitlines()]
    found = {record["record"] for line in lines for record in line.get("records", ())}
    known = {kind.__name__.lower() for kind in typing.get_args(AnyRecord)}
    assert found == known


@every_format
def test_a_stored_experiment_opens_whole(version):
    results = tune.load(FIXTURES / f"format-{version}")
    assert [(each.config["role"], each.status, history(each, "loss")) for each in results] == [
        ("good", "TERMINATED", [48, 24, 16, 12]),
        ("pruned", "TERMINATED", [96, 48]),
        ("flaky", "TERMINATED", [36, 18, 12, 9]),
        ("broken", "ERROR", []),
        ("paused", "PAUSED", [24, 12, 8]),
    ]
    good, pruned, flaky, broken, _ = results
    config = dict(good.config)
    assert "Fraction" in str(config.pop("ratio"))
    assert config == {
        "role": "good",
        "shape": (2, 3),
        "bound": float("inf"),
        "weights": {0: 1.5},
        "tags": frozenset("a"),
        "salt": b"\x00\xff",
        "big": 2**70,
    }
    assert (good.metrics["val"], good.metrics["hostname"]) == ({"step": 4}, "host")
    assert pruned.reason == "stopped by ASHA at 2: loss 48, cut-off 24"
    assert history(flaky, "number") == [7, 8, 10, 11] and flaky.error is None
    assert isinstance(broken.error, ValueError) and "broken on purpose" in str(broken.error)
    kept = [[saved_step(checkpoint) for checkpoint, _ in each.best_checkpoints] for each in results]
    assert kept == [[3, 4], [1, 2], [3, 4], [], [2, 3]]
    assert saved_step(results.get_best_checkpoint()) == 3


@pytest.mark.parametrize("by_restore", [True, False], ids=["restore", "resume"])
@every_format
def test_a_copy_of_a_stored_experiment_resumes(tmp_path, monkeypatch, caplog, by_restore, version):
    monkeypatch.syspath_prepend(FIXTURES)
    script = importlib.import_module("make_stored_experiment")
    path = shutil.copytree(FIXTURES / f"format-{version}", tmp_path / "copy")
    results = (tune.Tuner.restore(path, script.train) if by_restore else script.tuner(path)).fit()
    assert (len(results), results.num_terminated, caplog.messages) == (6, 5, [])
    paused, unmade = results[4:]
    assert history(paused, "loss") == [24, 12, 8, 6]
    assert (paused.metrics["iterations_since_restore"], paused.metrics["number"]) == (1, 16)
    assert history(unmade, "loss") == [12, 6, 4, 3]


@every_format
def test_an_experiment_from_a_bucket_opens_whole(version):
    path = FIXTURES / f"format-{version}-bucket"
    first, second = (tune.load(path, run=run) for run in (1, 2))
    assert [history(each, "height") for each in first] == [[1, 2], [2, 4], [3], [4, 8]]
    assert first[2].reason == "stopped by HyperBand at 1: height 3, cut-off 4, place 2 of 2"
    assert [history(each, "height") for each in second] == [[1, 2, 20, 30], [5, 10, 15, 20]]
    (clone,) = second[0].lineage
    assert (clone.donor, clone.changes) == (second[1].trial_id, {"rate": (5, 10)})
    with second.get_best_checkpoint().as_directory() as folder:
        assert Path(folder, "height.txt").read_text() == "30"


@every_format
def test_a_copy_of_an_experiment_from_a_bucket_resumes(tmp_path, monkeypatch, version):
    monkeypatch.syspath_prepend(FIXTURES)
    script = importlib.import_module("make_stored_bucket")
    path = shutil.copytree(FIXTURES / f"format-{version}-bucket", tmp_path / "bucket" / "copy")
    tuner = script.tuner(path, script.pbt(), [1, 5], resume=tune.ResumeConfig(finished="resume"))
    assert [history(each, "height")[3:] for each in tuner.fit()] == [[30, 40], [20, 25]]


def test_a_line_that_is_missing_from_format_1_is_noticed(tmp_path):
    path = shutil.copytree(FIXTURES / "format-1", tmp_path / "copy")
    segment = max(path.glob("runs/0001/journal/*.jsonl"))
    lines = segment.read_bytes().splitlines(keepends=True)
    for dropped in range(1, len(lines) - 1):
        segment.write_bytes(b"".join(lines[:dropped] + lines[dropped + 1 :]))
        with pytest.raises(DamagedError, match="has lost lines"):
            tune.load(path)


@every_format
def test_a_stored_experiment_resumes_in_a_real_bucket(bucket, monkeypatch, caplog, version):
    monkeypatch.syspath_prepend(FIXTURES)
    script = importlib.import_module("make_stored_experiment")
    source = FIXTURES / f"format-{version}"
    store = open_store(f"{bucket.uri}/copy")
    for file in filter(Path.is_file, source.rglob("*")):
        store.put(file.relative_to(source).as_posix(), file.read_bytes())
    results = tune.Tuner.restore(store.locate(), script.train).fit()
    assert [history(each, "loss") for each in results[4:]] == [[24, 12, 8, 6], [12, 6, 4, 3]]
    assert caplog.messages == []
