"""`ExperimentAnalysis`: a `ResultGrid` in the terms of `tune.run`."""

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

from steadytune.checkpoint import Checkpoint
from steadytune.errors import check_mode, log, refuses_unknown_arguments
from steadytune.experiment.metric_stats import Analysis
from steadytune.experiment.state import CheckpointState, TrialState
from steadytune.experiment.trial import Trial
from steadytune.experiment.values import flatten
from steadytune.resources import PlacementGroupFactory, as_factory
from steadytune.results.grid import ResultGrid, load
from steadytune.results.result import Result, RunView

if TYPE_CHECKING:
    import pandas


class _Stored:
    """The `TrialSource` of a stored run: it answers a `Trial`'s questions with no driver."""

    def __init__(self, view: RunView) -> None:
        self._view = view
        self.trainable_name = view.state.opened.trainable

    def decode(self, value: Any) -> Any:
        return self._view.decode_config(value)

    def config(self, trial: TrialState) -> Any:
        return self.decode(trial.config)

    def detached(self, trial: TrialState) -> "_Stored":
        # Nothing here is tied to a driver, so a copy of a trial can keep this source.
        return self

    def path(self, trial: TrialState) -> str:
        return self._view.run.store.locate(trial.created.folder)

    local_path = path

    def checkpoint(self, checkpoint: CheckpointState) -> Checkpoint:
        return self._view.checkpoint(checkpoint)

    def resources(self, trial: TrialState) -> PlacementGroupFactory:
        return as_factory(trial.resources)

    def metric_analysis(self, trial: TrialState) -> dict[str, dict[str, float]]:
        analysis = Analysis()
        for step in self._view.history(trial):
            analysis.add(step.result())
        return analysis.summary()


@refuses_unknown_arguments
class ExperimentAnalysis:
    """What `tune.run` returns. Given a path, it opens a stored experiment, as `load` does.

    The `best_` attributes go by the default metric and mode, which are the run's unless given.

        analysis = ExperimentAnalysis("results/digits")
        print(analysis.best_config, analysis.best_result["loss"])
    """

    def __init__(
        self,
        experiment_checkpoint_path: str | os.PathLike[str] | ResultGrid,
        *,
        storage_filesystem: Any = None,
        default_metric: str | None = None,
        default_mode: str | None = None,
    ) -> None:
        check_mode("default_mode", default_mode)
        source = experiment_checkpoint_path
        if not isinstance(source, ResultGrid):
            source = load(source, storage_filesystem=storage_filesystem)
        self._grid = source
        opened = source._view.state.opened
        self.default_metric = default_metric or opened.metric
        self.default_mode = default_mode or opened.mode

    @cached_property
    def _trials(self) -> dict[str, tuple[Trial, Result]]:
        """Each trial as a `Trial` and as a `Result`, by its id."""
        stored = _Stored(self._grid._view)
        return {result.trial_id: (Trial(result._trial, stored), result) for result in self._grid}

    @property
    def trials(self) -> list[Trial]:
        return [trial for trial, _ in self._trials.values()]

    @property
    def experiment_path(self) -> str:
        return self._grid.experiment_path

    def _goal(self, metric: str | None, mode: str | None) -> tuple[str, str]:
        view = self._grid._view
        # Pass on the default mode only if it is not the run's. The view falls back on the run's by
        # itself, but first looks whether the metric is an objective with a mode of its own.
        default_mode = None if self.default_mode == view.state.opened.mode else self.default_mode
        return view.objective(metric or self.default_metric, mode or default_mode)

    def get_best_trial(
        self,
        metric: str | None = None,
        mode: str | None = None,
        scope: str = "last",
        filter_nan_and_inf: bool = True,
    ) -> Trial | None:
        """The trial that `ResultGrid.get_best_result` picks, or None with a warning."""
        if len(self._grid) != 1:  # An only trial is the best even with no metric to rank by.
            metric, mode = self._goal(metric, mode)
        try:
            best = self._grid.get_best_result(metric, mode, scope, filter_nan_and_inf)
        except RuntimeError as error:
            log.warning("%s", error)
            return None
        return self._trials[best.trial_id][0]

    def get_best_config(
        self, metric: str | None = None, mode: str | None = None, scope: str = "last"
    ) -> dict[Any, Any] | None:
        """The config of the trial that `get_best_trial` picks."""
        trial = self.get_best_trial(metric, mode, scope)
        return trial.config if trial else None

    def get_best_checkpoint(
        self, trial: Trial, metric: str | None = None, mode: str | None = None
    ) -> Checkpoint | None:
        """The best of a trial's kept checkpoints, or None if it has none."""
        result = self._trials[trial.trial_id][1]
        if result.checkpoint is None:
            return None
        if not (metric or self.default_metric):
            metric = "training_iteration"
            mode = mode or "max"
        metric, mode = self._goal(metric, mode)
        return result.get_best_checkpoint(metric, mode)

    def get_last_checkpoint(
        self, trial: Trial | None = None, metric: str = "training_iteration", mode: str = "max"
    ) -> Checkpoint | None:
        """A trial's latest checkpoint. Without a trial, that of the best by `metric`."""
        trial = trial or self.get_best_trial(metric, mode)
        return self._trials[trial.trial_id][1].checkpoint if trial else None

    @property
    def _best(self) -> Result:
        metric, mode = self._goal(None, None)
        return self._grid.get_best_result(metric, mode)

    @property
    def best_trial(self) -> Trial:
        return self._trials[self._best.trial_id][0]

    @property
    def best_config(self) -> dict[Any, Any]:
        return self._best.config

    @property
    def best_checkpoint(self) -> Checkpoint | None:
        """The best checkpoint of the best trial."""
        return self.get_best_checkpoint(self.best_trial)

    @property
    def best_result(self) -> dict[str, Any]:
        """The best trial's last result."""
        return self._best.metrics

    @property
    def best_result_df(self) -> "pandas.DataFrame":
        """`best_result` as a frame of one row."""
        return _by_trial([self.best_result])

    @property
    def best_dataframe(self) -> "pandas.DataFrame":
        """Every result of the best trial."""
        return self._best.metrics_dataframe

    @property
    def results(self) -> dict[str, dict[str, Any]]:
        """Each trial's last result, by its id."""
        return {result.trial_id: result.metrics for result in self._grid}

    @property
    def results_df(self) -> "pandas.DataFrame":
        """`results` as a frame, with a row for each trial."""
        return _by_trial(list(self.results.values()))

    @property
    def trial_dataframes(self) -> "dict[str, pandas.DataFrame]":
        """Every result of each trial, by its id."""
        return {result.trial_id: result.metrics_dataframe for result in self._grid}

    def dataframe(self, metric: str | None = None, mode: str | None = None) -> "pandas.DataFrame":
        """As `ResultGrid.get_dataframe`."""
        return self._grid.get_dataframe(metric, mode)

    def get_all_configs(self, prefix: bool = False) -> dict[str, dict[Any, Any]]:
        """Each trial's config, by its id. With `prefix`, flat and under "config/"."""
        return {
            result.trial_id: flatten({"config": result.config}) if prefix else result.config
            for result in self._grid
        }


def _by_trial(results: list[dict[str, Any]]) -> "pandas.DataFrame":
    import pandas

    frame = pandas.DataFrame(map(flatten, results))
    return frame.set_index("trial_id") if results else frame
