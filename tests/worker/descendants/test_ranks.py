"""Which rank reports, what each is given, and where they meet. The launchers' tests are beside."""

import json
import multiprocessing
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support import checkpoint_folders, history, report_with, state_of, wait_for

import steadytune as tune
from steadytune.worker.descendants import ranks, rendezvous

SLURM_STEP = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_PROCID": "1"}


def start_with(variables, function, *arguments):
    def run():
        os.environ.update(variables)
        function(*arguments)

    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    return child


def run_with(variables, function, *arguments):
    child = start_with(variables, function, *arguments)
    child.join()
    assert child.exitcode == 0


def launch(function, order=(0, 1), name=None):
    """Run each rank to its end before the next begins, which is as late as a rank can be."""
    for rank in order:
        variables = {"RANK": str(rank)}
        if name:
            variables["TORCHELASTIC_ERROR_FILE"] = f"/{name}/attempt_0/{rank}/error.json"
        run_with(variables, function, rank)


def note(rank, value):
    with open(f"seen_{rank}", "a") as file:
        print(json.dumps(value), file=file)


def seen(result, rank):
    lines = Path(result.path, f"files/seen_{rank}").read_text().splitlines()
    return [json.loads(line) for line in lines]


def one_epoch(rank):
    step = state_of(tune.get_checkpoint(), 0)
    note(rank, step)
    report_with(step + 1, {"step": step + 1})


