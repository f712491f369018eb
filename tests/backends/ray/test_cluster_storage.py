"""How files get from nodes to the experiment's folder or bucket, and back."""

import functools
import json
from pathlib import Path

import cluster_jobs as jobs
import odd_jobs as odd
import pytest
from cluster_jobs import by_name, load, search
from support import checkpoint_folders, expected_digest, history, state_of, wait_for

import steadytune as tune
from steadytune.experiment.records import Cause
from steadytune.schedulers import ASHAScheduler
from steadytune.storage.run import find_run
from steadytune.storage.stores.locations import open_store

pytestmark = pytest.mark.heavy


def is_upload(request):
    return request.method == "PUT" and "/checkpoint_" in request.path


def is_delete(request):
    return request.method == "DELETE" or "delete" in request.query


def read(request, storage, result, name):
    if storage.kind != "bucket":
        return Path(result.path, name).read_text()
    bucket = request.getfixturevalue("bucket")
    key = f"exp/{Path(result.path).name}/{name}"
    return bucket.client().get_object(Bucket=bucket.name, Key=key)["Body"].read().decode()


def test_checkpoints_go_from_the_nodes_to_the_bucket_and_not_by_the_driver(
    node, driver, bucket, proxy
):
    variables = {"AWS_ENDPOINT_URL": proxy.endpoint}  # of the driver alone
    driver.call(search, jobs.walk, {"steps": 2}, bucket.uri, variables=variables)
    jobs.assert_whole(load(bucket.uri)[0], 2)
    assert proxy.count(lambda request: request.method == "PUT")
    assert not proxy.count(is_upload)


def test_asha_stops_trials_in_mid_upload_and_deletes_hold_up_no_upload(
    node, driver, bucket, proxy, signals
):
    def state():
        return find_run(open_store(bucket.uri, None, None, name="exp")).read()

    def has_pruned():
        return any(trial.next_cause is Cause.PRUNED for trial in state().trials.values())

    def has_stored_all():
        now = state()
        return len(now.trials) == 8 and not now.unfinished and not now.staged

    # Only two trials start while uploads stall. ASHA stops the worse if it comes second to a rung.
    configs = [{"steps": 12, "step_s": 0.02, "x": x, "signals": signals} for x in range(8)]
    configs[0] |= {"name": "better", "holds": [3]}
    configs[1] |= {"name": "worse", "holds": [2]}
    space = tune.grid_search(configs)
    settings = {"metric": "loss", "mode": "min", "num_to_keep": 1, "reuse_actors": True}
    settings |= {"checkpoint_score_attribute": "loss", "max_concurrent_trials": 2}
    settings |= {"scheduler": ASHAScheduler(max_t=12, grace_period=3, reduction_factor=2)}
    left_by_killed_drivers = set(node.scratch.rglob("state.json"))
    options = bucket.through(proxy).storage_options
    proxy.stalls = is_upload
    driver.start(search, jobs.walk, space, bucket.uri, storage_options=options, **settings)
    wait_for(lambda: proxy.count(is_upload), "the first upload")
    signals.reached("better-3", driver)
    signals.open("better-3", "worse-2")
    wait_for(has_pruned, "a stop while no upload has ended")
    proxy.stalls = is_delete
    wait_for(has_stored_all, "the uploads, while no delete has ended")
    wait_for(lambda: proxy.count(is_delete), "a delete")
    assert not driver.has_returned()
    proxy.heal()
    driver.result()

    results = load(bucket.uri)
    assert any("ASHA" in result.reason and len(history(result)) < 12 for result in results)
    for result in results:
        last = len(history(result))
        assert state_of(result.checkpoint) == [last, expected_digest(last)]
        assert state_of(result.get_best_checkpoint("loss", "min")) == [2, expected_digest(2)]
    assert sum(key.endswith("state.json") for key in bucket.keys()) == 16  # noqa: SIM118
    assert not driver.output()
    assert set(node.scratch.rglob("state.json")) == left_by_killed_drivers


@pytest.mark.parametrize("storage", ["driver-only"], indirect=True)
def test_checkpoints_travel_to_the_driver_and_back(node, driver, storage, tmp_path):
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
    text = functools.partial(read, request, storage)
    driver.call(
        search, jobs.misbehave, {"name": tune.grid_search(["raises", "exits"])}, storage.path
    )
    results = by_name(storage.path)
    for result in results.values():
        assert text(result, "output.log").startswith("to stdout\nto stderr\nfrom a child\n")
    for name in ("error.txt", "output.log"):
        assert """raise KeyError("the user's own")""" in text(results["raises"], name)
    assert "process died" in text(results["exits"], "error.txt")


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


