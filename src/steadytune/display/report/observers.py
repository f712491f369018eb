"""What the page needs of the journal beyond the state. None of these keeps a whole history."""

from collections.abc import Iterable
from dataclasses import dataclass

from steadytune.experiment import records as r
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.state import RunState

MAX_POINTS = 200  # of one curve

_OUTCOMES = {
    Cause.COMPLETED: "completed",
    Cause.LIMIT: "completed",
    Cause.PRUNED: "stopped early",
    Cause.HELD: "paused",
    Cause.YIELDED: "paused",
}


@dataclass(slots=True)
class Span:
    """One attempt. Times here are the seconds that the run's drivers have run."""

    trial: str
    attempt: int
    start: float
    end: float | None = None
    outcome: str = "running"
    reason: str = ""


@dataclass(slots=True)
class Link:
    """One clone, from when the donor saved the checkpoint to when the trial took it."""

    record: r.Cloned
    saved: float
    taken: float


class Events:
    """When attempts ran, drivers resumed and trials were cloned."""

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self.resumes: list[float] = []
        self.links: list[Link] = []
        self.reported: dict[str, float] = {}  # when each trial last did
        self._latest: dict[str, Span] = {}  # until its decision is settled
        self._saved: dict[str, float] = {}

    def observe(self, record: r.Record, state: RunState) -> None:
        now = state.elapsed
        match record:
            case r.Reported():
                self.reported[record.trial] = now
            case r.Staged():
                self._saved[record.checkpoint] = now
            case r.Released() | r.Lost():
                self._saved.pop(record.checkpoint, None)
            case r.Cloned():
                self.links.append(Link(record, self._saved[record.checkpoint], now))
            case r.Opened() if state.drivers > 1:
                self.resumes.append(now)
            case r.Started():
                self._latest[record.trial] = Span(record.trial, record.attempt, now)
                self.spans.append(self._latest[record.trial])
            case r.TrialRecord() if span := self._latest.get(record.trial):
                self._follow(span, record, now)

    def _follow(self, span: Span, record: r.TrialRecord, now: float) -> None:
        match record:
            case r.Failed():
                span.outcome = "failed"
                span.reason = record.failure.summary
            case r.Decided() if span.outcome != "failed":
                other = "failed" if record.status is Status.ERROR else "interrupted"
                span.outcome = _OUTCOMES.get(record.cause, other)
                span.reason = record.reason
            case r.Exited():
                span.end = now
            case r.Settled():
                del self._latest[record.trial]


class Curve:
    """Evenly spaced points of one history, and its newest. The spacing doubles as it grows."""

    def __init__(self) -> None:
        self.points: list[tuple[int, float]] = []
        self.stride = 1
        self._since = 0  # how far the newest point is past the last evenly spaced one

    def add(self, position: int, value: float) -> None:
        if self._since:
            self.points.pop()
        elif len(self.points) >= MAX_POINTS:
            # The count is even, so the last point falls midway in the wider spacing.
            self.points = self.points[::2]
            self.stride = 2 * self.stride
            self._since = self.stride // 2
        self._since = (self._since + 1) % self.stride
        self.points.append((position, value))

    def cut(self, length: int) -> None:
        while self.points and self.points[-1][0] > length:
            self.points.pop()
            self._since = 0


class Curves:
    """The learning curves of some trials."""

    def __init__(self, metric: str, trials: Iterable[str]) -> None:
        self._metric = metric
        self.curves = {trial: Curve() for trial in trials}

    def observe(self, record: r.Record, state: RunState) -> None:
        if isinstance(record, r.Reported | r.Amended | r.Rewound) and (
            curve := self.curves.get(record.trial)
        ):
            trial = state.trials[record.trial]
            curve.cut(trial.length - 1)
            if trial.last and (value := trial.last.number(self._metric)) is not None:
                curve.add(trial.length, value)
