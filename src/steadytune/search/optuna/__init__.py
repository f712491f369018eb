"""`OptunaSearch`: searching with Optuna's samplers, while the journal stays the only truth.

This file imports Optuna only when a search is made. The others are loaded from then on:

- `model`: one run's search, which makes the next trial and learns from results. Start here.
- `study`: the Optuna study in memory, and the handling of samplers.
- `space`: translates spaces and configs to and from Optuna's distributions and params.
- `imputing`: the scores that stand in for those of a failed trial, in a sweep.
- `seeds`: combines the run's seed with a sampler's own.
- `points`: `points_to_evaluate` for a define-by-run space.
- `sweep`: samplers that list every point, such as `GridSampler`.
- `mirror`, `storage`: show the run's trials in the user's own Optuna storage.
- `export`: any run as a study, for `ResultGrid.to_optuna` and the report.
"""

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from steadytune.errors import check_number, log, missing_extra, refuses_unknown_arguments
from steadytune.experiment.goal import Question
from steadytune.experiment.steps import DEFAULT_METRIC
from steadytune.experiment.values import describe
from steadytune.search.searcher import Searcher, as_list
from steadytune.search.warm_start import Past
from steadytune.space.mappings import as_points, plain_space
from steadytune.space.seeds import RunSeed
from steadytune.space.unreached_ranges import unreached_warnings

if TYPE_CHECKING:
    from steadytune.search.optuna.model import Model
    from steadytune.search.optuna.storage import GivenStorage

__all__ = ["OptunaSearch"]

_DEFAULT_STUDY = "optuna"


def require_optuna(feature: str) -> None:
    """Raise an error that says how to install Optuna, if it is missing."""
    try:
        import optuna  # noqa: F401
    except ModuleNotFoundError as error:
        raise missing_extra("optuna", feature, "optuna") from error


