"""The verb `show`, which tells the story of one trial from the journal's records."""

from typing import Any

from steadytune.cli.lookup import find_trial
from steadytune.cli.output import date, say, say_json, table
from steadytune.display.board import scalars
from steadytune.display.spelling import config_rows, whole
from steadytune.display.text import counted, pairs, size
from steadytune.experiment import records as r
from steadytune.experiment.requests import ADDED
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.transitions import FINISHED
from steadytune.experiment.values import decode
from steadytune.results.live import LiveRun
from steadytune.storage.run import Run


class _Story:
    """Observes the journal, and gathers one trial's events and checkpoints as `--json` prints them.

    Results in a row make one event, however many there are.
    """

    def __init__(self, trial: str) -> None:
        self._trial_id = trial
        self._time = 0.0
        self.events: list[dict[str, Any]] = []
        self.checkpoints: dict[str, dict[str, Any]] = {}  # all that the trial made, by key

    def _tell(self, event: str, text: str, **facts: Any) -> None:
        """Add an event of the kind `event`. `text` is its line, and `facts` go into its JSON."""
        self.events.append({"time": self._time, "event": event, "text": text, **facts})

    def observe(self, record: r.Record, state: RunState) -> None:
        self._time = state.time
        trial = state.trials.get(self._trial_id)
        if trial is None:
            return
        if isinstance(record, r.Steered):
            is_about_run = record.is_applied and not record.trial
            if record.trial == trial.id or (is_about_run and trial.status not in FINISHED):
                self._tell_request(record)
        elif isinstance(record, r.TrialRecord) and record.trial == self._trial_id:
            self._observe_own(record, trial, state)
        elif isinstance(record, r.Cloned) and record.donor == self._trial_id:
            name = state.trials[record.trial].created.name
            text = f"{name} was cloned from its {_checkpoint_name(record.checkpoint)}"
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
            case r.Reported() | r.Amended():
                self._observe_result(trial, state, is_new=type(record) is r.Reported)
            case r.Staged(checkpoint=key):
                self.checkpoints[key] = {
                    "checkpoint": key,
                    "iteration": state.checkpoints[key].step.iteration,
                    "bytes": record.manifest.size,
                    "state": "staged",
                }
            case r.Stored(checkpoint=key):
                self.checkpoints[key]["state"] = "stored"
            case r.Released(checkpoint=key):
                self.checkpoints[key]["state"] = "released"
            case r.Lost(checkpoint=key, reason=reason):
                self.checkpoints[key]["state"] = "lost"
                self._tell("lost", f"{_checkpoint_name(key)} was lost: {reason}", checkpoint=key)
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
                text = f"cloned from {state.trials[donor].created.name} at {_checkpoint_name(key)}"
                for name, (before, after) in changes.items():
                    text += f"; {name}: {whole(before)} -> {whole(after)}"
                self._tell("cloned", text, donor=donor, checkpoint=key, changes=changes)
            case r.Resized(resources=resources):
                self._tell("resized", f"now asks for {pairs(resources.total)}")
            case r.Noted(topic=topic):
                self._tell("noted", f"its scheduler noted: {topic}")

    def _observe_result(self, trial: TrialState, state: RunState, is_new: bool) -> None:
        """Take in the trial's last result, which is either new or amended by a callback."""
        step = trial.last
        assert step is not None
        earlier = self._event_to_extend(is_new)
        first = step.iteration
        count = 1
        if earlier:
            first = earlier["first_iteration"]
            count = earlier["results"] + (1 if is_new else 0)
        metrics = dict(scalars(step.metrics))
        metric = state.opened.metric
        if metric in metrics:  # The run's metric goes first, since the line shows only a few.
            metrics = {metric: metrics[metric]} | metrics
        if count == 1:
            text = f"reported iteration {first}: {pairs(metrics)}"
        else:
            text = f"reported iterations {first} to {step.iteration}, last {pairs(metrics)}"
        facts = {"first_iteration": first, "last_iteration": step.iteration, "results": count}
        if earlier:
            earlier.update(facts, time=step.time, text=text, metrics=metrics)
        else:
            self._tell("reported", text, **facts, metrics=metrics)

    def _event_to_extend(self, is_new: bool) -> dict[str, Any] | None:
        """The "reported" event that a result belongs to, or None if it starts another."""
        if is_new:
            latest = self.events[-1]
            return latest if latest["event"] == "reported" else None
        # A callback amends a result after the decision on it, so other events may lie between.
        for place in reversed(range(len(self.events))):
            if self.events[place]["event"] == "reported":
                return self.events[place]
        return None


def _checkpoint_name(key: str) -> str:
    return key.rpartition("/")[2]


def show(run: Run, word: str, *, as_json: bool) -> None:
    """Print the config, the events and the checkpoints of the trial that `word` names."""
    live_run = LiveRun(run)
    trial = find_trial(live_run.state, word)
    story = _Story(trial.id)
    # This second reading stops where the first did, even if a driver has written more since.
    run.read([story], live_run.state.entries)
    identity = live_run.identity(trial)
    config = decode(trial.config)
    checkpoints = list(story.checkpoints.values())
    if as_json:
        say_json(identity | {"config": config, "events": story.events, "checkpoints": checkpoints})
        return
    say(*_heading(trial, identity, config), "")
    say(*_event_lines(story.events), "")
    say(*_checkpoint_lines(trial, checkpoints))


def _heading(trial: TrialState, identity: dict[str, Any], config: dict[Any, Any]) -> list[str]:
    rows = [
        ("trial", f"{trial.created.name} (id {trial.id}, index {trial.index})"),
        ("status", f"{identity['status']}: {identity['reason']}"),
        ("folder", identity["path"]),
    ]
    if "job_id" in identity:
        rows.append(("job", f"{identity['job_id']} on {identity['node']}"))
    rows += [(f"config/{name}", text) for name, text in config_rows(config)]
    if trial.last:
        rows += [(f"last/{name}", whole(value)) for name, value in scalars(trial.last.metrics)]
    return table(rows)


def _event_lines(events: list[dict[str, Any]]) -> list[str]:
    lines = []
    for event in events:
        lines.append(f"{date(event['time'])}  {event['text']}")
        lines += [f"    {line}" for line in event.get("traceback", "").splitlines()]
    return lines


def _checkpoint_lines(trial: TrialState, made: list[dict[str, Any]]) -> list[str]:
    """Count the checkpoints that the trial made, and list those that it still has."""
    kept = []
    for each in made:
        if each["checkpoint"] in trial.checkpoints:
            name = _checkpoint_name(each["checkpoint"])
            kept.append(
                (name, f"iteration {each['iteration']}", size(each["bytes"]), each["state"])
            )
    return [f"{counted(len(made), 'checkpoint')} made, {len(kept):,} kept", *table(kept)]
