"""The facts about a run that `ls` and `status` both print.

They are gathered once, as the document that `--json` prints. The text is then made from that
document, so that the two forms agree.
"""

from collections import Counter
from typing import Any, TypeAlias

from steadytune.display.phase import explain_phase
from steadytune.display.text import brief, clip
from steadytune.experiment.records import Mode, Status
from steadytune.experiment.state import RunState
from steadytune.experiment.winner import Winner, caveats
from steadytune.results.answers import Answers
from steadytune.results.live import LiveRun
from steadytune.results.ranking import best_trial
from steadytune.results.result import RunView
from steadytune.storage.run import Run
from steadytune.storage.stores.locations import split_store

Document: TypeAlias = dict[str, Any]


def location_of(run: Run) -> Document:
    """The fields that are known even of a run whose journal cannot be read."""
    _, experiment = split_store(run.store)
    return {"experiment": experiment, "path": run.store.locate(), "run": run.number}


def summarise(live_run: LiveRun) -> Document:
    """Where the run is, how its driver fares, its counts of trials and its best trials."""
    state = live_run.state
    opened = state.opened
    view = live_run.view()
    best = {metric: _best_by(view, metric, mode) for metric, mode in view.goals.items()}
    standings = map(live_run.standing, state.listed())
    return location_of(live_run.run) | {
        "state": live_run.phase.value,
        "detail": explain_phase(live_run),
        "driver": {"host": opened.driver.host, "pid": opened.driver.pid},
        "started": live_run.started_at,
        "updated": state.time,
        "elapsed": state.elapsed,
        "planned": opened.planned,
        "counts": Counter(status for status, _ in standings),
        "metric": opened.metric,
        "mode": opened.mode,
        "best": best.get(opened.metric or ""),
        "objectives": {
            name: {"mode": mode, "best": best[name]} for name, mode in opened.objectives.items()
        },
        **Answers(view).document(),
    }


def _best_by(view: RunView, metric: str, mode: Mode) -> Document | None:
    best = best_trial(view, metric, mode)
    return describe_winner(view.state, best) if best else None


def describe_winner(state: RunState, best: Winner) -> Document:
    return {
        "trial_id": best.trial.id,
        "name": best.trial.created.name,
        "score": best.score,
        "status": best.trial.status.value,
        "basis": best.basis,
        "warnings": list(caveats(state, best)),
        **luck_of(best),
    }


def luck_of(best: Winner) -> Document:
    """With repeats, their standard deviation, and a trial of each config that may be as good."""
    if not best.basis:
        return {}
    return {"std": best.spread, "not_told_apart": [rival.trial.id for rival in best.rivals]}


def best_trials(summary: Document) -> dict[str, Document]:
    """The best trial by each metric that the run goes by, where there is one."""
    found = {summary["metric"]: summary["best"]}
    found |= {name: objective["best"] for name, objective in summary["objectives"].items()}
    return {name: best for name, best in found.items() if best}


def describe_counts(summary: Document) -> str:
    """As in `2 terminated, 1 running`."""
    counts = (f"{count:,} {status.lower()}" for status, count in summary["counts"].items())
    return ", ".join(counts) or "none"


def describe_score(metric: str, best: Document) -> str:
    """As in `loss=0.12`, or `loss=0.12 (failed)`."""
    notes = [best["basis"]] if best["basis"] else []
    if best.get("std") is not None:
        notes.append(f"standard deviation {best['std']:.3g}")
    if best["status"] == Status.ERROR:
        notes.append("failed")
    score = f"{clip(metric, 60)}={brief(best['score'], 6)}"
    return f"{score} ({', '.join(notes)})" if notes else score
