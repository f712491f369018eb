"""Saying so when a run's settings have no effect, or end its trials at once.

Most of that is known for sure only at the run's end. A run may have no end, so each finding is also
told as soon as enough trials agree. A driver in which no trial ended says nothing again.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from steadytune.controller.metric_watch import describe_missing
from steadytune.experiment import records as r
from steadytune.experiment.records import Status
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step, is_nan
from steadytune.experiment.winner import is_lone_silent_trial

ENOUGH_TRIALS = 20
_ENOUGH_RESULTS = 200


class Finding(NamedTuple):
    """A warning for the user."""

    text: str
    topic: str  # only the first finding on a topic is shown


class Need(NamedTuple):
    """What a plateau stopper must see before it can stop anything."""

    stopper: str
    metric: str
    values: int  # how many values of the metric
    is_per_trial: bool  # whether they must all come from one trial


def review_run(state: RunState, is_over: bool) -> Iterator[Finding]:
    """What is amiss with the trials that have terminated. This looks at every trial."""
    trials = state.listed()
    ended = [trial for trial in trials if _ran_to_its_end(trial)]
    if not ended:
        return
    if is_lone_silent_trial(state):
        return
    if not any(trial.length for trial in trials):
        yield Finding(
            f"No trial has reported a result, though {len(ended):,} ran to the end. Call "
            'report({"loss": ...}) in the trainable, or return a dict of metrics from it.',
            topic="no results",
        )
        return
    retention = state.opened.retention
    settings = {
        "num_to_keep": retention.num_to_keep,
        "checkpoint_score_attribute": retention.score,
        "keep_best_trials": retention.keep_best_trials,
    }
    given = [name for name, value in settings.items() if value is not None]
    # A scheduler may stop the first trials before they save, so this waits for the end.
    if is_over and given and not any(trial.checkpoints_made for trial in state.trials.values()):
        yield Finding(
            f"No trial has saved a checkpoint, so {' and '.join(given)} had no effect. Pass "
            "checkpoint= to report; in a class, implement save_checkpoint and set "
            "checkpoint_frequency or checkpoint_at_end.",
            topic="nothing to keep",
        )


def _ran_to_its_end(trial: TrialState) -> bool:
    return trial.status is Status.TERMINATED and trial.cause is not r.Cause.ABANDONED


class StopReview:
    """Follows how the stop rules fare. `StopRules` tells it of the trials that they stop."""

    def __init__(self, thresholds: Mapping[str, float], needs: Iterable[Need]) -> None:
        self._thresholds = thresholds
        self._needs = list(needs)  # those that are not met yet
        # By a limit's key: the trials that have reported a number under that key.
        self._judged: dict[str, set[str]] = {key: set() for key in thresholds}
        # By a limit's key: how many trials it stopped at their first value.
        self._at_once_by_limit: Counter[str] = Counter()
        # By a stopper's name: how many trials it stopped at their first result.
        self._at_once_by_stopper: Counter[str] = Counter()
        # For each need, how many values each trial has given. The key "" stands for the whole run.
        self._values: dict[Need, Counter[str]] = {need: Counter() for need in self._needs}
        self._results = 0  # how many came while some need was not met
        self._example: Step | None = None  # the latest of those
        self.is_due = False  # whether `findings` may have something before the run's end

    def observe(self, record: r.Record, state: RunState) -> None:
        if type(record) is not r.Reported:
            return
        step = state.trials[record.trial].last
        assert step is not None
        for key, judged in self._judged.items():
            if record.trial not in judged and step.number(key) is not None:
                judged.add(record.trial)
        if self._needs:
            self._example = step
            self._results += 1
            if self._results == _ENOUGH_RESULTS:
                self.is_due = True
            self._needs = [need for need in self._needs if not self._meets(need, step)]

    def _meets(self, need: Need, step: Step) -> bool:
        """Count the result towards a need. Returns whether the need is now met."""
        value = step.number(need.metric)
        if value is None or is_nan(value):
            return False
        counts = self._values[need]
        owner = step.attempt.trial if need.is_per_trial else ""
        counts[owner] += 1
        return counts[owner] >= need.values

    def note_limit(self, key: str, trial: TrialState, value: float) -> None:
        """A limit stops a trial at a result that is yet to be recorded."""
        # A counter that meets its limit exactly, as in a trial of one step, does as it was meant.
        if trial.id not in self._judged[key] and value != self._thresholds[key]:
            self._at_once_by_limit[key] += 1
            if self._at_once_by_limit[key] == ENOUGH_TRIALS:
                self.is_due = True

    def note_stopper(self, name: str, trial: TrialState) -> None:
        """A stopper stops a trial at a result that is yet to be recorded."""
        if not trial.length:
            self._at_once_by_stopper[name] += 1
            if self._at_once_by_stopper[name] == ENOUGH_TRIALS:
                self.is_due = True

    def findings(self, state: RunState, is_over: bool) -> Iterator[Finding]:
        """What is amiss with the stop rules. Before the run is over, that takes more evidence."""
        self.is_due = False
        for key, count in self._at_once_by_limit.items():
            if is_over or count >= ENOUGH_TRIALS:
                yield from self._hasty_limit(state, key, count)
        for name, count in self._at_once_by_stopper.items():
            is_enough = count >= (2 if is_over else ENOUGH_TRIALS)
            if is_enough and count == sum(bool(trial.length) for trial in state.trials.values()):
                text = f"All {count:,} trials were stopped at their first result, by {name}."
                yield Finding(f"{text} Check its condition.", topic=f"at once {name}")
        if is_over or self._results >= _ENOUGH_RESULTS:
            for need in self._needs:
                yield from self._unmet(need, is_complete=is_over and not state.unfinished)

    def _hasty_limit(self, state: RunState, key: str, count: int) -> Iterator[Finding]:
        """A finding if the limit on `key` ended too many trials at their first value."""
        opened = state.opened
        judged = len(self._judged[key])
        mode = opened.mode if key == opened.metric else opened.objectives.get(key)
        # An upper limit on a loss also serves to end the few trials that diverge.
        suspicious_count = judged / 2 if mode == "min" else judged
        if count < suspicious_count:
            return
        threshold = self._thresholds[key]
        text = (
            f"stop={{{key!r}: {threshold!r}}} ended {count:,} of {judged:,} trials at once, at the "
            f"first {key!r} that they reported: a limit means 'at least', whatever the mode."
        )
        if mode != "max":
            text += (
                " To stop when a value has fallen, pass "
                f"stop=lambda trial_id, result: result[{key!r}] <= {threshold!r}."
            )
        yield Finding(text, topic=f"at once {key}")

    def _unmet(self, need: Need, is_complete: bool) -> Iterator[Finding]:
        """A finding on why a plateau stopper has not had enough values, if that is known."""
        if self._example is None:
            return
        topic = f"unmet {need.stopper} {need.metric}"
        most = max(self._values[need].values(), default=0)
        start = f"{need.stopper} could not stop anything"
        if most and is_complete:
            who = "no trial reported more than" if need.is_per_trial else "the run had only"
            text = f"{start}: it needs {need.values} values of {need.metric!r}, and {who} {most}."
            yield Finding(text, topic)
        elif not most and self._example.number(need.metric) is not None:
            yield Finding(f"{start}: {need.metric!r} has only been NaN.", topic)
        elif not most:
            missing = describe_missing(need.metric, self._example)
            yield Finding(f"{start}: no result has had {missing}", topic)
