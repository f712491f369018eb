"""Keeping what stoppers remember in step with the trials' histories."""

import copy
import math
from collections.abc import Callable
from typing import Any, TypeAlias

from steadytune import stopper as stoppers
from steadytune.config import ResumeConfig, ResumeType
from steadytune.controller.recovery import resume_choice
from steadytune.experiment import records as r
from steadytune.experiment.state import Replay, RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.stopper import Stopper

Fires: TypeAlias = Callable[[Stopper, Step], bool]

REWINDABLE = (
    stoppers.MaximumIterationStopper,
    stoppers.TrialPlateauStopper,
    stoppers.ExperimentPlateauStopper,
)
_SHOWN = "_steadytune_shown"  # on a user's stopper: the run, the entries seen, the trials stopped


class BuiltInStoppers:
    """Our own stoppers, whose memory of a trial is saved with each checkpoint and put back."""

    def __init__(self, fires: Fires) -> None:
        self._fires = fires
        self._stoppers: list[stoppers._Remembering] = []
        self._saved: dict[str, dict[str | None, list[Any]]] = {}  # by trial and checkpoint
        self.fired: set[str] = set()  # trials that they would stop at the last stored result

    def adopt(self, stopper: Stopper) -> Stopper:
        """A blank copy if it is one of ours, so that the script's object can be used again."""
        if type(stopper) in REWINDABLE and isinstance(stopper, REWINDABLE):
            stopper = copy.copy(stopper)
            stopper._forget()
            self._stoppers.append(stopper)
        return stopper

    def observe(self, record: r.Record, trial: TrialState, is_replaying: bool) -> None:
        if not self._stoppers:
            return
        if type(record) is r.Reported and is_replaying and trial.last:
            verdicts = [self._fires(stopper, trial.last) for stopper in self._stoppers]
            (self.fired.add if any(verdicts) else self.fired.discard)(trial.id)
        elif isinstance(record, (r.Staged, r.Cloned)):
            saved = self._saved.get(trial.id, {})
            if len(saved) > 2 * len(trial.points):
                saved = {key: saved[key] for key in trial.points if key in saved}
            saved[record.checkpoint] = [s._trials.get(trial.id) for s in self._stoppers]
            self._saved[trial.id] = saved
        elif isinstance(record, (r.Rewound, r.Started)):
            memories = self._saved.get(trial.id, {}).get(trial.restore_point.checkpoint)
            for place, stopper in enumerate(self._stoppers):
                stopper._put_back(trial.id, memories[place] if memories else None)


class UserStoppers:
    """Users' stoppers cannot take a result back, so a resume shows them only those that stay."""

    def __init__(self, given: list[Stopper], fires: Fires) -> None:
        self._stoppers = given
        self._fires = fires
        self._cuts: dict[str, list[tuple[float, int]]] = {}  # by trial: last attempt hit, length
        self._seen: list[int] = []  # how many entries each stopper knows already
        self._lengths: dict[str, int] = {}
        self.fired: set[str] = set()  # trials that they would stop at the last stored result

    def note_rewind(self, trial: TrialState) -> None:
        self._cuts.setdefault(trial.id, []).append((trial.attempts, trial.length))

    def catch_up(self, state: RunState, resume: ResumeConfig, replay: Replay) -> None:
        if not (self._stoppers and state.trials):
            return
        for stopper in self._stoppers:
            mark = vars(stopper).get(_SHOWN)
            _, entries, fired = mark if mark and mark[0] == state.opened.run_id else ("", 0, ())
            self._seen.append(entries)
            self.fired.update(fired)
        for trial in state.trials.values():
            self._lengths[trial.id] = trial.length
            if (
                resume_choice(trial, resume) is ResumeType.RESUME
            ):  # it will go back to its checkpoint
                self._cuts.setdefault(trial.id, []).append((math.inf, trial.restore_point.length))
        replay([self])

    def observe(self, record: r.Record, state: RunState) -> None:
        if type(record) is not r.Reported:
            return
        trial = state.trials[record.trial]
        cuts = self._cuts.get(trial.id, ())
        if any(trial.attempts <= attempt and trial.length > kept for attempt, kept in cuts):
            return
        assert trial.last is not None
        for stopper, seen in zip(self._stoppers, self._seen, strict=True):
            fires = state.entries > seen and self._fires(stopper, trial.last)
            if fires and trial.length == self._lengths[trial.id]:
                self.fired.add(trial.id)

    def mark_shown(self, state: RunState) -> None:
        """Note on the stoppers what they have seen, in case the same objects resume the run."""
        for stopper in self._stoppers:
            stopped = {t.id for t in state.trials.values() if t.next_cause is r.Cause.LIMIT}
            vars(stopper)[_SHOWN] = state.opened.run_id, state.entries, stopped
