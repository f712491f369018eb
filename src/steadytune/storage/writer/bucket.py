"""A run in a bucket. Trials write to a folder on this machine, which the driver uploads from."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any

from steadytune.checkpoint import Checkpoint
from steadytune.errors import DamagedError, StorageError, log
from steadytune.experiment.checkpoint_names import CHECKPOINT_NAME
from steadytune.experiment.state import CheckpointState, RunState
from steadytune.storage.journal.bucket import BucketJournal
from steadytune.storage.journal.format import decode_entry
from steadytune.storage.journal.reader import Reader
from steadytune.storage.journal.spool import Kept, Spool, read_spool
from steadytune.storage.layout import FETCHED, WORKING
from steadytune.storage.manifest import verify
from steadytune.storage.run import Run
from steadytune.storage.stores.base import Disk
from steadytune.storage.stores.retrying import RetryingBucket
from steadytune.storage.writer import workspace
from steadytune.storage.writer.file_sync import TrialFiles, is_copy
from steadytune.storage.writer.leftovers import PostponedGarbage
from steadytune.storage.writer.staging import LocalStaging
from steadytune.storage.writer.sweep import sweep
from steadytune.storage.writer.workspace import OWNER

_LAST_FLUSH_S = 2.0  # how long a driver that leaves waits for its last flush


class BucketWriter:
    """Implements `RunWriter` for a run whose store is a `RetryingBucket`.

    `local` is the workspace. A checkpoint is staged there, and to store it is to upload it.
    """

    is_remote = True
    journal: BucketJournal  # set by `claim`

    def __init__(self, run: Run, local: Disk, log_files: Sequence[str]) -> None:
        assert isinstance(run.store, RetryingBucket)
        self.run = run
        self.local = local
        self._store = run.store
        self.staging = LocalStaging(run.store, local)
        self.files = TrialFiles(run.store, local.locate, log_files)
        self._uploaded: set[str] = set()  # checkpoints of which the bucket may hold any file
        self._state: RunState | None = None  # the driver's live state, once the run is claimed
        self._spool: Spool | None = None

    @property
    def is_closed(self) -> bool:
        """Whether this driver has stored everything."""
        state = self._state
        return bool(state and state.closed and self.journal.is_synced)

    def claim(self, reader: Reader, state: RunState, read_on: Callable[[], object]) -> None:
        self.journal = BucketJournal(self._store, reader, read_on)
        if self._is_ours(state) and self._send_unsent(state.entries):
            read_on()
        self._state = state

    def _is_ours(self, state: RunState) -> bool:
        """Whether the run's last driver used this workspace."""
        with contextlib.suppress(FileNotFoundError):
            return state.opened.definition.encode() in self.local.get(OWNER).split()
        return False

    def _send_unsent(self, entries: int) -> bool:
        """Flush the spooled entries that follow the journal's `entries`. Returns whether it did."""
        kept = read_spool(self.local, self.run)
        unsent: list[Kept] = []
        while entries + len(unsent) in kept:
            unsent.append(kept[entries + len(unsent)])
        if not unsent:
            return False
        # `steadytune clean` may have written an entry of its own in the place of a spooled one.
        last = entries - 1
        if last in kept and not self._is_in_journal(kept[last], number=last):
            return False
        for entry in unsent:
            for key, data in entry.attachments:
                self.journal.attach(key, data)
        self.journal.resend([entry.line for entry in unsent])
        return True

    def _is_in_journal(self, kept: Kept, number: int) -> bool:
        """Whether a spooled entry is the one that the journal has after its first `number`."""
        stored = next(itertools.islice(self.run.reader().entries(), number, None))
        spooled = decode_entry(kept.line)
        return stored.time == spooled.time and stored.records == spooled.records

    def take_over(
        self, reader: Reader, state: RunState, definition: str, resumes_finished: bool
    ) -> PostponedGarbage | None:
        self._uploaded = set(state.checkpoints)
        postponed = sweep(self.run, state, self.journal.confirm, resumes_finished)
        self._sweep_workspace(state)
        # The workspace stays the last driver's too, in case this one is never recorded.
        self.local.put(OWNER, f"{state.opened.definition} {definition}".encode())
        self.files.inherit(trial.created.folder for trial in state.trials.values())
        self._spool = Spool(self.local, state.entries)
        self.journal.spool = self._spool
        return postponed

    def _sweep_workspace(self, state: RunState) -> None:
        """Leave only what the run's last driver left here, and the journal accounts for."""
        folders = {trial.created.folder for trial in state.trials.values()}
        # If the run has gone on elsewhere, every trial's folder here is out of date.
        current = folders if self._is_ours(state) else set()
        to_delete = []
        outdated = []
        for folder in self.local.children(""):
            if folder in current:
                copies = filter(is_copy, self.local.children(folder))
                keys = (f"{folder}/{name}" for name in copies)
                to_delete += [key for key in keys if key not in state.staged]
            elif self.local.children(f"{folder}/{WORKING}"):
                outdated.append(folder)
            elif folder != OWNER:
                to_delete.append(folder)
        self.local.delete(to_delete)
        if outdated:
            moved_to = workspace.set_aside(self.local.locate(), outdated)
            log.warning(
                "An earlier driver left trials' working files on this machine, and %s has gone on "
                "without them. They may be nowhere else, so they were moved to %s.",
                self._store.locate(),
                moved_to,
            )

    def local_folder(self, folder: str) -> str:
        return self.local.locate(folder)

    def checkpoint(self, checkpoint: CheckpointState) -> Checkpoint:
        return self.staging.checkpoint(checkpoint)

    def store_checkpoint(self, checkpoint: CheckpointState, is_inherited: bool) -> None:
        key = checkpoint.key
        manifest = checkpoint.manifest
        self._uploaded.add(key)
        try:
            self.staging.upload(checkpoint, is_inherited)
        except (DamagedError, FileNotFoundError):
            # The last driver may have uploaded it, removed it here, and died before the record.
            try:
                self._store.retry(verify, self._store, key, manifest)
            except DamagedError:
                raise DamagedError("it was lost before it could be uploaded") from None
        self.staging.discard([key])

    def prepare(
        self, folder: str, attempt: int, checkpoint: CheckpointState | None, grant: Any
    ) -> str | None:
        self.journal.sync()  # record first: an attempt's number must never be used twice
        if attempt > 1:
            self.files.restore(folder)
        if checkpoint is None:
            return None
        name = checkpoint.key.rpartition("/")[2]
        copy = f"{folder}/{FETCHED}{attempt}/{name}"
        return self.staging.fetch(checkpoint, copy, grant)

    def discard(self, keys: list[str]) -> None:
        self._note_metadata(keys)
        self.staging.discard(keys)

    def _note_metadata(self, keys: list[str]) -> None:
        """Count the checkpoints that have metadata as uploaded, so that `delete` removes it.

        `set_metadata` writes to the bucket even if the checkpoint's upload is then skipped.
        """
        with_metadata = [key for key in keys if self.staging.may_have_metadata(key)]
        self._uploaded.update(with_metadata)

    def delete(self, keys: list[str]) -> None:
        self._note_metadata(keys)  # `discard` may come before or after
        in_bucket = [key for key in keys if self._may_be_in_bucket(key)]
        if in_bucket:
            self._store.delete(in_bucket)
            self._uploaded.difference_update(in_bucket)

    def _may_be_in_bucket(self, key: str) -> bool:
        """False for a checkpoint whose upload was skipped, which then costs no request."""
        name = key.rpartition("/")[2]
        return key in self._uploaded or not CHECKPOINT_NAME.fullmatch(name)

    def leave(self) -> None:
        """Make one brief try at a flush. What stays unsent is kept for a resume on this machine."""
        self._store.close()
        if self._spool:
            self._spool.close()
        if self._state is None or self.journal.is_synced:
            return
        self.keep_unsent()
        flush = threading.Thread(target=self._try_to_flush, daemon=True)
        flush.start()
        flush.join(_LAST_FLUSH_S)

    def _try_to_flush(self) -> None:
        with contextlib.suppress(StorageError):
            self.journal.sync()

    def keep_unsent(self) -> None:
        """Sync the spool, so that the entries which are not flushed outlive even a power cut."""
        if self._spool:
            with contextlib.suppress(OSError):
                self._spool.sync()
