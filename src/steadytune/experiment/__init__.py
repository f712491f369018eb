"""The facts of a run: its records, the state that they fold into, and retention. No I/O.

`Trial` is the only public name here.
"""

from steadytune.experiment.trial import Trial

__all__ = ["Trial"]
