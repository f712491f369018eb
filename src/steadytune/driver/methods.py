"""A run's scheduler, search and stop rules, as the controller uses them."""

from typing import TYPE_CHECKING, cast

from steadytune.controller.guard import UserCodeGuard
from steadytune.controller.metric_watch import MetricWatch
from steadytune.controller.stop_rules import StopRules
from steadytune.driver.questions import check_scheduler, check_searcher
from steadytune.driver.settings import RunSettings
from steadytune.experiment.objects import Objects
from steadytune.schedulers.auto import AutoScheduler
from steadytune.schedulers.policy import PolicyContext
from steadytune.search.basic_variant import BasicVariantGenerator
from steadytune.search.bohb import TuneBOHB
from steadytune.search.factory import answering, make_guided_source, make_source
from steadytune.search.limiters import core_of
from steadytune.search.optuna import OptunaSearch
from steadytune.search.source import ConfigSource
from steadytune.space.unreached_ranges import parameter_warnings, unreached_warnings

if TYPE_CHECKING:
    from steadytune.search.searcher_source import SearcherSource


class TuningMethods:
    """The parts that decide which trials to make, and which to stop.

    Making them checks their settings and touches no store, so `Tuner` also makes them just for
    that. `warnings` are shown when the run begins.
    """

    def __init__(self, settings: RunSettings, seed: int, objects: Objects) -> None:
        self.guard = UserCodeGuard()
        self.objects = objects
        num_samples = settings.tune_config.num_samples
        limit = settings.controller.max_concurrent

        search_ends = getattr(settings.search, "_search_ends", ())
        self.stop_rules = StopRules(settings.run_config.stop, objects, self.guard, search_ends)

        self.policy_context = PolicyContext(
            metric=settings.metric,
            mode=settings.mode,
            seed=seed,
            objects=objects,
            call=self.guard.call,
            has_searcher=settings.has_searcher,
            is_unbounded=num_samples == -1 and not limit,
            time_budget_s=settings.time_budget_s(self.stop_rules.time_budget_s),
            objectives=settings.objectives,
            constraints=settings.constraints,
            repeats=settings.tune_config.repeats,
        )
        self.policy = settings.scheduler._make_policy(self.policy_context)
        check_scheduler(settings, self.policy)
        check_searcher(settings)
        self.warnings = list(self.policy.warnings)
        # Whether the limit on concurrency shrinks the groups of trials that the scheduler compares.
        self.is_group_capped = bool(limit and self.policy.compares_groups and limit < num_samples)
        if self.is_group_capped:
            self.warnings.append(
                f"max_concurrent_trials={limit} counts paused trials too, so "
                f"{type(settings.scheduler).__name__} compares only {limit} at a time. To run few "
                "at once and still compare all, leave it out and ask for more in with_resources."
            )

        self.source = answering(_make_source(settings, seed), settings.questions, objects)
        self.warnings += parameter_warnings(settings.trainable.parameters)
        # Only the built-in searches are known to miss such ranges. A user's may well draw them.
        if isinstance(core_of(settings.search), BasicVariantGenerator | OptunaSearch | TuneBOHB):
            self.warnings += unreached_warnings(settings.space)
        # The source again, if it wraps a `Searcher`, which has to be told of results.
        self.searcher = cast("SearcherSource", self.source) if settings.has_searcher else None

        if self.searcher and self.policy.budgets:
            self.searcher.use_budgets(*self.policy.budgets)

        searcher_metrics = self.searcher.metrics if self.searcher else ()
        needed_metrics = (settings.metric, *self.policy.metrics, *searcher_metrics)
        late_metrics = (*settings.objectives, *settings.constraints.metrics)
        self.metric_watch = MetricWatch(filter(None, needed_metrics), late_metrics)


def _make_source(settings: RunSettings, seed: int) -> ConfigSource:
    num_samples = settings.tune_config.num_samples
    scheduler = settings.scheduler
    if isinstance(scheduler, AutoScheduler):
        if settings.tune_config.search_alg is None:
            assert settings.metric and settings.mode  # making its policy has checked that
            return make_guided_source(
                space=settings.space,
                num_samples=num_samples,
                seed=seed,
                goal=(settings.metric, settings.mode),
                constraints=settings.constraints,
                points=scheduler._points,
                warm_start=settings.warm_start,
            )
        if scheduler._points:
            raise ValueError(
                "With a search_alg, AutoScheduler only schedules, and would not try its "
                "points_to_evaluate. Give them to the searcher, or leave search_alg out."
            )
    return make_source(
        settings.search,
        space=settings.space,
        num_samples=num_samples,
        seed=seed,
        metric=list(settings.objectives) or settings.metric,
        mode=[*settings.objectives.values()] or settings.mode,
        questions=settings.questions,
        warm_start=settings.warm_start,
        is_seed_given=settings.given_seed() is not None,
    )
