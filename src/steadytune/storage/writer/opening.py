"""Opening an experiment for writing, as its one writer."""

import contextlib
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from typing import cast

from steadytune.errors import DamagedError
from steadytune.storage.journal.bucket import BucketJournal
from steadytune.storage.journal.folder import put_fence
from steadytune.storage.run import LOCK, Run, run_numbers
from steadytune.storage.stores.base import Bucket, Disk, Store
from steadytune.storage.stores.locations import check_writable
from steadytune.storage.stores.retrying import RetryingBucket
from steadytune.storage.writer import workspace
from steadytune.storage.writer.base import FolderWriter, RunWriter
from steadytune.storage.writer.bucket import BucketWriter


@contextlib.contextmanager
def open_writer(
    store: Store,
    choose_run: Callable[[Store], Run],
    log_files: Sequence[str],
    timeout_s: float,
    uploads_artifacts: bool,
) -> Iterator[RunWriter]:
    """The experiment is made if need be. In a folder, a live driver's lock keeps this one out."""
    if isinstance(store, Disk):
        with store.lock(LOCK, f"host {socket.gethostname()}, pid {os.getpid()}"):
            on_disk = FolderWriter(choose_run(store))
            try:
                yield on_disk
            finally:
                on_disk.leave()
        return
    bucket = cast(Bucket, store)
    check_writable(bucket)
    patient = RetryingBucket(bucket, timeout_s)
    run = choose_run(patient)
    with workspace.workspace(bucket.locate(run.key("journal"))) as local:
        site = BucketWriter(run, local, log_files)
        try:
            yield site
        finally:
            site.leave()
            if site.is_closed:
                workspace.clear(local, uploads_artifacts)


def fence_other_runs(run: Run) -> None:
    """Stop any driver of the experiment's other runs, which no lock has kept out."""
    for number in run_numbers(run.store):
        if number == run.number:
            continue
        read = Run(run.store, number).reader()
        try:
            if read.ends_closed():
                continue
        except DamagedError:
            continue  # no driver can have opened it
        if isinstance(run.store, Disk):
            put_fence(run.store, read, read.skip_to_end)
        else:
            BucketJournal(run.store, read, read.skip_to_end)
