"""A checkpoint's files: copying them, listing them with their hashes, and verifying them."""

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

import xxhash

from steadytune.errors import DamagedError
from steadytune.experiment.records import Manifest
from steadytune.experiment.values import clean
from steadytune.storage.stores.base import Store
from steadytune.storage.stores.folder import Folder

METADATA = ".metadata.json"  # what `set_metadata` stores; it may change, so no manifest lists it


def is_portable(name: str) -> bool:
    """Whether any store can hold a file of this name."""
    return clean(name) == name and not re.search(r"[\x00-\x1f\x7f]", name)


def is_inside(name: str) -> bool:
    """Whether a relative name stays below the folder that it is joined to."""
    parts = name.replace(os.sep, "/").split("/")
    return {"", ".", ".."}.isdisjoint(parts) and not Path(name).drive


def is_executable(path: Path) -> bool:
    """Looks at the mode, since on a `noexec` mount `os.access` says no for every file."""
    return bool(path.stat().st_mode & stat.S_IXUSR)


def make_executable(path: Path) -> None:
    mode = path.stat().st_mode
    readers = mode & 0o444
    path.chmod(mode | readers >> 2)  # whoever may read it may also run it


def walk(root: Path) -> tuple[list[str], list[str]]:
    """The relative names of the files and of the empty folders below `root`, through links."""
    files: list[str] = []
    empty: list[str] = []

    def visit(prefix: str, above: frozenset[str]) -> None:
        """`above` has the real paths of the folders that lead here, to detect a loop."""
        real = os.path.realpath(root / prefix)
        if real in above:
            raise ValueError(
                f"The link {root / prefix} leads to a folder that holds it. Remove it."
            )
        entries = sorted(os.scandir(real), key=lambda entry: entry.name)
        if prefix and not entries:
            empty.append(prefix[:-1])
        for entry in entries:
            name = prefix + entry.name
            if not is_portable(name):
                raise ValueError(
                    f"The checkpoint's file name {name!r} has a control character or is not "
                    "UTF-8, so no bucket could hold it. Rename it."
                )
            if entry.is_dir():
                visit(f"{name}/", above | {real})
            elif entry.is_file():
                files.append(name)
            else:
                raise ValueError(
                    f"{root / name} is a broken link or a special file, which a checkpoint "
                    "cannot hold. Keep it out of the checkpoint's folder."
                )

    visit("", frozenset())
    return files, empty


def digest(chunks: Iterable[bytes]) -> tuple[int, str]:
    """A file's size and hash, as a manifest holds them."""
    size = 0
    hasher = xxhash.xxh3_128()
    for chunk in chunks:
        size += len(chunk)
        hasher.update(chunk)
    return size, hasher.hexdigest()


def _written(chunks: Iterable[bytes], path: Path) -> Iterator[bytes]:
    """Pass the chunks on, and write each to a new file on the way."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        for chunk in chunks:
            file.write(chunk)
            yield chunk


def copy_in(source: Path, target: Path) -> Manifest:
    """Copy a folder to a new one, hashing on the way."""
    names, empty = walk(source)
    target.mkdir(parents=True)
    reader = Folder(source)
    files = {}
    executables = []
    for name in names:
        files[name] = digest(_written(reader.chunks(name), target / name))
        if name != METADATA and is_executable(source / name):
            shutil.copymode(source / name, target / name)
            executables.append(name)
    for name in empty:
        (target / name).mkdir(parents=True)
    files.pop(METADATA, None)
    return Manifest(files, tuple(empty), tuple(executables))


def survey(folder: Path) -> Manifest:
    """The manifest of a folder as it is."""
    names, empty = walk(folder)
    reader = Folder(folder)
    files = {name: digest(reader.chunks(name)) for name in names if name != METADATA}
    executables = [name for name in files if is_executable(folder / name)]
    return Manifest(files, tuple(empty), tuple(executables))


def has_links(folder: Path, manifest: Manifest) -> bool:
    """Whether a file in the folder could change through another name."""
    root = folder.resolve()
    paths = [root / name for name in manifest.files]
    return any(path.resolve() != path or path.stat().st_nlink > 1 for path in paths)


def restore_folders(folder: str, manifest: Manifest) -> None:
    """Make a checkpoint's empty folders, which a copy through a bucket has dropped."""
    for name in ("", *manifest.folders):
        os.makedirs(os.path.join(folder, name), exist_ok=True)


def restore_executables(folder: str, manifest: Manifest) -> None:
    """Give a checkpoint's files the executable bits that a copy through a bucket has dropped."""
    for name in manifest.executables:
        if not is_executable(Path(folder, name)):
            # Some file systems have no such bit, and the files are of use without it.
            with contextlib.suppress(OSError):
                make_executable(Path(folder, name))


def has_layout(folder: str, manifest: Manifest) -> bool:
    """Whether a whole checkpoint still has its empty folders and its executable bits."""
    has_folders = all(Path(folder, name).is_dir() for name in ("", *manifest.folders))
    return has_folders and all(is_executable(Path(folder, name)) for name in manifest.executables)


def size_of(folder: Path) -> int:
    """The bytes in all files below a folder."""
    names, _ = walk(folder)
    return sum((folder / name).stat().st_size for name in names)


def check_names(manifest: Manifest) -> None:
    """Raise `DamagedError` if a name in the manifest leads out of the checkpoint's folder."""
    for name in (*manifest.files, *manifest.folders, *manifest.executables):
        if not is_inside(name):
            raise DamagedError(f"its manifest names {name!r}, which would leave its folder")


def check_file(manifest: Manifest, name: str, found: tuple[int, str]) -> None:
    """Raise `DamagedError` unless a file's `digest` is the one that the manifest has."""
    size, hashed = manifest.files[name]
    found_size, found_hash = found
    if found_size != size:
        raise DamagedError(f"{name!r} has {found_size} bytes instead of {size}")
    if found_hash != hashed:
        raise DamagedError(f"{name!r} has changed since it was saved")


def file_key(key: str, name: str) -> str:
    """The key of a file of the checkpoint at `key`, which is "" if that is the store's root."""
    return f"{key}/{name}" if key else name


def verify(store: Store, key: str, manifest: Manifest) -> None:
    """Raise `DamagedError`, saying what is wrong, unless the checkpoint at `key` is whole."""
    check_names(manifest)
    for name in manifest.files:
        try:
            found = digest(store.chunks(file_key(key, name)))
            check_file(manifest, name, found)
        except FileNotFoundError:
            raise DamagedError(f"{name!r} is missing") from None
