"""Small searches that run unchanged on Ray Tune and on steadytune: only `tune` differs.

Each takes the library and a `run_config` maker, and returns a `ResultGrid`.
"""

import importlib
import json
import os
import re
import tempfile
from pathlib import Path

SCRIPTS = {}


def script(function):
    SCRIPTS[function.__name__] = function
    return function


def fit(tune, trainable, space=None, run=None, **settings):
    settings = {"max_concurrent_trials": 1, **settings}
    config = tune.TuneConfig(**settings)
    return tune.Tuner(trainable, param_space=space, tune_config=config, run_config=run).fit()


def stepping(tune, steps=5, saves=False):
    def train(config):
        start = 0
        if checkpoint := tune.get_checkpoint():
            with checkpoint.as_directory() as folder:
                start = int(Path(folder, "step").read_text())
        for step in range(start + 1, steps + 1):
            if step == config.get("fails_at") and not checkpoint:
                raise ValueError("on purpose")
            metrics = {"loss": config["x"] / step, "val": {"step": step}}
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "step").write_text(str(step))
                saved = tune.Checkpoint.from_directory(folder) if saves else None
                tune.report(metrics, checkpoint=saved)

    return train


GOAL = {"metric": "loss", "mode": "min", "reuse_actors": True}


@script
def grid_times_samples(tune, run):
    space = {"x": tune.grid_search([1, 2]), "deep": {"y": tune.grid_search(["a", "b"])}}
    return fit(tune, stepping(tune, 1), space, run(), num_samples=2, **GOAL)


@script
def points_first(tune, run):
    search = tune.search.BasicVariantGenerator([{"x": 7}], max_concurrent=1)
    space = {"x": tune.choice([1]), "y": tune.grid_search([1, 2])}
    settings = {"search_alg": search, "num_samples": 2, "max_concurrent_trials": None}
    return fit(tune, stepping(tune, 1), space, run(), **settings, **GOAL)


@script
def conditional_values(tune, run):
    space = {"y": tune.grid_search([1, 2]), "x": tune.sample_from(lambda config: 3 * config["y"])}
    return fit(tune, stepping(tune, 1), space, run(), **GOAL)


@script
def returned_dict(tune, run):
    return fit(tune, lambda config: {"loss": config["x"]}, {"x": 2}, run(), **GOAL)


@script
def yielded_numbers(tune, run):
    def train(config):
        yield from (3, 2)

    return fit(tune, train, {}, run(), mode="min")


@script
def stop_dict(tune, run):
    space = {"x": tune.grid_search([1, 9])}
    return fit(tune, stepping(tune), space, run(stop={"val/step": 3, "loss": 9}), **GOAL)


@script
def plateau_stopper(tune, run):
    stop = tune.stopper.TrialPlateauStopper("loss", std=0.1, num_results=2, grace_period=2)
    space = {"x": tune.grid_search([1, 2])}
    return fit(tune, stepping(tune, 9), space, run(stop=stop), **GOAL)


@script
def asha(tune, run):
    scheduler = tune.schedulers.ASHAScheduler(max_t=8, reduction_factor=2)
    space = {"x": tune.grid_search([4, 6, 2, 3, 5, 1])}
    return fit(tune, stepping(tune, 9), space, run(), scheduler=scheduler, **GOAL)


@script
def median_rule(tune, run):
    scheduler = tune.schedulers.MedianStoppingRule("training_iteration", grace_period=2)
    space = {"x": tune.grid_search([1, 2, 3, 9, 2])}
    return fit(tune, stepping(tune), space, run(), scheduler=scheduler, **GOAL)


@script
def kept_checkpoints(tune, run):
    keep = tune.CheckpointConfig(2, "loss", "min")
    return fit(tune, stepping(tune, saves=True), {"x": 1}, run(checkpoint_config=keep), **GOAL)


@script
def failure_and_retry(tune, run):
    space = {"x": 1, "fails_at": tune.grid_search([1, 3])}
    retry = tune.FailureConfig(max_failures=1)
    return fit(tune, stepping(tune, saves=True), space, run(failure_config=retry), **GOAL)


@script
def trainable_class(tune, run):
    class Counter(tune.Trainable):
        def step(self):
            return {"loss": 1 / (self.iteration + 1), "done": self.iteration == 4}

        def save_checkpoint(self, checkpoint_dir):
            return {}

        def load_checkpoint(self, checkpoint):
            pass

    every = tune.CheckpointConfig(checkpoint_frequency=2)
    return fit(tune, Counter, {"x": 1}, run(checkpoint_config=every), **GOAL)


def observe(library, name, folder):
    """Run one script, and return what a user could see of it, as plain data."""
    tune = importlib.import_module(library)
    for submodule in ("schedulers", "search", "stopper"):
        importlib.import_module(f"{library}.{submodule}")

    def run(**settings):
        return tune.RunConfig(
            name=name, storage_path=os.path.join(folder, library), verbose=0, **settings
        )

    results = SCRIPTS[name](tune, run)
    trials = sorted(results, key=lambda result: re.search(r"_(\d{5})", result.path)[1])
    return {
        "trials": [_trial(result) for result in trials],
        "errors": results.num_errors,
        "columns": sorted(results.get_dataframe().columns),
        "best": results.get_best_result().config,
    }


def _trial(result):
    lines = Path(result.path, "result.json").read_text().splitlines()
    return {
        "config": json.loads(Path(result.path, "params.json").read_text()),
        "losses": [json.loads(line).get("loss") for line in lines],
        "iterations": [json.loads(line)["training_iteration"] for line in lines],
        "keys": sorted(result.metrics) if lines else None,
        "history columns": sorted(result.metrics_dataframe.columns) if lines else None,
        "kept": [metrics["training_iteration"] for _, metrics in result.best_checkpoints or ()],
        "files": sorted(os.listdir(result.path)),
    }
