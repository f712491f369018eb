"""The table of trials as safe text, for a terminal or a notebook to lay out."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from steadytune.display.board import Board, name_of, scalars, searched
from steadytune.display.text import brief, clip, duration
from steadytune.experiment.records import Status
from steadytune.experiment.state import TrialState

MAX_ROWS = 20
_MAX_METRICS = 4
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

    def __init__(self, board: Board) -> None:
        self._board = board
        self._metrics: list[str] = []
        self._params: list[str] = []

    def columns(self, trials: list[TrialState]) -> list[Column]:
        metric, scores = self._board.metric, self._board.scores
        steps = [trial.last for trial in trials]
        params = [searched(trial) for trial in trials]
        for step in filter(None, steps):
            names = (name for name, _ in scalars(step.metrics) if name != metric)
            _extend(self._metrics, islice(names, _MAX_METRICS), _MAX_METRICS)
        _extend(self._params, (name for chosen in params for name in chosen), _MAX_PARAMS)

        def column(kind: Kind, title: str, cells: Iterable[object]) -> Column:
            texts = ["" if cell is None else brief(cell) for cell in cells]
            return Column(kind, clip(title, 40), texts)

        columns = [
            Column(Kind.NAME, "trial", [name_of(trial) for trial in trials]),
            column(Kind.STATUS, "status", (trial.status.value for trial in trials)),
            column(Kind.ITERATION, "iter", (step and step.iteration for step in steps)),
            column(Kind.TIME, "time", (step and duration(step.total) for step in steps)),
        ]
        if metric:
            columns.append(column(Kind.SCORE, metric, (scores.get(trial.id) for trial in trials)))
        for name in self._metrics:
            columns.append(column(Kind.METRIC, name, (step and step.get(name) for step in steps)))
        for name in self._params:
            cells = [brief(chosen[name]) if name in chosen else "" for chosen in params]
            columns.append(column(Kind.PARAM, name, cells))
        return [*columns, Column(Kind.REASON, "reason", [_reason(trial) for trial in trials])]


def _extend(known: list[str], names: Iterable[str], limit: int) -> None:
    for name in names:
        if len(known) == limit:
            return
        if name not in known:
            known.append(name)


def _reason(trial: TrialState) -> str:
    if trial.decision:
        return clip(trial.decision.reason, 200)
    if trial.status is Status.RUNNING:
        return f"attempt {trial.attempts}" if trial.failures else ""
    return clip(trial.reason, 200)
