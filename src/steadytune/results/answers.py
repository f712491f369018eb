"""What a run has found about its trade-off, its constraints and its repeats.

The grid, the summary, the command and the report all ask here, so they agree.
"""

import functools
import math
from typing import Any

from steadytune.experiment.goal import as_losses, undominated
from steadytune.experiment.repeats import repeat_of, seed_of, spread
from steadytune.experiment.state import TrialState
from steadytune.experiment.steps import is_finite
from steadytune.experiment.values import clean
from steadytune.experiment.winner import Entrant, entrants_of
from steadytune.results.ranking import last_value
from steadytune.results.result import RunView


class Answers:
    """A run's configs, each with its last values, or the means of its repeats' last values."""

    def __init__(self, view: RunView) -> None:
        self._view = view
        self._opened = view.state.opened
        self.goals = view.goals
        self.constraints = view.state.constraints

    @functools.cached_property
    def entrants(self) -> list[Entrant]:
        return entrants_of(self._view.state, functools.partial(last_value, self._view))

    @functools.cached_property
    def feasible(self) -> list[Entrant]:
        return [entrant for entrant in self.entrants if not entrant.violation]

    @functools.cached_property
    def front(self) -> list[Entrant]:
        """The Pareto front of the configs that meet the constraints, best first by one metric."""
        losses = ((as_losses(self.goals, entrant.value), entrant) for entrant in self.feasible)
        return undominated((each, entrant) for each, entrant in losses if each and _finite(each))

    def trial_of(self, entrant: Entrant) -> TrialState:
        """The trial that stands for a config of the front."""
        metric, mode = next(iter(self.goals.items()))
        return entrant.best_by(entrant.values(metric), mode)

    def why_none_is_feasible(self) -> str | None:
        """Say so, and which came closest, if there are results and none meets the constraints."""
        if self.feasible or not any(trial.last for trial in self._view.state.listed()):
            return None
        noun = "config's mean" if self._opened.repeats > 1 else "trial"
        text = f"No {noun} meets the constraints: {self.constraints}."
        closest = min(self.entrants, key=lambda entrant: entrant.violation)
        if math.isinf(closest.violation):
            names = " and ".join(map(repr, self.constraints.metrics))
            return f"{text} None has reported a finite number for {names}."
        missed = self.constraints.missed(closest.value).metrics
        values = ", ".join(f"{name}={closest.value(name):.6g}" for name in missed)
        return clean(f"{text} The closest is {closest.trials[0].created.name}, with {values}.")

    def describe_constraints(self) -> str:
        """As in `latency <= 20, met by 3 of 8 trials`."""
        noun = "config" if self._opened.repeats > 1 else "trial"
        total = len(self.entrants)
        share = f"{len(self.feasible):,} of {total:,} {noun}{'' if total == 1 else 's'}"
        return f"{self.constraints}, met by {share}"

    def document(self) -> dict[str, Any]:
        """The fields that `status` and `best` add to their JSON, for what the run has asked."""
        document: dict[str, Any] = {}
        if self.constraints:
            document["constraints"] = list(self._opened.constraints)
            document["feasible"] = len(self.feasible)
        if self._opened.repeats > 1:
            document["repeats"] = self._opened.repeats
        if self._opened.skip_duplicates:
            document["skip_duplicates"] = True
        if self._opened.objectives:
            document["pareto_front"] = [self._member(entrant) for entrant in self.front]
        return document

    def _member(self, entrant: Entrant) -> dict[str, Any]:
        trial = self.trial_of(entrant)
        return {
            "trial_id": trial.id,
            "name": trial.created.name,
            "scores": {metric: entrant.value(metric) for metric in self.goals},
        }

    def by_trial(self) -> dict[str, dict[str, Any]]:
        """For each trial's id, the facts that the run's questions add. All are of its config."""
        opened = self._opened
        on_front = {id(entrant) for entrant in self.front} if opened.objectives else set()
        facts = {}
        for entrant in self.entrants:
            shared: dict[str, Any] = {}
            if self.constraints:
                shared["feasible"] = not entrant.violation
            if opened.objectives:
                shared["on_front"] = id(entrant) in on_front
            if opened.repeats > 1:
                shared["group"] = entrant.trials[0].id
                for metric in self.goals:
                    shared[f"mean/{metric}"] = entrant.value(metric)
                    shared[f"std/{metric}"] = spread(list(entrant.values(metric).values()))
            for trial in entrant.trials:
                facts[trial.id] = shared | self._repeat_facts(trial)
        return facts

    def _repeat_facts(self, trial: TrialState) -> dict[str, int]:
        if self._opened.repeats == 1:
            return {}
        repeat = repeat_of(trial.created)
        return {"repeat": repeat, "seed": seed_of(self._opened.seed, repeat)}


def _finite(losses: tuple[float, ...]) -> bool:
    return all(map(is_finite, losses))
