"""What is said once: how the run begins, and how it ended."""

import contextlib
import enum
import re
from collections.abc import Iterator
from typing import NamedTuple

from steadytune.display.answers import front_lines
from steadytune.display.board import name_of, tally
from steadytune.display.spelling import searched_first, whole
from steadytune.display.text import brief, clip, counted, duration, safe, shorten
from steadytune.errors import StorageError
from steadytune.experiment.records import Failure, Fault, Mode, Status
from steadytune.experiment.state import CheckpointState, RunState, TrialState
from steadytune.experiment.winner import Winner, caveats, is_lone_silent_trial
from steadytune.results.answers import Answers
from steadytune.results.ranking import best_trial
from steadytune.results.result import RunView
from steadytune.storage.run import Run

_MAX_CAUSES = 5
_MAX_FRONT = 10
_MAX_CONFIG = 24  # rows, unless more values than that were searched
_MAX_VALUE = 10_000  # characters
_NUMBER = re.compile(r"0x[0-9a-f]+|-?\d+(\.\d+)?(e[-+]?\d+)?")


class Tone(enum.Enum):
    """How a line should stand out. Each form of display picks its own style for that."""

    PLAIN = enum.auto()
    HEADING = enum.auto()
    GOOD = enum.auto()
    WARNING = enum.auto()
    BAD = enum.auto()


class Line(NamedTuple):
    """One line of text, in which control characters are already spelt out."""

    text: str
    tone: Tone = Tone.PLAIN


def cause_of(trial: TrialState, failure: Failure) -> tuple[str, ...]:
    """A key that failures share when they differ only in numbers, such as sizes or steps."""
    message = failure.summary[:500].replace(trial.id, "")
    return (*failure.classes[:1], _NUMBER.sub("#", message))


def error_file(run: Run, trial: TrialState) -> str:
    return _path(run, f"{trial.created.folder}/error.txt")


def _path(run: Run, key: str = "") -> str:
    return safe(run.store.locate(key))


def _quoted_name(run: Run) -> str:
    return repr(run.name or run.store.locate().rstrip("/").rpartition("/")[2])


def opening(run: Run, state: RunState) -> list[Line]:
    """The lines that say what is tuned, where it is stored, and whether the run is resumed."""
    opened = state.opened
    facts = [] if opened.planned is None else [counted(opened.planned, "trial")]
    facts += [f"{mode}imising {clip(name, 60)}" for name, mode in RunView(run, state).goals.items()]
    if state.constraints:
        facts.append(f"subject to {clip(str(state.constraints), 200)}")
    if opened.repeats > 1:
        facts.append(f"{opened.repeats:,} repeats of each config")
    if opened.skip_duplicates:
        facts.append("no duplicates")
    facts += [clip(name, 60) for name in (opened.searcher, opened.scheduler) if name]
    title = f"Tuning {clip(opened.trainable, 100)}" + (f": {', '.join(facts)}" if facts else "")
    lines = [Line(title, Tone.HEADING), Line(f"Experiment: {_path(run)}")]
    if state.drivers > 1:
        lines.append(Line(_describe_resume(state)))
    return lines


def _describe_resume(state: RunState) -> str:
    done = state.counts[Status.TERMINATED] + state.counts[Status.ERROR]
    planned = state.opened.planned
    finished = counted(done, "trial")
    left = max(state.unfinished, (planned or 0) - done)  # This counts trials not yet made.
    if left:
        return f"The run continues: {finished} finished, {left:,} to go on."
    if planned is None:
        return f"The run continues: {finished} finished so far."
    return f"The run has already finished its {finished}."


def closing(run: Run, state: RunState, earlier_s: float) -> list[Line]:
    """The summary. It is the one place where the display looks at every trial.

    `earlier_s` is how long the run had run when this driver took it.
    """
    goals = RunView(run, state).goals
    sections = [_outcome_lines(run, state, earlier_s), _answer_lines(run, state)]
    for metric, mode in goals.items():
        sections.append(_best_lines(run, state, metric, mode, is_one_of_several=len(goals) > 1))
    sections += [_failure_lines(run, state), _how_to_continue(run, state)]
    lines = []
    for section in sections:
        if section_lines := list(section):
            lines += [Line(""), *section_lines]
    return lines


