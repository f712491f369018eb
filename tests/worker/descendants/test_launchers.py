"""Two real ranks under torchrun, accelerate, Lightning and `torch.multiprocessing.spawn`."""

import json
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest
from servers import free_port
from support import history, run_script, start_script, wait_for

import steadytune as tune

pytestmark = pytest.mark.heavy

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]

# Each rank writes a line of JSON for each step that it takes. `--mishap` names a step, a rank and
# what happens there, once.
TRAIN = """
import argparse, json, os, pathlib, signal, tempfile, time
import torch
import torch.distributed as dist
import steadytune as tune

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=4)
parser.add_argument("--mishap", action="append", default=[])
parser.add_argument("--meet", action="store_true")
options = parser.parse_args()
trial = pathlib.Path(tune.get_context().get_trial_dir())

dist.init_process_group("gloo")
rank = dist.get_rank()
pathlib.Path(f"pid_{os.getpid()}").touch()
pathlib.Path(f"pid_{os.getppid()}").touch()
if options.meet:
    pathlib.Path(f"met_{trial.name}").touch()
    while len(list(pathlib.Path().glob("met_*"))) < 2:
        time.sleep(0.01)

step, weights, momentum = 0, torch.zeros(3), torch.zeros(3)
if checkpoint := tune.get_checkpoint():
    with checkpoint.as_directory() as folder:
        step, weights, momentum = torch.load(f"{folder}/state.pt")
for step in range(step + 1, options.steps + 1):
    dist.barrier()
    for mishap in options.mishap:
        if mishap.startswith(f"{step}:{rank}:") and not os.path.exists(mishap):
            pathlib.Path(mishap).touch()
            if mishap.endswith("raise"):
                raise RuntimeError("this rank is broken")
            if mishap.endswith("kill"):
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(1000)
    target = torch.randn(3, generator=torch.Generator().manual_seed(10 * step + rank))
    gradient = weights - target
    dist.all_reduce(gradient)
    momentum = 0.9 * momentum + gradient
    weights = weights - 0.1 * momentum
    with open(trial / f"files/steps_{rank}", "a") as file:
        print(json.dumps([step, weights.tolist()]), file=file)
    with tempfile.TemporaryDirectory() as folder:
        torch.save((step, weights, momentum), f"{folder}/state.pt")
        metrics = {"step": step, "rank": rank, "port": int(os.environ["MASTER_PORT"])}
        tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(folder))
dist.destroy_process_group()
"""

LIGHTNING = """
import os, pathlib
import lightning.pytorch as pl
import torch
import steadytune as tune
from steadytune.integration.pytorch_lightning import TuneReportCheckpointCallback

HERE = pathlib.Path.cwd()

class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        (HERE / f"pid_{os.getpid()}").touch()
        if self.current_epoch == 2 and self.global_rank == 1 and (HERE / "break").exists():
            (HERE / "break").unlink()
            raise RuntimeError("this rank is broken")
        if self.global_rank == 0:
            self.log("epoch_number", self.current_epoch + 1.0, rank_zero_only=True)
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

def train(strategy, devices=2, epochs=10**6):
    trainer = pl.Trainer(
        accelerator="cpu", devices=devices, strategy=strategy, max_epochs=epochs, logger=False,
        enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False,
        callbacks=[TuneReportCheckpointCallback("epoch_number", on="train_epoch_end")],
    )
    checkpoint = tune.get_checkpoint() if devices > 1 else None
    path = f"{checkpoint.path}/checkpoint" if checkpoint else None
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(2, 1)), ckpt_path=path)
"""


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch, tmp_path):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text(TRAIN)


def steps_of(result, rank):
    lines = Path(result.path, f"files/steps_{rank}").read_text().splitlines()
    return [json.loads(line) for line in lines]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until_none_is_left(count):
    pids = [int(path.name.removeprefix("pid_")) for path in Path().glob("pid_*")]
    assert len(pids) == count
    wait_for(lambda: not any(map(is_running, pids)), "the ranks and their launcher to end")


def test_torchrun_resumes_after_a_kill_of_the_driver_as_if_nothing_had_happened(tmp_path):
    source = f"""
        import steadytune as tune

        command = tune.Command({TORCHRUN} + ["train.py", "--mishap", "${{config.mishap}}"])
        tune.Tuner(
            command,
            param_space={{"mishap": tune.grid_search(["3:0:hang", "none"])}},
            tune_config=tune.TuneConfig(max_concurrent_trials=1),
            run_config=tune.RunConfig(name="exp", storage_path=".", resume=True, verbose=0),
        ).fit()
    """
    with start_script(tmp_path, source) as driver:
        try:
            wait_for(Path("3:0:hang").exists, "the third step", timeout=170)
        finally:
            driver.send_signal(signal.SIGKILL)
    wait_until_none_is_left(3)
    run_script(tmp_path, source)
    killed, calm = tune.load(tmp_path / "exp")
    assert history(killed, "step") == history(killed) == [1, 2, 3, 4]
    assert history(killed, "rank") == [0, 0, 0, 0]
    assert steps_of(killed, 0) == steps_of(killed, 1) == steps_of(calm, 0)


