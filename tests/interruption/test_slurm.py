"""The manual's job script, with a Lightning search, on a real SLURM."""

import importlib.util
import re
import sys
from pathlib import Path

import pytest
from support import history, wait_for

import steadytune as tune

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]

MANUAL = Path(__file__).parents[2] / "docs" / "resuming.md"
EPOCHS = 6
SEARCH = f"""
import os, time
from pathlib import Path

import lightning.pytorch as pl
import torch

import steadytune as tune
from steadytune.integration.pytorch_lightning import TuneReportCheckpointCallback

HERE = Path.cwd()


class Model(pl.LightningModule):
    def __init__(self, x):
        super().__init__()
        self.x = x
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch):
        # The job's first run waits for its signal in the third epoch, and the second in the fifth.
        run = int(os.environ.get("SLURM_RESTART_COUNT", 0))
        if run < 2 and self.current_epoch >= 2 + 2 * run:
            (HERE / f"held-{{run}}-{{self.x}}").touch()
            while not self.trainer.received_sigterm:
                time.sleep(0.05)
        return -self.weight  # so that the weight counts the batches

    def validation_step(self, batch):
        self.log_dict({{"epoch": float(self.current_epoch), "batches": self.weight}})

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)


def train(config):
    trainer = pl.Trainer(
        max_epochs={EPOCHS},
        accelerator="cpu",
        callbacks=[TuneReportCheckpointCallback(["epoch", "batches"])],
        enable_checkpointing=False,
        enable_progress_bar=False,
        logger=False,
    )
    batches = torch.utils.data.DataLoader(torch.ones(3, 1))
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            trainer.fit(Model(config["x"]), batches, batches, ckpt_path=f"{{folder}}/checkpoint")
    else:
        trainer.fit(Model(config["x"]), batches, batches)


tune.Tuner(
    train,
    param_space={{"x": tune.grid_search([0, 1])}},
    run_config=tune.RunConfig(name="exp", storage_path=HERE, resume=True),
    backend=tune.LocalBackend(num_cpus=2),
).fit()
"""


@pytest.mark.skipif(not importlib.util.find_spec("lightning"), reason="Lightning is not installed")
def test_a_search_outlasts_a_preemption_and_its_time_limit_with_every_epoch(slurm, tmp_path):
    def state():
        return slurm.run("squeue", "--noheader", "--states=all", f"--job={job}", "--format=%T")

    def wait_until(condition, what):
        wait_for(lambda: condition() or state() in ("COMPLETED", "FAILED"), what, timeout=240)
        assert condition(), (tmp_path / "output.txt").read_text()

    def wait_until_held(run):
        wait_until(lambda: len(list(tmp_path.glob(f"held-{run}-*"))) == 2, "both trials")

    def check_requeued(epochs):
        wait_until(lambda: state() == "PENDING", "the job to be requeued")
        for result in tune.load(tmp_path / "exp"):
            assert (result.status, result.reason) == ("PAUSED", "interrupted: SIGTERM")
            assert history(result, "epoch") == list(range(epochs))

    (tmp_path / "search.py").write_text(SEARCH)
    (script,) = re.findall(r"```sh\n(#!/bin/bash\n#SBATCH.*?)```", MANUAL.read_text(), re.DOTALL)
    (tmp_path / "job.sh").write_text(script)
    options = "--parsable", "--cpus-per-task=2", "--ntasks=1", "--output=output.txt"
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    job = slurm.run("sbatch", *options, "job.sh", cwd=tmp_path, PATH=path, HOME=str(tmp_path))

    wait_until_held(run=0)
    urgent = "--partition=urgent", "--exclusive", "--output=/dev/null"
    slurm.run("sbatch", *urgent, "--wrap=true")
    check_requeued(epochs=2)

    wait_until_held(run=1)
    slurm.run("scancel", "--batch", "--signal=USR1", job)  # as it does before the time limit
    check_requeued(epochs=4)

    wait_until(lambda: state() == "COMPLETED", "the job's end")
    results = tune.load(tmp_path / "exp")
    assert [result.status for result in results] == ["TERMINATED"] * 2
    for result in results:
        assert history(result, "epoch") == list(range(EPOCHS))
        assert history(result, "batches") == [3 * (epoch + 1) for epoch in range(EPOCHS)]
