"""The time from one PyTorch trial's pause to the next one's first step, beyond saving and loading.

Four trials take turns on one CPU under synchronous PBT, with a checkpoint of 10 MB at each step.
Run it with `make bench-turnover`. It fails only if a trial resumes with the wrong weights.
"""

import argparse
import itertools
import json
import statistics
import tempfile
import time
from pathlib import Path

import torch

import steadytune as tune

PARTS = (
    "in the report that pauses, which copies and hashes the checkpoint",
    "from there until the next trial is in its trainable",
    "for that trial to build its model and load the checkpoint",
)
TRIALS = 4
STEPS = 6
WIDTH = 1581  # a square layer of this width has 10 MB of weights


def train(config):
    entered = time.time()
    model = torch.nn.Linear(WIDTH, WIDTH)
    optimizer = torch.optim.SGD(model.parameters(), lr=config["lr"])
    step = 0
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            step, total, weights = torch.load(f"{folder}/state.pt")
        model.load_state_dict(weights)
        assert model.weight.sum() == total
    loaded = time.time()
    loss = model(torch.ones(WIDTH)).square().mean()
    loss.backward()
    optimizer.step()
    with tempfile.TemporaryDirectory() as folder:
        torch.save((step + 1, model.weight.sum(), model.state_dict()), f"{folder}/state.pt")
        saved = time.time()
        try:
            tune.report({"loss": loss.item()}, checkpoint=tune.Checkpoint.from_directory(folder))
        finally:
            with open(config["log"], "a") as log:
                print(json.dumps([step, entered, loaded, saved, time.time()]), file=log)


def turnovers(reuse):
    """The seconds of the `PARTS` of each turn-over to a trial that resumes."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        space = {"lr": tune.loguniform(1e-5, 1e-4)}
        scheduler = tune.schedulers.PopulationBasedTraining(
            "training_iteration", perturbation_interval=1, hyperparam_mutations=space, synch=True
        )
        results = tune.Tuner(
            train,
            param_space=space | {"log": str(log)},
            tune_config=tune.TuneConfig(
                metric="loss",
                mode="min",
                scheduler=scheduler,
                num_samples=TRIALS,
                reuse_actors=reuse,
            ),
            run_config=tune.RunConfig(
                storage_path=folder, verbose=0, stop={"training_iteration": STEPS}
            ),
            backend=tune.LocalBackend(num_cpus=1),
        ).fit()
        assert not results.errors, results.errors
        attempts = [json.loads(line) for line in log.read_text().splitlines()]
    return [
        (paused - saved, entered - paused, loaded - entered)
        for (*_, saved, paused), (step, entered, loaded, *_) in itertools.pairwise(attempts)
        if step
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    found = {False: [], True: []}
    for _ in range(repeats):
        for reuse, times in found.items():
            times += turnovers(reuse)
    for reuse, times in found.items():
        print(f"reuse_actors={reuse}: medians and quartiles of {len(times)} turn-overs")
        for part, seconds in zip(PARTS, zip(*times, strict=True), strict=True):
            low, middle, high = (1000 * each for each in statistics.quantiles(seconds, n=4))
            print(f"  {middle:3.0f} ms ({low:.0f} to {high:.0f}) {part}")


if __name__ == "__main__":
    main()
