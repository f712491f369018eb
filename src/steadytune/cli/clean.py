"""The verb `clean`, which deletes the checkpoints that a tighter retention would not keep.

It reads the run, shows what would go, and asks. Then it becomes the run's writer, reads the run
again, records a `Released` for each checkpoint, and only then deletes the files.

It is no driver, so it writes no `Opened`, and its entries keep the time of the run's last one. In
a closed run they repeat `Closed`, which drivers look for in the last entry. A `Released` after a
`Closed` marks its trial as unswept, so the next writer finishes what a killed `clean` began.
"""

import contextlib
import functools
import os
import socket
import sys
from collections import defaultdict
from dataclasses import dataclass
from typing import NoReturn

from msgspec import structs

from steadytune.cli.output import say, table, write
from steadytune.cli.verify import damage_in
from steadytune.display.phase import explain_phase
from steadytune.display.text import clip, counted, size
from steadytune.errors import DamagedError, StorageError, check_number
from steadytune.experiment import records as r
from steadytune.experiment import retention
from steadytune.experiment.checkpoint_names import CHECKPOINT_NAME
from steadytune.experiment.fold import apply, fold
from steadytune.experiment.state import CheckpointState, RunState
from steadytune.results.live import LiveRun, Phase
from steadytune.storage.journal.base import Journal
from steadytune.storage.journal.bucket import BucketJournal
from steadytune.storage.journal.folder import FolderJournal
from steadytune.storage.run import LOCK, Run
from steadytune.storage.stores.base import Disk
from steadytune.storage.stores.retrying import RetryingBucket
from steadytune.storage.writer.leftovers import Leftovers

_PATIENCE_S = 30.0  # for how long a bucket's failing requests are tried again


@dataclass(frozen=True)
class Limits:
    """What the user asked to keep. None leaves that limit as the run has it."""

    num_to_keep: int | None
    keep_best_trials: int | None

    def __post_init__(self) -> None:
        if self.num_to_keep is None and self.keep_best_trials is None:
            raise ValueError("Say what to keep, with --num-to-keep or --keep-best-trials.")
        if self.num_to_keep is not None:
            check_number("--num-to-keep", self.num_to_keep, least=1, whole=True)
        if self.keep_best_trials is not None:
            check_number("--keep-best-trials", self.keep_best_trials, least=0, whole=True)

    def tighten(self, old: r.Retention) -> r.Retention:
        """The run's retention with the stricter of each pair of limits."""

        def least(*limits: int | None) -> int | None:
            return min((limit for limit in limits if limit is not None), default=None)

        return structs.replace(
            old,
            num_to_keep=least(old.num_to_keep, self.num_to_keep),
            keep_best_trials=least(old.keep_best_trials, self.keep_best_trials),
        )


class _Survey:
    """One reading of the run, and what would go from it.

    `unneeded` holds the checkpoints that the limits would release. `undeleted` holds those that
    are released already, by a writer that died before it could delete their files. `state` has
    the tighter retention applied to it, and is never stored.
    """

    def __init__(self, run: Run, limits: Limits) -> None:
        self._released: dict[str, CheckpointState] = {}
        self._made: dict[str, CheckpointState] = {}
        self.reader = run.reader()
        state = fold(self.reader.entries(), [self])
        self.state = state
        self.closed = state.closed  # kept here, since applying an `Opened` reopens the state
        if limits.keep_best_trials is not None and not (state.opened.metric and state.opened.mode):
            raise ValueError(
                "The run has no metric and mode to rank its trials by. Use --num-to-keep."
            )
        garbage = Leftovers(run, state).garbage
        self.undeleted = [self._released[key] for key in garbage if key in self._released]
        tighter = limits.tighten(state.opened.retention)
        apply(state, structs.replace(state.opened, retention=tighter))
        self.unneeded = [
            state.checkpoints[key]
            for trial in state.trials.values()
            for key in retention.unneeded(state, trial)
        ]
        for each in self.unneeded + self.undeleted:
            if not _is_checkpoint_key(each.key):
                raise DamagedError(f"The journal names {each.key!r}, which is no trial's own.")

    def observe(self, record: r.Record, state: RunState) -> None:
        """Remember each released checkpoint, which the state forgets."""
        if type(record) is r.Staged:
            self._made[record.checkpoint] = state.checkpoints[record.checkpoint]
        elif type(record) is r.Released:
            self._released[record.checkpoint] = self._made.pop(record.checkpoint)


def _is_checkpoint_key(key: str) -> bool:
    """Whether a key names a checkpoint in a folder of the experiment, and so is safe to delete."""
    *folders, name = key.split("/")
    if not folders or any(folder in ("", ".", "..") for folder in folders):
        return False
    return bool(CHECKPOINT_NAME.fullmatch(name))


def clean(run: Run, limits: Limits, *, yes: bool, dry_run: bool, force: bool) -> bool:
    """Show what would go, ask, and delete it. Return False if the user declined."""
    if force and isinstance(run.store, Disk):
        raise ValueError("--force is for buckets. In a folder, the lock tells if a driver lives.")
    if not dry_run and not force:
        _refuse_if_live(run)
    survey = _Survey(run, limits)
    going = _without_fallbacks(run, survey) + survey.undeleted
    if not going:
        say("Nothing to delete.")
        return True
    say(*_preview(survey.state, going))
    if limits.num_to_keep and not survey.state.opened.retention.score:
        say("The run has no checkpoint_score_attribute: trials keep their newest, not their best.")
    if dry_run:
        return True
    if not yes and not _user_agrees():
        say("Nothing was deleted.")
        return False
    deleted = _delete(run, limits, agreed={each.key for each in going}, force=force)
    say(f"Deleted {_amount(deleted)}.")
    return True


