"""`ResultGrid`, which holds the results of one run, and `load`, which reads one from storage."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, overload

from steadytune.checkpoint import Checkpoint, filesystem_of
from steadytune.errors import TrialError, check_mode, log
from steadytune.experiment import values
from steadytune.experiment.records import Mode, Status
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step, rank
from steadytune.experiment.winner import Winner, caveats
from steadytune.results.answers import Answers
from steadytune.results.ranking import (
    SCOPES,
    best_trial,
    divergence_warnings,
    feasible_checkpoints,
    last_value,
)
from steadytune.results.result import Result, RunView, metric_advice, no_checkpoint
from steadytune.storage.run import Run, find_run
from steadytune.storage.stores.locations import open_store

if TYPE_CHECKING:
    import optuna
    import pandas

__all__ = ["ResultGrid", "load"]


class ResultGrid(Sequence[Result]):
    """One `Result` for each trial of a run, in the order that they were created.

    `Tuner.fit` and `steadytune.load` return one. It can be indexed, sliced, iterated and pickled.
    A trial that was restarted from scratch as a new one is left out.

        results = tuner.fit()
        print(results.get_best_result().config, results.num_errors)
    """

    def __init__(
        self,
        run: Run,
        state: RunState,
        decode_config: Callable[[values.Json], Any] = values.decode,
    ) -> None:
        # Users' pickles hold these two attributes by name.
        self._view = RunView(run, state, decode_config)
        self._results: dict[str, Result] = {}  # by trial id, each made when it is first asked for

    @cached_property
    def _trials(self) -> list[TrialState]:
        return self._view.state.listed()

    @cached_property
    def _warned(self) -> set[str]:
        """The warnings given so far. An unpickled grid skips `__init__`, so this is a property."""
        return set()

    def _warn_once(self, texts: Iterable[str]) -> None:
        for text in texts:
            if text not in self._warned:
                self._warned.add(text)
                log.warning("%s", values.clean(text))

    def _result(self, trial: TrialState) -> Result:
        if trial.id not in self._results:
            self._results[trial.id] = Result(self._view, trial)
        return self._results[trial.id]

    @property
    def experiment_path(self) -> str:
        """The experiment's folder, which `steadytune.load` opens."""
        return self._view.run.store.locate()

    @property
    def filesystem(self) -> Any:
        """The pyarrow filesystem that `experiment_path` is on."""
        return filesystem_of(self._view.run.store)

    @property
    def errors(self) -> list[TrialError]:
        """What each trial with the status "ERROR" failed with."""
        failed = (self._result(trial) for trial in self._trials if trial.status is Status.ERROR)
        return [result.error for result in failed if result.error is not None]

    @property
    def num_errors(self) -> int:
        """How many trials have the status "ERROR"."""
        return self._view.state.counts[Status.ERROR]

    @property
    def num_terminated(self) -> int:
        """How many trials finished without an error, early stops included."""
        return self._view.state.counts[Status.TERMINATED]

    def get_best_result(
        self,
        metric: str | None = None,
        mode: str | None = None,
        scope: str = "last",
        filter_nan_and_inf: bool = True,
    ) -> Result:
        """The result of the best trial. `metric` and `mode` default to the run's.

        `scope` says which value of a trial counts: its "last", its best of "all", or a mean,
        "avg", "last-5-avg" or "last-10-avg". The `Result` still holds the trial's last metrics and
        latest checkpoint. Trials that failed or are unfinished take part, with a warning if one
        wins, and a tie goes to the earlier trial. NaN ranks worst; with `filter_nan_and_inf`,
        neither it nor an infinity can win. A mean leaves such values out, unless the trial ended on
        one. The only trial of a run is its best, whatever it reported.

        With repeats, configs rank by the mean of theirs, and this is the best repeat of the best
        config. With constraints, only trials whose last values meet them take part.

        Raises RuntimeError if no trial meets the constraints or has a value that counts, and
        ValueError if neither the call nor the run gives a metric and a mode.

            best = results.get_best_result("accuracy", "max", scope="last-5-avg")
        """
        if scope not in SCOPES:
            raise ValueError(f"scope must be one of {', '.join(SCOPES)}, not {scope!r}.")
        check_mode("mode", mode)
        view = self._view
        self._require_feasible()
        if len(self) == 1:
            only = self._trials[0]
            self._warn_once(caveats(view.state, Winner(only, math.nan, (only,), repeats=1)))
            return self[0]
        metric, order = view.objective(metric, mode)
        best = best_trial(view, metric, order, scope=scope, finite_only=filter_nan_and_inf)
        if best:
            self._warn_once(caveats(view.state, best))
            if scope not in ("last", "all"):
                warnings = divergence_warnings(
                    view, best, metric, order, scope=scope, finite_only=filter_nan_and_inf
                )
                self._warn_once(warnings)
            return self._result(best.trial)
        self._require_reported(metric)
        which = "feasible " if view.state.constraints else ""
        raise RuntimeError(
            f"Every {which}trial's {metric!r} is NaN or infinite under scope={scope!r}. "
            "Pass filter_nan_and_inf=False to pick one anyway."
        )

    def get_pareto_front(self) -> list[Result]:
        """The results that no other equals or beats in all of the run's metrics, and beats in one.

        They go by last values, are sorted best first by the first metric, and all meet the
        constraints. A trial that lacks a finite value is left out, so the list may be empty. With
        repeats, configs go by their means, and each gives its best repeat by the first metric.

            for result in results.get_pareto_front():
                print(result.metrics["accuracy"], result.metrics["latency"], result.config)
        """
        answers = Answers(self._view)
        if not answers.goals:
            raise ValueError(
                "The run has no metrics to trade off. Give them to it, as in "
                'TuneConfig(metric=["accuracy", "latency"], mode=["max", "min"]).'
            )
        self._warn_once(filter(None, [answers.why_none_is_feasible()]))
        return [self._result(answers.trial_of(entrant)) for entrant in answers.front]

    def _require_feasible(self) -> None:
        if self._view.state.constraints and (why := Answers(self._view).why_none_is_feasible()):
            raise RuntimeError(why)

    def get_best_checkpoint(self, metric: str | None = None, mode: str | None = None) -> Checkpoint:
        """The best kept checkpoint of the whole run. `metric` and `mode` default to the run's.

        The best by the run's own metric is always kept, whatever `num_to_keep` is. It may come
        from the middle of a trial, and from another trial than `get_best_result()`. With
        constraints, it is one that meets them.

        Raises RuntimeError if no checkpoint was reported with the metric, other than as NaN.
        """
        view = self._view
        state = self._view.state
        metric, order = view.objective(metric, mode)
        is_runs_own_goal = (metric, order) == (state.opened.metric, state.opened.mode)
        # A constrained metric may be measured after a checkpoint, which `state.best` cannot know.
        if (
            state.best
            and is_runs_own_goal
            and not state.constraints
            and view.readable([state.best])
        ):
            return view.checkpoint(state.best)
        checkpoints = view.readable(state.checkpoints.values())
        if not checkpoints:
            raise no_checkpoint("The run", sum(trial.checkpoints_made for trial in self._trials))
        checkpoints = feasible_checkpoints(view, checkpoints)
        if not checkpoints:
            raise RuntimeError(f"No kept checkpoint meets the constraints: {state.constraints}.")
        best = view.best_checkpoint(checkpoints, metric, order)
        if not _has_number(best.step, metric, order):
            raise RuntimeError(f"No checkpoint is the best: {metric!r} is NaN in all that have it.")
        return view.checkpoint(best)

    def get_dataframe(
        self, filter_metric: str | None = None, filter_mode: str | None = None
    ) -> "pandas.DataFrame":
        """One row for each trial that has reported: its last result, or with a filter its best.

        Columns are flat, as in "val/loss" and "config/lr". "logdir" holds the trial's id. Given
        one of `filter_metric` and `filter_mode`, the other defaults to the run's, but a metric that
        the run does not go by needs its mode. A trial with no number for it keeps its last result.

            results.get_dataframe(filter_metric="accuracy", filter_mode="max")
        """
        import pandas

        check_mode("filter_mode", filter_mode)
        if filter_metric is None and filter_mode is None:
            steps = [trial.last for trial in self._trials if trial.last]
        else:
            steps = self._best_steps(filter_metric, filter_mode)
        return pandas.DataFrame(
            [self._view.row(step) | {"logdir": step.attempt.trial} for step in steps]
        )

    def to_optuna(
        self,
        metric: str | Sequence[str] | None = None,
        mode: str | Sequence[str] | None = None,
        *,
        study_name: str | None = None,
        storage: Any = None,
    ) -> "optuna.Study":
        """The run as an Optuna study, whatever searched it, for Optuna's plots and importances.

        `metric` and `mode` default to the run's; lists make a study with several objectives, as a
        run does that has several and no metric. Its params are the searched values, in ranges that
        just span them. A finished trial has its last value, with NaN as the worst infinity. With
        `storage`, the study is written there.

            optuna.importance.get_param_importances(results.to_optuna())
        """
        from steadytune.search.optuna import require_optuna
        from steadytune.search.searcher import Searcher, as_list

        require_optuna("ResultGrid.to_optuna")
        from steadytune.search.optuna.export import study_of

        view = self._view
        if metric is None and view.state.opened.metric is None and view.goals:
            metric = list(view.goals)
        if mode is None and isinstance(metric, list | tuple) and set(metric) <= view.goals.keys():
            mode = [view.goals[name] for name in metric]
        Searcher(metric, mode)  # Its constructor refuses metrics and modes that do not match.
        pairs = zip(as_list(metric) or [None], as_list(mode) or [None], strict=True)
        goals = [view.objective(*pair) for pair in pairs]
        if self.num_terminated:
            for name, _ in goals:
                self._require_reported(name)

        def scores_of(trial: TrialState) -> list[float]:
            """The trial's value for each objective, or nothing if it lacks one of them."""
            latest = (last_value(view, trial, name) for name, _ in goals)
            scores = [value for value in latest if value is not None]
            return scores if len(scores) == len(goals) else []

        name = study_name or os.path.basename(self.experiment_path)
        modes = [order for _, order in goals]
        return study_of(name, self._trials, scores_of, modes, storage=storage)

    def _best_steps(self, filter_metric: str | None, filter_mode: str | None) -> list[Step]:
        """The best result of each trial that has reported, or its last if none has a number."""
        view = self._view
        opened = self._view.state.opened
        if filter_metric is None and opened.metric is None:
            raise ValueError("filter_mode needs filter_metric, the metric to pick each row by.")
        # The run's mode says nothing about another metric.
        if filter_mode is None and filter_metric not in view.goals:
            raise ValueError('filter_metric needs filter_mode="min" or filter_mode="max".')
        metric, mode = view.objective(filter_metric, filter_mode)
        steps = []
        for trial in self._trials:
            if trial.last:
                best = max(view.history(trial), key=lambda step: rank(step.number(metric), mode))
                steps.append(best if _has_number(best, metric, mode) else trial.last)
        if steps:
            self._require_reported(metric)
        return steps

    def _require_reported(self, metric: str) -> None:
        """Raise RuntimeError, with advice, unless some result has a number for `metric`."""
        view = self._view
        if any(last_value(view, trial, metric) is not None for trial in self._trials):
            return
        steps = [step for trial in self._trials for step in view.history(trial)]
        advice = metric_advice(metric, steps)
        if not advice and self.num_errors:
            advice = f" {self.num_errors} of {len(self)} trials failed: see `errors`."
        raise RuntimeError(f"No trial has reported a number for {metric!r}.{advice}")

    def __len__(self) -> int:
        return len(self._trials)

    @overload
    def __getitem__(self, index: int) -> Result: ...
    @overload
    def __getitem__(self, index: slice) -> list[Result]: ...
    def __getitem__(self, index: int | slice) -> Result | list[Result]:
        if isinstance(index, slice):
            return [self._result(trial) for trial in self._trials[index]]
        try:
            return self._result(self._trials[index])
        except IndexError:
            raise IndexError(f"There is no result {index}: the run has {len(self)}.") from None

    def __iter__(self) -> Iterator[Result]:
        return map(self._result, self._trials)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the cached results, each of which would pickle a view of its own."""
        return {"_view": self._view, "_results": {}}

    def __repr__(self) -> str:
        counts = self._view.state.counts
        parts = [f"{count} {status}" for status, count in counts.items() if count] or ["no trials"]
        return f"ResultGrid({', '.join(parts)}, path={self.experiment_path!r})"

    def _repr_html_(self) -> str:
        from steadytune.results.notebook import as_html

        return as_html(self._view.state, self.experiment_path)


def _has_number(step: Step, metric: str, mode: Mode) -> bool:
    """Whether the result has a number for the metric, other than NaN."""
    is_number, _ = rank(step.number(metric), mode)
    return is_number


def load(
    path: str | os.PathLike[str],
    *,
    run: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    storage_filesystem: Any = None,
) -> ResultGrid:
    """The results of the experiment at `<storage_path>/<name>`, finished or still running.

    It takes no lock, writes nothing and unpickles nothing, so it needs none of the trials' code; a
    config value that is not data shows as a description. The grid stays as it was when loaded.
    A name that was used more than once has several runs: `run` counts from 1, and the default
    is the newest. `storage_options` and `storage_filesystem` are as in `RunConfig`.

        best = steadytune.load("~/steadytune_results/digits").get_best_result()
    """
    found = find_run(open_store(path, storage_options, storage_filesystem), run)
    return ResultGrid(found, found.read())
