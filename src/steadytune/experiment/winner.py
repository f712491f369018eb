"""Which trial is a run's best, and what there is to know before relying on that.

`get_best_result`, the summary, the command and the report all choose here, so they agree.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from steadytune.experiment.goal import Constraints
from steadytune.experiment.metric_stats import mean
from steadytune.experiment.records import Cause, Mode, Status
from steadytune.experiment.repeats import groups_of, is_beyond_noise, repeat_of, spread
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import is_finite, is_nan, rank
from steadytune.experiment.transitions import FINISHED

# Gives a trial's last value of a metric, or None.
LastValue: TypeAlias = Callable[[TrialState, str], float | None]


@dataclass(frozen=True)
class Entrant:
    """One config: a trial, or all the repeats of one."""

    trials: list[TrialState]
    constraints: Constraints
    last_value: LastValue

    def values(self, metric: str) -> dict[str, float]:
        """The last values of the trials that count, by trial id."""
        found = ((trial.id, self.last_value(trial, metric)) for trial in self.trials)
        scores = {trial_id: value for trial_id, value in found if value is not None}
        return {trial.id: scores[trial.id] for trial in _counted(self.trials, scores)}

    def value(self, metric: str) -> float | None:
        """Its trial's last value, or the mean of its repeats' last values."""
        values = list(self.values(metric).values())
        return _mean(values) if values else None

    @functools.cached_property
    def violation(self) -> float:
        return self.constraints.violation_by(self.value)

    def best_by(self, values: Mapping[str, float], mode: Mode) -> TrialState:
        """Its best trial by these values. One that meets the constraints goes first."""
        if len(self.trials) == 1:
            return self.trials[0]

        def merit(trial: TrialState) -> tuple[bool, tuple[bool, float]]:
            missed = self.constraints.missed(functools.partial(self.last_value, trial))
            return not missed, rank(values[trial.id], mode)

        return max(_counted(self.trials, values), key=merit)


def entrants_of(state: RunState, last_value: LastValue) -> list[Entrant]:
    constraints = state.constraints
    return [Entrant(group, constraints, last_value) for group in groups_of(state)]


@dataclass(frozen=True)
class Winner:
    """The best trial. With repeats, the best repeat of the config with the best mean."""

    trial: TrialState
    score: float  # what it won by: its own value, or the mean of `counted`
    counted: tuple[TrialState, ...]  # the trials that `score` comes from
    repeats: int  # how many trials its config was to have
    spread: float | None = None  # the standard deviation of their scores
    rivals: tuple["Winner", ...] = ()  # the configs that it is not told apart from, best first

    @property
    def basis(self) -> str:
        """As in `the mean of 3 repeats`, or nothing if the score is one trial's own."""
        if self.repeats == 1:
            return ""
        share = "" if len(self.counted) == self.repeats else f"{len(self.counted)} of "
        return f"the mean of {share}{self.repeats} repeats"

    @property
    def basis_with_spread(self) -> str:
        """As in `the mean of 3 repeats, standard deviation 0.012`."""
        if self.spread is None:
            return self.basis
        return f"{self.basis}, standard deviation {self.spread:.3g}"


def choose(
    state: RunState,
    scores: Mapping[str, float],
    mode: Mode,
    finite_only: bool,
    last_value: LastValue = TrialState.number,
) -> Winner | None:
    """The winner by `scores`, which are by trial id, of those that meet the run's constraints.

    Ties go to the earlier trial. With `finite_only`, a score that is NaN or infinite cannot win.
    """
    entrants = entrants_of(state, last_value)
    # A journal of format 1 does not say how many repeats there were to be.
    repeats = max([state.opened.repeats, *(len(entrant.trials) for entrant in entrants)])
    candidates = []
    for entrant in entrants:
        counted = _counted(entrant.trials, scores)
        if not counted or entrant.violation:
            continue
        values = [scores[trial.id] for trial in counted]
        score = _mean(values)
        if is_finite(score) or not finite_only:
            best = entrant.best_by(scores, mode)
            candidates.append(Winner(best, score, tuple(counted), repeats, spread(values)))
    if not candidates:
        return None
    winner, *others = sorted(candidates, key=lambda each: rank(each.score, mode), reverse=True)
    if winner.spread is None:
        return winner
    rivals = tuple(other for other in others if _may_be_equal(winner, other, scores))
    return dataclasses.replace(winner, rivals=rivals)


