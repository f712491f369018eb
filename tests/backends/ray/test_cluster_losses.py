"""Nodes, workers, drivers and whole clusters that go away."""

import contextlib
import os
import shutil
import signal
from pathlib import Path

import cluster_jobs as jobs
import clusters
import pytest
from cluster_jobs import assert_whole, by_name, load, search
from support import expected_digest, history, state_of, wait_for

import steadytune as tune
from steadytune.storage.run import find_run
from steadytune.storage.stores.locations import open_store

pytestmark = pytest.mark.heavy


def only(*kinds):
    """Run a test with these kinds of storage, instead of all three."""
    return pytest.mark.parametrize("storage", kinds, indirect=True)


def stored_steps(path):
    """The names of the checkpoints that the journal has as stored."""
    state = find_run(open_store(path, None, None, name="exp")).read()
    return {key for key, checkpoint in state.checkpoints.items() if checkpoint.stored}


def test_a_node_dies_under_its_trials(
    request, cluster, node, add_node, driver, other_driver, storage, signals
):
    path = storage.path
    settings = {}
    if storage.kind == "bucket":  # so that c's checkpoint is on the node alone
        proxy = request.getfixturevalue("proxy")
        proxy.answer = lambda asked: 503 if "trial-c/checkpoint" in asked.path else None
        settings["storage_options"] = (
            request.getfixturevalue("bucket").through(proxy).storage_options
        )
    space = {"signals": signals, "steps": 4, "holds": [3], "first_node": node.id}
    space["unsaved"] = {"a": [1, 2, 3], "b": [1, 3], "c": [1, 3]}
    names = {"name": tune.grid_search(["a", "b", "c"])}
    settings |= {"max_failures": 2, "trial_dirname_creator": jobs.folder_name}
    driver.start(search, jobs.walk, space | names, path, **settings)
    other_driver.start(jobs.run, jobs.walk, space | {"name": "d"}, path)
    for name in "abc":
        signals.reached(f"{name}-3", driver)
    signals.reached("d-3", other_driver)
    wait_for(lambda: "trial-b/checkpoint_000000" in stored_steps(path))

    cluster.kill(node)
    if storage.kind == "bucket":
        proxy.heal()
    else:
        shutil.rmtree(f"{path}/exp/trial-c/checkpoint_000000")
    new = add_node()

    with pytest.raises(tune.TuneError, match="Trials did not complete"):
        other_driver.result()
    [d] = load(path, "run")
    assert (d.status, history(d)) == ("ERROR", [1, 2, 3])
    assert f"Its node, {node.id[:8]}, was lost" in d.reason

    for name in "abc":
        signals.reached(f"{name}-moved", driver)
    moved = by_name(path)
    assert [history(moved[name]) for name in "abc"] == [[], [1, 2], []]
    assert moved["b"].metrics["digest"] == expected_digest(2)

    signals.open(*(f"{name}-{point}" for name in "abc" for point in ("moved", 3)))
    driver.result()
    for name, result in by_name(path).items():
        assert_whole(result, 4)
        kept = 2 if name == "b" else 0
        assert history(result, "node") == [node.id] * kept + [new.id] * (4 - kept)


@only("bucket")
def test_a_node_lost_while_it_fetches_a_checkpoint_uses_no_retry(
    cluster, node, add_node, driver, storage, bucket, proxy, signals
):
    def is_fetch(request):
        return request.method == "GET" and request.path.endswith("state.json")

    space = {"signals": signals, "steps": 4, "holds": [2]}
    options = bucket.through(proxy).storage_options
    driver.start(search, jobs.walk, space, storage.path, max_failures=1, storage_options=options)
    worker = signals.reached("trial-2", driver)
    wait_for(lambda: len(stored_steps(storage.path)) == 2)
    proxy.stalls = is_fetch
    os.kill(worker, signal.SIGKILL)  # which uses the only retry
    wait_for(lambda: proxy.count(is_fetch), "the download")
    cluster.kill(node)
    proxy.heal()
    new = add_node()
    driver.result()
    [result] = load(storage.path)
    assert_whole(result, 4)
    assert history(result, "node") == [node.id, node.id, new.id, new.id]


@only("shared")
def test_a_frozen_worker_that_wakes_adds_nothing(cluster, node, storage, signals):
    """No kill reaches it, as on a node that is cut off.

    It reports step 3 before the new worker does, or its report would be dropped as a mere repeat.
    """
    driver = cluster.driver()
    space = {"signals": signals, "steps": 4, "holds": [2], "unsaved": {"trial": [3]}}
    space["holds_on_resume"] = True
    changes = {"ray.kill": jobs.nothing}
    settings = {"max_failures": 1, "stall_timeout_s": 8}
    driver.start(jobs.search_with, changes, jobs.walk, space, storage.path, **settings)
    frozen = signals.reached("trial-2", driver)
    os.kill(frozen, signal.SIGSTOP)
    try:
        signals.open("trial-2")
        assert signals.reached("trial-resumed", driver) != frozen
        assert jobs.is_alive(frozen)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(frozen, signal.SIGCONT)
    wait_for(lambda: not jobs.is_alive(frozen), "the old worker's end")
    signals.open("trial-resumed")
    driver.result()
    driver.close()
    [result] = load(storage.path)
    assert_whole(result, 4)
    assert [pid == frozen for pid in history(result, "pid")] == [True, True, False, False]
    assert history(result, "sender") == history(result, "pid")
    assert len(list(Path(result.path).glob("checkpoint_*"))) == 3


