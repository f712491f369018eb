"""`HyperOptSearch`: searching with Hyperopt's TPE, which each driver rebuilds from the journal.

This file imports Hyperopt only when a search is made. The others are loaded from then on:

- `model`: one run's search, which makes the next trial and learns from results. Start here.
- `space`: a search space as Hyperopt's labelled distributions.
- `expressions`: Hyperopt's own expressions, as ranges within a space of ours.
- `adapter`: how a run drives the model.
"""

import random
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from steadytune.errors import check_number, log, missing_extra, refuses_unknown_arguments
from steadytune.experiment.goal import Question
from steadytune.experiment.steps import DEFAULT_METRIC
from steadytune.experiment.values import describe
from steadytune.search.searcher import Searcher, as_list
from steadytune.search.warm_start import Past
from steadytune.space.mappings import as_points, plain_space
from steadytune.space.seeds import RunSeed

if TYPE_CHECKING:
    from steadytune.search.hyperopt.model import Model

__all__ = ["HyperOptSearch"]


@refuses_unknown_arguments
class HyperOptSearch(Searcher):
    """Search with Hyperopt's TPE, which tries more where results were good.

        TuneConfig(metric="loss", mode="min", num_samples=50, search_alg=HyperOptSearch())

    It learns each trial's last value of the metric. NaN is the worst value, and a failed trial is
    ignored.

    Args:
        space: In place of ranges in `param_space`: a dict of ranges or of Hyperopt's expressions.
        metric: What to optimise. Default: `TuneConfig`'s.
        mode: "min" or "max". Default: `TuneConfig`'s.
        points_to_evaluate: Configs to try first, whole or in part. All are tried, even if
            `num_samples` is smaller.
        n_initial_points: How many trials are drawn at random, before the model is used.
        random_state_seed: The run's seed, as `TuneConfig(seed=...)` is.
        gamma: Of n trials, the best `gamma * sqrt(n)` count as good.
    """

    _honours = (Question.CONSTRAINTS,)
    # A run sets this on a subclass, which it drives through the hooks like any user's searcher.
    _run_seed: RunSeed | None = None

    def __init__(
        self,
        space: dict[Any, Any] | None = None,
        metric: str | None = None,
        mode: str | None = None,
        points_to_evaluate: Iterable[Mapping[Any, Any]] | None = None,
        n_initial_points: int | None = 20,
        random_state_seed: int | None = None,
        gamma: float | None = 0.25,
    ) -> None:
        try:
            import hyperopt  # noqa: F401
        except ModuleNotFoundError as error:
            raise missing_extra("hyperopt", "HyperOptSearch", "hyperopt") from error
        from steadytune.search.hyperopt.expressions import with_domains

        super().__init__(metric, mode)
        space = plain_space(space)
        if not isinstance(space, dict | None):
            raise TypeError(
                f'space must be a dict, such as {{"x": hp.uniform("x", 0, 1)}}, '
                f"not {describe(space)}."
            )
        self._settings: dict[str, Any] = {}  # keywords for Hyperopt's `tpe.suggest`
        if n_initial_points is not None:
            check_number("n_initial_points", n_initial_points, least=0, whole=True)
            self._settings["n_startup_jobs"] = max(n_initial_points, 1)  # a model needs a trial
        if gamma is not None:
            check_number("gamma", gamma, least=0)
            if not 0 < gamma <= 1:
                raise ValueError(f"gamma must be above 0 and at most 1, not {gamma!r}.")
            self._settings["gamma"] = gamma
        if random_state_seed is not None:
            check_number("random_state_seed", random_state_seed, least=0, whole=True)
        self.seed = random_state_seed
        self._space = with_domains(space) or None
        self._points = as_points(points_to_evaluate)
        self._given: list[Past] = []  # what `add_evaluated_point` got
        self._restored: list[Past] = []  # the finished trials that `restore` has read
        self._model: Model | None = None

    def _new_model(
        self, space: dict[Any, Any], metric: Any, mode: Any, seed: int, num_samples: int
    ) -> "Model":
        """A new search over `space`, which already knows the evaluated points."""
        from steadytune.search.hyperopt.model import Model
        from steadytune.search.hyperopt.space import LabelledSpace

        metrics = as_list(self._metric or metric or DEFAULT_METRIC)
        modes = as_list(self._mode or mode)
        if not modes:
            raise ValueError('HyperOptSearch needs a goal: TuneConfig(metric="loss", mode="min").')
        if len(metrics) > 1:
            raise ValueError(
                f"HyperOptSearch optimises one metric, not {metrics}. Use OptunaSearch."
            )
        model = Model(
            LabelledSpace(space, self._space),
            metric=metrics[0],
            mode=modes[0],
            settings=self._settings,
            seed=seed,
            points=self._points,
            num_samples=num_samples,
        )
        for past in self._given:
            _add(model, past)
        return model

    def _take(self, model: "Model") -> None:
        """Search with this model from now on, and say what is amiss in its settings."""
        self._model = model
        for warning in model.warnings:
            log.warning("%s", warning)

    def _ready(self) -> "Model":
        """The model, which is made first if this searcher has a space of its own."""
        if self._model is None and self._space is not None:
            self.set_search_properties(None, None, {})
        if self._model is None:
            raise RuntimeError("HyperOptSearch has no space. Give it one, or pass it to a Tuner.")
        return self._model

    def set_search_properties(
        self, metric: str | None, mode: str | None, config: dict[Any, Any], **spec: Any
    ) -> bool:
        if self._model is not None:
            return False
        seed = self.seed
        if seed is None:
            seed = self._run_seed.value if self._run_seed else random.SystemRandom().getrandbits(31)
        model = self._new_model(plain_space(config), metric, mode, seed=seed, num_samples=-1)
        self._take(model)
        self._metric = model.metric
        self._mode = model.mode
        return True

    def suggest(self, trial_id: str) -> dict[Any, Any] | str | None:
        made = self._ready().suggest(trial_id)
        return self.FINISHED if made is None else made.config

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._ready().note(trial_id, result)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self._ready().end(trial_id, result, error)

    def _hold(self, trial_id: str, result: dict[str, Any]) -> None:
        self._ready().hold(trial_id, result)

    def add_evaluated_point(
        self,
        parameters: dict[str, Any],
        value: float,
        error: bool = False,
        pruned: bool = False,
        intermediate_values: list[float] | None = None,
    ) -> None:
        if error:  # It is ignored, as a trial that fails is.
            return
        past = Past(dict(parameters), [float(value)])
        if self._model:
            _add(self._model, past)
        self._given.append(past)

    def restore(self, checkpoint_path: str) -> None:
        super().restore(checkpoint_path)
        if self._model:
            # A run starts a model of its own, which must learn these trials too.
            self._restored = self._restored + self._model.finished()


def _add(model: "Model", past: Past) -> None:
    """Teach the model an evaluated point, or raise if it cannot be learned."""
    if not model.learn(past):
        raise ValueError(
            f"HyperOptSearch cannot learn {describe(past.config)}, which is not in the search "
            "space. Give it a valid value for all that is searched, or leave it out."
        )
