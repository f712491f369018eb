"""A run in a bucket. Trials write to a folder on this machine, which the driver uploads from."""

import contextlib
import functools
import itertools
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

from steadytune.checkpoint import Checkpoint
from steadytune.errors import DamagedError, StorageError
from steadytune.experiment.state import CheckpointState, RunState
from steadytune.storage.bucket_journal import BucketJournal
from steadytune.storage.journal import Reader, decode_entry
from steadytune.storage.manifest import CHECKPOINT_NAME, verify
from steadytune.storage.patient import Patient
from steadytune.storage.run import Run
from steadytune.storage.site import FETCHED, leftovers
from steadytune.storage.staging_place import StagingPlace
from steadytune.storage.store import Store

_UNSENT = ".unsent"  # holds what a driver could not flush before it left
_KEPT = re.compile(r"after-\d+")  # in that: the entries, named by how many come before them
_OWNER = ".owner"  # names the definition of the last driver that used the workspace
_PARTING_S = 2.0


class BucketSite:
    """Implements `Site`. `run.store` is `Patient`, and `local` is the workspace."""

    is_remote = True
    journal: BucketJournal

    def __init__(self, run: Run, local: Store, log_files: Sequence[str]) -> None:
        assert isinstance(run.store, Patient)
        self.run = run
        self.local = local
        self._store = run.store
        self.staging = StagingPlace(run.store, local)
        self._log_files = set(log_files)
        self._uploaded: set[str] = set()  # checkpoints that the bucket may hold some of
        self._state: RunState | None = None
        self._inherited_entries = 0

    @property
    def is_closed(self) -> bool:
        """Whether this driver has stored everything."""
        state = self._state
        return bool(state and state.closed and self.journal.is_synced)

    def claim(self, read: Reader, state: RunState, read_on: Callable[[], object]) -> None:
        self.journal = BucketJournal(self._store, read, read_on)
        if self._is_ours(state) and self._send_unsent(state.entries):
            read_on()
        self._state, self._inherited_entries = state, state.entries

    def _is_ours(self, state: RunState) -> bool:
        """Whether the run's last driver used this workspace."""
        with contextlib.suppress(FileNotFoundError):
            return self.local.get(_OWNER) == state.opened.definition.encode()
        return False

    def _send_unsent(self, entries: int) -> bool:
        """Flush what the last driver kept, if the journal ends where that begins or within it."""
        names = [name for name in self.local.children(_UNSENT) if _KEPT.fullmatch(name)]
        if not names:
            return False
        before = max(int(name.removeprefix("after-")) for name in names)
        lines = self.local.get(f"{_UNSENT}/after-{before}").splitlines(keepends=True)
        # A flush that was on its way when that driver left may have arrived since.
        arrived = entries - before
        if not 0 <= arrived < len(lines):
            return False
        if arrived:
            stored = itertools.islice(self.run.reader().entries(), before, entries)
            if list(stored) != list(map(decode_entry, lines[:arrived])):
                return False
        objects = self.run.object_key("").rpartition("/")[0]
        for name in self.local.children(f"{_UNSENT}/{objects}"):
            self.journal.attach(f"{objects}/{name}", self.local.get(f"{_UNSENT}/{objects}/{name}"))
        self.journal.resend(lines[arrived:])
        return True

    def take_over(self, read: Reader, state: RunState, definition: str) -> None:
        self._uploaded = set(state.checkpoints)
        garbage = leftovers(self.run, state)
        if garbage:
            self.journal.confirm()  # or what was listed could be a later driver's
            self._store.delete(garbage)
        self.local.delete(self._local_leftovers(state))
        self.local.put(_OWNER, definition.encode())

    def _local_leftovers(self, state: RunState) -> list[str]:
        folders = {trial.created.folder for trial in state.trials.values()}
        keys, is_ours = [], self._is_ours(state)
        for folder in self.local.children(""):
            if folder not in folders or not is_ours:
                keys.append(folder)
                continue
            for name in self.local.children(folder):
                is_copy = name.startswith(FETCHED) or CHECKPOINT_NAME.fullmatch(name)
                if is_copy and f"{folder}/{name}" not in state.staged:
                    keys.append(f"{folder}/{name}")
        return keys

    def local_folder(self, folder: str) -> str:
        return self.local.locate(folder)

    def checkpoint(self, checkpoint: CheckpointState) -> Checkpoint:
        return self.staging.checkpoint(checkpoint)

    def store_checkpoint(self, checkpoint: CheckpointState, is_inherited: bool) -> None:
        key, manifest = checkpoint.key, checkpoint.manifest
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
        if attempt > 1:  # so that its log goes on, and does not start anew
            for name in self._log_files.difference(self.local.children(folder)):
                with contextlib.suppress(FileNotFoundError):
                    self.local.put(f"{folder}/{name}", self._store.get(f"{folder}/{name}"))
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
        if self._state is None or self.journal.is_synced:
            return
        flush = threading.Thread(target=functools.partial(_quietly, self.journal.sync), daemon=True)
        flush.start()
        flush.join(_PARTING_S)
        self.keep_unsent()

    def keep_unsent(self) -> None:
        lines, attachments = self.journal.unsent()
        for key, data in attachments:
            self.local.put(f"{_UNSENT}/{key}", data)
        if lines:
            before = self._inherited_entries + self.journal.appended - len(lines)
            self.local.put(f"{_UNSENT}/after-{before}", b"".join(lines))


def _quietly(function: Callable[[], None]) -> None:
    with contextlib.suppress(StorageError):
        function()
