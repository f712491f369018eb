"""`TuneError`, where Ray Tune has it."""

from steadytune.errors import TuneError

__all__ = ["TuneError"]
