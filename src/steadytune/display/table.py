"""The table of trials as safe text, for a terminal or a notebook to lay out."""

import enum
import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from steadytune.config import CLIReporter, titles
from steadytune.display.board import Board, name_of, scalars
from steadytune.display.text import brief, clip, duration, shorten
from steadytune.experiment.records import Mode, Status
from steadytune.experiment.state import TrialState
from steadytune.experiment.steps import rank
from steadytune.experiment.trial import searched
from steadytune.experiment.values import decode, flatten

_MAX_PARAMS = 12


class Kind(enum.Enum):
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
    kind: Kind
    title: str
    cells: list[str]

    @property
    def is_prose(self) -> bool:
        return self.kind in (Kind.NAME, Kind.STATUS, Kind.REASON)


class Table:
    """Remembers its columns, so that they stay put while trials come and go."""

    def __init__(self, board: Board, mode: Mode | None, choice: CLIReporter) -> None:
        self._board = board
        self._mode = mode
        self._choice = choice
        self._metrics = titles(choice.metric_columns)
        self._params = titles(choice.parameter_columns)

    def rows(self, room: float = math.inf) -> list[TrialState]:
        board = self._board
        trials = board.shown(int(min(room, self._choice.max_progress_rows)))
        if self._choice.sort_by_metric:
            trials.sort(key=lambda t: rank(board.scores.get(t.id), self._mode), reverse=True)
        return trials

    def columns(self, trials: list[TrialState]) -> list[Column]:
        choice = self._choice
        metric = self._board.metric
        scores = self._board.scores
        steps = [trial.last for trial in trials]
        if choice.metric_columns is None:
            for step in filter(None, steps):
                names = (name for name, _ in scalars(step.metrics) if name != metric)
                _extend(self._metrics, islice(names, choice.infer_limit), choice.infer_limit)
        if choice.parameter_columns is None:
            params = [searched(trial) for trial in trials]
            _extend(self._params, (name for chosen in params for name in chosen), _MAX_PARAMS)
        else:
            params = [flatten(decode(trial.config)) | searched(trial) for trial in trials]

        width = choice.max_column_length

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
        for name, title in self._params.items():
            cells = [_cell(row[name], width) if name in row else "" for row in params]
            columns.append(column(Kind.PARAM, title, cells))
        return [*columns, Column(Kind.REASON, "reason", [_reason(trial) for trial in trials])]


def _cell(value: object, width: int) -> str:
    return shorten(brief(value, limit=width), width)


def _extend(known: dict[str, str], names: Iterable[str], limit: int) -> None:
    for name in names:
        if len(known) == limit:
            return
        known.setdefault(name, name)


def _reason(trial: TrialState) -> str:
    if trial.decision:
        return clip(trial.decision.reason, 200)
    if trial.status is Status.RUNNING:
        return f"attempt {trial.attempts}" if trial.failures else ""
    return clip(trial.reason, 200)
