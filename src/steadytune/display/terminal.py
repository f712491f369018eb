"""The display for a terminal: a live table under a progress bar."""

import contextlib
import io
import os
import shutil
import sys
from collections.abc import Iterable
from time import perf_counter
from typing import Self

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from steadytune.config import CLIReporter
from steadytune.display.board import tally
from steadytune.display.narrator import Narrator
from steadytune.display.screen import Screen
from steadytune.display.summary import Line, Tone
from steadytune.display.table import Column, Kind
from steadytune.display.text import counted
from steadytune.experiment.records import Status
from steadytune.experiment.state import RunState, TrialState
from steadytune.storage.run import Run

_SHORTEST_INTERVAL_S = 0.25
_LONGEST_INTERVAL_S = 2.0
_MAX_SHARE = 0.03  # the share of the driver's time that drawing may take
_GAP = 2  # the spaces between two columns
_WIDEST_VALUE = 16
_NARROWEST_REASON = 16

_TONE_STYLES = {
    Tone.PLAIN: "",
    Tone.HEADING: "bold",
    Tone.GOOD: "bold green",
    Tone.WARNING: "yellow",
    Tone.BAD: "red",
}
_STATUS_STYLES = {
    Status.PENDING: "dim",
    Status.RUNNING: "cyan",
    Status.PAUSED: "yellow",
    Status.TERMINATED: "green",
    Status.ERROR: "red",
}
# Each entry gives the next column of its kind a place, if it fits. Any other columns come last.
_PRIORITY = (
    Kind.NAME,
    Kind.STATUS,
    Kind.SCORE,
    Kind.ITERATION,
    Kind.PARAM,
    Kind.TIME,
    Kind.PARAM,
    Kind.REASON,
    Kind.PARAM,
    Kind.METRIC,
    Kind.PARAM,
    Kind.METRIC,
)


