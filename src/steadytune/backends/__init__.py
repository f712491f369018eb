"""Backends start and end workers, and carry their messages."""

from steadytune.backends.local import LocalBackend

__all__ = ["LocalBackend"]
