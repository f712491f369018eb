"""A trial that reports very often gets a socket to the driver, on which nothing depends."""

import os
import signal
import threading
import time
from unittest import mock

import pytest
from cluster_jobs import load, search
from support import history

import steadytune as tune

pytestmark = pytest.mark.heavy


def chatter(config):
    """Reports until its calls come on a line, as the driver tells it, and then does `config`."""
    while not os.path.exists(config["mark"]):
        tune.report({"phase": "before"})
    for _ in range(20):
        tune.report({"phase": "on the line"})
    if config["then"] == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if config["then"] == "silence":
        while os.path.exists(config["mark"]):
            time.sleep(0.01)
    tune.report({"phase": "after"})


def search_and_mark_the_line(path, then):
    """In the driver: a file exists while the line is open, or once it could not be opened."""
    from steadytune.backends import handshake
    from steadytune.backends.ray.direct_line import DirectLine

    mark = path / "line"
    on_open = DirectLine._on_open
    on_closed = DirectLine._on_closed

    def mark_and_open(line, channel):
        mark.touch()
        on_open(line, channel)

    def unmark_and_close(line, channel):
        mark.unlink(missing_ok=True)
        on_closed(line, channel)

    def refuse(*arguments):
        mark.touch()
        raise ConnectionRefusedError

    with (
        mock.patch.multiple(DirectLine, _on_open=mark_and_open, _on_closed=unmark_and_close),
        mock.patch.object(handshake, "connect", refuse if then == "wall" else handshake.connect),
    ):
        search(chatter, {"mark": str(mark), "then": then}, path)
    lines = [thread for thread in threading.enumerate() if thread.name == "steadytune-line"]
    for thread in lines:
        thread.join(30)
    assert not any(thread.is_alive() for thread in lines)


@pytest.mark.parametrize("then", ["end", "silence", "wall"])
def test_each_report_counts_once_if_the_line_holds_closes_or_is_barred(
    node, driver, tmp_path, then
):
    driver.call(search_and_mark_the_line, tmp_path, then)
    [result] = load(tmp_path)
    assert result.status == "TERMINATED", result.error
    phases = history(result, "phase")
    assert phases[-22:] == ["before", *["on the line"] * 20, "after"]
    assert history(result) == list(range(1, len(phases) + 1))


def test_a_crash_on_the_line_is_the_trials_failure_and_loses_no_report(node, driver, tmp_path):
    driver.call(search_and_mark_the_line, tmp_path, "crash")
    [result] = load(tmp_path)
    assert result.status == "ERROR" and "process" in str(result.error)
    assert history(result, "phase").count("on the line") == 20
