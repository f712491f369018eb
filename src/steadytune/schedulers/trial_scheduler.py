"""The base of all schedulers, and the one that stops nothing."""

from typing import Any, Protocol, cast

from steadytune.errors import check_mode, refuses_unknown_arguments
from steadytune.experiment.records import Mode
from steadytune.experiment.steps import DEFAULT_METRIC
from steadytune.experiment.trial import Trial
from steadytune.schedulers.policy import Policy, PolicyContext


class TuneController(Protocol):
    """What the hooks of a scheduler may ask of the run."""

    @property
    def search_alg(self) -> Any: ...
    def get_trials(self) -> list[Trial]: ...
    def get_live_trials(self) -> set[Trial]: ...
    def pause_trial(self, trial: Trial, should_checkpoint: bool = True) -> None: ...
    def stop_trial(self, trial: Trial) -> None: ...

    # The default hooks use these two to hand the decision to the built-in policy.
    def _built_in_answer(self, scheduler: "TrialScheduler") -> str: ...
    def _next_in_line(self) -> Trial | None: ...


class TrialScheduler:
    """Decides which trials go on. For one of your own, subclass this and override its hooks.

    Its attributes are saved as the run goes on, and put back by a resume. Override `save` and
    `restore` if some cannot be pickled.

        class StopHopeless(TrialScheduler):
            def on_trial_result(self, tune_controller, trial, result):
                return self.STOP if result["loss"] > 10 else self.CONTINUE
    """

    CONTINUE = "CONTINUE"
    PAUSE = "PAUSE"
    STOP = "STOP"
    NOOP = "NOOP"

    _metric: str | None = None

    @property
    def metric(self) -> str | None:
        return self._metric

    @metric.setter
    def metric(self, metric: str | None) -> None:
        self._metric = metric

    def set_search_properties(self, metric: str | None, mode: str | None, **spec: Any) -> bool:
        """Take the run's metric and mode. Return False to refuse them."""
        self._metric = self._metric or metric
        return True

    def on_trial_add(self, tune_controller: TuneController, trial: Trial) -> None:
        """A trial was made, or is about to be retried."""

    def on_trial_error(self, tune_controller: TuneController, trial: Trial) -> None:
        """An attempt of the trial failed."""

    def on_trial_result(
        self, tune_controller: TuneController, trial: Trial, result: dict[str, Any]
    ) -> str:
        """Return CONTINUE, PAUSE or STOP. A pause waits for a result with a checkpoint."""
        return tune_controller._built_in_answer(self)

    def on_trial_complete(
        self, tune_controller: TuneController, trial: Trial, result: dict[str, Any]
    ) -> None:
        """The trial ended at one of its results, or by returning."""

    def on_trial_remove(self, tune_controller: TuneController, trial: Trial) -> None:
        """The trial was stopped while it was not running."""

    def choose_trial_to_run(self, tune_controller: TuneController) -> Trial | None:
        """A PENDING or PAUSED trial for a free slot, or None. By default PENDING ones go first."""
        return tune_controller._next_in_line()

    def debug_string(self) -> str:
        return f"Using {type(self).__name__}."

    def save(self, checkpoint_path: str) -> None:
        """Override this to write the scheduler's state to a file."""
        raise NotImplementedError("A run keeps its scheduler's state. Resume the run instead.")

    def restore(self, checkpoint_path: str) -> None:
        """Override this to read what `save` wrote."""
        raise NotImplementedError("A run keeps its scheduler's state. Resume the run instead.")

    def _make_policy(self, context: PolicyContext) -> Policy:
        """Make what decides for a built-in scheduler in one driver. See `policy.py`."""
        return Policy()


@refuses_unknown_arguments
class FIFOScheduler(TrialScheduler):
    """Runs trials in the order they were made, each to its end."""

    def __init__(self) -> None:
        pass


class Ranking(TrialScheduler):
    """A built-in scheduler that compares trials by a metric, along a time axis."""

    def __init__(self, time_attr: str, metric: str | None, mode: str | None) -> None:
        check_mode("mode", mode)
        if not isinstance(time_attr, str):
            raise TypeError(f"time_attr must be the name of a result's key, not {time_attr!r}.")
        self._time_attr = time_attr
        self._metric = metric
        self._mode = mode

    def set_search_properties(self, metric: str | None, mode: str | None, **spec: Any) -> bool:
        return True  # The run's metric and mode arrive in `PolicyContext` instead.

    def _goal(self, context: PolicyContext) -> tuple[str, Mode]:
        """The metric and mode to rank by: this scheduler's, or the run's."""
        metric = self._metric or context.metric
        mode = self._mode or context.mode
        if context.objectives:
            mode = self._mode_among(context.objectives)
        if mode is None:
            raise ValueError(
                f"{type(self).__name__} must know which way is better. "
                f'Set TuneConfig(metric={metric or "..."!r}, mode="min") or mode="max".'
            )
        return metric or DEFAULT_METRIC, cast(Mode, mode)

    def _mode_among(self, objectives: dict[str, Mode]) -> str | None:
        """The mode of this scheduler's own metric, which it needs in a run that has several."""
        name = type(self).__name__
        if self._metric is None:
            first, mode = next(iter(objectives.items()))
            raise ValueError(
                f"{name} ranks by one metric, and TuneConfig has several. Use no scheduler, or "
                f"let it go by one alone: {name}(metric={first!r}, mode={mode!r})."
            )
        runs_mode = objectives.get(self._metric)
        if runs_mode and self._mode not in (None, runs_mode):
            raise ValueError(
                f"TuneConfig has mode={runs_mode!r} for {self._metric!r}, but {name} has "
                f"mode={self._mode!r}. Give it once, in TuneConfig."
            )
        return self._mode or runs_mode
