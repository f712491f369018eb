"""`RepeatingSource`, which gives each config of another source several trials."""

from steadytune.experiment.objects import Objects
from steadytune.experiment.records import Record
from steadytune.experiment.repeats import REPEAT, repeat_of
from steadytune.experiment.requests import is_added
from steadytune.experiment.state import RunState
from steadytune.experiment.values import copied
from steadytune.search.source import (
    Addition,
    ConfigSource,
    LearningSource,
    NoSuggestion,
    Suggestion,
)
from steadytune.storage.run import Run


class RepeatingSource:
    """Suggests each config `repeats` times in a row. All but the first say so in their origin.

    The inner source observes every trial, and its `begin` must pass over those later repeats. A
    `Searcher` has to hear of means instead, so `SearcherSource` repeats configs itself.
    """

    def __init__(self, source: ConfigSource, repeats: int, objects: Objects) -> None:
        self._source = source
        self._repeats = repeats
        self._objects = objects
        self.is_quick = source.is_quick
        self._newest = Suggestion({})
        self._given = repeats  # how many trials the newest config has

    @property
    def planned(self) -> int | None:
        configs = self._source.planned
        return None if configs is None else configs * self._repeats

    def warm_up(self, run: Run) -> None:
        if isinstance(self._source, LearningSource):
            self._source.warm_up(run)

    def begin(self, state: RunState) -> None:
        self._source.begin(state)
        newest_first = (trial.created for trial in reversed(state.trials.values()))
        suggested = (each for each in newest_first if not each.replaces and not is_added(each))
        if created := next(suggested, None):
            self._given = repeat_of(created) + 1
            if self._given < self._repeats:
                decode = self._objects.decode
                self._newest = Suggestion(decode(created.config), decode(created.varied))

    def observe(self, record: Record, state: RunState) -> None:
        self._source.observe(record, state)

    def suggest(self, trial_id: str) -> Suggestion | NoSuggestion:
        if self._given < self._repeats:
            origin = {REPEAT: self._given}
        else:
            suggestion = self._source.suggest(trial_id)
            if isinstance(suggestion, NoSuggestion):
                return suggestion
            self._newest = suggestion
            self._given = 0
            origin = suggestion.origin
        self._given += 1
        return Suggestion(copied(self._newest.config), self._newest.varied, origin)

    def suggest_added(self, addition: Addition) -> list[Suggestion]:
        (first,) = self._source.suggest_added(addition)
        return repeated(first, self._repeats)

    def set_num_samples(self, num_samples: int) -> None:
        self._source.set_num_samples(num_samples)


def repeated(first: Suggestion, repeats: int) -> list[Suggestion]:
    """All the repeats of one config."""
    later = range(1, repeats)
    return [first, *(Suggestion(copied(first.config), first.varied, {REPEAT: n}) for n in later)]
