"""The data of each plot, which the function of the same name in plots.js draws.

A plot that cannot be drawn has only `empty`, the reason. Plots name a trial by its row in the
page's table. A large run is sampled, and the plot's `note` then says so.
"""

from itertools import islice
from typing import Any, TypeAlias

from steadytune.display.report.observers import MAX_POINTS, Curves, Link, Span
from steadytune.display.report.parameters import axis, evenly, importance, is_drawable
from steadytune.display.report.scored_run import ScoredRun
from steadytune.display.text import brief, clip
from steadytune.experiment.state import TrialState
from steadytune.experiment.values import decode

Section: TypeAlias = dict[str, Any]

MAX_CURVES = 100
MAX_LINES = 300
MAX_DOTS = 2000
MAX_SPANS = 3000
MAX_LINKS = 1000
MAX_AXES = 10
_MAX_CHANGES = 8  # how many of a clone's changes its hover text lists


def plots_of(scored: ScoredRun) -> dict[str, Section]:
    """The plots that suit the run, by the id of their section in page.html."""
    plots = {}
    if scored.state.opened.objectives and scored.answers.front:
        plots["front"] = _front(scored)
    if scored.metric and scored.mode and scored.ranked:
        plots["progress"] = _progress(scored)
        plots["curves"] = _curves(scored, scored.metric)
        plots["parallel"] = _parallel(scored, scored.metric)
        plots["importance"] = importance(scored.trials, scored.scores, scored.mode)
    if scored.events.spans:
        plots["timeline"] = _timeline(scored)
    if any(trial.clones for trial in scored.trials):
        plots["lineage"] = _lineage(scored)
    return plots


def _sample(ranked: list[TrialState], limit: int) -> tuple[list[TrialState], str]:
    """The best trials and a sample of the others, best first, and a note if that is not all."""
    top = limit // 4
    chosen = ranked[:top] + evenly(ranked[top:], limit - top)
    if len(ranked) <= limit:
        return chosen, ""
    return chosen, f" Showing {limit:,} of {len(ranked):,}: the best {top} and an even sample."


def _front(scored: ScoredRun) -> Section:
    """Each config by the first two objectives, in one of three groups."""
    answers = scored.answers
    across, up, *others = answers.goals
    groups: dict[str, list[tuple[int, float, float]]] = {"front": [], "beaten": [], "missed": []}
    for entrant in answers.entrants:
        x = entrant.value(across)
        y = entrant.value(up)
        if x is None or y is None or not (is_drawable(x) and is_drawable(y)):
            continue
        trial = answers.trial_of(entrant)
        group = "front" if scored.facts[trial.id]["on_front"] else "beaten"
        groups["missed" if entrant.violation else group].append((scored.rows[trial.id], x, y))
    note = "Each dot is a config. No other beats an orange one in all objectives."
    if groups["missed"]:
        note += " Crosses miss the constraints."
    if others:
        note += f" The first 2 of {len(answers.goals)} objectives have an axis."
    if any(len(dots) > MAX_DOTS for dots in groups.values()):
        note += f" Showing at most {MAX_DOTS:,} of each kind."
    shown = {name: evenly(dots, MAX_DOTS) for name, dots in groups.items()}
    return {**shown, "across": clip(across, 60), "up": clip(up, 60), "note": note}


def _progress(scored: ScoredRun) -> Section:
    """Each trial's score over time. `records` are the trials that beat all before them."""
    reported_at = scored.events.reported_at

    def dot(trial: TrialState) -> tuple[int, float, float]:
        score = float(scored.scores[trial.id])
        return scored.rows[trial.id], round(reported_at[trial.id], 3), score

    record_holders: list[TrialState] = []
    for trial in sorted(scored.ranked, key=lambda trial: reported_at[trial.id]):
        if not record_holders or scored.rank_of(trial) > scored.rank_of(record_holders[-1]):
            record_holders.append(trial)
    chosen, note = _sample(scored.ranked, MAX_DOTS)
    return {
        "dots": [dot(trial) for trial in chosen],
        "records": [dot(trial) for trial in evenly(record_holders, MAX_DOTS)],
        "end": scored.state.elapsed,
        "note": f"Each dot is a trial's last score, at the time of its last result.{note}",
    }


