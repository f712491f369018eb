"""What the page shows, as JSON. All text in it is plain, and the page's script escapes it.

A section that cannot be drawn has only `empty`, the reason. Plots name a trial by its table row.
"""

import time
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, TypeAlias

from steadytune.display.report.observers import MAX_POINTS, Curves, Events
from steadytune.display.report.parameters import (
    axis,
    cell,
    cells,
    evenly,
    importance,
    is_drawable,
)
from steadytune.display.spelling import searched_first
from steadytune.display.text import brief, clip, counted, duration, safe
from steadytune.errors import check_mode
from steadytune.experiment.history import LastValues
from steadytune.experiment.records import Mode
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import is_finite, rank
from steadytune.experiment.values import decode
from steadytune.experiment.winner import Winner, caveats, choose
from steadytune.results.result import RunView, metric_advice
from steadytune.storage.run import Run

Section: TypeAlias = dict[str, Any]

MAX_CURVES = 100
MAX_LINES = 300
MAX_DOTS = 2000
MAX_SPANS = 3000
MAX_LINKS = 1000
MAX_AXES = 10
MAX_COLUMNS = 40


def content_of(run: Run, metric: str | None, mode: str | None) -> Section:
    check_mode("mode", mode)
    events = Events()
    state = run.read([events])
    view = RunView(run, state)
    # Of several objectives, the page ranks by the first.
    own = state.opened.metric or next(iter(view.goals), None)
    name = own if metric is None else metric
    scores = {} if name is None else _scores(run, state, name, metric not in (None, own))
    # The run's mode says nothing about another metric.
    if metric and not mode and metric != own and metric not in view.goals:
        raise ValueError(f"Is a lower or a higher {metric!r} better? Pass --mode min or max.")
    goal = None
    if metric or mode or name in view.goals:
        goal = view.objective(name, mode)
    return _Content(run, state, events, goal, scores if goal else {}).whole()


def _scores(run: Run, state: RunState, metric: str, must_exist: bool) -> dict[str, float]:
    """Each trial's last value, which `get_best_result` ranks by too."""
    steps = {trial.id: trial.last for trial in state.listed() if trial.last}
    found = {trial: step.number(metric) for trial, step in steps.items()}
    sparse = LastValues(metric)
    if None in found.values():
        run.read([sparse], state.entries)
        found = {trial: sparse.values.get(trial) for trial in found}
    scores = {trial: value for trial, value in found.items() if value is not None}
    if must_exist and not scores:
        advice = metric_advice(metric, [*sparse.examples.values(), *steps.values()])
        raise ValueError(f"No trial has reported a number for {metric!r}.{advice}")
    return scores


