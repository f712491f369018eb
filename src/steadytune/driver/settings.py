"""A Tuner's settings, checked against each other and sorted by the part that needs them."""

import os
import random
import sys
from collections.abc import Mapping, Sequence
from typing import Any, cast

from steadytune import schedulers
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
from steadytune.driver.hooks.kinds import check_callbacks, has_hooks, unwrapped, with_goal
from steadytune.errors import log, old_spelling
from steadytune.experiment.goal import parse_constraints
from steadytune.experiment.records import Mode, Resources, Retention
from steadytune.experiment.steps import DEFAULT_METRIC
from steadytune.resources import as_resources
from steadytune.schedulers.trial_scheduler import FIFOScheduler, Ranking, TrialScheduler
from steadytune.search import BasicVariantGenerator, ConcurrencyLimiter, Searcher
from steadytune.search.bohb import TuneBOHB
from steadytune.search.factory import as_search
from steadytune.search.hyperopt import HyperOptSearch
from steadytune.search.limiters import Repeater, core_of, layers, repeats_of
from steadytune.search.optuna import OptunaSearch
from steadytune.search.searcher import as_list
from steadytune.search.source import Questions
from steadytune.search.warm_start import locations
from steadytune.space.mappings import plain_space
from steadytune.space.merging import merged, nested
from steadytune.storage.stores.base import Bucket, Disk, Store
from steadytune.worker.setup import WorkerSetup
from steadytune.worker.trainable import Trainable, overrides
from steadytune.worker.wrappers import Wrapped


