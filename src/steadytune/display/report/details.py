"""The JSON about one trial that a page asks for only when it is to show it."""

import math

from steadytune.display.board import scalars
from steadytune.display.report.curves import Stretch
from steadytune.display.report.model import RunModel
from steadytune.display.report.parameters import Cell, Section, cell, is_drawable
from steadytune.display.spelling import config_rows, whole
from steadytune.display.text import size
from steadytune.experiment.state import TrialState
from steadytune.experiment.trial import values_named
from steadytune.experiment.values import decode

_MAX_LISTED = 500  # the most events and checkpoints, of which the newest are listed


def curve_of(
    model: RunModel, trial: TrialState, metric: str, *, inherited: bool, points: int
) -> Section:
    """A metric at each result, thinned evenly to about `points`.

    A clone also gets `eras`, which say whose results each part is, and under what parameters.
    """
    stretches = model.curves.stretches(trial, inherited=inherited)
    count = sum(model.curves.count(stretch, metric) for stretch in stretches)
    stride = max(math.ceil(count / points), 1)
    iterations: list[int] = []
    seconds = []
    values: list[float | None] = []
    eras = []
    for stretch in stretches:
        if trial.clones:
            eras.append({"start": len(values), **_era(model, stretch)})
        for iteration, total, value in model.curves.points(stretch, metric, stride):
            iterations.append(int(iteration))
            seconds.append(round(total, 4))
            values.append(value if is_drawable(value) else None)
    return {
        "iterations": iterations,
        "seconds": seconds,
        "values": values,
        "eras": eras,
        "thinned": stride > 1,
    }


def detail_of(model: RunModel, trial: TrialState) -> Section:
    """All of a trial but its curves and its log, with nothing cut or rounded."""
    story = model.stories.by_trial[trial.id]
    kept = list(trial.checkpoints.values())
    failure = trial.failure
    last = scalars(trial.last.metrics) if trial.last else ()
    return {
        "id": trial.id,
        "path": model.run.store.locate(trial.created.folder),
        "reason": model.live.standing(trial)[1],
        "config": config_rows(decode(trial.config)),
        "last": [(name, whole(value)) for name, value in last],
        "error": _error_text(failure.summary, failure.traceback) if failure else "",
        "story": [(event["time"], event["text"]) for event in story.events(_MAX_LISTED)],
        "events": len(story),
        "checkpoints": [
            (
                model.run.store.locate(each.key),
                each.step.iteration,
                size(each.manifest.size),
                "stored" if each.stored else "staged",
            )
            for each in kept[-_MAX_LISTED:]
        ],
        "kept": len(kept),
        "made": trial.checkpoints_made,
        "schedule": _schedule(model, trial),
        "links": _links_behind(model, trial),
    }


def _error_text(summary: str, traceback: str) -> str:
    return traceback if summary in traceback else f"{traceback}\n{summary}".strip()


def _era(model: RunModel, stretch: Stretch) -> Section:
    owner = model.state.trials[stretch.attempt.trial]
    names = (*owner.created.varied, *model.events.mutated)
    values = values_named(names, decode(stretch.attempt.config))
    params: dict[str, Cell] = {name: cell(value) for name, value in values.items()}
    return {"trial": owner.index, "params": params}


def _schedule(model: RunModel, trial: TrialState) -> list[Section]:
    """The parameters that the trial's weights were trained with, from iteration to iteration."""
    if not model.events.clones:
        return []
    schedule = []
    for stretch in model.curves.stretches(trial, inherited=True):
        iterations = model.curves.histories[stretch.attempt.trial].iterations
        first = int(iterations[stretch.positions[0]])
        last = int(iterations[stretch.positions[-1]])
        schedule.append({"first": first, "last": last, **_era(model, stretch)})
    return schedule


def _links_behind(model: RunModel, trial: TrialState) -> list[int]:
    """The numbers of the clones that the trial's weights came through."""
    if not trial.clones:
        return []
    starts = {(each.trial, each.checkpoint) for each in model.curves.ancestry.attempts(trial)}
    return sorted(
        link.number
        for heir in {heir for heir, _ in starts}
        for link in model.events.links.get(heir, ())
        if link.is_kept and (heir, link.record.checkpoint) in starts
    )
