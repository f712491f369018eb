"""Keeps a searcher up to date between its suggestions, and at the end."""

import functools
import threading

from steadytune.controller.events import Snapshotted
from steadytune.driver.lanes import Lane
from steadytune.driver.loop import Driver, Listener
from steadytune.driver.trial_factory import TrialFactory
from steadytune.experiment.records import Snapshot

# How long a run that is cut short waits for a busy searcher. A resume tells it what it has missed.
_PATIENCE_S = 5.0


class SearcherUpdates(Listener):
    """Tells the searcher of new results whenever the search lane is idle."""

    def __init__(self, trial_factory: TrialFactory) -> None:
        self._trial_factory = trial_factory

    def tick(self, driver: Driver) -> None:
        if self._trial_factory.needs_advance and not driver.lanes.is_busy(Lane.SEARCH):
            deliver = functools.partial(self._trial_factory.deliver, driver.state.entries)
            driver.lanes.submit(Lane.SEARCH, deliver)

    def finish(self, driver: Driver) -> None:
        """Tell the searcher of the last results, and record its final snapshot."""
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
            # The loop is not running, so a signal that comes meanwhile waits in the inbox.
            if driver.controller.stopping or driver.inbox:
                break
        trial_factory.is_closed = True
        snapshot = saved[0] if saved else None
        # The snapshot knows of any suggestion that was on its way, so that is recorded first.
        for follow_up in driver.lanes.finished():
            follow_up()
        if snapshot:
            driver.handle(Snapshotted(snapshot))
