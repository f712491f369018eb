"""The wrappers that a run puts right around a searcher, for questions and added trials."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from steadytune.errors import log
from steadytune.experiment.goal import Constraints
from steadytune.search.distinct import Tried
from steadytune.search.limiters import Wrapper, scores_in
from steadytune.search.searcher import Searcher, as_list
from steadytune.search.searcher_adapters import SearcherAdapter
from steadytune.search.source import Suggestion

_PATIENCE = 20  # how many duplicates a searcher may give before the space is asked for a config
_LAST_TRIES = 500  # how many end the search, if the space cannot be asked


class _Filter(Wrapper):
    """Passes every call on. Unlike the user's wrappers, it knows the adapter that is inside."""

    def __init__(self, searcher: Searcher, adapter: SearcherAdapter) -> None:
        super().__init__(searcher)
        self._adapter = adapter

    def suggest(self, trial_id: str) -> dict[Any, Any] | str | None:
        return self.searcher.suggest(trial_id)

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self.searcher.on_trial_result(trial_id, result)

    def _recall(self, trial_id: str, config: dict[Any, Any], origin: dict[str, Any]) -> None:
        self.searcher._recall(trial_id, config, origin)

    def _hold(self, trial_id: str, result: dict[str, Any]) -> None:
        self.searcher._hold(trial_id, result)

    def _release(self, trial_id: str) -> None:
        self.searcher._release(trial_id)

    def _reopen(self, trial_id: str) -> None:
        self.searcher._reopen(trial_id)


class Adopting(_Filter):
    """Tells the searcher of added trials, which it has not suggested."""

    def _recall(self, trial_id: str, config: dict[Any, Any], origin: dict[str, Any]) -> None:
        self._adapter.adopt(trial_id, config)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self.searcher.on_trial_complete(trial_id, result, error)


class Constrained(_Filter):
    """Tells the searcher how far a trial is from the constraints, or else that it is the worst."""

    def __init__(
        self, searcher: Searcher, adapter: SearcherAdapter, constraints: Constraints
    ) -> None:
        super().__init__(searcher, adapter)
        self._constraints = constraints
        self._latest: dict[str, dict[str, float]] = {}  # the constrained metrics, by trial

    def _note(self, trial_id: str, result: dict[str, Any]) -> dict[str, float]:
        latest = self._latest.setdefault(trial_id, {})
        latest.update(scores_in(result, list(self._constraints.metrics)))
        return latest

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._note(trial_id, result)
        super().on_trial_result(trial_id, result)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        judged = None if result is None else self._judged(trial_id, result)
        self.searcher.on_trial_complete(trial_id, judged, error)

    def _hold(self, trial_id: str, result: dict[str, Any]) -> None:
        super()._hold(trial_id, self._judged(trial_id, result))

    def _judged(self, trial_id: str, result: dict[str, Any]) -> dict[str, Any]:
        """The result that the searcher is to learn from."""
        latest = self._note(trial_id, result)
        # A trial that was stopped before it measured a metric has not shown that it misses it.
        violation = self._constraints.measured(latest.get).violation_by(latest.get)
        if self._adapter.take_violation(trial_id, violation) or not violation:
            return result
        return result | dict(zip(as_list(self.metric), worst(as_list(self.mode)), strict=False))


def worst(modes: Sequence[str]) -> list[float]:
    return [-math.inf if mode == "max" else math.inf for mode in modes]


class Distinct(_Filter):
    """Turns away each config that the run already has, and finds another."""

    def __init__(self, adapter: SearcherAdapter, tried: Tried) -> None:
        super().__init__(adapter, adapter)
        self._tried = tried
        self._keys: dict[str, str] = {}  # of the configs, by trial
        self._scores: dict[str, dict[str, float]] = {}  # of the finished configs, by their keys

    def note(self, trial_id: str, varied: dict[str, Any]) -> None:
        self._keys[trial_id] = self._tried.key_of(varied)

    def suggest(self, trial_id: str) -> dict[Any, Any] | str | None:
        adapter = self._adapter
        for duplicates in itertools.count(1):
            config = adapter.suggest(trial_id)
            if not isinstance(config, dict):
                return config
            assert adapter.latest is not None
            varied = adapter.latest.varied
            if self._tried.add(varied):
                self.note(trial_id, varied)
                return config
            is_due = adapter.takes_substitutes or duplicates >= _PATIENCE
            substitute = self._substitute(config, varied) if is_due else None
            adapter.withdraw(trial_id, self._scores.get(self._tried.key_of(varied)), substitute)
            if substitute:
                adapter.latest = substitute
                self.note(trial_id, substitute.varied)
                return substitute.config
            if self._tried.is_used_up:
                break
            if duplicates >= _LAST_TRIES + self._tried.space.size:
                log.warning(
                    "skip_duplicates ends the search: the searcher gave %d configs in a row that "
                    "the run already has. Its space may have others.",
                    duplicates,
                )
                break
        return self.FINISHED

    def _substitute(self, config: dict[Any, Any], varied: dict[str, Any]) -> Suggestion | None:
        """A new config of the space that is near a duplicate."""
        tried = self._tried
        if not tried.covers(config, varied):
            return None
        points: Iterable[int] = tried.space.locate(config)
        if not self._adapter.decides_count:  # To this searcher, a grid is only a choice.
            points = itertools.chain(points, range(tried.space.size))
        for point in points:
            if variant := tried.another(point, near=config):
                return Suggestion(variant.config, variant.varied)
        return None

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if result and trial_id in self._keys:
            self._scores[self._keys[trial_id]] = scores_in(result, as_list(self.metric))
        self.searcher.on_trial_complete(trial_id, result, error)
