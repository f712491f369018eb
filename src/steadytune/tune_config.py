"""`TuneConfig` and `ResumeConfig`, where Ray Tune has them."""

from steadytune.config import ResumeConfig, TuneConfig

__all__ = ["ResumeConfig", "TuneConfig"]
