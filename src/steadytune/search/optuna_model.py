"""One run's Optuna search: which trial comes next, and what is learned. This imports Optuna."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from optuna.trial import TrialState

from steadytune.experiment.values import Encoder, decode, flatten
from steadytune.search import optuna_study
from steadytune.search.dimensions import dimensions, has_grid
from steadytune.search.domains import Domain
from steadytune.search.limiters import scores_in
from steadytune.search.merging import merged, nested
from steadytune.search.optuna_space import Axes, Params, rerun, run_definition, with_domains
from steadytune.search.plan import GridPlan
from steadytune.search.random_source import random_chooser
from steadytune.search.source import Suggestion
from steadytune.search.space import Space
from steadytune.search.warm_start import Past


class Model:
    def __init__(
        self,
        *,
        param_space: dict[Any, Any],
        own_space: Any,
        metrics: list[str],
        modes: list[str],
        sampler: Any,
        name: str,
        seed: str,
        points: Sequence[Mapping[Any, Any]],
        num_samples: int,
    ) -> None:
        if not set(modes) <= {"min", "max"}:
            raise ValueError(f'Each mode of OptunaSearch must be "min" or "max", not {modes!r}.')
        self.metrics, self.modes, self._seed = metrics, modes, seed
        self._define: Callable[[Any], Any] | None = own_space if callable(own_space) else None
        self._raw = with_domains(param_space)
        if own_space is not None and (searched := dimensions(Space(self._raw))):
            raise ValueError(
                f"OptunaSearch has a space of its own, but param_space searches "
                f"{next(iter(searched))!r}. Put all that is searched in one of them."
            )
        if isinstance(own_space, dict):
            self._raw = merged(self._raw, with_domains(nested(own_space, param_space)))
        self._space = Space(self._raw)
        self._axes = Axes(self._space)
        self.has_grid = has_grid(self._space)
        self._points, self._num_samples = points, num_samples
        self._learned = 0
        self._configs: dict[str, dict[Any, Any]] = {}
        self._plan: GridPlan | None = None
        self.plan()  # for its checks
        is_conditional = any("[" in name for name in self._axes.by_name)
        sampler = sampler or optuna_study.default_sampler(is_conditional)
        self.cache = optuna_study.Cache(name, modes, sampler)
        self._numbers: dict[str, int] = {}  # of the trials that fit the space
        self._scores: dict[str, dict[str, float]] = {}
        self.finished: dict[str, Past] = {}
        self._origins: dict[str, dict[str, Any]] = {}  # of the trials that have not ended

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_plan": None}  # it holds a generator

    def plan(self) -> GridPlan:
        if self._plan is None:
            points = [] if self._define else [nested(point, self._raw) for point in self._points]
            self._plan = GridPlan(self._space, self._num_samples, points)
            for config in self._configs.values():
                self._plan.claim(config)
        return self._plan

    def suggest(self, trial_id: str) -> Suggestion | None:
        """The next trial, or None if there are no more."""
        if self.cache.is_exhausted or (slot := self.plan().next()) is None:
            return None
        index, space, defined = len(self._configs), slot.space, {}
        # Or a search with the seed of one that it has learned from would make the same trials.
        key = f"{self._seed}:{index}" + (f"+{self._learned}" if self._learned else "")
        is_given = self._define and index < len(self._points)
        trial = self.cache.ask(key, flatten(self._points[index]) if is_given else None)
        if self._define:
            defined = run_definition(self._define, trial, self._raw)
            space = Space(merged(self._raw, defined))
        at_random = random_chooser(key)

        def choose(name: str, domain: Domain) -> Any:
            if (axis := self._axes.by_name.get(name)) is None:  # a sample_from returned it
                return at_random(name, domain)
            return axis.answer(trial._suggest(name, axis.distribution))

        variant = next(space.variants(slot.point, choose, key))
        if variant.branch is not None:
            raise ValueError("With OptunaSearch, a sample_from cannot return a grid_search.")
        varied = trial.params | variant.varied if self._define else variant.varied
        if self.has_grid or space is not self._space:
            self.cache.fix(trial, self._axes.params(variant.config)[0])
        notes = self.cache.notes(trial) | {"space": self._axes.signature}
        origin = {"optuna": Encoder().encode(notes)}
        self._configs[trial_id], self._numbers[trial_id] = variant.config, trial.number
        self._origins[trial_id] = origin
        return Suggestion(variant.config, varied, origin)

    def _fit(self, config: dict[Any, Any], origin: dict[str, Any]) -> tuple[Params | None, Any]:
        """A trial's params in today's space if it fits, and those of its notes that still hold."""
        notes = decode(origin.get("optuna", {}))
        if self._define:
            number = self.cache.size
            known = notes["params"] if notes.get("space") == self._axes.signature else {}
            return rerun(self._define, flatten(config) | known, number), notes if known else {}
        axes = self._axes.by_name
        if notes.get("space") == self._axes.signature and notes["params"].keys() <= axes.keys():
            stored = {name: (v, axes[name].distribution) for name, v in notes["params"].items()}
            if stored or not axes:
                return stored, notes
        params, fits = self._axes.params(config)
        return params if fits else None, {}

    def recall(self, trial_id: str, config: dict[Any, Any], origin: dict[str, Any]) -> bool:
        """Take an earlier driver's trial as running. Returns whether it fits the space."""
        self._configs[trial_id] = config
        self.plan().claim(config)
        params, notes = self._fit(config, origin)
        if params is not None:
            self._numbers[trial_id] = self.cache.add(params, TrialState.RUNNING, notes)
            self._origins[trial_id] = origin
        return params is not None

    def learn(self, past: Past, state: str = "COMPLETE", steps: Sequence[float] = ()) -> bool:
        """Add a result from outside the run. Returns whether it fits the space."""
        params, notes = self._fit(nested(past.config, self._raw), past.origin)
        if params is not None:
            scores = optuna_study.ranked(past.scores, self.modes) if state == "COMPLETE" else None
            # The rest of the notes are another sampler's memory.
            system = {k: v for k, v in notes.get("system", {}).items() if "constraint" in k}
            more = {"values": scores, "intermediate_values": dict(enumerate(steps))}
            self._learned += 1
            self.cache.add(params, TrialState[state], {"system": system}, **more)
        return params is not None

    def note(self, trial_id: str, result: dict[str, Any]) -> None:
        self._scores.setdefault(trial_id, {}).update(scores_in(result, self.metrics))

    def end(self, trial_id: str, error: bool) -> None:
        if trial_id in self._numbers:
            latest = self._scores.get(trial_id, {})
            is_scored = not error and all(metric in latest for metric in self.metrics)
            scores = [latest[metric] for metric in self.metrics] if is_scored else []
            self.cache.tell(self._numbers[trial_id], scores)
            origin = self._origins.pop(trial_id, {})
            if scores:
                self.finished[trial_id] = Past(self._configs[trial_id], scores, origin=origin)

    def reopen(self, trial_id: str) -> None:
        if trial_id in self._numbers:
            self.finished.pop(trial_id, None)
            self.cache.reopen(self._numbers[trial_id])
