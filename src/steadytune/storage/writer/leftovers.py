"""Finding what lies in a run's folders that its journal does not account for.

A driver that dies leaves garbage: checkpoints that are half written or released. But a journal can
also be older than the files beside it, after a power cut or in a partial copy. So whatever an entry
after the journal's last could have recorded is no garbage.
"""

import contextlib
import functools
import itertools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from steadytune.experiment import records as r
from steadytune.experiment.checkpoint_names import CHECKPOINT_NAME, PARTIAL
from steadytune.experiment.keys import TRAINING_ITERATION
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.transitions import FINISHED
from steadytune.experiment.values import decode
from steadytune.storage.exports.trial_files import EXPORTS, RESULTS
from steadytune.storage.manifest import METADATA
from steadytune.storage.run import JOURNAL, LOCK, OBJECTS, PICKLES, RUNS, Run, folder_stem
from steadytune.storage.stores.base import Disk, Store
from steadytune.storage.stores.parallel import map_for
from steadytune.storage.stores.retrying import RetryingBucket

# The name of a trial's folder, unless `trial_dirname_creator` gives another.
_DEFAULT_FOLDER = re.compile(r"(?P<stem>\w+)_(?P<trial_id>(?P<run_id>[0-9a-f]+)_\d{5,})", re.ASCII)

_Out = TypeVar("_Out")


