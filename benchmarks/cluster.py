"""steadytune and Ray Tune on one Ray cluster: trials per second, and reports per second.

Both run the same function, with `reuse_actors=True`, on a node of 2 CPUs. They take turns, so that
a drift in the machine's speed falls on both. The time is that of `fit`, so it includes starting
the actors. The benchmark fails only if a trial or a report is missing.
"""

import argparse
import importlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

# For each unit that is counted per second: how many trials run, and how often each reports.
WORK = {"trials": (2000, 1), "reports": (2, 5000)}
LIBRARIES = ("steadytune", "ray.tune")


def seconds_to_fit(library, trials, reports):
    """Time one search, in a driver's process on the cluster, and check its results."""
    import ray

    tune = importlib.import_module(library)

    def train(config):
        for step in range(reports):
            tune.report({"loss": config["x"] / (step + 1)})

    ray.init(log_to_driver=False)
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        results = tune.Tuner(
            train,
            param_space={"x": tune.uniform(0, 1)},
            tune_config=tune.TuneConfig(
                metric="loss", mode="min", num_samples=trials, reuse_actors=True
            ),
            run_config=tune.RunConfig(name="bench", storage_path=folder, verbose=0),
        ).fit()
        seconds = time.perf_counter() - began
        assert [each.metrics["training_iteration"] for each in results] == [reports] * trials
    ray.shutdown()
    return seconds


def seconds_in_new_driver(cluster, library, trials, reports):
    import cluster as this_module  # by name, so that the driver can import the function

    driver = cluster.driver()
    driver.start(this_module.seconds_to_fit, library, trials, reports)
    seconds = driver.result(timeout=3600)
    driver.close()
    return seconds


def compare(cluster, unit, trials, reports, repeats):
    """Run one piece of work on both libraries in turns, and print their rates."""
    rates = {library: [] for library in LIBRARIES}
    for _ in range(repeats):
        for library in LIBRARIES:
            seconds = seconds_in_new_driver(cluster, library, trials, reports)
            rates[library].append(trials * reports / seconds)
    for library, found in rates.items():
        print(
            f"{library:>10}: {trials} trials of {reports} reports, "
            f"{statistics.median(found):.0f} {unit} per second "
            f"({min(found):.0f} to {max(found):.0f})"
        )
    ratio = statistics.median(rates["steadytune"]) / statistics.median(rates["ray.tune"])
    print(f"{ratio:.1f} times Ray Tune's {unit} per second\n", flush=True)


def main():
    """Start a cluster of one node, and compare the chosen work on it."""
    from clusters import Cluster

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", choices=WORK)
    parser.add_argument("--share", type=float, default=1, help="of the work, for a quick look")
    options = parser.parse_args()
    units = [options.only] if options.only else list(WORK)
    with Cluster(python_path=[Path(__file__).parent]) as cluster:
        cluster.add_node(num_cpus=2)
        for unit in units:
            all_trials, all_reports = WORK[unit]
            trials = max(2, int(all_trials * options.share))
            reports = max(1, int(all_reports * options.share))
            compare(cluster, unit, trials=trials, reports=reports, repeats=options.repeats)


if __name__ == "__main__":
    main()