def test_a_retry_goes_on_with_the_working_files_of_the_attempt_before(
    request, node, driver, storage
):
    settings = {"max_failures": 1, "sync_config": tune.SyncConfig(sync_artifacts=True)}
    driver.call(search, odd.append_and_fail_once, {}, storage.path, **settings)
    assert read(request, storage, load(storage.path)[0], "files/log.csv") == "1\n2\n3\n4\n"


@pytest.mark.parametrize("storage", ["bucket", "driver-only"], indirect=True)
def test_synced_artifacts_leave_the_node_with_each_checkpoint(
    request, node, driver, storage, signals, tmp_path
):
    changes = {"steadytune.backends.ray.workers._LOGS_S": 600}
    settings = {"max_failures": 1, "sync_config": tune.SyncConfig(sync_artifacts=True)}
    space = {"signals": signals}
    driver.start(
        jobs.search_with, changes, odd.append_and_fail_once, space, storage.path, **settings
    )
    signals.reached("step-1", driver)
    if storage.kind == "bucket":
        bucket = request.getfixturevalue("bucket")
        wait_for(lambda: any(key.endswith("log.csv") for key in bucket), "the upload")
    assert read(request, storage, load(storage.path)[0], "files/log.csv") == "1\n"
    signals.open(*(f"step-{step}" for step in range(1, 5)))
    driver.result()


@pytest.mark.parametrize("storage", ["driver-only"], indirect=True)
def test_a_relayed_checkpoint_keeps_its_programs_executable(node, driver, storage):
    driver.call(search, odd.save_a_program, {}, storage.path, max_failures=1)
    assert load(storage.path)[0].metrics["said"] == "hello"


@pytest.mark.parametrize("storage", ["driver-only"], indirect=True)
def test_a_node_that_sees_another_filesystem_stops_the_run_before_any_trial(node, driver, storage):
    with pytest.raises(tune.StorageError, match=r"cannot use .* finds other files"):
        driver.call(odd.search_in_filesystem, storage.path, odd.dawdle)
    assert not any(map(history, load(f"{storage.path}/fs")))


def test_a_node_that_the_bucket_refuses_stops_the_run_in_order(
    node, odd_node, driver, bucket, proxy, signals
):
    proxy.answer = lambda request: 403
    space = {"signals": signals, "steps": 600, "step_s": 0.1, "holds": [1]}
    driver.start(search, jobs.walk, space, bucket.uri, num_samples=2, resources={"CPU": 4})
    signals.reached("trial-1", driver)
    signals.open("trial-1")
    new = odd_node(variables={"AWS_ENDPOINT_URL": proxy.endpoint})
    with pytest.raises(tune.StorageError, match=f"Node {new.id[:8]} cannot use {bucket.uri}"):
        driver.result()
    [paused] = load(bucket.uri)
    assert paused.status == "PAUSED"
    assert state_of(paused.checkpoint)[0] == len(history(paused))


def test_a_node_that_cannot_reach_the_bucket_gets_no_trial_until_it_can(
    odd_node, driver, bucket, proxy
):
    proxy.refusing = True
    odd_node(resources={"far": 1}, variables={"AWS_ENDPOINT_URL": proxy.endpoint})
    driver.start(search, jobs.walk, {"steps": 2}, bucket.uri, resources={"far": 1})
    wait_for(lambda: "Until then it gets no trial" in driver.output(), "the warning")
    assert not any(map(history, load(bucket.uri)))
    proxy.heal()
    driver.result()
    jobs.assert_whole(load(bucket.uri)[0], 2)
    assert driver.output().count("cannot use") == 1


def test_an_experiment_in_a_jobs_temporary_folder_is_warned_of(node, driver, tmp_path):
    path = tmp_path / "runtime_resources/working_dir_files/_ray_pkg_0/results"
    driver.call(search, odd.quick, {}, path)
    assert "which Ray deletes" in driver.output()


def test_a_worker_that_is_slow_to_listen_gets_each_answer_once(node, driver, storage):
    driver.call(search, odd.dawdle, {}, storage.path, stall_timeout_s=30)
    [result] = load(storage.path)
    assert (result.status, history(result, "step")) == ("TERMINATED", [0, 1, 2, 3, 4])
    assert state_of(result.checkpoint) == 4
