"""Warns at the end of a run if the scheduler's settings kept it from ever acting."""

from steadytune.driver.loop import Driver, Listener
from steadytune.errors import log
from steadytune.experiment.records import Cause, Status
from steadytune.schedulers.policy import Policy


class IdleSchedulerWarning(Listener):
    """Asks the policy why it stopped and cloned no trial, in a run that ended without trouble."""

    def __init__(self, scheduler_name: str, policy: Policy) -> None:
        self._scheduler_name = scheduler_name
        self._policy = policy

    def finish(self, driver: Driver) -> None:
        state = driver.state
        trials = state.trials.values()
        ran_a_trial = any(trial.last and trial.driver == state.drivers for trial in trials)
        has_acted = any(trial.cause is Cause.PRUNED or trial.clones for trial in trials)
        # Failures, rather than the settings, may be why no trial came far enough.
        has_failures = state.counts[Status.ERROR] > 0
        is_cut_short = driver.controller.stopping or state.unfinished
        if not ran_a_trial or has_acted or has_failures or is_cut_short:
            return
        if why := self._policy.why_idle(state):
            log.warning("%s had no chance to act on a poor trial: %s", self._scheduler_name, why)
