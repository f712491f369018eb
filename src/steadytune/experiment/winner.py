"""Which trial is a run's best, and what there is to know before relying on that.

`get_best_result`, the summary, the command and the report all choose here, so they agree.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from steadytune.experiment.metric_stats import mean
from steadytune.experiment.records import Cause, Mode, Status
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import is_finite, is_nan, rank
from steadytune.experiment.transitions import FINISHED


@dataclass(frozen=True)
class Winner:
    """The best trial. Under a `Repeater`, the best repeat of the config with the best mean."""

    trial: TrialState
    score: float  # what it won by: its own value, or the mean of `counted`
    counted: tuple[TrialState, ...]  # the trials that `score` comes from
    repeats: int  # how many trials its config was to have

    @property
    def basis(self) -> str:
        """As in `the mean of 3 repeats`, or nothing if the score is one trial's own."""
        if self.repeats == 1:
            return ""
        share = "" if len(self.counted) == self.repeats else f"{len(self.counted)} of "
        return f"the mean of {share}{self.repeats} repeats"


def choose(
    state: RunState, scores: Mapping[str, float], mode: Mode, finite_only: bool
) -> Winner | None:
    """The winner by `scores`, which are by trial id. Ties go to the earlier trial.

    With `finite_only`, a score that is NaN or infinite cannot win.
    """
    groups = _repeats(state)
    # A journal of format 1 does not say how many repeats there were to be.
    repeats = max([state.opened.repeats, *map(len, groups)])
    entrants = []
    for group in groups:
        scored = [trial for trial in group if trial.id in scores]
        if not scored:
            continue
        counted = _counted(scored, scores)
        values = [scores[trial.id] for trial in counted]
        score = values[0] if len(values) == 1 else mean(values)
        if is_finite(score) or not finite_only:
            best = max(counted, key=lambda trial: rank(scores[trial.id], mode))
            entrants.append(Winner(best, score, tuple(counted), repeats))
    return max(entrants, key=lambda entrant: rank(entrant.score, mode), default=None)


def _repeats(state: RunState) -> list[list[TrialState]]:
    """The listed trials, with those together that a `Repeater` made of one config."""
    groups: dict[str, list[TrialState]] = {}  # by the first trial's id
    firsts: dict[str, str] = {}  # for each trial, the id of the first trial of its group
    newest = ""  # the first trial of the latest group, which a repeat joins
    for trial in state.trials.values():
        created = trial.created
        if created.replaces:
            firsts[trial.id] = firsts[created.replaces]
        elif newest and created.origin.get("repeat"):
            firsts[trial.id] = newest
        else:
            newest = trial.id
            firsts[trial.id] = trial.id
        if trial.cause is not Cause.REPLACED:
            groups.setdefault(firsts[trial.id], []).append(trial)
    return list(groups.values())


def _counted(scored: list[TrialState], scores: Mapping[str, float]) -> list[TrialState]:
    """The repeats that a mean is taken of: those that ended well, if there are any."""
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