class Leftovers:
    """Sorts what is in a run's folders and not in its journal. It changes nothing.

    The outcome is in four attributes, all of which hold keys:

    - `garbage` can be deleted.
    - `unowned` may belong to entries that the journal has lost, so it must be moved aside.
    - `overwritable` may be newer than the journal too, but a resume goes on with these files. So
      they must be copied aside.
    - `signs` shows that the journal has lost entries. It gives each key's reason.
    """

    def __init__(
        self, run: Run, state: RunState, every_trial: bool = False, may_postpone: bool = False
    ) -> None:
        """Without `every_trial`, it passes over trials that nothing can have touched.

        With `may_postpone`, those that can hold only garbage are left to `postponed`.
        """
        self.garbage: list[str] = []
        self.unowned: list[str] = []
        self.overwritable: list[str] = []
        self.signs: dict[str, str] = {}
        self.postponed: PostponedGarbage | None = None
        self._run = run
        self._store = run.store
        self._state = state
        if isinstance(self._store, Disk):
            self._find_drafts()
        if state.drivers:
            self._find_unknown_trials()
            self._choose_trials(every_trial, may_postpone)
        if self.signs:
            self.unowned += unused_pickles(run, state)

    def _find_drafts(self) -> None:
        """A driver that dies as it writes a file leaves the draft, as `NAME.TOKEN.part`.

        A draft whose file does not exist yet may be that of a driver which is taking over.
        """
        for folder in map(self._run.key, (JOURNAL, OBJECTS)):
            names = set(self._store.children(folder))
            drafts = (name for name in names if name.endswith(PARTIAL))
            spent = (name for name in drafts if name.rsplit(".", 2)[0] in names)
            self.garbage += [f"{folder}/{name}" for name in sorted(spent)]

    def _find_unknown_trials(self) -> None:
        known = {trial.created.folder for trial in self._state.trials.values()}
        names = [name for name in self._store.children("") if name not in known]
        are_lost = map_for(self._store, self._is_lost_trial, names)
        for name, is_lost in zip(names, are_lost, strict=True):
            if is_lost:
                self.unowned.append(name)
                self.signs[name] = "the journal lacks this trial"

    def _is_lost_trial(self, folder: str) -> bool:
        """Whether a folder is that of a trial of this run which the journal lacks."""
        opened = self._state.opened
        named = _DEFAULT_FOLDER.fullmatch(folder)
        if folder in (RUNS, LOCK):
            return False
        if named and named["run_id"] != opened.run_id:
            return False
        if named and named["stem"] == folder_stem(opened.trainable):
            trial_id = named["trial_id"]
        else:
            # `trial_dirname_creator` may have named it, or it may be somebody's copy of a trial.
            trial_id = str(self._last_result(folder).get("trial_id"))
        return trial_id.startswith(f"{opened.run_id}_") and trial_id not in self._state.trials

    def _last_result(self, folder: str) -> dict[str, Any]:
        """The last result in a trial's `result.json`, or {} if the file is missing or spoilt."""
        key = f"{folder}/{RESULTS}"
        with contextlib.suppress(FileNotFoundError, PermissionError, ValueError):
            line = with_retries(self._store, lambda: _last_line(self._store.chunks(key)))
            result = json.loads(line)
            return result if isinstance(result, dict) else {}
        return {}

    def _choose_trials(self, every_trial: bool, may_postpone: bool) -> None:
        """Look into the folders of as few of the journal's trials as is safe."""
        trials = list(self._state.trials.values())
        if every_trial or self.signs:
            self._look_into(trials, every_trial)
            return
        self._look_into([trial for trial in trials if _may_go_on(trial)])
        ended = [trial for trial in trials if not _may_go_on(trial) and self._is_unswept(trial)]
        if self.signs or not may_postpone:
            self._look_into(ended)
        elif ended:
            self.postponed = PostponedGarbage(self._store, self._state, ended)

    def _is_unswept(self, trial: TrialState) -> bool:
        return trial.driver > self._state.tidy or trial.id in self._state.unswept

    def _look_into(self, trials: list[TrialState], every_trial: bool = False) -> None:
        """Compare the folders of these trials with what the journal says of them."""
        folders = [trial.created.folder for trial in trials]
        listings = list(map_for(self._store, self._store.children, folders))
        for trial, names in zip(trials, listings, strict=True):
            self._check_unstarted(trial, names)
            self._sort_checkpoints(trial, names)
        self._compare_results(
            [trial for trial in trials if every_trial or trial.next_status not in FINISHED]
        )
        if not self.signs:
            return
        # Entries are missing. So the logs and exports of any trial that may have gone on could
        # hold more than the journal does.
        folders_with_signs = {key.partition("/")[0] for key in self.signs}
        for trial, names in zip(trials, listings, strict=True):
            folder = trial.created.folder
            if trial.next_status not in FINISHED or folder in folders_with_signs:
                others = [name for name in names if not CHECKPOINT_NAME.fullmatch(name)]
                self.overwritable += [f"{folder}/{name}" for name in others]

    def _check_unstarted(self, trial: TrialState, names: list[str]) -> None:
        """A trial that never started has nothing in its folder but exports."""
        visible = (name for name in names if not name.startswith("."))  # file browsers add others
        if not trial.attempts and not EXPORTS.issuperset(visible):
            self.signs[trial.created.folder] = "the journal says that this trial never started"

    def _sort_checkpoints(self, trial: TrialState, names: list[str]) -> None:
        """Sort the checkpoints in a trial's folder that the journal does not hold."""
        for name in filter(CHECKPOINT_NAME.fullmatch, names):
            key = f"{trial.created.folder}/{name}"
            if key in self._state.checkpoints:
                continue
            if not self._may_be_newer(trial, name) or self._store.children(key) == [METADATA]:
                self.garbage.append(key)
                continue
            self.unowned.append(key)
            number, attempt = _number_and_attempt(name)
            # A driver can die just as a worker has finished the next checkpoint.
            is_next = number == trial.checkpoints_made and attempt == trial.attempts
            if is_next and isinstance(self._store, Disk):
                continue
            if attempt > trial.attempts or not self._may_be_uploaded_early(trial):
                self.signs[key] = "the journal lacks this checkpoint"

    def _may_be_uploaded_early(self, trial: TrialState) -> bool:
        """A driver of format 1 uploaded a running trial's files before it flushed their entries."""
        is_running = trial.attempt is not None
        return is_running and not isinstance(self._store, Disk) and self._last_format == 1

    @functools.cached_property
    def _last_format(self) -> int:
        """The format in which the state's last entry was written."""
        reader = self._run.reader()
        for _ in itertools.islice(reader.entries(), self._state.entries):
            pass
        return reader.format

    @staticmethod
    def _may_be_newer(trial: TrialState, name: str) -> bool:
        """Whether an entry after the journal's last could have recorded this checkpoint."""
        if name.endswith(PARTIAL):
            return False
        number, attempt = _number_and_attempt(name)
        is_running = trial.attempt is not None and attempt == trial.attempts
        return number >= trial.checkpoints_made and (is_running or attempt > trial.attempts)

    def _compare_results(self, trials: list[TrialState]) -> None:
        """Find the trials that have exported a later iteration than the journal ever held."""
        exported = map_for(self._store, self._unexplained_iteration, trials)
        ahead = {}
        for trial, iteration in zip(trials, exported, strict=True):
            latest = trial.last.iteration if trial.last else 0
            if iteration > latest:
                ahead[trial.id] = iteration
        if not ahead:
            return
        # The trial may have gone back to a checkpoint, and the file may not have been cut yet.
        recorded = _HighestIterations()
        self._run.read([recorded], self._state.entries)
        for trial_id, iteration in ahead.items():
            if iteration > recorded.by_trial.get(trial_id, 0):
                key = f"{self._state.trials[trial_id].created.folder}/{RESULTS}"
                self.signs[key] = f"the journal lacks its iteration {iteration}"

    def _unexplained_iteration(self, trial: TrialState) -> int:
        """The iteration of a trial's last exported result, or 0 if that is no cause for doubt."""
        result = self._last_result(trial.created.folder)
        iteration = _int_or_zero(result.get(TRAINING_ITERATION))
        latest = trial.last.get(TRAINING_ITERATION) if trial.last is not None else None
        if not iteration or iteration == _int_or_zero(latest):
            return 0
        if not result.get("done") and self._may_be_uploaded_early(trial):
            return 0
        return iteration


