"""The parts of the SLURM backend that need no SLURM."""

import math
import pickle
import selectors
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import wait_for

import steadytune as tune
from steadytune.backends.slurm import link
from steadytune.backends.slurm.commands import SlurmError, seconds_in
from steadytune.backends.slurm.lobby import Lobby
from steadytune.experiment.records import Resources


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
        link.connect("127.0.0.1", lobby.port, b"a guess", 30)
    assert not lobby.admitted


def test_silent_callers_keep_no_agent_out_and_a_changed_message_is_not_read(lobby):
    silent = []
    for _ in range(80):
        silent.append(socket.create_connection(("127.0.0.1", lobby.port)))
        silent[-1].recv(link.NONCE_BYTES)
    agent = link.connect("127.0.0.1", lobby.port, lobby.secret, 30)
    driver = wait_for(lambda: lobby.admitted)[0]
    agent.send("hello")
    assert driver.receive() == "hello"
    forged = bytes(link.PROOF_BYTES) + pickle.dumps("forged")
    agent.socket.sendall(len(forged).to_bytes(8) + forged)
    with pytest.raises(EOFError, match="changed"):
        driver.receive()
    for sock in (*silent, agent.socket):
        sock.close()


def test_an_agent_does_not_trust_a_listener_that_echoes_its_proof():
    def echo():
        with listener.accept()[0] as caller:
            caller.sendall(bytes(link.NONCE_BYTES))
            caller.sendall(caller.recv(64, socket.MSG_WAITALL)[link.NONCE_BYTES :])

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
        threads.submit(echo)
        with pytest.raises(ConnectionError, match="not this run's driver"):
            link.connect("127.0.0.1", listener.getsockname()[1], b"secret", 30)
