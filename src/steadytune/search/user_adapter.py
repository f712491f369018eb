"""The adapter for a user's own `Searcher`, which only a snapshot can bring back at a resume."""

import inspect
import pickle
from typing import TYPE_CHECKING, Any

from steadytune.errors import log
from steadytune.experiment.values import copied, describe, flatten
from steadytune.search.added import LABEL, check_names, fill_in, is_within
from steadytune.search.bohb import TuneBOHB
from steadytune.search.distinct import Tried
from steadytune.search.hyperopt import HyperOptSearch
from steadytune.search.limiters import Wrapper, scores_in
from steadytune.search.optuna import OptunaSearch
from steadytune.search.random_source import random_chooser
from steadytune.search.searcher import Searcher, as_list
from steadytune.search.searcher_adapters import SearcherAdapter
from steadytune.search.source import Addition, Suggestion
from steadytune.search.warm_start import Past
from steadytune.space.compiled import Space
from steadytune.space.dimensions import dimensions, has_grid, place
from steadytune.space.merging import merged, nested
from steadytune.space.seeds import RunSeed
from steadytune.space.unreached_ranges import unreached_warnings
from steadytune.storage.plugin_state import PluginState, is_users

if TYPE_CHECKING:
    from steadytune.search.optuna.model import Model


