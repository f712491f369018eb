"""`TrialFacts`: what `get_context` tells of a trial."""

from typing import Any, NamedTuple

from steadytune.experiment.records import Resources


class TrialFacts(NamedTuple):
    """A worker has these from its `Start`, and a descendant asks the worker for them."""

    trial: str  # the id
    name: str
    folder: str
    experiment: str
    resources: Resources
    config: dict[Any, Any]
    seed: int = 0
    repeat: int = 0
