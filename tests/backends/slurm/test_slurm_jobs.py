"""Which jobs a run has on a real SLURM, and what a user sees of them."""

import json
import re
import signal
import socket
import sys

import pytest
from slurm_trials import assert_whole
from support import wait_for

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(400)]

FILL = "sbatch", "--parsable", "--output=/dev/null", "--wrap=sleep 600"


def test_many_trials_share_a_few_jobs_and_few_listings(on_slurm, slurm):
    variables = on_slurm.wrap("squeue", "echo >> listings")
    on_slurm.run(
        "search(space={'steps': 1}, num_samples=200, backend={'max_jobs': 3})", **variables
    )
    assert on_slurm.results.num_terminated == 200
    assert list(slurm.jobs("all").values()) == ["COMPLETED"] * 3
    assert len((on_slurm.folder / "listings").read_text()) < 25
    assert not (on_slurm.folder / "exp/runs/0001/jobs").exists()


def test_a_job_holds_what_its_trial_asks_for_and_has_run_its_setup(on_slurm):
    on_slurm.run(
        """
        def look(config):
            names = "SLURM_CPUS_PER_TASK SLURM_MEM_PER_NODE CUDA_VISIBLE_DEVICES OMP_NUM_THREADS A"
            return {"seen": " ".join(os.environ.get(name, "-") for name in names.split())}

        def needs(config):
            return {"cpu": config["x"], "gpu": config["x"] // 2, "memory": 2**30}

        search(tune.with_resources(look, needs), {"x": tune.grid_search([1, 2])},
               {"partition": "batch", "time": "5", "setup": ["A='a b'", "export A"]})
        """,
        # As for a driver that runs in a job.
        SLURM_JOB_ID="999",
        SLURM_MEM_PER_CPU="1",
        CUDA_VISIBLE_DEVICES="7",
        SQUEUE_PARTITION="urgent",
    )
    seen = [result.metrics["seen"] for result in on_slurm.results]
    assert seen == ["1 1024 - 1 a b", "2 1024 0 2 a b"]


def test_status_and_show_give_the_job_the_node_and_the_reason_for_waiting(on_slurm, slurm):
    stranger = slurm.run(*FILL, "--exclusive")
    on_slurm.start("search(space={'hold_at': 2})")
    waits = r"PENDING.*waits for job \d+: (Resources|Priority)"
    on_slurm.until(lambda: re.search(waits, on_slurm.command("status", "exp")), "the reason")
    assert re.search(waits, on_slurm.command("show", "exp", "0"))
    slurm.run("scancel", stranger)
    job = on_slurm.held("step")
    node = socket.gethostname().partition(".")[0]
    [trial] = json.loads(on_slurm.command("status", "exp", "--json"))["trials"]
    assert (trial["job_id"], trial["node"]) == (job, node)
    on_slurm.release("step")
    on_slurm.finish()
    assert re.search(rf"0 +{job} +{node} ", on_slurm.command("status", "exp"))
    assert f"started in job {job} on {node}" in on_slurm.command("show", "exp", "0")


def test_idle_jobs_leave_and_unneeded_ones_are_cancelled_but_no_strangers(on_slurm, slurm):
    stranger = slurm.run(*FILL, "--cpus-per-task=2", "--job-name=theirs")
    on_slurm.start(
        """
        space = {"hold_at": tune.grid_search([2, 0, 0, 0, 0, 0])}
        search(space=space, backend={"idle_timeout_s": 10})
        """
    )
    job = on_slurm.held("step")
    on_slurm.until(lambda: slurm.jobs().keys() == {stranger, job}, "the others' end")
    assert "CANCELLED" in slurm.jobs("all").values()
    on_slurm.release("step")
    on_slurm.finish()
    assert slurm.jobs() == {stranger: "RUNNING"}


def test_the_next_driver_adopts_running_and_queued_jobs(on_slurm, slurm):
    on_slurm.start("search(space={'hold_at': 2}, num_samples=6)")
    on_slurm.held("step")
    on_slurm.until(lambda: len(slurm.jobs()) == 6, "all jobs")
    on_slurm.kill()
    before = slurm.jobs()
    assert sorted(set(before.values())) == ["PENDING", "RUNNING"]
    on_slurm.release("step")
    on_slurm.run()
    assert_whole(on_slurm.results, on_slurm.folder)
    assert slurm.jobs("all").keys() == before.keys()


def test_jobs_end_after_their_grace_when_no_driver_comes(on_slurm, slurm):
    on_slurm.start("workers.GRACE_S = 2; search(space={'hold_at': 2})")
    on_slurm.held("step")
    on_slurm.kill()
    wait_for(lambda: not slurm.jobs(), "the job's end")


def test_a_run_ends_and_names_its_jobs_while_the_controller_is_down(on_slurm, slurm):
    driver = on_slurm.start("queue._CLOSING_S = 1; search(space={'hold_at': 2})")
    job = on_slurm.held("step")
    with slurm.controller_down():
        on_slurm.release("step")
        assert driver.wait(timeout=200) == 0
    assert f"scancel {job}" in on_slurm.output
    wait_for(lambda: not slurm.jobs(), "the job's end")


def test_ctrl_c_leaves_no_job(on_slurm):
    driver = on_slurm.start("search(space={'hold_at': 2}, num_samples=6)")
    on_slurm.held("step")
    driver.send_signal(signal.SIGINT)
    on_slurm.finish(status=-signal.SIGINT)