class RunSettings:
    """The user's settings with defaults filled in, and names turned into objects.

    Making one raises on whatever can be known to be wrong before a folder or a process is made.
    """

    def __init__(
        self,
        trainable: Wrapped,
        space: dict[Any, Any],
        tune_config: TuneConfig,
        run_config: RunConfig,
    ) -> None:
        if not isinstance(space, Mapping):
            raise ValueError(f"param_space must be a dict, not {type(space).__name__}.")
        trainable.check_signature()
        self.trainable = trainable
        self.tune_config = tune_config
        self.run_config = run_config
        self.space: dict[Any, Any] = plain_space(space)
        self.callbacks = list(run_config.callbacks or ())
        check_callbacks(self.callbacks)
        self.scheduler, resizer = unwrapped(_as_scheduler(tune_config.scheduler))
        self.search = as_search(tune_config.search_alg)
        self.has_searcher = isinstance(self.search, Searcher)
        self.repeats = repeats_of(self.search) if isinstance(self.search, Searcher) else 1
        wrappers = layers(self.search) if isinstance(self.search, Searcher) else ()
        self.has_repeater = any(isinstance(layer, Repeater) for layer in wrappers)
        if tune_config.repeats > 1:
            if self.has_repeater:
                raise ValueError("Both TuneConfig(repeats=...) and a Repeater repeat. Keep one.")
            self.repeats = int(tune_config.repeats)
        self.warm_start = locations(tune_config.warm_start, run_config.storage_options)
        self.constraints = parse_constraints(tuple(tune_config.constraints or ()))
        self.questions = Questions(
            self.constraints, int(tune_config.repeats), tune_config.skip_duplicates
        )
        goals = dict(zip(as_list(tune_config.metric), as_list(tune_config.mode), strict=False))
        # TuneConfig's metrics with their modes, if it has several.
        self.objectives: dict[str, Mode] = goals if len(goals) > 1 else {}
        self.metric, self.mode = self._goal()
        self.resizer = with_goal(resizer, self.metric, self.mode) if resizer else None
        self._check_reporter()
        self._checkpoints = run_config.checkpoint_config or CheckpointConfig()
        self.sync = run_config.sync_config or SyncConfig()
        self.retention = self._retention()
        self._warnings: list[str] = []
        self.controller = self._controller_settings(run_config.failure_config or FailureConfig())

    def _goal(self) -> tuple[str | None, Mode | None]:
        """The run's metric and mode: TuneConfig's, or else the scheduler's or the searcher's."""
        if self.objectives:
            return None, None
        metric = self._with_schedulers_choice("metric", _only(self.tune_config.metric))
        mode = self._with_schedulers_choice("mode", _only(self.tune_config.mode))
        metric, mode = self._with_searchers_goal(metric, mode)
        if metric and not mode:
            raise ValueError(
                f"Is a lower or a higher {metric!r} better? Set mode: "
                f'TuneConfig(metric={metric!r}, mode="min") or mode="max".'
            )
        if not mode:
            return None, None
        # A mode alone ranks trials by the bare numbers that they return or report.
        return metric or DEFAULT_METRIC, cast(Mode, mode)

    def _with_schedulers_choice(self, name: str, given: str | None) -> str | None:
        """TuneConfig's "metric" or "mode", or else the scheduler's. The two must not differ."""
        if not isinstance(self.scheduler, Ranking):
            return given
        its_own = getattr(self.scheduler, f"_{name}")
        if given and its_own and given != its_own:
            raise ValueError(
                f"TuneConfig has {name}={given!r}, but {type(self.scheduler).__name__} has "
                f"{name}={its_own!r}. Give it once, in TuneConfig."
            )
        return given or its_own

    def _with_searchers_goal(
        self, metric: str | None, mode: str | None
    ) -> tuple[str | None, str | None]:
        """Fill in the metric and the mode from the searcher, which may have several of each."""
        if not isinstance(self.search, Searcher):
            return metric, mode
        metrics = as_list(self.search.metric)
        modes = as_list(self.search.mode)
        if metric is None and len(metrics) == 1:
            metric = metrics[0]
        mode_of = dict(zip(metrics or [metric], modes, strict=False))
        searchers_mode = mode_of.get(metric)
        if searchers_mode not in ("min", "max"):
            return metric, mode
        if mode and mode != searchers_mode:
            raise ValueError(
                f"The run has mode={mode!r}, but its searcher has mode={searchers_mode!r}. "
                "Give it once, in TuneConfig."
            )
        return metric, searchers_mode

    def _check_reporter(self) -> None:
        reporter = self.run_config.progress_reporter
        if reporter is None:
            return
        if reporter.metric not in (None, self.metric) or reporter.mode not in (None, self.mode):
            raise ValueError(
                "The display ranks trials by the run's metric and mode. "
                "Give them in TuneConfig, and not in CLIReporter."
            )
        if reporter.sort_by_metric and not self.metric:
            raise ValueError("sort_by_metric needs TuneConfig(metric=..., mode=...).")

    def _retention(self) -> Retention:
        """Which checkpoints to keep."""
        config = self._checkpoints
        score = config.checkpoint_score_attribute
        order = config.checkpoint_score_order
        if order and not score:
            if not self.metric:
                raise ValueError("checkpoint_score_order needs a checkpoint_score_attribute.")
            score = self.metric
        if config.keep_best_trials is not None and self.tune_config.repeats > 1:
            raise ValueError(
                "keep_best_trials ranks single trials, so with TuneConfig(repeats=...) it could "
                "delete the best config's checkpoints. Use num_to_keep."
            )
        if config.keep_best_trials is not None and not (self.metric or self.objectives):
            raise ValueError("keep_best_trials ranks trials by TuneConfig(metric=..., mode=...).")
        if not order and score and score == self.metric:
            order = self.mode
        order = order or self.objectives.get(score or "")
        return Retention(
            num_to_keep=config.num_to_keep,
            score=score,
            order=cast(Mode, order or "max"),
            keep_best_trials=config.keep_best_trials,
        )

    def _controller_settings(self, failures: FailureConfig) -> ControllerSettings:
        trainable = self.trainable
        can_save = trainable.is_class and overrides(trainable.trainable, "save_checkpoint")
        if trainable.is_class and not overrides(trainable.trainable, "step"):
            raise TypeError(f"{trainable.__name__} must implement step().")
        if can_save:
            self._check_loading(failures)
        else:
            self._check_no_save_is_asked_for()
        stall = failures.stall_timeout_s
        return ControllerSettings(
            request=self._fixed_request(),
            max_concurrent=self.max_concurrent(self.tune_config.max_concurrent_trials),
            max_failures=failures.max_failures,
            fail_fast=bool(failures.fail_fast),
            stall_timeout_s=None if stall is None else seconds("stall_timeout_s", stall),
            can_save=can_save,
            save_at_end=can_save and self._checkpoints.checkpoint_at_end is not False,
            waits_for_store=self._checkpoints.upload == "blocking",
        )

    def max_concurrent(self, given: int | None) -> int | None:
        """The lowest of this limit and the searcher's. A limit of 0 counts as none."""
        core = core_of(self.search)
        limits = [
            given,
            self.search.max_concurrent if isinstance(self.search, ConcurrencyLimiter) else None,
            core.max_concurrent if isinstance(core, BasicVariantGenerator | TuneBOHB) else None,
        ]
        return min(filter(None, limits), default=None)

    def _check_no_save_is_asked_for(self) -> None:
        config = self._checkpoints
        if not (config.checkpoint_frequency or config.checkpoint_at_end):
            return
        name = "checkpoint_frequency" if config.checkpoint_frequency else "checkpoint_at_end"
        if self.trainable.is_class:
            fix = f"Implement {self.trainable.__name__}.save_checkpoint."
        else:
            fix = "A function saves its own, with report(metrics, checkpoint=...)."
        raise ValueError(f"{name} needs a Trainable class that can be saved. {fix}")

    def _check_loading(self, failures: FailureConfig) -> None:
        """Refuse a class that saves but cannot load, if this run may need it to. Else warn."""
        cls = self.trainable.trainable
        scheduler = self.scheduler
        if overrides(cls, "load_checkpoint") or overrides(cls, "restore"):
            return
        never_pauses = type(scheduler) in (FIFOScheduler, schedulers.ASHAScheduler)
        needs_loading = {
            "a resume": self.run_config.resume,
            "a retry": failures.max_failures,
            type(scheduler).__name__: has_hooks(scheduler) or not never_pauses,
            "ResourceChangingScheduler": self.resizer,
        }
        problem = f"{self.trainable.__name__} has save_checkpoint but no load_checkpoint"
        for user, is_needed in needs_loading.items():
            if is_needed:
                raise TypeError(f"{problem}, which {user} needs. Implement it.")
        self._warnings.append(f"{problem}, so this run cannot be resumed until you implement it.")

    def _fixed_request(self) -> Resources | None:
        """The resources of every trial, or None if they depend on its config."""
        trainable = self.trainable
        if trainable.resources is not None:
            return None if callable(trainable.resources) else as_resources(trainable.resources)
        if trainable.is_class and _defines(trainable.trainable, "default_resource_request"):
            return None
        return Resources()

    def request(self, config: dict[Any, Any]) -> Resources:
        """The resources of a trial with this config."""
        if self.controller.request:
            return self.controller.request
        ask = self.trainable.resources or self.trainable.trainable.default_resource_request
        request = ask(config)  # type: ignore[operator]
        return Resources() if request is None else as_resources(request)

    def worker_setup(self, experiment: str, store: Store) -> WorkerSetup:
        """What every worker of the run is given."""
        # Warn here, once for each `fit`, because settings are also made only to be checked.
        for warning in self._warnings:
            log.warning("%s", warning)
        if self.trainable.takes_checkpoint_dir:
            old_spelling("A checkpoint_dir argument", "get_checkpoint()", stacklevel=5)
        sync = self.sync
        return WorkerSetup(
            trainable=self.trainable.trainable,
            experiment=experiment,
            launch_dir=os.getcwd(),
            parameters=self.trainable.parameters,
            chdir=self.run_config.chdir_to_trial_dir,
            log_files=log_files(self.run_config.log_to_file),
            reuse=self.tune_config.reuse_actors,
            checkpoint_frequency=self._checkpoints.checkpoint_frequency,
            checkpoint_at_end=self.controller.save_at_end,
            open_store=None if isinstance(store, Disk) else cast(Bucket, store).with_secrets(),
            sync_timeout=sync.sync_timeout,
            sync_artifacts=sync.sync_artifacts,
            takes_checkpoint_dir=self.trainable.takes_checkpoint_dir,
            sync_artifacts_on_checkpoint=sync.sync_artifacts and sync.sync_artifacts_on_checkpoint,
        )

    def time_budget_s(self, stoppers_budget_s: float | None) -> float | None:
        """The shorter of TuneConfig's time budget and that of the run's stoppers."""
        given = self.tune_config.time_budget_s
        given_s = None if given is None else seconds("time_budget_s", given)
        return min(filter(None, (given_s, stoppers_budget_s)), default=None)

    def whole_space(self) -> dict[Any, Any]:
        """`param_space`, with the searcher's own space if that is a dict."""
        core = core_of(self.search)
        has_space = isinstance(core, OptunaSearch | HyperOptSearch | TuneBOHB)
        searchers_space = getattr(core, "_space", None) if has_space else None
        if not isinstance(searchers_space, dict):
            return self.space
        return merged(self.space, nested(searchers_space, self.space))

    def given_seed(self) -> int | None:
        """The seed in TuneConfig or in a built-in searcher, if there is one."""
        seed = self.tune_config.seed
        core = core_of(self.search)
        seeded = BasicVariantGenerator | OptunaSearch | TuneBOHB | HyperOptSearch
        if isinstance(core, seeded) and core.seed is not None:
            if seed is not None and seed != core.seed:
                raise ValueError("Both TuneConfig and the searcher have a seed. Give it once.")
            seed = core.seed
        return None if seed is None else int(seed)


def fresh_seed() -> int:
    """A seed for a run that was given none.

    It comes from NumPy's global generator if that is imported, so `np.random.seed` repeats a run.
    """
    if numpy_random := sys.modules.get("numpy.random"):
        return int(numpy_random.randint(2**31))
    return random.SystemRandom().randrange(2**31)


def _only(given: str | Sequence[str] | None) -> str | None:
    """A metric or a mode, which may be given as a list of one."""
    return next(iter(as_list(given)), None)


def _defines(cls: type, name: str) -> bool:
    """Whether a trainable class has this attribute from somewhere other than `Trainable`."""
    return any(name in vars(base) for base in cls.__mro__ if base is not Trainable)


def _as_scheduler(given: Any) -> TrialScheduler:
    if given is None:
        return FIFOScheduler()
    if isinstance(given, str):
        return schedulers.create_scheduler(given)
    if not isinstance(given, TrialScheduler):
        raise TypeError(f"scheduler must be a name or a TrialScheduler instance, not {given!r}.")
    return given