@only("bucket")
def test_a_drained_nodes_trials_move_and_use_no_retry(
    cluster, node, add_node, driver, other_driver, storage, signals, tmp_path
):
    """One trial moves at a checkpoint. The other is in mid-step until the node goes."""
    space = {"signals": signals, "first_node": node.id}
    driver.start(search, jobs.walk_until_moved, space, storage.path)
    slow = space | {"name": "slow", "steps": 3, "holds": [2]}
    other_driver.start(search, jobs.walk, slow, tmp_path)
    signals.reached("running", driver)
    signals.reached("slow-2", other_driver)
    cluster.drain(node)
    signals.open("running", "slow-moved")
    new = add_node()

    driver.result()
    [result] = load(storage.path)
    assert_whole(result, len(history(result)))
    assert history(result, "node")[-2:] == [node.id, new.id]

    cluster.kill(node)
    other_driver.result()
    [result] = load(tmp_path)
    assert_whole(result, 3)
    assert history(result, "node") == [node.id, node.id, new.id]
    journal = "".join(p.read_text() for p in tmp_path.rglob("*.jsonl"))
    assert f"moves, with no retry used: Its node, {node.id[:8]}, was preempted." in journal


@only("bucket")
def test_a_lost_clusters_experiment_resumes_on_a_new_one(s3_server, node, driver, storage, signals):
    space = {"signals": signals, "steps": 4, "holds": [2]}
    with clusters.Cluster(s3_server.endpoint, [Path(__file__).parent]) as doomed:
        first = doomed.driver()
        first.start(search, jobs.walk, space, storage.path, resume=True)
        old = doomed.add_node()
        signals.reached("trial-2", first)
        wait_for(lambda: len(stored_steps(storage.path)) == 2)
    driver.call(search, jobs.walk, space, storage.path, resume=True)
    [result] = load(storage.path)
    assert_whole(result, 4)
    assert history(result, "node") == [old.id, old.id, node.id, node.id]


@only("driver-only")
def test_a_run_goes_from_a_laptop_to_a_cluster_and_back_and_a_killed_drivers_actors_end(
    cluster, node, driver, storage, signals
):
    space = {"signals": signals, "steps": 3, "holds": [1, 2]}
    for step, is_on_cluster in ((1, False), (2, True)):
        doomed = cluster.driver(with_address=is_on_cluster)
        doomed.start(search, jobs.walk, space, storage.path, resume=True)
        worker = signals.reached(f"trial-{step}", doomed)
        assert bool(driver.call(jobs.actor_states)) == is_on_cluster
        doomed.popen.kill()
        wait_for(lambda pid=worker: not jobs.is_alive(pid), "the worker's end")
    wait_for(lambda: not driver.call(jobs.actor_states), "every actor's end")
    laptop = cluster.driver(with_address=False)
    laptop.call(search, jobs.walk, space, storage.path, resume=True)
    [result] = load(storage.path)
    assert_whole(result, 3)
    assert history(result, "node") == ["local", node.id, "local"]
    assert "ray" not in laptop.call(jobs.modules)


def test_a_kill_by_rays_memory_monitor_is_named_in_the_reason(odd_node, driver, tmp_path):
    used, total = driver.call(jobs.memory_use)
    if total - used < 8 * 2**30:
        pytest.skip("needs 8 GiB of free memory")
    variables = {"RAY_memory_usage_threshold": str((used + 2 * 2**30) / total)}
    odd_node(resources={"tight": 1}, variables=variables)
    driver.call(search, jobs.hoard, {"bytes": 5 * 2**30}, tmp_path, resources={"tight": 1})
    [result] = load(tmp_path)
    assert result.status == "ERROR"
    assert "its node ran out of memory" in result.reason


@only("bucket", "driver-only")
def test_a_file_actors_death_on_a_living_node_costs_nothing(
    node, driver, other_driver, storage, signals
):
    space = {"signals": signals, "steps": 6, "holds": [1, 2, 3, 4, 5]}
    driver.start(search, jobs.walk, space, storage.path)
    killed = set()
    for step in space["holds"]:
        signals.reached(f"trial-{step}", driver)
        [pid] = wait_for(
            lambda: set(other_driver.call(jobs.file_actor_pids)) - killed, "a file actor"
        )
        os.kill(pid, signal.SIGKILL)
        killed.add(pid)
        signals.open(f"trial-{step}")
    driver.result()
    [result] = load(storage.path)
    assert_whole(result, 6)
    assert len(set(history(result, "pid"))) == 1
    assert len(stored_steps(storage.path)) == 6


@only("bucket")
def test_sigterm_pauses_the_trials_on_the_nodes_and_they_resume(
    cluster, node, driver, storage, signals
):
    space = {"signals": signals, "steps": 30, "step_s": 0.1, "holds": [1]}
    stopped = cluster.driver()
    stopped.start(search, jobs.walk, space, storage.path, resume=True)
    signals.reached("trial-1", stopped)
    stopped.popen.terminate()
    signals.open("trial-1")
    assert stopped.popen.wait(60) == 143, stopped.output()
    [paused] = load(storage.path)
    assert (paused.status, paused.reason) == ("PAUSED", "interrupted: SIGTERM")
    assert state_of(paused.checkpoint)[0] == len(history(paused))
    driver.call(search, jobs.walk, space, storage.path, resume=True)
    assert_whole(load(storage.path)[0], 30)
