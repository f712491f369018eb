"""The table of trials as safe text, for a terminal or a notebook to lay out."""

import enum
import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from steadytune.config import CLIReporter, titles
from steadytune.display.board import Board, name_of, scalars
from steadytune.display.text import brief, clip, duration, shorten
from steadytune.experiment.goal import Constraints
from steadytune.experiment.records import Mode, Status
from steadytune.experiment.repeats import repeat_of
from steadytune.experiment.state import TrialState
from steadytune.experiment.steps import Rank, rank
from steadytune.experiment.trial import searched
from steadytune.experiment.values import decode, flatten

_MAX_PARAMS = 12


class Kind(enum.Enum):
    """What a column holds. That decides its style, and its priority in a narrow terminal."""

    NAME = enum.auto()
    STATUS = enum.auto()
    ITERATION = enum.auto()
    TIME = enum.auto()
    SCORE = enum.auto()
    METRIC = enum.auto()
    PARAM = enum.auto()
    REASON = enum.auto()


@dataclass(frozen=True)
class Column:
    """A title, and one text for each trial that is shown."""

    kind: Kind
    title: str
    cells: list[str]

    @property
    def is_prose(self) -> bool:
        """Whether it holds words, which are aligned left, and not values, which align right."""
        return self.kind in (Kind.NAME, Kind.STATUS, Kind.REASON)


class Table:
    """Chooses the trials and the columns to show, as the user's `CLIReporter` asks.

    It remembers its columns, so that they stay put while trials come and go.
    """

    def __init__(self, board: Board, mode: Mode | None, reporter: CLIReporter) -> None:
        self._board = board
        self._mode = mode
        self._reporter = reporter
        # These map the name of each metric and parameter that has a column to its title.
        self._metrics = titles(reporter.metric_columns)
        self._params = titles(reporter.parameter_columns)

    def rows(self, room: float = math.inf) -> list[TrialState]:
        """The trials to show, when there is room for at most `room` of them."""
        board = self._board
        trials = board.shown(int(min(room, self._reporter.max_progress_rows)))
        if self._reporter.sort_by_metric:
            trials.sort(key=self._merit, reverse=True)
        return trials

    def _merit(self, trial: TrialState) -> tuple[bool, Rank]:
        is_feasible = not self._board.state.constraints.missed(trial.number)
        return is_feasible, rank(self._board.scores.get(trial.id), self._mode)

    def columns(self, trials: list[TrialState]) -> list[Column]:
        """The columns for these trials. The first is the name, and the last is the reason."""
        reporter = self._reporter
        metric = self._board.metric
        scores = self._board.scores
        steps = [trial.last for trial in trials]
        state = self._board.state
        if reporter.metric_columns is None:
            goals = (*state.opened.objectives, *state.constraints.metrics)
            self._metrics |= {name: name for name in goals if name != metric}
            self._infer_metrics(trials)
        if reporter.parameter_columns is None:
            params = [searched(trial) for trial in trials]
            _add_columns(self._params, (name for chosen in params for name in chosen), _MAX_PARAMS)
        else:
            params = [flatten(decode(trial.config)) | searched(trial) for trial in trials]

        width = reporter.max_column_length

        def column(kind: Kind, title: str, cells: Iterable[object]) -> Column:
            texts = ["" if cell is None else _cell(cell, width) for cell in cells]
            return Column(kind, clip(title, width), texts)

        columns = [
            Column(Kind.NAME, "trial", [name_of(trial) for trial in trials]),
            column(Kind.STATUS, "status", (trial.status.value for trial in trials)),
            column(Kind.ITERATION, "iter", (step and step.iteration for step in steps)),
            column(Kind.TIME, "time", (step and duration(step.total) for step in steps)),
        ]
        if metric:
            title = self._metrics.get(metric, metric)
            columns.append(column(Kind.SCORE, title, (scores.get(trial.id) for trial in trials)))
        for name, title in self._metrics.items():
            if name != metric:
                cells = [step.get(name) if step else None for step in steps]
                columns.append(column(Kind.METRIC, title, cells))
        if state.constraints:
            verdicts = (_verdict(state.constraints, trial) for trial in trials)
            columns.append(column(Kind.METRIC, "feasible", verdicts))
        if state.opened.repeats > 1:
            repeats = (repeat_of(trial.created) for trial in trials)
            columns.append(column(Kind.METRIC, "repeat", repeats))
        for name, title in self._params.items():
            cells = [_cell(row[name], width) if name in row else "" for row in params]
            columns.append(column(Kind.PARAM, title, cells))
        return [*columns, Column(Kind.REASON, "reason", [_reason(trial) for trial in trials])]

    def _infer_metrics(self, trials: list[TrialState]) -> None:
        """Give a column to the first few metrics that trials report, besides the run's own."""
        limit = self._reporter.infer_limit
        for trial in trials:
            if trial.last:
                reported = scalars(trial.last.metrics)
                names = (name for name, _ in reported if name != self._board.metric)
                _add_columns(self._metrics, islice(names, limit), limit)


def _verdict(constraints: Constraints, trial: TrialState) -> str | None:
    """Whether a trial meets the constraints, or None while that depends on a missing metric."""
    measured = constraints.measured(trial.number)
    if measured.missed(trial.number):
        return "no"
    return "yes" if measured == constraints else None


def _cell(value: object, width: int) -> str:
    return shorten(brief(value, limit=width), width)


def _add_columns(known: dict[str, str], names: Iterable[str], limit: int) -> None:
    """Add each new name to `known` as its own title, until that holds `limit` columns."""
    for name in names:
        if len(known) >= limit:
            return
        known.setdefault(name, name)


def _reason(trial: TrialState) -> str:
    if trial.decision:
        return clip(trial.decision.reason, 200)
    if trial.status is Status.RUNNING:
        return f"attempt {trial.attempts}" if trial.failures else ""
    return clip(trial.reason, 200)
