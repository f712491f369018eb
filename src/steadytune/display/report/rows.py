"""The JSON of which a page has one row for each trial, attempt and clone.

All text in it is plain, and the front end never reads it as markup.
"""

from collections.abc import Container
from itertools import islice
from typing import TYPE_CHECKING

from steadytune.display.report.events import Link, Span
from steadytune.display.report.parameters import Section, both_ends, cell, cells
from steadytune.experiment.records import Cause
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.values import decode

if TYPE_CHECKING:
    from steadytune.display.report.model import RunModel

_MAX_CHANGES = 8  # how many of a clone's changes its hover text lists


def trial_row(model: "RunModel", trial: TrialState, metric_names: Container[str]) -> Section:
    if trial.cause is Cause.REPLACED:
        return {"key": trial.index, "gone": True}
    status, reason = model.live.standing(trial)
    last_values = model.curves.histories[trial.id].last_values()
    metrics = {name: value for name, value in last_values.items() if name in metric_names}
    for name in model.goal_names():
        # A run may go by a value that steadytune fills in, such as "time_total_s".
        if name not in metrics and (value := model.verdict.value(trial, name)) is not None:
            metrics[name] = float(value)
    facts = model.verdict.facts.get(trial.id, {})
    return {
        "key": trial.index,
        "name": trial.created.name,
        "status": status,
        "reason": both_ends(reason),
        "results": trial.length,
        "seconds": round(trial.last.total, 3) if trial.last else None,
        "attempts": trial.attempts,
        "at": round(model.reported_at.get(trial.id, 0.0), 3),
        "params": cells(trial),
        "metrics": {name: cell(value) for name, value in metrics.items()},
        "facts": {title: cell(value) for title, value in facts.items() if value is not None},
        **({"point": point} if (point := model.verdict.points.get(trial.id)) else {}),
        **({"pauseRequested": True} if trial.has_pause_request else {}),
    }


def span_row(span: Span, state: RunState) -> Section:
    return {
        "key": span.number,
        "trial": state.trials[span.trial].index,
        "attempt": span.attempt,
        "start": round(span.start, 3),
        "end": None if span.end is None else round(span.end, 3),
        "outcome": span.outcome,
        "reason": both_ends(span.reason),
    }


def link_row(link: Link, state: RunState) -> Section:
    if not link.is_kept:
        return {"key": link.number, "gone": True}
    changes = islice(link.record.changes.items(), _MAX_CHANGES)
    return {
        "key": link.number,
        "trial": state.trials[link.record.trial].index,
        "donor": state.trials[link.record.donor].index,
        "saved": round(link.saved, 3),
        "taken": round(link.taken, 3),
        "changes": [(name, cell(decode(old)), cell(decode(new))) for name, (old, new) in changes],
    }
