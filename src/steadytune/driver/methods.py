"""A run's scheduler, search and stop rules, as the controller uses them."""

from steadytune.controller.guard import UserCodeGuard
from steadytune.controller.metric_watch import MetricWatch
from steadytune.controller.stop_rules import StopRules
from steadytune.driver.settings import RunSettings
from steadytune.experiment.objects import Objects
from steadytune.schedulers.policy import PolicyContext
from steadytune.search.basic_variant import BasicVariantGenerator
from steadytune.search.factory import make_source
from steadytune.search.limiters import core_of
from steadytune.search.optuna import OptunaSearch
from steadytune.search.searcher_source import SearcherSource
from steadytune.space.unreached_ranges import parameter_warnings, stray_warnings


class TuningMethods:
    """The parts that decide. Making them checks their settings, and touches no store."""

    def __init__(self, plan: RunSettings, seed: int, objects: Objects) -> None:
        self.guard = UserCodeGuard()
        self.objects = objects
        self.setting = PolicyContext(
            plan.metric,
            plan.mode,
            seed,
            objects,
            self.guard.call,
            has_searcher=plan.has_searcher,
            is_unbounded=plan.tune.num_samples == -1 and not plan.rules.max_concurrent,
        )
        self.policy = plan.scheduler._make_policy(self.setting)
        self.warnings = list(self.policy.warnings)
        limit = plan.rules.max_concurrent
        samples = plan.tune.num_samples
        self.is_group_capped = bool(limit and self.policy.compares_groups and limit < samples)
        if self.is_group_capped:
            self.warnings.append(
                f"max_concurrent_trials={limit} counts paused trials too, so "
                f"{type(plan.scheduler).__name__} compares only {limit} at a time. To run few at "
                "once and still compare all, leave it out and ask for more in with_resources."
            )
        self.stops = StopRules(plan.run.stop, self.objects, self.guard)
        self.source = make_source(
            plan.search,
            space=plan.space,
            num_samples=plan.tune.num_samples,
            seed=seed,
            metric=plan.metric,
            mode=plan.mode,
            warm_start=plan.warm_start,
            is_seed_given=plan.given_seed() is not None,
        )
        self.warnings += parameter_warnings(plan.trainable.parameters)
        if isinstance(core_of(plan.search), BasicVariantGenerator | OptunaSearch):
            self.warnings += stray_warnings(plan.space)  # a user's searcher may know such ranges
        self.searcher = self.source if isinstance(self.source, SearcherSource) else None
        searched = self.searcher.metrics if self.searcher else ()
        metrics = dict.fromkeys((plan.metric, *self.policy.metrics, *searched))
        self.watch = MetricWatch(filter(None, metrics))
