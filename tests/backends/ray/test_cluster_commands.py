"""Commands on a cluster's nodes, whether or not those see the experiment's folder."""

import signal

import pytest
from cluster_jobs import is_alive, load, search
from command_programs import numbers_in, write_program
from support import history, wait_for

import steadytune as tune

pytestmark = pytest.mark.heavy


def test_a_failed_command_goes_on_from_its_checkpoint(node, driver, storage, tmp_path):
    arguments = write_program("shell", tmp_path)
    with open(tmp_path / "count.sh", "a") as script:
        script.write('if [ -z "$STEADYTUNE_CHECKPOINT" ]; then exit 1; fi\necho step=3\n')
    command = tune.Command(arguments, metrics={"step": r"step=(\d+)"})
    driver.call(search, command, {"side": str(tmp_path), "steps": 2}, storage.path, max_failures=1)
    [result] = load(storage.path)
    assert (result.status, history(result, "step")) == ("TERMINATED", [1, 2, 3])
    assert numbers_in(tmp_path / "started") == [1, 2]
    assert not any(map(is_alive, numbers_in(tmp_path / "daemons")))


def test_a_reused_actor_keeps_no_process_of_a_stopped_command(node, driver, tmp_path):
    script = """
        for pid in $(cat pids); do if kill -0 "$pid"; then exit 99; fi; done
        (env -i setsid sleep 600 & echo $! >> pids)
        echo loss=1
        sleep 600
    """
    command = tune.Command(["sh", "-c", script], cwd=tmp_path, metrics={"loss": r"loss=(\S+)"})
    settings = {"reuse_actors": True, "max_concurrent_trials": 1, "num_samples": 2}
    driver.call(search, command, {}, tmp_path, stop={"loss": 1}, **settings)
    first, second = load(tmp_path)
    assert (first.status, second.status) == ("TERMINATED", "TERMINATED")
    assert first.metrics["pid"] == second.metrics["pid"]
    assert not any(map(is_alive, numbers_in(tmp_path / "pids")))


def test_a_command_ends_with_its_killed_driver_and_the_next_one_resumes_it(
    cluster, node, driver, tmp_path
):
    command = tune.Command(write_program("shell", tmp_path))
    space = {"side": str(tmp_path), "steps": 3}
    (tmp_path / "hold-3").touch()
    doomed = cluster.driver()
    doomed.start(search, command, space, tmp_path, resume=True)
    wait_for(lambda: 3 in numbers_in(tmp_path / "started"), "the third step", timeout=120)
    doomed.popen.send_signal(signal.SIGKILL)
    doomed.close()
    wait_for(lambda: not any(map(is_alive, numbers_in(tmp_path / "daemons"))), "the daemon's end")
    (tmp_path / "hold-3").unlink()
    driver.call(search, command, space, tmp_path, resume=True)
    [result] = load(tmp_path)
    assert (result.status, history(result, "step")) == ("TERMINATED", [1, 2, 3])
    assert numbers_in(tmp_path / "started") == [1, 2, 3, 3]
