"""A notebook's view of a run's best few trials. It reads no history and unpickles nothing."""

import reprlib
from html import escape
from typing import Any

from steadytune.experiment import values
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import is_finite, rank
from steadytune.experiment.trial import searched

_SHOWN_ROWS = 10
_SHOWN_PARAMS = 8
_SHOWN_METRICS = 3


def as_html(state: RunState, path: str) -> str:
    """A heading that counts the trials of the run at `path`, above a table of the best few."""
    trials = state.listed()
    ranked = _best_first(state, trials) if _is_ranked(state) else trials
    shown = ranked[:_SHOWN_ROWS]
    counts = ", ".join(f"{count:,} {status}" for status, count in state.counts.items() if count)
    table = ""
    if shown:
        notes = _notes(state, len(shown), len(trials))
        table = f"{_table(shown, state.opened.metric)}<p>{escape(notes)}</p>"
    # The classes keep MathJax from reading a value between dollar signs as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore"><p><b>ResultGrid</b>: '
        f"{counts or 'no trials'} in <code>{escape(values.clean(path))}</code></p>{table}</div>"
    )


def _is_ranked(state: RunState) -> bool:
    return bool(state.opened.metric and state.opened.mode)


def _best_first(state: RunState, trials: list[TrialState]) -> list[TrialState]:
    """The trials by the run's metric, with every finite score ahead of the others."""
    metric = state.opened.metric

    def merit(trial: TrialState) -> tuple[bool, bool, tuple[bool, float]]:
        score = trial.scored.number(metric) if trial.scored and metric else None
        is_feasible = not state.constraints.missed(trial.number)
        return is_feasible, score is not None and is_finite(score), rank(score, state.opened.mode)

    return sorted(trials, key=merit, reverse=True)


def _table(trials: list[TrialState], metric: str | None) -> str:
    """A row for each trial, with the first few metrics and searched values."""
    steps = [trial.scored or trial.last for trial in trials]
    reported = [name for step in steps if step for name in step.names()]
    if metric:
        reported.insert(0, metric)
    varied = [name for trial in trials for name in trial.created.varied]
    metrics = list(dict.fromkeys(reported))[:_SHOWN_METRICS]
    params = list(dict.fromkeys(varied))[:_SHOWN_PARAMS]

    rows = [_html_row("th", ["trial", "status", *metrics, *params, "reason"])]
    for trial, step in zip(trials, steps, strict=True):
        config = values.flatten(values.decode(trial.config)) | searched(trial)
        numbers = [step.get(name) if step else None for name in metrics]
        cells = ["" if number is None else number for number in numbers]
        cells += [config.get(name, "") for name in params]
        rows.append(_html_row("td", [trial.created.name, trial.status.value, *cells, trial.reason]))
    return f"<table>{''.join(rows)}</table>"


def _notes(state: RunState, shown: int, total: int) -> str:
    """Say how the table is ordered, and what it leaves out."""
    opened = state.opened
    notes = []
    if _is_ranked(state):
        notes.append(f"{'Lowest' if opened.mode == 'min' else 'Highest'} {opened.metric} first.")
        if state.constraints:
            notes.append(f"Trials that miss {state.constraints} come last.")
        if opened.repeats > 1:
            notes.append("These are single repeats; get_best_result ranks configs by their mean.")
    if shown < total:
        notes.append(f"Showing {shown} of {total:,} trials.")
    return " ".join(notes)


def _html_row(tag: str, cells: list[Any]) -> str:
    inner = "".join(
        f'<{tag} style="text-align:left;white-space:pre-wrap">{escape(_cell_text(cell))}</{tag}>'
        for cell in cells
    )
    return f"<tr>{inner}</tr>"


def _cell_text(value: Any) -> str:
    if isinstance(value, str):
        return values.clean(value if len(value) <= 120 else f"{value[:117]}...")
    try:
        return f"{value:.5g}" if isinstance(value, float) else reprlib.repr(values.plain(value))
    except ValueError:  # repr refuses the largest integers, at any depth.
        return "<too large to show>"
