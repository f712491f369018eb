"""The processes that a trial starts report for it, and end with it."""

import concurrent.futures
import multiprocessing
import os
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest
from support import history, report_with, run_script, state_of

import steadytune as tune
from steadytune.worker.descendants import client

COUNTING = """
    import json, pathlib, sys, tempfile
    import steadytune as tune

    step = 0
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            step = json.loads(pathlib.Path(folder, "state.json").read_text())
    with tempfile.TemporaryDirectory() as folder:
        for step in range(step + 1, step + 1 + int(sys.argv[1])):
            pathlib.Path(folder, "state.json").write_text(str(step))
            tune.report({"step": step}, checkpoint=tune.Checkpoint.from_directory(folder))
"""


def python(source, *arguments):
    return [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]


def in_forked_child(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join()
    return child.exitcode


def count_forever(_=None):
    for step in range(1, 10**6):
        tune.report({"step": step})


def test_a_grandchild_reports_with_checkpoints_and_the_next_one_goes_on(fit):
    def train(config):
        for _ in range(2):
            subprocess.run(["sh", "-c", '"$@"; true', "sh", *python(COUNTING, 2)], check=True)
        tune.report({"step": state_of(tune.get_checkpoint()) + 1})

    (result,) = fit(train)
    assert history(result, "step") == history(result) == [1, 2, 3, 4, 5]
    assert state_of(result.checkpoint) == 4


def test_a_retry_gives_a_child_its_checkpoint_by_call_and_by_variable(fit):
    def train(config):
        before = os.environ["STEADYTUNE_CHECKPOINT"]
        subprocess.run(python(COUNTING, 2), check=True)
        if not before:
            raise RuntimeError("the first attempt fails")
        tune.report({"step": 10 * int(Path(before, "state.json").read_text())})

    (result,) = fit(train, failure_config=tune.FailureConfig(max_failures=1))
    assert history(result, "step") == [1, 2, 3, 4, 20]


def test_a_child_gets_the_context_and_a_config_without_unpickling(fit):
    source = """
        import sys
        import steadytune as tune

        context = tune.get_context()
        config = context.get_config()
        heavy = {"numpy", "pandas", "cloudpickle", "rich", "psutil"}
        tune.report({
            "id": context.get_trial_id(),
            "folder": context.get_trial_dir(),
            "cpus": context.get_trial_resources().head_cpus,
            "seen": repr(config),
            "heavy": sorted(heavy & set(sys.modules)),
        })
    """

    def train(config):
        config["sizes"] = "changed by the trainable"
        assert tune.get_context().get_config()["kind"] is Path
        subprocess.run(python(source), check=True)

    (result,) = fit(train, {"sizes": (1, 2.5), "kind": Path, "nested": {3: None}})
    described = f"{{'sizes': (1, 2.5), 'kind': {Path.__module__}.Path, 'nested': {{3: None}}}}"
    assert result.metrics["id"] == result.trial_id
    assert (result.metrics["folder"], result.metrics["cpus"]) == (result.path, 1)
    assert result.metrics["heavy"] == []
    assert result.metrics["seen"] == described


def test_forked_children_and_their_threads_lose_no_report(fit):
    def report_from_threads():
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda step: tune.report({"step": step}), range(20)))

    def train(config):
        context = multiprocessing.get_context("fork")
        children = [context.Process(target=report_from_threads) for _ in range(3)]
        for child in children:
            child.start()
        report_from_threads()
        for child in children:
            child.join()

    (result,) = fit(train)
    assert sorted(history(result, "step")) == sorted(4 * list(range(20)))
    assert history(result) == list(range(1, 81))


def test_a_bad_report_raises_in_the_child_and_the_next_one_is_kept(fit):
    def child():
        with pytest.raises(ValueError, match="must be a dict"):
            tune.report(0.5)
        with pytest.raises(ValueError, match="other checkpoints"):
            whole = tune.Checkpoint.from_directory(tune.get_context().get_trial_dir())
            tune.report({"step": 0}, checkpoint=whole)
        report_with("state", {"step": 1})

    (result,) = fit(lambda config: {"status": in_forked_child(child)})
    assert result.metrics["status"] == 0
    assert state_of(result.checkpoint) == "state"


