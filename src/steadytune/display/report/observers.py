"""What the page needs of the journal beyond the state. None of these keeps a whole history."""

from collections.abc import Iterable
from dataclasses import dataclass

from steadytune.experiment import records as r
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.state import RunState

MAX_POINTS = 200  # the most that one curve keeps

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
        self.reported_at: dict[str, float] = {}  # when each trial last reported
        self._open_spans: dict[
            str, Span
        ] = {}  # each trial's attempt, until its decision is settled
        self._saved_at: dict[str, float] = {}  # when each kept checkpoint was saved, by key

    def observe(self, record: r.Record, state: RunState) -> None:
        """Take in the next record of the journal."""
        now = state.elapsed
        match record:
            case r.Reported():
                self.reported_at[record.trial] = now
            case r.Staged():
                self._saved_at[record.checkpoint] = now
            case r.Released() | r.Lost():
                self._saved_at.pop(record.checkpoint, None)
            case r.Cloned():
                self.links.append(Link(record, self._saved_at[record.checkpoint], now))
            case r.Opened() if state.drivers > 1:
                self.resumes.append(now)
            case r.Started():
                span = Span(record.trial, record.attempt, start=now)
                self._open_spans[record.trial] = span
                self.spans.append(span)
            case r.TrialRecord() if record.trial in self._open_spans:
                self._follow(self._open_spans[record.trial], record, now)

    def _follow(self, span: Span, record: r.TrialRecord, now: float) -> None:
        """Note how and when an attempt ends."""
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
                del self._open_spans[record.trial]


class Curve:
    """Evenly spaced points of one history, and its newest. The spacing doubles as it grows."""

    def __init__(self) -> None:
        self.points: list[tuple[int, float]] = []  # a result's position, from 1, and its value
        self.stride = 1
        self._since = 0  # how far the newest point is past the last evenly spaced one

    def add(self, position: int, value: float) -> None:
        """Add the newest point. The one before it stays only if it falls on the spacing."""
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
        """Drop the points that lie beyond the first `length` results."""
        while self.points and self.points[-1][0] > length:
            self.points.pop()
            self._since = 0


class Curves:
    """The learning curves of some trials."""

    def __init__(self, metric: str, trials: Iterable[str]) -> None:
        self._metric = metric
        self.curves = {trial: Curve() for trial in trials}

    def observe(self, record: r.Record, state: RunState) -> None:
        if not isinstance(record, r.Reported | r.Amended | r.Rewound):
            return
        curve = self.curves.get(record.trial)
        if curve is None:
            return
        # After each of these records, the curve must end with the trial's last result.
        trial = state.trials[record.trial]
        curve.cut(trial.length - 1)
        value = trial.last.number(self._metric) if trial.last else None
        if value is not None:
            curve.add(trial.length, value)
