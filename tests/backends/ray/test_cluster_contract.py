"""What holds on every backend."""

import operator
import os
import signal
from pathlib import Path

import cluster_jobs as jobs
import odd_jobs as odd
import pytest
from cluster_jobs import assert_whole, by_name, load
from support import history, wait_for

import steadytune as tune
from steadytune.schedulers import PopulationBasedTraining

pytestmark = pytest.mark.heavy


@pytest.fixture(params=["local", "ray", "slurm"])
def search(request, tmp_path):
    is_alive = jobs.is_alive
    if request.param == "local":
        call = operator.call
        backend = tune.LocalBackend(num_cpus=4)
    elif request.param == "slurm":
        slurm = request.getfixturevalue("slurm")
        call = slurm.call
        is_alive = slurm.has_process
        backend = tune.SlurmBackend(max_jobs=3)
    else:
        request.getfixturevalue("node")
        call = request.getfixturevalue("driver").call
        backend = tune.RayBackend()

    def search(trainable, space, changes=None, **settings):
        call(
            jobs.search_with, changes or {}, trainable, space, tmp_path, backend=backend, **settings
        )
        return load(tmp_path)

    search.is_ray = request.param == "ray"
    search.is_alive = is_alive
    search.shares_pids = request.param != "slurm"
    return search


def test_each_trial_has_a_fresh_process_which_ends(search):
    results = search(jobs.walk, {"steps": 3}, num_samples=2, max_concurrent_trials=1)
    for result in results:
        assert_whole(result, 3)
    pids = {result.metrics["pid"] for result in results}
    assert len(pids) == 2
    wait_for(lambda: not any(map(search.is_alive, pids)), "the workers' end")


def test_reuse_actors_runs_trials_in_one_process_which_cleans_up(search, signals):
    space = {"x": tune.grid_search([1, 2, 3]), "signals": signals}
    settings = {"reuse_actors": True, "max_concurrent_trials": 1, "checkpoint_at_end": True}
    results = search(jobs.Walker, space, stop={"training_iteration": 2}, **settings)
    for result in results:
        assert_whole(result, 2)
        assert Path(result.path, "output.log").read_text() == f"config {result.config['x']}\n" * 2
    [pid] = {result.metrics["pid"] for result in results}
    assert (signals.folder / f"cleaned-{pid}").exists()


def test_paused_and_cloned_trials_continue_from_checkpoints(search):
    scheduler = PopulationBasedTraining(
        time_attr="training_iteration",
        perturbation_interval=2,
        hyperparam_mutations={"x": tune.uniform(0, 1)},
        synch=True,
    )
    settings = {"metric": "loss", "mode": "min", "reuse_actors": True, "num_to_keep": 1}
    space = {"steps": 7, "x": tune.grid_search([0.1, 0.5, 0.9])}
    results = search(jobs.walk, space, scheduler=scheduler, **settings)
    for result in results:
        assert_whole(result, 7)
    assert len(set(history(results[2], "config/x"))) > 1


def test_an_error_a_crash_and_a_stall_are_told_apart(search, tmp_path):
    names = tune.grid_search(["raises", "exits", "hangs"])
    search(jobs.misbehave, {"name": names}, stall_timeout_s=5)
    results = by_name(tmp_path)
    assert {result.status for result in results.values()} == {"ERROR"}
    assert results["raises"].reason.startswith("KeyError")
    assert "process" in results["exits"].reason
    assert "stall_timeout_s" in results["hangs"].reason


def test_what_a_trial_started_ends_with_it(search):
    results = search(jobs.leave_children, {"name": tune.grid_search(["returns", "exits"])})
    pids = [result.metrics[key] for result in results for key in ("child", "in_own_session")]
    try:
        wait_for(lambda: not any(map(search.is_alive, pids)), "the children's end", 20)
    finally:
        for pid in filter(jobs.is_alive, pids if search.shares_pids else ()):
            os.kill(pid, signal.SIGKILL)


def test_a_trainable_that_swallows_its_stop_is_ended_and_told_why(search):
    [result] = search(odd.swallow_stop, {}, stop={"training_iteration": 2})
    assert (result.status, history(result)) == ("TERMINATED", [1, 2])
    assert "keeps catching the SystemExit" in Path(result.path, "output.log").read_text()


def test_a_trainable_has_an_event_loop(search):
    assert search(odd.use_event_loop, {})[0].metrics["answer"] == 42


def test_an_async_trainable_is_stopped_quietly(search):
    [result] = search(odd.report_in_tasks, {}, stop={"training_iteration": 2})
    assert (result.status, history(result)) == ("TERMINATED", [1, 2])
    assert Path(result.path, "output.log").read_text() == ""


def test_a_scheduler_that_starts_nothing_is_called_stuck(search):
    changes = {"steadytune.controller.controller.IDLE_LIMIT_S": 3}  # longer than an actor lingers
    with pytest.raises(tune.TuneError, match="The run is stuck"):
        search(odd.quick, {}, changes, scheduler=odd.NeverChooses())


def test_a_process_waits_for_a_slow_searchers_next_trial(search):
    changes = {"steadytune.backends.ray.pool._LINGER_S": 0.2} if search.is_ray else {}
    settings = {"metric": "loss", "mode": "min", "num_samples": 3, "reuse_actors": True}
    settings |= {"search_alg": odd.SlowSearcher(), "resources": {"CPU": 4}}
    results = search(odd.quick, {}, changes, **settings)
    assert len(results) == 3
    assert len({result.metrics["pid"] for result in results}) == 1
