"""Adapters give `SearcherSource` one interface to each kind of search that it can run.

An adapter is itself a `Searcher`, so that a `ConcurrencyLimiter` or a `Repeater` can wrap it.
`RandomAdapter` and `OptunaAdapter` are rebuilt from the journal at a resume. A user's own class
has `user_adapter`.
"""

import inspect
from collections.abc import Sequence
from typing import Any

from steadytune.errors import log
from steadytune.search.added import fill_in
from steadytune.search.basic_variant import BasicVariantGenerator
from steadytune.search.distinct import Tried
from steadytune.search.optuna import OptunaSearch
from steadytune.search.random_source import RandomSource, random_chooser
from steadytune.search.searcher import Searcher
from steadytune.search.source import Addition, Suggestion
from steadytune.search.warm_start import Past
from steadytune.space.compiled import Space
from steadytune.space.constants import changes_warning
from steadytune.space.dimensions import has_grid
from steadytune.space.grid_order import GridPlan
from steadytune.space.seeds import RunSeed
from steadytune.storage.plugin_state import is_users


class SearcherAdapter(Searcher):
    """The innermost searcher of a run. Its `suggest` returns a whole config.

    A driver calls `start`, then `learn` for each trial of a warm start. It replays the run's stored
    trials through `_recall` and the `on_trial_` hooks, and calls `begin` before the first
    `suggest`.
    """

    name = ""  # the name that its snapshots are stored under, if it has any
    # All of its newest suggestion, of which `suggest` can pass only the config through a wrapper.
    latest: Suggestion | None = None
    knows_result = False  # whether its snapshot already includes the result that is being replayed
    decides_count = False  # whether it ends the search itself, as a grid does, not `num_samples`
    takes_substitutes = False  # whether it learns from a config that `withdraw` gives it
    _budgets: tuple[str, tuple[float, ...]] | None = None
    fitting = 0  # how many earlier trials lie within today's space
    misfits = 0  # how many do not

    def start(self, snapshot: bytes | None, spec: dict[str, Any], limit: int | None) -> None:
        """Get ready for the run. Until this call, the user's searcher has not been touched.

        `snapshot` is what `dump` last returned, `spec` has the keywords for
        `set_search_properties`, and `limit` is how many trials may be under way.
        """

    def use_budgets(self, time_attr: str, budgets: Sequence[float]) -> None:
        """Take note of the times at which the scheduler compares trials."""
        self._budgets = time_attr, tuple(budgets)

    def learn(self, past: Past) -> None:
        """Learn from a finished trial of another run."""
        raise NotImplementedError

    def dump(self) -> bytes | None:
        """A snapshot of the searcher, or None if the journal is enough to rebuild it."""
        return None

    def begin(self) -> None:
        """Finish getting ready, after being told of all that earlier drivers did."""

    def recorded(self, trial_id: str) -> None:
        """Take note that the journal has a trial that this driver made."""

    def configs_left(self) -> int | None:
        """How many configs are still to come, if it decides that and knows."""
        return None

    def points_left(self) -> int:
        """How many configs of `points_to_evaluate` are still to come."""
        return 0

    def skip_duplicates(self, seed: int) -> Tried | None:
        """A record of the configs that are tried, or None if it cannot take back a duplicate."""
        return None

    def withdraw(
        self, trial_id: str, scores: dict[str, float] | None, substitute: Suggestion | None
    ) -> None:
        """Take back the newest suggestion, a duplicate of a config that may have `scores`.

        The trial gets the `substitute` if there is one. Otherwise `suggest` is called again.
        """
        self.on_trial_complete(trial_id, scores or None, error=not scores)

    def take_violation(self, trial_id: str, violation: float) -> bool:
        """Learn how far a trial that is about to end is from the constraints, if it can."""
        return False

    def set_num_samples(self, configs: int) -> None:
        """Take another number of samples, if it `decides_count`. Otherwise it must not end."""

    def draw_added(self, addition: Addition) -> Suggestion:
        """The config of a trial that a user adds. It must leave the search as it is."""
        raise NotImplementedError

    def adopt(self, trial_id: str, config: dict[Any, Any]) -> None:
        """Take in an added trial, whose results follow. It uses up no sample and no seed."""

    def _count(self, fits: bool) -> None:
        if fits:
            self.fitting += 1
        else:
            self.misfits += 1


