"""Copies trials' exported files, logs and artifacts to the bucket."""

import contextlib
import functools
import os
from collections.abc import Iterator

from steadytune.config import SyncConfig
from steadytune.engine.driver import Driver, Listener
from steadytune.engine.lanes import Lane
from steadytune.experiment import records as r
from steadytune.experiment.state import RunState
from steadytune.storage.bucket_site import BucketSite
from steadytune.storage.exports import Exports
from steadytune.storage.manifest import CHECKPOINT_NAME, is_portable
from steadytune.storage.parallel import for_each
from steadytune.storage.site import FETCHED


class Mirror(Listener):
    """Uploads a trial's changed files when an attempt ends, and every `sync_period` before."""

    def __init__(
        self, site: BucketSite, exports: Exports, config: SyncConfig, state: RunState
    ) -> None:
        self._site, self._exports, self._config = site, exports, config
        # What the last driver may not have uploaded.
        self._due = {t.created.folder for t in state.trials.values() if t.driver > state.tidy}
        self._changed: set[str] = set()
        self._next_period = state.elapsed + config.sync_period
        self._sent: dict[str, dict[str, tuple[int, int]]] = {}  # of running trials: size and time

    def observe(self, record: r.Record, state: RunState) -> None:
        if isinstance(record, (r.Created, r.Cloned, r.Rewound, r.Failed)):
            self._changed.add(state.trials[record.trial].created.folder)
        elif type(record) is r.Exited or (type(record) is r.Staged and self._follows_checkpoints):
            self._due.add(state.trials[record.trial].created.folder)

    @property
    def _follows_checkpoints(self) -> bool:
        return self._config.sync_artifacts and self._config.sync_artifacts_on_checkpoint

    def tick(self, driver: Driver) -> None:
        if driver.elapsed >= self._next_period:
            self._next_period = driver.elapsed + self._config.sync_period
            self._due.update(self._changed, _running(driver.state))
        if not driver.lanes.is_busy(Lane.MIRROR):
            self._submit(driver)

    def finish(self, driver: Driver) -> None:
        self._due |= self._changed
        self._submit(driver)

    def _submit(self, driver: Driver) -> None:
        if self._due or self._site.journal.has_copies:
            folders, self._due = self._due, set()
            self._changed -= folders
            self._exports.seal()
            job = functools.partial(self._send, folders, folders & _running(driver.state))
            driver.lanes.submit(Lane.MIRROR, job)

    def _send(self, folders: set[str], running: set[str]) -> None:
        self._site.journal.write_copies()
        if not folders:
            return
        self._exports.write_sealed()
        self._site.journal.confirm()  # a driver that was taken over must overwrite nothing
        keys = []
        for folder in sorted(folders):
            sent, found = self._sent.pop(folder, {}), dict(self._files(folder, True))
            keys += [key for key, version in found.items() if sent.get(key) != version]
            if folder in running:
                self._sent[folder] = found
        for_each(self._upload, keys)

    def _files(self, key: str, is_top: bool) -> Iterator[tuple[str, tuple[int, int]]]:
        with contextlib.suppress(FileNotFoundError):
            for entry in list(os.scandir(self._site.local_folder(key))):
                name = entry.name
                is_copy = is_top and (CHECKPOINT_NAME.fullmatch(name) or name.startswith(FETCHED))
                if is_copy or not is_portable(name):
                    continue
                if entry.is_file():
                    with contextlib.suppress(FileNotFoundError):
                        yield f"{key}/{name}", (entry.stat().st_size, entry.stat().st_mtime_ns)
                elif self._config.sync_artifacts and entry.is_dir(follow_symlinks=False):
                    yield from self._files(f"{key}/{name}", False)

    def _upload(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError):  # the trial has removed it since
            self._site.staging.send(key)


def _running(state: RunState) -> set[str]:
    return {trial.created.folder for trial in state.running.values()}
