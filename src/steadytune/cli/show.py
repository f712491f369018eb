"""The verb `show`, which tells the story of one trial from the journal's records."""

from typing import Any

from steadytune.cli.lookup import find_trial
from steadytune.cli.output import date, say, say_json, table
from steadytune.display.board import scalars
from steadytune.display.spelling import config_rows, whole
from steadytune.display.story import Story, checkpoint_name
from steadytune.display.text import counted, size
from steadytune.experiment import records as r
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.values import decode
from steadytune.results.live import LiveRun
from steadytune.storage.run import Run


class _Checkpoints:
    """Observes the journal, and gathers all that one trial made, as `--json` prints them."""

    def __init__(self, trial: str) -> None:
        self._trial_id = trial
        self.by_key: dict[str, dict[str, Any]] = {}

    def observe(self, record: r.Record, state: RunState) -> None:
        match record:
            case r.Staged(trial=self._trial_id, checkpoint=key):
                self.by_key[key] = {
                    "checkpoint": key,
                    "iteration": state.checkpoints[key].step.iteration,
                    "bytes": record.manifest.size,
                    "state": "staged",
                }
            case r.Stored(trial=self._trial_id, checkpoint=key):
                self.by_key[key]["state"] = "stored"
            case r.Released(trial=self._trial_id, checkpoint=key):
                self.by_key[key]["state"] = "released"
            case r.Lost(trial=self._trial_id, checkpoint=key):
                self.by_key[key]["state"] = "lost"


def show(run: Run, word: str, *, as_json: bool) -> None:
    """Print the config, the events and the checkpoints of the trial that `word` names."""
    live_run = LiveRun(run)
    trial = find_trial(live_run.state, word)
    story = Story(trial.id)
    made = _Checkpoints(trial.id)
    # This second reading stops where the first did, even if a driver has written more since.
    run.read([story, made], live_run.state.entries)
    identity = live_run.identity(trial)
    config = decode(trial.config)
    checkpoints = list(made.by_key.values())
    events = story.events()
    if as_json:
        say_json(identity | {"config": config, "events": events, "checkpoints": checkpoints})
        return
    say(*_heading(trial, identity, config), "")
    say(*_event_lines(events), "")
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
            name = checkpoint_name(each["checkpoint"])
            kept.append(
                (name, f"iteration {each['iteration']}", size(each["bytes"]), each["state"])
            )
    return [f"{counted(len(made), 'checkpoint')} made, {len(kept):,} kept", *table(kept)]
