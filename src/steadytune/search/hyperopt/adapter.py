"""How a run drives a `HyperOptSearch`."""

from typing import Any

from steadytune.search.distinct import Tried
from steadytune.search.hyperopt import HyperOptSearch
from steadytune.search.searcher_adapters import SearcherAdapter
from steadytune.search.source import Addition, Suggestion
from steadytune.search.warm_start import Past
from steadytune.space.dimensions import has_grid


class HyperOptAdapter(SearcherAdapter):
    """A `HyperOptSearch` with no overridden hooks. The run drives a new `Model` of it directly."""

    takes_substitutes = True

    def __init__(
        self,
        searcher: HyperOptSearch,
        space: dict[Any, Any],
        goal: tuple[Any, Any],
        seed: int,
        samples: int,
    ) -> None:
        self._searcher = searcher
        self._model = searcher._new_model(space, *goal, seed=seed, num_samples=samples)
        self._metric = self._model.metric
        self._mode = self._model.mode
        self.decides_count = has_grid(self._model.space.compiled)

    def start(self, snapshot: bytes | None, spec: dict[str, Any], limit: int | None) -> None:
        self._searcher._take(self._model)
        for past in self._searcher._restored:
            self.learn(past)

    def learn(self, past: Past) -> None:
        self._count(self._model.learn(past))

    def skip_duplicates(self, seed: int) -> Tried:
        if not self.decides_count:
            self._model.set_num_samples(-1)  # so that duplicates use up no samples
        return Tried(self._model.space.compiled, seed)

    def withdraw(
        self, trial_id: str, scores: dict[str, float] | None, substitute: Suggestion | None
    ) -> None:
        self._model.withdraw(trial_id, substitute.config if substitute else None)

    def set_num_samples(self, configs: int) -> None:
        self._model.set_num_samples(configs if self.decides_count else -1)

    def draw_added(self, addition: Addition) -> Suggestion:
        return self._model.draw_added(addition)

    def adopt(self, trial_id: str, config: dict[Any, Any]) -> None:
        self._model.adopt(trial_id, config)

    def points_left(self) -> int:
        return self._model.plan().points_left

    def configs_left(self) -> int | None:
        return self._model.plan().unclaimed

    def suggest(self, trial_id: str) -> dict[Any, Any] | str | None:
        self.latest = self._model.suggest(trial_id)
        return self.latest.config if self.latest else self.FINISHED

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self._model.end(trial_id, result, error)

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._model.note(trial_id, result)

    def _hold(self, trial_id: str, result: dict[str, Any]) -> None:
        self._model.hold(trial_id, result)

    def _reopen(self, trial_id: str) -> None:
        self._model.reopen(trial_id)

    def _recall(self, trial_id: str, config: dict[Any, Any], origin: dict[str, Any]) -> None:
        self._count(self._model.recall(trial_id, config, origin))
