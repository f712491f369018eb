"""The base class of searches that learn from results."""

import os
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from steadytune.errors import check_mode
from steadytune.experiment.goal import Question
from steadytune.experiment.values import flatten


class Searcher:
    """Suggests configs, and hears how they did. Subclass it as in Ray Tune.

    Its methods are called one at a time, on a thread of the driver, so a slow one delays no
    trial's `report`. It is saved at each suggestion: through its own `save` and `restore`, or
    `get_state` and `set_state`, or else by pickling the attributes that have changed.

    Args:
        metric: What to optimise, or a list for several objectives. Default: `TuneConfig`'s.
        mode: "min" or "max", or a list with one for each metric. Default: `TuneConfig`'s.
    """

    FINISHED = "FINISHED"
    CKPT_FILE_TMPL = "searcher-state-{}.pkl"

    # This holds for users' classes, which hear of a trial that misses a constraint as the worst.
    _honours: tuple[Question, ...] = (Question.CONSTRAINTS,)
    _metric: Any = None
    _mode: Any = None
    _has_run = False  # whether a run has used this object, and so may have changed its attributes

    def __init__(
        self, metric: str | Sequence[str] | None = None, mode: str | Sequence[str] | None = None
    ) -> None:
        metrics = as_list(metric)
        modes = as_list(mode)
        if not all(isinstance(name, str) for name in metrics):
            raise TypeError(f"metric must be a name or a list of names, not {metric!r}.")
        for each in modes:
            check_mode("mode", None if each == "obs" and len(modes) > 1 else each)
        if max(len(metrics), len(modes)) > 1 and len(metrics) != len(modes):
            raise ValueError(f"Give one mode for each metric, not {mode!r} for {metric!r}.")
        self._metric = metric
        self._mode = mode

    @property
    def metric(self) -> Any:
        """The name of what is optimised, or a list of them."""
        return self._metric

    @property
    def mode(self) -> Any:
        """Whether that is minimised or maximised: "min", "max" or a list of them."""
        return self._mode

    def set_search_properties(
        self, metric: str | None, mode: str | None, config: dict[Any, Any], **spec: Any
    ) -> bool:
        """Take the run's goal and `param_space`. Return False if its ranges will not be used."""
        return False

    def set_max_concurrency(self, max_concurrent: int) -> bool:
        """Take note of how many trials may be under way. The run keeps to that either way."""
        return False

    def suggest(self, trial_id: str) -> dict[Any, Any] | str | None:
        """Values to merge over `param_space`, None to be asked later, or `Searcher.FINISHED`."""
        raise NotImplementedError(f"{type(self).__name__} must implement suggest(trial_id).")

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        """Take note of a flat result, other than one that stopped its trial."""

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        """Take note of a trial's end, once. An interruption or a retry is no end."""

    def add_evaluated_point(
        self,
        parameters: dict[str, Any],
        value: float,
        error: bool = False,
        pruned: bool = False,
        intermediate_values: list[float] | None = None,
    ) -> None:
        """Learn a result from elsewhere. `TuneConfig(warm_start=...)` needs this."""
        raise NotImplementedError(f"{type(self).__name__} does not implement add_evaluated_point.")

    def add_evaluated_trials(self, trials_or_analysis: Any, metric: str) -> None:
        """Learn the finished ones of a `ResultGrid`, or of some `Result`s or `Trial`s."""
        given = getattr(trials_or_analysis, "trials", trials_or_analysis)
        trials = given if isinstance(given, Sequence) else [given]
        for trial in trials:
            result = trial.last_result if hasattr(trial, "last_result") else trial.metrics
            value = flatten(result or {}).get(metric)
            if trial.status == "TERMINATED" and value is not None:
                self.add_evaluated_point(trial.config, value)

    def get_state(self) -> dict[str, Any]:
        """What `set_state` needs to bring a new searcher to where this one is."""
        return dict(vars(self))

    def set_state(self, state: dict[str, Any]) -> None:
        """Take over what `get_state` returned."""
        vars(self).update(state)

    def save(self, checkpoint_path: str) -> None:
        """Write the searcher's state to a file."""
        import cloudpickle

        Path(checkpoint_path).write_bytes(cloudpickle.dumps(self.get_state()))

    def restore(self, checkpoint_path: str) -> None:
        """Read what `save` wrote. That unpickles it."""
        self.set_state(pickle.loads(Path(checkpoint_path).read_bytes()))

    def save_to_dir(self, checkpoint_dir: str, session_str: str = "default") -> None:
        """`save` to a file in a folder, which is replaced only by a whole one."""
        partial = os.path.join(checkpoint_dir, ".searcher-state.partial")
        self.save(partial)
        os.replace(partial, os.path.join(checkpoint_dir, self.CKPT_FILE_TMPL.format(session_str)))

    def restore_from_dir(self, checkpoint_dir: str) -> None:
        """`restore` from the newest file that `save_to_dir` wrote in a folder."""
        files = list(Path(checkpoint_dir).glob(self.CKPT_FILE_TMPL.format("*")))
        if not files:
            raise RuntimeError(
                f"{checkpoint_dir} holds nothing from save_to_dir. To learn from an experiment, "
                "use TuneConfig(warm_start=path)."
            )
        self.restore(str(max(files, key=lambda file: file.stat().st_mtime_ns)))

    def _recall(self, trial_id: str, config: dict[Any, Any], origin: dict[str, Any]) -> None:
        """Take account of a trial that an earlier driver made."""

    def _hold(self, trial_id: str, result: dict[str, Any]) -> None:
        """Take account of a trial that a scheduler holds at this result, perhaps for good."""

    def _release(self, trial_id: str) -> None:
        """Take account of a held trial that goes on, or that is about to be told as ended."""

    def _reopen(self, trial_id: str) -> None:
        """Take account of a trial that had ended, and now runs again."""


def as_list(value: Any) -> list[Any]:
    """A searcher's metric or mode, as one item for each objective."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]
