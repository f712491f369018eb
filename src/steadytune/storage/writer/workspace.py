"""The folder on this machine in which the trials of a bucket's experiment run."""

import contextlib
import itertools
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from steadytune.errors import StorageError, log
from steadytune.storage.scratch import scratch_stem
from steadytune.storage.stores.folder import Folder

# The file that names the last two drivers to use a workspace, by the keys of their definitions.
OWNER = ".owner"


@contextlib.contextmanager
def workspace(location: str, home: Path) -> Iterator[Folder]:
    """Lock a workspace in `home` for the run that is at `location`.

    It is the same folder each time, so that a resume finds the checkpoints that awaited upload. A
    second driver of the run on this machine gets another one, which later resumes then prefer.
    """
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if home.is_symlink() or home.stat().st_uid != os.getuid():
        raise StorageError(f"{home} belongs to another user. Set TMPDIR to a folder of your own.")
    stem = scratch_stem(location)
    with contextlib.ExitStack() as stack:
        # Take the first whose lock is free.
        for number in itertools.chain(_used_before(home, stem), itertools.count(1)):
            folder = home / f"{stem}-{number}"
            local = Folder(folder)
            # The lock lies beside the folder, which is swept and removed while it is held.
            with contextlib.suppress(StorageError):
                stack.enter_context(local.lock(f"../{folder.name}.lock", str(os.getpid())))
                break
        try:
            yield local
        finally:
            with contextlib.suppress(OSError):
                folder.rmdir()  # this fails, as it should, if anything awaits a resume
            Path(f"{folder}.lock").unlink(missing_ok=True)


def _used_before(home: Path, stem: str) -> list[int]:
    """The numbers of the run's workspaces that drivers have left, the most recent first."""
    used_at = {}
    for owner in home.glob(f"{stem}-*/{OWNER}"):
        with contextlib.suppress(FileNotFoundError, ValueError):
            number = int(owner.parent.name.removeprefix(f"{stem}-"))
            used_at[number] = owner.stat().st_mtime_ns
    return sorted(used_at, key=lambda number: used_at[number], reverse=True)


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
    kept = set()
    if not has_uploaded_artifacts:
        kept = {folder for folder in root.iterdir() if _has_artifacts(folder)}
    if not kept:
        shutil.rmtree(root, ignore_errors=True)
        return
    others = {path.name for path in root.iterdir() if path not in kept}
    local.delete(others - {OWNER})
    log.warning(
        "The files that trials wrote to their working folders were not uploaded, and are in "
        "%s. To upload them, set RunConfig(sync_config=SyncConfig(sync_artifacts=True)).",
        root,
    )


def _has_artifacts(folder: Path) -> bool:
    """Whether a trial's folder has a file in any of its subfolders."""
    return any(path.is_file() for path in folder.glob("*/**/*"))
