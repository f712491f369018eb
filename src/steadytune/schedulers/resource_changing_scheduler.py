"""Changes what running trials hold, while another scheduler decides which of them go on.

Here are the settings and the built-in allocation functions, which `driver.hooks.allocation` calls.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from steadytune.errors import check_mode, check_number, refuses_unknown_arguments
from steadytune.experiment.steps import Rank, rank
from steadytune.experiment.trial import Trial
from steadytune.resources import PlacementGroupFactory
from steadytune.schedulers.trial_scheduler import FIFOScheduler, TrialScheduler

_SLACK = 1e-6  # so that fractions which add up to a whole count as one


@refuses_unknown_arguments
class DistributeResources:
    """An allocation function that shares what is free evenly among the trials.

    A trial grows in steps of `increase_by`, at most `increase_by_times` times if that is positive.
    By default a step is one GPU if the trial asks for any, and else one CPU. With `add_bundles`,
    each step is a new bundle, by default like the last one. A trial gives steps back when others
    need the room, and never has less than it asked for. Growth leaves `reserve_resources` free.
    """

    def __init__(
        self,
        add_bundles: bool = False,
        increase_by: Mapping[str, float] | None = None,
        increase_by_times: int = -1,
        reserve_resources: Mapping[str, float] | None = None,
    ) -> None:
        check_number("increase_by_times", increase_by_times, whole=True)
        self.add_bundles = add_bundles
        self.increase_by = _amounts("increase_by", increase_by)
        self.increase_by_times = increase_by_times
        self.reserve_resources = _amounts("reserve_resources", reserve_resources)
        if increase_by and not self.increase_by:
            raise ValueError('increase_by must add some resource, such as {"CPU": 1}.')

    def __repr__(self) -> str:
        given = [f"{name}={value!r}" for name, value in vars(self).items() if value and value != -1]
        return f"{type(self).__name__}({', '.join(given)})"

    def __call__(
        self,
        tune_controller: Any,
        trial: Trial,
        result: dict[str, Any],
        scheduler: "ResourceChangingScheduler",
    ) -> PlacementGroupFactory | None:
        base = scheduler.base_trial_resources
        assert base is not None  # it is set for every call
        if len(base.bundles) > 1 and not self.add_bundles:
            raise ValueError("For a request of several bundles, pass add_bundles=True.")
        step = self._step(base)
        rivals = tune_controller._rivals()
        usable = {
            name: tune_controller._total(name) - self.reserve_resources.get(name, 0)
            for name in step
        }
        held = [rival._state.resources.total for rival in rivals]
        free = _steps_left(usable, held, step)
        spare = _steps_left(usable, [base.required_resources] * len(rivals), step)
        share = self._share(trial, result, scheduler, rivals, spare)
        wanted = min(self._steps_taken(trial, base) + free, share, self._limit)
        for steps in range(int(wanted), 0, -1):
            request = self._grown(base, steps)
            # On a cluster, what is free may be spread over more nodes than a bundle can span.
            if request and tune_controller._can_hold(request):
                return request
        return base

    @property
    def _limit(self) -> float:
        return self.increase_by_times if self.increase_by_times > 0 else math.inf

    def _share(
        self,
        trial: Trial,
        result: dict[str, Any],
        scheduler: "ResourceChangingScheduler",
        rivals: Sequence[Trial],
        spare: int,
    ) -> int:
        """How many of the `spare` steps the trial may have, if they are free."""
        return math.ceil(spare / len(rivals))

    def _step(self, base: PlacementGroupFactory) -> dict[str, float]:
        if self.increase_by:
            return self.increase_by
        if self.add_bundles:
            return next(bundle for bundle in reversed(base.bundles) if bundle)
        return {"GPU": 1.0} if "GPU" in base.bundles[0] else {"CPU": 1.0}

    def _steps_taken(self, trial: Trial, base: PlacementGroupFactory) -> int:
        held = trial._state.resources.total
        return max(_steps_left(held, [base.required_resources], self._step(base)), 0)

    def _grown(self, base: PlacementGroupFactory, steps: int) -> PlacementGroupFactory | None:
        """The request after so many steps, or None if that would split a second GPU."""
        step = self._step(base)
        if self.add_bundles:
            return PlacementGroupFactory([*base.bundles, *[step] * steps], base.strategy)
        bundle = dict(base.bundles[0])
        for name, amount in step.items():
            bundle[name] = round(bundle.get(name, 0) + steps * amount, 9)
        gpus = bundle.get("GPU", 0)
        return None if gpus > 1 and gpus % 1 else PlacementGroupFactory([bundle], base.strategy)


@refuses_unknown_arguments
class DistributeResourcesToTopJob(DistributeResources):
    """Like `DistributeResources`, but all that is free goes to the best trial that may still grow.

    A trial that is overtaken keeps what it has until others need the room. `metric` and `mode`
    default to the run's.
    """

    def __init__(
        self,
        add_bundles: bool = False,
        increase_by: Mapping[str, float] | None = None,
        increase_by_times: int = -1,
        reserve_resources: Mapping[str, float] | None = None,
        metric: str | None = None,
        mode: str | None = None,
    ) -> None:
        super().__init__(add_bundles, increase_by, increase_by_times, reserve_resources)
        check_mode("mode", mode)
        self.metric = metric
        self.mode = mode

    def _goal(self, scheduler: "ResourceChangingScheduler") -> tuple[str, str]:
        metric = self.metric or scheduler.metric
        mode = self.mode or scheduler._mode
        if not metric or not mode:
            raise ValueError(
                "DistributeResourcesToTopJob must know which trial is best. "
                "Give a metric and a mode, to it or in TuneConfig."
            )
        return metric, mode

    def _share(
        self,
        trial: Trial,
        result: dict[str, Any],
        scheduler: "ResourceChangingScheduler",
        rivals: Sequence[Trial],
        spare: int,
    ) -> int:
        metric, mode = self._goal(scheduler)
        base = scheduler.base_trial_resources
        assert base is not None

        def standing(rival: Trial) -> Rank:
            last = rival._state.last
            value = result.get(metric) if rival == trial else last and last.number(metric)
            number = value if isinstance(value, int | float) else None
            return rank(number, "min" if mode == "min" else "max")

        may_grow = [rival for rival in rivals if self._steps_taken(rival, base) < self._limit]
        has_score, _ = standing(trial)
        is_best = has_score and max(may_grow, key=standing, default=None) == trial
        return spare if is_best else self._steps_taken(trial, base)


def _amounts(argument: str, given: Mapping[str, float] | None) -> dict[str, float]:
    if given is not None and not isinstance(given, Mapping):
        raise TypeError(f'{argument} must be a dict such as {{"CPU": 1}}, not {given!r}.')
    return PlacementGroupFactory([given]).bundles[0] if given and any(given.values()) else {}


def _steps_left(
    amounts: Mapping[str, float], taken: Sequence[Mapping[str, float]], step: Mapping[str, float]
) -> int:
    """How many steps fit into `amounts` beside what is taken. Negative if that is too much."""
    left = {name: amounts.get(name, 0) - sum(each.get(name, 0) for each in taken) for name in step}
    return min(math.floor(left[name] / size + _SLACK) for name, size in step.items())


_EVENLY = DistributeResources()


@refuses_unknown_arguments
class ResourceChangingScheduler(TrialScheduler):
    """Lets `base_scheduler` decide, and asks a function what each trial that goes on should hold.

    The function gets `(tune_controller, trial, result, scheduler)` at each result. It returns a
    `PlacementGroupFactory`, a dict, or None for no change. The trial starts again with those
    resources from its next checkpoint, and finds them in `get_context().get_trial_resources()`.

        ResourceChangingScheduler(ASHAScheduler(max_t=16), DistributeResources())
    """

    def __init__(
        self,
        base_scheduler: TrialScheduler | None = None,
        resources_allocation_function: Callable[..., Any] | None = _EVENLY,
    ) -> None:
        base = FIFOScheduler() if base_scheduler is None else base_scheduler
        if not isinstance(base, TrialScheduler) or isinstance(base, ResourceChangingScheduler):
            raise TypeError(
                f"base_scheduler must be another kind of scheduler, such as ASHAScheduler(), "
                f"not {base!r}."
            )
        function = resources_allocation_function
        if function is not None and (not callable(function) or isinstance(function, type)):
            raise TypeError(
                "resources_allocation_function must be a function, or an instance such as "
                f"DistributeResources(), not {function!r}."
            )
        self._base_scheduler = base
        self._resources_allocation_function = function
        # A run sets these three on the copy that it gives to the function.
        self._base_trial_resources: PlacementGroupFactory | None = None
        self._metric = base.metric
        self._mode: str | None = None

    @property
    def base_trial_resources(self) -> PlacementGroupFactory | None:
        """Within the allocation function: what the script asks for the trial at hand."""
        return self._base_trial_resources

    def _check_run(self) -> None:
        """Refuse an allocation function that lacks a setting, before any trial has trained."""
        if isinstance(self._resources_allocation_function, DistributeResourcesToTopJob):
            self._resources_allocation_function._goal(self)
