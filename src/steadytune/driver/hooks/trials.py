"""The `Trial` objects that users' hooks get. Each trial has one, for as long as the driver runs."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from steadytune.checkpoint import Checkpoint
from steadytune.experiment.metric_stats import Analysis
from steadytune.experiment.objects import Objects
from steadytune.experiment.state import CheckpointState, RunState, TrialState
from steadytune.experiment.trial import Trial, relinking
from steadytune.experiment.trial_copy import Detached
from steadytune.experiment.values import copied
from steadytune.resources import PlacementGroupFactory, as_factory
from steadytune.storage.exports.trial_files import Exports
from steadytune.storage.writer.base import RunWriter


class TrialViews:
    """Implements `TrialSource`."""

    def __init__(
        self,
        state: RunState,
        trainable_name: str,
        objects: Objects,
        site: RunWriter,
        exports: Exports,
    ) -> None:
        self.state = state
        self.trainable_name = trainable_name
        self.decode = objects.decode
        self._site = site
        self._exports = exports
        self._by_id: dict[str, Trial] = {}
        self._all: list[Trial] = []
        self._objects = objects
        self._analyses: dict[str, _Analysis] = {}
        # A queue to another process pickles a trial on a thread of its own.
        self._analysing = threading.Lock()
        self._hook = threading.local()

    def of(self, trial_id: str) -> Trial:
        if trial_id not in self._by_id:
            self._by_id[trial_id] = Trial(self.state.trials[trial_id], self)
        return self._by_id[trial_id]

    def relinked(self) -> contextlib.AbstractContextManager[None]:
        """For loading a plug-in's state: the trials that it pickled itself are live again."""
        trials = self.state.trials
        return relinking(lambda trial_id: self.of(trial_id) if trial_id in trials else None)

    def all(self) -> list[Trial]:
        if missing := len(self.state.trials) - len(self._all):
            newest = zip(range(missing), reversed(self.state.trials), strict=False)
            self._all += reversed([self.of(trial_id) for _, trial_id in newest])
        return self._all

    def config(self, trial: TrialState) -> Any:
        config = self.decode(trial.config)
        lent = getattr(self._hook, "lent", None)
        if lent is not None:
            lent.append((config, copied(config)))
        return config

    @contextlib.contextmanager
    def lending(self) -> Iterator[list[tuple[Any, Any]]]:
        """Lists each `Trial.config` that this thread reads meanwhile, beside what it was then."""
        outer = getattr(self._hook, "lent", None)
        self._hook.lent = []
        try:
            yield self._hook.lent
        finally:
            self._hook.lent = outer

    def path(self, trial: TrialState) -> str:
        return self._site.run.store.locate(trial.created.folder)

    def local_path(self, trial: TrialState) -> str:
        return self._site.local_folder(trial.created.folder)

    def checkpoint(self, checkpoint: CheckpointState) -> Checkpoint:
        return self._site.checkpoint(checkpoint)

    def resources(self, trial: TrialState) -> PlacementGroupFactory:
        return as_factory(trial.resources)

    def metric_analysis(self, trial: TrialState) -> dict[str, dict[str, float]]:
        with self._analysing:
            last = trial.last
            # A callback may still change the last result, so that one is never taken for good.
            analysis = self._analysis(trial, rows=max(trial.length - 1, 0)).copy()
        if last:
            analysis.add(last.result())
        return analysis.summary()

    def _analysis(self, trial: TrialState, rows: int) -> Analysis:
        """The driver holds no history, so this reads on in the trial's exported results."""
        known = self._analyses.get(trial.id)
        if known is None or known.attempts != trial.attempts or known.analysis.rows > rows:
            known = self._analyses[trial.id] = _Analysis(trial.attempts)
        if known.analysis.rows < rows:
            results, known.offset = self._exports.read(
                trial.created.folder, known.offset, start=known.analysis.rows, end=rows
            )
            for result in results:
                known.analysis.add(result)
        return known.analysis

    def detached(self, trial: TrialState) -> Detached:
        latest = trial.latest_checkpoint
        configs = [trial.config, trial.created.varied, trial.last and trial.last.attempt.config]
        return Detached(
            trainable_name=self.trainable_name,
            pickles=self._objects.pickles(configs),
            folder=self.path(trial),
            local_folder=self.local_path(trial),
            latest_checkpoint=self.checkpoint(latest) if latest else None,
            request=self.resources(trial),
            analysis=self.metric_analysis(trial),
        )


class _Analysis:
    """How far one attempt's exported results have been analysed."""

    def __init__(self, attempts: int) -> None:
        self.analysis = Analysis()
        self.attempts = attempts
        self.offset = 0  # in result.json


def is_changed(value: Any, original: Any) -> bool:
    """Whether a value differs from what `copied` made of it. Shared leaves, even NaN, are equal."""
    try:
        return [value] != [original]
    except Exception:  # An array has taken the place of some value.
        return True
