"""`Result`: how one trial turned out, read from the state of its run."""

import contextlib
import functools
import os
import pickle
import reprlib
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from steadytune.checkpoint import Checkpoint, filesystem_of, stored_checkpoint
from steadytune.errors import StorageError, TrialError, check_mode, did_you_mean
from steadytune.experiment import retention, values
from steadytune.experiment.lineage import Ancestor, lineage
from steadytune.experiment.records import Failure, Mode, Status
from steadytune.experiment.state import CheckpointState, RunState, TrialState
from steadytune.experiment.steps import AUTO_KEYS, Rank, Step, rank
from steadytune.experiment.trial import last_result
from steadytune.storage.run import Run, find_trial
from steadytune.storage.stores.base import Disk
from steadytune.storage.stores.locations import open_store

if TYPE_CHECKING:
    import pandas

_MAX_NAMES = 8  # of metrics, in a repr or an error


class RunView:
    """What the results of one run share: its state, and its histories once they are needed.

    `decode_config` turns a stored config back into values. The default unpickles nothing, and the
    driver passes one that gives back the user's own objects. Users' pickles hold the arguments of
    the constructor, as `__reduce__` gives them.
    """

    def __init__(
        self,
        run: Run,
        state: RunState,
        decode_config: Callable[[values.Json], Any] = values.decode,
        histories: dict[str, list[Step]] | None = None,
    ) -> None:
        self.run = run
        self.state = state
        self.decode_config = decode_config
        self._histories = histories  # by trial id, or None until the journal is read for them

    def history(self, trial: TrialState) -> list[Step]:
        """A trial's results. The first call that needs the journal reads it for all trials."""
        if trial.length <= 1:
            return [trial.last] if trial.last else []
        return self._all_histories().get(trial.id, [])

    def _all_histories(self) -> dict[str, list[Step]]:
        if self._histories is None:
            histories = self.run.histories(entries=self.state.entries)
            if not histories and self.run.reader().is_empty():
                raise StorageError(
                    f"The experiment is no longer at {self.run.store.locate()}, so its histories "
                    "cannot be read. If it has moved, open it with steadytune.load(new_path)."
                )
            self._histories = histories
        return self._histories

    def only(self, trial: TrialState) -> "RunView":
        """A view that holds nothing of the other trials."""
        state = RunState(self.state.opened, entries=self.state.entries, trials={trial.id: trial})
        histories = None
        with contextlib.suppress(StorageError):
            histories = {trial.id: self.history(trial)}
        return RunView(self.run, state, self.decode_config, histories)

    def readable(self, checkpoints: Iterable[CheckpointState]) -> list[CheckpointState]:
        """The given checkpoints, less those that await upload on a machine that may be another."""
        store = self.run.store
        return [
            each
            for each in checkpoints
            if each.stored or (isinstance(store, Disk) and store.children(each.key))
        ]

    def checkpoint(self, checkpoint: CheckpointState) -> Checkpoint:
        """The `Checkpoint` that a user gets for one that the state lists."""
        return stored_checkpoint(self.run.store, checkpoint.key, checkpoint.manifest)

    def row(self, step: Step) -> dict[str, Any]:
        """A result with flat names, such as "val/loss" and "config/lr"."""
        return values.flatten(step.result(self.decode_config))

    def objective(self, metric: str | None, mode: str | None) -> tuple[str, Mode]:
        """The metric and mode to rank by: those given, else the run's."""
        check_mode("mode", mode)
        opened = self.state.opened
        metric = metric or opened.metric
        if metric is None and opened.objectives:
            names = " and ".join(map(repr, opened.objectives))
            raise ValueError(f"The run has several objectives, {names}. Pass one as metric=.")
        if metric is None:
            raise ValueError("There is no metric to rank by. Pass metric= here or to TuneConfig.")
        if not isinstance(metric, str):
            raise ValueError(f'metric must be a name such as "loss", not {metric!r}.')
        mode = mode or opened.objectives.get(metric) or opened.mode
        if mode is None:
            raise ValueError(
                f'Is a lower or a higher {metric!r} better? Pass mode="min" or mode="max", '
                "here or to TuneConfig."
            )
        return metric, "min" if mode == "min" else "max"

    @property
    def goals(self) -> dict[str, Mode]:
        """The mode of each metric that the run goes by. Its own metric comes first."""
        opened = self.state.opened
        own = {opened.metric: opened.mode} if opened.metric and opened.mode else {}
        return own | opened.objectives

    def best_checkpoint(
        self, among: Iterable[CheckpointState], metric: str, mode: Mode
    ) -> CheckpointState:
        """The checkpoint with the best metric. Raises RuntimeError if none has a number for it.

        Ties go to the earlier trial and then to the newer checkpoint, as in `RunState.best`.
        """
        checkpoints = list(among)
        scored = [each for each in checkpoints if each.step.number(metric) is not None]
        if not scored:
            advice = metric_advice(metric, [each.step for each in checkpoints])
            raise RuntimeError(f"No checkpoint was reported with a number for {metric!r}.{advice}")

        def merit(checkpoint: CheckpointState) -> tuple[Rank, int, int]:
            index = self.state.trials[checkpoint.trial].index
            return rank(checkpoint.step.number(metric), mode), -index, checkpoint.number

        return max(scored, key=merit)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        # A pickle may outlive the folder, so it takes the histories along if they are still there.
        with contextlib.suppress(StorageError):
            self._all_histories()
        # The decoder holds the configs' objects, such as lambdas, which plain pickle refuses.
        decoder = cloudpickle.dumps(self.decode_config)
        return _unpickle_view, (self.run, self.state, decoder, self._histories)


