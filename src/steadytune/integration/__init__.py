"""Callbacks for training frameworks and trackers. Each module needs its own library.

A framework's callback runs inside a trial, where it calls `report` for the user:

    keras.py, lightgbm.py, pytorch_lightning.py, xgboost.py   one for each framework
    transformers/                                             the same, for Hugging Face's Trainer
    _reporting.py                                             what those have in common

A tracker's callback runs in the driver, and sends results elsewhere:

    mlflow/   `MLflowLoggerCallback`
    wandb/    `WandbLoggerCallback`, and `setup_wandb` for a trial that logs by itself
"""

from steadytune._imports import refuser

__getattr__ = refuser(__name__)