class PostponedGarbage:
    """What ended attempts have left in the folders of trials that are over.

    No entry can ever record it, so any thread may delete it while the run goes on.
    """

    def __init__(self, store: Store, state: RunState, trials: list[TrialState]) -> None:
        self._store = store
        self._kept = set(state.checkpoints)
        self._attempts = {trial.created.folder: trial.attempts for trial in trials}

    def delete(self) -> None:
        folders = list(self._attempts)
        listings = map_for(self._store, self._store.children, folders)
        garbage = []
        for folder, names in zip(folders, listings, strict=True):
            for name in filter(CHECKPOINT_NAME.fullmatch, names):
                key = f"{folder}/{name}"
                _, attempt = _number_and_attempt(name.removesuffix(PARTIAL))
                if attempt <= self._attempts[folder] and key not in self._kept:
                    garbage.append(key)
        if garbage:
            self._store.delete(garbage)


def _may_go_on(trial: TrialState) -> bool:
    """Whether this driver may write to its folder, or one whose entries are missing may have.

    Either may retry a failed trial, or raise a limit.
    """
    if trial.status is not r.Status.TERMINATED or trial.decision:
        return True
    return trial.cause is r.Cause.LIMIT and trial.is_saved


def unused_pickles(run: Run, state: RunState) -> list[str]:
    """The definitions and snapshots that the state does not name."""
    current = {state.opened.definition, *(each.key for each in state.snapshots.values())}
    keys = map(run.pickle_key, run.store.children(run.key(PICKLES)))
    return [key for key in keys if key not in current]


class _HighestIterations:
    """Notes the highest iteration that each trial has ever exported.

    A trial or a callback may give a result a `training_iteration` of its own.
    """

    def __init__(self) -> None:
        self.by_trial: dict[str, int] = {}

    def observe(self, record: r.Record, state: RunState) -> None:
        if isinstance(record, r.Reported | r.Amended):
            counted = record.iteration if isinstance(record, r.Reported) else 0
            own = _int_or_zero(decode(record.metrics.get(TRAINING_ITERATION)))
            self.by_trial[record.trial] = max(counted, own, self.by_trial.get(record.trial, 0))


def _int_or_zero(iteration: object) -> int:
    return iteration if isinstance(iteration, int) else 0


def _last_line(chunks: Iterator[bytes]) -> bytes:
    """The last line that ends in a newline, found in bounded memory."""
    line = b""
    rest = b""
    for chunk in chunks:
        *whole, rest = (rest + chunk).rsplit(b"\n", 2)
        line = whole[-1] if whole else line
    return line


def _number_and_attempt(checkpoint: str) -> tuple[int, int]:
    """A checkpoint's number, and the attempt that made it, from its name."""
    _, number, *attempt = checkpoint.split("_")
    return int(number), int(attempt[0]) if attempt else 1


def with_retries(store: Store, request: Callable[[], _Out]) -> _Out:
    """Make a request that reads in chunks, which a `RetryingBucket` does not repeat by itself."""
    return store.retry(request) if isinstance(store, RetryingBucket) else request()
