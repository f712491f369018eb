"""What happened to a trial, as `steadytune show` and a trial's page tell it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from steadytune.display.board import scalars
from steadytune.display.spelling import whole
from steadytune.display.text import counted, pairs
from steadytune.experiment import records as r
from steadytune.experiment.requests import ADDED
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Step
from steadytune.experiment.transitions import FINISHED
from steadytune.experiment.values import decode


@dataclass(slots=True)
class _Results:
    """Results in a row, which make one event. It is put into words only when it is asked for."""

    first: int  # the first one's iteration
    last: Step
    metric: str | None  # the run's
    count: int = 1

    def event(self) -> dict[str, Any]:
        step = self.last
        metrics = dict(scalars(step.metrics))
        if self.metric in metrics:  # The run's metric goes first, since the line shows only a few.
            metrics = {self.metric: metrics[self.metric]} | metrics
        if self.count == 1:
            text = f"reported iteration {self.first}: {pairs(metrics)}"
        else:
            text = f"reported iterations {self.first} to {step.iteration}, last {pairs(metrics)}"
        return {
            "time": step.time,
            "event": "reported",
            "text": text,
            "first_iteration": self.first,
            "last_iteration": step.iteration,
            "results": self.count,
            "metrics": metrics,
        }


class Story:
    """Observes the journal, and gathers one trial's events."""

    def __init__(self, trial: str) -> None:
        self._trial_id = trial
        self._time = 0.0
        self._told: list[dict[str, Any] | _Results] = []

    def __len__(self) -> int:
        return len(self._told)

    def events(self, last: int | None = None) -> list[dict[str, Any]]:
        """All events or the last few, as `show --json` prints them."""
        told = self._told if last is None else self._told[-last:]
        return [each.event() if isinstance(each, _Results) else each for each in told]

    def add_result(self, trial: TrialState, state: RunState) -> None:
        """Take in the trial's last result, which is new."""
        step = trial.last
        assert step is not None
        latest = self._told[-1]
        if type(latest) is _Results:
            latest.last = step
            latest.count += 1
        else:
            self._told.append(_Results(step.iteration, step, state.opened.metric))

    def _tell(self, event: str, text: str, **facts: Any) -> None:
        """Add an event of the kind `event`. `text` is its line, and `facts` go into its JSON."""
        self._told.append({"time": self._time, "event": event, "text": text, **facts})

    def observe(self, record: r.Record, state: RunState) -> None:
        self._time = state.time
        trial = state.trials.get(self._trial_id)
        if trial is None:
            return
        if type(record) is r.Reported:
            if record.trial == trial.id:
                self.add_result(trial, state)
        elif isinstance(record, r.Steered):
            is_about_run = record.is_applied and not record.trial
            if record.trial == trial.id or (is_about_run and trial.status not in FINISHED):
                self._tell_request(record)
        elif isinstance(record, r.TrialRecord) and record.trial == self._trial_id:
            self._observe_own(record, trial, state)
        elif isinstance(record, r.Cloned) and record.donor == self._trial_id:
            name = state.trials[record.trial].created.name
            text = f"{name} was cloned from its {checkpoint_name(record.checkpoint)}"
            self._tell("donated", text, to=record.trial, checkpoint=record.checkpoint)
        elif isinstance(record, r.Opened) and trial.status is not r.Status.TERMINATED:
            host = record.driver.host
            pid = record.driver.pid
            self._tell("resumed", f"a new driver took the run (host {host}, pid {pid})")

    def _tell_request(self, answer: r.Steered) -> None:
        outcome = "applied" if answer.is_applied else "refused"
        text = f"request to {answer.verb}, {outcome}: {answer.text}"
        self._tell("request", text, request=answer.request, verb=answer.verb, state=outcome)

    def _observe_own(self, record: r.TrialRecord, trial: TrialState, state: RunState) -> None:
        """Take in a record that is about this trial."""
        match record:
            case r.Created(replaces=old):
                if not old and (answer := state.requests.get(record.origin.get(ADDED, ""))):
                    self._tell_request(answer)
                self._tell("created", "created" + (f", to restart {old}" if old else ""))
            case r.Started(attempt=attempt, checkpoint=key):
                text = f"attempt {attempt} started" + (f" from {key}" if key else "")
                place = {"job_id": record.job, "node": record.node} if record.job else {}
                if place:
                    text += f" in job {record.job} on {record.node}"
                self._tell("started", text, attempt=attempt, checkpoint=key, **place)
            case r.Amended():
                # A callback amends a result after the decision on it, so events may lie between.
                told = (each for each in reversed(self._told) if type(each) is _Results)
                if (results := next(told, None)) and trial.last:
                    results.last = trial.last
            case r.Lost(checkpoint=key, reason=reason):
                self._tell("lost", f"{checkpoint_name(key)} was lost: {reason}", checkpoint=key)
            case r.Failed(failure=failure):
                text = f"attempt {trial.attempts} failed ({failure.fault}): {failure.summary}"
                self._tell("failed", text, fault=failure.fault.value, traceback=failure.traceback)
            case r.Decided(status=status, cause=cause, reason=reason):
                self._tell("decided", f"{status}: {reason}", status=status.value, cause=cause.value)
            case r.Rewound(length=length):
                text = f"went back to where it had {counted(length, 'result')}"
                self._tell("rewound", text, results=length)
            case r.Cloned(donor=donor, checkpoint=key):
                changes = decode(record.changes)
                text = f"cloned from {state.trials[donor].created.name} at {checkpoint_name(key)}"
                for name, (before, after) in changes.items():
                    text += f"; {name}: {whole(before)} -> {whole(after)}"
                self._tell("cloned", text, donor=donor, checkpoint=key, changes=changes)
            case r.Resized(resources=resources):
                self._tell("resized", f"now asks for {pairs(resources.total)}")
            case r.Noted(topic=topic):
                self._tell("noted", f"its scheduler noted: {topic}")


class Stories:
    """Observes the journal for all trials, and shows each record to the stories that it is in."""

    def __init__(self) -> None:
        self.by_trial: dict[str, Story] = {}

    def observe(self, record: r.Record, state: RunState) -> None:
        if type(record) is r.Reported:  # a shortcut for most of the journal
            self.by_trial[record.trial].add_result(state.trials[record.trial], state)
            return
        if type(record) is r.Created:
            self.by_trial[record.trial] = Story(record.trial)
        for trial_id in concerned_by(record, state):
            self.by_trial[trial_id].observe(record, state)


def concerned_by(record: r.Record, state: RunState) -> Collection[str]:
    """The ids of the trials whose stories a record may add to."""
    match record:
        case r.Cloned():
            return {record.trial, record.donor}
        case r.TrialRecord():
            return [record.trial]
        case r.Steered() if record.trial:
            return [record.trial] if record.trial in state.trials else []
        case r.Steered() | r.Opened():
            return state.trials.keys()
    return []


def checkpoint_name(key: str) -> str:
    return key.rpartition("/")[2]
