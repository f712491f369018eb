"""A node's courier, without a cluster."""

import threading

import pytest
from support import wait_for

pytestmark = pytest.mark.heavy


def test_a_driver_clears_its_own_files_and_earlier_ones_but_not_a_later_drivers(tmp_path):
    from steadytune.backends.ray_courier import Courier

    for name in ("00000000-ff", "00000001-aa", "00000002-00"):
        (tmp_path / "run" / name).mkdir(parents=True)
    Courier(str(tmp_path / "run/00000001-aa"), None, 1).clear()
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["00000002-00"]
    Courier(str(tmp_path / "run/00000002-00"), None, 1).clear()
    assert not (tmp_path / "run").exists()


def test_a_courier_is_not_idle_during_a_long_call(monkeypatch):
    from steadytune.backends import ray_nodes

    calls, killed, done = [], [], threading.Event()
    node = ray_nodes.Node("node", False, "root", ())
    node.courier = "courier"
    monkeypatch.setattr(node, "send", lambda *call: calls.append(call))
    monkeypatch.setattr(ray_nodes.ray, "get", lambda _: done.wait(60))
    monkeypatch.setattr(ray_nodes.ray, "kill", killed.append)
    caller = threading.Thread(target=node.call, args=["download"])
    caller.start()
    wait_for(lambda: calls, "the call")
    node.dismiss(if_idle_s=0)
    assert not killed
    done.set()
    caller.join()
    node.dismiss(if_idle_s=0)
    assert killed == ["courier"]