def test_a_rank_that_dies_costs_a_retry_and_leaves_no_process(fit):
    port = free_port()
    arguments = ["train.py", "--mishap=2:0:kill", "--mishap=3:1:raise"]
    command = tune.Command(TORCHRUN + arguments, env={"MASTER_PORT": str(port)})
    (result,) = fit(command, max_failures=1)
    assert history(result, "step") == [step for step, _ in steps_of(result, 1)] == [1, 2]
    assert history(result, "port") == [port, port]
    assert "exited with status 1" in str(result.error)
    wait_until_none_is_left(6)


def test_torchrun_and_accelerate_run_side_by_side_until_they_are_stopped(fit, monkeypatch):
    monkeypatch.setenv("MASTER_PORT", "29500")
    monkeypatch.setenv("RANK", "1")
    accelerate = "accelerate.commands.launch --multi_gpu --num_processes 2"
    torchrun = "torch.distributed.run --nproc-per-node 2 --master-port 29500"
    line = f"{sys.executable} -m $0 train.py --meet --steps 1000000"
    command = tune.Command(["sh", "-c", line, "${config.launcher}"])
    results = fit(command, {"launcher": tune.grid_search([torchrun, accelerate])}, stop={"step": 2})
    assert not results.errors, results.errors[0]
    assert [history(result, "rank") for result in results] == [[0, 0], [0, 0]]
    assert len({result.metrics["port"] for result in results} - {29500}) == 2
    wait_until_none_is_left(6)


def test_spawned_ranks_are_known_with_and_without_their_group(tmp_path):
    source = """
        import json, multiprocessing, os, subprocess, sys
        import torch.distributed as dist
        import torch.multiprocessing as mp
        import steadytune as tune

        def rank_main(rank, size):
            child = f"import steadytune; steadytune.report(dict(by='child of {rank}'))"
            subprocess.run([sys.executable, "-c", child], check=True)
            tune.report({"by": f"{rank} before"})
            in_group(rank, size)

        def in_group(rank, size):
            dist.init_process_group("gloo", rank=rank, world_size=size)
            tune.report({"by": f"{rank} within"})
            dist.destroy_process_group()
            tune.report({"by": f"{rank} after"})

        def train(config):
            mp.spawn(rank_main, args=(2,), nprocs=2)
            mp.start_processes(rank_main, args=(1,), nprocs=1, start_method="fork")
            fork = multiprocessing.get_context("fork")
            children = [fork.Process(target=in_group, args=(rank, 2)) for rank in (0, 1)]
            for child in children:
                child.start()
            for child in children:
                child.join()

        run = tune.RunConfig(name="exp", storage_path=".", verbose=0)
        tune.Tuner(train, run_config=run).fit()
    """
    run_script(tmp_path, source)
    (result,) = tune.load(tmp_path / "exp")
    spawned = ["child of 0", "0 before", "0 within", "0 after"]
    assert (result.error, history(result, "by")) == (None, 2 * spawned + spawned[2:])


def test_lightning_ddp_in_a_command_reports_and_is_stopped(fit):
    Path("train.py").write_text(LIGHTNING + "train('ddp')")
    command = tune.Command([sys.executable, "train.py"])
    (result,) = fit(command, stop={"epoch_number": 2})
    assert (result.error, history(result, "epoch_number")) == (None, [1, 2])
    wait_until_none_is_left(2)


def test_lightning_in_a_function_retries_forked_ranks_refuses_ddp_and_alone_is_quiet(tmp_path):
    source = """
import warnings
strategies = {"strategy": tune.grid_search(["ddp_fork", "ddp"])}
run = tune.RunConfig(
    name="exp", storage_path=".", verbose=0, stop={"epoch_number": 4},
    failure_config=tune.FailureConfig(max_failures=1),
)
tune.Tuner(lambda config: train(config["strategy"]), param_space=strategies, run_config=run).fit()
warnings.filterwarnings("error", ".*outside a trial")
train("auto", devices=1, epochs=1)
"""
    Path("break").touch()
    run_script(tmp_path, LIGHTNING + source)
    forked, refused = tune.load(tmp_path / "exp")
    assert (forked.error, history(forked, "epoch_number")) == (None, [1, 2, 3, 4])
    assert not Path("break").exists()
    assert os.listdir(forked.checkpoint.path) == ["checkpoint"]
    assert 'Pass strategy="ddp_spawn" or "ddp_fork"' in str(refused.error)
    wait_until_none_is_left(5)
