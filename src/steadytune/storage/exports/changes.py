"""What the records change in each trial's exported files. Nothing here touches a file."""

import time
from typing import TypeAlias

from msgspec import Struct

from steadytune.experiment import records as r
from steadytune.experiment.state import RunState
from steadytune.experiment.steps import Step
from steadytune.experiment.values import Json

EXPORTED = frozenset({r.Reported, r.Created, r.Exited, r.Amended, r.Rewound, r.Cloned, r.Failed})
# A batch is full at this many rows. With many trials it may have more, since to open a trial's
# files costs as much as several rows do.
_FULL_ROWS = 5_000
_FULL_ROWS_PER_TRIAL = 10
_FULL_TRIALS = 5_000


class Changes(Struct, omit_defaults=True):
    """What is to be written for one trial."""

    kept: int  # how many of the rows in the files stay
    cut: bool = False  # whether the files may have more rows than that
    rows: list[Step] = []  # the rows to add after those
    config: Json = None  # a config to write, if it has changed
    is_new: bool = False  # whether the trial was just created, so that its files start anew
    errors: list[str] = []  # texts to add to error.txt
    has_exited: bool = False  # whether its worker has exited
    is_narrow: bool = False  # whether its progress.csv lacks some columns
    is_repeat: bool = False  # whether any part of these changes may have been written already


Batch: TypeAlias = dict[str, Changes]  # by trial's folder


class Gatherer:
    """Makes a batch from the records that it is shown."""

    def __init__(self) -> None:
        self.batch: Batch = {}
        self._rows = 0

    @property
    def is_full(self) -> bool:
        """Whether the batch should be written without delay."""
        trials = len(self.batch)
        return self._rows > max(_FULL_ROWS, _FULL_ROWS_PER_TRIAL * trials) or trials > _FULL_TRIALS

    def take(self) -> Batch:
        batch = self.batch
        self.batch = {}
        self._rows = 0
        return batch

    def gather(self, record: r.TrialRecord, state: RunState) -> None:
        """Note how a record changes its trial's files. `state` already includes the record."""
        trial = state.trials[record.trial]
        kind = type(record)
        changes = self.batch.get(trial.created.folder)
        if changes is None:
            written = trial.length - 1 if kind is r.Reported else trial.length
            changes = Changes(kept=written)
            self.batch[trial.created.folder] = changes
        if kind is r.Reported or kind is r.Amended:
            # A report adds the last row, and an amendment replaces it.
            _keep_rows(changes, trial.length - 1)
            if trial.last:
                changes.rows.append(trial.last)
                self._rows += 1
        elif kind is r.Rewound:
            # `state` is at the entry's end, so an earlier record may have seen the shorter length.
            changes.cut = True
            _keep_rows(changes, trial.length)
            changes.config = trial.config
        elif kind is r.Created:
            changes.config = trial.config
            changes.is_new = True
            # A power cut may have taken the records of an earlier trial with this folder.
            changes.is_repeat = state.drivers > 1
        elif kind is r.Cloned:
            changes.config = trial.config
        elif kind is r.Exited:
            changes.has_exited = True
        elif type(record) is r.Failed:
            when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(state.time))
            text = record.failure.traceback or record.failure.summary
            changes.errors.append(f"Failure {trial.failures}, at {when}\n{text.rstrip()}\n\n")


def _keep_rows(changes: Changes, count: int) -> None:
    """Drop the trial's rows beyond the first `count`, whether they are written or only gathered."""
    if count < changes.kept:
        changes.kept = count
        changes.cut = True
    del changes.rows[count - changes.kept :]
