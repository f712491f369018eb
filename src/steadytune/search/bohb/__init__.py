"""`TuneBOHB`: the searcher of BOHB (Falkner et al. 2018).

These import NumPy, and are loaded only when a search is made:

- `model`: one run's search. Start here.
- `density`: the kernel density estimates, and their settings.
- `spaces`: our ranges and ConfigSpace's, as points of the unit cube.
"""

import math
import random
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from steadytune.errors import check_number, refuses_unknown_arguments
from steadytune.experiment.steps import DEFAULT_METRIC
from steadytune.experiment.values import describe
from steadytune.search.searcher import Searcher, as_list
from steadytune.search.warm_start import Past
from steadytune.space.compiled import Space
from steadytune.space.dimensions import dimensions
from steadytune.space.mappings import as_points, plain_space
from steadytune.space.merging import merged, nested

if TYPE_CHECKING:
    from steadytune.search.bohb.model import Model

__all__ = ["TuneBOHB"]


@refuses_unknown_arguments
class TuneBOHB(Searcher):
    """Suggests configs like those that did well at the highest rung that enough trials reached.

        TuneConfig(scheduler=HyperBandForBOHB(max_t=81), search_alg=TuneBOHB(), num_samples=143)

    Args:
        space: In place of ranges in `param_space`: a dict of ranges, or a `ConfigurationSpace`.
        bohb_config: Any of min_points_in_model, top_n_percent, num_samples, random_fraction,
            bandwidth_factor and min_bandwidth.
        metric: What to optimise. Default: `TuneConfig`'s.
        mode: "min" or "max". Default: `TuneConfig`'s.
        points_to_evaluate: Configs to try first, whole or in part.
        seed: The run's seed, as `TuneConfig(seed=...)` is.
        max_concurrent: How many trials may be under way, apart from paused ones. 0 is no limit.
    """

    def __init__(
        self,
        space: Any = None,
        bohb_config: Mapping[str, Any] | None = None,
        metric: str | None = None,
        mode: str | None = None,
        points_to_evaluate: Iterable[Mapping[Any, Any]] | None = None,
        seed: int | None = None,
        max_concurrent: int = 0,
    ) -> None:
        from steadytune.search.bohb.density import Settings

        super().__init__(metric, mode)
        if not any(kind.__name__ == "ConfigurationSpace" for kind in type(space).__mro__):
            space = plain_space(space)
            if not isinstance(space, dict | None):
                raise TypeError(
                    f"space must be a dict or a ConfigurationSpace, not {describe(space)}."
                )
        if seed is not None:
            check_number("seed", seed, least=0, whole=True)
        check_number("max_concurrent", max_concurrent, least=-(2**63), whole=True)
        self.seed = seed
        self.max_concurrent = max(int(max_concurrent), 0)
        self._space = space or None
        self._settings = Settings.of(bohb_config)
        self._points = as_points(points_to_evaluate)
        self._given: list[Past] = []  # what `add_evaluated_point` got
        self._model: Model | None = None
        # A run sets these two on a subclass, which it drives through the hooks.
        self._run_seed: int | None = None
        self._budgets: tuple[str, tuple[float, ...]] | None = None

    def _new_model(self, space: dict[Any, Any], metric: Any, mode: Any, seed: int) -> "Model":
        """A new search over `space`, which already knows the evaluated points."""
        from steadytune.search.bohb.model import Model
        from steadytune.search.bohb.spaces import Configured, Ranges

        metrics = as_list(self._metric or metric or DEFAULT_METRIC)
        modes = as_list(self._mode or mode)
        if len(metrics) != 1 or len(modes) != 1:
            raise ValueError('TuneBOHB needs one goal: TuneConfig(metric="loss", mode="min").')
        if self._space is not None and (searched := dimensions(Space(space))):
            raise ValueError(
                f"TuneBOHB has a space of its own, but param_space searches "
                f"{next(iter(searched))!r}. Put all that is searched in one of them."
            )
        cube: Ranges | Configured
        if isinstance(self._space, dict | None):
            cube = Ranges(merged(space, nested(self._space or {}, space)))
        else:
            cube = Configured(self._space, space)
        model = Model(cube, (metrics[0], modes[0]), self._settings, seed, self._points)
        for past in self._given:
            _add(model, past)
        return model

    def _ready(self) -> "Model":
        if self._model is None and self._space is not None:
            self.set_search_properties(None, None, {})
        if self._model is None:
            raise RuntimeError("TuneBOHB has no space yet. Give it one, or pass it to a Tuner.")
        return self._model

    def set_search_properties(
        self, metric: str | None, mode: str | None, config: dict[Any, Any], **spec: Any
    ) -> bool:
        if self._model is not None:
            return False
        seeds = (self.seed, self._run_seed, random.SystemRandom().getrandbits(31))
        seed = next(seed for seed in seeds if seed is not None)
        self._model = self._new_model(plain_space(config), metric, mode, seed)
        if self._budgets:
            self._model.use_budgets(*self._budgets)
        self._metric = self._model.metric
        self._mode = self._model.mode
        return True

    def suggest(self, trial_id: str) -> dict[Any, Any] | str | None:
        return self._ready().suggest(trial_id).config

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._ready().note(trial_id, result)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self._ready().rest(trial_id, result or {}, error)

    def _hold(self, trial_id: str, result: dict[str, Any]) -> None:
        self._ready().rest(trial_id, result)

    def add_evaluated_point(
        self,
        parameters: dict[str, Any],
        value: float,
        error: bool = False,
        pruned: bool = False,
        intermediate_values: list[float] | None = None,
    ) -> None:
        past = Past(dict(parameters), [math.nan if error else float(value)])
        if self._model:
            _add(self._model, past)
        self._given.append(past)


def _add(model: "Model", past: Past) -> None:
    if not model.learn(past):
        raise ValueError(f"The evaluated point {describe(past.config)} is not in TuneBOHB's space.")
