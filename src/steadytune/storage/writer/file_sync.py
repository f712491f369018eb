"""A trial's exports, logs and artifacts, between its folder on this machine and the bucket.

An upload replaces the whole object. So before a trial goes on, it gets back each file that the
bucket has and this machine lacks, or a file that it appends to would start anew and replace it.
"""

import contextlib
import os
import secrets
import shutil
import stat
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from steadytune.experiment.checkpoint_names import CHECKPOINT_NAME
from steadytune.storage.exports.trial_files import EXPORTS, RESULTS
from steadytune.storage.layout import FETCHED, WORKING
from steadytune.storage.manifest import is_inside, is_portable, make_executable
from steadytune.storage.stores.parallel import for_each
from steadytune.storage.stores.retrying import RetryingBucket

NOTES = ".files.json"  # the file in a trial's folder in the bucket that holds its `Notes`

_Version = tuple[int, int]  # a file's size, and the time of its last change


def is_copy(name: str) -> bool:
    """Whether this name in a trial's folder is a checkpoint's, or a transfer's scratch space."""
    return bool(CHECKPOINT_NAME.fullmatch(name)) or name.startswith(FETCHED)


class Notes(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a bucket's objects do not say of a trial's files. Most trials need none."""

    executables: frozenset[str] = frozenset()
    folders: frozenset[str] = frozenset()  # the empty ones
    removed: frozenset[str] = frozenset()  # the bucket keeps these, but the trial deleted them


@dataclass
class _Found:
    """What a trial's local folder holds, by relative name."""

    versions: dict[str, _Version] = field(default_factory=dict)
    executables: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)  # the empty ones


class _Upload(NamedTuple):
    """A changed file of a trial, and the local path to upload it from."""

    folder: str
    name: str
    path: str
    version: _Version


