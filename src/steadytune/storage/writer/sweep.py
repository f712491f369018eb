"""Tidying a run that is opened for writing.

Garbage is deleted. What a newer journal may have owned goes to the run's `set-aside` folder.
"""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Callable, Iterable
from typing import cast

from steadytune.errors import log
from steadytune.experiment.state import RunState
from steadytune.storage.run import SET_ASIDE, Run
from steadytune.storage.stores.base import Disk, Store
from steadytune.storage.stores.retrying import RetryingBucket
from steadytune.storage.writer.leftovers import Leftovers, PostponedGarbage, with_retries


def sweep(
    run: Run, state: RunState, confirm: Callable[[], None], resumes_finished: bool
) -> PostponedGarbage | None:
    """Tidy up after earlier drivers, as far as is due before a trial starts. Returns the rest.

    `confirm` raises unless this driver is still the writer. `resumes_finished` says that it will
    run the finished trials again, so that none of them can wait.
    """
    found = Leftovers(run, state, every_trial=resumes_finished, may_postpone=True)
    if found.garbage or found.unowned or found.overwritable:
        _clear_away(run, found, confirm)
    return found.postponed


def _clear_away(run: Run, found: Leftovers, confirm: Callable[[], None]) -> None:
    store = run.store
    number = len(store.children(run.key(SET_ASIDE))) + 1
    # The token keeps a driver that is overtaken from writing over what its successor set aside.
    aside = run.key(f"{SET_ASIDE}/{number}-{secrets.token_hex(3)}")
    # Confirm before each step. After a takeover, what was listed could be the new driver's.
    for key in found.overwritable:
        confirm()
        _copy(store, key, f"{aside}/{key}")
    for key in found.unowned:
        _move(store, key, f"{aside}/{key}", confirm)
    confirm()
    store.delete(found.garbage)
    if found.signs:
        key, problem = next(iter(found.signs.items()))
        log.warning(
            "The journal of %s ends earlier than the trials' files do, as after a power cut or "
            "in a partial copy (%s: %s). The run goes on from what the journal has. Nothing is "
            "deleted: the newer files are set aside in %s.",
            store.locate(),
            key,
            problem,
            store.locate(aside),
        )
    elif found.unowned:
        log.info("Checkpoints that were never recorded are set aside in %s.", store.locate(aside))


def _move(store: Store, key: str, target: str, confirm: Callable[[], None]) -> None:
    """Move a file or a folder. A bucket cannot rename, so there it is copied and deleted."""
    if isinstance(store, Disk):
        confirm()
        try:
            store.move(key, target)
        except OSError:
            confirm()  # raises a clearer error if a later driver has moved it first
            raise
    else:
        _copy(store, key, target)
        confirm()
        store.delete([key])


def _copy(store: Store, key: str, target: str) -> None:
    """Copy a file or a folder within a store, in bounded memory."""
    if isinstance(store, Disk):
        store.copy(key, target)
        return
    for name in store.children(key):
        _copy(store, f"{key}/{name}", f"{target}/{name}")
    # If the key is only a folder, there is no such file to read.
    with contextlib.suppress(FileNotFoundError), tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "file")
        with_retries(store, lambda: _write(store.chunks(key), path))
        cast(RetryingBucket, store).upload(target, path)


def _write(chunks: Iterable[bytes], path: str) -> None:
    with open(path, "wb") as file:
        file.writelines(chunks)
