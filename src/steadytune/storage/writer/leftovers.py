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
from steadytune.storage.run import LOCK, PICKLES, RUNS, Run, folder_stem
from steadytune.storage.stores.base import Disk, Store
from steadytune.storage.stores.parallel import ordered_map
from steadytune.storage.stores.retrying import RetryingBucket

_DEFAULT_FOLDER = re.compile(r"(?P<stem>\w+)_(?P<trial_id>(?P<run_id>[0-9a-f]+)_\d{5,})", re.ASCII)

_In = TypeVar("_In")
_Out = TypeVar("_Out")


class Leftovers:
    """One look at a run's folders. It changes nothing."""

    def __init__(self, run: Run, state: RunState, every_trial: bool = False) -> None:
        """Without `every_trial`, it passes over trials that nothing can have touched."""
        self.garbage: list[str] = []
        self.unowned: list[str] = []  # what a newer journal may have owned
        self.overwritable: list[str] = []  # what it may have owned, and a resume would write to
        self.signs: dict[str, str] = {}  # by key: why that shows that entries are missing
        self._run = run
        self._store = run.store
        self._state = state
        if state.drivers:
            self._find_unknown_trials()
            self._look_into_trials(every_trial)
        if self.signs:
            self.unowned += unused_pickles(run, state)

    def _find_unknown_trials(self) -> None:
        known = {trial.created.folder for trial in self._state.trials.values()}
        names = [name for name in self._store.children("") if name not in known]
        for name, is_lost in zip(names, self._map(self._is_lost_trial, names), strict=True):
            if is_lost:
                self.unowned.append(name)
                self.signs[name] = "the journal lacks this trial"

    def _is_lost_trial(self, folder: str) -> bool:
        """Whether a folder is that of a trial of this run which the journal lacks."""
        opened = self._state.opened
        named = _DEFAULT_FOLDER.fullmatch(folder)
        if folder in (RUNS, LOCK) or (named and named["run_id"] != opened.run_id):
            return False
        if named and named["stem"] == folder_stem(opened.trainable):
            trial_id = named["trial_id"]
        else:
            # `trial_dirname_creator` may have named it, or it may be somebody's copy of a trial.
            trial_id = str(self._last_result(folder).get("trial_id"))
        return trial_id.startswith(f"{opened.run_id}_") and trial_id not in self._state.trials

    def _last_result(self, folder: str) -> dict[str, Any]:
        """The last line of a trial's `result.json`. Trials and people can do anything to it."""
        key = f"{folder}/{RESULTS}"
        with contextlib.suppress(FileNotFoundError, PermissionError, ValueError):
            line = patiently(self._store, lambda: _last_line(self._store.chunks(key)))
            result = json.loads(line)
            return result if isinstance(result, dict) else {}
        return {}

    def _look_into_trials(self, every_trial: bool) -> None:
        trials = list(self._state.trials.values())
        if not every_trial and not self.signs:
            trials = list(filter(self._may_have_leftovers, trials))
        folders = [trial.created.folder for trial in trials]
        listings = list(self._map(self._store.children, folders))
        for trial, names in zip(trials, listings, strict=True):
            self._sort(trial, names)
        self._compare_results(
            [trial for trial in trials if every_trial or trial.next_status not in FINISHED]
        )
        if not self.signs:
            return
        went_on = {key.partition("/")[0] for key in self.signs}
        for trial, names in zip(trials, listings, strict=True):
            folder = trial.created.folder
            if trial.next_status not in FINISHED or folder in went_on:
                others = itertools.filterfalse(CHECKPOINT_NAME.fullmatch, names)
                self.overwritable += [f"{folder}/{name}" for name in others]

    def _may_have_leftovers(self, trial: TrialState) -> bool:
        state = self._state
        return (
            trial.driver > state.tidy
            or trial.status not in FINISHED
            or trial.id in state.unswept
            # A driver whose entries are missing may have gone on with these.
            or trial.status is r.Status.ERROR
            or (trial.cause is r.Cause.LIMIT and trial.is_saved)
        )

    def _sort(self, trial: TrialState, names: list[str]) -> None:
        """Sort the checkpoints in a trial's folder that the journal does not hold."""
        folder = trial.created.folder
        visible = (name for name in names if not name.startswith("."))  # file browsers add others
        if not trial.attempts and not EXPORTS.issuperset(visible):
            self.signs[folder] = "the journal says that this trial never started"
        for name in filter(CHECKPOINT_NAME.fullmatch, names):
            key = f"{folder}/{name}"
            if key in self._state.checkpoints:
                continue
            if not self._may_be_newer(trial, name) or self._store.children(key) == [METADATA]:
                self.garbage.append(key)
                continue
            self.unowned.append(key)
            # A driver can die just as a worker has finished the next checkpoint.
            is_next = _numbers(name) == (trial.checkpoints_made, trial.attempts)
            if is_next and isinstance(self._store, Disk):
                continue
            if _numbers(name)[1] > trial.attempts or not self._may_be_uploaded_early(trial):
                self.signs[key] = "the journal lacks this checkpoint"

    def _may_be_uploaded_early(self, trial: TrialState) -> bool:
        """A driver of format 1 uploaded a running trial's files before it flushed their entries."""
        is_running = trial.attempt is not None
        return is_running and not isinstance(self._store, Disk) and self._last_format == 1

    @functools.cached_property
    def _last_format(self) -> int:
        reader = self._run.reader()
        for _ in itertools.islice(reader.entries(), self._state.entries):
            pass
        return reader.format

    @staticmethod
    def _may_be_newer(trial: TrialState, name: str) -> bool:
        """Whether an entry after the journal's last could have recorded this checkpoint."""
        if name.endswith(PARTIAL):
            return False
        number, attempt = _numbers(name)
        is_running = trial.attempt is not None and attempt == trial.attempts
        return number >= trial.checkpoints_made and (is_running or attempt > trial.attempts)

    def _compare_results(self, trials: list[TrialState]) -> None:
        """Find the trials that have exported a later iteration than the journal ever held."""

        def exported_iteration(trial: TrialState) -> int:
            result = self._last_result(trial.created.folder)
            iteration = _whole(result.get(TRAINING_ITERATION))
            is_latest = trial.last is not None and iteration == _whole(
                trial.last.get(TRAINING_ITERATION)
            )
            if not iteration or is_latest:
                return 0
            if not result.get("done") and self._may_be_uploaded_early(trial):
                return 0
            return iteration

        ahead = {
            trial.id: iteration
            for trial, iteration in zip(trials, self._map(exported_iteration, trials), strict=True)
            if iteration > (trial.last.iteration if trial.last else 0)
        }
        if not ahead:
            return
        # The file may only be late to hear that its trial went back to a checkpoint.
        recorded = _HighestIterations()
        self._run.read([recorded], self._state.entries)
        for trial_id, iteration in ahead.items():
            if iteration > recorded.by_trial.get(trial_id, 0):
                key = f"{self._state.trials[trial_id].created.folder}/{RESULTS}"
                self.signs[key] = f"the journal lacks its iteration {iteration}"

    def _map(self, function: Callable[[_In], _Out], items: list[_In]) -> Iterator[_Out]:
        if isinstance(self._store, Disk):
            return map(function, items)
        return ordered_map(function, items)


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
            own = _whole(decode(record.metrics.get(TRAINING_ITERATION)))
            self.by_trial[record.trial] = max(counted, own, self.by_trial.get(record.trial, 0))


def _whole(iteration: object) -> int:
    return iteration if isinstance(iteration, int) else 0


def _last_line(chunks: Iterator[bytes]) -> bytes:
    """The last line that is whole."""
    line = b""
    rest = b""
    for chunk in chunks:
        *whole, rest = (rest + chunk).rsplit(b"\n", 2)
        line = whole[-1] if whole else line
    return line


def _numbers(checkpoint: str) -> tuple[int, int]:
    """A checkpoint's number, and the attempt that made it, from its name."""
    _, number, *attempt = checkpoint.split("_")
    return int(number), int(attempt[0]) if attempt else 1


def patiently(store: Store, request: Callable[[], _Out]) -> _Out:
    """A bucket tries most requests again by itself, but not one that reads in chunks."""
    return store.retry(request) if isinstance(store, RetryingBucket) else request()
