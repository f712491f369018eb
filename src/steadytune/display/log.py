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
_BEST_INTERVAL_S = 10.0  # the least time between two lines on a new best trial
_QUIET_DRAIN_S = 1.0  # Final uploads that take less than this get no line.


class LogDisplay(Narrator):
    """Prints a line on progress now and then, and one when there is a new best trial.

    Progress lines grow further apart, so a run of days leaves a log that can be read. A
    `CLIReporter` fixes the interval, and can add the table of trials.
    """

    def __init__(
        self, run: Run, state: RunState, verbose: int, reporter: CLIReporter | None = None
    ) -> None:
        super().__init__(run, state, verbose, reporter)
        self._reporter = reporter
        self._interval = reporter.max_report_frequency if reporter else _FIRST_INTERVAL_S
        # The times below are in the seconds of `Board.elapsed`.
        self._progress_due = self._board.elapsed + self._interval
        self._best_due = 0.0
        self._announced_rank = self._leading_rank()
        self._drain_began: float | None = None
        self._drain_due = 0.0

    def refresh(self) -> None:
        now = self._board.elapsed
        if now >= self._best_due:
            self._announce_new_best(now)
        if self._backlog.is_draining:
            self._show_drain(now)
            return
        self._drain_began = None
        if now >= self._progress_due:
            self._show_progress(now)

    def _announce_new_best(self, now: float) -> None:
        leading_rank = self._leading_rank()
        if leading_rank > self._announced_rank:
            self._announced_rank = leading_rank
            self._best_due = now + _BEST_INTERVAL_S
            (leader,) = self._board.leaders(1)
            self._say([Line(f"New best: {self._board.describe(leader)}")])

    def _show_progress(self, now: float) -> None:
        """Print the progress line, and decide when the next one is due."""
        board = self._board
        if self._reporter is None:
            self._interval = min(2 * self._interval, _LONGEST_INTERVAL_S)
        self._progress_due = now + self._interval
        counts = ", ".join(tally(self._state).values())
        parts = [board.progress(), counts, self._backlog.describe()]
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
        padded = []
        for column in self._table.columns(self._table.rows()):
            cells = [column.title, *column.cells]
            width = max(map(len, cells))
            padded.append([cell.ljust(width) for cell in cells])
        self._say(Line("  ".join(row).rstrip()) for row in zip(*padded, strict=True))

    def _show_drain(self, now: float) -> None:
        """Tell of the uploads that remain when no trial runs.

        These lines have their own clock. Progress lines may by now be ten minutes apart, and the
        run would seem to hang at its end.
        """
        if self._drain_began is None:
            self._drain_began = now
            self._drain_due = now + _QUIET_DRAIN_S
        elif now >= self._drain_due:
            wait = min(max(now - self._drain_began, _FIRST_INTERVAL_S), _LONGEST_INTERVAL_S)
            self._drain_due = now + wait
            self._say([Line(self._backlog.describe())])

    def _leading_rank(self) -> Rank:
        """The best rank among trials that have stopped. A running one may improve every step."""
        leaders = self._board.leaders(1)
        score = self._board.scores[leaders[0].id] if leaders else None
        return rank(score, self._state.opened.mode)
