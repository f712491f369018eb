"""What the page may ask. Each question is a class: its fields are the request's JSON."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

from steadytune.display.dashboard.catalogue import Catalogue
from steadytune.display.dashboard.logs import log_of
from steadytune.display.report.content import scores_of
from steadytune.display.report.details import curve_of, detail_of
from steadytune.display.report.header import changes_since, header_of, records_of
from steadytune.display.report.parameters import Section, importance
from steadytune.experiment.records import Mode
from steadytune.storage.run import Run

Verb: TypeAlias = Literal["stop", "pause", "resume", "retry", "add", "set"]
# Takes a run, a verb, a trial's id and what the user typed. Returns the answer's state and text.
Steerer: TypeAlias = Callable[[Run, Verb, str | None, str], tuple[str, str]]
_Indices: TypeAlias = Annotated[list[int], Meta(max_length=1000)]


@dataclass(frozen=True)
class Site:
    """What a dashboard serves. Without a `steerer`, it is read-only."""

    catalogue: Catalogue
    steerer: Steerer | None


class Question(Struct, forbid_unknown_fields=True):
    """One request of the page."""

    def answer(self, site: Site) -> Section:
        raise NotImplementedError


class Runs(Question):
    """Which runs there are, and which to open first. A storage path opens as a list."""

    def answer(self, site: Site) -> Section:
        catalogue = site.catalogue
        keys = catalogue.keys()
        return {
            "path": catalogue.store.locate(),
            "runs": keys,
            "first": keys[-1] if keys and catalogue.is_experiment else "",
            "steerable": site.steerer is not None,
        }


class Summary(Question):
    """A run in brief, to lay beside others."""

    run: str

    def answer(self, site: Site) -> Section:
        with site.catalogue[self.run].model(fresh=True) as model:
            return {"header": header_of(model), "records": records_of(model)}


class Changes(Question):
    """What has happened since the version that the page has."""

    run: str
    epoch: str = ""
    version: int = 0

    def answer(self, site: Site) -> Section:
        with site.catalogue[self.run].model(fresh=True) as model:
            return changes_since(model, self.epoch, self.version)


class Curves(Question):
    """One metric's curve for each of these trials."""

    run: str
    trials: _Indices
    metric: str
    inherited: bool = True
    points: Annotated[int, Meta(ge=2, le=2000)] = 200

    def answer(self, site: Site) -> Section:
        with site.catalogue[self.run].model() as model:
            curves = [
                curve_of(model, trial, self.metric, inherited=self.inherited, points=self.points)
                for trial in map(model.trial, self.trials)
            ]
        return {"curves": curves}


class Detail(Question):
    """A trial's config, story, checkpoints and error."""

    run: str
    trial: int

    def answer(self, site: Site) -> Section:
        with site.catalogue[self.run].model() as model:
            return detail_of(model, model.trial(self.trial))


class Log(Question):
    """The end of a trial's log, unless that still has `size` bytes."""

    run: str
    trial: int
    name: str = ""
    size: int = -1

    def answer(self, site: Site) -> Section:
        with site.catalogue[self.run].model() as model:
            folder = model.trial(self.trial).created.folder
        return log_of(model.run.store, folder, self.name, self.size)


class Importance(Question):
    """Which parameters matter among these trials."""

    run: str
    trials: _Indices
    metric: str
    mode: Mode

    def answer(self, site: Site) -> Section:
        with site.catalogue[self.run].model() as model:
            trials = [copy.copy(model.trial(index)) for index in self.trials]
            scores = scores_of(model, trials, self.metric)
        # This may take seconds, so it works on copies and lets the run's updates go on.
        return importance(trials, scores, self.mode)


class Steer(Question):
    """Send a request to the run's driver, and wait for the answer."""

    run: str
    verb: Verb
    trial: int | None = None
    text: str = ""

    def answer(self, site: Site) -> Section:
        if site.steerer is None:
            raise PermissionError("This dashboard is read-only.")
        watched = site.catalogue[self.run]
        with watched.model() as model:
            trial_id = None if self.trial is None else model.trial(self.trial).id
        state, text = site.steerer(watched.run, self.verb, trial_id, self.text)
        return {"state": state, "text": text}


QUESTIONS: dict[str, type[Question]] = {
    question.__name__.lower(): question
    for question in (Runs, Summary, Changes, Curves, Detail, Log, Importance, Steer)
}
