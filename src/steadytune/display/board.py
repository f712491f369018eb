"""Where a run stands, kept up record by record so that showing it never scans the trials."""

import bisect
import math
from collections.abc import Iterator
from itertools import chain, islice
from time import monotonic
from typing import Any

from steadytune.display.text import brief, clip, duration, pairs
from steadytune.experiment import records as r
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import AUTO_KEYS, Rank, rank
from steadytune.experiment.trial import searched
from steadytune.experiment.values import TAG, Encoded, decode

_MAX_RECENT = 32
_STATUS_WORDS = {
    Status.RUNNING: "running",
    Status.PENDING: "pending",
    Status.PAUSED: "paused",
    Status.TERMINATED: "terminated",
    Status.ERROR: "failed",
}

# A sort key that is greater for better trials: the score's rank, minus the index, and the id.
_SortKey = tuple[Rank, int, str]


class Board:
    """The best and the recent trials. A trial's score is its metric as it last reported it."""

    def __init__(self, state: RunState) -> None:
        self.state = state
        self.metric = state.opened.metric if state.opened.mode else None
        self.scores: dict[str, float] = {}  # by trial id
        self._began = monotonic() - state.elapsed
        self._recent: dict[str, TrialState] = {}  # the trials that stopped last, oldest first
        # The ranking is worst first, and leaves out the running trials. They are few and their
        # scores change often, so `best` ranks them on demand.
        self._ranking: list[_SortKey] = []
        self._sort_keys: dict[str, _SortKey] = {}  # what `_ranking` holds, by trial id
        for trial in state.listed():
            if trial.attempts:
                self._rescore(trial)
                self._place(trial)

    def observe(self, record: r.Record) -> None:
        if type(record) is r.Reported or type(record) is r.Amended:
            self._rescore(self.state.trials[record.trial])
        elif isinstance(record, (r.Started, r.Exited, r.Settled, r.Rewound)):
            trial = self.state.trials[record.trial]
            if isinstance(record, r.Rewound):
                self.scores.pop(trial.id, None)
                self._rescore(trial)
            self._place(trial)

    def _rescore(self, trial: TrialState) -> None:
        for step in (trial.last, trial.scored):  # The last result may lack the metric.
            if self.metric and step and (score := step.number(self.metric)) is not None:
                self.scores[trial.created.trial] = score
                return

    def _place(self, trial: TrialState) -> None:
        """Take a trial out of the ranking and the recent ones, and put it back if it is at rest.

        A trial that runs, or that a restart has replaced, stays out.
        """
        self._recent.pop(trial.id, None)
        if old := self._sort_keys.pop(trial.id, None):
            del self._ranking[bisect.bisect_left(self._ranking, old)]
        if trial.attempt or trial.cause is Cause.REPLACED:
            return
        self._recent[trial.id] = trial
        if len(self._recent) > _MAX_RECENT:
            del self._recent[next(iter(self._recent))]
        if key := self._sort_key(trial):
            self._sort_keys[trial.id] = key
            bisect.insort(self._ranking, key)

    def _sort_key(self, trial: TrialState) -> _SortKey | None:
        """A key that is greater for better trials, or None for one that cannot be the best."""
        score = self.scores.get(trial.id, math.nan)
        if isinstance(score, float) and not math.isfinite(score):
            return None
        if self.state.opened.constraints and self.state.constraints.missed(trial.number):
            return None
        return rank(score, self.state.opened.mode), -trial.index, trial.id

    def leaders(self, count: int) -> list[TrialState]:
        """The best trials that are not running, best first."""
        keys = islice(reversed(self._ranking), count)
        return [self.state.trials[trial_id] for _, _, trial_id in keys]

    def best(self) -> TrialState | None:
        """The best trial so far, running or not."""
        running = filter(None, map(self._sort_key, self.state.running.values()))
        top = max(chain(running, self._ranking[-1:]), default=None)
        if top is None:
            return None
        _, _, trial_id = top
        return self.state.trials[trial_id]

    def shown(self, count: int) -> list[TrialState]:
        """Up to `count` trials: those that run, then the best, then those that ended last."""
        running = dict(islice(self.state.running.items(), count))
        room = count - len(running)  # The best get up to half of this, rounded up.
        leaders = self.leaders(room)
        best = {trial.id: trial for trial in leaders[: (room + 1) // 2]}
        others = (trial for trial in reversed(self._recent.values()) if trial.id not in best)
        recent = {trial.id: trial for trial in islice(others, room - len(best))}
        return list((running | best | recent).values())

    @property
    def elapsed(self) -> float:
        """Seconds that the run has run, with those of its earlier drivers."""
        return self.state.elapsed if self.state.closed else monotonic() - self._began

    @property
    def finished(self) -> int:
        return self.state.counts[Status.TERMINATED] + self.state.counts[Status.ERROR]

    @property
    def total(self) -> int | None:
        """How many trials the run will have, if that is known."""
        planned = self.state.opened.planned
        return None if planned is None else max(planned, self.finished + self.state.unfinished)

    def fraction(self) -> float | None:
        """How near the run is to the nearer of its ends, in trials or in time."""
        fractions = []
        if total := self.total:
            fractions.append(self.finished / total)
        if budget := self.state.opened.time_budget_s:
            fractions.append(self.elapsed / budget)
        return min(max(fractions), 1.0) if fractions else None

    def progress(self) -> str:
        """As in `12/32 finished in 1m05s of 10m00s`."""
        total = "" if self.total is None else f"/{self.total:,}"
        budget = self.state.opened.time_budget_s
        limit = f" of {duration(budget)}" if budget and math.isfinite(budget) else ""
        return f"{self.finished:,}{total} finished in {duration(self.elapsed)}{limit}"

    def describe(self, trial: TrialState, with_params: bool = True) -> str:
        """A scored trial, as in `loss=0.12 from train_3 (lr=0.01)`."""
        score = f"{clip(self.metric or '', 60)}={brief(self.scores[trial.id], 6)}"
        params = pairs(searched(trial)) if with_params else ""
        source = name_of(trial) + (f" ({params})" if params else "")
        if self.state.opened.repeats > 1:
            source = f"one repeat, {source}"
        if trial.status is Status.ERROR:
            source += ", which failed"
        return f"{score} from {source}"


def name_of(trial: TrialState) -> str:
    """A trial's name, safe to print and not too long."""
    return clip(trial.created.name, 100)


def tally(state: RunState) -> dict[Status, str]:
    """As in `4 running`, for each status that some trial has."""
    counts = state.counts
    return {key: f"{counts[key]:,} {word}" for key, word in _STATUS_WORDS.items() if counts[key]}


def scalars(metrics: Encoded, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The numbers and texts of a result by flat name, without decoding its arrays."""
    for key, value in metrics.items():
        name = prefix + key
        if name in AUTO_KEYS:
            continue
        if isinstance(value, int | float | str):
            yield name, value
        elif isinstance(value, dict) and TAG not in value:
            yield from scalars(value, f"{name}/")
        elif isinstance(value, dict) and value[TAG] == "float":
            yield name, decode(value)