@pytest.mark.parametrize(
    ("inherited", "launched", "is_first"),
    [
        ({}, {}, True),
        ({}, {"RANK": "0", "LOCAL_RANK": "0"}, True),
        ({}, {"LOCAL_RANK": "-1"}, True),
        ({}, {"RANK": "2", "LOCAL_RANK": "0"}, False),
        ({}, {"NODE_RANK": "1", "LOCAL_RANK": "0"}, False),
        ({}, {"OMPI_COMM_WORLD_RANK": "1"}, False),
        ({}, {"PMI_RANK": "1"}, False),
        ({}, SLURM_STEP, False),
        ({"RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "2"}, {}, True),
        ({"RANK": "1"}, {"RANK": "1"}, False),
        ({"RANK": "0"}, {"LOCAL_RANK": "1"}, False),
        ({"STEADYTUNE_RANK": "1"}, {}, True),
        (SLURM_STEP, {}, True),
        (SLURM_STEP, {"RANK": "0"}, True),
        (SLURM_STEP, {"SLURM_STEP_ID": "1"}, False),
        (SLURM_STEP, {"OMPI_COMM_WORLD_RANK": "0"}, True),
        ({"PMIX_RANK": "1", "PMIX_NAMESPACE": "outer"}, {}, True),
        ({"PMIX_RANK": "1", "PMIX_NAMESPACE": "outer"}, {"PMIX_NAMESPACE": "inner"}, False),
    ],
)
def test_only_a_launcher_inside_the_trial_makes_a_later_rank(
    monkeypatch, inherited, launched, is_first
):
    environment = dict(inherited)
    ranks.disown(environment)
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", environment | launched)
        assert ranks.is_first_rank() is is_first


def test_the_rank_is_known_without_steadytune():
    source = f"import runpy; print(runpy.run_path({ranks.__file__!r})['is_first_rank']())"
    output = subprocess.check_output([sys.executable, "-I", "-S", "-c", source], env={"RANK": "1"})
    assert output == b"False\n"


def test_the_drivers_own_rank_silences_no_child(fit, monkeypatch):
    for name, value in (SLURM_STEP | {"RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "2"}).items():
        monkeypatch.setenv(name, value)

    def train(config):
        run_with({}, tune.report, {"by": "child"})
        launch(lambda rank: tune.report({"by": f"rank {rank}"}))

    (result,) = fit(train)
    assert history(result, "by") == ["child", "rank 0"]


@pytest.mark.parametrize("place", ["folder", pytest.param("bucket", marks=pytest.mark.heavy)])
def test_each_launch_gets_the_latest_checkpoint_on_every_rank(fit, request, tmp_path, place):
    def train(config):
        for order in [(0, 1), (1, 0), (0, 1), (0, 1), (1, 0), (0, 1)]:
            launch(one_epoch, order)
        return {"seen": [Path(f"seen_{rank}").read_text().split() for rank in (0, 1)]}

    storage_path = request.getfixturevalue("bucket").uri if place == "bucket" else tmp_path
    (result,) = fit(train, num_to_keep=1, storage_path=storage_path)
    assert result.metrics["seen"] == 2 * [list("012345")]
    assert state_of(result.checkpoint) == 6


def test_a_late_rank_reads_a_checkpoint_that_retention_has_deleted(fit):
    def rank_main(rank):
        one_epoch(rank)
        first = Path(tune.get_context().get_trial_dir(), "checkpoint_000000")
        wait_for(lambda: not first.exists(), "retention")

    def train(config):
        report_with(1, {"step": 1})
        launch(rank_main)

    (result,) = fit(train, num_to_keep=1)
    assert seen(result, 0) == seen(result, 1) == [1]
    assert checkpoint_folders(result) == ["checkpoint_000001"]


def test_a_rank_that_runs_ahead_gets_the_checkpoints_that_rank_0_goes_on_to_report(fit):
    def rank_main(rank):
        for epoch in range(1, 6):
            if rank == 0:
                wait_for(lambda: Path(f"ahead_{epoch}").exists())  # noqa: B023
            report_with(epoch, {"epoch": epoch})
            Path(f"ahead_{epoch}").touch()
            note(rank, state_of(tune.get_checkpoint()))

    def train(config):
        for child in [start_with({"RANK": str(rank)}, rank_main, rank) for rank in (0, 1)]:
            child.join()

    (result,) = fit(train, num_to_keep=1)
    assert seen(result, 0) == seen(result, 1) == [1, 2, 3, 4, 5]


def test_a_launch_that_lost_a_rank_does_not_put_the_next_out_of_step(fit):
    def train(config):
        launch(one_epoch, order=[0], name="first")
        launch(one_epoch, order=[1, 0], name="second")

    (result,) = fit(train)
    assert (seen(result, 0), seen(result, 1)) == ([0, 1], [1])


def test_a_rank_that_is_too_far_behind_is_told_so(fit):
    def rank_main(rank):
        if rank == 0:
            for _ in range(5):
                one_epoch(rank)
            return
        first = Path(tune.get_context().get_trial_dir(), "checkpoint_000000")
        wait_for(lambda: not first.exists(), "retention")
        with pytest.raises(tune.TuneError, match="equally often on every rank"):
            tune.get_checkpoint()

    def train(config):
        report_with(1, {"step": 1})
        launch(rank_main)

    (result,) = fit(train, num_to_keep=1)
    assert result.error is None


def test_concurrent_trials_get_free_ports_whatever_the_driver_inherited(fit, monkeypatch, tmp_path):
    monkeypatch.setenv("MASTER_ADDR", "elsewhere.invalid")
    monkeypatch.setenv("MASTER_PORT", "29500")

    def train(config):
        with socket.socket() as server:
            server.bind((os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])))
            server.listen()
            (tmp_path / f"bound_{os.getpid()}").touch()
            wait_for(lambda: len(list(tmp_path.glob("bound_*"))) == 2, "the other trial")
            return {"address": "{}:{}".format(*server.getsockname())}

    addresses = {result.metrics["address"] for result in fit(train, num_samples=2)}
    assert len(addresses - {"127.0.0.1:29500"}) == 2


def test_a_port_that_is_claimed_or_in_use_is_not_given_out(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        claimed, other = rendezvous.Rendezvous(), rendezvous.Rendezvous()
        first, second = {}, {"MASTER_PORT": "29500"}
        claimed.open(first)
        taken = [int(first["MASTER_PORT"]), server.getsockname()[1]]
        monkeypatch.setattr(rendezvous, "_PORTS", taken)
        other.open(second)
        assert second == {}
        claimed.close()
        other.open(second)
        other.close()
        assert second == first


def test_a_rerun_puts_the_launchers_variables_back(fit, monkeypatch):
    def train(config):
        return {"port": os.environ["MASTER_PORT"]}

    (result,) = fit(train)
    monkeypatch.setenv("MASTER_PORT", "29500")
    monkeypatch.setenv("RANK", "1")
    before = dict(os.environ)
    (rerun,) = tune.rerun(train, result)
    assert rerun["port"] != "29500"
    assert dict(os.environ) == before
