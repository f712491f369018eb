"""The folder on this machine in which the trials of a bucket's experiment run."""

import contextlib
import itertools
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import xxhash

from steadytune.errors import StorageError, log
from steadytune.storage.stores.folder import Folder

OWNER = ".owner"  # names the definitions of the last drivers that used the workspace


@contextlib.contextmanager
def workspace(run: str) -> Iterator[Folder]:
    """The same folder each time, so that a resume finds the checkpoints that awaited upload.

    A second driver of the run on this machine gets another, which is then the one to go on in.
    """
    home = Path(tempfile.gettempdir(), f"steadytune-{os.getuid()}")
    home.mkdir(mode=0o700, exist_ok=True)
    if home.is_symlink() or home.stat().st_uid != os.getuid():
        raise StorageError(f"{home} belongs to another user. Set TMPDIR to a folder of your own.")
    name = xxhash.xxh3_64_hexdigest(run.encode(errors="replace"))
    with contextlib.ExitStack() as stack:
        for count in itertools.chain(_used_before(home, name), itertools.count(1)):
            folder = home / f"{name}-{count}"
            local = Folder(folder)
            # The lock lies beside the folder, which is swept and removed while it is held.
            with contextlib.suppress(StorageError):
                stack.enter_context(local.lock(f"../{folder.name}.lock", str(os.getpid())))
                break
        try:
            yield local
        finally:
            with contextlib.suppress(OSError):
                folder.rmdir()  # if nothing awaits a resume
            Path(f"{folder}.lock").unlink(missing_ok=True)


def _used_before(home: Path, name: str) -> list[int]:
    """The numbers of the run's workspaces that drivers have left, the most recent first."""
    times = {}
    for owner in home.glob(f"{name}-*/{OWNER}"):
        with contextlib.suppress(FileNotFoundError, ValueError):
            times[int(owner.parent.name.removeprefix(f"{name}-"))] = owner.stat().st_mtime_ns
    return sorted(times, key=times.__getitem__, reverse=True)


def set_aside(root: str, folders: Iterable[str]) -> str:
    """Move trials' folders out of a workspace, and return where to."""
    aside = f"{root}-{time.time_ns()}"
    os.mkdir(aside)
    for folder in folders:
        os.rename(os.path.join(root, folder), os.path.join(aside, folder))
    return aside


def clear(local: Folder, has_uploaded_artifacts: bool) -> None:
    """Empty a workspace whose run is closed, but for files that are nowhere else.

    Those stay in place, where a trial that goes on on this machine finds them.
    """
    root = Path(local.locate())
    kept = set() if has_uploaded_artifacts else set(filter(_has_artifacts, root.iterdir()))
    if not kept:
        shutil.rmtree(root, ignore_errors=True)
        return
    local.delete({path.name for path in root.iterdir() if path not in kept} - {OWNER})
    log.warning(
        "The files that trials wrote to their working folders were not uploaded, and are in "
        "%s. To upload them, set RunConfig(sync_config=SyncConfig(sync_artifacts=True)).",
        root,
    )


def _has_artifacts(folder: Path) -> bool:
    return any(path.is_file() for path in folder.glob("*/**/*"))
