"""The innermost searcher of a run, between its wrappers and Optuna or the user's own class."""

import inspect
import pickle
from typing import Any

from steadytune.errors import log
from steadytune.experiment.values import copied, describe, flatten
from steadytune.search.basic_variant import BasicVariantGenerator
from steadytune.search.optuna import OptunaSearch
from steadytune.search.random_source import RandomSource, random_chooser
from steadytune.search.searcher import Searcher
from steadytune.search.source import Suggestion
from steadytune.search.warm_start import Past
from steadytune.space.compiled import Space
from steadytune.space.constants import changes_warning
from steadytune.space.dimensions import dimensions, has_grid, place
from steadytune.space.grid_order import GridPlan
from steadytune.space.merging import merged
from steadytune.space.seeds import RunSeed
from steadytune.space.unreached_ranges import stray_warnings
from steadytune.storage.plugin_state import PluginState, is_users


class SearcherAdapter(Searcher):
    """Its `suggest` returns a whole config, and leaves the rest of the suggestion in `latest`."""

    name = ""  # that its snapshots go under, if it has any
    latest: Suggestion | None = None
    knows_result = False  # whether its snapshot has heard the result that is being replayed
    decides_count = False  # whether it ends the search itself, as a grid does, not `num_samples`
    fitting = misfits = 0  # of earlier trials

    def start(self, snapshot: bytes | None, spec: dict[str, Any], limit: int | None) -> None:
        """Get ready for the run. Until now, the user's searcher has not been touched."""

    def learn(self, past: Past) -> None:
        raise NotImplementedError

    def dump(self) -> bytes | None:
        return None

    def begin(self) -> None:
        """It has been told of all that earlier drivers did."""

    def configs_left(self) -> int | None:
        """How many configs are still to come, if it decides that and knows."""
        return None

    def points_left(self) -> int:
        """How many configs of `points_to_evaluate` are still to come."""
        return 0

    def _count(self, fits: bool) -> None:
        self.fitting += fits
        self.misfits += not fits


class RandomLearner(SearcherAdapter):
    """Random and grid search inside a wrapper. It learns nothing from results."""

    def __init__(
        self, settings: BasicVariantGenerator, space: dict[Any, Any], seed: int, samples: int
    ) -> None:
        compiled = Space(space)
        self._plan = GridPlan(compiled, samples, settings.points_to_evaluate)
        self._source = RandomSource(
            compiled, self._plan, seed, constant_grid=settings.constant_grid_search
        )
        self._made: list[tuple[Any, dict[str, Any]]] = []
        self.decides_count = has_grid(compiled) or compiled.hides_grid

    def begin(self) -> None:
        self._source.take_up(self._made)

    def configs_left(self) -> int | None:
        return None if self._source.planned is None else self._plan.unclaimed

    def points_left(self) -> int:
        return self._plan.points_left

    def suggest(self, trial_id: str) -> dict[Any, Any] | str | None:
        suggestion = self._source.suggest(trial_id)
        if not isinstance(suggestion, Suggestion):
            return self.FINISHED
        self.latest = suggestion
        return suggestion.config

    def _recall(self, trial_id: str, config: dict[Any, Any], origin: dict[str, Any]) -> None:
        self._made.append((config, origin))


class OptunaLearner(SearcherAdapter):
    def __init__(
        self,
        searcher: OptunaSearch,
        space: dict[Any, Any],
        goal: tuple[Any, Any],
        seed: RunSeed,
        samples: int,
    ) -> None:
        self._searcher = searcher
        self._model = searcher._new_model(space, *goal, seed, samples)
        self._metric = self._model.metrics
        self._mode = self._model.modes
        self.decides_count = self._model.has_grid

    def start(self, snapshot: bytes | None, spec: dict[str, Any], limit: int | None) -> None:
        self._searcher._model = self._model
        self._searcher._warn()
        for past in self._searcher._restored:
            self.learn(past)

    def learn(self, past: Past) -> None:
        self._count(self._model.learn(past))

    def begin(self) -> None:
        if warning := changes_warning("the define-by-run space", self._model.changed_constants()):
            log.warning("%s", warning)

    def configs_left(self) -> int | None:
        return self._model.plan().unclaimed

    def points_left(self) -> int:
        return self._model.points_left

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
        self._count(self._model.recall(trial_id, config, origin))

    def _reopen(self, trial_id: str) -> None:
        self._model.reopen(trial_id)