def _without_fallbacks(run: Run, survey: _Survey) -> list[CheckpointState]:
    """The unneeded checkpoints, less those of any trial that would be left with a damaged one.

    Such a trial goes back to an earlier checkpoint when it resumes, so it keeps them all.
    """
    state = survey.state
    going = {each.key for each in survey.unneeded}
    usable = {trial.id: {*trial.checkpoints, *trial.points} for trial in state.trials.values()}
    affected = {trial: keys for trial, keys in usable.items() if keys & going}
    staying = {key for keys in affected.values() for key in keys} - going
    damaged = damage_in(run.store, [state.checkpoints[key] for key in staying])
    for trial, keys in affected.items():
        own_damaged = keys & damaged.keys()
        if own_damaged:
            key = min(own_damaged)
            name = clip(state.trials[trial].created.name, 100)
            say(f"{name} keeps all its checkpoints, since {key} is damaged: {damaged[key]}")
            going -= keys
    return [each for each in survey.unneeded if each.key in going]


def _refuse_if_live(run: Run) -> None:
    """Raise StorageError if a driver may still be writing to the run."""
    if isinstance(run.store, Disk):
        live_run = LiveRun(run)
        # A driver on another host may hold a lock that this one cannot see.
        if live_run.phase in (Phase.RUNNING, Phase.MAY_BE_RUNNING):
            raise StorageError(
                f"Run {run.number} is {explain_phase(live_run)}. Wait for it, or end it."
            )
        return
    # The state would not show a driver that is just starting. Its first segment has no entry, and
    # comes before its `Opened`.
    if not run.reader().ends_closed():
        _refuse_unclosed(run)


def _refuse_unclosed(run: Run) -> NoReturn:
    raise StorageError(
        f"The last driver of run {run.number} has not closed it, and may be live. Wait for it, or "
        "pass --force, which stops it if it is."
    )


def _amount(checkpoints: list[CheckpointState]) -> str:
    """As in `3 checkpoints (96 MB)`."""
    total = sum(each.manifest.size for each in checkpoints)
    return f"{counted(len(checkpoints), 'checkpoint')} ({size(total)})"


def _preview(state: RunState, going: list[CheckpointState]) -> list[str]:
    """A table of what each trial would lose, and a line with the totals."""
    by_trial = defaultdict(list)
    for each in going:
        by_trial[each.trial].append(each)
    rows = [("trial", "would lose", "of iterations")]
    for trial, own in by_trial.items():
        iterations = clip(", ".join(str(each.step.iteration) for each in own), 60)
        rows.append((clip(state.trials[trial].created.name, 100), _amount(own), iterations))
    keys = {each.key for each in going}
    staying = [each for each in state.checkpoints.values() if each.key not in keys]
    return [*table(rows), f"{_amount(going)} would go, and {_amount(staying)} would stay."]


def _user_agrees() -> bool:
    write("Delete them? [y/N] ")
    answer = sys.stdin.readline()
    was_echoed = bool(answer) and sys.stdin.isatty()
    if not was_echoed:
        write("\n")
    return answer.strip().lower() in ("y", "yes")


def _delete(run: Run, limits: Limits, agreed: set[str], force: bool) -> list[CheckpointState]:
    """Become the run's writer, delete the checkpoints whose keys are `agreed`, and return them.

    The run may have gone on since the preview, so only what both readings let go is released.
    """
    store = run.store
    journal: Journal
    with contextlib.ExitStack() as stack:
        if isinstance(store, Disk):
            stack.enter_context(store.lock(LOCK, f"host {socket.gethostname()}, pid {os.getpid()}"))
            survey = _Survey(run, limits)
            read_on = functools.partial(_expect_no_more, survey)
            on_disk = FolderJournal(store, survey.reader, read_on)
            journal = stack.enter_context(contextlib.closing(on_disk))
        else:
            store = RetryingBucket(store, _PATIENCE_S)  # type: ignore[arg-type]
            survey, journal = _take_over(Run(store, run.number), limits, force)
        releasing = [each for each in survey.unneeded if each.key in agreed]
        closed_again: list[r.AnyRecord] = [survey.closed] if survey.closed else []

        def record(records: list[r.AnyRecord]) -> None:
            if records:
                journal.append(r.Entry(survey.state.time, survey.state.elapsed, records))
                journal.sync()

        # These go first, because the `Closed` that follows says that nothing is left to delete.
        store.delete([each.key for each in survey.undeleted])
        record([*closed_again, *(r.Released(each.trial, each.key) for each in releasing)])
        store.delete([each.key for each in releasing])
        record(closed_again)
    return releasing + survey.undeleted


def _expect_no_more(survey: _Survey) -> None:
    """Raise StorageError if the journal has grown since the survey read it."""
    if next(survey.reader.entries(), None):
        raise StorageError(
            "A driver was writing to the run, and has now stopped. Nothing was deleted. "
            "Resume the run, and clean it when it has ended."
        )


def _take_over(run: Run, limits: Limits, force: bool) -> tuple[_Survey, Journal]:
    """Open a bucket's journal for writing, and return it with a survey that has read it all."""
    survey = _Survey(run, limits)
    if not force:
        # This check follows the reading, and whatever is written later makes the takeover fail.
        _refuse_if_live(run)
    late: list[r.Entry] = []  # what a driver wrote between the survey and the takeover

    def read_on() -> None:
        if not force:
            _refuse_unclosed(run)
        late.extend(survey.reader.entries())

    journal = BucketJournal(run.store, survey.reader, read_on)
    if late:
        survey = _Survey(run, limits)
    return survey, journal
