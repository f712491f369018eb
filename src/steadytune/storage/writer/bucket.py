"""A run in a bucket. Trials write to a folder on this machine, which the driver uploads from."""

import contextlib
import functools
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
from steadytune.storage.journal.spool import Spool, read_spool
from steadytune.storage.layout import FETCHED, WORKING
from steadytune.storage.manifest import verify
from steadytune.storage.run import Run
from steadytune.storage.stores.base import Disk
from steadytune.storage.stores.retrying import RetryingBucket
from steadytune.storage.writer import workspace
from steadytune.storage.writer.file_sync import TrialFiles, is_copy
from steadytune.storage.writer.staging import LocalStaging
from steadytune.storage.writer.sweep import sweep
from steadytune.storage.writer.workspace import OWNER

_LAST_FLUSH_S = 2.0


class BucketWriter:
    """Implements `RunWriter`. `run.store` is `RetryingBucket`, and `local` is the workspace."""

    is_remote = True
    journal: BucketJournal

    def __init__(self, run: Run, local: Disk, log_files: Sequence[str]) -> None:
        assert isinstance(run.store, RetryingBucket)
        self.run = run
        self.local = local
        self._store = run.store
        self.staging = LocalStaging(run.store, local)
        self.files = TrialFiles(run.store, local.locate, log_files)
        self._uploaded: set[str] = set()  # checkpoints that the bucket may hold some of
        self._state: RunState | None = None
        self._spool: Spool | None = None

    @property
    def is_closed(self) -> bool:
        """Whether this driver has stored everything."""
        state = self._state
        return bool(state and state.closed and self.journal.is_synced)

    def claim(self, read: Reader, state: RunState, read_on: Callable[[], object]) -> None:
        self.journal = BucketJournal(self._store, read, read_on)
        if self._is_ours(state) and self._send_unsent(state.entries):
            read_on()
        self._state = state

    def _is_ours(self, state: RunState) -> bool:
        """Whether the run's last driver used this workspace."""
        with contextlib.suppress(FileNotFoundError):
            return state.opened.definition.encode() in self.local.get(OWNER).split()
        return False

    def _send_unsent(self, entries: int) -> bool:
        """Flush what the last driver kept, if the journal ends where that begins or within it."""
        kept = read_spool(self.local, self.run)
        numbers = itertools.takewhile(kept.__contains__, itertools.count(entries))
        unsent = [kept[number] for number in numbers]
        if not unsent:
            return False
        if entries - 1 in kept:  # or `steadytune clean` may have written in that one's place
            last = next(itertools.islice(self.run.reader().entries(), entries - 1, None))
            ours = decode_entry(kept[entries - 1].line)
            if (last.time, last.records) != (ours.time, ours.records):
                return False
        for entry in unsent:
            for key, data in entry.attachments:
                self.journal.attach(key, data)
        self.journal.resend([entry.line for entry in unsent])
        return True

    def take_over(self, read: Reader, state: RunState, definition: str) -> None:
        self._uploaded = set(state.checkpoints)
        sweep(self.run, state, self.journal.confirm)
        self._sweep_workspace(state)
        # The workspace stays the last driver's too, in case this one is never recorded.
        self.local.put(OWNER, f"{state.opened.definition} {definition}".encode())
        self.files.inherit(trial.created.folder for trial in state.trials.values())
        self._spool = self.journal.spool = Spool(self.local, state.entries)

    def _sweep_workspace(self, state: RunState) -> None:
        """Leave only what the run's last driver left here, and the journal accounts for."""
        folders = {trial.created.folder for trial in state.trials.values()}
        current = folders if self._is_ours(state) else set()
        doomed = []
        outdated = []
        for folder in self.local.children(""):
            if folder in current:
                copies = filter(is_copy, self.local.children(folder))
                keys = (f"{folder}/{name}" for name in copies)
                doomed += [key for key in keys if key not in state.staged]
            elif self.local.children(f"{folder}/{WORKING}"):
                outdated.append(folder)
            elif folder != OWNER:
                doomed.append(folder)
        self.local.delete(doomed)
        if outdated:
            log.warning(
                "An earlier driver left trials' working files on this machine, and %s has gone on "
                "without them. They may be nowhere else, so they were moved to %s.",
                self._store.locate(),
                workspace.set_aside(self.local.locate(), outdated),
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
            try:  # the last driver may have died between the upload and its record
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
        copy = f"{folder}/{FETCHED}{attempt}/{checkpoint.key.rpartition('/')[2]}"
        return self.staging.fetch(checkpoint, copy, grant)

    def discard(self, keys: list[str]) -> None:
        self._note_labelled(keys)
        self.staging.discard(keys)

    def _note_labelled(self, keys: list[str]) -> None:
        """`set_metadata` writes to the bucket even if the checkpoint's upload is then skipped."""
        self._uploaded.update(list(filter(self.staging.may_have_metadata, keys)))

    def delete(self, keys: list[str]) -> None:
        self._note_labelled(keys)  # `discard` may come before or after

        def may_be_there(key: str) -> bool:
            return key in self._uploaded or not CHECKPOINT_NAME.fullmatch(key.rpartition("/")[2])

        if there := list(filter(may_be_there, keys)):
            self._store.delete(there)
            self._uploaded.difference_update(there)

    def leave(self) -> None:
        """Make one brief try at a flush. What stays unsent is kept for a resume on this machine."""
        self._store.close()
        if self._spool:
            self._spool.close()
        if self._state is None or self.journal.is_synced:
            return
        self.keep_unsent()
        flush = threading.Thread(target=functools.partial(_quietly, self.journal.sync), daemon=True)
        flush.start()
        flush.join(_LAST_FLUSH_S)

    def keep_unsent(self) -> None:
        """The spool has it all, and after this even a power cut leaves it there."""
        if self._spool:
            with contextlib.suppress(OSError):
                self._spool.sync()


def _quietly(function: Callable[[], None]) -> None:
    with contextlib.suppress(StorageError):
        function()
