"""steadytune and Ray Tune on one Ray cluster: trials per second, and reports per second.

Both run the same function, with `reuse_actors=True`, on a node of 2 CPUs. They take turns, so that
a drift in the machine's speed falls on both. The time is that of `fit`, so it includes starting
the actors. Exits with 1 if a target is missed.
"""

import argparse
import importlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

# Each: trials, reports per trial, and how many times Ray Tune's rate is the target.
WORK = {"trials": (2000, 1, 5), "reports": (2, 5000, 2)}


def seconds_to_fit(library, trials, reports):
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


def main():
    import cluster as this  # by name, so that the drivers can import the function
    from clusters import Cluster

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=WORK)
    parser.add_argument("--share", type=float, default=1, help="of the work, for a quick look")
    options = parser.parse_args()
    is_met = True
    with Cluster(python_path=[Path(__file__).parent]) as cluster:
        cluster.add_node(num_cpus=2)

        def measure(library, trials, reports):
            driver = cluster.driver()
            driver.start(this.seconds_to_fit, library, trials, reports)
            seconds = driver.result(timeout=3600)
            driver.close()
            return seconds

        for unit, (trials, reports, target) in WORK.items():
            if options.only not in (None, unit):
                continue
            trials = max(2, int(trials * options.share))
            reports = int(reports * options.share) or 1
            rates = {"steadytune": [], "ray.tune": []}
            for _ in range(options.repeats):
                for library, found in rates.items():
                    found.append(trials * reports / measure(library, trials, reports))
            for library, found in rates.items():
                print(
                    f"{library:>10}: {trials} trials of {reports} reports, "
                    f"{statistics.median(found):.0f} {unit} per second "
                    f"({min(found):.0f} to {max(found):.0f})",
                    flush=True,
                )
            ratio = statistics.median(rates["steadytune"]) / statistics.median(rates["ray.tune"])
            is_met &= ratio >= target
            print(f"{ratio:.1f} times Ray Tune's {unit} per second; the target is {target}\n")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