def _unpickle_view(
    run: Run, state: RunState, decoder: bytes, histories: dict[str, list[Step]] | None
) -> RunView:
    """Rebuild a `RunView`. Users' pickles name this function, so its name and arguments stay."""
    return RunView(run, state, pickle.loads(decoder), histories)


class Result:
    """How one trial turned out. Get one from a `ResultGrid`, or with `Result.from_path`.

    A pickled result takes the trial's history along, but not the files of its checkpoints.

        best = results.get_best_result()
        print(best.config, best.metrics["loss"])
        with best.checkpoint.as_directory() as folder:
            ...
    """

    def __init__(self, view: RunView, trial: TrialState) -> None:
        self._view = view
        self._trial = trial

    @classmethod
    def from_path(
        cls,
        path: str | os.PathLike[str],
        storage_filesystem: Any = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> Self:
        """The result of the trial with this folder, which must be inside its experiment.

        Nothing is unpickled, so a config value that is not data shows as a description.
        `storage_filesystem` and `storage_options` are as in `RunConfig`.

        Raises StorageError if no run of the experiment has a trial with this folder.
        """
        run, state, trial = find_trial(open_store(path, storage_options, storage_filesystem))
        return cls(RunView(run, state), trial)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The last result, nested as it was reported. Before any, only `trial_id` and `config`."""
        return last_result(self._trial, self._view.decode_config)

    @cached_property
    def config(self) -> dict[Any, Any]:
        """The trial's current config, whether or not it has started."""
        config: dict[Any, Any] = self._view.decode_config(self._trial.config)
        return config

    @property
    def trial_id(self) -> str:
        """The trial's id, which is also `metrics["trial_id"]`."""
        return self._trial.id

    @property
    def status(self) -> str:
        """One of "PENDING", "RUNNING", "PAUSED", "TERMINATED" and "ERROR"."""
        return self._trial.status.value

    @property
    def reason(self) -> str:
        """Why the trial has its status, as prose that may change between releases."""
        return self._trial.reason

    @property
    def lineage(self) -> list[Ancestor]:
        """Each time that the trial went on from another's checkpoint, oldest first."""
        return lineage(self._trial, self._view.decode_config)

    @cached_property
    def error(self) -> TrialError | None:
        """What the trial failed with, if its status is "ERROR". None after a retry that worked."""
        trial = self._trial
        if trial.status is not Status.ERROR:
            return None
        return trial_error(trial.failure) if trial.failure else TrialError(trial.reason)

    @property
    def path(self) -> str:
        """The trial's folder."""
        return self._view.run.store.locate(self._trial.created.folder)

    @property
    def filesystem(self) -> Any:
        """The pyarrow filesystem that `path` is on."""
        return filesystem_of(self._view.run.store)

    @cached_property
    def checkpoint(self) -> Checkpoint | None:
        """The latest checkpoint, or None. It need not be the best: see `get_best_checkpoint`."""
        return self._view.checkpoint(self._checkpoints[-1]) if self._checkpoints else None

    @cached_property
    def _checkpoints(self) -> list[CheckpointState]:
        return self._view.readable(self._trial.checkpoints.values())

    @cached_property
    def best_checkpoints(self) -> list[tuple[Checkpoint, dict[str, Any]]]:
        """The best `num_to_keep` checkpoints, each with its result, worst first.

        They are ranked by `checkpoint_score_attribute`, and without one by age.
        """
        view = self._view
        return [
            (view.checkpoint(checkpoint), checkpoint.step.result(view.decode_config))
            for checkpoint in retention.best_last(view.state, self._checkpoints)
        ]

    def get_best_checkpoint(self, metric: str | None = None, mode: str | None = None) -> Checkpoint:
        """The best of this trial's kept checkpoints. `metric` and `mode` default to the run's.

        Raises RuntimeError if it has no checkpoint, or none that was reported with the metric.
        """
        checkpoints = self._checkpoints
        if not checkpoints:
            raise no_checkpoint(f"Trial {self._trial.created.name}", self._trial.checkpoints_made)
        view = self._view
        metric, order = view.objective(metric, mode)
        return view.checkpoint(view.best_checkpoint(checkpoints, metric, order))

    @cached_property
    def metrics_dataframe(self) -> "pandas.DataFrame":
        """Every result of the trial as a row, with flat columns such as "val/loss".

        Histories are read from storage when first needed. That raises StorageError if the
        experiment has since been moved or deleted.
        """
        import pandas

        return pandas.DataFrame([self._view.row(step) for step in self._view.history(self._trial)])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._view.only(self._trial), self._trial)

    def __repr__(self) -> str:
        trial = self._trial
        parts = [trial.created.name, self.status]
        if self.error is not None:
            parts.append(f"error={_brief(self.error.summary)}")
        if trial.last:
            reported = values.flatten(values.decode(trial.last.metrics))
            names = [name for name in reported if name not in AUTO_KEYS]
            shown = [f"{_brief(name)}: {_brief(reported[name])}" for name in names[:_MAX_NAMES]]
            if len(names) > _MAX_NAMES:
                shown.append("...")
            parts.append(f"metrics={{{', '.join(shown)}}}")
        return f"Result({', '.join(parts)}, path={self.path!r})"


