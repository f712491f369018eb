"""Commands as trials: where they run, what they report, how they fail and what they leave."""

import concurrent.futures
import json
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from command_programs import numbers_in, write_program
from support import history, wait_for

import steadytune as tune
from steadytune.schedulers import PopulationBasedTraining
from steadytune.worker.descendants import wind_down

LOSS = {"loss": r"loss=(\S+)"}
needs_setsid = pytest.mark.skipif(not shutil.which("setsid"), reason="no setsid")

# It fails if an earlier trial's processes live. Its own are an orphan, one with a session of its
# own and no environment, and a plain child. All of them hold its output open.
LEAVES_PROCESSES = """
for pid in $(cat pids); do if kill -0 "$pid"; then exit 99; fi; done
(sleep 600 & echo $! >> pids)
(env -i setsid sleep 600 & echo $! >> pids)
sleep 600 & echo $! >> pids
"""


def shell(script, *arguments, **settings):
    return tune.Command(["sh", "-c", script, "sh", *arguments], **settings)


def log_of(result, name="output.log"):
    return Path(result.path, name).read_text()


def alive(pids):
    return [pid for pid in pids if psutil.pid_exists(pid)]


@pytest.fixture(autouse=True)
def launch_dir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_command_runs_in_the_launch_directory_with_its_config_and_variables(fit, tmp_path):
    script = 'pwd; echo "$1|$2|$3|$RATE|${HOME:-none}"; cat "$4"'
    arguments = "${config.name}", "${trial_dir}", "${checkpoint}", "${args_json_file}"
    config = {"name": "a  $b", "lr": 0.5}
    (result,) = fit(shell(script, *arguments, env={"RATE": "${config.lr}", "HOME": None}), config)
    folder, words, as_json = log_of(result).splitlines()
    assert (folder, words) == (str(tmp_path), f"a  $b|{result.path}||0.5|none")
    assert json.loads(as_json) == config


def test_a_relative_cwd_starts_at_the_launch_directory_and_holds_the_program(fit, tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/run").write_text("#!/bin/sh\npwd\n")
    (tmp_path / "lab/run").chmod(0o755)
    (result,) = fit(tune.Command("./run", cwd="lab"))
    assert log_of(result) == f"{tmp_path}/lab\n"


@pytest.mark.parametrize("metrics", [None, LOSS])
def test_a_failure_shows_the_command_and_its_last_output_but_no_secret(fit, tmp_path, metrics):
    (tmp_path / "train.sh").write_text("seq 5000; echo diverged >&2; exit 3")
    settings = {"env": {"KEY": "hunter2"}, "metrics": metrics}
    (result,) = fit(tune.Command("sh train.sh ${args} ${envvar:KEY}", **settings), {"lr": 1})
    assert isinstance(result.error, subprocess.CalledProcessError)
    assert result.error.summary == (
        "CommandFailed: `sh train.sh --lr=1 '${envvar:KEY}'` exited with status 3. "
        "Its last output: diverged"
    )
    assert "  5000\n" in result.error.traceback
    files = [path for path in (tmp_path / "exp").rglob("*") if path.is_file()]
    assert [path for path in files if b"hunter2" in path.read_bytes()] == []


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        (tune.Command("no-such-program"), "there is no 'no-such-program' on PATH."),
        (tune.Command("./train.py"), "with a #! line, and give its path."),
        (tune.Command("true", cwd="absent"), "absent, is not a folder."),
        (tune.Command("echo ${config.rate}"), "Did you mean 'rates'?"),
        (shell("kill -KILL $$"), "was killed by SIGKILL."),
    ],
)
def test_a_command_that_cannot_run_says_why(fit, tmp_path, command, ending):
    (tmp_path / "train.py").touch()
    (result,) = fit(command, {"rates": 1})
    assert result.error.summary.endswith(ending)


@pytest.mark.parametrize(
    ("command", "place"),
    [
        (tune.Command("echo ${args}"), "the argument '--name=a\\x00b'"),
        (tune.Command("true", env={"NAME": "${config.name}"}), "env['NAME']"),
    ],
)
def test_a_zero_byte_in_a_config_value_is_named_with_its_place(fit, command, place):
    (result,) = fit(command, {"name": "a\0b"})
    assert f"zero byte into {place}" in result.error.summary
    assert "${args_json_file}" in result.error.summary


def test_a_command_on_a_full_disk_stops_the_run_and_does_not_fail(make_tuner):
    command = shell("echo 'write error: Disk quota exceeded' >&2; exit 1")
    tuner = make_tuner(command)
    with pytest.raises(tune.TuneError, match="quota"):
        tuner.fit()
    assert not tuner.get_results().errors


def test_a_program_that_buffers_is_read_while_it_runs(fit):
    # With -E, Python ignores PYTHONUNBUFFERED, and buffers as a C program does.
    source = "import time; print('loss=0.5'); time.sleep(600)"
    command = tune.Command([sys.executable, "-ES", "-c", source], metrics=LOSS)
    (result,) = fit(command, stop={"training_iteration": 1})
    assert (result.status, history(result, "loss")) == ("TERMINATED", [0.5])


def test_both_streams_are_read_and_each_reaches_its_own_log(fit):
    command = shell("echo loss=1; printf acc=2 >&2", metrics=LOSS | {"acc": r"acc=(\S+)"})
    (result,) = fit(command, log_to_file=("out", "err"))
    assert (history(result, "loss"), history(result, "acc")) == ([1], [2])
    assert (log_of(result, "out"), log_of(result, "err")) == ("loss=1\n", "acc=2")


