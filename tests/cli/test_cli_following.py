"""`status --watch` and `logs --follow` keep up with a run through `LiveRun`."""

import shutil
import time
from pathlib import Path

import pytest
from cli_support import live_driver, tuner
from journals import RunBuilder

from steadytune.results.live import LiveRun, Phase
from steadytune.storage.run import find_run
from steadytune.storage.stores.folder import Folder

FOLLOWING = [("status", "--watch"), ("logs", "0", "--follow")]


@pytest.fixture
def going(tmp_path):
    """A run with one trial, whose last result lacks the metric."""
    builder = RunBuilder(tmp_path / "exp", metric="score", mode="max")
    trial = builder.start(builder.create())
    for metrics in [{"score": 0.5}] * 500 + [{"other": 1}]:
        builder.report(trial, metrics)
    builder.run.store.put(f"train_{trial}/output.log", b"hello\n")
    return builder, trial


@pytest.mark.parametrize("command", FOLLOWING)
def test_a_look_reads_only_the_end_of_the_journal(going, cli, monkeypatch, command):
    builder, trial = going
    looks = [0]
    read_chunks = Folder.chunks

    def count(*arguments):
        for chunk in read_chunks(*arguments):
            looks[-1] += len(chunk)
            yield chunk

    def go_on(seconds):
        looks.append(0)
        builder.report(trial, {"other": 1})
        if len(looks) == 4:
            builder.close()

    monkeypatch.setattr(Folder, "chunks", count)
    monkeypatch.setattr(time, "sleep", go_on)
    cli(command[0], builder.run.store.locate(), *command[1:])
    assert len(looks) == 4
    assert max(looks[1:]) < 1000 < 50_000 < looks[0]


@pytest.mark.parametrize("command", FOLLOWING)
def test_following_ends_with_an_error_if_the_run_is_deleted(going, cli, monkeypatch, command):
    path = going[0].run.store.locate()
    monkeypatch.setattr(time, "sleep", lambda seconds: shutil.rmtree(path))
    assert "is no longer" in cli(command[0], path, *command[1:], status=2)


@pytest.mark.heavy
def test_a_run_is_followed_through_a_kill_a_resume_and_a_clean(tmp_path, cli):
    def check(phase):
        live.refresh()
        assert (live.state, live.phase, live.restarts) == (run.read(), phase, 0)

    with live_driver(tmp_path) as driver:
        run = find_run(Folder(tmp_path / "exp"))
        live = LiveRun(run)
        driver.kill()
        driver.wait()
    check(Phase.DEAD)
    Path(tmp_path, "gate").touch()
    tuner(tmp_path, str(tmp_path / "gate"), resume=True).fit()
    check(Phase.FINISHED)
    cli("clean", tmp_path / "exp", "--num-to-keep", 1, "--yes")
    check(Phase.FINISHED)
    assert len(live.state.checkpoints) == 3
