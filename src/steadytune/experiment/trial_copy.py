"""What a pickled or deep-copied `Trial` takes along in place of its driver."""

import copy
import pickle
from dataclasses import dataclass
from typing import Any, Self

from steadytune.experiment.state import CheckpointState, TrialState
from steadytune.experiment.values import Json, decode


@dataclass(frozen=True)
class Detached:
    """Implements `TrialSource` for one trial, as it was when it was copied."""

    trainable_name: str
    pickles: dict[str, bytes]  # of the objects in its configs, by key
    folder: str
    local_folder: str
    latest_checkpoint: Any
    request: Any
    analysis: dict[str, dict[str, float]]

    def decode(self, value: Json) -> Any:
        return decode(value, lambda key: pickle.loads(self.pickles[key]))

    def config(self, trial: TrialState) -> Any:
        return self.decode(trial.config)

    def path(self, trial: TrialState) -> str:
        return self.folder

    def local_path(self, trial: TrialState) -> str:
        return self.local_folder

    def checkpoint(self, checkpoint: CheckpointState) -> Any:
        return self.latest_checkpoint

    def resources(self, trial: TrialState) -> Any:
        return self.request

    def metric_analysis(self, trial: TrialState) -> dict[str, dict[str, float]]:
        return copy.deepcopy(self.analysis)

    def detached(self, trial: TrialState) -> Self:
        return self
