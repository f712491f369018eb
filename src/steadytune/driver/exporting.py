"""Keeps the files in trials' folders up to date, for people and other programs to read.

`Exporting` writes `result.json` and similar files from the records. If the run is in a bucket,
`FileUploader` copies those, the logs and the artifacts there. The journal and the checkpoints do
not go this way.
"""

import functools

from steadytune.config import SyncConfig
from steadytune.driver.lanes import Lane
from steadytune.driver.loop import Driver, Listener
from steadytune.experiment import records as r
from steadytune.experiment.state import RunState
from steadytune.experiment.transitions import FINISHED
from steadytune.storage.exports.batches import Exports
from steadytune.storage.stores.parallel import for_each
from steadytune.storage.writer.bucket import BucketWriter


class Exporting(Listener):
    """Shows each record to `Exports`, and has the export lane write what has piled up."""

    def __init__(self, exports: Exports) -> None:
        self._exports = exports

    def observe(self, record: r.Record, state: RunState) -> None:
        self._exports.observe(record, state)

    def tick(self, driver: Driver) -> None:
        if self._exports.is_far_behind:
            # Wait for the earlier batches, rather than let the unwritten results fill the memory.
            # No tick comes meanwhile, so have the journal synced first.
            driver.lanes.submit(Lane.JOURNAL, driver.writer.journal.sync)
            self._exports.write_sealed()
        elif driver.lanes.is_busy(Lane.EXPORT):
            return
        if self._exports.seal():
            driver.lanes.submit(Lane.EXPORT, self._exports.write_sealed)

    def finish(self, driver: Driver) -> None:
        self._exports.write_now()


class FileUploader(Listener):
    """Uploads a trial's changed files when an attempt ends, and every `sync_period` before."""

    def __init__(
        self, writer: BucketWriter, exports: Exports, config: SyncConfig, state: RunState
    ) -> None:
        self._writer = writer
        self._exports = exports
        self._config = config
        # These three sets hold trials' folders. The due ones go with the next upload. At first
        # they are those changed by a driver that never closed, and so may not have uploaded them.
        self._due = {
            trial.created.folder for trial in state.trials.values() if trial.driver > state.tidy
        }
        self._changed: set[str] = set()  # can wait for the end of the period
        self._finished: set[str] = set()  # are due, and their trials have finished
        self._next_period = state.elapsed + config.sync_period

    def observe(self, record: r.Record, state: RunState) -> None:
        if isinstance(record, (r.Created, r.Cloned, r.Rewound, r.Failed)):
            self._changed.add(state.trials[record.trial].created.folder)
        elif type(record) is r.Staged and self._uploads_on_checkpoint:
            self._due.add(state.trials[record.trial].created.folder)
        elif type(record) is r.Exited:
            trial = state.trials[record.trial]
            self._due.add(trial.created.folder)
            if trial.next_status in FINISHED:
                self._finished.add(trial.created.folder)
        elif type(record) is r.Opened:
            self._begin(state)

    def _begin(self, state: RunState) -> None:
        """Get back the files of trials that may start, before any callback hears of that."""
        trials = state.trials.values()
        # A request may retry a failed trial at any time.
        may_start = (trial for trial in trials if trial.next_status is not r.Status.TERMINATED)
        folders = [trial.created.folder for trial in may_start]
        for_each(self._writer.files.restore_for_callbacks, folders)
        if self._config.sync_artifacts:
            # An earlier driver may have left artifacts on this machine that it never uploaded.
            local_folders = set(self._writer.local.children(""))
            self._due |= local_folders.intersection(trial.created.folder for trial in trials)

    @property
    def _uploads_on_checkpoint(self) -> bool:
        return self._config.sync_artifacts and self._config.sync_artifacts_on_checkpoint

    def tick(self, driver: Driver) -> None:
        if driver.elapsed >= self._next_period:
            self._next_period = driver.elapsed + self._config.sync_period
            running = (trial.created.folder for trial in driver.state.running.values())
            self._due.update(self._changed, running)
        if not driver.lanes.is_busy(Lane.UPLOAD):
            self._submit(driver)

    def finish(self, driver: Driver) -> None:
        # The loop no longer ticks, so sync the last entries here. Otherwise they would wait
        # until all uploads and deletes have ended.
        driver.lanes.submit(Lane.JOURNAL, self._writer.journal.sync)
        self._due |= self._changed
        self._submit(driver)

    def _submit(self, driver: Driver) -> None:
        if self._due or self._writer.journal.has_copies:
            job = functools.partial(self._send, self._due, self._finished)
            self._changed -= self._due
            self._due = set()
            self._finished = set()
            self._exports.seal()
            driver.lanes.submit(Lane.UPLOAD, job)

    def _send(self, folders: set[str], finished: set[str]) -> None:
        """On the upload lane: write the exports that are pending, and upload these folders."""
        self._writer.journal.write_copies()
        if not folders:
            return
        self._exports.write_sealed()
        self._writer.files.send(
            folders,
            with_artifacts=self._config.sync_artifacts,
            confirm=self._writer.journal.confirm,
        )
        self._writer.files.forget(finished)
