"""One run's Optuna search: which trial comes next, and what is learned. This imports Optuna."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from optuna.samplers import RandomSampler
from optuna.trial import Trial, TrialState

from steadytune.errors import log
from steadytune.experiment.values import Encoder, decode, flatten, plain
from steadytune.search.added import check_names, fill_in
from steadytune.search.limiters import scores_in
from steadytune.search.optuna import study
from steadytune.search.optuna.imputing import Imputer
from steadytune.search.optuna.mirror import ORIGIN, Entry, Mirror
from steadytune.search.optuna.points import DefinedPoints, with_point
from steadytune.search.optuna.space import (
    Axes,
    Params,
    RandomTrial,
    rerun,
    returned_for,
    run_definition,
    with_domains,
)
from steadytune.search.optuna.sweep import Sweep, is_exhaustive
from steadytune.search.random_source import random_chooser
from steadytune.search.source import Addition, Suggestion
from steadytune.search.warm_start import Past
from steadytune.space.compiled import Space
from steadytune.space.constants import change_in
from steadytune.space.dimensions import dimensions, has_grid
from steadytune.space.domains import Domain
from steadytune.space.grid_order import GridPlan, Slot
from steadytune.space.matching import is_same, value_key
from steadytune.space.merging import merged, nested
from steadytune.space.unreached_ranges import range_within
from steadytune.space.weighted import Weighted

_START_UP_TRIALS = 10  # how many the default sampler draws at random


class Model:
    """One run's search with Optuna.

    `suggest` asks the study for a trial, and puts notes on it in the suggestion's `origin`: its
    params, what the sampler wrote down, and the signature of the space. At a resume, `recall` puts
    each trial back into a new study from those notes, or from its config if the space has changed.
    `note` and `end` pass on results in both cases.

    Snapshots of a subclass of `OptunaSearch` hold this object, so its attributes keep their names.
    """

    _sweep: Sweep | None = None  # only with a sampler that lists its points
    _imputer: Imputer | None = None  # only if failed trials are learned
    _withdrawn = 0  # how many suggestions were duplicates
    _added: frozenset[str] = frozenset()  # the trials that users added
    mirror: Mirror | None = None  # only with a storage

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
        self.metrics = metrics
        self.modes = modes
        self._seed = seed
        # The define-by-run function, if the space is one.
        self._define: Callable[[Any], Any] | None = own_space if callable(own_space) else None
        self._raw = with_domains(param_space)  # the space as a dict, before it is compiled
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
        self._points = points
        self._num_samples = num_samples
        self._defined_points = DefinedPoints(points if self._define else ())
        self._tried_points: list[str] = []  # the keys of the define-by-run points that were tried
        self._newest_notes: dict[str, Any] = {}  # the notes on the last trial that was recalled
        self._learned = 0  # how many results from outside the run the study has
        self._configs: dict[str, dict[Any, Any]] = {}  # by trial
        self._plan: GridPlan | None = None
        self.plan()  # Making the plan checks the points.
        is_conditional = any("[" in name for name in self._axes.by_name)
        sampler = sampler or study.default_sampler(is_conditional)
        if is_exhaustive(sampler):
            self._sweep = Sweep(sampler, seed)
            sampler = RandomSampler()  # for what a given point leaves open
        self.cache = study.Cache(name, modes, sampler)
        # These four are by trial. One that does not fit today's space has no number in the study.
        self._numbers: dict[str, int] = {}
        self._scores: dict[str, dict[str, float]] = {}  # the latest value of each metric
        self.finished: dict[str, Past] = {}
        self._origins: dict[str, dict[str, Any]] = {}  # only until the trial ends

    def __getstate__(self) -> dict[str, Any]:
        # The plan holds a generator, and can be made again. The mirror may hold credentials.
        return {**vars(self), "_plan": None, "mirror": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_tried_points" not in state:
            # A release that did not store this made the points in their order.
            made = self._points[: len(self._configs)]
            self._tried_points = [value_key(flatten(point)) for point in made]
            self._set_points(self._points)

    @property
    def warnings(self) -> list[str]:
        """What is amiss in the settings."""
        unused = self._sweep.unused(self._axes.by_name) if self._sweep and not self._define else []
        return self.plan().warnings + [
            f"The GridSampler has values for {name!r}, which the space does not search, so they "
            "are not tried. Put a choice of them in param_space."
            for name in unused
        ]

    def impute(self, ways: Mapping[str, str]) -> None:
        """Learn failed trials too, with each metric's "worst", "best" or "latest" value."""
        self._imputer = Imputer(ways, dict(zip(self.metrics, self.modes, strict=True)))

    def take_settings(self, todays: "Model") -> None:
        """Take today's points, and today's constants if the same is searched."""
        if todays._axes.signature == self._axes.signature:
            self._raw = todays._raw
            self._space = todays._space
            self._axes = todays._axes
        else:
            log.warning(
                "A subclass of OptunaSearch goes on from its saved study, so the changed ranges do "
                "not apply. To search them, start a new run with TuneConfig(warm_start=...)."
            )
        self._set_points(todays._points)
        self.mirror = todays.mirror
        for trial_id, number in self._numbers.items() if self.mirror else ():
            self._enter(trial_id)
            # The study in memory has a held trial as finished too.
            if self.cache.trial(number).state.is_finished() and trial_id not in self._origins:
                past = self.finished.get(trial_id)
                self._show_end(trial_id, past.scores if past else [])
            elif self.mirror:
                self.mirror.show(trial_id)

    def _set_points(self, points: Sequence[Mapping[Any, Any]]) -> None:
        self._points = points
        self._plan = None
        self._defined_points = DefinedPoints(points if self._define else ())
        for key in self._tried_points:
            self._defined_points.strike(key)

    @property
    def points_left(self) -> int:
        return len(self._defined_points) + self.plan().points_left

    def plan(self) -> GridPlan:
        """The order of the grid points and given points, in which the run's trials have their
        slots.
        """
        if self._plan is None:
            points = [] if self._define else [nested(point, self._raw) for point in self._points]
            self._plan = GridPlan(self._space, self._num_samples, points)
            for trial_id, config in self._configs.items():
                if trial_id not in self._added:
                    self._plan.claim(config)
        return self._plan

    def set_num_samples(self, num_samples: int) -> None:
        self._num_samples = num_samples
        self._plan = None

    def draw_added(self, addition: Addition) -> Suggestion:
        """A config with the given values, and the rest at random."""
        if not self._define:
            trial = RandomTrial({}, addition.key)

            def choose(name: str, domain: Domain) -> Any:
                axis = self._axes.by_name.get(name)
                if axis is None or isinstance(domain, Weighted):
                    return random_chooser(addition.key)(name, domain)
                return axis.answer(trial._suggest(name, axis.distribution))

            return fill_in(self._space, addition, choose)
        given = flatten(addition.values)
        trial = RandomTrial(given, addition.key)
        whole = merged(self._raw, run_definition(self._define, trial, self._raw))
        check_names(given, flatten(whole), "the config that the space's function gives for it")
        others = {name: value for name, value in given.items() if name not in trial.params}
        rest = Addition(others, addition.key, addition.notes)
        suggestion = fill_in(Space(whole), rest, random_chooser(addition.key))
        return Suggestion(suggestion.config, trial.params | suggestion.varied)

    def adopt(self, trial_id: str, config: dict[Any, Any]) -> None:
        """Take an added trial as running."""
        self._added |= {trial_id}
        self._take_as_running(trial_id, config, {})

    def suggest(self, trial_id: str) -> Suggestion | None:
        """The next trial, or None if there are no more."""
        key = f"{self._seed}:{len(self._configs) - len(self._added)}"
        if self._learned:
            # Otherwise a search would repeat the trials of one with the same seed that it learned.
            key += f"+{self._learned}"
        if self._withdrawn:
            key += f"-{self._withdrawn}"
        drawn = self._draw_next(key)
        if drawn is None:
            return None
        trial, suggestion, params = drawn
        self.cache.fix(trial, params)
        notes = self.cache.notes(trial) | {"space": self._axes.signature}
        if returned := suggestion.origin.get("returned"):
            notes["returned"] = returned
        self._note_made(notes)
        origin = {"optuna": Encoder().encode(notes)}
        self._configs[trial_id] = suggestion.config
        self._numbers[trial_id] = trial.number
        self._origins[trial_id] = origin
        self._enter(trial_id)
        return Suggestion(suggestion.config, suggestion.varied, origin)

    def allow_withdrawals(self) -> None:
        """Let duplicates use up no samples. The run counts them, unless there is a grid."""
        if not self.has_grid:
            self._num_samples = -1
            self._plan = None

    def withdraw(self, trial_id: str, substitute: dict[Any, Any] | None) -> None:
        """Fail the newest suggestion in the study, and give its trial another config or none."""
        self.cache.tell(self._numbers.pop(trial_id), [])
        self._withdrawn += 1
        del self._configs[trial_id]
        del self._origins[trial_id]
        if self.mirror:
            del self.mirror.entries[trial_id]
        if substitute is not None:
            self._configs[trial_id] = substitute
            params, _ = self._axes.params(substitute)
            self._numbers[trial_id] = self._add(params, TrialState.RUNNING, {})
            self._enter(trial_id)

    def take_violation(self, trial_id: str, violation: float) -> bool:
        """Note how far a trial is from the constraints. False if the sampler would not look."""
        return trial_id in self._numbers and self.cache.constrain(
            self._numbers[trial_id], violation
        )

    def _draw_next(self, key: str) -> tuple[Trial, Suggestion, Params] | None:
        """A new trial of the study, with its config and all its params."""
        if given := self._defined_points.first():
            index, point = given
            self.plan().next()  # The point uses up a sample, if one is left.
            trial = self.cache.ask(key, point)
            suggestion, params = self._draw(Slot(self._space, point=0, sample=0), key, trial)
            config = with_point(suggestion.config, trial.params, index, point)
            return trial, Suggestion(config, suggestion.varied, suggestion.origin), params
        for slot in iter(self.plan().next, None):
            is_given = slot.space is not self._space  # A given point has a space of its own.
            draw = functools.partial(self._draw, slot, key)
            if self._sweep is None:
                if self.cache.is_exhausted and not is_given:
                    return None
                trial = self.cache.ask(key)
                return trial, *draw(trial)
            drawn = self._sweep.first(draw) if is_given else self._sweep.next(slot.point, draw)
            if drawn:
                return self.cache.ask(key), *drawn
            if len(self._sweep.spent) == self._space.size:
                break
        return None

    def _draw(self, slot: Slot, key: str, trial: Trial) -> tuple[Suggestion, Params]:
        """The config that an Optuna trial gives in a slot, and the params that stand for it."""
        space = slot.space
        origin = {}
        if self._define:
            defined = run_definition(self._define, trial, self._raw)
            space = Space(merged(self._raw, defined))
            asked = trial.params
            origin["returned"] = [name for name in flatten(defined) if name not in asked]
        at_random = random_chooser(key)
        weighted: list[str] = []  # the choices that were drawn here, by their probabilities

        def choose(name: str, domain: Domain) -> Any:
            axis = self._axes.by_name.get(name)
            if axis is None:  # A sample_from returned this range, so Optuna does not know it.
                return at_random(name, domain)
            if isinstance(domain, Weighted) and trial.number < _START_UP_TRIALS:
                weighted.append(name)
                return at_random(name, domain)
            return axis.answer(trial._suggest(name, axis.distribution))

        variant = next(space.variants(slot.point, choose, key))
        if variant.branch is not None:
            raise ValueError("With OptunaSearch, a sample_from cannot return a grid_search.")
        varied = trial.params | variant.varied if self._define else variant.varied
        params: Params = {}
        if self._sweep:
            distributions = trial.distributions
            params = {name: (value, distributions[name]) for name, value in trial.params.items()}
        if self._sweep or self.has_grid or weighted or space is not self._space:
            # Optuna was not asked for these values, or those of grids and given points.
            # It must learn them all the same.
            from_config, _ = self._axes.params(variant.config)
            params |= from_config
        return Suggestion(variant.config, varied, origin), params

    def _note_made(self, notes: dict[str, Any]) -> None:
        """Take note of what a trial has used up: a given point, or a point of a sweep."""
        if point := notes.get("system", {}).get("fixed_params"):
            self._tried_points.append(value_key(point))
            self._defined_points.strike(self._tried_points[-1])
        if self._sweep and notes.get("space") == self._axes.signature:
            self._sweep.note(notes["params"])

    def _add(self, params: Params, state: TrialState, notes: dict[str, Any], **more: Any) -> int:
        if self._sweep:
            self._sweep.note({name: value for name, (value, _) in params.items()})
        return self.cache.add(params, state, notes, **more)

    def _fit(self, config: dict[Any, Any], origin: dict[str, Any]) -> tuple[Params | None, Any]:
        """A trial's params in today's space if it fits, and those of its notes that still hold."""
        notes = decode(origin.get("optuna", {}))
        if self._define:
            number = self.cache.size
            known = notes["params"] if notes.get("space") == self._axes.signature else {}
            return rerun(self._define, flatten(config) | known, number), notes if known else {}
        axes = self._axes.by_name
        if notes.get("space") == self._axes.signature and notes["params"].keys() <= axes.keys():
            stored = {
                name: (value, axes[name].distribution) for name, value in notes["params"].items()
            }
            if stored or not axes:
                return stored, notes
        params, fits = self._axes.params(config)
        return params if fits else None, {}

    def recall(self, trial_id: str, config: dict[Any, Any], origin: dict[str, Any]) -> bool:
        """Take an earlier driver's trial as running. Returns whether it fits the space."""
        self.plan().claim(config)
        self._newest_notes = decode(origin.get("optuna", {}))
        self._note_made(self._newest_notes)
        return self._take_as_running(trial_id, config, origin)

    def _take_as_running(
        self, trial_id: str, config: dict[Any, Any], origin: dict[str, Any]
    ) -> bool:
        self._configs[trial_id] = config
        params, notes = self._fit(config, origin)
        if params is not None:
            self._numbers[trial_id] = self._add(params, TrialState.RUNNING, notes)
            self._origins[trial_id] = origin
        self._enter(trial_id)
        self.show(trial_id)
        return params is not None

    def _enter(self, trial_id: str) -> None:
        """Tell the mirror what a trial is. It is written only by `show`."""
        if self.mirror is None:
            return
        try:
            searched = self._space._varied(self._configs[trial_id])
        except (LookupError, TypeError):  # The trial is older than today's space.
            searched = {}
        entry = Entry(params={}, user={}, system={ORIGIN: {}})
        if trial_id in self._numbers:
            trial = self.cache.trial(self._numbers[trial_id])
            for name, value in trial.params.items():
                axis = self._axes.by_name.get(name)
                entry.params[name] = (
                    axis.shown(value) if axis else (value, trial.distributions[name])
                )
            if self._define:
                searched = trial.params
            notes = {"params": trial.params, "space": self._axes.signature}
            entry.system[ORIGIN] = {"optuna": Encoder().encode(notes)}
            entry.user.update(plain(trial.user_attrs))
        entry.user.update(trial_id=trial_id, config=plain(searched))
        self.mirror.entries[trial_id] = entry

    def show(self, trial_id: str) -> None:
        """Put a trial in the user's storage, now that the journal has it."""
        if self.mirror:
            self.mirror.show(trial_id)

    def _show_end(self, trial_id: str, scores: list[float]) -> None:
        if self.mirror is None or trial_id not in self.mirror.entries:
            return
        if trial_id in self._numbers:
            noted = self.cache.trial(self._numbers[trial_id]).system_attrs
            self.mirror.entries[trial_id].system.update(_constraints_in(noted))
        if scores:
            self.mirror.set_state(trial_id, TrialState.COMPLETE, study.ranked(scores, self.modes))
        else:
            self.mirror.set_state(trial_id, TrialState.FAIL, None)

    def changed_constants(self) -> list[str]:
        """How the define-by-run function's other values differ from the newest recalled trial's."""
        notes = self._newest_notes
        if not self._define or notes.get("space") != self._axes.signature:
            return []
        newest = next(each for each in reversed(self._configs) if each not in self._added)
        number = self._numbers.get(newest, 0)
        today = returned_for(self._define, notes["params"], number)
        again = returned_for(self._define, notes["params"], number)
        if today is None or again is None:
            return []
        given = notes.get("system", {}).get("fixed_params", {})
        drawn = {name for name, value in today.items() if range_within(value) is not None}
        changes = [
            change_in(self._configs[newest], name, value)
            for name, value in today.items()
            # What differs from call to call, or is drawn later, is no constant.
            if name not in given and is_same(value, again.get(name)) and name not in drawn
        ]
        kept = today | flatten(self._raw) | notes["params"]
        changes += [f"{name!r} is gone" for name in notes.get("returned", ()) if name not in kept]
        return list(filter(None, changes))

    def learn(self, past: Past, state: str = "COMPLETE", steps: Sequence[float] = ()) -> bool:
        """Add a result from outside the run. Returns whether it fits the space."""
        params, notes = self._fit(nested(past.config, self._raw), past.origin)
        if params is not None:
            scores = study.ranked(past.scores, self.modes) if state == "COMPLETE" else None
            # Only constraints are kept. The rest of the notes are another sampler's memory.
            system = _constraints_in(notes.get("system", {}))
            self._learned += 1
            self._add(
                params,
                TrialState[state],
                {"system": system},
                values=scores,
                intermediate_values=dict(enumerate(steps)),
            )
        return params is not None

    def note(self, trial_id: str, result: dict[str, Any]) -> None:
        """Keep a trial's latest value of each metric, for when it ends."""
        scores = scores_in(result, self.metrics)
        self._scores.setdefault(trial_id, {}).update(scores)
        if self._imputer:
            self._imputer.note(trial_id, scores)
        step = result.get("training_iteration")
        # Optuna has intermediate values only for a single objective.
        if self.mirror and scores and len(self.metrics) == 1 and isinstance(step, int):
            self.mirror.note_step(trial_id, step, scores[self.metrics[0]])

    def hold(self, trial_id: str, result: dict[str, Any]) -> None:
        """Tell the study a paused trial's scores. They stand until it is held again, or ends."""
        self.note(trial_id, result)
        latest = self._scores[trial_id]
        if trial_id in self._numbers and all(metric in latest for metric in self.metrics):
            self.cache.tell(self._numbers[trial_id], [latest[metric] for metric in self.metrics])

    def end(self, trial_id: str, error: bool) -> None:
        """Tell the study a trial's last scores. With an error or without a metric, it failed."""
        latest = self._scores.get(trial_id, {})
        is_scored = not error and all(metric in latest for metric in self.metrics)
        scores = [latest[metric] for metric in self.metrics] if is_scored else []
        if trial_id in self._numbers:
            imputed = self._imputer.scores(trial_id) if self._imputer else []
            self.cache.tell(self._numbers[trial_id], scores or imputed)
            origin = self._origins.pop(trial_id, {})
            if scores:
                self.finished[trial_id] = Past(self._configs[trial_id], scores, origin=origin)
        self._show_end(trial_id, scores)

    def reopen(self, trial_id: str) -> None:
        """Take a trial that had ended as running again."""
        if trial_id in self._numbers:
            self.finished.pop(trial_id, None)
            self.cache.reopen(self._numbers[trial_id])
        if self.mirror:
            self.mirror.set_state(trial_id, TrialState.RUNNING, None)


def _constraints_in(system_attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in system_attrs.items() if "constraint" in key}
