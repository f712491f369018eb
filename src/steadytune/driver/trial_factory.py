"""Turns a search's suggestion into a trial: an id, a name, a folder and resources."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec import structs

from steadytune.config import check_file_name
from steadytune.controller.events import Suggested
from steadytune.controller.guard import UserCodeGuard
from steadytune.driver.hooks.trials import TrialViews
from steadytune.experiment import records as r
from steadytune.experiment.objects import Objects
from steadytune.experiment.requests import ADDED
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.trial import Trial, values_named
from steadytune.experiment.values import clean, flatten
from steadytune.schedulers.policy import Policy
from steadytune.search.searcher_source import SearcherSource
from steadytune.search.source import SUGGESTED, Addition, ConfigSource, NoSuggestion, Suggestion
from steadytune.space.constants import Constants
from steadytune.space.matching import is_same
from steadytune.space.merging import merged, nested
from steadytune.storage.run import LOCK, RUNS, folder_stem
from steadytune.storage.writer.base import RunWriter


@dataclass(frozen=True)
class Naming:
    """How a run names its trials and their folders. The two creators are the user's."""

    run_id: str
    trainable: str
    name_creator: Callable[[Trial], str] | None = None
    dirname_creator: Callable[[Trial], str] | None = None

    def trial_id(self, index: int) -> str:
        return f"{self.run_id}_{index:05d}"

    @functools.cached_property
    def _stem(self) -> str:
        return folder_stem(self.trainable)

    def folder(self, trial_id: str) -> str:
        return f"{self._stem}_{trial_id}"


