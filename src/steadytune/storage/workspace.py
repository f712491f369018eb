"""The folder on this machine in which the trials of a bucket's experiment run."""

import contextlib
import itertools
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import xxhash

from steadytune.errors import StorageError, log
from steadytune.storage.folder import Folder


@contextlib.contextmanager
def workspace(run: str) -> Iterator[Folder]:
    """The same folder each time, so that a resume finds the checkpoints that awaited upload.

    A second driver of the run on this machine gets another.
    """
    home = Path(tempfile.gettempdir(), f"steadytune-{os.getuid()}")
    home.mkdir(mode=0o700, exist_ok=True)
    if home.is_symlink() or home.stat().st_uid != os.getuid():
        raise StorageError(f"{home} belongs to another user. Set TMPDIR to a folder of your own.")
    name = xxhash.xxh3_64_hexdigest(run.encode(errors="replace"))
    with contextlib.ExitStack() as stack:
        for count in itertools.count(1):
            with contextlib.suppress(StorageError):
                stack.enter_context(Folder(home).lock(f"{name}-{count}.lock", str(os.getpid())))
                break
        folder = home / f"{name}-{count}"
        folder.mkdir(exist_ok=True)
        try:
            yield Folder(folder)
        finally:
            with contextlib.suppress(OSError):
                folder.rmdir()  # if nothing awaits a resume
            Path(f"{folder}.lock").unlink(missing_ok=True)


def clear(local: Folder, has_uploaded_artifacts: bool) -> None:
    """Remove a workspace whose run is closed, but for files that are nowhere else."""
    root = Path(local.locate())
    if not has_uploaded_artifacts and any(path.is_file() for path in root.glob("*/*/**/*")):
        kept = root.rename(f"{root}-{time.time_ns()}")
        log.warning(
            "The files that trials wrote to their working folders were not uploaded, and are in "
            "%s. To upload them, set RunConfig(sync_config=SyncConfig(sync_artifacts=True)).",
            kept,
        )
    else:
        shutil.rmtree(root, ignore_errors=True)
