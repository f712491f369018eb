"""Runs a `TuneBOHB` with no overridden hooks, whose model a resume rebuilds from the journal."""

from collections.abc import Sequence
from typing import Any

from steadytune.search.bohb import TuneBOHB
from steadytune.search.searcher_adapters import SearcherAdapter
from steadytune.search.source import Addition, Suggestion
from steadytune.search.warm_start import Past


class BohbAdapter(SearcherAdapter):
    def __init__(
        self, searcher: TuneBOHB, space: dict[Any, Any], goal: tuple[Any, Any], seed: int
    ) -> None:
        self._model = searcher._new_model(space, *goal, seed)
        self._metric = self._model.metric
        self._mode = self._model.mode

    def use_budgets(self, time_attr: str, budgets: Sequence[float]) -> None:
        self._model.use_budgets(time_attr, budgets)

    def learn(self, past: Past) -> None:
        self._count(self._model.learn(past))

    def draw_added(self, addition: Addition) -> Suggestion:
        return self._model._space.draw_added(addition)

    def adopt(self, trial_id: str, config: dict[Any, Any]) -> None:
        self._model._place(trial_id, config)

    def points_left(self) -> int:
        return len(self._model.untried)

    def suggest(self, trial_id: str) -> dict[Any, Any] | str | None:
        self.latest = self._model.suggest(trial_id)
        return self.latest.config

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._model.note(trial_id, result)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self._model.rest(trial_id, result or {}, error)

    def _hold(self, trial_id: str, result: dict[str, Any]) -> None:
        self._model.rest(trial_id, result)

    def _recall(self, trial_id: str, config: dict[Any, Any], origin: dict[str, Any]) -> None:
        self._count(self._model.recall(trial_id, config, origin))
