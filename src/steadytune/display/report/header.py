"""The JSON about a run as a whole: how it fares, how far it is, and what is best."""

import time

from steadytune.display.phase import explain_phase
from steadytune.display.report.model import RunModel
from steadytune.display.report.parameters import Section, cell, evenly
from steadytune.display.spelling import searched_first
from steadytune.display.text import clip, counted, duration, safe
from steadytune.experiment.records import Status
from steadytune.experiment.winner import Winner
from steadytune.results.live import INTERRUPTED, Phase
from steadytune.storage.stores.locations import split_store

_MAX_CONFIG = 40  # rows beside the best score, unless more values than that were searched
_MAX_RECORDS = 500


def changes_since(model: RunModel, epoch: str = "", version: int = 0) -> Section:
    """The header, and the rows that a page lacks if it has this version."""
    if epoch != model.epoch:
        version = 0
    return {
        "epoch": model.epoch,
        "version": model.version,
        "header": header_of(model),
        "rows": model.rows.since(version),
        "spans": model.spans.since(version),
        "links": model.links.since(version),
    }


def header_of(model: RunModel) -> Section:
    state = model.state
    verdict = model.verdict
    counts = _counts(model)
    notices = [*verdict.remarks, _notice_of_unranked(model)]
    return {
        "name": split_store(model.run.store)[1],
        "run": model.run.number,
        "phase": model.live.phase.value,
        "detail": explain_phase(model.live),
        "facts": _facts(model),
        "counts": counts,
        "tiles": _tiles(model, counts),
        "planned": state.opened.planned,
        "budget": state.opened.time_budget_s,
        "elapsed": state.elapsed,
        "resumes": model.events.resumes,
        "metric": verdict.metric,
        "mode": verdict.mode,
        "goals": verdict.goals,
        "needed": model.goal_names(),
        "metrics": model.metric_names(),
        "best": _best(verdict.winner) if verdict.winner else None,
        "notice": safe(" ".join(filter(None, notices))),
    }


def records_of(model: RunModel) -> list[tuple[float, float]]:
    """The time and the score of each trial that beat all those that ended before it."""
    verdict = model.verdict
    records = []
    earliest = float("inf")
    for *_, trial_id in reversed(verdict.ranking):
        is_feasible = verdict.facts.get(trial_id, {}).get("feasible", True)
        if is_feasible and model.reported_at[trial_id] < earliest:
            earliest = model.reported_at[trial_id]
            score = verdict.value(model.state.trials[trial_id], verdict.metric)
            records.append((earliest, float(score or 0)))
    return evenly(records[::-1], _MAX_RECORDS)


def _counts(model: RunModel) -> dict[str, int]:
    """How many trials have each status, as `steadytune status` gives it."""
    is_lost = model.live.phase in (Phase.DEAD, Phase.MAY_BE_DEAD)
    return {
        INTERRUPTED if is_lost and status is Status.RUNNING else status.value: count
        for status, count in reversed(model.state.counts.items())
        if count
    }


def _facts(model: RunModel) -> list[str]:
    """The items of the line under the experiment's name."""
    opened = model.state.opened
    last = time.strftime("last record %Y-%m-%d %H:%M UTC", time.gmtime(model.state.time))
    facts = (f"run {model.run.number}", opened.trainable, opened.searcher, opened.scheduler, last)
    return [clip(fact, 100) for fact in facts if fact]


def _tiles(model: RunModel, counts: dict[str, int]) -> list[tuple[str, str]]:
    """The header's large figures, each as its caption and its text."""
    events = model.events
    tiles = [_tile("trial", sum(counts.values()))]
    tiles += [(status.lower(), f"{count:,}") for status, count in counts.items()]
    tiles.append(_tile("result", model.curves.results - model.replaced_results))
    tiles.append(("run time", duration(model.state.elapsed)))
    if model.state.opened.objectives:
        tiles.append(("on the Pareto front", f"{model.verdict.front_size:,}"))
    extras = {
        "failed attempt": events.failures,
        "resume": len(events.resumes),
        "clone": events.clones,
    }
    return tiles + [_tile(noun, count) for noun, count in extras.items() if count]


def _tile(noun: str, count: int) -> tuple[str, str]:
    caption = noun if count == 1 else f"{noun}s"
    return caption, f"{count:,}"


def _notice_of_unranked(model: RunModel) -> str:
    """Why some trials or all are not ranked, or "" if all are."""
    verdict = model.verdict
    counts = model.state.counts
    if not any(counts.values()):
        return "This run has no trials."
    if model.curves.results == model.replaced_results:
        return "No trial has reported a result, so nothing is ranked."
    if verdict.metric is None:
        return "There is no best trial: the run has no metric and mode. Choose them below."
    if not verdict.ranking:
        return f"No trial's last {verdict.metric!r} is a finite number, so nothing is ranked."
    if verdict.winner is None:
        return "Nothing is ranked."
    missing = sum(counts.values()) - len(verdict.ranking)
    # While a driver is at work, it is only natural that some trials have no score yet.
    if missing and model.live.phase not in (Phase.RUNNING, Phase.MAY_BE_RUNNING):
        return f"The plots of scores leave out {counted(missing, 'trial')} with no finite score."
    return ""


def _best(winner: Winner) -> Section:
    # The searched values come first, and in full: people copy them.
    config, left_out = searched_first(winner.trial, _MAX_CONFIG)
    if left_out:
        config.append(("...", f"and {left_out:,} more"))
    return {"trial": winner.trial.index, "score": cell(winner.score), "config": config}