def _is_complete(state: RunState) -> bool:
    return state.closed is not None and state.closed.complete


def _outcome_lines(run: Run, state: RunState, earlier_s: float) -> Iterator[Line]:
    """Whether the run finished, how long it took, and where it is."""
    verb = "Finished in" if _is_complete(state) else "Stopped after"
    counts = ", ".join(tally(state).values())
    trials = counted(sum(state.counts.values()), "trial") + (f" ({counts})" if counts else "")
    took = duration(state.elapsed)
    if state.drivers > 1:
        took = f"{duration(state.elapsed - earlier_s)} ({took} with earlier calls)"
    yield Line(f"{verb} {took}: {trials}.", Tone.HEADING)
    yield Line(f"Experiment: {_path(run)}" + (f" (run {run.number})" if run.number > 1 else ""))
    # Any other run in which nothing was reported gets a warning instead of this line.
    if state.counts[Status.TERMINATED] and is_lone_silent_trial(state):
        yield Line("The trial reported no result.")


def _answer_lines(run: Run, state: RunState) -> Iterator[Line]:
    """How many trials meet the constraints, and the Pareto front."""
    if not (state.constraints or state.opened.objectives):
        return
    answers = Answers(RunView(run, state))
    # An error here would hide the store's failure, which the driver is raising.
    with contextlib.suppress(StorageError, OSError):
        if why := answers.why_none_is_feasible():
            yield Line(safe(why), Tone.WARNING)
        elif state.constraints:
            yield Line(safe(f"Constraints: {answers.describe_constraints()}."))
        where = "`steadytune best`" if state.opened.is_sweep else "get_pareto_front()"
        yield from map(Line, front_lines(answers, _MAX_FRONT, where))


def _best_lines(
    run: Run, state: RunState, metric: str, mode: Mode, *, is_one_of_several: bool
) -> Iterator[Line]:
    """The best trial by one metric, its config and checkpoint, and the run's best checkpoint."""
    metric_name = clip(metric, 60)
    try:
        best = best_trial(RunView(run, state), metric, mode)
    except (StorageError, OSError):
        return  # An error here would hide the store's failure, which the driver is raising.

    def describe(checkpoint: CheckpointState) -> str:
        score = checkpoint.step.number(metric)
        scored = "" if score is None else f"{metric_name}={brief(score, 6)} at "
        return f"{scored}iteration {checkpoint.step.iteration}"

    latest = None
    if best:
        trial = best.trial
        title = f"Best trial for {metric_name} ({mode})" if is_one_of_several else "Best trial"
        yield from _winner_lines(state, best, title, metric_name)
        yield from _config_lines(trial)
        if latest := trial.latest_checkpoint:
            yield Line(f"Its latest checkpoint ({describe(latest)}):")
            yield Line(f"  {_path(run, latest.key)}")
    elif any(trial.last for trial in state.listed()):
        lack = f"a finite {metric_name}" + (" within the constraints" if state.constraints else "")
        yield Line(f"There is no best trial: none ended with {lack}.", Tone.WARNING)
    if state.best and state.best is not latest and metric == state.opened.metric:
        owner = name_of(state.trials[state.best.trial])
        yield Line(f"The run's best checkpoint ({describe(state.best)} of {owner}):")
        yield Line(f"  {_path(run, state.best.key)}")


