"""The `Trial` objects that users' hooks get. Each trial has one, for as long as the driver runs."""

import contextlib
import itertools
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
from steadytune.storage.exports.batches import Exports
from steadytune.storage.writer.base import RunWriter


class TrialViews:
    """Hands out `Trial` objects, and answers their questions from the live run.

    A `Trial` holds only a trial's state. This is the `TrialSource` that it asks for the rest.
    """

    def __init__(
        self,
        state: RunState,
        trainable_name: str,
        objects: Objects,
        writer: RunWriter,
        exports: Exports,
    ) -> None:
        self.state = state
        self.trainable_name = trainable_name
        self.decode = objects.decode
        self._writer = writer
        self._exports = exports
        self._by_id: dict[str, Trial] = {}
        self._all: list[Trial] = []
        self._objects = objects
        self._analyses: dict[str, _AnalysisSoFar] = {}
        # A user may put a trial in a queue to another process, whose own thread then pickles it,
        # and so asks for its analysis.
        self._analysing = threading.Lock()
        self._this_thread = threading.local()  # has `configs` within `tracking_configs`

    def of(self, trial_id: str) -> Trial:
        if trial_id not in self._by_id:
            self._by_id[trial_id] = Trial(self.state.trials[trial_id], self)
        return self._by_id[trial_id]

    def relinked(self) -> contextlib.AbstractContextManager[None]:
        """While a plug-in's state is loaded in this block, the trials in it become live ones."""
        trials = self.state.trials
        return relinking(lambda trial_id: self.of(trial_id) if trial_id in trials else None)

    def all(self) -> list[Trial]:
        """Every trial, oldest first. It is called for each hook, so it adds only the new ones."""
        missing = len(self.state.trials) - len(self._all)
        if missing:
            newest_first = itertools.islice(reversed(self.state.trials), missing)
            self._all += reversed([self.of(trial_id) for trial_id in newest_first])
        return self._all

    def config(self, trial: TrialState) -> Any:
        config = self.decode(trial.config)
        configs = getattr(self._this_thread, "configs", None)
        if configs is not None:
            configs.append((config, copied(config)))
        return config

    @contextlib.contextmanager
    def tracking_configs(self) -> Iterator[list[tuple[Any, Any]]]:
        """List each `Trial.config` that this thread reads in the block, beside a copy of it.

        Comparing the two afterwards shows whether a hook has tried to change a config.
        """
        outer = getattr(self._this_thread, "configs", None)
        self._this_thread.configs = []
        try:
            yield self._this_thread.configs
        finally:
            self._this_thread.configs = outer

    def path(self, trial: TrialState) -> str:
        return self._writer.run.store.locate(trial.created.folder)

    def local_path(self, trial: TrialState) -> str:
        return self._writer.local_folder(trial.created.folder)

    def checkpoint(self, checkpoint: CheckpointState) -> Checkpoint:
        return self._writer.checkpoint(checkpoint)

    def resources(self, trial: TrialState) -> PlacementGroupFactory:
        return as_factory(trial.resources)

    def metric_analysis(self, trial: TrialState) -> dict[str, dict[str, float]]:
        with self._analysing:
            last = trial.last
            # A callback may still change the last result, so that one is added only to a copy.
            analysis = self._analysis(trial, rows=max(trial.length - 1, 0)).copy()
        if last:
            analysis.add(last.result())
        return analysis.summary()

    def _analysis(self, trial: TrialState, rows: int) -> Analysis:
        """The analysis of the trial's first `rows` results.

        The driver holds no history, so this reads on in the trial's `result.json`.
        """
        known = self._analyses.get(trial.id)
        if known is None or known.attempts != trial.attempts or known.analysis.rows > rows:
            # A new attempt may have rolled the history back, so begin again.
            known = _AnalysisSoFar(trial.attempts)
            self._analyses[trial.id] = known
        if known.analysis.rows < rows:
            results, known.offset = self._exports.read(
                trial.created.folder, known.offset, start=known.analysis.rows, end=rows
            )
            for result in results:
                known.analysis.add(result)
        return known.analysis

    def detached(self, trial: TrialState) -> Detached:
        """All that a copied or pickled `Trial` needs in order to do without the run."""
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


class _AnalysisSoFar:
    """How far one attempt's exported results have been analysed."""

    def __init__(self, attempts: int) -> None:
        self.analysis = Analysis()
        self.attempts = attempts
        self.offset = 0  # in result.json


def is_changed(value: Any, original: Any) -> bool:
    """Whether a value differs from what `copied` made of it. Shared leaves, even NaN, are equal."""
    try:
        # Lists compare their items by identity first, which makes a NaN equal to itself.
        return [value] != [original]
    except Exception:  # An array has taken the place of some value.
        return True