class TrialFactory:
    """Answers the controller's `Suggest` with the `Created` record of a new trial.

    If it `is_quick`, the loop calls `suggest` itself. Otherwise suggestions are made on the search
    lane. A searcher learns of results and is saved on that lane too, which has one thread, so the
    searcher never gets two calls at once.
    """

    def __init__(
        self,
        source: ConfigSource,
        naming: Naming,
        request: Callable[[dict[Any, Any]], r.Resources],
        policy: Policy,
        objects: Objects,
        views: TrialViews,
        writer: RunWriter,
        guard: UserCodeGuard,
        constants: Constants,
        space: dict[Any, Any],
    ) -> None:
        self._space = space
        self._constants = constants
        self._source = source
        self._naming = naming
        self._request = request
        self._policy = policy
        self._objects = objects
        self._views = views
        self._writer = writer
        self._guard = guard
        # A folder that the user names has to be checked against the store, which takes a while.
        self.is_quick = source.is_quick and not naming.dirname_creator
        self.observe = source.observe
        self._taken_folders: set[str] | None = None  # folder names in use, case-folded
        self._searcher = source if isinstance(source, SearcherSource) else None
        self._is_broken = False  # the searcher is no longer in step with the journal
        self.is_closed = False  # the driver has left, so nothing more may be stored

    @property
    def needs_advance(self) -> bool:
        """Whether the journal has something that the searcher has not been told of."""
        return self._searcher is not None and self._searcher.needs_advance and not self._is_broken

    def deliver(self, entries: int) -> None:
        """On the search lane: tell the searcher of the journal's first `entries` entries."""
        if self._searcher and not self._is_broken:
            try:
                self._searcher.deliver(entries)
            except Exception as error:
                self._fail("Telling the searcher of a result", error)

    def snapshot(self, entries: int) -> r.Snapshot | None:
        """On the search lane: store the state of a user's searcher, and return its record."""
        if not self._searcher or self._is_broken:
            return None
        try:
            data = self._searcher.dump()
        except Exception as error:
            self._fail("Saving the searcher", error)
            return None
        if data is None or self.is_closed:
            return None
        run = self._writer.run
        key = run.new_pickle_key("searcher")
        run.store.put(key, data)
        return r.Snapshot(self._searcher.name, key, entries)

    def _fail(self, what: str, error: Exception) -> None:
        self._is_broken = True
        self._guard.fail(f"{what} failed. {type(error).__name__}: {error}", error)

    def suggest_later(self, index: int) -> Callable[[], Suggested]:
        """A call for the search lane, which suggests a trial from the entries recorded so far."""
        return functools.partial(self._suggest_after, self._views.state.entries, index)

    def _suggest_after(self, entries: int, index: int) -> Suggested:
        self.deliver(entries)
        if self._is_broken:
            return Suggested(None)
        suggested = self.suggest(index)
        snapshot = self.snapshot(entries) if suggested.created else None
        if self._is_broken:
            # A trial is recorded only with the state of the searcher that knows of it.
            return Suggested(None)
        return structs.replace(suggested, snapshot=snapshot)

    def suggest(self, index: int) -> Suggested:
        """Make the run's trial number `index`. An error stops the run in order, by the guard."""
        try:
            suggestion = self._source.suggest(self._naming.trial_id(index))
            if isinstance(suggestion, NoSuggestion):
                return Suggested(None, finished=suggestion is NoSuggestion.FINISHED)
            # Added trials are not counted, so that they change no other trial's draws.
            config = self._policy.complete(suggestion.config, index - self._views.state.added)
            origin = suggestion.origin | self._constants.note()
            if replaced := _replaced(suggestion, config):
                origin[SUGGESTED] = self._objects.encode(suggestion.config)
            whole = Suggestion(config, suggestion.varied | replaced, origin)
            return Suggested(self._make_trial(whole, index))
        except Exception as error:
            self._fail(f"Making trial {index}", error)
            return Suggested(None)

    def added(
        self, request: str, values: dict[str, Any], index: int, notes: list[str]
    ) -> list[r.Created]:
        """The trials of an `add`, from number `index` on. It raises to refuse the request."""
        state = self._views.state
        number = -1 - state.added  # which no trial of the search's has
        # A scheduler may supply values that the space lacks, as PBT does with its mutations.
        supplied = flatten(self._policy.complete({}, number))
        for_scheduler = {
            name: value
            for name, value in flatten(values).items()
            if name in supplied and name not in flatten(self._space)
        }
        if for_scheduler:
            values = {
                name: each for name, each in flatten(values).items() if name not in for_scheduler
            }
        addition = Addition(values, f"{state.opened.seed}:{number}", notes)
        created = []
        for offset, suggestion in enumerate(self._source.suggest_added(addition)):
            config = merged(suggestion.config, nested(for_scheduler, suggestion.config))
            varied = suggestion.varied | for_scheduler
            given = Suggestion(config, varied)
            config = self._policy.complete(config, number)
            if replaced := _replaced(given, config):
                raise ValueError(f"The scheduler sets {', '.join(map(repr, replaced))} itself.")
            whole = Suggestion(config, varied, suggestion.origin | {ADDED: request})
            created.append(self._make_trial(whole, index + offset))
        return created

    def _make_trial(self, suggestion: Suggestion, index: int) -> r.Created:
        unnamed = r.Created(
            trial="",
            name="",
            folder="",
            config=self._objects.encode(suggestion.config),
            varied=self._objects.encode(suggestion.varied),
            origin=suggestion.origin,
            resources=self._request(suggestion.config),
        )
        return self._name_trial(unnamed, index)

    def restarts(self, state: RunState, trials: list[TrialState]) -> list[r.Created]:
        """New trials with the configs that these began with."""
        return [
            self._name_trial(structs.replace(trial.created, replaces=trial.id), index)
            for index, trial in enumerate(trials, len(state.trials))
        ]

    def _name_trial(self, draft: r.Created, index: int) -> r.Created:
        """Fill in the id, the name and the folder. The user's creators see the default ones."""
        naming = self._naming
        trial_id = naming.trial_id(index)
        name = f"{naming.trainable}_{trial_id}"
        folder = naming.folder(trial_id)
        created = structs.replace(draft, trial=trial_id, name=name, folder=folder)
        if naming.name_creator:
            name = clean(str(naming.name_creator(self._preview(created, index))))
            created = structs.replace(created, name=name)
        if naming.dirname_creator:
            folder = naming.dirname_creator(self._preview(created, index))
            check_file_name("What trial_dirname_creator returns", folder)
            created = structs.replace(created, folder=self._unused(folder, trial_id))
        return created

    def _preview(self, created: r.Created, index: int) -> Trial:
        """A `Trial` for the user's creators to look at, before the trial is recorded."""
        state = TrialState(
            index=index,
            created=created,
            config=created.config,
            resources=created.resources,
            driver=0,
        )
        return Trial(state, self._views)

    def _unused(self, folder: str, trial_id: str) -> str:
        """The folder, with the trial's id added if this run or another has it already."""
        if self._taken_folders is None:
            # Copy the trials first, because the loop's thread may add one meanwhile.
            trials = list(self._views.state.trials.values())
            ours = (trial.created.folder for trial in trials)
            names = (RUNS, LOCK, *self._writer.run.store.children(""), *ours)
            self._taken_folders = {name.casefold() for name in names}
        while folder.casefold() in self._taken_folders:
            folder = f"{folder}_{trial_id}"
        self._taken_folders.add(folder.casefold())
        return folder


def _replaced(suggestion: Suggestion, config: dict[Any, Any]) -> dict[str, Any]:
    """The values that a scheduler has put in place of searched ones, as a replay does."""
    if config is suggestion.config:
        return {}
    before = values_named(suggestion.varied, suggestion.config)
    after = values_named(suggestion.varied, config)
    # A scheduler may copy a container that it leaves as it is.
    return {
        name: value
        for name, value in after.items()
        if value is not before.get(name) and not is_same(value, before.get(name))
    }
