"""PBT on a real cluster and a bucket, while nodes are replaced and the driver is killed.

16 trials keep one checkpoint each. Every 15 s a node is killed without warning and another joins,
and twice the driver is killed and started again. A trial's weights are a hash of every step and
rate that led to them, so one wrong or skipped restore changes its final value.

    python -m cluster_soak    # in the tests' folder
"""

import argparse
import random
import tempfile
import time
import zlib
from pathlib import Path

import servers
from clusters import Cluster
from support import report_with, state_of

import steadytune as tune

TRIALS = 16
NODES = 2
SLOTS = 2
REPLACE_EVERY_S = 15


def weights_after(weights, step, rate):
    return zlib.crc32(f"{weights}/{step}/{rate}".encode())


def train(config):
    state = state_of(tune.get_checkpoint(), {"step": 0, "weights": 0, "score": 0})
    for step in range(state["step"] + 1, config["steps"] + 1):
        time.sleep(0.25)
        before = state["weights"]
        weights = weights_after(before, step, config["rate"])
        state = {"step": step, "weights": weights, "score": state["score"] + config["rate"]}
        report_with(state, {**state, "before": before})


def search(uri, steps):
    scheduler = tune.schedulers.PopulationBasedTraining(
        "training_iteration",
        perturbation_interval=10,
        hyperparam_mutations={"rate": tune.uniform(0, 1)},
    )
    tune.Tuner(
        train,
        param_space={"steps": steps},
        tune_config=tune.TuneConfig(
            mode="max", metric="score", scheduler=scheduler, num_samples=TRIALS, reuse_actors=True
        ),
        run_config=tune.RunConfig(
            name="soak",
            storage_path=uri,
            resume=True,
            checkpoint_config=tune.CheckpointConfig(num_to_keep=1),
            failure_config=tune.FailureConfig(max_failures=-1),
        ),
    ).fit()


def check(results, steps, keys):
    """Follow each trial's weights from the start, through its clones, to its last checkpoint.

    Returns the checkpoints among the bucket's `keys` that retention should have deleted.
    """
    assert [result.status for result in results] == ["TERMINATED"] * TRIALS
    rows = {each.trial_id: each.metrics_dataframe.to_dict("records") for each in results}
    for result in results:
        clones = {clone.position: clone for clone in result.lineage}
        step = 0
        starts = {0}
        for position, row in enumerate(rows[result.trial_id]):
            if clone := clones.get(position):
                step = clone.donor_iteration
                starts = {each["weights"] for each in rows[clone.donor] if each["step"] == step}
            assert row["step"] == row["training_iteration"] == step + 1, row
            assert row["before"] in starts, row
            assert row["weights"] == weights_after(row["before"], step + 1, row["config/rate"]), row
            step += 1
            starts = {row["weights"]}
        if len(rows[result.trial_id]) not in clones:  # or it was cloned from a final checkpoint
            assert step == steps, result
        assert {state_of(result.checkpoint)["weights"]} == starts, result
    kept = {each.checkpoint.path for each in results} | {results.get_best_checkpoint().path}
    stored = {key.rpartition("/")[0].partition("soak/")[2] for key in keys if "/checkpoint_" in key}
    return stored - {path.partition("soak/")[2] for path in kept}


def main():
    import cluster_soak as this  # by name, so that the drivers and nodes can import it

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50)
    steps = parser.parse_args().steps
    rng = random.Random(0)
    with (
        tempfile.TemporaryDirectory() as folder,
        servers.s3_server(Path(folder)) as server,
        Cluster(server.endpoint) as cluster,
    ):
        bucket = server.new_bucket()
        for _ in range(NODES):
            cluster.add_node(SLOTS)

        def start_driver():
            driver = cluster.driver()
            driver.start(this.search, bucket.uri, steps)
            return driver

        began = replaced_at = time.monotonic()
        driver = start_driver()
        kills_at = [began + 25, began + 55]
        replaced = 0
        while not driver.has_returned():
            time.sleep(0.1)
            if time.monotonic() - replaced_at >= REPLACE_EVERY_S:
                replaced_at += REPLACE_EVERY_S
                replaced += 1
                cluster.kill(rng.choice(cluster.nodes))
                cluster.add_node(SLOTS)
            if kills_at and time.monotonic() >= kills_at[0]:
                del kills_at[0]
                driver.popen.kill()
                driver.popen.wait()
                driver = start_driver()
        driver.result()
        seconds = time.monotonic() - began
        assert not kills_at, "the run ended before the driver was killed twice: raise --steps"
        results = tune.load(f"{bucket.uri}/soak", storage_options=bucket.storage_options)
        keys = bucket.keys()
        garbage = check(results, steps, keys)
        assert not garbage, f"checkpoints that retention does not name: {garbage}"
        errors = sum(key.endswith("/error.txt") for key in keys)
        print(
            f"{TRIALS} trials finished with the right values in {seconds:.0f} s, through "
            f"{replaced} replaced nodes and 2 killed drivers. {errors} trials lost their node at "
            f"least once, and there were {sum(len(each.lineage) for each in results)} clones."
        )


if __name__ == "__main__":
    main()
