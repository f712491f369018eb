"""Fetching a checkpoint's files from any store."""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from steadytune.errors import DamagedError
from steadytune.experiment.records import Manifest
from steadytune.storage.manifest import (
    METADATA,
    check_file,
    check_names,
    digest,
    file_key,
    restore_executables,
    restore_folders,
)
from steadytune.storage.stores.base import Store
from steadytune.storage.stores.parallel import for_each


def download(store: Store, key: str, manifest: Manifest, folder: str | os.PathLike[str]) -> None:
    """Copy the checkpoint at `key`, with its metadata, into a folder.

    `DamagedError` means missing or wrong bytes, and nothing else. After any error the folder may
    hold a part of the files.
    """
    check_names(manifest)
    restore_folders(os.fspath(folder), manifest)
    check = functools.partial(check_file, manifest)
    fetch(store, key, names=manifest.files, folder=Path(folder), check=check)
    restore_executables(os.fspath(folder), manifest)
    try:
        metadata = store.get(file_key(key, METADATA))
    except FileNotFoundError:
        return
    Path(folder, METADATA).write_bytes(metadata)


def fetch(
    store: Store,
    key: str,
    names: Iterable[str],
    folder: Path,
    check: Callable[[str, tuple[int, str]], None],
) -> None:
    """Copy files in parallel, and call `check` with each one's name and `digest`.

    The first error stops all copies. It is raised once none of them writes to the folder any more.
    """
    stopped = threading.Event()
    errors: list[Exception] = []

    def read(name: str) -> Iterator[bytes]:
        try:
            yield from store.chunks(file_key(key, name))
        except FileNotFoundError:
            raise DamagedError(f"{name!r} is missing") from None

    def written(name: str) -> Iterator[bytes]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with open(folder / name, "wb") as file:
            for chunk in read(name):
                if stopped.is_set():
                    return
                file.write(chunk)
                yield chunk

    def copy(name: str) -> None:
        try:
            if not stopped.is_set():
                found = digest(written(name))
                if not stopped.is_set():
                    check(name, found)
        except Exception as error:
            errors.append(error)
            stopped.set()

    try:
        for_each(copy, list(names))
    finally:
        stopped.set()
    if errors:
        raise errors[0]
