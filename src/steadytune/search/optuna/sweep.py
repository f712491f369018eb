"""Runs Optuna's exhaustive samplers so that they give each point once. This imports Optuna.

Left to themselves they repeat points while trials are under way, and they lose their place when a
study holds trials that they did not make. So they walk through a scratch study, in which each trial
ends at once, and the points that the run has had already are passed over.
"""

from collections.abc import Callable, Container, Hashable, Mapping
from typing import Any

import optuna
from optuna.samplers import BaseSampler, BruteForceSampler, GridSampler

from steadytune.search.optuna.space import Params
from steadytune.search.optuna.study import Cache, GivenSampler, samplers_in
from steadytune.search.source import Suggestion
from steadytune.space.matching import value_key

Draw = Callable[[optuna.Trial], tuple[Suggestion, Params]]


def is_exhaustive(sampler: BaseSampler) -> bool:
    """Whether the sampler lists every point of its space, and then stops."""
    if isinstance(sampler, optuna.samplers.PartialFixedSampler):
        return is_exhaustive(sampler._base_sampler)
    return isinstance(sampler, GridSampler | BruteForceSampler)


class Sweep:
    """Where an exhaustive sampler has come to, and which points the run has had."""

    def __init__(self, sampler: BaseSampler, seed: str) -> None:
        self._given = GivenSampler(sampler)
        self._seed = seed
        self._walks: dict[int, Cache] = {}  # a scratch study for each grid point of param_space
        self._had: set[Hashable] = set()  # the `_key` of each trial's params
        self.spent: set[int] = set()  # the grid points whose walks have ended

    def unused(self, searched: Container[str]) -> list[str]:
        """The names in a `GridSampler`'s grid that it will never be asked for."""
        grids = (each for each in samplers_in(self._given.sampler) if isinstance(each, GridSampler))
        return [name for grid in grids for name in grid._search_space if name not in searched]

    def note(self, values: Mapping[str, Any]) -> None:
        """Note that the run has had a trial with these params."""
        self._had.add(_key(values))

    def next(self, point: int, draw: Draw) -> tuple[Suggestion, Params] | None:
        """What `draw` makes of the next new params at a grid point, or None if none are left."""
        if point not in self._walks:
            self._walks[point] = self._new_walk()
        while not self._walks[point].is_exhausted:
            suggestion, params = self._step(self._walks[point], draw)
            if _key({name: value for name, (value, _) in params.items()}) not in self._had:
                return suggestion, params
        self.spent.add(point)
        return None

    def first(self, draw: Draw) -> tuple[Suggestion, Params]:
        """What `draw` makes of some params, for a given point, which is tried in any case."""
        return self._step(self._new_walk(), draw)

    def _new_walk(self) -> Cache:
        return Cache("sweep", ["min"], self._given.sampler)

    def _step(self, walk: Cache, draw: Draw) -> tuple[Suggestion, Params]:
        """Draw the next trial of a scratch study, and end it at once."""
        trial = walk.ask(f"{self._seed}:sweep:{walk.size}")
        drawn = draw(trial)
        walk.tell(trial.number, [0.0])
        return drawn


def _key(values: Mapping[str, Any]) -> Hashable:
    """Numbers stand for themselves, so that 1 and 1.0 are one point, as they are to Optuna."""
    return frozenset(
        (name, value if isinstance(value, int | float) and value == value else value_key(value))
        for name, value in values.items()
    )
