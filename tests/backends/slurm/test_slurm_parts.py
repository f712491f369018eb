"""The parts of the SLURM backend that need no SLURM."""

import math
import os
import pickle
import selectors
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import wait_for

import steadytune as tune
from steadytune.backends import handshake
from steadytune.backends.lobby import Lobby
from steadytune.backends.slurm import link
from steadytune.backends.slurm.commands import Row, SlurmError, seconds_in
from steadytune.backends.slurm.job import Job
from steadytune.backends.slurm.job_folder import JobFolder
from steadytune.backends.slurm.losses import Loss
from steadytune.backends.slurm.pool import SlurmPool
from steadytune.experiment.records import Fault, Resources


def options_for(request, **settings):
    submitter = tune.SlurmBackend(**settings)._submitter()
    return [
        option
        for option in submitter.kind_for(Resources((request,))).options
        if option not in ("--nodes=1", "--ntasks=1")
    ]


@pytest.mark.parametrize(
    "options",
    [
        ["--qos=low", "--exclusive"],
        "--qos=low --exclusive",
        {"qos": "low", "exclusive": True, "hold": False},
    ],
)
def test_options_may_be_a_list_a_string_or_a_dict(options):
    expected = ["--qos=low", "--exclusive", "--time=2-12", "--cpus-per-task=1"]
    assert options_for({}, options=options, time="2-12") == expected


def test_a_request_becomes_whole_cpus_gpus_and_megabytes():
    request = {"CPU": 1.5, "GPU": 0.5, "memory": 2**30 + 1}
    assert options_for(request) == ["--cpus-per-task=2", "--gres=gpu:1", "--mem=1025M"]
    assert options_for({"GPU": 2}, options=["--gres=tmp:9G"])[-1] == "--gres=gpu:2,tmp:9G"
    typed = ["--gres", "gpu:a100:2"]
    assert options_for({"GPU": 2}, options=["--gres gpu:a100:2"]) == [*typed, "--cpus-per-task=1"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"time": "4h"}, "SLURM's spelling"),
        ({"time": 5, "options": ["-t", "6"]}, "Give it once"),
        ({"options": ["-Jmine"]}, "--job-name"),
        ({"options": {"cpus_per_task": 4}}, "with_resources"),
        ({"options": ["account=lab"]}, "begin with a dash"),
        ({"setup": [["module", "load"]]}, "list of shell lines"),
        ({"setup": "#SBATCH --qos=low\nmodule load x"}, r"options=\['--qos=low'\]"),
        ({"max_jobs": 0}, "max_jobs"),
        ({"partion": "gpu"}, "Did you mean 'partition'"),
    ],
)
def test_bad_settings_are_refused_at_once(settings, words):
    with pytest.raises((TypeError, ValueError), match=words):
        tune.SlurmBackend(**settings)


def test_a_resource_that_slurm_does_not_count_and_a_missing_slurm_are_named(fit, monkeypatch):
    monkeypatch.setenv("PATH", "")
    trainable = tune.with_resources(lambda config: None, {"cpu": 1, "licence": 1})
    with pytest.raises(ValueError, match="needs 1 licence"):
        fit(trainable, backend=tune.SlurmBackend())
    with pytest.raises(tune.TuneError, match="sbatch, which is not on PATH"):
        fit(lambda config: None, backend=tune.SlurmBackend())


def test_durations_are_read_as_squeue_writes_them():
    written = ["0:59", "1:00:00", "2-00:00:01", "UNLIMITED", "INVALID"]
    assert list(map(seconds_in, written)) == [59, 3600, 172_801, math.inf, 0]


def test_only_a_limit_on_submitting_is_waited_out():
    policy = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
    assert SlurmError(f"AssocMaxSubmitJobLimit\n{policy}").is_passing
    assert not SlurmError(f"QOSMaxWallDurationPerJobLimit\n{policy}").is_passing


def job_in(state, kind="kind", **fields):
    row = Row("7", state, "node", "1:40:00", 0.0, "1G", "None", kind)
    return Job("7", kind, 0.0, is_adopted=False, row=row, has_connected=True, **fields)


def fault_of(job, log="", stretch_s=1.0):
    loss = Loss("trial", 1, job, 0.0, stretch_s, False, False, is_job_lost=True, failure=None)
    return loss.explain(log).fault


