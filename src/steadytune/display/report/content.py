"""What the page shows, as JSON. All text in it is plain, and the page's script escapes it."""

import time
from collections.abc import Iterator

from steadytune.display.report.parameters import Cell, cell
from steadytune.display.report.plots import Section, plots_of
from steadytune.display.report.scored_run import ScoredRun
from steadytune.display.spelling import searched_first
from steadytune.display.text import brief, clip, counted, duration, safe
from steadytune.experiment.state import TrialState
from steadytune.experiment.winner import Winner, caveats
from steadytune.storage.run import Run

MAX_COLUMNS = 40


def content_of(run: Run, metric: str | None, mode: str | None) -> Section:
    """The page's header, plots and table. `metric` and `mode` default to the run's."""
    scored = ScoredRun(run, metric, mode)
    plots = plots_of(scored)
    return {"header": _header(scored), "plots": plots, "table": _table(scored)}


def _header(scored: ScoredRun) -> Section:
    folder_name = scored.run.store.locate().rstrip("/").rpartition("/")[2]
    notices = [
        *_remarks_on_constraints(scored),
        *_remarks_on_best(scored),
        _notice_of_unranked(scored),
    ]
    return {
        "name": clip(folder_name, 100),
        "facts": _facts(scored),
        "tiles": _tiles(scored),
        "metric": scored.metric and clip(scored.metric, 60),
        "mode": scored.mode,
        "best": _best(scored, scored.winner) if scored.winner else None,
        "notice": " ".join(filter(None, notices)),
    }


def _facts(scored: ScoredRun) -> list[str]:
    """The items of the line under the experiment's name."""
    state = scored.state
    opened = state.opened
    ending = "not closed: still running, or killed"
    if state.closed:
        ending = "finished" if state.closed.complete else f"unfinished: {state.closed.reason}"
    last = time.strftime("last record %Y-%m-%d %H:%M UTC", time.gmtime(state.time))
    facts = (f"run {scored.run.number}", opened.trainable, opened.searcher, opened.scheduler)
    return [clip(fact, 100) for fact in (*facts, ending, last) if fact]


def _tiles(scored: ScoredRun) -> list[tuple[str, str]]:
    """The header's large figures, each as its caption and its text."""
    tiles = [_tile("trial", len(scored.trials))]
    for status, count in reversed(scored.state.counts.items()):
        if count:
            tiles.append((status.lower(), f"{count:,}"))
    tiles.append(_tile("result", sum(trial.length for trial in scored.trials)))
    tiles.append(("run time", duration(scored.state.elapsed)))
    extras = {
        "failed attempt": sum(span.outcome == "failed" for span in scored.events.spans),
        "resume": len(scored.events.resumes),
        "clone": sum(len(trial.clones) for trial in scored.trials),
    }
    if scored.state.opened.objectives:
        tiles.append(("on the Pareto front", f"{len(scored.answers.front):,}"))
    return tiles + [_tile(noun, count) for noun, count in extras.items() if count]


def _tile(noun: str, count: int) -> tuple[str, str]:
    caption = noun if count == 1 else f"{noun}s"
    return caption, f"{count:,}"


def _remarks_on_constraints(scored: ScoredRun) -> Iterator[str]:
    answers = scored.answers
    if answers.constraints:
        why = answers.why_none_is_feasible()
        yield safe(why or f"Constraints: {answers.describe_constraints()}.")


def _remarks_on_best(scored: ScoredRun) -> Iterator[str]:
    """What the best trial's score does not tell."""
    if scored.winner is None:
        return
    yield from map(safe, caveats(scored.state, scored.winner))
    if scored.winner.basis:
        yield f"The best score is {scored.winner.basis_with_spread}. The plots show single trials."
    if objectives := scored.state.opened.objectives:
        names = " and ".join(map(repr, objectives))
        yield f"The run's objectives are {names}. --metric chooses which one the page ranks by."


def _notice_of_unranked(scored: ScoredRun) -> str:
    """Why some trials or all are not ranked, or "" if all are."""
    if not scored.trials:
        return "This run has no trials."
    if not any(trial.last for trial in scored.trials):
        return "No trial has reported a result, so nothing is ranked."
    if scored.metric is None:
        return "Nothing is ranked: the run has no metric and mode. Give --metric and --mode."
    if not scored.answers.feasible:
        return "Nothing is ranked."
    if not scored.ranked:
        return f"No trial's last {scored.metric!r} is a finite number, so nothing is ranked."
    if missing := len(scored.trials) - len(scored.ranked):
        lack = "no finite score" + (" within the constraints" if scored.state.constraints else "")
        return f"The plots of scores leave out {counted(missing, 'trial')} with {lack}."
    return ""


def _best(scored: ScoredRun, winner: Winner) -> Section:
    # The searched values come first, and in full: people copy them.
    config, left_out = searched_first(winner.trial, MAX_COLUMNS)
    if left_out:
        config.append(("...", f"and {left_out:,} more"))
    return {"row": scored.rows[winner.trial.id], "score": brief(winner.score, 6), "config": config}


def _table(scored: ScoredRun) -> Section:
    names = scored.param_names[:MAX_COLUMNS]
    answers = list(_answer_cells(scored, scored.trials[0])) if scored.trials else []
    note = ""
    if len(scored.param_names) > MAX_COLUMNS:
        note = f"The first {MAX_COLUMNS} of {len(scored.param_names):,} parameters have a column."
    return {
        "params": [clip(name, 60) for name in (*names, *answers)],
        "rows": [_row(scored, trial, names, answers) for trial in scored.trials],
        "note": note,
    }


def _answer_cells(scored: ScoredRun, trial: TrialState) -> dict[str, Cell | None]:
    """The columns that the run's questions add, by their titles."""
    answers = scored.answers
    metrics = (*scored.state.opened.objectives, *answers.constraints.metrics)
    values = {name: trial.number(name) for name in metrics if name != scored.metric}
    facts = values | scored.facts[trial.id]
    return {title: None if value is None else cell(value) for title, value in facts.items()}


def _row(
    scored: ScoredRun, trial: TrialState, param_names: list[str], answer_names: list[str]
) -> list[Cell | None]:
    """A trial's cells. page.js has their titles, and finds some of them by position."""
    params = scored.params[trial.id]
    return [
        trial.index,
        scored.name_of(trial.id),
        trial.status.value,
        cell(scored.scores[trial.id]) if trial.id in scored.scores else None,
        trial.length,
        round(trial.last.total, 3) if trial.last else None,
        trial.attempts,
        *(params.get(name) for name in param_names),
        *map(_answer_cells(scored, trial).get, answer_names),
        clip(trial.reason, 300),
    ]
