"""What the benchmark asks of each tuner. Every timed process imports this, so it is light."""

import os
import time
from collections import namedtuple

# The fields of a piece of work, after its title, with their defaults. A dataclass would add its
# import to the time of every process.
_DEFAULTS = {
    "trials": 1,
    "reports": 1,  # of each trial; None if the work has a script of its own, named as it is
    "reuse": False,  # whether a worker runs one trial after another
    "step_s": 0,  # of sleep before each report that has a checkpoint
    "megabytes": 0,  # in each report's checkpoint; 0 for none
    "pbt": False,
    "bucket": False,  # whether the experiment is stored in MinIO
    "rival": "ray.tune",
}
Work = namedtuple("Work", ["title", *_DEFAULTS], defaults=_DEFAULTS.values())

WORKS = {
    "one": Work("One instant trial"),
    "fresh": Work("40 instant trials, a process each", trials=40),
    "reused": Work("2,000 instant trials, reused workers", trials=2000, reuse=True),
    "reports": Work("2 trials of 5,000 reports", trials=2, reports=5000),
    "pbt": Work("Synchronous PBT", trials=8, reports=12, step_s=0.1, megabytes=1, pbt=True),
    "minio": Work("MinIO", trials=2, reports=40, step_s=0.25, megabytes=32, bucket=True),
    "optuna": Work("10,000 instant trials", trials=10_000, reuse=True, rival="optuna"),
    "digits": Work("PyTorch digits, 32 trials under ASHA", trials=32, reports=None),
}
PBT_INTERVAL = 3


def train_step(work, step, folder):
    """Stands for training: takes the step's time, and saves its weights in `folder`."""
    time.sleep(work.step_s)
    with open(os.path.join(folder, "weights"), "wb") as file:
        file.write(step.to_bytes(4) * (work.megabytes * 10**6 // 4))


def saved_step(folder):
    with open(os.path.join(folder, "weights"), "rb") as file:
        return int.from_bytes(file.read()[:4])
