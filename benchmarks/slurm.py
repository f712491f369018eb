"""Short trials on a real one-node SLURM: `SlurmBackend` beside one `sbatch` job for each trial.

Run it with `make bench-slurm`, as root. Both ways use the node's four CPUs, and are timed from the
first command until no job is left. It fails only if a result is missing.
"""

import argparse
import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

from slurm_cluster import Slurm, why_unavailable

import steadytune as tune

JOBS = 4
SEARCH = """
import sys
import steadytune as tune

tune.Tuner(
    lambda config: {"loss": config["x"] ** 2},
    param_space={"x": tune.grid_search(list(range(int(sys.argv[1]))))},
    run_config=tune.RunConfig(name="exp", storage_path=".", verbose=0),
    backend=tune.SlurmBackend(max_jobs=int(sys.argv[2])),
).fit()
"""


def with_backend(slurm, folder, trials):
    slurm.start(sys.executable, "-c", SEARCH, trials, JOBS, cwd=folder).wait()
    assert tune.load(folder / "exp").num_terminated == trials


def with_a_job_each(slurm, folder, trials):
    for x in range(trials):
        script = f"{sys.executable} -c 'print({x} ** 2)'"
        slurm.run("sbatch", f"--output={x}.out", f"--wrap={script}", cwd=folder)
    while slurm.jobs():
        time.sleep(0.1)
    assert all(int((folder / f"{x}.out").read_text()) == x**2 for x in range(trials))


def measure(way, trials):
    """The seconds that one way takes on a new SLURM, and how many jobs it submits."""
    with contextlib.closing(Slurm()) as slurm, tempfile.TemporaryDirectory() as folder:
        slurm.wait_until_up()
        began = time.perf_counter()
        way(slurm, Path(folder), trials)
        return time.perf_counter() - began, len(slurm.jobs("all"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if reason := why_unavailable():
        sys.exit(f"SLURM cannot be started: {reason}")
    print(f"{options.trials} trials: the median of {options.repeats}, with the least and the most")
    for name, way in {"SlurmBackend": with_backend, "A job each": with_a_job_each}.items():
        times, jobs = zip(
            *(measure(way, options.trials) for _ in range(options.repeats)), strict=True
        )
        spread = f"({min(times):.1f} to {max(times):.1f})"
        print(f"{name:<14}{statistics.median(times):7.1f} s {spread}, {max(jobs)} jobs")


if __name__ == "__main__":
    main()
