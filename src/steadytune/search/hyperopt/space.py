"""A search space as Hyperopt's labelled distributions. This imports Hyperopt.

Hyperopt's TPE models each label by itself, from the trials that have it. So it is asked for every
label at once, a config takes those that its choices lead to, and only these are learned.
"""

from collections.abc import Mapping
from typing import Any

from hyperopt import hp

from steadytune.search.guided.cube import Cube
from steadytune.search.hyperopt.expressions import Draws, Expression, with_domains
from steadytune.search.random_source import random_chooser
from steadytune.space.compiled import Chooser, Space
from steadytune.space.dimensions import dimensions, place
from steadytune.space.domains import Categorical, Domain
from steadytune.space.merging import merged, nested

_OURS = "steadytune:"  # starts the labels of our own ranges, so that they differ from a user's
_MAX_OPTIONS = 2**16  # a longer choice is a range of numbers, and is searched as one


class LabelledSpace:
    """Translates between configs and draws.

    One of our ranges is searched by its quantile, and a choice by the index of its option.
    """

    def __init__(self, param_space: dict[Any, Any], own_space: dict[Any, Any] | None) -> None:
        self.raw: dict[Any, Any] = with_domains(param_space)
        if own_space is not None:
            if searched := dimensions(Space(self.raw)):
                raise ValueError(
                    f"param_space searches {next(iter(searched))!r}, but HyperOptSearch has a "
                    "space of its own. Put all that is searched in one of them."
                )
            self.raw = merged(self.raw, nested(own_space, param_space))
        self.compiled = Space(self.raw)
        if self.compiled.hides_grid:
            raise ValueError(
                "HyperOptSearch cannot search a grid_search within a choice. Make it a choice too."
            )
        self._axes = Cube(self.compiled).axes
        self._expressions: dict[str, Expression] = {}
        self._choices: set[str] = set()
        self.params: dict[str, Any] = {}  # Hyperopt's node for each label
        for name, domain in dimensions(self.compiled).items():
            self._add(name, domain)

    def _add(self, name: str, domain: Domain) -> None:
        label = _OURS + name
        if isinstance(domain, Expression):
            self._expressions[name] = domain
            for label, node in domain.params:
                if self.params.setdefault(label, node) is not node:
                    raise ValueError(f"Two ranges have the label {label!r}. Give each its own.")
        elif isinstance(domain, Categorical) and domain._count <= _MAX_OPTIONS:
            self._choices.add(name)
            self.params[label] = hp.randint(label, len(domain))
        elif name in self._axes:
            self.params[label] = hp.uniform(label, 0, 1)

    def as_config(self, point: Mapping[Any, Any]) -> dict[Any, Any]:
        """A given point, nested. As in Ray Tune, it may name a range by its label."""
        names = {
            expression.params[0][0]: name
            for name, expression in self._expressions.items()
            if len(expression.params) == 1
        }
        renamed = {
            key if key in self.raw else names.get(key, key): value for key, value in point.items()
        }
        return nested(renamed, self.raw)

    def chooser(self, draws: Draws, key: str) -> Chooser:
        """What gives the config of these draws. `key` seeds the ranges that have no label."""
        at_random = random_chooser(key)

        def choose(name: str, domain: Domain) -> Any:
            if isinstance(domain, Expression):
                return domain.value(draws)
            if name in self._choices:
                return draws[_OURS + name]
            if name in self._axes:
                return self._axes[name].answer(draws[_OURS + name])
            return at_random(name, domain)

        return choose

    def locate(self, config: Any, noted: Mapping[str, float]) -> Draws | None:
        """The draws that a config stands for, or None if it lies outside the space.

        `noted` has the draws that it was made from, if those are known.
        """
        answers, fits = place(self.compiled, config)
        if not fits:
            return None
        draws: Draws = {}
        for name, answer in answers.items():
            if name in self._expressions:
                draws |= self._expressions[name].draws(answer, noted) or {}
            elif name in self._choices:
                draws[_OURS + name] = answer
            elif name in self._axes:
                draws[_OURS + name] = self._axes[name].coordinate(answer)
        return draws

    def to_note(self, draws: Draws) -> Draws:
        """Those of a trial's draws that its config may not tell: the ones of expressions."""
        return {label: draw for label, draw in draws.items() if not label.startswith(_OURS)}
