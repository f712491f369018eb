"""The verb `status`, which says what a run and its trials are doing, once or as it changes."""

import shutil
import sys
import time
from collections import Counter

import msgspec

from steadytune.cli.output import say, say_json, table, write
from steadytune.cli.run_summary import (
    Document,
    best_trials,
    describe_counts,
    describe_score,
    summarise,
)
from steadytune.config import CLIReporter
from steadytune.display.answers import front_lines
from steadytune.display.board import Board
from steadytune.display.table import Kind, Table
from steadytune.display.text import clip, duration, shorten
from steadytune.errors import StorageError
from steadytune.experiment.records import Status
from steadytune.experiment.trial import searched
from steadytune.experiment.values import decode
from steadytune.results.answers import Answers
from steadytune.results.live import LiveRun, Phase
from steadytune.storage.job_list import JobList
from steadytune.storage.run import Run

_MAX_ROWS = 20
_MAX_FRONT = 6
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def status(run: Run, *, interval: float | None, all_trials: bool, as_json: bool) -> None:
    """Print the status. With an `interval`, show each change until the driver is known to be gone.

    A terminal is redrawn at every look. Any other output gets the status only when it has changed.
    """
    live_run = LiveRun(run)
    is_screen = interval is not None and not as_json and sys.stdout.isatty()
    shown_version = None
    while True:
        version = (live_run.restarts, live_run.state.entries, live_run.phase, live_run.job_list)
        if is_screen and not live_run.phase.is_over:
            _redraw(live_run, all_trials)
        elif version != shown_version and as_json:
            say_json(_document(live_run), one_line=interval is not None)
        elif version != shown_version:
            if shown_version is not None:
                write(_CLEAR_SCREEN if is_screen else "\n")
            say(*_lines(live_run, all_trials))
        if interval is None or live_run.phase.is_over:
            return
        shown_version = version
        time.sleep(interval)
        live_run.refresh()
        if not live_run.state.entries:
            raise StorageError(f"The run is no longer at {run.store.locate()}.")


def _redraw(live_run: LiveRun, all_trials: bool) -> None:
    """Replace what the terminal shows with as much of the status as fits."""
    width, height = shutil.get_terminal_size()
    lines = _lines(live_run, all_trials)[: height - 1]
    write(_CLEAR_SCREEN + "".join(f"{shorten(line, width)}\n" for line in lines))


def _document(live_run: LiveRun) -> Document:
    """What `--json` prints: the run's summary, and every trial."""
    answers = Answers(live_run.view()).by_trial()
    trials = []
    for trial in live_run.state.listed():
        metrics = decode(trial.last.metrics) if trial.last else {}
        values = {"params": searched(trial), "metrics": metrics}
        trials.append(live_run.identity(trial) | values | answers[trial.id])
    document = summarise(live_run) | {"trials": trials}
    if live_run.job_list.jobs:
        document["jobs"] = msgspec.to_builtins(live_run.job_list.jobs)
    return document


def _lines(live_run: LiveRun, all_trials: bool) -> list[str]:
    return _run_lines(live_run) + _trial_lines(live_run, all_trials)


def _run_lines(live_run: LiveRun) -> list[str]:
    """The lines above the table: the run's state, its best trials, and how to resume it."""
    summary = summarise(live_run)
    state = live_run.state
    path = summary["path"]
    number = summary["run"]
    planned = "" if summary["planned"] is None else f", of {summary['planned']:,} planned"
    lines = [
        f"{path}, run {number}",
        f"State:  {summary['detail']}",
        f"Trials: {describe_counts(summary)}{planned}, in {duration(summary['elapsed'])}",
    ]
    lines += _job_lines(live_run.job_list)
    for metric, best in best_trials(summary).items():
        lines.append(f"Best:   {describe_score(metric, best)} from {clip(best['name'], 100)}")
        lines += [f"        {warning}" for warning in best["warnings"]]
    answers = Answers(live_run.view())
    if state.constraints:
        text = answers.why_none_is_feasible() or answers.describe_constraints()
        lines.append(f"Limits: {clip(text, 600)}")
    lines += front_lines(answers, _MAX_FRONT, "`steadytune best`")
    if state.counts[Status.TERMINATED] and not any(trial.last for trial in state.listed()):
        lines.append("Best:   none, because no trial has reported a result")
    can_resume = live_run.phase in (Phase.DEAD, Phase.STOPPED)
    if can_resume and state.opened.is_sweep:
        lines.append("Resume: run the same `steadytune run` command again")
    elif can_resume:
        lines.append(f"Resume: Tuner.restore({path!r}, trainable, run={number}).fit()")
    return lines


def _job_lines(job_list: JobList) -> list[str]:
    """How many of the run's SLURM jobs are in each state, and why they are queued."""
    counts = Counter((job.state, job.reason) for job in job_list.jobs)
    parts = [
        f"{count:,} {state}" + (f" ({clip(reason, 100)})" if reason else "")
        for (state, reason), count in counts.items()
    ]
    lines = [f"Jobs:   {', '.join(parts)}"] if parts else []
    if job_list.trouble:
        lines.append(f"SLURM:  {clip(job_list.trouble, 400)}")
    return lines


def _trial_lines(live_run: LiveRun, all_trials: bool) -> list[str]:
    """The table of trials, and a note on how many it leaves out."""
    trials = live_run.state.listed()
    board = Board(live_run.state)
    shown = trials
    if len(trials) > _MAX_ROWS and not all_trials:
        shown = sorted(board.shown(_MAX_ROWS), key=lambda trial: trial.index)
    lines = []
    if shown:
        # The table knows only the journal, in which a dead driver's trials are still running.
        standings = list(map(live_run.standing, shown))
        corrected_cells = {
            Kind.STATUS: [status for status, _ in standings],
            Kind.REASON: [clip(reason, 200) for _, reason in standings],
        }
        columns = [["#", *(str(trial.index) for trial in shown)]]
        if live_run.places:
            places = [live_run.places.get(trial.id) for trial in shown]
            columns.append(["job", *(clip(each.job, 20) if each else "" for each in places)])
            columns.append(["node", *(clip(each.node, 40) if each else "" for each in places)])
        for column in Table(board, live_run.state.opened.mode, CLIReporter()).columns(shown):
            cells = corrected_cells.get(column.kind, column.cells)
            columns.append([column.title, *cells])
        lines += ["", *table(zip(*columns, strict=True))]
    if len(shown) < len(trials):
        lines.append(f"and {len(trials) - len(shown):,} more, which --all lists")
    return lines