@pytest.mark.parametrize(
    ("backend", "words"),
    [
        ({"partition": "nowhere"}, "Invalid partition name specified"),
        ({"options": ["--no-such"]}, "unrecognized option '--no-such'"),
        ({"setup": ["true", "modulo load x", "touch went-on"]}, "modulo: command not found"),
    ],
)
def test_a_refusal_or_a_failing_setup_stops_the_run_in_their_own_words(on_slurm, backend, words):
    source = f"search(num_samples=3, backend={backend})"
    assert words in on_slurm.run(source, status=1, SBATCH_ERROR="/dev/null")
    assert not (on_slurm.folder / "went-on").exists()


def test_a_path_is_text_to_slurm_but_for_a_backslash(on_slurm):
    storage = "it's 100%j"
    on_slurm.run(f"search(storage={storage!r}, backend={{'setup': 'echo hello'}})")
    assert (on_slurm.folder / storage / "exp/runs/0001/jobs/1.log").read_text().startswith("hello")
    assert "has a backslash" in on_slurm.run(r"search(storage='a\\b')", status=1)


def test_a_working_directory_that_nodes_lack_stops_the_run(on_slurm, slurm):
    output = on_slurm.run(
        """
        storage = os.getcwd()
        os.mkdir("local")
        os.chdir("local")
        search(backend={"setup": ["cd ..", "mv local moved"]}, storage=storage)
        """,
        status=1,
    )
    assert "cannot enter the driver's working directory" in output
    assert len(slurm.jobs("all")) == 1


def test_imports_that_crash_on_a_node_stop_the_run(on_slurm, slurm):
    output = on_slurm.run(
        """
        import site, sys

        library = Path(site.getusersitepackages())
        library.mkdir(parents=True)
        crash = "import os; 'SLURM_JOB_ID' in os.environ and os._exit(3)"
        (library / "brittle.py").write_text(crash)
        sys.path.append(str(library))
        import brittle
        search()
        """,
        status=1,
        PYTHONUSERBASE=str(on_slurm.folder),
    )
    assert "exited with status 3" in output
    assert len(slurm.jobs("all")) == 1


def test_a_submit_limit_is_waited_out_and_a_timed_out_submission_is_not_repeated(on_slurm, slurm):
    sbatch = """
        echo >> calls
        case $(wc -l < calls) in
        1) echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2; exit 1;;
        2) /usr/bin/sbatch "$@"; echo "Socket timed out on send/recv operation" >&2; exit 1;;
        esac
    """
    output = on_slurm.run("search()", **on_slurm.wrap("sbatch", sbatch))
    assert "QOSMaxSubmitJobPerUserLimit" in output
    assert_whole(on_slurm.results, on_slurm.folder)
    assert len(slurm.jobs("all")) == 1


def test_the_secret_is_private_and_no_text_of_a_trials_reaches_slurm(on_slurm, slurm):
    on_slurm.start("search(space={'hold_at': 2, 'name': '$(touch pwned)'})")
    job = on_slurm.held("step")
    folder = on_slurm.folder / "exp/runs/0001/jobs"
    secret = json.loads((folder / "invitation.json").read_text())["secret"]
    assert folder.stat().st_mode & 0o077 == 0
    told = slurm.run("scontrol", "write", "batch_script", job, "-")
    told += slurm.run("scontrol", "show", "job", job) + slurm.run("ps", "-eww", "-o", "args")
    assert "backends.slurm.agent" in told
    assert secret not in told and "pwned" not in told
    on_slurm.release("step")
    on_slurm.finish()


def test_a_sweep_runs_its_command_there(on_slurm, slurm):
    (on_slurm.folder / "sweep.yaml").write_text(
        "method: grid\nparameters: {x: {values: [1, 2]}}\nmetric: {name: loss}\n"
        "command: [sh, -c, 'steadytune send loss=$0 job=$SLURM_JOB_ID', '${config.x}']\n"
    )
    run = "run sweep.yaml --backend slurm --storage-path . --name exp"
    driver = slurm.start(sys.executable, "-m", "steadytune", *run.split(), cwd=on_slurm.folder)
    assert driver.wait(timeout=120) == 0
    assert [result.metrics["loss"] for result in on_slurm.results] == [1, 2]
    assert {str(result.metrics["job"]) for result in on_slurm.results} <= slurm.jobs("all").keys()


def test_a_run_in_a_bucket_stages_where_jobs_see_it_and_resumes(on_slurm, slurm):
    # The server must be on SLURM's network, so the script starts one for both of its drivers.
    on_slurm.run(
        """
        import subprocess, sys
        import boto3
        from moto.server import ThreadedMotoServer

        if len(sys.argv) > 1:
            search(space={"hold_at": 3, "steps": 4}, storage="s3://runs/a")
            sys.exit()
        server = ThreadedMotoServer("127.0.0.1", 9000, verbose=False)
        server.start()
        boto3.client("s3").create_bucket(Bucket="runs")
        first = subprocess.Popen([sys.executable, "search.py", "drive"])
        wait_for(Path("held-step").exists)
        assert list(Path("shared").glob("*/*/*/output.log"))
        first.kill()
        Path("release-step").touch()
        subprocess.run([sys.executable, "search.py", "drive"], check=True)
        assert_whole(tune.load("s3://runs/a/exp"), Path("."))
        """,
        STEADYTUNE_SHARED_DIR=str(on_slurm.folder / "shared"),
        AWS_ENDPOINT_URL="http://127.0.0.1:9000",
        AWS_ALLOW_HTTP="true",
        AWS_ACCESS_KEY_ID="testing",
        AWS_SECRET_ACCESS_KEY="testing",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
    )
    assert len(slurm.jobs("all")) == 1