class TrialFiles:
    """Uploads the files that trials change, and fetches them back for trials that go on.

    Checkpoints are not its concern. All calls block. One thread may `send` while others `restore`.
    """

    def __init__(
        self, store: RetryingBucket, locate: Callable[[str], str], log_files: Iterable[str]
    ) -> None:
        """`locate` gives a key's path on this machine."""
        self._store = store
        self._locate = locate
        self._logs = frozenset(log_files)
        # These four are by the name of a trial's folder.
        self._inherited: frozenset[str] = frozenset()  # the trials of earlier drivers
        self._restored: set[str] = set()  # those of them whose files have been fetched
        self._sent: dict[str, dict[str, _Version]] = {}  # the versions that the bucket has
        self._notes: dict[str, Notes] = {}  # the notes that the bucket has

    def inherit(self, folders: Iterable[str]) -> None:
        """Name the trials that earlier drivers started. The bucket has no files of any other."""
        self._inherited = frozenset(folders)

    def restore(self, folder: str) -> None:
        """Fetch the trial's logs and artifacts that this machine lacks."""
        if folder not in self._inherited or folder in self._restored:
            return
        names = self._names_in_bucket(folder)
        files = self._files_at(folder, names)
        notes = self._read_notes(folder) if NOTES in names else Notes()
        self._fetch(folder, files, notes)
        for name in filter(is_inside, notes.folders):
            with contextlib.suppress(FileExistsError, NotADirectoryError):
                os.makedirs(self._locate(f"{folder}/{name}"), exist_ok=True)
        self._restored.add(folder)

    def restore_for_callbacks(self, folder: str) -> None:
        """Fetch the files beside the exports, which a callback may open as a trial starts."""
        if folder not in self._inherited:
            return
        names = self._names_in_bucket(folder)
        beside = [name for name in self._without_logs(names) if name != WORKING]
        if files := self._files_at(folder, beside):
            notes = self._read_notes(folder) if NOTES in names else Notes()
            self._fetch(folder, files, notes)

    def _files_at(self, folder: str, names: Iterable[str]) -> list[str]:
        """The files that have these names, or are below them."""
        files = []
        for name in names:
            is_known_file = name in self._logs or name == NOTES  # which saves a listing
            below = {} if is_known_file else self._store.sizes(f"{folder}/{name}")
            if below:
                files += [f"{name}/{inner}" for inner in below]
            else:
                files.append(name)
        return files

    def _names_in_bucket(self, folder: str) -> list[str]:
        """The names at the top of a trial's folder, but for exports and checkpoints."""
        names = self._store.children(folder)
        return [name for name in names if name not in EXPORTS and not is_copy(name)]

    def _without_logs(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in self._logs and name != NOTES]

    def _read_notes(self, folder: str) -> Notes:
        try:
            return msgspec.json.decode(self._store.get(f"{folder}/{NOTES}"), type=Notes)
        except (FileNotFoundError, msgspec.DecodeError):
            return Notes()

    def _fetch(self, folder: str, names: Iterable[str], notes: Notes) -> None:
        """Download those of the files that this machine lacks and the trial has not deleted."""

        def fetch(name: str) -> None:
            # A name that is no file in the bucket, or has become a folder here, is passed over.
            with contextlib.suppress(FileNotFoundError, FileExistsError, NotADirectoryError):
                self._store.retry(self._download, folder, name, name in notes.executables)

        wanted = [name for name in names if name != NOTES and name not in notes.removed]
        # A file that is here is at least as new, since this workspace was the last one used.
        missing = [name for name in wanted if not os.path.lexists(self._locate(f"{folder}/{name}"))]
        for_each(fetch, list(filter(is_inside, missing)))

    def _download(self, folder: str, name: str, is_executable: bool) -> None:
        """Download one file, which gets its name only once it is whole.

        Otherwise a part of it could be uploaded later, and replace the whole file in the bucket.
        """
        path = Path(self._locate(f"{folder}/{name}"))
        scratch = Path(self._locate(f"{folder}/{FETCHED}{secrets.token_hex(8)}"))
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(scratch, "wb") as file:
                file.writelines(self._store.chunks(f"{folder}/{name}"))
            if is_executable:
                make_executable(scratch)
            status = scratch.stat()
            if not os.path.lexists(path):
                scratch.rename(path)
                self._sent.setdefault(folder, {})[name] = _version(status)
        finally:
            scratch.unlink(missing_ok=True)

    def send(
        self, folders: Collection[str], with_artifacts: bool, confirm: Callable[[], None]
    ) -> None:
        """Upload what has changed. Without artifacts, that is only the top of each folder.

        `confirm` flushes the journal, and raises if another driver has taken the run over.
        """
        changed: list[tuple[str, str, _Version]] = []
        to_note: list[tuple[str, _Found, set[str]]] = []
        for folder in sorted(folders):
            # Copy this before the scan, so that a file restored meanwhile does not seem gone.
            sent = self._sent.setdefault(folder, {}).copy()
            found = _Found()
            self._scan(folder, below="", is_deep=with_artifacts, found=found)
            for name, version in found.versions.items():
                if sent.get(name) != version:
                    changed.append((folder, name, version))
            in_reach_of_scan = {name for name in sent if with_artifacts or "/" not in name}
            gone = in_reach_of_scan - found.versions.keys() - EXPORTS
            if gone or found.folders or self._without_logs(found.versions.keys() - EXPORTS):
                to_note.append((folder, found, gone))
        with contextlib.ExitStack() as copies:
            uploads = [
                _Upload(folder, name, path=self._source(folder, name, copies), version=version)
                for folder, name, version in changed
            ]
            confirm()
            for_each(self._upload, uploads)
        for_each(lambda arguments: self._update_notes(*arguments), to_note)

    def _source(self, folder: str, name: str, copies: contextlib.ExitStack) -> str:
        """The path to upload a file from.

        Results go on arriving meanwhile, and one in the bucket that its journal lacks would look
        like damage. So they are sent from a copy that is older than the journal's flush.
        """
        path = self._locate(f"{folder}/{name}")
        if name != RESULTS:
            return path
        copy = Path(self._locate(f"{folder}/{FETCHED}{RESULTS}"))
        copies.callback(copy.unlink, missing_ok=True)
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(path, copy)
        return str(copy)

    def _scan(self, folder: str, below: str, is_deep: bool, found: _Found) -> None:
        """Add to `found` what a trial's local folder has in `below`, which is "" or ends in "/"."""
        try:
            entries = list(os.scandir(self._locate(f"{folder}/{below}")))
        except (FileNotFoundError, NotADirectoryError):
            return
        if not entries and below not in ("", f"{WORKING}/"):
            found.folders.add(below.removesuffix("/"))
        for entry in entries:
            name = below + entry.name
            if not is_portable(name):
                continue
            if not below and (is_copy(name) or name == NOTES):
                continue
            if entry.is_file():
                with contextlib.suppress(FileNotFoundError):
                    status = entry.stat()
                    found.versions[name] = _version(status)
                    if status.st_mode & stat.S_IXUSR:
                        found.executables.add(name)
            elif is_deep and entry.is_dir(follow_symlinks=False):
                self._scan(folder, f"{name}/", is_deep, found)

    def _upload(self, upload: _Upload) -> None:
        with contextlib.suppress(FileNotFoundError):  # the trial has removed it since
            self._store.upload(f"{upload.folder}/{upload.name}", upload.path)
            self._sent[upload.folder][upload.name] = upload.version

    def _update_notes(self, folder: str, found: _Found, gone: set[str]) -> None:
        """Bring the notes up to date. What they say of files that are not here yet stays."""
        if folder not in self._notes:
            self._notes[folder] = self._read_notes(folder) if folder in self._inherited else Notes()
        old = self._notes[folder]
        is_all_here = folder in self._restored or folder not in self._inherited
        new = Notes(
            executables=old.executables.difference(found.versions, gone) | found.executables,
            folders=frozenset(found.folders if is_all_here else old.folders | found.folders),
            removed=(old.removed | gone).difference(found.versions),
        )
        if new != old:
            self._store.put(f"{folder}/{NOTES}", msgspec.json.encode(new, order="sorted"))
            self._notes[folder] = new
        for name in gone:
            del self._sent[folder][name]

    def forget(self, folders: Iterable[str]) -> None:
        """Free the memory of trials that have finished."""
        for folder in folders:
            self._sent.pop(folder, None)


def _version(status: os.stat_result) -> _Version:
    return status.st_size, status.st_mtime_ns
