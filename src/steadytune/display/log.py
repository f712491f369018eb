"""The display for a file or a pipe: few lines, and no escape codes."""

from steadytune.config import CLIReporter
from steadytune.display.board import tally
from steadytune.display.narrator import Narrator
from steadytune.display.summary import Line
from steadytune.experiment.state import RunState
from steadytune.experiment.steps import Rank, rank
from steadytune.storage.run import Run

_FIRST_INTERVAL_S = 5.0
_LONGEST_INTERVAL_S = 600.0
_BEST_INTERVAL_S = 10.0
_QUIET_DRAIN_S = 1.0


class LogDisplay(Narrator):
    """Progress lines grow further apart, so a run of days leaves a log that can be read."""

    def __init__(
        self, run: Run, state: RunState, verbose: int, reporter: CLIReporter | None = None
    ) -> None:
        super().__init__(run, state, verbose, reporter)
        self._reporter = reporter
        self._interval = reporter.max_report_frequency if reporter else _FIRST_INTERVAL_S
        self._progress_due = self._board.elapsed + self._interval
        self._best_due = 0.0
        self._announced = self._lead()
        self._drain_began: float | None = None
        self._drain_due = 0.0

    def refresh(self) -> None:
        board = self._board
        now = self._board.elapsed
        if now >= self._best_due and (lead := self._lead()) > self._announced:
            self._announced = lead
            self._best_due = now + _BEST_INTERVAL_S
            self._say([Line(f"New best: {board.describe(board.leaders(1)[0])}")])
        if self._backlog.is_draining:
            return self._show_drain(now)
        self._drain_began = None
        if now >= self._progress_due:
            if self._reporter is None:
                self._interval = min(2 * self._interval, _LONGEST_INTERVAL_S)
            self._progress_due = now + self._interval
            parts = [
                board.progress(),
                ", ".join(tally(self._state).values()),
                self._backlog.describe(),
            ]
            if best := board.best():
                parts.append(f"best so far {board.describe(best, with_params=False)}")
            self._say([Line("; ".join(filter(None, parts)))])
            if self._reporter and self._reporter.print_intermediate_tables is not False:
                self._say_table()

    def summarise(self) -> None:
        if self._reporter:
            self._say_table()
        super().summarise()

    def _say_table(self) -> None:
        columns = [[each.title, *each.cells] for each in self._table.columns(self._table.rows())]
        padded = [[cell.ljust(max(map(len, cells))) for cell in cells] for cells in columns]
        self._say(Line("  ".join(row).rstrip()) for row in zip(*padded, strict=True))

    def _show_drain(self, now: float) -> None:
        """It has a clock of its own, or a long run would seem to hang at its end."""
        if self._drain_began is None:
            self._drain_began = now
            self._drain_due = now + _QUIET_DRAIN_S
        elif now >= self._drain_due:
            wait = min(max(now - self._drain_began, _FIRST_INTERVAL_S), _LONGEST_INTERVAL_S)
            self._drain_due = now + wait
            self._say([Line(self._backlog.describe())])

    def _lead(self) -> Rank:
        """The best score among trials that have stopped. A running one may improve every step."""
        leaders = self._board.leaders(1)
        return rank(self._board.scores[leaders[0].id] if leaders else None, self._state.opened.mode)
