"""`show`: one trial's records, as a story."""

from typing import Any

from steadytune.cli.lookup import find_trial
from steadytune.cli.output import date, say, say_json, table
from steadytune.display.board import scalars
from steadytune.display.spelling import config_rows, whole
from steadytune.display.text import counted, pairs, size
from steadytune.experiment import records as r
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.values import decode
from steadytune.results.live import LiveRun
from steadytune.storage.run import Run


class _Story:
    """An observer. A row of results, with their checkpoints, is one event."""

    def __init__(self, trial: str) -> None:
        self._id = trial
        self._time = 0.0
        self.events: list[dict[str, Any]] = []
        self.checkpoints: dict[str, dict[str, Any]] = {}

    def _tell(self, event: str, text: str, **facts: Any) -> None:
        self.events.append({"time": self._time, "event": event, "text": text, **facts})

    def observe(self, record: r.Record, state: RunState) -> None:
        self._time = state.time
        trial = state.trials.get(self._id)
        if trial is None:
            return
        if isinstance(record, r.TrialRecord) and record.trial == self._id:
            self._own(record, trial, state)
        elif isinstance(record, r.Cloned) and record.donor == self._id:
            name = state.trials[record.trial].created.name
            text = f"{name} was cloned from its {_short(record.checkpoint)}"
            self._tell("donated", text, to=record.trial, checkpoint=record.checkpoint)
        elif isinstance(record, r.Opened) and trial.status is not r.Status.TERMINATED:
            host = record.driver.host
            pid = record.driver.pid
            self._tell("resumed", f"a new driver took the run (host {host}, pid {pid})")

    def _own(self, record: r.TrialRecord, trial: TrialState, state: RunState) -> None:
        match record:
            case r.Created(replaces=old):
                self._tell("created", "created" + (f", to restart {old}" if old else ""))
            case r.Started(attempt=attempt, checkpoint=key):
                text = f"attempt {attempt} started" + (f" from {key}" if key else "")
                self._tell("started", text, attempt=attempt, checkpoint=key)
            case r.Reported() | r.Amended():
                self._result(trial, state, is_new=type(record) is r.Reported)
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
                self._tell("lost", f"{_short(key)} was lost: {reason}", checkpoint=key)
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
                told = (f"; {name}: {whole(a)} -> {whole(b)}" for name, (a, b) in changes.items())
                text = f"cloned from {state.trials[donor].created.name} at {_short(key)}"
                facts = {"donor": donor, "checkpoint": key, "changes": changes}
                self._tell("cloned", text + "".join(told), **facts)
            case r.Resized(resources=resources):
                self._tell("resized", f"now asks for {pairs(resources.total)}")
            case r.Noted(topic=topic):
                self._tell("noted", f"its scheduler noted: {topic}")

    def _result(self, trial: TrialState, state: RunState, is_new: bool) -> None:
        step = trial.last
        assert step is not None
        first = step.iteration
        count = 1
        # A callback amends a result after the decision on it.
        places = reversed(range(len(self.events)))
        place = -1 if is_new else next(i for i in places if self.events[i]["event"] == "reported")
        earlier = self.events[place] if self.events[place]["event"] == "reported" else None
        if earlier:
            first = earlier["first_iteration"]
            count = earlier["results"] + is_new
        metrics = dict(scalars(step.metrics))
        if (metric := state.opened.metric) in metrics:
            metrics = {metric: metrics[metric]} | metrics
        span = f"iteration {first}" if count == 1 else f"iterations {first} to {step.iteration}"
        text = f"reported {span}{':' if count == 1 else ', last'} {pairs(metrics)}"
        facts = {"first_iteration": first, "last_iteration": step.iteration, "results": count}
        if earlier:
            earlier.update(facts, time=step.time, text=text, metrics=metrics)
        else:
            self._tell("reported", text, **facts, metrics=metrics)


def _short(key: str) -> str:
    return key.rpartition("/")[2]


def show(run: Run, word: str, as_json: bool) -> None:
    sight = LiveRun(run)
    trial = find_trial(sight.state, word)
    story = _Story(trial.id)
    run.read([story], sight.state.entries)
    facts = sight.identity(trial)
    config = decode(trial.config)
    checkpoints = list(story.checkpoints.values())
    if as_json:
        told = {"config": config, "events": story.events, "checkpoints": checkpoints}
        return say_json(facts | told)
    rows = [
        ("trial", f"{trial.created.name} (id {trial.id}, index {trial.index})"),
        ("status", f"{facts['status']}: {facts['reason']}"),
        ("folder", facts["path"]),
        *((f"config/{name}", text) for name, text in config_rows(config)),
    ]
    if trial.last:
        rows += [(f"last/{name}", whole(value)) for name, value in scalars(trial.last.metrics)]
    lines = [*table(rows), ""]
    for event in story.events:
        lines.append(f"{date(event['time'])}  {event['text']}")
        lines += [f"    {line}" for line in event.get("traceback", "").splitlines()]
    kept = [
        (_short(c["checkpoint"]), f"iteration {c['iteration']}", size(c["bytes"]), c["state"])
        for c in checkpoints
        if c["checkpoint"] in trial.checkpoints
    ]
    say(*lines, "", f"{counted(len(checkpoints), 'checkpoint')} made, {len(kept):,} kept")
    say(*table(kept))
