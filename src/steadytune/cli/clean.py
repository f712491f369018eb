"""`clean`: releasing checkpoints by a tighter retention, as the run's writer.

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

from steadytune.cli.output import explain_phase, say, table, write
from steadytune.cli.verify import damage_in
from steadytune.display.text import clip, counted, size
from steadytune.errors import DamagedError, StorageError, check_number
from steadytune.experiment import records as r
from steadytune.experiment import retention
from steadytune.experiment.checkpoint_names import CHECKPOINT_NAME
from steadytune.experiment.state import CheckpointState, RunState, fold
from steadytune.results.live import LiveRun
from steadytune.results.liveness import Phase
from steadytune.storage.journal.bucket import BucketJournal
from steadytune.storage.journal.folder import FolderJournal
from steadytune.storage.journal.reader import Journal
from steadytune.storage.run import LOCK, Run
from steadytune.storage.stores.base import Disk
from steadytune.storage.stores.retrying import RetryingBucket
from steadytune.storage.writer.leftovers import Leftovers

_PATIENCE_S = 30.0


@dataclass(frozen=True)
class Limits:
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
        def least(*limits: int | None) -> int | None:
            return min((limit for limit in limits if limit is not None), default=None)

        return structs.replace(
            old,
            num_to_keep=least(old.num_to_keep, self.num_to_keep),
            keep_best_trials=least(old.keep_best_trials, self.keep_best_trials),
        )


class _Survey:
    """One reading of the run, and what would go from it."""

    def __init__(self, run: Run, limits: Limits) -> None:
        self._released: dict[str, CheckpointState] = {}
        self._made: dict[str, CheckpointState] = {}
        self.reader = run.reader()
        self.state = state = fold(self.reader.entries(), [self])
        self.closed = state.closed
        if limits.keep_best_trials is not None and not (state.opened.metric and state.opened.mode):
            raise ValueError(
                "The run has no metric and mode to rank its trials by. Use --num-to-keep."
            )
        # Released already, by a writer that died before it could delete them.
        garbage = Leftovers(run, state).garbage
        self.remains = [self._released[key] for key in garbage if key in self._released]
        # From here on the state is a supposition, which is never stored.
        tighter = limits.tighten(state.opened.retention)
        state.apply(structs.replace(state.opened, retention=tighter))
        self.unneeded = [
            state.checkpoints[key]
            for trial in state.trials.values()
            for key in retention.unneeded(state, trial)
        ]
        for each in self.unneeded + self.remains:
            *folders, name = each.key.split("/")
            if not folders or {"", ".", ".."} & set(folders) or not CHECKPOINT_NAME.fullmatch(name):
                raise DamagedError(f"The journal names {each.key!r}, which is no trial's own.")

    def observe(self, record: r.Record, state: RunState) -> None:
        if type(record) is r.Staged:
            self._made[record.checkpoint] = state.checkpoints[record.checkpoint]
        elif type(record) is r.Released:
            self._released[record.checkpoint] = self._made.pop(record.checkpoint)


def clean(run: Run, limits: Limits, *, yes: bool, dry_run: bool, force: bool) -> bool:
    """Returns False if the user declined."""
    if force and isinstance(run.store, Disk):
        raise ValueError("--force is for buckets. In a folder, the lock tells if a driver lives.")
    if not dry_run and not force:
        _refuse_if_live(run)
    survey = _Survey(run, limits)
    going = _without_fallbacks(run, survey) + survey.remains
    if not going:
        say("Nothing to delete.")
        return True
    say(*_preview(survey.state, going))
    if limits.num_to_keep and not survey.state.opened.retention.score:
        say("The run has no checkpoint_score_attribute: trials keep their newest, not their best.")
    if dry_run:
        return True
    if not yes and not _agrees():
        say("Nothing was deleted.")
        return False
    say(f"Deleted {_amount(_delete(run, limits, {each.key for each in going}, force))}.")
    return True


def _without_fallbacks(run: Run, survey: _Survey) -> list[CheckpointState]:
    """A trial whose kept checkpoint is damaged goes back to an earlier one, so it keeps all."""
    state = survey.state
    going = {each.key for each in survey.unneeded}
    usable = {trial.id: {*trial.checkpoints, *trial.points} for trial in state.trials.values()}
    losers = {trial: keys for trial, keys in usable.items() if keys & going}
    staying = [state.checkpoints[key] for key in set().union(*losers.values()) - going]
    damaged = damage_in(run.store, staying)
    for trial, keys in losers.items():
        if key := min(keys & damaged.keys(), default=None):
            name = clip(state.trials[trial].created.name, 100)
            say(f"{name} keeps all its checkpoints, since {key} is damaged: {damaged[key]}")
            going -= keys
    return [each for each in survey.unneeded if each.key in going]


def _refuse_if_live(run: Run) -> None:
    if isinstance(run.store, Disk):
        sight = LiveRun(run)
        # A driver on another host may hold a lock that this one cannot see.
        if sight.phase in (Phase.RUNNING, Phase.MAY_BE_RUNNING):
            raise StorageError(
                f"Run {run.number} is {explain_phase(sight)}. Wait for it, or end it."
            )
        return
    # Not the state: a driver's first segment has no entry, and comes before its `Opened`.
    if not run.reader().ends_closed():
        _refuse(run)


def _refuse(run: Run) -> NoReturn:
    raise StorageError(
        f"The last driver of run {run.number} has not closed it, and may be live. Wait for it, or "
        "pass --force, which stops it if it is."
    )


def _amount(checkpoints: list[CheckpointState]) -> str:
    total = sum(each.manifest.size for each in checkpoints)
    return f"{counted(len(checkpoints), 'checkpoint')} ({size(total)})"


def _preview(state: RunState, going: list[CheckpointState]) -> list[str]:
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


def _agrees() -> bool:
    write("Delete them? [y/N] ")
    answer = sys.stdin.readline()
    write("" if answer and sys.stdin.isatty() else "\n")
    return answer.strip().lower() in ("y", "yes")


def _delete(run: Run, limits: Limits, agreed: set[str], force: bool) -> list[CheckpointState]:
    """The run may have gone on since the preview, so only what both readings let go is deleted."""
    store = run.store
    journal: Journal
    with contextlib.ExitStack() as stack:
        if isinstance(store, Disk):
            stack.enter_context(store.lock(LOCK, f"host {socket.gethostname()}, pid {os.getpid()}"))
            survey = _Survey(run, limits)
            on_disk = FolderJournal(
                store, survey.reader, functools.partial(_expect_no_more, survey)
            )
            journal = stack.enter_context(contextlib.closing(on_disk))
        else:
            store = RetryingBucket(store, _PATIENCE_S)  # type: ignore[arg-type]
            survey, journal = _take_over(Run(store, run.number), limits, force)
        releasing = [each for each in survey.unneeded if each.key in agreed]
        again: list[r.AnyRecord] = [survey.closed] if survey.closed else []

        def record(records: list[r.AnyRecord]) -> None:
            if records:
                journal.append(r.Entry(survey.state.time, survey.state.elapsed, records))
                journal.sync()

        store.delete([each.key for each in survey.remains])  # before `Closed` says they are gone
        record([*again, *(r.Released(each.trial, each.key) for each in releasing)])
        store.delete([each.key for each in releasing])
        record(again)
    return releasing + survey.remains


def _expect_no_more(survey: _Survey) -> None:
    if next(survey.reader.entries(), None):
        raise StorageError(
            "A driver was writing to the run, and has now stopped. Nothing was deleted. "
            "Resume the run, and clean it when it has ended."
        )


def _take_over(run: Run, limits: Limits, force: bool) -> tuple[_Survey, Journal]:
    survey = _Survey(run, limits)
    if not force:
        _refuse_if_live(run)  # after the reading: what is written later makes the takeover fail
    late: list[r.Entry] = []

    def read_on() -> None:
        if not force:
            _refuse(run)
        late.extend(survey.reader.entries())

    journal = BucketJournal(run.store, survey.reader, read_on)
    return _Survey(run, limits) if late else survey, journal
