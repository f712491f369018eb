"""The `Trial` objects that users' hooks get. Each trial has one, for as long as the driver runs."""

from steadytune.checkpoint import Checkpoint
from steadytune.experiment.analysis import Analysis
from steadytune.experiment.objects import Objects
from steadytune.experiment.state import CheckpointState, RunState, TrialState
from steadytune.experiment.trial import Trial
from steadytune.resources import PlacementGroupFactory, as_factory
from steadytune.storage.exports import Exports
from steadytune.storage.site import Site


class Views:
    """Implements `Surroundings`."""

    def __init__(
        self, state: RunState, trainable_name: str, objects: Objects, site: Site, exports: Exports
    ) -> None:
        self.state = state
        self.trainable_name = trainable_name
        self.decode = objects.decode
        self._site, self._exports = site, exports
        self._by_id: dict[str, Trial] = {}
        self._all: list[Trial] = []
        self._analyses: dict[str, _Analysis] = {}

    def of(self, trial_id: str) -> Trial:
        if trial_id not in self._by_id:
            self._by_id[trial_id] = Trial(self.state.trials[trial_id], self)
        return self._by_id[trial_id]

    def all(self) -> list[Trial]:
        if missing := len(self.state.trials) - len(self._all):
            newest = zip(range(missing), reversed(self.state.trials), strict=False)
            self._all += reversed([self.of(trial_id) for _, trial_id in newest])
        return self._all

    def path(self, trial: TrialState) -> str:
        return self._site.run.store.locate(trial.created.folder)

    def local_path(self, trial: TrialState) -> str:
        return self._site.local_folder(trial.created.folder)

    def checkpoint(self, checkpoint: CheckpointState) -> Checkpoint:
        return self._site.checkpoint(checkpoint)

    def resources(self, trial: TrialState) -> PlacementGroupFactory:
        return as_factory(trial.resources)

    def metric_analysis(self, trial: TrialState) -> dict[str, dict[str, float]]:
        # The driver holds no history, so this reads on in the trial's exported results.
        analysis = self._analyses.get(trial.id)
        if analysis is None or analysis.attempts != trial.attempts or analysis.rows > trial.length:
            analysis = self._analyses[trial.id] = _Analysis(trial.attempts)
        if analysis.rows < trial.length:
            rows, analysis.offset = self._exports.read(trial.created.folder, analysis.offset)
            for row in rows:
                analysis.add(row)
        return analysis.summary()


class _Analysis(Analysis):
    def __init__(self, attempts: int) -> None:
        super().__init__()
        self.attempts = attempts
        self.offset = 0  # in result.json
