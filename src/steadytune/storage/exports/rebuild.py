"""Makes anew the exported files that an earlier driver left incomplete, or that are gone."""

from collections.abc import Callable

from steadytune.experiment import records as r
from steadytune.experiment.fold import Replay
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.storage.exports.changes import EXPORTED, Batch, Gatherer
from steadytune.storage.exports.trial_files import ExportFiles


class Rebuild:
    """Notes at once which trials are in doubt, so that `run` may come later, on any thread.

    `replay` must end with the entries that `state` has now. A terminated trial is passed over if a
    driver has closed the run since, unless `goes_on` says that it will run again.
    """

    def __init__(
        self, state: RunState, replay: Replay, goes_on: Callable[[TrialState], bool]
    ) -> None:
        self._replay = replay
        self._stale: set[str] = set()  # folders
        # By folder: how many results its files should have, and the last of them.
        self._to_count: dict[str, tuple[int, Step | None]] = {}
        for trial in state.trials.values():
            was_left_tidy = trial.driver <= state.tidy
            has_ended = trial.status is Status.TERMINATED
            if has_ended and was_left_tidy and not goes_on(trial):
                continue
            # Counting rows proves nothing if a driver may have died before it replaced some.
            if was_left_tidy or (has_ended and _has_only_gained_rows(trial)):
                self._to_count[trial.created.folder] = trial.length, trial.last
            else:
                self._stale.add(trial.created.folder)

    def run(self, files: ExportFiles, write: Callable[[Batch], None]) -> None:
        for folder, (length, last) in self._to_count.items():
            if not files.is_whole(folder, length, last):
                self._stale.add(folder)
        if self._stale:
            rewriter = _Rewriter(self._stale, write)
            self._replay([rewriter])
            write(rewriter.gatherer.take())


def _has_only_gained_rows(trial: TrialState) -> bool:
    """Whether no record can have replaced the trial's rows or its config, or added an error.

    Those take a second attempt, unless the trial was ended while it waited for one.
    """
    may_have_waited = trial.clones or trial.failures or trial.cause is Cause.ABANDONED
    return trial.attempts <= 1 and not may_have_waited


class _Rewriter:
    """Gathers the replayed records of the trials with these folders, and writes each full batch."""

    def __init__(self, folders: set[str], write: Callable[[Batch], None]) -> None:
        self._folders = folders
        self._write = write
        self.gatherer = Gatherer()

    def observe(self, record: r.Record, state: RunState) -> None:
        if type(record) not in EXPORTED:
            return
        assert isinstance(record, r.TrialRecord)
        folder = state.trials[record.trial].created.folder
        if folder in self._folders:
            self.gatherer.gather(record, state)
            if type(record) is r.Created:
                self.gatherer.batch[folder].is_repeat = True
            if self.gatherer.is_full:
                self._write(self.gatherer.take())
