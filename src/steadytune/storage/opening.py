"""Opening an experiment for writing, as its one writer."""

import contextlib
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from typing import cast

from steadytune.storage import workspace
from steadytune.storage.bucket_journal import BucketJournal
from steadytune.storage.bucket_site import BucketSite
from steadytune.storage.locations import check_writable
from steadytune.storage.patient import Patient
from steadytune.storage.run import LOCK, Run, run_numbers
from steadytune.storage.site import DiskSite, Site
from steadytune.storage.store import Bucket, Disk, Store


@contextlib.contextmanager
def open_site(
    store: Store,
    choose_run: Callable[[Store], Run],
    log_files: Sequence[str],
    timeout_s: float,
    uploads_artifacts: bool,
) -> Iterator[Site]:
    """The experiment is made if need be. In a folder, a live driver keeps this one out."""
    if isinstance(store, Disk):
        with store.lock(LOCK, f"host {socket.gethostname()}, pid {os.getpid()}"):
            yield DiskSite(choose_run(store))
        return
    bucket = cast(Bucket, store)
    check_writable(bucket)
    patient = Patient(bucket, timeout_s)
    run = choose_run(patient)
    with workspace.workspace(bucket.locate(run.key("journal"))) as local:
        site = BucketSite(run, local, log_files)
        try:
            yield site
        finally:
            site.leave()
            if site.is_closed:
                workspace.clear(local, uploads_artifacts)


def fence_other_runs(run: Run) -> None:
    """Stop any driver of the experiment's other runs. A bucket has no lock to keep it out."""
    for number in run_numbers(run.store):
        read = Run(run.store, number).reader()
        if number != run.number and not read.ends_closed():
            BucketJournal(run.store, read, read.skip_to_end)
