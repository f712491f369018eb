"""One run's Hyperopt search: which trial comes next, and what is learned. Imports Hyperopt."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import hyperopt

from steadytune.search.added import fill_in
from steadytune.search.hyperopt.expressions import Draws
from steadytune.search.hyperopt.space import LabelledSpace
from steadytune.search.limiters import scores_in
from steadytune.search.source import Addition, Suggestion
from steadytune.search.warm_start import Past
from steadytune.space.grid_order import GridPlan
from steadytune.space.seeds import KeyedRandom
from steadytune.space.unreached_ranges import unreached_warnings

_NOTES = "hyperopt"  # the key under which a trial's `origin` holds its draws


@dataclass
class _Trial:
    config: dict[Any, Any]
    draws: Draws | None  # None if it lies outside the space
    score: float | None = None  # its latest value of the metric
    held_score: float | None = None  # its value when a scheduler last held it
    has_ended: bool = False
    has_failed: bool = False


class Model:
    """One run's search. Hyperopt keeps nothing: it is given all trials for each suggestion.

    Snapshots of a subclass of `HyperOptSearch` hold this object, so its attributes keep their
    names.
    """

    _withdrawn = 0  # how many suggestions were duplicates
    _added: frozenset[str] = frozenset()  # the trials that users added

    def __init__(
        self,
        space: LabelledSpace,
        *,
        metric: str,
        mode: str,
        settings: Mapping[str, Any],
        seed: int,
        points: Sequence[Mapping[Any, Any]],
        num_samples: int,
    ) -> None:
        self.space = space
        self.metric = metric
        self.mode = mode
        self._settings = settings
        self._seed = seed
        self._points = [space.as_config(point) for point in points]
        self._num_samples = num_samples
        self._trials: dict[str, _Trial] = {}
        self._learned: list[_Trial] = []  # results from outside the run
        self._domain: hyperopt.Domain | None = None
        self._plan: GridPlan | None = None
        self.warnings = self.plan().warnings + unreached_warnings(space.raw)

    def __getstate__(self) -> dict[str, Any]:
        # Both are made again when they are needed. The plan holds a generator.
        return vars(self) | {"_plan": None, "_domain": None}

    def plan(self) -> GridPlan:
        """The order of the given points and the grid points."""
        if self._plan is None:
            self._plan = GridPlan(self.space.compiled, self._num_samples, self._points)
            for trial_id, trial in self._trials.items():
                if trial_id not in self._added:
                    self._plan.claim(trial.config)
        return self._plan

    def draw_added(self, addition: Addition) -> Suggestion:
        """A config with the given values. Hyperopt draws the rest at random, given no trials."""
        choose = self.space.chooser(self._draw(addition.key, known=()), addition.key)
        return fill_in(self.space.compiled, addition, choose)

    def adopt(self, trial_id: str, config: dict[Any, Any]) -> None:
        """Take an added trial as running."""
        self._added |= {trial_id}
        self._trials[trial_id] = _Trial(config, self.space.locate(config, {}))

    def suggest(self, trial_id: str) -> Suggestion | None:
        """The next trial, or None if there are no more."""
        slot = self.plan().next()
        if slot is None:
            return None
        # With what it has learned, a search does not repeat an earlier one of the same seed.
        key = f"{self._seed}:{len(self._trials) - len(self._added)}+{len(self._learned)}"
        if self._withdrawn:
            key += f"-{self._withdrawn}"
        drawn = self._draw(key, known=(*self._learned, *self._trials.values()))
        variant = next(slot.space.variants(slot.point, self.space.chooser(drawn, key), key))
        if variant.branch is not None:
            raise ValueError("With HyperOptSearch, a sample_from cannot return a grid_search.")
        # A given point's values were not made from the draws.
        noted = self.space.to_note(drawn) if slot.space is self.space.compiled else {}
        draws = self.space.locate(variant.config, noted)
        self._trials[trial_id] = _Trial(variant.config, draws)
        used = self.space.to_note(draws or {})
        return Suggestion(variant.config, variant.varied, {_NOTES: used} if used else {})

    def set_num_samples(self, num_samples: int) -> None:
        """With -1 it suggests without end, for a run that counts the trials itself."""
        self._num_samples = num_samples
        self._plan = None

    def withdraw(self, trial_id: str, substitute: dict[Any, Any] | None) -> None:
        """Forget the newest suggestion, and give its trial another config or none."""
        self._withdrawn += 1
        del self._trials[trial_id]
        if substitute is not None:
            self._trials[trial_id] = _Trial(substitute, self.space.locate(substitute, {}))

    def _draw(self, key: str, known: Sequence[_Trial]) -> Draws:
        """What Hyperopt suggests for each label."""
        if not self.space.params:
            return {}
        if self._domain is None:
            self._domain = hyperopt.Domain(None, self.space.params)
        usable = [trial for trial in known if trial.draws is not None and not trial.has_failed]
        documents = [self._document(number, trial) for number, trial in enumerate(usable)]
        (suggested,) = hyperopt.tpe.suggest(
            [len(documents)],
            self._domain,
            hyperopt.trials_from_docs(documents, validate=False),
            KeyedRandom(key).getrandbits(32),
            verbose=False,
            **self._settings,
        )
        return {label: _as_python(draw) for label, (draw,) in suggested["misc"]["vals"].items()}

    def _document(self, number: int, trial: _Trial) -> dict[str, Any]:
        """A trial as Hyperopt stores one."""
        draws = trial.draws or {}
        labels = self.space.params
        # A trial that is under way counts as the worst, which steers the next ones away from it.
        loss = math.inf
        score = trial.score if trial.has_ended else trial.held_score
        if score is not None and not math.isnan(score):
            loss = score if self.mode == "min" else -score
        return {
            "tid": number,
            "state": hyperopt.JOB_STATE_DONE,
            "result": {"status": hyperopt.STATUS_OK, "loss": loss},
            "misc": {
                "tid": number,
                "idxs": {label: [number] if label in draws else [] for label in labels},
                "vals": {label: [draws[label]] if label in draws else [] for label in labels},
            },
        }

    def recall(self, trial_id: str, config: dict[Any, Any], origin: dict[str, Any]) -> bool:
        """Take an earlier driver's trial as running. Returns whether it fits the space."""
        self.plan().claim(config)
        draws = self.space.locate(config, origin.get(_NOTES, {}))
        self._trials[trial_id] = _Trial(config, draws)
        return draws is not None

    def learn(self, past: Past) -> bool:
        """Add a result from outside the run. Returns whether it fits the space."""
        config = self.space.as_config(past.config)
        draws = self.space.locate(config, past.origin.get(_NOTES, {}))
        if draws is not None:
            self._learned.append(_Trial(config, draws, past.scores[0], has_ended=True))
        return draws is not None

    def note(self, trial_id: str, result: dict[str, Any]) -> None:
        """Keep a trial's latest value of the metric, for when it ends."""
        if trial := self._trials.get(trial_id):
            trial.score = scores_in(result, [self.metric]).get(self.metric, trial.score)

    def hold(self, trial_id: str, result: dict[str, Any]) -> None:
        """Learn a paused trial's score. It stands until the trial is held again, or ends."""
        self.note(trial_id, result)
        if trial := self._trials.get(trial_id):
            trial.held_score = trial.score

    def end(self, trial_id: str, result: dict[str, Any] | None, error: bool) -> None:
        """Learn a trial's last score. With an error or without the metric, it failed."""
        self.note(trial_id, result or {})
        if trial := self._trials.get(trial_id):
            trial.has_ended = True
            trial.has_failed = error or trial.score is None

    def reopen(self, trial_id: str) -> None:
        """Take a trial that had ended as running again."""
        if trial := self._trials.get(trial_id):
            trial.has_ended = False
            trial.has_failed = False

    def finished(self) -> list[Past]:
        """The run's trials that have ended with a score, for another model to learn."""
        return [
            Past(trial.config, [trial.score], origin={_NOTES: trial.draws or {}})
            for trial in self._trials.values()
            if trial.has_ended and not trial.has_failed and trial.score is not None
        ]


def _as_python(number: Any) -> Any:
    """One of NumPy's numbers as an int or a float."""
    return number.item() if hasattr(number, "item") else number
