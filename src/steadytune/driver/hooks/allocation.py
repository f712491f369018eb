"""Calls the allocation function of a `ResourceChangingScheduler`, and adds its wish to a decision.

The run's scheduler is the wrapped one, which knows nothing of this. A change is one entry: the
result, its checkpoint, `Resized` and the pause after which the trial starts again.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from steadytune.controller.guard import UserCodeGuard
from steadytune.controller.pool import Pool
from steadytune.driver.hooks.trials import TrialViews
from steadytune.experiment import records as r
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.experiment.transitions import FINISHED
from steadytune.experiment.trial import Trial
from steadytune.experiment.values import flatten
from steadytune.resources import PlacementGroupFactory, as_factory, as_resources
from steadytune.schedulers import ResourceChangingScheduler
from steadytune.schedulers.policy import Continue, ControllerView, Decision, Pause


class Allocation:
    """Implements the controller's `Allocator`.

    It is also the `tune_controller` that the function gets: see `get_trials` and what follows it.
    `request` gives what the script asks for a trial, or None if asking raised.
    """

    pool: Pool  # set once the backend is open, which is after the replay

    def __init__(
        self,
        scheduler: ResourceChangingScheduler,
        request: Callable[[TrialState], r.Resources | None],
        views: TrialViews,
        guard: UserCodeGuard,
    ) -> None:
        self._scheduler = scheduler
        self._request = request
        self._views = views
        self._guard = guard
        self._live: set[str] = set()  # the trials that have not ended
        self._unheld: set[str] = set()  # those of them that run, or wait only for room
        self._allocated: set[str] = set()  # the trials whose resources the function has set
        # These two are by running trial. A resume may forget a wish that awaits a checkpoint,
        # because the trial then reports the same results again.
        self._bases: dict[str, r.Resources | None] = {}
        self._wishes: dict[str, r.Resources] = {}

    def observe(self, record: r.Record, state: RunState) -> None:
        if type(record) is r.Resized:
            _include(self._allocated, record.trial, record.is_allocated)
        elif type(record) is r.Exited:
            self._bases.pop(record.trial, None)
            self._wishes.pop(record.trial, None)
        elif isinstance(record, (r.Created, r.Decided)):
            trial = state.trials[record.trial]
            is_live = trial.next_status not in FINISHED
            _include(self._live, trial.id, is_live)
            is_held = trial.next_cause is r.Cause.HELD or trial.is_parked
            _include(self._unheld, trial.id, is_live and not is_held)

    def keeps(self, trial: TrialState) -> bool:
        """Whether the trial keeps what it was allocated. A resume may find a smaller machine."""
        return trial.id in self._allocated and self._can_hold(as_factory(trial.resources))

    def amend(
        self,
        decision: Decision,
        trial: TrialState,
        step: Step,
        resumable: bool,
        view: ControllerView,
    ) -> Decision:
        if isinstance(decision, Continue) and (answer := self._ask(trial, step)):
            self._wishes[trial.id] = answer
        wish = self._wishes.get(trial.id, trial.resources)
        if wish == trial.resources:
            return decision
        if isinstance(decision, Pause):
            return dataclasses.replace(decision, resources=wish)
        if not isinstance(decision, Continue):
            return decision
        if not resumable:
            return view.await_checkpoint(trial)
        amounts = ", ".join(f"{amount:g} {name}" for name, amount in wish.total.items())
        return Pause(f"starts again with {amounts}", resources=wish)

    def _ask(self, trial: TrialState, step: Step) -> r.Resources | None:
        """The function's answer. If it is of no use, the run stops in order."""
        if trial.id not in self._bases:
            self._bases[trial.id] = self._request(trial)
        base = self._bases[trial.id]
        scheduler = self._scheduler
        function = scheduler._resources_allocation_function
        if base is None or function is None:
            return None
        scheduler._base_trial_resources = as_factory(base)
        result = flatten(step.result(self._views.decode))
        answer = self._guard.call(function, self, self._views.of(trial.id), result, scheduler)
        if answer is None:
            return None
        try:
            wish = as_resources(answer)
        except ValueError as error:
            problem: str | None = str(error)
        else:
            problem = self.pool.problem(wish)
            if not problem:
                return wish
        self._guard.fail(f"resources_allocation_function returned {answer!r}. {problem}")
        return None

    def get_trials(self) -> list[Trial]:
        """All trials so far."""
        return self._views.all()

    def get_live_trials(self) -> set[Trial]:
        """The trials that have not ended."""
        return {self._views.of(trial) for trial in self._live}

    def get_num_cpus(self) -> float:
        """The run's CPUs, free or not."""
        return self._total("CPU")

    def get_num_gpus(self) -> float:
        """The run's GPUs, free or not."""
        return self._total("GPU")

    @property
    def _resource_updater(self) -> Any:
        """Where functions that were written for Ray Tune look for the two methods above."""
        return self

    def _rivals(self) -> list[Trial]:
        """The trials that need room now, oldest first."""
        return sorted(map(self._views.of, self._unheld), key=lambda trial: trial._state.index)

    def _total(self, name: str) -> float:
        total = self.pool.total(name)
        return int(total) if total % 1 == 0 else total

    def _can_hold(self, request: PlacementGroupFactory) -> bool:
        resources = as_resources(request)
        return not self.pool.problem(resources) and not self.pool.is_out_of_reach(resources)


def _include(members: set[str], trial: str, is_member: bool) -> None:
    if is_member:
        members.add(trial)
    else:
        members.discard(trial)
