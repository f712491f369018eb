"""The runs that a dashboard serves. Requests come on several threads, so each run has a lock."""

import contextlib
import threading
import time
from collections.abc import Iterator

from steadytune.display.report.model import RunModel
from steadytune.errors import StorageError
from steadytune.storage.run import Run, run_numbers, runs_under
from steadytune.storage.stores.base import Disk, Store
from steadytune.storage.stores.locations import split_store

# The least time between two looks at a journal, however many pages are open.
_FOLDER_INTERVAL_S = 0.1
_BUCKET_INTERVAL_S = 0.4


class Watched:
    """One run. It is read when somebody asks, so a dashboard that nobody looks at costs nothing."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._lock = threading.Lock()
        self._model: RunModel | None = None
        self._interval = _FOLDER_INTERVAL_S if isinstance(run.store, Disk) else _BUCKET_INTERVAL_S
        self._read_at = 0.0

    @contextlib.contextmanager
    def model(self, *, fresh: bool = False) -> Iterator[RunModel]:
        """The run's model, for this thread alone. With `fresh`, it has caught up first."""
        with self._lock:
            if self._model is None:
                self._model = RunModel(self.run)
            elif fresh and time.monotonic() - self._read_at >= self._interval:
                self._read_at = time.monotonic()
                self._model.refresh()
            yield self._model


class Catalogue:
    """The runs of an experiment, or of all under a storage path, by keys such as "digits/1".

    A request's key is only ever looked up here, and never becomes a path.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.is_experiment = bool(run_numbers(store))
        self._watched: dict[str, Watched] = {}
        if not self.keys():
            raise StorageError(
                f"{store.locate()} holds no steadytune experiment. Give a storage_path, or "
                "<storage_path>/<name>."
            )

    def keys(self) -> list[str]:
        """List the runs anew, since more may have begun."""
        found = {}
        for run in runs_under(self.store):
            key = f"{split_store(run.store)[1]}/{run.number}"
            if key in self._watched:
                found[key] = self._watched[key]
            elif not run.reader().is_empty():
                found[key] = Watched(run)
        self._watched = found
        return list(found)

    def __getitem__(self, key: str) -> Watched:
        if key not in self._watched:
            self.keys()
        if watched := self._watched.get(key):
            return watched
        raise ValueError(f"{self.store.locate()} has no run {key!r}.")