@refuses_unknown_arguments
class OptunaSearch(Searcher):
    """Search with Optuna: by default with TPE, which tries more where results were good.

        TuneConfig(metric="loss", mode="min", num_samples=50, search_alg=OptunaSearch())

    It learns each trial's last value of the metric. A resume rebuilds its study from the journal.

    Args:
        space: In place of ranges in `param_space`: a dict of ranges or of Optuna's distributions,
            or a define-by-run function of an Optuna trial, which may return more values as a dict.
        metric: What to optimise, or a list for several objectives. Default: `TuneConfig`'s.
        mode: "min" or "max", or a list with one for each metric. Default: `TuneConfig`'s.
        points_to_evaluate: Configs to try first, whole or in part. All are tried, even if
            `num_samples` is smaller.
        sampler: Any Optuna sampler. The search runs a copy of it.
        study_name: The study's name. Default: "optuna".
        storage: An Optuna storage or its URL. The study there shows the run's trials as they go,
            and the complete trials that it already has are learned.
        seed: The run's seed, as `TuneConfig(seed=...)` is. It also seeds `sampler`.
        evaluated_rewards: The results of `points_to_evaluate`, which are then learned and not run.
    """

    _honours: tuple[Question, ...] = (Question.CONSTRAINTS, Question.TRADE_OFF)
    # A run sets this on a subclass, which it drives through the hooks like any user's searcher.
    _run_seed: RunSeed | None = None
    _impute: Mapping[str, str] | None = None  # see `Model.impute`
    _storage: "GivenStorage | None" = None

    def __init__(
        self,
        space: dict[Any, Any] | Callable[[Any], dict[str, Any] | None] | None = None,
        metric: str | Sequence[str] | None = None,
        mode: str | Sequence[str] | None = None,
        points_to_evaluate: Iterable[Mapping[Any, Any]] | None = None,
        sampler: Any = None,
        study_name: str | None = None,
        storage: Any = None,
        seed: int | None = None,
        evaluated_rewards: Sequence[Any] | None = None,
    ) -> None:
        require_optuna("OptunaSearch")
        from steadytune.search.optuna.storage import GivenStorage
        from steadytune.search.optuna.study import GivenSampler

        super().__init__(metric, mode)
        if storage is not None:
            self._storage = GivenStorage(storage)
        if not isinstance(study_name, str | None):
            raise TypeError(f"study_name must be a text, not {describe(study_name)}.")
        space = plain_space(space)
        if not (space is None or isinstance(space, dict) or callable(space)):
            raise TypeError(
                f"space must be a dict or a function of a trial, not {describe(space)}."
            )
        if seed is not None:
            check_number("seed", seed, least=0, whole=True)
        self.seed = seed
        self._space = space or None
        self._study_name = study_name
        self._sampler = None if sampler is None else GivenSampler(sampler)
        self._points = as_points(points_to_evaluate)
        # What `add_evaluated_point` got: each point, its Optuna state and its intermediate values.
        self._given: list[tuple[Past, str, list[float]]] = []
        self._restored: list[Past] = []  # the finished trials that `restore` has read
        self._model: Model | None = None
        if evaluated_rewards is not None:
            if len(evaluated_rewards) != len(self._points):
                raise ValueError(
                    f"There are {len(evaluated_rewards)} evaluated_rewards for "
                    f"{len(self._points)} points_to_evaluate. Give one for each."
                )
            points = self._points
            self._points = []
            for point, reward in zip(points, evaluated_rewards, strict=True):
                OptunaSearch.add_evaluated_point(self, dict(point), reward)

    def _new_model(
        self, space: dict[Any, Any], metric: Any, mode: Any, seed: RunSeed, num_samples: int
    ) -> "Model":
        """A new search over `space`, which already knows the evaluated points."""
        from steadytune.search.optuna.model import Model
        from steadytune.search.optuna.seeds import seeded

        modes = as_list(self._mode or mode)
        if not modes:
            raise ValueError('OptunaSearch needs a goal: TuneConfig(metric="loss", mode="min").')
        sampler = None
        key = str(seed.value)
        if self._sampler:
            sampler, key = seeded(self._sampler.sampler, seed)
        model = Model(
            param_space=space,
            own_space=self._space,
            metrics=as_list(self._metric or metric or DEFAULT_METRIC),
            modes=modes,
            sampler=sampler,
            name=self._study_name or _DEFAULT_STUDY,
            seed=key,
            points=self._points,
            num_samples=num_samples,
        )
        if self._impute:
            model.impute(self._impute)
        for past, state, steps in self._given:
            _add(model, past, state, steps)
        return model

    def _open_storage(self, model: "Model") -> None:
        """Give the model its mirror, if there is a storage. A check of the settings does not."""
        from steadytune.search.optuna.mirror import Mirror

        if self._storage and self._storage.storage is None:
            log.warning(
                "OptunaSearch's storage may hold credentials, so it was not stored, and the run "
                "goes on without it. To bring its study up to date, run the script again with "
                "RunConfig(resume=True)."
            )
        elif self._storage:
            model.mirror = Mirror(self._storage, self._study_name or _DEFAULT_STUDY, model.modes)

    def _warn(self) -> None:
        """Say what is amiss in the settings.

        `_new_model` does not, because a model may be made only to check the settings.
        """
        own_space = self._space if isinstance(self._space, dict) else {}
        strays = unreached_warnings(own_space, "OptunaSearch's space")
        for warning in (*strays, *self._ready().warnings):
            log.warning("%s", warning)

    def _ready(self) -> "Model":
        """The model, which is made first if this searcher has a space of its own."""
        if self._model is None and self._space is not None:
            self.set_search_properties(None, None, {})
        if self._model is None:
            raise RuntimeError("OptunaSearch has no space yet. Give it one, or pass it to a Tuner.")
        return self._model

    @property
    def _ot_study(self) -> Any:
        """The study, under the name that scripts written for Ray reach for."""
        return self._ready().cache.study

    def set_search_properties(
        self, metric: str | None, mode: str | None, config: dict[Any, Any], **spec: Any
    ) -> bool:
        if self._model is not None:
            return False
        if self.seed is None:
            seed = self._run_seed or RunSeed(random.SystemRandom().getrandbits(31))
        else:
            seed = RunSeed(self.seed, is_given=True)
        self._model = self._new_model(plain_space(config), metric, mode, seed=seed, num_samples=-1)
        self._warn()
        self._open_storage(self._model)
        if mirror := self._model.mirror:
            for past in mirror.pasts(own_trial=None):
                self._model.learn(past)
            if self._run_seed is None:  # A run begins it once the journal has been replayed.
                mirror.begin()
        self._metric = self._metric or metric
        self._mode = self._mode or mode
        return True

    def suggest(self, trial_id: str) -> dict[Any, Any] | str | None:
        suggestion = self._ready().suggest(trial_id)
        if self._run_seed is None:  # In a run, it is shown once the journal has it.
            self._ready().show(trial_id)
        return suggestion.config if suggestion else self.FINISHED

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._ready().note(trial_id, result)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self._ready().note(trial_id, result or {})
        self._ready().end(trial_id, error)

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
        if error:
            state = "FAIL"
        elif pruned:
            state = "PRUNED"
        else:
            state = "COMPLETE"
        past = Past(dict(parameters), [float(score) for score in as_list(value)])
        steps = list(intermediate_values or ())
        if self._model:
            _add(self._model, past, state, steps)
        self._given.append((past, state, steps))

    def restore(self, checkpoint_path: str) -> None:
        storage = self._storage
        mirror = self._model.mirror if self._model else None
        super().restore(checkpoint_path)
        self._storage = storage or self._storage  # The saved one may lack its credentials.
        if self._model:
            self._model.mirror = mirror
            # A run starts a study of its own, which must learn these trials too.
            self._restored = [*self._restored, *self._model.finished.values()]


def _add(model: "Model", past: Past, state: str, steps: list[float]) -> None:
    """Teach the model an evaluated point, or raise if it cannot be learned."""
    if state == "COMPLETE" and len(past.scores) != len(model.metrics):
        raise ValueError(f"An evaluated point needs a value for each of {model.metrics}.")
    if not model.learn(past, state, steps):
        raise ValueError(
            f"The evaluated point {describe(past.config)} is not in the search space. "
            "Give it a valid value for all that is searched, or leave it out."
        )
