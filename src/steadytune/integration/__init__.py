"""Callbacks for training frameworks and trackers. Each module needs its own library."""

from steadytune.not_offered import refuser

__getattr__ = refuser(__name__)
