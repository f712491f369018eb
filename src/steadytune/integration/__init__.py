"""Callbacks for training frameworks and trackers. Each module needs its own library."""

from steadytune._imports import refuser

__getattr__ = refuser(__name__)
