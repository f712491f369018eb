"""Reads the end of a trial's log, and never a file outside the experiment."""

import os
from pathlib import Path, PurePosixPath

from steadytune.display.report.parameters import Section
from steadytune.display.text import harmless
from steadytune.storage.run import LOG_FILES
from steadytune.storage.stores.base import Disk, Store

MAX_BYTES = 200_000  # of a log's end
_SUFFIXES = (".log", ".out", ".err")  # of the files that `log_to_file` may have named


def log_of(store: Store, folder: str, name: str, known_size: int) -> Section:
    """The names of the logs in a trial's folder, and the end of that one, or else of the first.

    The text is None if the file still has the size that the page knows.
    """
    names = _log_names(store, folder)
    if not names:
        return {"names": [], "name": "", "size": 0, "text": "", "cut": False}
    if name not in names:
        name = names[0]
        known_size = -1
    size, end = _end_of(store, f"{folder}/{name}")
    text = None if size == known_size else harmless(end.decode(errors="backslashreplace"))
    return {"names": names, "name": name, "size": size, "text": text, "cut": size > len(end)}


def _log_names(store: Store, folder: str) -> list[str]:
    path = PurePosixPath(folder)
    if path.is_absolute() or ".." in path.parts:
        return []
    present = store.children(folder)
    names = [name for name in LOG_FILES if name in present]
    names += [name for name in present if name.endswith(_SUFFIXES) and name not in names]
    return [name for name in names if _is_own_file(store, f"{folder}/{name}")]


def _is_own_file(store: Store, key: str) -> bool:
    """Whether it is a plain file inside the experiment. On a disk, a link could lead anywhere."""
    if not isinstance(store, Disk):
        return True
    target = Path(os.path.realpath(store.locate(key)))
    return target.is_relative_to(os.path.realpath(store.locate())) and target.is_file()


def _end_of(store: Store, key: str) -> tuple[int, bytes]:
    """A file's size, and its last bytes."""
    if isinstance(store, Disk):
        with open(store.locate(key), "rb") as file:
            start = file.seek(max(os.fstat(file.fileno()).st_size - MAX_BYTES, 0))
            end = file.read(MAX_BYTES)
        return start + len(end), end
    size = 0
    end = b""
    for chunk in store.chunks(key):
        size += len(chunk)
        end = (end + chunk)[-MAX_BYTES:]
    return size, end
