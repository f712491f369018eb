"""Tells which of the user's objects have hooks, before anything that calls them is imported."""

import copy
from collections.abc import Sequence

from steadytune.callback import Callback
from steadytune.schedulers import ResourceChangingScheduler, TrialScheduler
from steadytune.storage.plugin_state import is_users

_HOOKS = [name for name in vars(TrialScheduler) if name.startswith(("on_", "choose_"))]


def check_callbacks(callbacks: Sequence[object]) -> None:
    for callback in callbacks:
        if not isinstance(callback, Callback):
            raise TypeError(
                f"Each callback must be an instance of a steadytune.Callback, not {callback!r}."
            )


def has_hooks(scheduler: TrialScheduler) -> bool:
    """Whether the user has overridden a hook, so that the scheduler needs a `UserPolicy`."""
    return any(is_users(scheduler, hook) for hook in _HOOKS)


def unwrapped(scheduler: TrialScheduler) -> tuple[TrialScheduler, ResourceChangingScheduler | None]:
    """The scheduler that decides on trials, and any wrapper that changes their resources."""
    if not isinstance(scheduler, ResourceChangingScheduler):
        return scheduler, None
    if has_hooks(scheduler):
        raise TypeError(
            f"The hooks of {type(scheduler).__name__} would never be called. Put them in a "
            "scheduler of their own, and pass that as base_scheduler."
        )
    changes_resources = scheduler._resources_allocation_function is not None
    return scheduler._base_scheduler, scheduler if changes_resources else None


def with_goal(
    wrapper: ResourceChangingScheduler, metric: str | None, mode: str | None
) -> ResourceChangingScheduler:
    """A copy of the wrapper for one run, whose metric and mode it has."""
    scheduler = copy.copy(wrapper)
    scheduler._metric = metric
    scheduler._mode = mode
    scheduler._check_run()
    return scheduler