class RandomAdapter(SearcherAdapter):
    """Random and grid search inside a wrapper. It learns nothing from results."""

    def __init__(
        self, settings: BasicVariantGenerator, space: dict[Any, Any], seed: int, samples: int
    ) -> None:
        compiled = Space(space)
        self._plan = GridPlan(compiled, samples, settings.points_to_evaluate)
        self._source = RandomSource(
            compiled, self._plan, seed, constant_grid=settings.constant_grid_search
        )
        self._space = compiled
        self._made: list[tuple[Any, dict[str, Any]]] = []
        self.decides_count = has_grid(compiled) or compiled.hides_grid

    def skip_duplicates(self, seed: int) -> Tried:
        return self._source.skip_duplicates()

    def begin(self) -> None:
        self._source.take_up(self._made)

    def configs_left(self) -> int | None:
        return None if self._source.planned is None else self._plan.unclaimed

    def points_left(self) -> int:
        return self._plan.points_left

    def set_num_samples(self, configs: int) -> None:
        self._source.set_num_samples(configs)

    def draw_added(self, addition: Addition) -> Suggestion:
        return fill_in(self._space, addition, random_chooser(addition.key))

    def suggest(self, trial_id: str) -> dict[Any, Any] | str | None:
        suggestion = self._source.suggest(trial_id)
        if not isinstance(suggestion, Suggestion):
            return self.FINISHED
        self.latest = suggestion
        return suggestion.config

    def _recall(self, trial_id: str, config: dict[Any, Any], origin: dict[str, Any]) -> None:
        self._made.append((config, origin))


class OptunaAdapter(SearcherAdapter):
    """An `OptunaSearch` with no overridden hooks. The run drives a new `Model` of it directly."""

    takes_substitutes = True

    def __init__(
        self,
        searcher: OptunaSearch,
        space: dict[Any, Any],
        goal: tuple[Any, Any],
        seed: RunSeed,
        samples: int,
    ) -> None:
        self._searcher = searcher
        metric, mode = goal
        self._model = searcher._new_model(space, metric, mode, seed=seed, num_samples=samples)
        self._metric = self._model.metrics
        self._mode = self._model.modes
        self.decides_count = self._model.has_grid
        self._has_read_storage = False

    def start(self, snapshot: bytes | None, spec: dict[str, Any], limit: int | None) -> None:
        self._searcher._model = self._model
        self._searcher._warn()
        self._searcher._open_storage(self._model)
        for past in self._searcher._restored:
            self.learn(past)

    def learn(self, past: Past) -> None:
        self._count(self._model.learn(past))

    def _learn_from_storage(self, own_trial: str | None) -> None:
        """Learn the stored study's trials of other runs, before any trial of this run."""
        if self._model.mirror and not self._has_read_storage:
            self._has_read_storage = True
            for past in self._model.mirror.pasts(own_trial):
                self.learn(past)

    def recorded(self, trial_id: str) -> None:
        self._model.show(trial_id)

    def begin(self) -> None:
        self._learn_from_storage(own_trial=None)
        if self._model.mirror:
            self._model.mirror.begin()
        if warning := changes_warning("the define-by-run space", self._model.changed_constants()):
            log.warning("%s", warning)

    def skip_duplicates(self, seed: int) -> Tried:
        self._model.allow_withdrawals()
        return Tried(self._model._space, seed)

    def withdraw(
        self, trial_id: str, scores: dict[str, float] | None, substitute: Suggestion | None
    ) -> None:
        self._model.withdraw(trial_id, substitute.config if substitute else None)

    def take_violation(self, trial_id: str, violation: float) -> bool:
        return self._model.take_violation(trial_id, violation)

    def configs_left(self) -> int | None:
        return self._model.plan().unclaimed

    def points_left(self) -> int:
        return self._model.points_left

    def set_num_samples(self, configs: int) -> None:
        self._model.set_num_samples(configs if self.decides_count else -1)

    def draw_added(self, addition: Addition) -> Suggestion:
        return self._model.draw_added(addition)

    def adopt(self, trial_id: str, config: dict[Any, Any]) -> None:
        self._learn_from_storage(own_trial=trial_id)
        self._model.adopt(trial_id, config)

    def suggest(self, trial_id: str) -> dict[Any, Any] | str | None:
        self.latest = self._model.suggest(trial_id)
        return self.latest.config if self.latest else self.FINISHED

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._model.note(trial_id, result)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self._model.note(trial_id, result or {})
        self._model.end(trial_id, error)

    def _recall(self, trial_id: str, config: dict[Any, Any], origin: dict[str, Any]) -> None:
        self._learn_from_storage(own_trial=trial_id)
        self._count(self._model.recall(trial_id, config, origin))

    def _hold(self, trial_id: str, result: dict[str, Any]) -> None:
        self._model.hold(trial_id, result)

    def _reopen(self, trial_id: str) -> None:
        self._model.reopen(trial_id)


def is_plain_optuna(searcher: Searcher) -> bool:
    """Whether it is an `OptunaSearch` whose behaviour the journal can rebuild."""
    return isinstance(searcher, OptunaSearch) and not overrides_a_hook(searcher)


def overrides_a_hook(searcher: Searcher) -> bool:
    """Whether a subclass of the user's changes what a built-in searcher does."""
    hooks = (name for name, value in vars(Searcher).items() if inspect.isfunction(value))
    return any(is_users(searcher, name) for name in hooks if not name.startswith("_"))
