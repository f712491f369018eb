"""Logs each trial as one run of Weights & Biases.

The callback's hooks run in the driver, and must not wait for a server. So they only append to a
file, which another process reads and sends. A run has its trial's id, by which a resume finds it.

    _callback.py   `WandbLoggerCallback`
    _sender.py     the driver's end of that file, and the process's start and end
    _process.py    the process, which makes the calls to wandb
    _setup.py      `setup_wandb`, for a trial that logs by itself
    _runs.py       what both ways share: the key, the config and the start of a run
"""

from steadytune._imports import refuser
from steadytune.integration.wandb._callback import WandbLoggerCallback
from steadytune.integration.wandb._setup import setup_wandb

__all__ = ["WandbLoggerCallback", "setup_wandb"]

__getattr__ = refuser(__name__, __all__)
