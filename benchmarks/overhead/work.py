"""What the benchmark asks of each tuner. Every timed process imports this, so it is light."""

import os
import time
from collections import namedtuple

# `reports` are per trial. Each follows `step_s` of sleep, and has a checkpoint if `megabytes`.
# `target` is how many times faster than `rival` steadytune is to be.
Work = namedtuple(
    "Work",
    "title target trials reports reuse step_s megabytes pbt bucket rival",
    defaults=(1, 1, False, 0, 0, False, False, "ray.tune"),
)

WORKS = {
    "one": Work("One instant trial", 20),
    "fresh": Work("40 instant trials, a process each", 80, trials=40),
    "reused": Work("2,000 instant trials, reused workers", 50, trials=2000, reuse=True),
    "reports": Work("2 trials of 5,000 reports", 20, trials=2, reports=5000),
    "pbt": Work("Synchronous PBT", 11, trials=8, reports=12, step_s=0.1, megabytes=1, pbt=True),
    "minio": Work("MinIO", 2.5, trials=2, reports=40, step_s=0.25, megabytes=32, bucket=True),
    "optuna": Work("10,000 instant trials", 3, trials=10_000, reuse=True, rival="optuna"),
    "digits": Work("PyTorch digits, 32 trials under ASHA", None, trials=32, reports=None),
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
