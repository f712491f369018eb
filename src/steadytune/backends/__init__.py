"""Backends start and end workers, and carry their messages."""

from steadytune.backends.local import LocalBackend
from steadytune.backends.ray import RayBackend

__all__ = ["LocalBackend", "RayBackend"]
