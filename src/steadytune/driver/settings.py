"""A Tuner's settings, checked against each other and put in the engine's terms."""

import os
import random
import sys
from collections.abc import Mapping
from typing import Any, cast

from steadytune.config import (
    CheckpointConfig,
    FailureConfig,
    RunConfig,
    SyncConfig,
    TuneConfig,
    log_files,
    seconds,
)
from steadytune.controller.settings import ControllerSettings
from steadytune.driver.hooks.callbacks import check_callbacks
from steadytune.driver.hooks.scheduler import has_hooks
from steadytune.errors import log, old_spelling
from steadytune.experiment.records import Mode, Resources, Retention
from steadytune.experiment.steps import DEFAULT_METRIC
from steadytune.resources import as_resources
from steadytune.schedulers import ASHAScheduler, FIFOScheduler, TrialScheduler, create_scheduler
from steadytune.schedulers.trial_scheduler import Ranking
from steadytune.search import BasicVariantGenerator, ConcurrencyLimiter, Searcher
from steadytune.search.factory import as_search
from steadytune.search.limiters import core_of, repeats_of
from steadytune.search.optuna import OptunaSearch
from steadytune.search.searcher import as_list
from steadytune.search.warm_start import locations
from steadytune.space.mappings import plain_space
from steadytune.space.merging import merged, nested
from steadytune.storage.stores.base import Bucket, Disk, Store
from steadytune.worker.setup import WorkerSetup
from steadytune.worker.trainable import Trainable, overrides
from steadytune.worker.wrappers import Wrapped