def test_a_stop_unwinds_the_child_and_its_parents_error_is_no_failure(fit, caplog):
    def child():
        try:
            count_forever()
        finally:
            Path("unwound").touch()

    def train(config):
        in_forked_child(child)
        raise RuntimeError("the child left no model")

    (result,) = fit(train, stop={"step": 3})
    assert (history(result, "step"), result.error, caplog.messages) == ([1, 2, 3], None, [])
    assert Path(result.path, "files/unwound").exists()


def test_a_stop_ends_a_peer_that_waits_for_the_stopped_child(fit):
    def train(config):
        peer = subprocess.Popen(["sleep", "1000"], start_new_session=True)
        in_forked_child(count_forever)
        Path("status").write_text(str(peer.wait()))

    (result,) = fit(train, stop={"step": 1})
    assert Path(result.path, "files/status").read_text() == "-15"


def test_a_stop_ends_a_trial_whose_pool_waits_for_the_stopped_task(fit):
    def train(config):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.map(count_forever, [0])

    (result,) = fit(train, stop={"step": 2})
    assert (history(result, "step"), result.error) == ([1, 2], None)
    assert "waits for a process that has ended" in Path(result.path, "output.log").read_text()


def test_a_process_left_by_one_trial_cannot_report_for_the_next(fit, tmp_path):
    def train(config):
        if config["is_first"]:
            (tmp_path / "variable").write_text(os.environ[client.VARIABLE])
            return {"step": 1}

        def stale():
            os.environ[client.VARIABLE] = (tmp_path / "variable").read_text()
            tune.report({"step": -1})

        in_forked_child(stale)
        return {"step": 2}

    space = {"is_first": tune.grid_search([True, False])}
    results = fit(train, space, reuse_actors=True, max_concurrent_trials=1)
    assert [history(result, "step") for result in results] == [[1], [2]]
    assert len({result.metrics["pid"] for result in results}) == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_cannot_report(fit):
    def stranger():
        os.setuid(65534)
        tune.report({"step": -1})

    def train(config):
        in_forked_child(stranger)
        return {"step": 1}

    (result,) = fit(train)
    assert history(result, "step") == [1]


def test_a_trial_sees_no_thread_of_the_listener(fit):
    def train(config):
        in_forked_child(lambda: tune.report({"threads": 0}))
        return {"threads": threading.active_count()}

    (result,) = fit(train)
    assert history(result, "threads") == [0, 1]


def test_a_script_that_runs_alone_reports_nothing(tmp_path):
    source = COUNTING + "    print(step, tune.get_context().get_config())"
    assert run_script(tmp_path, source, 2).endswith("2 {}\n")


def test_a_child_of_a_rerun_reports_and_the_environment_is_put_back(fit):
    def train(config):
        subprocess.run(python(COUNTING, 2), check=True)

    (result,) = fit(train)
    assert [each["step"] for each in tune.rerun(train, result)] == [3]
    assert client.VARIABLE not in os.environ


@pytest.mark.heavy
def test_a_child_that_keeps_asking_for_a_buckets_checkpoint_holds_few_downloads(fit, bucket):
    source = """
        import os, pathlib
        import steadytune as tune

        state = pathlib.Path(tune.get_context().get_trial_dir(), "files", "state")
        state.mkdir()
        folders = set()
        for step in range(6):
            (state / "step").write_text(str(step))
            tune.report({"step": step}, checkpoint=tune.Checkpoint.from_directory(state))
            for _ in range(2):
                with tune.get_checkpoint().as_directory() as folder:
                    assert pathlib.Path(folder, "step").read_text() == str(step)
                    folders.add(folder)
        tune.report({"made": len(folders), "held": sum(map(os.path.isdir, folders))})
    """
    storage = {"storage_path": bucket.uri, "storage_options": bucket.storage_options}
    [result] = fit(tune.Command(python(source)), **storage)
    assert not result.error
    assert (result.metrics["made"], result.metrics["held"]) == (6, 3)
