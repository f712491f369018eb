"""The actors, and the driver's calls to them, without a cluster."""

import pickle
import queue
import threading
from types import SimpleNamespace
from unittest import mock

import pytest
from support import wait_for

from steadytune.errors import DamagedError
from steadytune.storage.manifest import survey
from steadytune.worker.messages import Reserve, Saved

pytestmark = pytest.mark.heavy


def test_a_driver_clears_its_own_files_and_earlier_ones_but_not_a_later_drivers(tmp_path):
    from steadytune.backends.ray.file_actor import FileActor

    for name in ("00000000-ff", "00000001-aa", "00000002-00"):
        (tmp_path / "run" / name).mkdir(parents=True)
    FileActor(str(tmp_path / "run/00000001-aa"), None, 1).clear()
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["00000002-00"]
    FileActor(str(tmp_path / "run/00000002-00"), None, 1).clear()
    assert not (tmp_path / "run").exists()


def test_a_file_actor_is_not_idle_during_a_long_call(monkeypatch):
    from steadytune.backends.ray import nodes

    calls = []
    killed = []
    done = threading.Event()
    node = nodes.Node("node", is_shared=False, root="root", settings=())
    node.file_actor = "file_actor"
    monkeypatch.setattr(node, "send", lambda *call: calls.append(call))
    monkeypatch.setattr(nodes.ray, "get", lambda _: done.wait(60))
    monkeypatch.setattr(nodes.ray, "kill", killed.append)
    caller = threading.Thread(target=node.call, args=["download"])
    caller.start()
    wait_for(lambda: calls, "the call")
    node.dismiss(if_idle_s=0)
    assert not killed
    done.set()
    caller.join()
    node.dismiss(if_idle_s=0)
    assert killed == ["file_actor"]


def test_a_call_that_is_repeated_gets_the_same_reply_and_delivers_nothing_twice():
    from steadytune.backends.ray.trial_actor import TrialActor

    actor = TrialActor.__new__(TrialActor)
    actor._inbox = queue.SimpleQueue()
    actor._outbox = queue.SimpleQueue()
    actor._last_call = 0
    actor._exchanging = threading.Lock()
    first = Reserve("a", 0)
    second = Reserve("b", 0)
    actor.send(first)
    actor.send(second)
    replies = [
        pickle.loads(actor.exchange(pickle.dumps(call))) for call in [(1, 7), (1, 7), (2, 8)]
    ]
    assert replies == [([first], "asks"), ([first], "asks"), ([second], "asks")]
    assert [actor.receive(), actor.receive()] == [7, 8]


def test_only_a_dead_file_actor_means_a_lost_node_and_a_closed_node_starts_none(monkeypatch):
    from ray.exceptions import ActorDiedError, ObjectStoreFullError

    from steadytune.backends.ray import nodes

    node = nodes.Node("node", is_shared=False, root="root", settings=())
    node.file_actor = mock.Mock()
    monkeypatch.setattr(nodes, "RETRY_S", 0)
    outcomes = [ObjectStoreFullError("full"), "read", ActorDiedError()]
    monkeypatch.setattr(nodes, "ray", mock.Mock(get=mock.Mock(side_effect=outcomes)))
    assert (node.call("read"), node.is_lost) == ("read", False)
    with pytest.raises(nodes.NodeLostError):
        node.call("read")
    assert node.is_lost
    node.close()
    with pytest.raises(nodes.NodeLostError):
        node.send("read")


def test_a_checkpoint_that_arrives_changed_is_refused(tmp_path):
    from steadytune.backends.ray.file_actor import FileActor
    from steadytune.backends.ray.relay import Relay

    weights = tmp_path / "node/trial/checkpoint_000000/weights"
    weights.parent.mkdir(parents=True)
    weights.write_text("right")
    saved = Saved(weights.parent.name, survey(weights.parent))
    file_actor = FileActor(str(tmp_path / "node"), None, 1)
    node = SimpleNamespace(root="", call=lambda name, *given: getattr(file_actor, name)(*given))
    weights.write_text("wrong")
    with pytest.raises(DamagedError, match="'weights' has changed"):
        Relay(node, str(tmp_path / "run/trial"), []).pull_checkpoint(saved)