class RunSettings:
    """Raises on whatever can be known to be wrong before a folder or a process is made."""

    def __init__(
        self, trainable: Wrapped, space: dict[Any, Any], tune: TuneConfig, run: RunConfig
    ) -> None:
        if not isinstance(space, Mapping):
            raise ValueError(f"param_space must be a dict, not {type(space).__name__}.")
        trainable.check_signature()
        self.trainable = trainable
        self.tune = tune
        self.run = run
        self.space: dict[Any, Any] = plain_space(space)
        self.callbacks = list(run.callbacks or ())
        check_callbacks(self.callbacks)
        self.scheduler = _scheduler(tune.scheduler)
        self.search = as_search(tune.search_alg)
        self.has_searcher = isinstance(self.search, Searcher)
        self.repeats = repeats_of(self.search) if isinstance(self.search, Searcher) else 1
        self.warm_start = locations(tune.warm_start, run.storage_options)
        self.metric, self.mode = self._goal()
        self._check_reporter()
        self._checkpoints = run.checkpoint_config or CheckpointConfig()
        self.sync = run.sync_config or SyncConfig()
        self.retention = self._retention()
        self._warnings: list[str] = []
        self.rules = self._rules(run.failure_config or FailureConfig())

    def _goal(self) -> tuple[str | None, Mode | None]:
        """The run's metric and mode: TuneConfig's, or else the scheduler's or the searcher's."""
        goal = {"metric": self.tune.metric, "mode": self.tune.mode}
        for name, ours in goal.items() if isinstance(self.scheduler, Ranking) else ():
            theirs = getattr(self.scheduler, f"_{name}")
            if ours and theirs and ours != theirs:
                raise ValueError(
                    f"TuneConfig has {name}={ours!r}, but {type(self.scheduler).__name__} has "
                    f"{name}={theirs!r}. Give it once, in TuneConfig."
                )
            goal[name] = ours or theirs
        metric, mode = self._with_searchers_goal(*goal.values())
        if metric and not mode:
            raise ValueError(
                f"Is a lower or a higher {metric!r} better? Set mode: "
                f'TuneConfig(metric={metric!r}, mode="min") or mode="max".'
            )
        return metric or (DEFAULT_METRIC if mode else None), cast(Mode | None, mode)

    def _with_searchers_goal(
        self, metric: str | None, mode: str | None
    ) -> tuple[str | None, str | None]:
        if not isinstance(self.search, Searcher):
            return metric, mode
        metrics = as_list(self.search.metric)
        modes = as_list(self.search.mode)
        if metric is None and len(metrics) == 1:
            metric = metrics[0]
        theirs = dict(zip(metrics or [metric], modes, strict=False)).get(metric)
        if theirs not in ("min", "max"):
            return metric, mode
        if mode and mode != theirs:
            raise ValueError(
                f"The run has mode={mode!r}, but its searcher has mode={theirs!r}. "
                "Give it once, in TuneConfig."
            )
        return metric, theirs

    def _check_reporter(self) -> None:
        reporter = self.run.progress_reporter
        if reporter is None:
            return
        given = {"metric": reporter.metric, "mode": reporter.mode}
        if any(value not in (None, getattr(self, name)) for name, value in given.items()):
            raise ValueError(
                "The display ranks trials by the run's metric and mode. "
                "Give them in TuneConfig, and not in CLIReporter."
            )
        if reporter.sort_by_metric and not self.metric:
            raise ValueError("sort_by_metric needs TuneConfig(metric=..., mode=...).")

    def _retention(self) -> Retention:
        config = self._checkpoints
        score = config.checkpoint_score_attribute
        order = config.checkpoint_score_order
        if order and not score:
            if not self.metric:
                raise ValueError("checkpoint_score_order needs a checkpoint_score_attribute.")
            score = self.metric
        if config.keep_best_trials is not None and not self.metric:
            raise ValueError("keep_best_trials ranks trials by TuneConfig(metric=..., mode=...).")
        order = order or (self.mode if score and score == self.metric else None) or "max"
        return Retention(config.num_to_keep, score, cast(Mode, order), config.keep_best_trials)

    def _rules(self, failures: FailureConfig) -> ControllerSettings:
        trainable = self.trainable
        config = self._checkpoints
        can_save = trainable.is_class and overrides(trainable.trainable, "save_checkpoint")
        if trainable.is_class and not overrides(trainable.trainable, "step"):
            raise TypeError(f"{trainable.__name__} must implement step().")
        if not can_save and (config.checkpoint_frequency or config.checkpoint_at_end):
            name = "checkpoint_frequency" if config.checkpoint_frequency else "checkpoint_at_end"
            fix = (
                f"Implement {trainable.__name__}.save_checkpoint."
                if trainable.is_class
                else "A function saves its own, with report(metrics, checkpoint=...)."
            )
            raise ValueError(f"{name} needs a Trainable class that can be saved. {fix}")
        if can_save:
            self._check_loading(failures)
        core = core_of(self.search)
        limits = [
            self.tune.max_concurrent_trials,
            self.search.max_concurrent if isinstance(self.search, ConcurrencyLimiter) else None,
            core.max_concurrent if isinstance(core, BasicVariantGenerator) else None,
        ]
        stall = failures.stall_timeout_s
        return ControllerSettings(
            request=self._fixed_request(),
            max_concurrent=min(filter(None, limits), default=None),
            max_failures=failures.max_failures,
            fail_fast=bool(failures.fail_fast),
            stall_timeout_s=None if stall is None else seconds("stall_timeout_s", stall),
            can_save=can_save,
            save_at_end=can_save and config.checkpoint_at_end is not False,
            waits_for_store=config.upload == "blocking",
        )

    def _check_loading(self, failures: FailureConfig) -> None:
        cls = self.trainable.trainable
        scheduler = self.scheduler
        if overrides(cls, "load_checkpoint") or overrides(cls, "restore"):
            return
        never_pauses = type(scheduler) in (FIFOScheduler, ASHAScheduler)
        restorers = {
            "a resume": self.run.resume,
            "a retry": failures.max_failures,
            type(scheduler).__name__: has_hooks(scheduler) or not never_pauses,
        }
        problem = f"{self.trainable.__name__} has save_checkpoint but no load_checkpoint"
        if restorer := next(filter(restorers.get, restorers), None):
            raise TypeError(f"{problem}, which {restorer} needs. Implement it.")
        self._warnings.append(f"{problem}, so this run cannot be resumed until you implement it.")

    def _fixed_request(self) -> Resources | None:
        trainable = self.trainable
        if trainable.resources is not None:
            return None if callable(trainable.resources) else as_resources(trainable.resources)
        asks = trainable.is_class and "default_resource_request" in _own_names(trainable.trainable)
        return None if asks else Resources()

    def request(self, config: dict[Any, Any]) -> Resources:
        """The resources of a trial with this config."""
        if self.rules.request:
            return self.rules.request
        ask = self.trainable.resources or self.trainable.trainable.default_resource_request
        request = ask(config)  # type: ignore[operator]
        return Resources() if request is None else as_resources(request)

    def worker_setup(self, experiment: str, store: Store) -> WorkerSetup:
        for warning in self._warnings:  # here, since a plan is also made only for its checks
            log.warning("%s", warning)
        if self.trainable.takes_checkpoint_dir:
            old_spelling("A checkpoint_dir argument", "get_checkpoint()", stacklevel=5)
        return WorkerSetup(
            self.trainable.trainable,
            experiment,
            os.getcwd(),
            self.trainable.parameters,
            self.run.chdir_to_trial_dir,
            log_files(self.run.log_to_file),
            self.tune.reuse_actors,
            self._checkpoints.checkpoint_frequency,
            self.rules.save_at_end,
            None if isinstance(store, Disk) else cast(Bucket, store).with_secrets(),
            self.sync.sync_timeout,
            self.sync.sync_artifacts,
            self.trainable.takes_checkpoint_dir,
            self.sync.sync_artifacts and self.sync.sync_artifacts_on_checkpoint,
        )

    def time_budget_s(self, stoppers: float | None) -> float | None:
        own = self.tune.time_budget_s
        budgets = (None if own is None else seconds("time_budget_s", own), stoppers)
        return min(filter(None, budgets), default=None)

    def whole_space(self) -> dict[Any, Any]:
        """`param_space`, with the searcher's own space if that is a dict."""
        core = core_of(self.search)
        own = getattr(core, "_space", None) if isinstance(core, OptunaSearch) else None
        return merged(self.space, nested(own, self.space)) if isinstance(own, dict) else self.space

    def given_seed(self) -> int | None:
        core = core_of(self.search)
        own = core.seed if isinstance(core, BasicVariantGenerator | OptunaSearch) else None
        if None not in (own, self.tune.seed) and own != self.tune.seed:
            raise ValueError("Both TuneConfig and the searcher have a seed. Give it once.")
        return None if own is None and self.tune.seed is None else int(own or self.tune.seed or 0)


def fresh_seed() -> int:
    """From NumPy's global generator if that is in use, so that `np.random.seed` repeats a run."""
    if numpy_random := sys.modules.get("numpy.random"):
        return int(numpy_random.randint(2**31))
    return random.SystemRandom().randrange(2**31)


def _own_names(cls: type) -> set[str]:
    return {name for base in cls.__mro__ if base is not Trainable for name in vars(base)}


def _scheduler(given: Any) -> TrialScheduler:
    if given is None:
        return FIFOScheduler()
    if isinstance(given, str):
        return create_scheduler(given)
    if not isinstance(given, TrialScheduler):
        raise TypeError(f"scheduler must be a name or a TrialScheduler instance, not {given!r}.")
    return given
