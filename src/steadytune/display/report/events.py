"""When attempts ran, drivers resumed and trials were cloned.

Times here are the seconds that the run's drivers have run.
"""

from collections import defaultdict
from dataclasses import dataclass

from steadytune.experiment import records as r
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.state import RunState

_OUTCOMES = {
    Cause.COMPLETED: "completed",
    Cause.LIMIT: "completed",
    Cause.PRUNED: "stopped early",
    Cause.HELD: "paused",
    Cause.YIELDED: "paused",
}


@dataclass(slots=True)
class Span:
    """One attempt."""

    number: int  # how many the run had before it
    trial: str
    attempt: int
    start: float
    end: float | None = None
    outcome: str = "running"
    reason: str = ""


@dataclass(slots=True)
class Link:
    """One clone, from when the donor saved the checkpoint to when the trial took it."""

    number: int  # how many the run had before it
    record: r.Cloned
    saved: float
    taken: float
    is_kept: bool = True  # False once a retry has gone back to before it


class Events:
    """An observer. Its user takes what is new out of `changed_spans` and `changed_links`."""

    def __init__(self) -> None:
        self.changed_spans: dict[int, Span] = {}
        self.changed_links: dict[int, Link] = {}
        self.links: defaultdict[str, list[Link]] = defaultdict(list)  # by the trial that took it
        self.mutated: dict[str, None] = {}  # the names of the parameters that clones changed
        self.resumes: list[float] = []
        self.failures = 0
        self.clones = 0  # those that are kept
        self._spans_made = 0
        self._links_made = 0
        self._open_spans: dict[str, Span] = {}  # by trial, until its decision is settled
        self._saved_at: dict[str, float] = {}  # when each kept checkpoint was saved, by key

    def observe(self, record: r.Record, state: RunState) -> None:
        """Take in the next record of the journal."""
        now = state.elapsed
        match record:
            case r.Staged():
                self._saved_at[record.checkpoint] = now
            case r.Released() | r.Lost():
                self._saved_at.pop(record.checkpoint, None)
            case r.Cloned():
                self._add_link(record, now)
            case r.Rewound():
                self._withdraw_links(record.trial, state)
            case r.Opened() if state.drivers > 1:
                self.resumes.append(now)
            case r.Started():
                span = Span(self._spans_made, record.trial, record.attempt, start=now)
                self._spans_made += 1
                self._open_spans[record.trial] = span
                self.changed_spans[span.number] = span
            case r.Failed() | r.Decided() | r.Exited() | r.Settled():
                if record.trial in self._open_spans:
                    self._follow(self._open_spans[record.trial], record, now)

    def _add_link(self, record: r.Cloned, now: float) -> None:
        link = Link(self._links_made, record, self._saved_at[record.checkpoint], now)
        self._links_made += 1
        self.clones += 1
        self.links[record.trial].append(link)
        self.changed_links[link.number] = link
        self.mutated |= dict.fromkeys(record.changes)

    def _withdraw_links(self, trial_id: str, state: RunState) -> None:
        kept = {id(clone.record) for clone in state.trials[trial_id].clones}
        for link in self.links.get(trial_id, ()):
            if link.is_kept and id(link.record) not in kept:
                link.is_kept = False
                self.clones -= 1
                self.changed_links[link.number] = link

    def _follow(self, span: Span, record: r.TrialRecord, now: float) -> None:
        """Note how and when an attempt ends."""
        had_failed = span.outcome == "failed"
        match record:
            case r.Failed():
                span.outcome = "failed"
                span.reason = record.failure.summary
            case r.Decided() if not had_failed:
                span.outcome = _outcome_of(record)
                span.reason = record.reason
            case r.Exited():
                span.end = now
            case r.Settled():
                del self._open_spans[record.trial]
        if span.outcome == "failed" and not had_failed:
            self.failures += 1
        self.changed_spans[span.number] = span


def _outcome_of(decision: r.Decided) -> str:
    if decision.cause in _OUTCOMES:
        return _OUTCOMES[decision.cause]
    if decision.status is Status.TERMINATED:
        return "stopped early"
    return "failed" if decision.status is Status.ERROR else "interrupted"
