"""`Trainable` and `with_parameters`, where Ray Tune has them."""

from steadytune.worker.trainable import Trainable
from steadytune.worker.wrappers import with_parameters

__all__ = ["Trainable", "with_parameters"]
