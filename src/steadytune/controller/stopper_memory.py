"""Keeping what stoppers remember in step with the trials' histories.

A trial that goes back to a checkpoint repeats its later results. A stopper that still remembered
them would count them twice.
"""

import copy
import math
from collections.abc import Callable
from typing import Any, TypeAlias

from steadytune import stopper as stoppers
from steadytune.config import ResumeConfig, ResumeType
from steadytune.controller.recovery import resume_choice
from steadytune.experiment import records as r
from steadytune.experiment.fold import Replay
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.stopper import Stopper

# Shows a stopper a result, and returns whether it stops the trial.
Fires: TypeAlias = Callable[[Stopper, Step], bool]

REWINDABLE = (
    stoppers.MaximumIterationStopper,
    stoppers.TrialPlateauStopper,
    stoppers.ExperimentPlateauStopper,
)
# An attribute set on a user's stopper: the run's id, how many entries it has seen, and the ids of
# the trials that limits have stopped.
_SHOWN = "_steadytune_shown"


class BuiltInStoppers:
    """Our own stoppers, whose memory of a trial is saved with each checkpoint and put back."""

    def __init__(self, fires: Fires) -> None:
        self._fires = fires
        self._stoppers: list[stoppers._Remembering] = []
        # By trial and checkpoint: what each stopper remembered of the trial at that checkpoint.
        self._saved: dict[str, dict[str | None, list[Any]]] = {}
        self.fired: set[str] = set()  # trials that they would stop at the last stored result

    def adopt(self, stopper: Stopper) -> Stopper:
        """A blank copy if it is one of ours, so that the script's object can be used again."""
        if type(stopper) in REWINDABLE and isinstance(stopper, REWINDABLE):
            stopper = copy.copy(stopper)
            stopper._forget()
            self._stoppers.append(stopper)
        return stopper

    def observe(self, record: r.Record, trial: TrialState, is_replaying: bool) -> None:
        """Replay a stored result, or save or put back the stoppers' memories of the trial."""
        if not self._stoppers:
            return
        if type(record) is r.Reported and is_replaying and trial.last:
            # Every stopper must see the result, even after one has fired.
            verdicts = [self._fires(stopper, trial.last) for stopper in self._stoppers]
            if any(verdicts):
                self.fired.add(trial.id)
            else:
                self.fired.discard(trial.id)
        elif isinstance(record, (r.Staged, r.Cloned)):
            saved = self._saved.get(trial.id, {})
            if len(saved) > 2 * len(trial.points):  # now and then, drop those of gone checkpoints
                saved = {key: saved[key] for key in trial.points if key in saved}
            saved[record.checkpoint] = [each._trials.get(trial.id) for each in self._stoppers]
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
        # By trial, a pair for each rewind: the last attempt that it took results from, and how
        # many results it kept.
        self._cuts: dict[str, list[tuple[float, int]]] = {}
        self._entries_seen: list[int] = []  # how many entries each stopper knows already
        self._lengths: dict[str, int] = {}  # by trial, how many results it has at the resume
        self.fired: set[str] = set()  # trials that they would stop at the last stored result

    def note_rewind(self, trial: TrialState) -> None:
        self._cuts.setdefault(trial.id, []).append((trial.attempts, trial.length))

    def catch_up(self, state: RunState, resume: ResumeConfig, replay: Replay) -> None:
        """Show the stoppers the stored results that stay, except those that they have seen."""
        if not (self._stoppers and state.trials):
            return
        for stopper in self._stoppers:
            run_id, entries, fired = vars(stopper).get(_SHOWN) or (None, 0, ())
            if run_id == state.opened.run_id:
                self._entries_seen.append(entries)
                self.fired.update(fired)
            else:
                self._entries_seen.append(0)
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
        for stopper, seen in zip(self._stoppers, self._entries_seen, strict=True):
            fires = state.entries > seen and self._fires(stopper, trial.last)
            if fires and trial.length == self._lengths[trial.id]:
                self.fired.add(trial.id)

    def mark_shown(self, state: RunState) -> None:
        """Note on the stoppers what they have seen, in case the same objects resume the run."""
        for stopper in self._stoppers:
            stopped = {
                trial.id for trial in state.trials.values() if trial.next_cause is r.Cause.LIMIT
            }
            vars(stopper)[_SHOWN] = state.opened.run_id, state.entries, stopped
