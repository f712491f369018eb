"""How files get from nodes to the experiment's folder or bucket, and back."""

import json
from pathlib import Path

import cluster_jobs as jobs
import pytest
from cluster_jobs import by_name, load, search
from support import checkpoint_folders, expected_digest, history, state_of

import steadytune as tune
from steadytune.schedulers import ASHAScheduler

pytestmark = pytest.mark.heavy


def test_f1_nodes_upload_whole_checkpoints_while_asha_stops_their_trials(
    node, driver, bucket, proxy
):
    """Only the driver goes through the proxy."""
    space = {"steps": 12, "step_s": 0.02, "x": tune.grid_search(list(range(8)))}
    settings = {"metric": "loss", "mode": "min", "num_to_keep": 1, "reuse_actors": True}
    settings |= {"checkpoint_score_attribute": "loss", "max_concurrent_trials": 2}
    settings |= {"scheduler": ASHAScheduler(max_t=12, grace_period=3, reduction_factor=2)}
    left_by_killed_drivers = set(node.scratch.rglob("state.json"))
    variables = {"AWS_ENDPOINT_URL": proxy.endpoint}
    driver.call(search, jobs.walk, space, bucket.uri, variables=variables, **settings)

    results = load(bucket.uri)
    assert any("ASHA" in result.reason and len(history(result)) < 12 for result in results)
    for result in results:
        last = len(history(result))
        assert state_of(result.checkpoint) == [last, expected_digest(last)]
        assert state_of(result.get_best_checkpoint("loss", "min")) == [2, expected_digest(2)]
    assert sum(key.endswith("state.json") for key in bucket.keys()) == 16  # noqa: SIM118
    puts = [request.path for request in proxy.requests if request.method == "PUT"]
    assert puts
    assert not [path for path in puts if "checkpoint_" in path]
    assert not driver.output()
    assert set(node.scratch.rglob("state.json")) == left_by_killed_drivers


@pytest.mark.parametrize("storage", ["driver-only"], indirect=True)
def test_c3_checkpoints_travel_to_the_driver_and_back(node, driver, storage, tmp_path):
    space = {"path": storage.path}
    driver.call(search, jobs.save_big_then_fail, space, storage.path, max_failures=1)
    jobs.fill(tmp_path)
    [result] = load(storage.path)
    assert result.metrics["sees"] is False
    assert json.loads(result.metrics["got"]) == jobs.digests(tmp_path)
    assert jobs.digests(result.checkpoint.path) == jobs.digests(tmp_path)
    assert Path(result.path, "files/artifact.txt").read_text() == "made on the node"
    assert not list(node.scratch.rglob("weights"))


def test_output_and_tracebacks_reach_the_trials_folder(request, node, driver, storage):
    def read(result, name):
        if storage.kind != "bucket":
            return Path(result.path, name).read_text()
        bucket = request.getfixturevalue("bucket")
        key = f"exp/{Path(result.path).name}/{name}"
        return bucket.client().get_object(Bucket=bucket.name, Key=key)["Body"].read().decode()

    driver.call(
        search, jobs.misbehave, {"name": tune.grid_search(["raises", "exits"])}, storage.path
    )
    results = by_name(storage.path)
    for result in results.values():
        assert read(result, "output.log").startswith("to stdout\nto stderr\nfrom a child\n")
    for name in ("error.txt", "output.log"):
        assert """raise KeyError("the user's own")""" in read(results["raises"], name)
    assert "process died" in read(results["exits"], "error.txt")


@pytest.mark.parametrize("storage", ["driver-only"], indirect=True)
def test_a_full_disk_at_the_driver_stops_the_run_and_loses_nothing(cluster, node, storage):
    driver = cluster.driver()
    driver.call(jobs.limit_files, 10 * 2**20)
    with pytest.raises(tune.StorageError, match="found the disk full"):
        driver.call(search, jobs.save_big, {}, storage.path)
    driver.close()
    [result] = load(storage.path)
    assert (result.status, state_of(result.checkpoint)) == ("PAUSED", 1)
    assert checkpoint_folders(result) == ["checkpoint_000000"]