def _mean(values: list[float]) -> float:
    return values[0] if len(values) == 1 else mean(values)


def _may_be_equal(winner: Winner, other: Winner, scores: Mapping[str, float]) -> bool:
    """Whether the repeats that have the same seeds differ by no more than their noise explains."""
    own = {repeat_of(trial.created): scores[trial.id] for trial in winner.counted}
    theirs = {repeat_of(trial.created): scores[trial.id] for trial in other.counted}
    if len(own) < len(winner.counted) or len(theirs) < len(other.counted):
        # An earlier release did not number a `Repeater`'s repeats, so they pair up in order.
        own = dict(enumerate(scores[trial.id] for trial in winner.counted))
        theirs = dict(enumerate(scores[trial.id] for trial in other.counted))
    differences = [own[repeat] - theirs[repeat] for repeat in own.keys() & theirs.keys()]
    is_testable = len(differences) > 1 and all(map(is_finite, differences))
    return is_testable and not is_beyond_noise(differences)


def _counted(trials: list[TrialState], scores: Mapping[str, float]) -> list[TrialState]:
    """The repeats that a mean is taken of: those with a score that ended well, if there are any."""
    scored = [trial for trial in trials if trial.id in scores]
    numbers = [trial for trial in scored if not is_nan(scores[trial.id])] or scored
    return [trial for trial in numbers if trial.status is Status.TERMINATED] or numbers


def caveats(state: RunState, winner: Winner) -> Iterator[str]:
    """Sentences on why the winner may not be what it seems. Most often there are none."""
    trial = winner.trial
    name = trial.created.name
    if trial.status is Status.ERROR:
        when = f"after iteration {trial.last.iteration}" if trial.last else "before any result"
        cause = trial.failure.summary if trial.failure else trial.reason
        yield f"The best trial, {name}, failed {when} with the status ERROR: {_sentence(cause)}"
    elif trial.last and (furthest := _further_than(state, trial)):
        yield (
            f"The best trial, {name}, is unfinished: it has reached iteration "
            f"{trial.last.iteration}, and finished trials ran for up to {furthest}."
        )
    if len(winner.counted) < winner.repeats:
        yield (
            f"The best config's score is {winner.basis}, so it may be luck. The other repeats "
            "failed, gave NaN or have not finished."
        )
    pruned = sum(each.cause is Cause.PRUNED for each in winner.counted)
    if winner.repeats > 1 and pruned:
        yield f"The scheduler stopped {pruned} of these repeats early. Their last values count."
    if winner.rivals:
        rival = winner.rivals[0]
        more = f" and {len(winner.rivals) - 1:,} more" if len(winner.rivals) > 1 else ""
        yield (
            f"The best config is not told apart from that of {rival.trial.created.name} (mean "
            f"{rival.score:.6g}){more}: the difference is within the noise of the repeats, by a "
            "paired t-test at 5%. More repeats may settle it."
        )
    is_thinned = state.opened.retention.keep_best_trials is not None
    if winner.repeats > 1 and is_thinned and trial.checkpoints_made and not trial.checkpoints:
        yield (
            f"{name}, of the config with the best mean, gave up its checkpoints: "
            "keep_best_trials ranks single trials."
        )


def is_lone_silent_trial(state: RunState) -> bool:
    """Whether the run is one trial with no goal and no result, which may be all that was wanted."""
    has_goal = state.opened.metric or state.opened.objectives
    trials = state.listed()
    return not has_goal and len(trials) == 1 and not trials[0].length


def _further_than(state: RunState, trial: TrialState) -> int | None:
    """The most iterations that a finished trial ran, if `trial` was cut short of that."""
    if trial.next_status in FINISHED and trial.cause is not Cause.ABANDONED:
        return None
    ended = (other for other in state.listed() if other.status is Status.TERMINATED)
    furthest = max((other.last.iteration for other in ended if other.last), default=0)
    return furthest if trial.last and furthest > trial.last.iteration else None


def _sentence(text: str) -> str:
    """An exception's text as one short line that ends with a full stop."""
    line = text
    if not text.isprintable():
        # A warning goes to a terminal, which must not act on control characters. `repr` escapes
        # them, and the slice drops its quotes.
        line = repr(" ".join(text.split()))[1:-1]
    if len(line) > 200:
        return f"{line[:197]}..."
    return f"{line.rstrip('.')}."
