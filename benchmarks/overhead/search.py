"""One search, on steadytune or on Ray Tune: `search.py LIBRARY WORK STORAGE`.

It prints how many results the trials made, for the benchmark to check.
"""

import importlib
import sys
import tempfile

from work import PBT_INTERVAL, WORKS, saved_step, train_step

LIBRARY, NAME, STORAGE = sys.argv[1:]
tune = importlib.import_module(LIBRARY)
work = WORKS[NAME]


def instant(config):
    for step in range(work.reports):
        tune.report({"loss": config["x"] / (step + 1)})


def saving(config):
    step = 0
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            step = saved_step(folder)
    with tempfile.TemporaryDirectory() as folder:
        while step < work.reports:
            step += 1
            train_step(work, step, folder)
            metrics = {"loss": config["x"] / step, "step": step}
            tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(folder))


space = {"x": tune.uniform(0, 1)}
scheduler = None
if work.pbt:
    scheduler = importlib.import_module(f"{LIBRARY}.schedulers").PopulationBasedTraining(
        time_attr="training_iteration",
        perturbation_interval=PBT_INTERVAL,
        hyperparam_mutations=space,
        synch=True,
    )
results = tune.Tuner(
    saving if work.megabytes else instant,
    param_space=space,
    tune_config=tune.TuneConfig(
        metric="loss",
        mode="min",
        num_samples=work.trials,
        reuse_actors=work.reuse,
        scheduler=scheduler,
    ),
    run_config=tune.RunConfig(
        name="bench",
        storage_path=STORAGE,
        verbose=0,
        stop={"step": work.reports} if work.pbt else None,
        checkpoint_config=tune.CheckpointConfig(num_to_keep=1 if work.bucket else None),
    ),
).fit()
print(sum(result.metrics["training_iteration"] for result in results))
