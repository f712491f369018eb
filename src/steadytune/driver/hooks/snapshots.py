"""The driver's standing chores: exported files, and snapshots of users' plug-ins."""

import functools
import pickle
from collections.abc import Callable, Mapping
from typing import Any

from steadytune.controller.events import Snapshotted
from steadytune.controller.guard import UserCodeGuard
from steadytune.driver.lanes import FollowUp, Lane
from steadytune.driver.loop import Driver, Listener
from steadytune.errors import DamagedError, log
from steadytune.experiment import records as r
from steadytune.experiment.state import RunState
from steadytune.schedulers.policy import Policy
from steadytune.storage.exports.trial_files import Exports
from steadytune.storage.run import Run

_SNAPSHOT_TICKS = 10


class Exporting(Listener):
    def __init__(self, exports: Exports) -> None:
        self._exports = exports

    def observe(self, record: r.Record, state: RunState) -> None:
        self._exports.observe(record, state)

    def tick(self, driver: Driver) -> None:
        if self._exports.is_far_behind:
            self._exports.write_now()  # rather than let memory grow
        elif not driver.lanes.is_busy(Lane.EXPORT) and self._exports.seal():
            driver.lanes.submit(Lane.EXPORT, self._exports.write_sealed)

    def finish(self, driver: Driver) -> None:
        self._exports.write_now()


class IdleScheduler(Listener):
    """Says so at the end if the scheduler's settings kept it from ever acting."""

    def __init__(self, name: str, policy: Policy) -> None:
        self._name = name
        self._policy = policy

    def finish(self, driver: Driver) -> None:
        state = driver.state
        trials = state.trials.values()
        has_run = any(trial.last and trial.driver == state.drivers for trial in trials)
        has_acted = any(trial.cause is r.Cause.PRUNED or trial.clones for trial in trials)
        has_failures = state.counts[r.Status.ERROR] > 0  # which may be why none came far enough
        if not has_run or has_acted or has_failures or driver.controller.stopping:
            return
        if why := self._policy.why_idle(state):
            log.warning("%s had no chance to act on a poor trial: %s", self._name, why)


class Snapshots(Listener):
    """Saves each plug-in's state about once a second, if it has changed, and at the end."""

    def __init__(
        self, savers: Mapping[str, Callable[[], bytes | None]], guard: UserCodeGuard
    ) -> None:
        self._savers = savers
        self._guard = guard
        self._saved: dict[str, bytes] = {}
        self._ticks = 0

    def tick(self, driver: Driver) -> None:
        self._ticks += 1
        if self._ticks % _SNAPSHOT_TICKS == 0 and not driver.lanes.is_busy(Lane.SNAPSHOT):
            self.finish(driver)

    def finish(self, driver: Driver) -> None:
        state = driver.state
        for plugin, save in self._savers.items():
            data = self._guard.call(save)
            if data is not None and data != self._saved.get(plugin):
                self._saved[plugin] = data
                key = driver.writer.run.new_pickle_key("state")
                snapshot = r.Snapshot(plugin, key, state.entries)
                driver.lanes.submit(Lane.SNAPSHOT, functools.partial(_put, driver, snapshot, data))


def _put(driver: Driver, snapshot: r.Snapshot, data: bytes) -> FollowUp:
    driver.writer.run.store.put(snapshot.key, data)
    return driver.later(Snapshotted(snapshot))


def pickled(get_state: Callable[[], object]) -> Callable[[], bytes | None]:
    """A saver for `Snapshots`, from a function that returns a plug-in's state or None."""

    @functools.wraps(get_state)
    def save() -> bytes | None:
        import cloudpickle

        state = get_state()
        return None if state is None else bytes(cloudpickle.dumps(state))

    return save


def load_snapshot(
    run: Run, snapshot: r.Snapshot, loads: Callable[[bytes], Any] = pickle.loads
) -> Any:
    try:
        return loads(run.store.get(snapshot.key))
    except Exception as error:
        raise DamagedError(
            f"The saved state of {snapshot.plugin}, {run.store.locate(snapshot.key)}, cannot be "
            f"loaded ({type(error).__name__}: {error}). Put back the file, or the code it needs."
        ) from error