def _winner_lines(state: RunState, best: Winner, title: str, metric_name: str) -> Iterator[Line]:
    """The best trial's name and score, and any reason to doubt that it is the best."""
    score = brief(best.score, 6)
    # Rounding must not turn 0.9999999 into a perfect score.
    if isinstance(best.score, float) and float(score).is_integer() and float(score) != best.score:
        score = whole(best.score)
    basis = f", {best.basis_with_spread}" if best.basis else ""
    notes = list(caveats(state, best))
    if not notes and best.trial.status is not Status.TERMINATED:
        basis += " (unfinished)"
    text = f"{title}: {name_of(best.trial)}, with {metric_name}={score}{basis}"
    yield Line(text, Tone.WARNING if notes else Tone.GOOD)
    for note in notes:
        yield Line(safe(note), Tone.WARNING)


def _config_lines(trial: TrialState) -> Iterator[Line]:
    rows, left_out = searched_first(trial, _MAX_CONFIG)
    width = min(max((len(name) for name, _ in rows), default=0), 60)
    for name, value in rows:
        note = " (cut: `steadytune best` prints it whole)" if len(value) > _MAX_VALUE else ""
        yield Line(f"  {name:<{width}} = {shorten(value, _MAX_VALUE)}{note}")
    if left_out:
        yield Line(f"  and {left_out:,} more, in get_best_result().config")


def _failure_lines(run: Run, state: RunState) -> Iterator[Line]:
    """The failed trials grouped by cause, commonest first, and how to retry them."""
    groups: dict[tuple[str, ...], list[tuple[TrialState, Failure]]] = {}
    recovered = 0
    for trial in state.listed():
        if trial.status is Status.ERROR:
            failure = trial.failure or Failure(Fault.CRASH, trial.reason)
            groups.setdefault(cause_of(trial, failure), []).append((trial, failure))
        elif trial.failures and trial.status is Status.TERMINATED:
            recovered += 1
    if recovered:
        yield Line(f"{counted(recovered, 'trial')} finished after a retry.")
    if not groups:
        return
    yield Line(f"{counted(state.counts[Status.ERROR], 'trial')} failed:", Tone.BAD)
    commonest = sorted(groups.values(), key=len, reverse=True)
    for group in commonest[:_MAX_CAUSES]:
        trial, failure = group[0]
        yield Line(f"  {len(group):,} x {clip(failure.summary, 400)}")
        if trial.failure:
            yield Line(f"      {error_file(run, trial)}")
    if rest := commonest[_MAX_CAUSES:]:
        causes = counted(len(rest), "other cause")
        where = "steadytune status" if state.opened.is_sweep else "ResultGrid.errors"
        yield Line(f"  and {sum(map(len, rest)):,} more with {causes}, in {where}")
    if state.opened.is_sweep:
        yield Line("To retry what failed, run the command again with this in the sweep file:")
        yield Line("  steadytune:")
        yield Line("    errored: resume")
        return
    retry = "resume=ResumeConfig(errored=ResumeConfig.ResumeType.RESUME)"
    yield Line("To retry what failed, run again with")
    yield Line(f"  RunConfig(name={_quoted_name(run)}, {retry})")


def _how_to_continue(run: Run, state: RunState) -> Iterator[Line]:
    """For a run that is incomplete, why it is, and how to resume it."""
    if _is_complete(state):
        return
    reason = clip(state.closed.reason, 400).rstrip(".") if state.closed else "the driver failed"
    yield Line(f"The run is incomplete: {reason}.", Tone.WARNING)
    if any(trial.is_parked for trial in state.trials.values()):
        yield Line("A trial that was paused on request stays so until")
        yield Line(f"  steadytune resume {_path(run)} TRIAL")
    budget = state.opened.time_budget_s
    is_spent = budget is not None and state.elapsed >= budget
    if is_spent:
        used = f"The run has used {state.elapsed:,.1f} s, and its time budget covers all resumes."
        yield Line(used)
    if state.opened.is_sweep:
        first = "raise time_budget_s and " if is_spent else ""
        yield Line(f"To continue it, {first}run the same command again.")
        return
    if is_spent:
        yield Line("To continue it, raise time_budget_s (or the TimeoutStopper) and run again with")
    else:
        yield Line("To continue it, run again with")
    yield Line(f"  RunConfig(name={_quoted_name(run)}, resume=True)")