def _curves(scored: ScoredRun, metric: str) -> Section:
    """Learning curves, best first. The journal is read again, for only the trials shown."""
    chosen, note = _sample(scored.ranked, MAX_CURVES)
    gathered = Curves(metric, (trial.id for trial in chosen))
    scored.run.read([gathered], scored.state.entries)
    if any(curve.stride > 1 for curve in gathered.curves.values()):
        note += f" Long curves are thinned to at most {MAX_POINTS} points."
    lines = [
        {
            "row": scored.rows[trial_id],
            "x": [x for x, _ in curve.points],
            "y": [float(y) if is_drawable(y) else None for _, y in curve.points],
        }
        for trial_id, curve in gathered.curves.items()
    ]
    legend = "One line for each trial; darker ended better, and the best is orange."
    return {"lines": lines, "note": legend + note}


def _parallel(scored: ScoredRun, metric: str) -> Section:
    """Parallel coordinates: an axis for each parameter, and a last one for the score."""
    names = scored.param_names
    if not names:
        return {"empty": "The search varied no parameter."}
    chosen, note = _sample(scored.ranked, MAX_LINES)
    if len(names) > MAX_AXES:
        note += f" The first {MAX_AXES} of {len(names):,} parameters have an axis."
    axes = [
        axis(name, [scored.params[trial.id].get(name) for trial in chosen])
        for name in names[:MAX_AXES]
    ]
    axes.append(axis(metric, [float(scored.scores[trial.id]) for trial in chosen]))
    return {
        "axes": axes,
        "rows": [scored.rows[trial.id] for trial in chosen],
        "note": f"One line for each trial; darker is better, and the best is orange.{note}",
    }


def _timeline(scored: ScoredRun) -> Section:
    """A bar for each attempt. If there are too many, failures get up to half of the places."""
    spans = scored.events.spans
    failed = evenly([span for span in spans if span.outcome == "failed"], MAX_SPANS // 2)
    others = evenly([span for span in spans if span.outcome != "failed"], MAX_SPANS - len(failed))
    shown = sorted(others + failed, key=lambda span: span.start)
    note = "One bar for each attempt. The time between a stop and its resume is left out."
    if len(shown) < len(spans):
        note += f" Showing {len(shown):,} of {len(spans):,} attempts, failures first."
    bars = [_bar(scored, span) for span in shown]
    return {"bars": bars, "resumes": scored.events.resumes, "note": note}


def _bar(scored: ScoredRun, span: Span) -> Section:
    end = scored.state.elapsed if span.end is None else span.end
    return {
        "lane": scored.state.trials[span.trial].index,
        "start": round(span.start, 3),
        "end": round(end, 3),
        "outcome": span.outcome,
        "text": [f"{scored.name_of(span.trial)}, attempt {span.attempt}", clip(span.reason, 100)],
    }


def _lineage(scored: ScoredRun) -> Section:
    """An arrow for each clone that a trial's history still holds."""
    trials = scored.state.trials.values()
    kept_records = {id(clone.record) for trial in trials for clone in trial.clones}
    links = [link for link in scored.events.links if id(link.record) in kept_records]
    ancestry = _ancestry(links, scored.ranked[0].id) if scored.ranked else set()
    note = "Each line leads from a donor's checkpoint to the trial that took it over."
    if len(links) > MAX_LINKS:
        note += f" Showing the last {MAX_LINKS:,} of {len(links):,} clones."
    arrows = [_arrow(scored, link, led_to_best=id(link) in ancestry) for link in links[-MAX_LINKS:]]
    return {"links": arrows, "note": note}


def _ancestry(links: list[Link], trial_id: str) -> set[int]:
    """The `id()` of each link that led to a trial.

    The walk goes back from the trial to its donor as that was when it saved, and so on.
    """
    found = set()
    heir = trial_id
    until = float("inf")
    for link in reversed(links):
        if link.record.trial == heir and link.taken <= until:
            found.add(id(link))
            heir = link.record.donor
            until = link.saved
    return found


def _arrow(scored: ScoredRun, link: Link, led_to_best: bool) -> Section:
    record = link.record
    trials = scored.state.trials
    text = [f"{scored.name_of(record.trial)} cloned {scored.name_of(record.donor)}"]
    for name, (old, new) in islice(record.changes.items(), _MAX_CHANGES):
        text.append(f"{clip(name, 40)}: {brief(decode(old))} to {brief(decode(new))}")
    return {
        "from": (round(link.saved, 3), trials[record.donor].index),
        "to": (round(link.taken, 3), trials[record.trial].index),
        "best": led_to_best,
        "text": text,
    }