def test_output_that_a_helper_writes_after_the_programs_exit_still_counts(fit):
    script = "(while kill -0 $$ 2>/dev/null; do sleep 0.01; done; echo loss=1) &"
    (result,) = fit(shell(script, metrics=LOSS))
    assert history(result, "loss") == [1]


def test_the_log_says_when_no_pattern_matched(fit):
    (result,) = fit(shell("echo Loss: 1", metrics=LOSS))
    assert "No line of the output matched the pattern for 'loss'" in log_of(result)


@needs_setsid
@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("echo loss=1", "TERMINATED"),
        ("exit 1", "ERROR"),
        ("echo loss=1; echo loss=2; wait", "TERMINATED"),
        ("while :; do steadytune send loss=1; done", "TERMINATED"),
    ],
    ids=["end", "failure", "stop by a pattern", "ignored stop"],
)
def test_no_process_outlives_its_trial_in_a_reused_worker(fit, tmp_path, ending, status):
    (tmp_path / "pids").touch()
    settings = {"reuse_actors": True, "max_concurrent_trials": 1, "num_samples": 2}
    command = shell(LEAVES_PROCESSES + ending, metrics=LOSS)
    results = fit(command, stop={"training_iteration": 2}, **settings)
    assert [result.status for result in results] == [status] * 2
    pids = numbers_in(tmp_path / "pids")
    assert (len(pids), alive(pids)) == (6, [])


def test_a_stopped_program_may_print_much_as_it_ends(fit):
    script = "trap 'seq 50000; echo loss=2; exit 1' TERM; echo loss=1; while :; do :; done"
    (result,) = fit(shell(script, metrics=LOSS), stop={"training_iteration": 1})
    assert (result.status, history(result, "loss")) == ("TERMINATED", [1])
    assert log_of(result).endswith("50000\nloss=2\n")


@pytest.mark.heavy
def test_a_program_that_ignores_sigterm_is_killed(fit, tmp_path):
    command = shell("trap '' TERM; echo $$ > pids; echo loss=1; sleep 600", metrics=LOSS)
    (result,) = fit(command, stop={"training_iteration": 1})
    assert (result.status, alive(numbers_in(tmp_path / "pids"))) == ("TERMINATED", [])


def test_commands_in_two_threads_of_a_trial_do_not_end_each_other(fit):
    def train(config):
        slow = shell("touch began; until [ -e go ]; do sleep 0.01; done")
        with concurrent.futures.ThreadPoolExecutor() as pool:
            quick = pool.submit(shell("touch first; until [ -e began ]; do sleep 0.01; done"), {})
            wait_for(Path("first").exists)
            running = pool.submit(slow, {})
            quick.result()
            shell("touch go")({})
            running.result()

    assert not fit(train, chdir_to_trial_dir=False).errors


@needs_setsid
@pytest.mark.heavy
def test_a_failed_command_is_restored_and_rerun_from_its_checkpoint(fit, tmp_path, monkeypatch):
    script = """
        mkdir -p state; echo $(($(cat "${1:-/absent}/step" || echo 0) + 1)) > state/step
        (setsid sleep 600 & echo $! >> pids)
        steadytune send step=$(cat state/step) --checkpoint state || wait
        [ -n "$1" ] || exit 1
        exec sleep 600
    """
    command = shell(script, "${checkpoint}")
    (failed,) = fit(command, stop={"step": 2})
    monkeypatch.setattr(wind_down, "UNWIND_S", 0)
    monkeypatch.setattr(wind_down, "FOLLOW_S", 0)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as users_own:
        assert [result["step"] for result in tune.rerun(command, failed)] == [2]
        assert (users_own.poll(), alive(numbers_in(tmp_path / "pids"))) == (None, [])
    (result,) = tune.Tuner.restore(tmp_path / "exp", command, resume_errored=True).fit()
    assert (result.status, history(result, "step")) == ("TERMINATED", [1, 2])


def test_tune_run_takes_a_command_with_resources(tmp_path):
    command = tune.with_resources(shell("echo loss=$OMP_NUM_THREADS", metrics=LOSS), {"cpu": 2})
    analysis = tune.run(command, storage_path=tmp_path, verbose=0)
    assert analysis.trials[0].last_result["loss"] == 2


@pytest.mark.heavy
def test_a_time_budget_ends_a_command_that_never_reports(fit, tmp_path):
    (result,) = fit(shell("echo $$ > pids; exec sleep 600"), time_budget_s=1)
    assert (result.error, alive(numbers_in(tmp_path / "pids"))) == (None, [])


@needs_setsid
@pytest.mark.heavy
def test_pbt_pauses_and_clones_commands(fit, tmp_path):
    scheduler = PopulationBasedTraining(
        time_attr="training_iteration",
        perturbation_interval=2,
        hyperparam_mutations={"x": tune.uniform(0, 1)},
        synch=True,
    )
    arguments = write_program("shell", tmp_path)
    script = tmp_path / "count.sh"
    script.write_text(script.read_text().replace("send ", 'send score="$4" '))
    space = {"side": str(tmp_path), "steps": 5, "x": tune.grid_search([0.1, 0.9])}
    command = tune.Command([*arguments, "${config.x}"])
    results = fit(command, space, scheduler=scheduler, metric="score", mode="max")
    for result in results:
        assert (result.status, history(result, "step")) == ("TERMINATED", [1, 2, 3, 4, 5])
    assert any(len(set(history(result, "score"))) > 1 for result in results)
    daemons = numbers_in(tmp_path / "daemons")
    assert (len(daemons), alive(daemons)) == (6, [])
