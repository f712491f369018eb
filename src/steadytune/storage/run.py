"""Finding a run in an experiment's folder, and reading it."""

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from steadytune.errors import DamagedError, StorageError
from steadytune.experiment.fold import Observer, fold
from steadytune.experiment.history import Histories
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.storage import stores
from steadytune.storage.journal.follower import Follower
from steadytune.storage.journal.reader import Reader
from steadytune.storage.stores.base import Store
from steadytune.storage.stores.folder import Folder
from steadytune.storage.stores.locations import split_store

# At the top of an experiment's folder, beside the trials' folders.
RUNS = "runs"
LOCK = "driver.lock"
# In the folder of one run.
JOURNAL = "journal"
MAILBOX = "mailbox"
OBJECTS = "objects"
PICKLES = "pickles"
SET_ASIDE = "set-aside"
# In a trial's folder, unless `log_to_file` names others.
LOG_FILES = ("output.log", "stdout", "stderr")


@dataclass(frozen=True)
class Run:
    """One search in an experiment, however often resumed. Runs count from 1."""

    store: Store
    number: int
    name: str | None = field(default=None, compare=False)  # the experiment's, as a script gave it

    def key(self, name: str) -> str:
        """The key of a file or a folder that belongs to this run."""
        return f"{RUNS}/{self.number:04d}/{name}"

    def reader(self) -> Reader:
        return Reader(self.store, self.key(JOURNAL))

    def follower(self) -> Follower:
        return Follower(self.store, self.key(JOURNAL))

    def read(self, observers: Sequence[Observer] = (), entries: int | None = None) -> RunState:
        """The state after all entries, or after the first few."""
        return fold(itertools.islice(self.reader().entries(), entries), observers)

    def histories(self, entries: int | None = None) -> dict[str, list[Step]]:
        """The results of all trials, in one pass over the journal."""
        histories = Histories()
        self.read([histories], entries)
        return histories.steps

    def object_key(self, key: str) -> str:
        """Where the pickle of a config's value goes."""
        return self.key(f"{OBJECTS}/{key}.pkl")

    def pickle_key(self, name: str) -> str:
        """Where a definition or a plug-in's snapshot goes. Only the latest of each is kept."""
        return self.key(f"{PICKLES}/{name}")

    def new_pickle_key(self, kind: str) -> str:
        """A key that no other driver uses, so that a late sweep of theirs cannot delete it."""
        return self.pickle_key(f"{kind}-{os.urandom(6).hex()}.pkl")

    def read_object(self, key: str) -> bytes:
        try:
            return self.store.get(self.object_key(key))
        except FileNotFoundError:
            path = self.store.locate(self.object_key(key))
            raise DamagedError(f"{path}, a config's value, is missing. Put it back.") from None


def run_numbers(store: Store) -> list[int]:
    return sorted(int(name) for name in store.children(RUNS) if name.isdecimal())


def runs_in(store: Store) -> list[Run]:
    """The runs of an experiment, oldest first."""
    runs = [Run(store, number) for number in run_numbers(store)]
    # A driver that died before its first entry left a folder, and no run.
    while runs and runs[-1].reader().is_empty():
        runs.pop()
    return runs


def runs_under(store: Store) -> list[Run]:
    """The runs of `store` if it is an experiment, and else those of the experiments in it."""
    if run_numbers(store):
        experiments = [store]
    else:
        experiments = [_child_store(store, name) for name in store.children("")]
    return [
        Run(experiment, number)
        for experiment in experiments
        for number in _permitted_run_numbers(experiment)
    ]


def _child_store(store: Store, name: str) -> Store:
    if isinstance(store, stores.ObjectStore):
        return store.at(store.address.path(name))
    return Folder(store.locate(name))


def _permitted_run_numbers(store: Store) -> list[int]:
    try:
        return run_numbers(store)
    except PermissionError:  # A storage path may hold folders such as lost+found.
        return []


def find_run(store: Store, number: int | None = None) -> Run:
    """The run with this number, or the newest."""
    runs = runs_in(store)
    if not runs:
        # The user may have given the storage path, so look for experiments just below it.
        inside = [name for name in store.children("")[:20] if store.children(f"{name}/{RUNS}")]
        fix = f", such as {store.locate(inside[0])}" if inside else ""
        raise StorageError(
            f"{store.locate()} is not a steadytune experiment. Give <storage_path>/<name>{fix}."
        )
    for run in reversed(runs):
        if number is None or run.number == number:
            return run
    known = ", ".join(str(run.number) for run in runs)
    raise ValueError(f"{store.locate()} has no run {number!r}. Its runs are: {known}.")


def find_trial(trial_folder: Store) -> tuple[Run, RunState, TrialState]:
    """The trial with this folder, and the run that it belongs to."""
    store, name = split_store(trial_folder)
    folder = store.locate(name)
    for run in reversed(runs_in(store)):
        state = run.read()
        for trial in state.trials.values():
            if store.locate(trial.created.folder) == folder:
                return run, state, trial
    raise StorageError(
        f"{folder} is not a trial's folder in a steadytune experiment. Give "
        "<storage_path>/<name>/<trial>, or open the whole experiment with steadytune.load()."
    )


def folder_stem(trainable: str) -> str:
    """What the folders of this trainable's trials are named after."""
    return re.sub(r"\W", "", trainable, flags=re.ASCII)[:32] or "trial"