class UserAdapter(SearcherAdapter):
    """A user's `Searcher`. It changes as it is asked, so it is saved, not rebuilt."""

    def __init__(
        self, searcher: Searcher, space: dict[Any, Any], goal: tuple[Any, Any], seed: RunSeed
    ) -> None:
        self._searcher = searcher
        self._param_space = space
        self._goal = goal
        self._seed = seed
        self._space = Space(space)
        self._class_name = type(searcher).__name__
        if type(searcher).suggest is Searcher.suggest:
            raise TypeError(f"{self._class_name} must implement suggest(trial_id).")
        self.name = f"searcher.{self._class_name}"
        self._metric = searcher.metric or goal[0]
        self._mode = searcher.mode or goal[1]
        self._open: set[str] = set()  # the trials that it suggested, and has not heard the end of
        self._made = 0
        self._newest: dict[Any, Any] = {}  # the config that it suggested last
        self._adopted: dict[str, dict[Any, Any]] = {}  # the configs of added trials
        self._adopted_scores: dict[str, dict[str, float]] = {}  # their latest value of each metric
        # An OptunaSearch checks its own space for ranges that nothing searches.
        self._has_checked_strays = isinstance(searcher, OptunaSearch)

    def start(self, snapshot: bytes | None, spec: dict[str, Any], limit: int | None) -> None:
        searcher = self._searcher
        has_run = searcher._has_run
        if isinstance(searcher, OptunaSearch | HyperOptSearch):
            searcher._run_seed = self._seed
        elif isinstance(searcher, TuneBOHB):
            searcher._run_seed = self._seed.value
            searcher._budgets = self._budgets
        self._offer_space(spec, has_run)
        searcher._metric = searcher._metric or self._metric
        searcher._mode = searcher._mode or self._mode
        searcher._has_run = True
        if limit:
            searcher.set_max_concurrency(limit)
        self._saver = PluginState(searcher)
        if has_run:
            # What looks like a setting of a used searcher may be something that it has learned.
            self._saver.save_settings_too()
        if snapshot is not None:
            self._load(snapshot)

    def _offer_space(self, spec: dict[str, Any], has_run: bool) -> None:
        """Call `set_search_properties`. Raise if a new searcher refuses a space that has ranges."""
        hook = self._searcher.set_search_properties
        parameters = inspect.signature(hook).parameters
        if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            spec = {key: value for key, value in spec.items() if key in parameters}
        metric, mode = self._goal
        answer = hook(metric, mode, copied(self._param_space), **spec)
        if answer is not False or has_run:
            return
        if searched := dimensions(self._space):
            raise ValueError(
                f"param_space searches {next(iter(searched))!r}, but {self._class_name} does not "
                "take the space. Return True from its set_search_properties(metric, mode, config), "
                "or leave only constants and sample_from in param_space."
            )

    def _load(self, snapshot: bytes) -> None:
        searcher = self._searcher
        self._open, state = pickle.loads(snapshot)
        # The snapshot of an OptunaSearch replaces its model, which holds today's settings.
        todays = self._optuna_model
        self._saver.load(state)
        if todays and isinstance(searcher, OptunaSearch):
            searcher._ready().take_settings(todays)

    @property
    def _optuna_model(self) -> "Model | None":
        return self._searcher._model if isinstance(self._searcher, OptunaSearch) else None

    def begin(self) -> None:
        if self._optuna_model and self._optuna_model.mirror:
            self._optuna_model.mirror.begin()

    def recorded(self, trial_id: str) -> None:
        if self._optuna_model:
            self._optuna_model.show(trial_id)

    def points_left(self) -> int:
        return self._optuna_model.points_left if self._optuna_model else 0

    def skip_duplicates(self, seed: int) -> Tried:
        return Tried(self._space, seed)

    def dump(self) -> bytes:
        return pickle.dumps((self._open, self._saver.dump()))

    def learn(self, past: Past) -> None:
        _, fits = place(self._space, past.config)
        self._count(fits)
        if fits:
            searched = self._space._varied(past.config) if dimensions(self._space) else past.varied
            value: Any = past.scores if len(past.scores) > 1 else past.scores[0]
            self._searcher.add_evaluated_point(searched, value)

    @property
    def _can_learn(self) -> bool:
        return type(self._searcher).add_evaluated_point is not Searcher.add_evaluated_point

    def draw_added(self, addition: Addition) -> Suggestion:
        if not self._can_learn:
            addition.notes.append(
                f"{self._class_name} has no add_evaluated_point, so it does not learn from it."
            )
        if self._optuna_model:
            return self._optuna_model.draw_added(addition)
        if not self._made and not dimensions(self._space):
            raise ValueError(f"{self._class_name} has to suggest a trial before one can be added.")
        given = flatten(addition.values)
        own = self._outside_space(self._newest)
        check_names(given, [*own, *self._space_names], "param_space")
        if missing := [name for name in own if name not in given]:
            raise ValueError(
                f"{LABEL} must also set {', '.join(map(repr, missing))}, which only "
                f"{self._class_name} could draw."
            )
        values = nested({name: given[name] for name in own}, self._param_space)
        space = Space(merged(self._param_space, values))
        return fill_in(space, addition, random_chooser(addition.key))

    @property
    def _space_names(self) -> list[str]:
        return [name.removesuffix("/grid_search") for name in flatten(self._param_space)]

    def _outside_space(self, config: dict[Any, Any]) -> dict[str, Any]:
        """The values of a config that come from a space of the searcher's own."""
        names = self._space_names
        return {name: each for name, each in flatten(config).items() if not is_within(name, names)}

    def adopt(self, trial_id: str, config: dict[Any, Any]) -> None:
        self._adopted[trial_id] = config
        self._adopted_scores[trial_id] = {}

    def _note_adopted(self, trial_id: str, result: dict[str, Any]) -> None:
        if trial_id in self._adopted:
            self._adopted_scores[trial_id].update(scores_in(result, as_list(self.metric)))

    def _learn_adopted(self, trial_id: str) -> None:
        """The searcher never suggested the trial, so it hears of it as of one from elsewhere."""
        metrics = as_list(self.metric)
        scores = self._adopted_scores[trial_id]
        if self._can_learn and metrics and len(scores) == len(metrics):
            config = self._adopted[trial_id]
            varied = self._outside_space(config)
            self.learn(Past(config, [scores[metric] for metric in metrics], varied=varied))

    def suggest(self, trial_id: str) -> dict[Any, Any] | str | None:
        values = self._searcher.suggest(trial_id)
        if values is None or (isinstance(values, str) and values == self.FINISHED):
            return values
        if not isinstance(values, dict):
            raise TypeError(
                f"{self._class_name}.suggest returned {describe(values)}, "
                "not a dict, None or Searcher.FINISHED."
            )
        self.latest = self._complete(values)
        self._newest = self.latest.config
        self._open.add(trial_id)
        self._made += 1
        return self.latest.config

    def _complete(self, values: dict[Any, Any]) -> Suggestion:
        """Lay the searcher's values over `param_space`, and draw whatever they leave open."""
        space = Space(merged(self._param_space, values))
        key = f"{self._seed.value}:{self._made}"
        variant = next(space.variants(0, random_chooser(key), key))
        if has_grid(space) or variant.branch is not None:
            raise ValueError(
                f"{self._class_name}.suggest gave no value for a grid_search in param_space. "
                "Suggest one, or use choice."
            )
        if not self._has_checked_strays:
            self._has_checked_strays = True
            # Only now is it known which values the searcher replaces.
            for warning in unreached_warnings(merged(self._param_space, values)):
                log.warning("%s", warning)
        suggested = flatten(variant.config)
        varied = {name: suggested[name] for name in flatten(values) if name in suggested}
        return Suggestion(variant.config, varied | variant.varied)

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._note_adopted(trial_id, result)
        if trial_id in self._open and not self.knows_result:
            self._searcher.on_trial_result(trial_id, result)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self._note_adopted(trial_id, result or {})
        if trial_id in self._adopted and not error and not self.knows_result:
            self._learn_adopted(trial_id)
        if trial_id in self._open:
            self._open.remove(trial_id)
            self._searcher.on_trial_complete(trial_id, result=result, error=error)

    def _hold(self, trial_id: str, result: dict[str, Any]) -> None:
        if trial_id in self._open and not self.knows_result:
            # A subclass may change the result that it passes on, so its base must wait for that.
            if not is_users(self._searcher, "on_trial_complete") or self._is_wrapper:
                self._searcher._hold(trial_id, result)
            self._call_if_defined("on_pause", trial_id)

    def _release(self, trial_id: str) -> None:
        if trial_id in self._open and not self.knows_result:
            self._searcher._release(trial_id)
            self._call_if_defined("on_unpause", trial_id)

    @property
    def _is_wrapper(self) -> bool:
        return isinstance(self._searcher, Wrapper)

    def _call_if_defined(self, name: str, trial_id: str) -> None:
        """Call one of the two hooks that Ray Tune's BOHB scheduler expects of its searcher."""
        if callable(hook := getattr(self._searcher, name, None)):
            hook(trial_id)

    def _recall(self, trial_id: str, config: dict[Any, Any], origin: dict[str, Any]) -> None:
        self._made += 1
        self._newest = config
