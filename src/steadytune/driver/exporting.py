"""Copies trials' exported files, logs and artifacts to the bucket."""

import functools

from steadytune.config import SyncConfig
from steadytune.driver.lanes import Lane
from steadytune.driver.loop import Driver, Listener
from steadytune.experiment import records as r
from steadytune.experiment.state import RunState
from steadytune.experiment.transitions import FINISHED
from steadytune.storage.exports.trial_files import Exports
from steadytune.storage.stores.parallel import for_each
from steadytune.storage.writer.bucket import BucketWriter


class FileUploader(Listener):
    """Uploads a trial's changed files when an attempt ends, and every `sync_period` before."""

    def __init__(
        self, site: BucketWriter, exports: Exports, config: SyncConfig, state: RunState
    ) -> None:
        self._site = site
        self._exports = exports
        self._config = config
        # What the last driver may not have uploaded.
        self._due = {t.created.folder for t in state.trials.values() if t.driver > state.tidy}
        self._changed: set[str] = set()
        self._finished: set[str] = set()  # of those that are due
        self._next_period = state.elapsed + config.sync_period

    def observe(self, record: r.Record, state: RunState) -> None:
        if isinstance(record, (r.Created, r.Cloned, r.Rewound, r.Failed)):
            self._changed.add(state.trials[record.trial].created.folder)
        elif type(record) is r.Staged and self._follows_checkpoints:
            self._due.add(state.trials[record.trial].created.folder)
        elif type(record) is r.Exited:
            trial = state.trials[record.trial]
            self._due.add(trial.created.folder)
            if trial.next_status in FINISHED:
                self._finished.add(trial.created.folder)
        elif type(record) is r.Opened:
            self._begin(state)

    def _begin(self, state: RunState) -> None:
        """This comes before any callback hears of a trial's start."""
        trials = state.trials.values()
        going_on = [trial.created.folder for trial in trials if trial.next_status not in FINISHED]
        for_each(self._site.files.restore_for_callbacks, going_on)
        if self._config.sync_artifacts:  # which an earlier driver may have left on this machine
            here = set(self._site.local.children(""))
            self._due |= here.intersection(trial.created.folder for trial in trials)

    @property
    def _follows_checkpoints(self) -> bool:
        return self._config.sync_artifacts and self._config.sync_artifacts_on_checkpoint

    def tick(self, driver: Driver) -> None:
        if driver.elapsed >= self._next_period:
            self._next_period = driver.elapsed + self._config.sync_period
            running = (trial.created.folder for trial in driver.state.running.values())
            self._due.update(self._changed, running)
        if not driver.lanes.is_busy(Lane.MIRROR):
            self._submit(driver)

    def finish(self, driver: Driver) -> None:
        # The driver's timed flushes have ended, and the last entries must not wait for deletes.
        driver.lanes.submit(Lane.JOURNAL, self._site.journal.sync)
        self._due |= self._changed
        self._submit(driver)

    def _submit(self, driver: Driver) -> None:
        if self._due or self._site.journal.has_copies:
            job = functools.partial(self._send, self._due, self._finished)
            self._changed -= self._due
            self._due = set()
            self._finished = set()
            self._exports.seal()
            driver.lanes.submit(Lane.MIRROR, job)

    def _send(self, folders: set[str], finished: set[str]) -> None:
        self._site.journal.write_copies()
        if not folders:
            return
        self._exports.write_sealed()
        self._site.files.send(
            folders, with_artifacts=self._config.sync_artifacts, confirm=self._site.journal.confirm
        )
        self._site.files.forget(finished)
