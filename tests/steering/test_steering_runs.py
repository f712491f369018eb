"""A script runs in a process of its own, and the test steers it."""

import json
import os
import time
from pathlib import Path

import pytest
from support import expected_digest, history, start_script, wait_for

import steadytune as tune
from steadytune.cli import main

SCRIPT = """
    import os, sys, time
    import steadytune as tune
    from support import chain, report_with, state_of

    HERE = os.getcwd()

    def train(config):
        step, digest = state_of(tune.get_checkpoint(), [0, ""])
        while not os.path.exists(f"{HERE}/end") or step < 2:
            if os.path.exists(f"{HERE}/fail"):
                raise ValueError("as told")
            step += 1
            digest = chain(digest, step)
            report_with([step, digest], {"digest": digest})
            time.sleep(0.1)

    tune.Tuner(
        train,
        param_space={"x": tune.uniform(0, 1)},
        tune_config=tune.TuneConfig(num_samples=2, max_concurrent_trials=1),
        run_config=tune.RunConfig(name="run", storage_path=sys.argv[1], resume=True),
        backend=tune.LocalBackend(num_cpus=3),
    ).fit()
"""


class Search:
    def __init__(self, folder, storage):
        self.folder = folder
        self.path = f"{storage}/run"
        self._storage = storage
        self.process = None

    def start(self):
        self.process = start_script(self.folder, SCRIPT, self._storage)

    def statuses(self):
        try:
            return [each.status for each in tune.load(self.path) if each.metrics]
        except tune.StorageError:
            return []

    def wait_for(self, *statuses):
        wait_for(lambda: time.sleep(0.05) or self.statuses() == list(statuses), statuses)

    def output(self, status=0):
        output, _ = self.process.communicate(timeout=60)
        assert self.process.returncode == status, output
        return output

    def kill(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def storage(tmp_path):
    return tmp_path


@pytest.fixture
def search(tmp_path, storage):
    search = Search(tmp_path, storage)
    search.start()
    try:
        search.wait_for("RUNNING")
        yield search
    finally:
        if search.process.returncode is None:
            search.kill()


@pytest.fixture
def command(capsys):
    def command(*words, status=0):
        with pytest.raises(SystemExit) as ending:
            main(list(words))
        printed = capsys.readouterr()
        assert (ending.value.code or 0) == status, printed
        return printed.out + printed.err

    return command


@pytest.mark.heavy
def test_a_paused_trial_outlasts_the_run_and_goes_on_with_nothing_lost(search, command):
    assert "next checkpoint" in command("pause", search.path, "0")
    search.wait_for("PAUSED", "RUNNING")
    command("stop", search.path, "1")
    assert "only trials that were paused on request" in search.output()
    assert "already stopped" in command("stop", search.path, status=1)
    assert "awaits the next driver" in command("resume", search.path, "0")
    (search.folder / "end").touch()
    search.start()
    search.output()
    first, second = tune.load(search.path)
    steps = history(first)
    assert steps == list(range(1, len(steps) + 1))
    assert first.metrics["digest"] == expected_digest(len(steps))
    assert (first.reason, second.reason) == ("completed", "stopped on request")
    events = json.loads(command("show", search.path, "0", "--json"))["events"]
    assert [event["verb"] for event in events if event["event"] == "request"] == ["pause", "resume"]
    assert os.listdir(f"{search.path}/runs/0001/mailbox") == []


@pytest.mark.heavy
def test_limits_change_and_a_failed_trial_is_retried(search, command):
    control = tune.control(search.path)
    command("set", search.path, "num_samples=1")
    assert control.set(num_sample=1).text.endswith("Did you mean 'num_samples'?")
    (search.folder / "fail").touch()
    search.output()
    (search.folder / "fail").unlink()
    answers = [control.retry(0), control.add({"x": 0.5}), control.stop("nope")]
    assert [answer.state for answer in answers] == ["waiting", "waiting", "refused"]
    search.start()
    wait_for(lambda: "RUNNING" in search.statuses())
    assert control.set(max_concurrent_trials=2).state == "applied"
    search.wait_for("RUNNING", "RUNNING")
    assert control.set(time_budget_s=0.01).state == "applied"
    assert "time budget of 0.01 s" in search.output()
    command("set", search.path, "time_budget_s=none")
    (search.folder / "end").touch()
    search.start()
    assert "Finished" in search.output()


@pytest.mark.heavy
def test_files_that_are_no_requests_are_refused_and_harm_nothing(search):
    mailbox = Path(search.path, "runs/0001/mailbox")
    (mailbox / "0-folder.json").mkdir(parents=True)
    os.mkfifo(mailbox / "0-pipe.json")
    (mailbox / "0-huge.json").write_bytes(b" " * 10**7)
    (mailbox / "0-new.json").write_text('{"verb": "\\u001b[2Jexplode"}')
    (mailbox / "notes.txt").touch()
    assert tune.control(search.path).stop().state == "applied"
    output = search.output()
    assert output.count("Refused request") == 4 and "\x1b" not in output
    assert "stopped on request" in output
    assert os.listdir(mailbox) == ["notes.txt"]


class TestInABucket:
    @pytest.fixture
    def storage(self, bucket):
        return bucket.uri

    @pytest.mark.heavy
    def test_an_add_is_applied_once_though_the_driver_is_killed(self, search):
        control = tune.control(search.path)
        added = control.add({"x": 0.5})
        assert added.state == "applied"
        search.kill()
        assert control.stop(0).state == "waiting"
        (search.folder / "end").touch()
        search.start()
        search.output()
        results = tune.load(search.path)
        assert [each.trial_id for each in results if each.config["x"] == 0.5] == [added.trial]
        assert [each.reason for each in results] == ["stopped on request", *["completed"] * 2]


@pytest.mark.heavy
def test_num_samples_stands_for_the_count_of_a_grid_sweep(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text("import steadytune; steadytune.report({'loss': 1})")
    Path("grid.yaml").write_text(
        "{program: train.py, method: grid, parameters: {x: {values: [1, 2, 3, 4]}}}"
    )
    sweep = ("run", "grid.yaml", "--storage-path", ".", "--count")
    command(*sweep, "1")
    command("set", "grid", "num_samples=2")
    command(*sweep, "1")
    assert len(tune.load("grid")) == 2
    command(*sweep, "9")
    assert [each.config["x"] for each in tune.load("grid")] == [1, 2, 3, 4]