def _brief(value: Any) -> str:
    shortener = reprlib.Repr()
    shortener.maxstring = 80
    return f"{value:.6g}" if isinstance(value, float) else shortener.repr(value).replace("\n", "")


def no_checkpoint(owner: str, made: int) -> RuntimeError:
    """The error for a trial or a run that has no checkpoint to give, after it made `made`."""
    if made:
        return RuntimeError(
            f"{owner} has no checkpoint left: they await upload, were lost, or were given up "
            "under keep_best_trials."
        )
    return RuntimeError(
        f"{owner} has no checkpoint. Save one with report(metrics, checkpoint=...)."
    )


def metric_advice(metric: str, steps: Sequence[Step]) -> str:
    """A sentence, after a space, on what to ask for when no step has a number for `metric`."""
    names = dict.fromkeys(name for step in steps for name in step.names())
    if metric in names:
        return " Report it as an int or a float."
    if not names:
        return ""
    listed = ", ".join(map(repr, list(names)[:_MAX_NAMES]))
    if len(names) > _MAX_NAMES:
        listed += ", ..."
    return did_you_mean(metric, names) or f" The metrics are: {listed}."


def trial_error(failure: Failure) -> TrialError:
    """The failure as a `TrialError` that is also of the classes that the trial raised.

    So `except ValueError` catches it if the trial raised a ValueError. Only classes that are
    already imported take part. Users' pickles of errors name this function.
    """
    # SystemExit and its kin are left out: `raise result.error` must never end a script quietly.
    originals: list[type] = [
        original
        for original in map(_imported, failure.classes)
        if isinstance(original, type) and issubclass(original, Exception)
    ]
    # A class may refuse subclasses, or insist on its own arguments, in any way it likes.
    # Each try that fails drops the most specific class that is left.
    for nearest in range(len(originals)):
        with contextlib.suppress(Exception):
            error_class = _trial_error_class(*originals[nearest:])
            error = error_class(failure.summary, failure.traceback)
            vars(error)["_failure"] = failure
            if isinstance(error, SyntaxError):
                error.msg = str(error)  # A traceback prints `msg` in place of str().
            return error
    return TrialError(failure.summary, failure.traceback)


def _imported(name: str) -> object:
    """What a name such as "module:Outer.Inner" stands for, or None if it is not imported."""
    module, _, qualname = name.partition(":")
    found: object = sys.modules.get(module)
    for part in qualname.split("."):
        # Asking for the attribute itself would make a lazy module import things.
        found = getattr(found, "__dict__", {}).get(part)
    return found


@functools.cache
def _trial_error_class(*originals: type[Exception]) -> type[TrialError]:
    """A subclass of `TrialError` and of `originals`, whose instances can be pickled."""

    def reduce(error: Any) -> tuple[Any, ...]:
        return trial_error, (error._failure,)

    namespace = {"__module__": TrialError.__module__, "__reduce__": reduce}
    return type("TrialError", (TrialError, *originals), namespace)
