"""`ls` and `status`."""

import shutil
import sys
import time
from collections import Counter
from typing import Any

from steadytune.cli.output import date, explain_phase, say, say_json, table, write
from steadytune.config import CLIReporter
from steadytune.display.board import Board
from steadytune.display.table import Kind, Table
from steadytune.display.text import brief, clip, duration, shorten
from steadytune.errors import StorageError, UnavailableError
from steadytune.experiment.records import Mode, Status
from steadytune.experiment.trial import searched
from steadytune.experiment.values import decode
from steadytune.experiment.winner import caveats
from steadytune.results.grid import best_trial
from steadytune.results.live import LiveRun
from steadytune.results.liveness import Phase
from steadytune.results.result import RunView
from steadytune.storage.run import Run, run_numbers
from steadytune.storage.stores.base import Store
from steadytune.storage.stores.folder import Folder
from steadytune.storage.stores.locations import split_store
from steadytune.storage.stores.object_store import ObjectStore

_MAX_ROWS = 20
_CLEAR = "\x1b[H\x1b[2J"


def ls(store: Store, as_json: bool) -> None:
    places = [store] if run_numbers(store) else [_below(store, name) for name in store.children("")]
    runs = [Run(place, number) for place in places for number in _numbers(place)]
    found = list(filter(None, map(_listing, runs)))
    if not found:
        raise StorageError(
            f"{store.locate()} holds no steadytune experiment. Give a storage_path, or "
            "<storage_path>/<name>."
        )
    if as_json:
        say_json(found)
    else:
        say(
            *table([("experiment", "run", "state", "started", "trials", "best"), *map(_row, found)])
        )
    if errors := [each["error"] for each in found if "error" in each]:
        raise StorageError(errors[0])


def _below(store: Store, name: str) -> Store:
    if isinstance(store, ObjectStore):
        return store.at(store.address.path(name))
    return Folder(store.locate(name))


def _numbers(place: Store) -> list[int]:
    try:
        return run_numbers(place)
    except PermissionError:  # such as lost+found
        return []


def _listing(run: Run) -> dict[str, Any] | None:
    try:
        sight = LiveRun(run)
    except UnavailableError:
        raise
    except StorageError as error:  # one bad run must not hide the others
        return _place(run) | {"state": "unreadable", "error": str(error)}
    return _summary(sight) if sight.state.entries else None


def _row(run: dict[str, Any]) -> list[str]:
    start = [run["experiment"], str(run["run"]), run["state"]]
    if "error" in run:
        return [*start, "", "", ""]
    return [*start, date(run["started"]), _tally(run), _best(run)]


def _place(run: Run) -> dict[str, Any]:
    return {"experiment": split_store(run.store)[1], "path": run.store.locate(), "run": run.number}


def _summary(sight: LiveRun) -> dict[str, Any]:
    state = sight.state
    opened = sight.state.opened
    view = RunView(sight.run, state)
    leaders = {name: _leader(view, name, mode) for name, mode in view.goals.items()}
    return _place(sight.run) | {
        "state": sight.phase.value,
        "detail": explain_phase(sight),
        "driver": {"host": opened.driver.host, "pid": opened.driver.pid},
        "started": sight.started_at,
        "updated": state.time,
        "elapsed": state.elapsed,
        "planned": opened.planned,
        "counts": Counter(sight.standing(trial)[0] for trial in state.listed()),
        "metric": opened.metric,
        "mode": opened.mode,
        "best": leaders.get(opened.metric or ""),
        "objectives": {
            name: {"mode": mode, "best": leaders[name]} for name, mode in opened.objectives.items()
        },
    }


def _leader(view: RunView, metric: str, mode: Mode) -> dict[str, Any] | None:
    best = best_trial(view, metric, mode)
    if best is None:
        return None
    return {
        "trial_id": best.trial.id,
        "name": best.trial.created.name,
        "score": best.score,
        "status": best.trial.status.value,
        "basis": best.basis,
        "warnings": list(caveats(view.state, best)),
    }