class UserLearner(SearcherAdapter):
    """A user's `Searcher`. It changes as it is asked, so it is saved, not rebuilt."""

    def __init__(
        self, searcher: Searcher, space: dict[Any, Any], goal: tuple[Any, Any], seed: RunSeed
    ) -> None:
        self._searcher = searcher
        self._raw = space
        self._goal = goal
        self._seed = seed
        self._space = Space(space)
        self._class = type(searcher).__name__
        if type(searcher).suggest is Searcher.suggest:
            raise TypeError(f"{self._class} must implement suggest(trial_id).")
        self.name = f"searcher.{self._class}"
        self._metric = searcher.metric or goal[0]
        self._mode = searcher.mode or goal[1]
        self._open: set[str] = set()  # the trials that it suggested, and has not heard the end of
        self._made = 0
        self._has_looked = isinstance(searcher, OptunaSearch)  # for ranges that nothing searches

    def start(self, snapshot: bytes | None, spec: dict[str, Any], limit: int | None) -> None:
        searcher = self._searcher
        has_run = self._searcher._has_run
        if isinstance(searcher, OptunaSearch):
            searcher._run_seed = self._seed
        hook = searcher.set_search_properties
        takes = inspect.signature(hook).parameters
        if not any(each.kind is each.VAR_KEYWORD for each in takes.values()):
            spec = {key: value for key, value in spec.items() if key in takes}
        is_refused = hook(*self._goal, copied(self._raw), **spec) is False and not has_run
        if is_refused and (searched := dimensions(self._space)):
            raise ValueError(
                f"param_space searches {next(iter(searched))!r}, but {self._class} does not take "
                "the space. Return True from its set_search_properties(metric, mode, config), "
                "or leave only constants and sample_from in param_space."
            )
        searcher._metric = searcher._metric or self._metric
        searcher._mode = searcher._mode or self._mode
        searcher._has_run = True
        if limit:
            searcher.set_max_concurrency(limit)
        self._saver = PluginState(searcher)
        if has_run:  # so what looks like a setting may be something that it has learned
            self._saver.save_settings_too()
        if snapshot is not None:
            self._open, state = pickle.loads(snapshot)
            todays = searcher._model if isinstance(searcher, OptunaSearch) else None
            self._saver.load(state)
            if todays and isinstance(searcher, OptunaSearch):
                searcher._ready().take_settings(todays)

    def points_left(self) -> int:
        model = self._searcher._model if isinstance(self._searcher, OptunaSearch) else None
        return model.points_left if model else 0

    def dump(self) -> bytes:
        return pickle.dumps((self._open, self._saver.dump()))

    def learn(self, past: Past) -> None:
        fits = place(self._space, past.config)[1]
        self._count(fits)
        if fits:
            searched = self._space._varied(past.config) if dimensions(self._space) else past.varied
            value: Any = past.scores if len(past.scores) > 1 else past.scores[0]
            self._searcher.add_evaluated_point(searched, value)

    def suggest(self, trial_id: str) -> dict[Any, Any] | str | None:
        values = self._searcher.suggest(trial_id)
        if values is None or (isinstance(values, str) and values == self.FINISHED):
            return values
        if not isinstance(values, dict):
            raise TypeError(
                f"{self._class}.suggest returned {describe(values)}, "
                "not a dict, None or Searcher.FINISHED."
            )
        space = Space(merged(self._raw, values))
        key = f"{self._seed.value}:{self._made}"
        variant = next(space.variants(0, random_chooser(key), key))
        if has_grid(space) or variant.branch is not None:
            raise ValueError(
                f"{self._class}.suggest gave no value for a grid_search in param_space. "
                "Suggest one, or use choice."
            )
        if not self._has_looked:
            self._has_looked = True
            # Only now is it known which values the searcher replaces.
            for warning in stray_warnings(merged(self._raw, values)):
                log.warning("%s", warning)
        self._open.add(trial_id)
        self._made += 1
        suggested = flatten(variant.config)
        varied = {name: suggested[name] for name in flatten(values) if name in suggested}
        self.latest = Suggestion(variant.config, varied | variant.varied)
        return variant.config

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if trial_id in self._open and not self.knows_result:
            self._searcher.on_trial_result(trial_id, result)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if trial_id in self._open:
            self._open.remove(trial_id)
            self._searcher.on_trial_complete(trial_id, result=result, error=error)

    def _recall(self, trial_id: str, config: dict[Any, Any], origin: dict[str, Any]) -> None:
        self._made += 1


def is_plain_optuna(searcher: Searcher) -> bool:
    """Whether it is an `OptunaSearch` whose behaviour the journal can rebuild."""
    hooks = (name for name, value in vars(Searcher).items() if inspect.isfunction(value))
    own = any(is_users(searcher, name) for name in hooks if not name.startswith("_"))
    return isinstance(searcher, OptunaSearch) and not own
