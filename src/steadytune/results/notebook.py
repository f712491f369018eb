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
    trials = state.listed()
    metric = state.opened.metric
    mode = state.opened.mode

    def merit(trial: TrialState) -> tuple[bool, tuple[bool, float]]:
        score = trial.scored.number(metric) if trial.scored and metric else None
        return score is not None and is_finite(score), rank(score, mode)

    is_ranked = bool(metric and mode)
    shown = (sorted(trials, key=merit, reverse=True) if is_ranked else trials)[:_SHOWN_ROWS]
    steps = [trial.scored or trial.last for trial in shown]
    reported = [name for step in steps if step for name in step.names()]
    metrics = [*dict.fromkeys([metric, *reported] if metric else reported)][:_SHOWN_METRICS]
    params = [*dict.fromkeys(name for t in shown for name in t.created.varied)][:_SHOWN_PARAMS]
    rows = [_html_row("th", ["trial", "status", *metrics, *params, "reason"])]
    for trial, step in zip(shown, steps, strict=True):
        config = values.flatten(values.decode(trial.config)) | searched(trial)
        numbers = [step.get(name) if step else None for name in metrics]
        cells = ["" if n is None else n for n in numbers] + [config.get(p, "") for p in params]
        rows.append(_html_row("td", [trial.created.name, trial.status.value, *cells, trial.reason]))
    counts = ", ".join(f"{n:,} {status}" for status, n in state.counts.items() if n) or "no trials"
    notes = [f"{'Lowest' if mode == 'min' else 'Highest'} {metric} first."] * is_ranked
    if is_ranked and state.opened.repeats > 1:
        notes.append("These are single repeats; get_best_result ranks configs by their mean.")
    notes += [f"Showing {len(shown)} of {len(trials):,} trials."] * (len(shown) < len(trials))
    table = f"<table>{''.join(rows)}</table><p>{escape(' '.join(notes))}</p>" if shown else ""
    # The classes keep MathJax from reading a value between dollar signs as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore"><p><b>ResultGrid</b>: '
        f"{counts} in <code>{escape(values.clean(path))}</code></p>{table}</div>"
    )


def _html_row(tag: str, cells: list[Any]) -> str:
    def text(value: Any) -> str:
        if isinstance(value, str):
            return values.clean(value if len(value) <= 120 else f"{value[:117]}...")
        try:
            return f"{value:.5g}" if isinstance(value, float) else reprlib.repr(values.plain(value))
        except ValueError:  # repr refuses the largest integers, at any depth
            return "<too large to show>"

    inner = "".join(
        f'<{tag} style="text-align:left;white-space:pre-wrap">{escape(text(c))}</{tag}>'
        for c in cells
    )
    return f"<tr>{inner}</tr>"
