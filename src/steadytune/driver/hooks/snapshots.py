"""Saves the state of users' callbacks and schedulers, so that a resume can give it back.

A snapshot is a pickle in the store, and a `Snapshot` record that names it. The pickle is stored
first, so the journal never names one that is missing.
"""

import functools
import pickle
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from steadytune.controller.events import Snapshotted
from steadytune.controller.guard import UserCodeGuard
from steadytune.driver.lanes import FollowUp, Lane
from steadytune.driver.loop import Driver, Listener
from steadytune.errors import DamagedError
from steadytune.experiment import records as r
from steadytune.storage.run import Run

_SNAPSHOT_TICKS = 10

# Returns a plug-in's state, or None if there is nothing to save for now.
Saver: TypeAlias = Callable[[], bytes | None]


class Snapshots(Listener):
    """Saves each plug-in's state about once a second, if it has changed, and at the end."""

    def __init__(self, savers: Mapping[str, Saver], guard: UserCodeGuard) -> None:
        self._savers = savers
        self._guard = guard
        self._saved: dict[str, bytes] = {}  # each plug-in's last snapshot
        self._ticks = 0

    def tick(self, driver: Driver) -> None:
        self._ticks += 1
        if self._ticks % _SNAPSHOT_TICKS == 0 and not driver.lanes.is_busy(Lane.SNAPSHOT):
            self._save_changed(driver)

    def finish(self, driver: Driver) -> None:
        self._save_changed(driver)

    def _save_changed(self, driver: Driver) -> None:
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


def pickling_saver(get_state: Callable[[], object]) -> Saver:
    """A saver for `Snapshots`, from a function that returns a plug-in's state or None."""

    # The wrapper takes the name of `get_state`, which is then the one that an error message gives.
    @functools.wraps(get_state)
    def save() -> bytes | None:
        import cloudpickle

        state = get_state()
        return None if state is None else bytes(cloudpickle.dumps(state))

    return save


def load_snapshot(
    run: Run, snapshot: r.Snapshot, loads: Callable[[bytes], Any] = pickle.loads
) -> Any:
    """Read a plug-in's saved state. Any failure is a `DamagedError` that names the file."""
    try:
        return loads(run.store.get(snapshot.key))
    except Exception as error:
        raise DamagedError(
            f"The saved state of {snapshot.plugin}, {run.store.locate(snapshot.key)}, cannot be "
            f"loaded ({type(error).__name__}: {error}). Put back the file, or the code it needs."
        ) from error
