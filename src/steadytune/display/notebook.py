"""The display for a Jupyter kernel: one output, replaced in place."""

from collections.abc import Callable
from html import escape
from typing import Any, Self

import IPython.display

from steadytune.config import CLIReporter
from steadytune.display import summary
from steadytune.display.board import tally
from steadytune.display.narrator import Narrator
from steadytune.display.summary import Line, Tone
from steadytune.display.table import Column, Kind
from steadytune.display.text import counted
from steadytune.experiment.records import Failure, Status
from steadytune.experiment.state import RunState, TrialState
from steadytune.storage.run import Run

_INTERVAL_S = 1.0

# Colours that can be read on light and on dark themes.
_BLUE, _GREEN, _AMBER, _RED = "color:#2f81d8", "color:#2a9147", "color:#b57d00", "color:#e0443e"
_TONES = {
    Tone.PLAIN: "",
    Tone.HEADING: "font-weight:bold",
    Tone.GOOD: f"font-weight:bold;{_GREEN}",
    Tone.WARNING: _AMBER,
    Tone.BAD: _RED,
}
_STATUSES = {
    Status.PENDING: "",
    Status.RUNNING: _BLUE,
    Status.PAUSED: _AMBER,
    Status.TERMINATED: _GREEN,
    Status.ERROR: _RED,
}


class NotebookDisplay(Narrator):
    def __init__(
        self, run: Run, state: RunState, verbose: int, reporter: CLIReporter | None = None
    ) -> None:
        super().__init__(run, state, verbose, reporter)
        self._opening = summary.opening(run, state)
        self._closing: list[Line] = []
        self._handle: Any = None
        self._due = 0.0

    def __enter__(self) -> Self:
        self._show()
        return self

    def __exit__(self, *error: object) -> None:
        self._show()

    def refresh(self) -> None:
        if self._board.elapsed >= self._due:
            self._show()

    def summarise(self) -> None:
        self._closing = summary.closing(self._run, self._state, self._earlier_s)
        self._show()

    def _failed(self, trial: TrialState, failure: Failure) -> None:
        if self._verbose >= 2:  # else the table tells of it, and there is no second output
            super()._failed(trial, failure)

    def _show(self) -> None:
        board = self._board
        self._due = board.elapsed + _INTERVAL_S
        counts = ", ".join(tally(self._state).values())
        status = [Line(board.progress() + (f"; {counts}" if counts else ""))]
        if backlog := self._backlog.describe():
            status.append(Line(backlog, Tone.WARNING if self._backlog.is_draining else Tone.PLAIN))
        best = board.best()
        if best and not self._closing:
            status.append(Line(f"Best so far: {board.describe(best)}", Tone.GOOD))
        fraction = board.fraction()
        bar = f'<progress value="{fraction or 0:.4f}" style="width:24em"></progress>'
        parts = (
            _block(self._opening),
            "" if fraction is None else bar,
            _block(status),
            self._rows(best),
            _block(self._closing),
        )
        bundle = {
            # The classes keep MathJax from reading a value between dollar signs as a formula.
            "text/html": f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>',
            "text/plain": "\n".join(line.text for line in self._opening + status + self._closing),
        }
        if self._handle is None:
            display: Callable[..., Any] = IPython.display.display
            self._handle = display(bundle, raw=True, display_id=True)
        else:
            self._handle.update(bundle, raw=True)

    def _rows(self, best: TrialState | None) -> str:
        trials = self._table.rows()
        if not trials:
            return ""
        columns = self._table.columns(trials)
        titles = "".join(_cell("th", column, column.title) for column in columns)
        rows = []
        for row, trial in enumerate(trials):
            styles = {Kind.STATUS: _STATUSES[trial.status]}
            if trial is best:
                styles |= {Kind.NAME: _TONES[Tone.HEADING], Kind.SCORE: _TONES[Tone.GOOD]}
            cells = (_cell("td", c, c.cells[row], styles.get(c.kind, "")) for c in columns)
            rows.append(f"<tr>{''.join(cells)}</tr>")
        more = sum(self._state.counts.values()) - len(trials)
        note = f"<div>and {counted(more, 'more trial')}</div>" if more > 0 else ""
        return (
            f"<table><thead><tr>{titles}</tr></thead><tbody>{''.join(rows)}</tbody></table>{note}"
        )


def _cell(tag: str, column: Column, text: str, style: str = "") -> str:
    align = "left" if column.is_prose else "right"
    return f'<{tag} style="text-align:{align};{style}">{escape(text)}</{tag}>'


def _block(lines: list[Line]) -> str:
    spans = (f'<span style="{_TONES[line.tone]}">{escape(line.text)}</span>' for line in lines)
    body = "\n".join(spans)
    return f'<pre style="white-space:pre;overflow-x:auto">{body}</pre>' if lines else ""
