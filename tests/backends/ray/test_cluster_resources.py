"""What trials ask of a cluster, and how they share it."""

import json
import sys
from pathlib import Path

import cluster_jobs as jobs
import numpy as np
import odd_jobs as odd
import pytest
from cluster_jobs import assert_whole, load, search
from support import wait_for

import steadytune as tune

pytestmark = pytest.mark.heavy


def test_trials_get_cpus_a_share_of_a_gpu_memory_and_custom_resources(
    node, driver, signals, tmp_path
):
    request = {"CPU": 1.5, "GPU": 0.5, "memory": 2**28, "licence": 1}
    space = {"signals": signals, "name": tune.grid_search(["a", "b"])}
    driver.start(search, jobs.tell_resources, space, tmp_path, resources=request)
    assert signals.reached("a", driver) != signals.reached("b", driver)
    signals.open("a", "b")
    driver.result()
    for result in load(tmp_path):
        assert json.loads(result.metrics["assigned"]) == request
        assert result.metrics["gpus"] == "0"


@pytest.mark.parametrize("first", [{"CPU": 1}, {}], ids=["own-bundle", "empty-bundle"])
def test_a_trials_tasks_run_in_its_bundles_which_are_then_freed(node, driver, tmp_path, first):
    bundles = tune.PlacementGroupFactory([first, {"CPU": 1}])
    driver.call(search, jobs.use_tasks, {}, tmp_path, resources=bundles)
    [result] = load(tmp_path)
    assert (result.metrics["sum"], result.metrics["in_group"]) == (14, True)
    wait_for(lambda: set(driver.call(jobs.placement_groups)) == {"REMOVED"})


def test_trials_wait_as_demand_with_one_message_until_a_node_joins(
    odd_node, driver, other_driver, tmp_path
):
    settings = {"resources": {"CPU": 1, "rare": 1}, "num_samples": 20, "reuse_actors": True}
    driver.start(search, jobs.walk, {"steps": 1}, tmp_path, **settings)
    wait_for(lambda: "Waiting for the cluster" in driver.output(), "the message")
    assert "1 rare" in driver.output()
    assert other_driver.call(jobs.demand, "rare") == 2
    new = odd_node(resources={"rare": 1})
    driver.result()
    assert [result.metrics["node"] for result in load(tmp_path)] == [new.id] * 20
    assert driver.output().count("Waiting for the cluster") == 1
    wait_for(lambda: not driver.call(jobs.actor_states), "every actor's end")


def test_two_experiments_share_a_cluster_and_a_trial_calls_ray_tasks(
    node, driver, other_driver, signals, tmp_path
):
    driver.start(search, jobs.use_tasks, {"signals": signals, "name": "tasks"}, tmp_path / "a")
    signals.reached("tasks", driver)
    settings = {"num_samples": 6, "reuse_actors": True, "resources": {"CPU": 2}}
    other_driver.call(search, jobs.walk, {"steps": 2}, tmp_path / "b", **settings)
    signals.open("tasks")
    driver.result()
    assert load(tmp_path / "a")[0].metrics["sum"] == 14
    assert len(load(tmp_path / "b")) == 6
    for result in load(tmp_path / "b"):
        assert_whole(result, 2)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_with_parameters_data_is_in_the_object_store_once(node, driver, tmp_path):
    array = np.ones(2**21)
    driver.call(search, jobs.use_data, {}, tmp_path, data={"array": array}, num_samples=2)
    first, second = (result.metrics for result in load(tmp_path))
    assert first["sum"] == second["sum"] == 2**21
    assert first["pid"] != second["pid"]
    assert first["mapping"] == second["mapping"]
    assert "plasma" in first["mapping"]


def test_trials_pass_one_that_no_node_can_hold_which_runs_when_one_joins(
    node, odd_node, driver, other_driver, tmp_path
):
    space = {"request": tune.grid_search([{"CPU": 1, "huge": 1}, {"CPU": 1}, {"CPU": 2}])}
    driver.start(search, odd.quick, space, tmp_path, resources=odd.own_request)
    wait_for(lambda: "1 huge" in driver.output(), "the message")
    wait_for(lambda: [r.status for r in load(tmp_path)] == ["PENDING", *["TERMINATED"] * 2])
    assert other_driver.call(jobs.demand, "huge") == 1
    new = odd_node(resources={"huge": 1})
    driver.result()
    assert [result.metrics["node"] for result in load(tmp_path)] == [new.id, node.id, node.id]


def test_a_cleanup_that_hangs_gives_up_its_resources(node, driver, tmp_path):
    changes = {"steadytune.backends.ray.pool.CLEANUP_S": 1}
    space = {"hangs": tune.grid_search([True, False])}
    driver.call(jobs.search_with, changes, odd.NeverCleansUp, space, tmp_path, resources={"CPU": 4})
    assert [result.status for result in load(tmp_path)] == ["ERROR", "TERMINATED"]


def test_an_error_in_a_trials_task_is_named_in_plain_text(node, driver, tmp_path):
    driver.call(search, odd.fail_in_a_task, {}, tmp_path)
    [result] = load(tmp_path)
    assert result.reason.startswith("ValueError in a Ray task: invalid literal")
    assert isinstance(result.error, ValueError)
    assert 'int("x")' in str(result.error)
    assert "\x1b" not in Path(result.path, "error.txt").read_text()


def test_object_references_reach_trials_and_outlast_their_driver(cluster, node, driver, tmp_path):
    first = cluster.driver(with_address=False)
    first.call(jobs.connect, cluster.address)
    first.call(odd.search_with_references, tmp_path)
    first.close()
    assert [result.status for result in load(tmp_path)] == ["ERROR", "ERROR"]
    resume = tune.ResumeConfig(errored=tune.ResumeConfig.ResumeType.RESUME)
    driver.call(odd.search_with_references, tmp_path, resume=resume)
    assert [result.metrics["total"] for result in load(tmp_path)] == [1111, 1112]
    assert not driver.output()


def test_a_local_run_refuses_a_trainable_that_holds_an_object_reference(driver, tmp_path):
    with pytest.raises(TypeError, match=r"`held`.*this run is not on Ray"):
        driver.call(odd.search_with_references, tmp_path, backend=tune.LocalBackend())