class _Content:
    def __init__(
        self,
        run: Run,
        state: RunState,
        events: Events,
        goal: tuple[str, Mode] | None,
        scores: dict[str, float],
    ) -> None:
        self.run = run
        self.state = state
        self.events = events
        self.scores = scores
        self.metric: str | None = goal[0] if goal else None
        self.mode: Mode | None = goal[1] if goal else None
        self.trials = state.listed()
        self.rows = {trial.id: row for row, trial in enumerate(self.trials)}
        self.params = {trial.id: cells(trial) for trial in self.trials}
        uses = Counter(name for row in self.params.values() for name in row)
        self.names = [name for name, _ in uses.most_common()]
        finite = [trial for trial in self.trials if is_drawable(scores.get(trial.id))]
        self.ranked = sorted(finite, key=self._rank, reverse=True)  # a tie keeps its order
        # An infinite repeat counts against its config, though no plot can show it.
        usable = {key: v for key, v in scores.items() if is_drawable(v) or not is_finite(v)}
        self.winner = choose(state, usable, self.mode, finite=True) if self.mode else None
        if self.winner:  # The plots mark the first as the best.
            best = self.winner.trial
            self.ranked = [best, *(trial for trial in self.ranked if trial is not best)]

    def whole(self) -> Section:
        if self.metric and self.mode and self.ranked:
            plots = {
                "progress": self._progress(),
                "curves": self._curves(self.metric),
                "parallel": self._parallel(self.metric),
                "importance": importance(self.trials, self.scores, self.mode),
            }
        else:
            plots = {}
        if self.events.spans:
            plots["timeline"] = self._timeline()
        if any(trial.clones for trial in self.trials):
            plots["lineage"] = self._lineage()
        return {"header": self._header(), "plots": plots, "table": self._table()}

    def _rank(self, trial: TrialState) -> tuple[bool, float]:
        return rank(self.scores[trial.id], self.mode)

    def _chosen(self, limit: int) -> tuple[list[TrialState], str]:
        """The best trials and a sample of the others, best first, and a note if that is not all."""
        top = limit // 4
        chosen = self.ranked[:top] + evenly(self.ranked[top:], limit - top)
        note = f" Showing {limit:,} of {len(self.ranked):,}: the best {top} and an even sample."
        return chosen, note * (len(self.ranked) > limit)

    def _header(self) -> Section:
        state = self.state
        opened = self.state.opened
        ending = "not closed: still running, or killed"
        if state.closed:
            ending = "finished" if state.closed.complete else f"unfinished: {state.closed.reason}"
        last = time.strftime("last record %Y-%m-%d %H:%M UTC", time.gmtime(state.time))
        facts = [f"run {self.run.number}", opened.trainable, opened.searcher, opened.scheduler]
        tiles = [_tile("trial", len(self.trials))]
        tiles += [(status.lower(), f"{n:,}") for status, n in reversed(state.counts.items()) if n]
        tiles += [_tile("result", sum(trial.length for trial in self.trials))]
        tiles += [("run time", duration(state.elapsed))]
        extras = {
            "failed attempt": sum(span.outcome == "failed" for span in self.events.spans),
            "resume": len(self.events.resumes),
            "clone": sum(len(trial.clones) for trial in self.trials),
        }
        tiles += [_tile(noun, count) for noun, count in extras.items() if count]
        return {
            "name": clip(self.run.store.locate().rstrip("/").rpartition("/")[2], 100),
            "facts": [clip(fact, 100) for fact in (*facts, ending, last) if fact],
            "tiles": tiles,
            "metric": self.metric and clip(self.metric, 60),
            "mode": self.mode,
            "best": self._best(self.winner) if self.winner else None,
            "notice": " ".join(filter(None, [*self._remarks(), self._notice()])),
        }

    def _remarks(self) -> Iterator[str]:
        """What the best trial's score does not tell."""
        if self.winner is None:
            return
        yield from map(safe, caveats(self.state, self.winner))
        if self.winner.basis:
            yield f"The best score is {self.winner.basis}. The plots show single trials."
        if objectives := self.state.opened.objectives:
            names = " and ".join(map(repr, objectives))
            yield f"The run's objectives are {names}. --metric chooses which one the page ranks by."

    def _notice(self) -> str:
        if not self.trials:
            return "This run has no trials."
        if not any(trial.last for trial in self.trials):
            return "No trial has reported a result, so nothing is ranked."
        if self.metric is None:
            return "Nothing is ranked: the run has no metric and mode. Give --metric and --mode."
        if not self.ranked:
            return f"No trial's last {self.metric!r} is a finite number, so nothing is ranked."
        if missing := len(self.trials) - len(self.ranked):
            return (
                f"The plots of scores leave out {counted(missing, 'trial')} with no finite score."
            )
        return ""

    def _best(self, winner: Winner) -> Section:
        # The searched values come first, and in full: people copy them.
        shown, left_out = searched_first(winner.trial, MAX_COLUMNS)
        if left_out:
            shown.append(("...", f"and {left_out:,} more"))
        return {"row": self.rows[winner.trial.id], "score": brief(winner.score, 6), "config": shown}

    def _dot(self, trial: TrialState) -> tuple[int, float, float]:
        return (
            self.rows[trial.id],
            round(self.events.reported[trial.id], 3),
            float(self.scores[trial.id]),
        )

    def _progress(self) -> Section:
        records: list[TrialState] = []
        for trial in sorted(self.ranked, key=lambda trial: self.events.reported[trial.id]):
            if not records or self._rank(trial) > self._rank(records[-1]):
                records.append(trial)
        chosen, note = self._chosen(MAX_DOTS)
        return {
            "dots": [self._dot(trial) for trial in chosen],
            "records": [self._dot(trial) for trial in evenly(records, MAX_DOTS)],
            "end": self.state.elapsed,
            "note": f"Each dot is a trial's last score, at the time of its last result.{note}",
        }

    def _curves(self, metric: str) -> Section:
        chosen, note = self._chosen(MAX_CURVES)
        gathered = Curves(metric, (trial.id for trial in chosen))
        self.run.read([gathered], self.state.entries)
        if any(curve.stride > 1 for curve in gathered.curves.values()):
            note += f" Long curves are thinned to at most {MAX_POINTS} points."
        lines = [
            {
                "row": self.rows[trial],
                "x": [x for x, _ in curve.points],
                "y": [float(y) if is_drawable(y) else None for _, y in curve.points],
            }
            for trial, curve in gathered.curves.items()
        ]
        key = "One line for each trial; darker ended better, and the best is orange."
        return {"lines": lines, "note": key + note}

    def _parallel(self, metric: str) -> Section:
        if not self.names:
            return {"empty": "The search varied no parameter."}
        chosen, note = self._chosen(MAX_LINES)
        if len(self.names) > MAX_AXES:
            note += f" The first {MAX_AXES} of {len(self.names):,} parameters have an axis."
        axes = [
            axis(name, [self.params[trial.id].get(name) for trial in chosen])
            for name in self.names[:MAX_AXES]
        ]
        return {
            "axes": [*axes, axis(metric, [float(self.scores[trial.id]) for trial in chosen])],
            "rows": [self.rows[trial.id] for trial in chosen],
            "note": f"One line for each trial; darker is better, and the best is orange.{note}",
        }

    def _timeline(self) -> Section:
        spans = self.events.spans
        failed = evenly([span for span in spans if span.outcome == "failed"], MAX_SPANS // 2)
        others = [span for span in spans if span.outcome != "failed"]
        shown = sorted(evenly(others, MAX_SPANS - len(failed)) + failed, key=lambda s: s.start)
        note = "One bar for each attempt. The time between a stop and its resume is left out."
        if len(shown) < len(spans):
            note += f" Showing {len(shown):,} of {len(spans):,} attempts, failures first."
        bars = [
            {
                "lane": self.state.trials[span.trial].index,
                "start": round(span.start, 3),
                "end": round(self.state.elapsed if span.end is None else span.end, 3),
                "outcome": span.outcome,
                "text": [
                    f"{self._name(span.trial)}, attempt {span.attempt}",
                    clip(span.reason, 100),
                ],
            }
            for span in shown
        ]
        return {"bars": bars, "resumes": self.events.resumes, "note": note}

    def _lineage(self) -> Section:
        trials = self.state.trials
        standing = {id(clone.record) for trial in trials.values() for clone in trial.clones}
        links = [link for link in self.events.links if id(link.record) in standing]
        # Walk back from the best trial, to each donor as it was when it saved.
        ancestry = set()
        heir = self.ranked[0].id if self.ranked else None
        until = float("inf")
        for link in reversed(links):
            if link.record.trial == heir and link.taken <= until:
                ancestry.add(id(link))
                heir = link.record.donor
                until = link.saved
        note = "Each line leads from a donor's checkpoint to the trial that took it over."
        if len(links) > MAX_LINKS:
            note += f" Showing the last {MAX_LINKS:,} of {len(links):,} clones."
        shown = [
            {
                "from": (round(link.saved, 3), trials[link.record.donor].index),
                "to": (round(link.taken, 3), trials[link.record.trial].index),
                "best": id(link) in ancestry,
                "text": [
                    f"{self._name(link.record.trial)} cloned {self._name(link.record.donor)}",
                    *(
                        f"{clip(name, 40)}: {brief(decode(old))} to {brief(decode(new))}"
                        for name, (old, new) in islice(link.record.changes.items(), 8)
                    ),
                ],
            }
            for link in links[-MAX_LINKS:]
        ]
        return {"links": shown, "note": note}

    def _name(self, trial: str) -> str:
        return clip(self.state.trials[trial].created.name, 80)

    def _table(self) -> Section:
        names = self.names[:MAX_COLUMNS]
        rows = [
            [
                trial.index,
                self._name(trial.id),
                trial.status.value,
                cell(self.scores[trial.id]) if trial.id in self.scores else None,
                trial.length,
                round(trial.last.total, 3) if trial.last else None,
                trial.attempts,
                *map(self.params[trial.id].get, names),
                clip(trial.reason, 300),
            ]
            for trial in self.trials
        ]
        note = f"The first {MAX_COLUMNS} of {len(self.names):,} parameters have a column."
        return {
            "params": [clip(name, 60) for name in names],
            "rows": rows,
            "note": note * (len(self.names) > MAX_COLUMNS),
        }


def _tile(noun: str, count: int) -> tuple[str, str]:
    return noun if count == 1 else f"{noun}s", f"{count:,}"