def _leaders(run: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The best trial by each metric that the run goes by, where there is one."""
    found = {run["metric"]: run["best"]}
    found |= {name: objective["best"] for name, objective in run["objectives"].items()}
    return {name: best for name, best in found.items() if best}


def _tally(run: dict[str, Any]) -> str:
    counts = (f"{count:,} {status.lower()}" for status, count in run["counts"].items())
    return ", ".join(counts) or "none"


def _score(metric: str, best: dict[str, Any]) -> str:
    notes = [best["basis"]] if best["basis"] else []
    if best["status"] == Status.ERROR:
        notes.append("failed")
    score = f"{clip(metric, 60)}={brief(best['score'], 6)}"
    return f"{score} ({', '.join(notes)})" if notes else score


def _best(run: dict[str, Any]) -> str:
    return ", ".join(_score(metric, best) for metric, best in _leaders(run).items())


def status(run: Run, interval: float | None, every: bool, as_json: bool) -> None:
    """With an `interval`, show each change until the driver is known to be gone."""
    sight = LiveRun(run)
    shown = None
    is_screen = interval is not None and not as_json and sys.stdout.isatty()
    while True:
        version = sight.state.entries, sight.phase
        if is_screen and not sight.phase.is_over:
            width, height = shutil.get_terminal_size()
            lines = _lines(sight, every)[: height - 1]
            write(_CLEAR + "".join(f"{shorten(line, width)}\n" for line in lines))
        elif version != shown and as_json:
            say_json(_document(sight), one_line=interval is not None)
        elif version != shown:
            write("" if shown is None else _CLEAR if is_screen else "\n")
            say(*_lines(sight, every))
        if interval is None or sight.phase.is_over:
            return
        shown = version
        time.sleep(interval)
        sight.refresh()


def _document(sight: LiveRun) -> dict[str, Any]:
    trials = [
        sight.identity(trial)
        | {"params": searched(trial), "metrics": decode(trial.last.metrics) if trial.last else {}}
        for trial in sight.state.listed()
    ]
    return _summary(sight) | {"trials": trials}


def _lines(sight: LiveRun, every: bool) -> list[str]:
    run = _summary(sight)
    trials = sight.state.listed()
    planned = "" if run["planned"] is None else f", of {run['planned']:,} planned"
    lines = [
        f"{run['path']}, run {run['run']}",
        f"State:  {run['detail']}",
        f"Trials: {_tally(run)}{planned}, in {duration(run['elapsed'])}",
    ]
    for metric, best in _leaders(run).items():
        lines.append(f"Best:   {_score(metric, best)} from {clip(best['name'], 100)}")
        lines += [f"        {warning}" for warning in best["warnings"]]
    if sight.state.counts[Status.TERMINATED] and not any(trial.last for trial in trials):
        lines.append("Best:   none, because no trial has reported a result")
    if sight.phase in (Phase.DEAD, Phase.STOPPED):
        lines.append(f"Resume: Tuner.restore({run['path']!r}, trainable, run={run['run']}).fit()")
    board = Board(sight.state)
    shown = trials
    if len(trials) > _MAX_ROWS and not every:
        shown = sorted(board.shown(_MAX_ROWS), key=lambda trial: trial.index)
    if shown:
        standings = list(map(sight.standing, shown))
        truths = {
            Kind.STATUS: [status for status, _ in standings],
            Kind.REASON: [clip(reason, 200) for _, reason in standings],
        }
        columns = [["#", *(str(trial.index) for trial in shown)]]
        for column in Table(board, sight.state.opened.mode, CLIReporter()).columns(shown):
            columns.append([column.title, *truths.get(column.kind, column.cells)])
        lines += ["", *table(zip(*columns, strict=True))]
    if len(shown) < len(trials):
        lines.append(f"and {len(trials) - len(shown):,} more, which --all lists")
    return lines
