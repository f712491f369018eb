"""One run's BOHB search: each config's loss at each budget, and which config comes next."""

import bisect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from steadytune.experiment.values import flatten
from steadytune.search.bohb.density import Settings, candidates
from steadytune.search.bohb.spaces import Configured, Ranges
from steadytune.search.guided.algebra import Array
from steadytune.search.limiters import scores_in
from steadytune.search.source import Suggestion
from steadytune.search.warm_start import Past
from steadytune.space.matching import value_key


class Model:
    """Learns a trial's first result at each budget, and models the largest budget that has enough.

    Until one has, or if there are no budgets, it models the results at which trials ended or were
    paused, together with those of a warm start.
    """

    def __init__(
        self,
        space: Ranges | Configured,
        goal: tuple[str, str],
        settings: Settings,
        seed: int,
        points: Sequence[Mapping[Any, Any]],
    ) -> None:
        self.metric, self.mode = goal
        self._space = space
        self._settings = settings
        self._seed = seed
        for point in points:
            space.check(point)
        self.untried = {value_key(flatten(dict(point))): point for point in points}
        self._made = 0
        self._learned = 0  # how many results come from outside the run
        # These are by trial. One that lies outside today's space has no point.
        self._points: dict[str, Array] = {}
        self._latest: dict[str, float] = {}  # its last loss
        self._final: dict[str, float] = {}  # its loss when it was last paused, or ended
        self._times: dict[str, list[float]] = {}  # when it passed each budget
        self.use_budgets("training_iteration", ())

    def use_budgets(self, time_attr: str, budgets: Sequence[float]) -> None:
        """Take the scheduler's rungs, before any result."""
        self._time_attr = time_attr
        self._budgets = sorted(budgets)
        self._losses: list[dict[str, float]] = [{} for _ in budgets]  # by budget, then by trial

    def suggest(self, trial_id: str) -> Suggestion:
        key = f"{self._seed}:{self._made}+{self._learned}"
        origin: dict[str, Any] = {}
        if self.untried:
            origin["point"], given = next(iter(self.untried.items()))
            drawn = self._space.draw(key, given)
        else:
            drawn = self._propose(key) or self._space.draw(key, {})
        self.recall(trial_id, drawn.config, origin)
        return Suggestion(drawn.config, drawn.varied, origin)

    def _propose(self, key: str) -> Suggestion | None:
        """The model's config, or None if this one is to be random."""
        rng = np.random.default_rng(xxh3_64_intdigest(key.encode()))
        levels = self._space.levels
        enough = self._settings.least_points(len(levels)) + 2
        tables = (*reversed(self._losses), self._final)
        losses = next((table for table in tables if len(table) >= enough), None)
        if losses is None or not len(levels) or rng.random() < self._settings.random_fraction:
            return None
        trials = sorted(losses)  # so that the order in which results came does not matter
        points = np.array([self._points[trial] for trial in trials])
        values = np.array([losses[trial] for trial in trials])
        ranked = candidates(points, values, levels, self._settings, rng)
        return next(filter(None, (self._space.at(point, key) for point in ranked)), None)

    def recall(self, trial_id: str, config: dict[Any, Any], origin: dict[str, Any]) -> bool:
        """Take account of a trial of this run. Returns whether it fits the space."""
        self._made += 1
        self.untried.pop(origin.get("point", ""), None)
        return self._place(trial_id, config)

    def _place(self, trial_id: str, config: dict[Any, Any]) -> bool:
        point = self._space.locate(config)
        if point is not None:
            self._points[trial_id] = point
            self._times[trial_id] = []
        return point is not None

    def learn(self, past: Past) -> bool:
        """Add a result from outside the run. Returns whether it fits the space."""
        name = f"past {self._learned}"
        fits = self._place(name, past.config)
        if fits:
            self._learned += 1
            self._final[name] = self._as_loss(past.scores[0])
        return fits

    def _as_loss(self, value: float) -> float:
        if not math.isfinite(value):
            return math.inf
        return value if self.mode == "min" else -value

    def note(self, trial_id: str, result: dict[str, Any]) -> None:
        scores = scores_in(result, [self.metric, self._time_attr])
        if trial_id not in self._points or self.metric not in scores:
            return
        loss = self._latest[trial_id] = self._as_loss(scores[self.metric])
        time = scores.get(self._time_attr, math.nan)
        if math.isnan(time):
            return
        times = self._times[trial_id]
        while times and times[-1] >= time:  # it has gone back to a checkpoint
            times.pop()
            del self._losses[len(times)][trial_id]
        while len(times) < bisect.bisect_right(self._budgets, time):
            self._losses[len(times)][trial_id] = loss
            times.append(time)

    def rest(self, trial_id: str, result: dict[str, Any], error: bool = False) -> None:
        """Learn from a pause or an end. A failure ranks last at the budget that it missed."""
        if trial_id not in self._points:
            return
        self.note(trial_id, result)
        if error:
            self._final[trial_id] = math.inf
            passed = len(self._times[trial_id])
            if passed < len(self._budgets):
                self._losses[passed][trial_id] = math.inf
        elif trial_id in self._latest:
            self._final[trial_id] = self._latest[trial_id]
