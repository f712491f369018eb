"""The state of a run, which is a fold over its records.

Only records change it, through the module `fold`.

The state holds a summary of each trial and the checkpoints that are kept, not every result.
Users' pickles of results hold these objects, and some look for all of their classes in this module.
"""

from collections.abc import Iterator

from msgspec import Struct, field

from steadytune.experiment import records as r
from steadytune.experiment.goal import (
    Constraints,
    as_losses,
    dominates,
    parse_constraints,
    undominated,
)
from steadytune.experiment.ladder import Ladder, Rung
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.steps import Rank, Step, is_finite, rank
from steadytune.experiment.trial_state import CheckpointState as CheckpointState
from steadytune.experiment.trial_state import Clone as Clone
from steadytune.experiment.trial_state import Point as Point
from steadytune.experiment.trial_state import TrialState as TrialState


class RunState(Struct):
    """All that the records say of a run. It starts empty, before any driver has opened it."""

    # The latest driver's record, with the settings that hold now.
    opened: r.Opened = r.Opened(
        run_id="", driver=r.Process("", 0), version="", trainable="", seed=0
    )
    closed: r.Closed | None = None  # None unless the latest driver has left in order
    drivers: int = 0  # how many have opened the run, which is also the latest one's number
    tidy: int = 0  # the number of the last driver that closed
    entries: int = 0  # how many have been applied
    time: float = 0.0  # this and `elapsed` are those of the latest entry
    elapsed: float = 0.0
    trials: dict[str, TrialState] = {}
    # How many trials have each status, without those that a restart replaced.
    counts: dict[Status, int] = field(default_factory=lambda: dict.fromkeys(Status, 0))
    running: dict[str, TrialState] = {}  # those with an attempt
    checkpoints: dict[str, CheckpointState] = {}
    staged: dict[str, CheckpointState] = {}  # those that are not stored yet
    best: CheckpointState | None = None  # by the run's metric
    best_stored: CheckpointState | None = None
    # The `standing` of each TERMINATED trial, worst first. It is kept only for `keep_best_trials`.
    ranking: list[tuple[Rank, int, str]] = []
    snapshots: dict[str, r.Snapshot] = {}  # the latest of each plug-in
    unswept: set[str] = set()  # trials that gave up checkpoints after the last driver closed
    ladder: Ladder = field(default_factory=Ladder)  # the checkpoints with the run's metric
    ladders: dict[str, Ladder] = {}  # each trial's by `merit`, if there is a `num_to_keep`
    # The losses of the TERMINATED trials on the Pareto front. This too is for `keep_best_trials`.
    front: dict[str, tuple[float, ...]] = {}
    requests: dict[str, r.Steered] = {}  # the answers, by request, oldest first
    added: int = 0  # how many trials requests have added

    @property
    def constraints(self) -> Constraints:
        return parse_constraints(self.opened.constraints)

    @property
    def unfinished(self) -> int:
        counts = self.counts
        return counts[Status.PENDING] + counts[Status.RUNNING] + counts[Status.PAUSED]

    def listed(self) -> list[TrialState]:
        """The trials that results show: all but those that a restart replaced."""
        return [trial for trial in self.trials.values() if trial.cause is not Cause.REPLACED]

    def begin_entry(self, time: float, elapsed: float) -> None:
        self.entries += 1
        self.time = time
        self.elapsed = elapsed

    def score(self, step: Step | None) -> Rank:
        """How good a result is by the run's metric."""
        metric = self.opened.metric
        return rank(step.number(metric) if step and metric else None, self.opened.mode)

    def standing(self, trial: TrialState) -> tuple[Rank, int, str]:
        """A trial's place in `ranking`. Ties go to the earlier trial."""
        opened = self.opened
        score = self.score(trial.scored or trial.last)
        if opened.objectives and not opened.metric:
            metric, mode = next(iter(opened.objectives.items()))
            score = rank(trial.number(metric), mode)
        if self.constraints.missed(trial.number):
            score = rank(None, opened.mode)
        return score, -trial.index, trial.id

    def losses(self, trial: TrialState) -> tuple[float, ...] | None:
        """A trial's objectives, signed so that less is better, if it could be on the front."""
        losses = as_losses(self.opened.objectives, trial.number)
        is_usable = losses and all(map(is_finite, losses))
        return losses if is_usable and not self.constraints.missed(trial.number) else None

    def join_front(self, trial: TrialState) -> None:
        losses = self.losses(trial)
        if losses and not any(dominates(other, losses) for other in self.front.values()):
            self.front = {
                member: other
                for member, other in self.front.items()
                if not dominates(losses, other)
            }
            self.front[trial.id] = losses

    def find_front(self) -> None:
        entries = ((self.losses(self.trials[each]), each) for _, _, each in self.ranking)
        self.front = dict(undominated((loss, (each, loss)) for loss, each in entries if loss))

    def merit(self, checkpoint: CheckpointState) -> Rung:
        """A checkpoint's place among its trial's, for `num_to_keep`. Ties favour the newer."""
        retention = self.opened.retention
        score = checkpoint.step.number(retention.score) if retention.score else None
        return *rank(score, retention.order), checkpoint.number, checkpoint.key

    def _rungs(self, checkpoint: CheckpointState) -> Iterator[tuple[Ladder, Rung]]:
        """Each ladder that the checkpoint belongs on, with its place there."""
        is_scored, score = self.score(checkpoint.step)
        if is_scored and not (
            self.opened.constraints and self.constraints.missed(checkpoint.number_of)
        ):
            index = self.trials[checkpoint.trial].index
            yield self.ladder, (score, -index, checkpoint.number, checkpoint.key)
        if self.opened.retention.num_to_keep is not None:
            if checkpoint.trial not in self.ladders:
                self.ladders[checkpoint.trial] = Ladder()
            yield self.ladders[checkpoint.trial], self.merit(checkpoint)

    def add_to_ladders(self, checkpoint: CheckpointState) -> None:
        for ladder, rung in self._rungs(checkpoint):
            ladder.add(rung, checkpoint.stored)
        self._note_best()

    def take_off_ladders(self, checkpoint: CheckpointState) -> None:
        """Take a checkpoint off the ladders, as is due before its result or `stored` changes."""
        for ladder, rung in self._rungs(checkpoint):
            ladder.remove(rung, checkpoint.stored)
        self._note_best()

    def _note_best(self) -> None:
        every = self.ladder.every
        stored = self.ladder.stored
        # The best rung is the last, and a rung ends with its checkpoint's key.
        self.best = self.checkpoints[every[-1][-1]] if every else None
        self.best_stored = self.checkpoints[stored[-1][-1]] if stored else None
