"""What the dashboard's server answers, and what it refuses."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from browser import dashboard_of
from journals import RunBuilder
from support import wait_for

from steadytune.display.dashboard.guard import Guard
from steadytune.display.dashboard.logs import MAX_BYTES
from steadytune.experiment import records as r
from steadytune.storage.mailbox import Mailbox


def test_it_listens_only_on_loopback(dashboard):
    sockets = psutil.Process(dashboard.process.pid).net_connections()
    assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"]


@pytest.mark.parametrize(("path", "body"), [("/", None), ("/api/runs", b"{}"), ("/other", None)])
@pytest.mark.parametrize("query", ["", "?token=", "?token=wrong", "?token=%C3%A9"])
def test_every_request_needs_the_token(dashboard, path, body, query):
    status, text = dashboard.request(path + query, body)
    assert (status, "token" in text) == (403, True)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),  # an SSH tunnel
        ({"Host": "[::1]:9000"}, 200),
        ({"Host": "other.test"}, 403),
        ({"Host": "localhost.other.test"}, 403),
        ({"Host": "[broken"}, 403),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_other_hosts_and_origins_are_refused(dashboard, headers, status):
    assert dashboard.request(f"/api/runs?token={dashboard.token}", b"{}", headers)[0] == status


def test_a_server_on_every_address_takes_addresses_but_no_foreign_name():
    guard = Guard("0.0.0.0")
    assert guard.objection({"host": "192.0.2.7:8642"}, guard.token) is None
    assert "host name" in guard.objection({"host": "other.test"}, guard.token)


@pytest.mark.parametrize(
    ("question", "fields", "message"),
    [
        ("changes", {"run": "../first/1"}, "has no run"),
        ("changes", {"run": 1}, "Expected `str`"),
        ("detail", {"run": "first/1", "trial": -1}, "no trial -1"),
        ("curves", {"run": "first/1", "trials": [0] * 1001, "metric": "x"}, "1000"),
        ("steer", {"run": "first/1", "verb": "__init__"}, "verb"),
        ("steer", {"run": "first/1", "verb": "pause"}, "Name the trial"),
        ("steer", {"run": "first/1", "verb": "add", "text": "lr"}, "NAME=VALUE"),
        ("steer", {"run": "first/1", "verb": "add", "text": " "}, "NAME=VALUE"),
        ("steer", {"run": "first/1", "verb": "add", "text": "a=[1, 2 b=3"}, "partner"),
        ("steer", {"run": "first/1", "verb": "add", "text": "a='x b=3"}, "partner"),
    ],
)
def test_a_bad_request_gets_a_reason(dashboard, question, fields, message):
    status, text = dashboard.post(question, **fields)
    assert status == 400
    assert message in text


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (" lr=0.01,  layers=3 ", {"lr": 0.01, "layers": 3}),
        ('a=[64, [1, "x ]"]] b={"c": true}', {"a": [64, [1, "x ]"]], "b": {"c": True}}),
        ("a=\"007\" b='007' c=007", {"a": "007", "b": "007", "c": 7}),
        ("a='two words' b=it's c=C:\\data", {"a": "two words", "b": "it's", "c": "C:\\data"}),
    ],
)
def test_a_trial_is_added_with_the_values_as_they_were_typed(dashboard, new_run, text, values):
    writer = new_run()
    writer.close()
    assert dashboard.ask("steer", run=writer.key, verb="add", text=text)["state"] == "waiting"
    mailbox = Mailbox(writer.run)
    assert [mailbox.read(each).values for each in mailbox.ids()] == [values]


def test_an_update_holds_only_what_has_changed(dashboard, new_run):
    writer = new_run()
    for score in range(20):
        writer.trial([score])
    trial = writer.start(writer.create())
    first = dashboard.ask("changes", run=writer.key)
    known = {"run": writer.key, "epoch": first["epoch"], "version": first["version"]}
    assert len(first["rows"]) == 21
    assert dashboard.ask("changes", **known)["rows"] == []
    writer.report(trial, {"score": 99})
    rows = wait_for(lambda: dashboard.ask("changes", **known)["rows"])
    assert [(row["key"], row["metrics"]) for row in rows] == [(20, {"score": 99})]


def test_a_replaced_experiment_is_sent_anew(dashboard, new_run):
    writer = new_run()
    writer.trial([1])
    writer.trial([2])
    first = dashboard.ask("changes", run=writer.key)
    shutil.rmtree(writer.run.store.locate())
    RunBuilder(writer.run.store.locate(), metric="score", mode="min").trial([7])
    known = {"run": writer.key, "epoch": first["epoch"], "version": first["version"]}
    rows = wait_for(lambda: dashboard.ask("changes", **known)["rows"])
    assert [row["metrics"] for row in rows] == [{"score": 7}]


def test_a_log_comes_by_its_end_and_never_from_outside_the_experiment(dashboard, new_run, storage):
    writer = new_run()
    folder = Path(writer.run.store.locate(f"train_{writer.trial([1])}"))
    folder.mkdir()
    outside = storage / "outside.log"
    outside.write_text("not the experiment's")
    (folder / "output.log").symlink_to(outside)
    os.mkfifo(folder / "stdout")
    (folder / "own.log").write_text("x" * MAX_BYTES + "\x1b[31mend\n")
    log = dashboard.ask("log", run=writer.key, trial=0, name="../../outside.log")
    assert (log["names"], log["cut"]) == (["own.log"], True)
    assert log["text"].endswith("xx\\x1b[31mend\n")
    again = dashboard.ask("log", run=writer.key, trial=0, name="own.log", size=log["size"])
    assert again["text"] is None
    writer.write(r.Created("stray", "stray", "..", {}))
    wait_for(lambda: len(dashboard.ask("changes", run=writer.key)["rows"]) == 2)
    assert dashboard.ask("log", run=writer.key, trial=1)["names"] == []


def test_read_only_refuses_to_steer(new_run):
    writer = new_run()
    folder = Path(writer.run.store.locate())
    files = sorted(folder.rglob("*"))
    with dashboard_of(folder, "--read-only") as served:
        site = served.ask("runs")
        assert (site["first"], site["steerable"]) == (writer.key, False)
        assert served.post("steer", run=writer.key, verb="stop")[0] == 403
    assert sorted(folder.rglob("*")) == files


def test_a_bad_path_or_a_taken_port_is_refused_in_one_line(dashboard, storage, tmp_path):
    port = dashboard.origin.rpartition(":")[2]
    for arguments, message in (([tmp_path], "holds no"), ([storage, "--port", port], "--port")):
        command = [sys.executable, "-m", "steadytune", "dashboard", *arguments]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert (ended.returncode, ended.stderr.count("\n")) == (2, 1)
        assert message in ended.stderr


@pytest.mark.heavy
def test_ctrl_c_during_a_slow_request_prints_no_error(tmp_path):
    RunBuilder(tmp_path).close()
    with socket.socket() as slow, dashboard_of(tmp_path) as served:
        host = served.origin.removeprefix("http://")
        slow.connect(("127.0.0.1", int(host.rpartition(":")[2])))
        head = f"POST /api/runs?token={served.token} HTTP/1.1\r\nHost: {host}\r\n"
        slow.sendall(f"{head}Content-Length: 9\r\nExpect: 100-continue\r\n\r\n".encode())
        assert b"100 Continue" in slow.recv(100)  # so the server now waits for the body
