"""What a new driver finds of the files that the last one left on the nodes and in the bucket."""

import signal
from types import SimpleNamespace

import cluster_jobs as jobs
import odd_jobs as odd
import pytest
from cluster_jobs import load, search
from storage.buckets.inspection import read
from support import history, wait_for

import steadytune as tune

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_checkpoint_that_an_outage_left_on_a_node_is_uploaded_by_the_next_driver(
    cluster, node, driver, bucket, proxy, signals, number
):
    space = {"signals": signals, "steps": 6, "holds": [1, 4]}
    settings = {"resume": True, "storage_options": bucket.through(proxy).storage_options}
    left_by_others = set(node.scratch.rglob("state.json"))
    doomed = cluster.driver()
    doomed.start(search, jobs.walk, space, bucket.uri, **settings)
    signals.reached("trial-1", doomed)
    proxy.refusing = True
    signals.open("trial-1")
    worker = signals.reached("trial-4", doomed)
    doomed.popen.send_signal(number)
    assert doomed.popen.wait(60) in (128 + number, -number), doomed.output()
    doomed.close()
    wait_for(lambda: not jobs.is_alive(worker), "the worker's end")
    proxy.heal()
    signals.open("trial-4")
    driver.call(search, jobs.walk, space, bucket.uri, **settings)
    [result] = load(bucket.uri)
    jobs.assert_whole(result, 6)
    assert history(result, "sender")[:4] == [worker] * 4
    assert set(node.scratch.rglob("state.json")) <= left_by_others


def test_a_trial_on_a_node_gets_its_artifacts_back_from_the_bucket(node, driver, bucket):
    settings = {"resume": True, "sync_config": tune.SyncConfig(sync_artifacts=True)}
    for steps in (1, 2):
        stop = {"training_iteration": steps}
        driver.call(search, odd.append_and_fail_once, {}, bucket.uri, stop=stop, **settings)
    assert read(bucket, f"{load(bucket.uri)[0].path}/files/log.csv") == b"1\n2\n"


@pytest.fixture
def relay(tmp_path):
    """A relay between `run/trial` and `node/trial`, with its file actor in this process."""
    from steadytune.backends.ray.file_actor import FileActor
    from steadytune.backends.ray.relay import Relay

    file_actor = FileActor(str(tmp_path / "node"), None, 1)
    node = SimpleNamespace(root="", call=lambda name, *given: getattr(file_actor, name)(*given))
    (tmp_path / "run/trial/files").mkdir(parents=True)
    return Relay(node, str(tmp_path / "run/trial"), ["output.log"])


def test_all_of_a_trials_own_files_follow_it_to_a_node(relay, tmp_path):
    sizes = {"files/large": 70 * 2**20, "beside": 1, "output.log": 1, "result.json": 1}
    for name, size in sizes.items():
        with open(tmp_path / "run/trial" / name, "wb") as file:
            file.truncate(size)
    relay.push_working_files()
    there = [path for path in (tmp_path / "node").rglob("*") if path.is_file()]
    assert {path.name: path.stat().st_size for path in there} == {"large": 70 * 2**20, "beside": 1}


def test_a_node_lost_in_mid_file_leaves_the_last_whole_copy(relay, tmp_path, monkeypatch):
    from steadytune.backends.ray import relay as ray_relay
    from steadytune.backends.ray.nodes import NodeLostError

    def lose_node_after_a_chunk(name, *given):
        if name == "read" and given[0][0][1]:
            raise NodeLostError
        return call(name, *given)

    (tmp_path / "run/trial/files/log").write_text("earlier")
    relay.push_working_files()
    (tmp_path / "node/trial/files/log").write_text("earlier and later")
    call = relay._node.call
    relay._node.call = lose_node_after_a_chunk
    monkeypatch.setattr(ray_relay, "CHUNK_BYTES", 4)
    with pytest.raises(NodeLostError):
        relay.pull_files(with_artifacts=True)
    assert (tmp_path / "run/trial/files/log").read_text() == "earlier"
