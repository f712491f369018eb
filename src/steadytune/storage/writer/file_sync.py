"""A trial's exports, logs and artifacts, between its folder on this machine and the bucket.

An upload replaces the whole object. So before a trial goes on, it gets back each file that the
bucket has and this machine lacks, or a file that it appends to would start anew and replace it.
"""

import contextlib
import functools
import os
import secrets
import shutil
import stat
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from steadytune.experiment.checkpoint_names import CHECKPOINT_NAME
from steadytune.storage.exports.trial_files import EXPORTS, RESULTS
from steadytune.storage.layout import FETCHED, WORKING
from steadytune.storage.manifest import is_inside, is_portable, make_executable
from steadytune.storage.stores.parallel import for_each
from steadytune.storage.stores.retrying import RetryingBucket

NOTES = ".files.json"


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

    versions: dict[str, tuple[int, int]] = field(default_factory=dict)  # size and time
    executables: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)


class TrialFiles:
    """All calls block. One thread may `send` while others `restore`."""

    def __init__(
        self, store: RetryingBucket, locate: Callable[[str], str], log_files: Iterable[str]
    ) -> None:
        """`locate` gives a key's path on this machine."""
        self._store = store
        self._locate = locate
        self._logs = frozenset(log_files)
        self._inherited: frozenset[str] = frozenset()
        self._restored: set[str] = set()
        self._sent: dict[str, dict[str, tuple[int, int]]] = {}  # the versions that the bucket has
        self._notes: dict[str, Notes] = {}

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
            self._fetch(folder, files, self._read_notes(folder) if NOTES in names else Notes())

    def _files_at(self, folder: str, names: Iterable[str]) -> list[str]:
        """The files that have these names, or are below them."""
        files = []
        for name in names:
            is_file = name in self._logs or name == NOTES
            below = {} if is_file else self._store.sizes(f"{folder}/{name}")
            files += [f"{name}/{each}" for each in below] or [name]
        return files

    def _names_in_bucket(self, folder: str) -> list[str]:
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
        def fetch(name: str) -> None:
            # A name that is no file in the bucket, or has become a folder here, is passed over.
            with contextlib.suppress(FileNotFoundError, FileExistsError, NotADirectoryError):
                self._store.retry(self._download, folder, name, name in notes.executables)

        wanted = [name for name in names if name != NOTES and name not in notes.removed]
        # A file that is here is at least as new, since this workspace was the last one used.
        missing = [name for name in wanted if not os.path.lexists(self._locate(f"{folder}/{name}"))]
        for_each(fetch, list(filter(is_inside, missing)))

    def _download(self, folder: str, name: str, is_executable: bool) -> None:
        """The file gets its name only once it is whole, or a part could replace the bucket's."""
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
                self._sent.setdefault(folder, {})[name] = status.st_size, status.st_mtime_ns
        finally:
            scratch.unlink(missing_ok=True)

    def send(
        self, folders: Collection[str], with_artifacts: bool, confirm: Callable[[], None]
    ) -> None:
        """Upload what has changed. Without artifacts, that is only the top of each folder.

        `confirm` flushes the journal, and raises if another driver has taken the run over.
        """
        changed = []
        reports = []
        for folder in sorted(folders):
            # Before the look at the folder, so that a file restored meanwhile does not seem gone.
            sent = self._sent.setdefault(folder, {}).copy()
            found = _Found()
            self._look(folder, "", with_artifacts, found)
            versions = found.versions.items()
            changed += [(folder, name, now) for name, now in versions if sent.get(name) != now]
            gone = {name for name in sent if with_artifacts or "/" not in name}
            gone -= found.versions.keys() | EXPORTS
            if gone or found.folders or self._without_logs(found.versions.keys() - EXPORTS):
                reports.append(functools.partial(self._note, folder, found, gone))
        with contextlib.ExitStack() as copies:
            uploads = [
                (folder, name, self._source(folder, name, copies), version)
                for folder, name, version in changed
            ]
            confirm()
            for_each(lambda upload: self._upload(*upload), uploads)
        for_each(lambda report: report(), reports)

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

    def _look(self, folder: str, below: str, is_deep: bool, found: _Found) -> None:
        try:
            entries = list(os.scandir(self._locate(f"{folder}/{below}")))
        except (FileNotFoundError, NotADirectoryError):
            return
        if not entries and below not in ("", f"{WORKING}/"):
            found.folders.add(below.removesuffix("/"))
        for entry in entries:
            name = below + entry.name
            if not is_portable(name) or (not below and (is_copy(name) or name == NOTES)):
                continue
            if entry.is_file():
                with contextlib.suppress(FileNotFoundError):
                    status = entry.stat()
                    found.versions[name] = status.st_size, status.st_mtime_ns
                    if status.st_mode & stat.S_IXUSR:
                        found.executables.add(name)
            elif is_deep and entry.is_dir(follow_symlinks=False):
                self._look(folder, f"{name}/", is_deep, found)

    def _upload(self, folder: str, name: str, path: str, version: tuple[int, int]) -> None:
        with contextlib.suppress(FileNotFoundError):  # the trial has removed it since
            self._store.upload(f"{folder}/{name}", path)
            self._sent[folder][name] = version

    def _note(self, folder: str, found: _Found, gone: set[str]) -> None:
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
