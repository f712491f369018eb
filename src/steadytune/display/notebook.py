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
_BLUE = "color:#2f81d8"
_GREEN = "color:#2a9147"
_AMBER = "color:#b57d00"
_RED = "color:#e0443e"
_TONE_STYLES = {
    Tone.PLAIN: "",
    Tone.HEADING: "font-weight:bold",
    Tone.GOOD: f"font-weight:bold;{_GREEN}",
    Tone.WARNING: _AMBER,
    Tone.BAD: _RED,
}
_STATUS_STYLES = {
    Status.PENDING: "",
    Status.RUNNING: _BLUE,
    Status.PAUSED: _AMBER,
    Status.TERMINATED: _GREEN,
    Status.ERROR: _RED,
}


class NotebookDisplay(Narrator):
    """Shows the opening lines, the progress, the table and at last the summary, in one output."""

    def __init__(
        self, run: Run, state: RunState, verbose: int, reporter: CLIReporter | None = None
    ) -> None:
        super().__init__(run, state, verbose, reporter)
        self._opening = summary.opening(run, state)
        self._closing: list[Line] = []
        self._handle: Any = None  # IPython's handle on the output, once it has been shown
        self._due = 0.0  # when to update it next, in the seconds of `Board.elapsed`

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

    def _tell_failure(self, trial: TrialState, failure: Failure) -> None:
        # By default the table tells of a failure, so that the cell gets no second output.
        if self._verbose >= 2:
            super()._tell_failure(trial, failure)

    def _show(self) -> None:
        """Make or replace the output, as HTML and as plain text."""
        self._due = self._board.elapsed + _INTERVAL_S
        best = self._board.best()
        status = self._status_lines(best)
        parts = (
            _lines_html(self._opening),
            _bar_html(self._board.fraction()),
            _lines_html(status),
            self._table_html(best),
            _lines_html(self._closing),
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

    def _status_lines(self, best: TrialState | None) -> list[Line]:
        board = self._board
        counts = ", ".join(tally(self._state).values())
        lines = [Line(board.progress() + (f"; {counts}" if counts else ""))]
        if backlog := self._backlog.describe():
            lines.append(Line(backlog, Tone.WARNING if self._backlog.is_draining else Tone.PLAIN))
        if best and not self._closing:
            lines.append(Line(f"Best so far: {board.describe(best)}", Tone.GOOD))
        return lines

    def _table_html(self, best: TrialState | None) -> str:
        """The table of trials with `best` highlighted, and a note on how many it leaves out."""
        trials = self._table.rows()
        if not trials:
            return ""
        columns = self._table.columns(trials)
        titles = "".join(_cell_html("th", column, column.title) for column in columns)
        rows = []
        for row, trial in enumerate(trials):
            styles = {Kind.STATUS: _STATUS_STYLES[trial.status]}
            if trial is best:
                styles |= {
                    Kind.NAME: _TONE_STYLES[Tone.HEADING],
                    Kind.SCORE: _TONE_STYLES[Tone.GOOD],
                }
            cells = (
                _cell_html("td", column, column.cells[row], styles.get(column.kind, ""))
                for column in columns
            )
            rows.append(f"<tr>{''.join(cells)}</tr>")
        more = sum(self._state.counts.values()) - len(trials)
        note = f"<div>and {counted(more, 'more trial')}</div>" if more > 0 else ""
        return (
            f"<table><thead><tr>{titles}</tr></thead><tbody>{''.join(rows)}</tbody></table>{note}"
        )


def _bar_html(fraction: float | None) -> str:
    if fraction is None:
        return ""
    return f'<progress value="{fraction:.4f}" style="width:24em"></progress>'


def _cell_html(tag: str, column: Column, text: str, style: str = "") -> str:
    align = "left" if column.is_prose else "right"
    return f'<{tag} style="text-align:{align};{style}">{escape(text)}</{tag}>'


def _lines_html(lines: list[Line]) -> str:
    spans = (
        f'<span style="{_TONE_STYLES[line.tone]}">{escape(line.text)}</span>' for line in lines
    )
    body = "\n".join(spans)
    return f'<pre style="white-space:pre;overflow-x:auto">{body}</pre>' if lines else ""