def test_a_trial_is_not_blamed_for_the_memory_of_an_earlier_one_in_its_job():
    log = "slurmstepd: error: Detected 1 oom-kill event(s) in StepId=7.batch."
    assert fault_of(job_in("CANCELLED"), log) is Fault.MEMORY
    assert fault_of(job_in("CANCELLED", has_killed_for_memory=True), log) is Fault.PREEMPTED


def test_a_trial_that_had_only_most_of_a_job_gets_a_whole_one():
    assert fault_of(job_in("TIMEOUT"), stretch_s=80 * 60) is Fault.PREEMPTED
    assert fault_of(job_in("TIMEOUT"), stretch_s=99 * 60) is Fault.RESOURCES


@pytest.mark.parametrize(("state", "is_replaced"), [("COMPLETING", True), ("PENDING", False)])
def test_no_trial_waits_for_a_job_that_slurm_is_ending(state, is_replaced):
    pool = SlurmPool(tune.SlurmBackend()._submitter(), max_jobs=2, idle_timeout_s=60)
    request = Resources(({"CPU": 1},))
    pool.jobs["7"] = job_in(state, pool.kind_for(request).name)
    pool.want(request, 1)
    assert (pool.kind_to_submit() is not None) == is_replaced


def test_a_requeued_job_begins_anew_though_no_listing_saw_it_queued():
    job = job_in("COMPLETING", attempts=3, completing_since=0.0)
    job.begin(object(), "node", restarts=1, now=500.0)
    assert (job.state, job.attempts, job.ends_at) == ("RUNNING", 0, 6500)
    assert job.completing_since == math.inf


@pytest.fixture
def lobby():
    """A lobby that a thread serves. Its `admitted` are the driver's ends of the connections."""
    admitted = []
    is_over = threading.Event()

    def serve():
        while not is_over.is_set():
            for key, _ in selector.select(0.01):
                key.data()

    with selectors.DefaultSelector() as selector, ThreadPoolExecutor() as threads:
        lobby = Lobby(selector, admitted.append)
        lobby.admitted = admitted
        served = threads.submit(serve)
        yield lobby
        is_over.set()
        served.result()
        lobby.close()
    for channel in admitted:
        channel.socket.close()


def test_a_caller_without_the_secret_is_not_admitted(lobby):
    with pytest.raises(ConnectionError):
        handshake.connect("127.0.0.1", lobby.port, b"a guess", 30)
    assert not lobby.admitted


def test_silent_callers_keep_no_agent_out_and_a_changed_message_is_not_read(lobby):
    silent = []
    for _ in range(80):
        silent.append(socket.create_connection(("127.0.0.1", lobby.port)))
        silent[-1].recv(handshake.NONCE_BYTES)
    agent = handshake.connect("127.0.0.1", lobby.port, lobby.secret, 30)
    driver = wait_for(lambda: lobby.admitted)[0]
    agent.send("hello")
    assert driver.receive() == "hello"
    forged = bytes(handshake.PROOF_BYTES) + pickle.dumps("forged")
    agent.socket.sendall(len(forged).to_bytes(8) + forged)
    with pytest.raises(EOFError, match="changed"):
        driver.receive()
    for sock in (*silent, agent.socket):
        sock.close()


def test_an_agent_leaves_a_silent_driver_for_a_later_one(lobby, tmp_path):
    def invite():
        with tempfile.TemporaryFile() as setup:
            JobFolder(tmp_path).invite(lobby.port, lobby.secret, setup, grace_s=60)

    def greet(number):
        wait_for(lambda: len(lobby.admitted) > number, "the agent")
        assert lobby.admitted[number].receive().restarts == 2
        return lobby.admitted[number]

    invite()
    source = "from steadytune.backends.slurm import agent; agent._REREAD_S = 0; agent.main('.')"
    variables = {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "name", "SLURM_RESTART_COUNT": "2"}
    command = sys.executable, "-c", source
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | variables) as agent:
        try:
            greet(0).send(link.Welcome(sys.path, str(tmp_path), ("out", "out"), None))
            invite()
            greet(1).send(link.Dismiss())
            assert agent.wait(30) == 0
        finally:
            agent.kill()


def test_an_agent_does_not_trust_a_listener_that_echoes_its_proof():
    def echo():
        with listener.accept()[0] as caller:
            caller.sendall(bytes(handshake.NONCE_BYTES))
            caller.sendall(caller.recv(64, socket.MSG_WAITALL)[handshake.NONCE_BYTES :])

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
        threads.submit(echo)
        with pytest.raises(ConnectionError, match="does not belong to this run"):
            handshake.connect("127.0.0.1", listener.getsockname()[1], b"secret", 30)
