"""Opening an experiment for writing, as its one writer."""

import contextlib
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import cast

from steadytune.errors import DamagedError
from steadytune.storage.journal.bucket import BucketJournal
from steadytune.storage.journal.folder import put_fence
from steadytune.storage.run import LOCK, Run, run_numbers
from steadytune.storage.stores.base import Bucket, Disk, Store
from steadytune.storage.stores.locations import check_writable
from steadytune.storage.stores.retrying import RetryingBucket
from steadytune.storage.writer import workspace
from steadytune.storage.writer.base import RunWriter
from steadytune.storage.writer.bucket import BucketWriter
from steadytune.storage.writer.folder import FolderWriter


@contextlib.contextmanager
def open_writer(
    store: Store,
    choose_run: Callable[[Store], Run],
    log_files: Sequence[str],
    timeout_s: float,
    uploads_artifacts: bool,
    scratch: Path,
) -> Iterator[RunWriter]:
    """Open the run that `choose_run` picks, and leave it in good order when the block ends.

    The experiment is made if need be. In a folder, a live driver's lock keeps this one out. The
    last four arguments matter only in a bucket: the names of the trials' log files, how long to
    ride out an outage, whether the trials' working files are uploaded, and where the workspace is.
    """
    if isinstance(store, Disk):
        with store.lock(LOCK, f"host {socket.gethostname()}, pid {os.getpid()}"):
            folder_writer = FolderWriter(choose_run(store))
            try:
                yield folder_writer
            finally:
                folder_writer.leave()
        return
    bucket = cast(Bucket, store)
    check_writable(bucket)
    run = choose_run(RetryingBucket(bucket, timeout_s))
    with workspace.workspace(bucket.locate(run.key("journal")), scratch) as local:
        bucket_writer = BucketWriter(run, local, log_files)
        try:
            yield bucket_writer
        finally:
            bucket_writer.leave()
            if bucket_writer.is_closed:
                workspace.clear(local, uploads_artifacts)


def fence_other_runs(run: Run) -> None:
    """Stop any driver of the experiment's other runs that no lock has kept out."""
    for number in run_numbers(run.store):
        if number == run.number:
            continue
        reader = Run(run.store, number).reader()
        try:
            if reader.ends_closed():
                continue
        except DamagedError:
            continue  # no driver can have opened a damaged journal
        if isinstance(run.store, Disk):
            put_fence(run.store, reader, reader.skip_to_end)
        else:
            # Opening the journal takes the next segment, so that its driver's next flush fails.
            BucketJournal(run.store, reader, reader.skip_to_end)
