"""Signals and last words of actors."""

import os
import signal

import cluster_jobs as jobs
import pytest
from cluster_jobs import assert_whole, load, search

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP"])
def test_an_actor_that_a_signal_ends_uses_no_retry(node, driver, signals, tmp_path, name):
    space = {"signals": signals, "steps": 3, "holds": [2], "holds_on_resume": True}
    driver.start(search, jobs.walk, space, tmp_path)
    first = signals.reached("trial-2", driver)
    os.kill(first, signal.Signals[name])
    assert signals.reached("trial-resumed", driver) != first
    signals.open("trial-resumed")
    driver.result()
    assert_whole(load(tmp_path)[0], 3)


def test_a_node_that_sigterm_stops_costs_no_retry(node, odd_node, driver, signals, tmp_path):
    import psutil

    odd_node(resources={"spot": 1})
    space = {"signals": signals, "steps": 3, "holds": [2]}
    driver.start(search, jobs.walk, space, tmp_path, resources={"cpu": 1, "spot": 1})
    actor = psutil.Process(signals.reached("trial-2", driver))
    next(parent for parent in actor.parents() if parent.name() == "raylet").terminate()
    odd_node(resources={"spot": 1})
    driver.result()
    assert_whole(load(tmp_path)[0], 3)


def exit_after_a_complaint(config):
    print("no such data set", flush=True)
    os._exit(3)


def test_a_crash_comes_with_its_last_output(node, driver, storage):
    driver.call(search, exit_after_a_complaint, {}, storage.path)
    assert load(storage.path)[0].error.summary.endswith("Its last output: no such data set")