class TerminalDisplay(Narrator):
    """Keeps a frame with the progress and the table of trials at the foot of the terminal.

    The frame is made to fit the terminal each time that it is drawn. When the run ends, it is
    written once more as ordinary output, so that it stays.
    """

    def __init__(
        self, run: Run, state: RunState, verbose: int, reporter: CLIReporter | None = None
    ) -> None:
        super().__init__(run, state, verbose, reporter)
        self._stream = sys.stdout
        self._screen = Screen(self._output)
        # The console only renders. If it wrote to stdout, a broken pipe would exit the process.
        self._console = Console(file=io.StringIO(), force_terminal=True, force_jupyter=False)
        is_unicode = self._output.encodable("━─…") == "━─…"
        self._bar_full = "━" if is_unicode else "#"
        self._bar_empty = "─" if is_unicode else "-"
        self._dots = "…" if is_unicode else "~"
        self._widths: dict[tuple[Kind, str], int] = {}  # each column's so far, by kind and title
        self._due = 0.0  # when to draw next, in the seconds of `Board.elapsed`
        self._exit = contextlib.ExitStack()

    def __enter__(self) -> Self:
        super().__enter__()
        self.refresh()
        self._exit.enter_context(self._screen.sharing())
        return self

    def __exit__(self, *error: object) -> None:
        self._exit.close()
        self._screen.write("".join(f"\n{line}" for line in self._frame()) + "\n")

    def refresh(self) -> None:
        now = self._board.elapsed
        if now >= self._due or not self._screen.is_drawn:
            began = perf_counter()
            self._screen.draw(self._frame())
            took = perf_counter() - began
            interval = max(_SHORTEST_INTERVAL_S, took / _MAX_SHARE)
            self._due = now + min(interval, _LONGEST_INTERVAL_S)

    def _say(self, lines: Iterable[Line]) -> None:
        texts = (Text(line.text, _TONE_STYLES[line.tone]) for line in lines)
        self._screen.write(self._render(texts))

    def _render(self, lines: Iterable[Text]) -> str:
        """The lines as one text, with escape codes for their styles."""
        with self._console.capture() as capture:
            self._console.print(Text("\n").join(lines), soft_wrap=True)
        return capture.get()

    def _size(self) -> tuple[int, int]:
        """The width and the height that the frame may take."""
        size = None
        with contextlib.suppress(AttributeError, OSError, ValueError):
            size = os.get_terminal_size(self._stream.fileno())
        if size is None or 0 in size:
            size = shutil.get_terminal_size()
        width, height = size
        # The cursor needs a line, and not the top one: tmux keeps what is erased from there.
        return width - 1, max(height - 2, 0)

    def _frame(self) -> list[str]:
        """The rendered lines of the frame: progress, counts, uploads, the best trial, the table."""
        width, height = self._size()
        board = self._board
        counts = (Text(text, _STATUS_STYLES[status]) for status, text in tally(self._state).items())
        lines = [self._progress(width), Text(", ").join(counts)]
        if backlog := self._backlog.describe():
            lines.append(Text(backlog, "yellow" if self._backlog.is_draining else ""))
        if best := board.best():
            described = self._output.encodable(board.describe(best))
            lines.append(Text.assemble(("Best so far: ", "bold"), described))
        # Beside its rows, the table takes a blank line, its titles and a footnote.
        if trials := self._table.rows(max(height - len(lines) - 3, 0)):
            lines += [Text(), *self._rows(trials, best, width)]
        for line in lines:
            if line.cell_len > width:
                line.truncate(max(width - 1, 0), overflow="crop")
                line.append(self._dots)
        return self._render(lines).splitlines()[:height]

    def _progress(self, width: int) -> Text:
        """The progress in words, after a bar if the run's end is known and there is room."""
        words = self._board.progress()
        fraction = self._board.fraction()
        # The bar's length depends on the width alone, or it would twitch as the words change.
        length = min(40, width - 48)
        if fraction is None or length < 8:
            return Text(words)
        full = int(length * fraction)
        return Text.assemble(
            (self._bar_full * full, "green"),
            (self._bar_empty * (length - full), "dim"),
            (f" {int(100 * fraction):3d}%", "bold"),
            f"  {words}",
        )

    def _rows(self, trials: list[TrialState], best: TrialState | None, width: int) -> list[Text]:
        """The table: its titles, a line for each trial, and a footnote on what it leaves out."""
        columns = self._table.columns(trials)
        names = columns[0].cells
        for row, trial in enumerate(trials):
            # Long names mostly differ at their ends, which cutting would lose.
            if cell_len(names[row]) > width // 6 and names[row].endswith(trial.id):
                names[row] = trial.id
        placed = self._fit(columns, width)
        gap = Text(" " * _GAP)
        titles = (Text(self._cell(column, column.title, size), "bold") for column, size in placed)
        lines = [gap.join(titles)]
        for row, trial in enumerate(trials):
            styles = {Kind.STATUS: _STATUS_STYLES[trial.status], Kind.REASON: "dim"}
            if trial is best:
                styles |= {Kind.NAME: "bold", Kind.SCORE: "bold green"}
            cells = (
                Text(self._cell(column, column.cells[row], size), styles.get(column.kind, ""))
                for column, size in placed
            )
            lines.append(gap.join(cells))
        hidden = {
            "more trial": sum(self._state.counts.values()) - len(trials),
            "more column": len(columns) - len(placed),
        }
        if notes := [counted(count, noun) for noun, count in hidden.items() if count > 0]:
            lines.append(Text(f"and {', '.join(notes)}", "dim"))
        return lines

    def _fit(self, columns: list[Column], width: int) -> list[tuple[Column, int]]:
        """The columns that fit, in their order, each with its width."""
        sizes = {}
        room = width + _GAP  # The last column needs no gap after it.
        for index in self._by_priority(columns):
            size = self._width(columns[index], width)
            if size + _GAP <= room:
                sizes[index] = size
                room -= size + _GAP
        # The reason is the last column, and takes all the room that is left.
        reason = len(columns) - 1
        if reason in sizes:
            sizes[reason] += room
        return [(columns[index], sizes[index]) for index in sorted(sizes)]

    def _by_priority(self, columns: list[Column]) -> list[int]:
        """The index of each column, those that matter most first."""
        waiting = list(range(len(columns)))
        chosen = []
        for kind in _PRIORITY:
            # Without a metric to rank by, the first that is reported matters as much as one would.
            if kind is Kind.SCORE and not self._board.metric:
                kind = Kind.METRIC
            index = next((index for index in waiting if columns[index].kind is kind), None)
            if index is not None:
                waiting.remove(index)
                chosen.append(index)
        return chosen + waiting

    def _width(self, column: Column, width: int) -> int:
        """The width that a column asks for, in a frame that is `width` wide."""
        if column.kind is Kind.REASON:
            return _NARROWEST_REASON
        texts = (column.title, *column.cells)
        needed = max(cell_len(self._output.encodable(text)) for text in texts)
        if column.kind is Kind.NAME:
            return min(needed, max(width // 3, 12))
        # Columns only ever grow, so that the table holds still.
        key = column.kind, column.title
        self._widths[key] = max(self._widths.get(key, 0), min(needed, _WIDEST_VALUE))
        return self._widths[key]

    def _cell(self, column: Column, text: str, size: int) -> str:
        """`text`, cut or padded to `size` cells of the terminal."""
        text = self._output.encodable(text)
        if cell_len(text) > size:
            if column.kind is Kind.NAME or (text == column.title and not column.is_prose):
                # A name's end says most, as in "optimizer/weight_decay" or "my_trial_17".
                # rich cuts only on the right, so the text is reversed for it.
                end = set_cell_size(text[::-1], size - 1)[::-1]
                return self._dots + end
            return set_cell_size(text, size - 1) + self._dots
        padding = "" if column.kind is Kind.REASON else " " * (size - cell_len(text))
        return text + padding if column.is_prose else padding + text
