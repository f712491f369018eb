"""Keeps a searcher up to date between its suggestions, and at the end."""

import functools
import threading

from steadytune.controller.events import Snapshotted
from steadytune.driver.lanes import Lane
from steadytune.driver.loop import Driver, Listener
from steadytune.driver.trial_factory import TrialFactory
from steadytune.experiment.records import Snapshot

_PATIENCE_S = 5.0  # for a busy searcher when the run is cut short; a resume tells it the rest


class SearcherUpdates(Listener):
    def __init__(self, trial_factory: TrialFactory) -> None:
        self._trial_factory = trial_factory

    def tick(self, driver: Driver) -> None:
        if self._trial_factory.needs_advance and not driver.lanes.is_busy(Lane.SEARCH):
            deliver = functools.partial(self._trial_factory.deliver, driver.state.entries)
            driver.lanes.submit(Lane.SEARCH, deliver)

    def finish(self, driver: Driver) -> None:
        trial_factory = self._trial_factory
        entries = driver.state.entries
        is_over = threading.Event()
        saved: list[Snapshot | None] = []

        def last_job() -> None:
            try:
                trial_factory.deliver(entries)
                saved.append(trial_factory.snapshot(entries))
            finally:
                is_over.set()

        driver.lanes.submit(Lane.SEARCH, last_job)
        while not is_over.wait(_PATIENCE_S):
            if driver.controller.stopping or driver.inbox:  # where a signal would be
                break
        trial_factory.is_closed = True
        snapshot = saved[0] if saved else None
        # The snapshot knows of any suggestion that was on its way, so that is recorded first.
        for then in driver.lanes.finished():
            then()
        if snapshot:
            driver.handle(Snapshotted(snapshot))
