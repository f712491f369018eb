"""Brings requests from the run's mailbox to the controller, and clears the answered ones away."""

import functools

from steadytune.controller.events import Requested
from steadytune.driver.lanes import FollowUp, Lane
from steadytune.driver.loop import Driver, Listener
from steadytune.errors import StorageError, log
from steadytune.experiment import records as r
from steadytune.experiment.state import RunState
from steadytune.storage.mailbox import Mailbox
from steadytune.storage.writer.base import RunWriter

FOLDER_POLL_S = 0.2
BUCKET_POLL_S = 2.0  # each look costs a request
_MAX_AT_ONCE = 1000


class RequestReader(Listener):
    """Looks into the mailbox on a lane, and deletes a request once its answer is durable."""

    def __init__(self, writer: RunWriter, state: RunState) -> None:
        self._writer = writer
        self._mailbox = Mailbox(writer.run)
        self._interval_s = BUCKET_POLL_S if writer.is_remote else FOLDER_POLL_S
        self._next_look = state.elapsed + self._interval_s
        self._seen: set[str] = set()  # ids. Only one look at a time uses this
        self._answered: list[str] = []  # the ids whose files are yet to be deleted
        self._has_warned = False

    def first_look(self, state: RunState) -> list[Requested]:
        """The requests that have waited for this driver. An earlier one may have answered some."""
        waiting = self._look()
        self._answered += [each.id for each in waiting if each.id in state.requests]
        return [each for each in waiting if each.id not in state.requests]

    def _look(self) -> list[Requested]:
        """The requests that this driver has not seen yet. Trouble here must not end the run."""
        found = []
        try:
            new = [each for each in self._mailbox.ids() if each not in self._seen]
            for request_id in new[:_MAX_AT_ONCE]:
                if (request := self._mailbox.read(request_id)) is not None:
                    self._seen.add(request_id)
                    found.append(Requested(request_id, request))
        except StorageError:
            pass  # The bucket is down, which its other users tell of.
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                log.warning("The run's mailbox cannot be read, so requests wait: %s", error)
        return found

    def observe(self, record: r.Record, state: RunState) -> None:
        if type(record) is r.Steered:
            self._answered.append(record.request)

    def tick(self, driver: Driver) -> None:
        if driver.lanes.is_busy(Lane.MAILBOX):
            return
        self._clear_answered(driver)
        if driver.elapsed >= self._next_look:
            self._next_look = driver.elapsed + self._interval_s
            driver.lanes.submit(Lane.MAILBOX, functools.partial(self._look_on_lane, driver))

    def _look_on_lane(self, driver: Driver) -> FollowUp:
        found = self._look()
        return functools.partial(self._deliver, driver, found) if found else None

    def _deliver(self, driver: Driver, found: list[Requested]) -> None:
        # A driver that is closing leaves them for the next.
        if not driver.controller.is_done:
            self._answered += [each.id for each in found if each.id in driver.state.requests]
            driver.inbox.extend(found)

    def _clear_answered(self, driver: Driver) -> None:
        if self._answered:
            driver.lanes.submit(Lane.DELETE, functools.partial(self._remove, self._answered))
            self._answered = []

    def _remove(self, request_ids: list[str]) -> None:
        # Sync first. Otherwise a crash could lose both the request and its effect.
        self._writer.journal.sync()
        self._mailbox.remove(request_ids)

    def finish(self, driver: Driver) -> None:
        self._clear_answered(driver)
