"""Works out what an `add` or a `set` changes, and which earlier `set` still holds at a resume."""

import math
from typing import Any

from msgspec import structs

from steadytune.config import seconds
from steadytune.controller.events import Prepared, Requested
from steadytune.driver.methods import TuningMethods
from steadytune.driver.settings import RunSettings
from steadytune.driver.trial_factory import TrialFactory
from steadytune.experiment import records as r
from steadytune.experiment import requests
from steadytune.experiment.state import RunState
from steadytune.experiment.values import clean, decode

_MAX_TEXT = 1000


class Limits:
    """The settings that `set` can change, as they are in force: the script's, or a request's."""

    def __init__(self, settings: RunSettings, methods: TuningMethods, state: RunState) -> None:
        """Take up the overrides of earlier drivers. The search must have begun."""
        self._settings = settings
        self._methods = methods
        self._state = state
        config = settings.tune_config
        budget = math.inf if config.time_budget_s is None else seconds("", config.time_budget_s)
        # In a sweep that cuts its grid short, that count stands for `num_samples`.
        count = getattr(settings.search, "_max_trials", None) or config.num_samples
        self._scripts: dict[str, Any] = {
            "num_samples": int(count),
            "max_concurrent_trials": int(config.max_concurrent_trials or 0) or None,
            "time_budget_s": budget if math.isfinite(budget) else None,
        }
        self.overrides: dict[str, r.Override] = {}
        for name, override in state.opened.overrides.items():
            if name in self._scripts and override.script == self._scripts[name]:
                self.overrides[name] = override
        if self._is_endless_population(self.overrides):
            self.overrides = {}
        for name, override in self.overrides.items():
            if override.value != override.script:
                methods.warnings.append(
                    f"{name}={override.value}, which was set on request, holds in place of the "
                    f"script's {override.script} until the script's value changes."
                )
        if "num_samples" in self.overrides:
            methods.source.set_num_samples(self._value("num_samples", self.overrides))
        methods.policy.set_time_budget(self.time_budget_s)

    def _value(self, name: str, overrides: dict[str, r.Override]) -> Any:
        return overrides[name].value if name in overrides else self._scripts[name]

    def _max_concurrent(self, overrides: dict[str, r.Override]) -> int | None:
        return self._settings.max_concurrent(self._value("max_concurrent_trials", overrides))

    @property
    def max_concurrent(self) -> int | None:
        return self._max_concurrent(self.overrides)

    @property
    def time_budget_s(self) -> float | None:
        stoppers = self._methods.stop_rules.time_budget_s
        if "time_budget_s" not in self.overrides:
            return self._settings.time_budget_s(stoppers)
        budgets = (self.overrides["time_budget_s"].value, stoppers)
        return min((float(each) for each in budgets if each), default=None)

    @property
    def planned(self) -> int | None:
        """How many trials the run will have, with those that were added."""
        planned = self._methods.source.planned
        return None if planned is None else planned + self._state.added

    def _is_endless_population(self, overrides: dict[str, r.Override]) -> bool:
        is_endless = self._value("num_samples", overrides) == -1
        makes_all_at_once = math.isinf(self._methods.policy.lookahead)
        return makes_all_at_once and is_endless and not self._max_concurrent(overrides)

    def change(self, values: dict[str, Any]) -> str:
        """Take the values of a `set`, and say what now holds. Raises `ValueError` to refuse."""
        new = {name: r.Override(value, self._scripts[name]) for name, value in values.items()}
        if self._is_endless_population(self.overrides | new):
            raise ValueError(
                f"{type(self._settings.scheduler).__name__} needs a population's size, so "
                "num_samples and max_concurrent_trials cannot both be without a limit."
            )
        self.overrides = self.overrides | new
        text = f"Set {', '.join(f'{name}={value}' for name, value in values.items())}."
        if "num_samples" in values:
            self._methods.source.set_num_samples(values["num_samples"])
            if self.planned is not None:
                text += f" The number of trials will be {self.planned:,}."
        limit = self.max_concurrent
        if limit != (values.get("max_concurrent_trials", limit) or None):
            text += f" The searcher's own limit of {limit} at once still holds."
        budget = self.time_budget_s
        if budget != values.get("time_budget_s", budget):
            text += f" The TimeoutStopper's {budget:g} s still hold."
        return text


class Changes:
    """Answers the controller's `Prepare`. It runs wherever the search's suggestions are made."""

    def __init__(self, limits: Limits, trial_factory: TrialFactory) -> None:
        self._limits = limits
        self._trial_factory = trial_factory

    def prepare(self, requested: Requested, index: int) -> Prepared:
        """`index` is how many trials the run has."""
        request = requested.request
        answer = r.Steered(requested.id, requests.verb_of(request), text="")
        try:
            if isinstance(request, requests.Set):
                return self._set(answer, request)
            assert isinstance(request, requests.Add)
            return self._add(answer, request, index)
        except Exception as error:  # Users' code sees the values, and may raise anything.
            text = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
            return Prepared(structs.replace(answer, text=_short(text), is_applied=False))

    def _set(self, answer: r.Steered, request: requests.Set) -> Prepared:
        limits = self._limits
        text = limits.change(request.values)
        steered = structs.replace(
            answer,
            text=text,
            overrides=limits.overrides,
            planned=limits.planned,
            time_budget_s=limits.time_budget_s,
        )
        return Prepared(steered, max_concurrent=limits.max_concurrent)

    def _add(self, answer: r.Steered, request: requests.Add, index: int) -> Prepared:
        notes: list[str] = []
        created = self._trial_factory.added(answer.request, decode(request.values), index, notes)
        text = f"Added trial {created[0].name}"
        if len(created) > 1:
            text += f", the first of {len(created):,} repeats"
        text = " ".join([f"{text}.", *notes])
        return Prepared(structs.replace(answer, text=_short(text), trial=created[0].trial), created)


def _short(text: str) -> str:
    return clean(text)[:_MAX_TEXT]
