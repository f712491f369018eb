"""`Tried`, which knows the configs of a run with `skip_duplicates`, and finds those that are left.

A config is known by its searched values. Finding a new one takes a few random draws, and then a
walk through the space that goes on where it last stopped. So a finite space is used up exactly, and
the walks of a whole run visit each of its configs once.
"""

import math
import random
from collections.abc import Iterable, Iterator
from typing import Any

from steadytune.errors import log
from steadytune.experiment.state import RunState
from steadytune.space.compiled import Space, Variant
from steadytune.space.dimensions import dimensions, place
from steadytune.space.domains import Categorical, Domain
from steadytune.space.listing import Walk, constants_of, count_configs
from steadytune.space.matching import Marks, as_matchable, is_same, value_key

_QUICK_DRAWS = 30  # before the walk, which does not keep to the ranges' distributions
_LAST_DRAWS = 1000  # after a walk that met values which cannot be listed


class Tried:
    """The configs that a run has, within a space."""

    def __init__(self, space: Space, seed: int) -> None:
        self.space = space
        self._seed = seed
        # Only Hyperopt can draw from one of its own expressions.
        domains = dimensions(space).values()
        self._can_draw = all(type(domain).draw is not Domain.draw for domain in domains)
        self._constants = constants_of(space)
        self._keys: set[str] = set()
        self._walks: dict[int, Walk] = {}  # by grid point
        self._spent: set[int] = set()  # the grid points that have no new config
        self._is_sure = True  # whether each of those was listed to its end

    def key_of(self, varied: dict[str, Any]) -> str:
        """A text that is equal for equal searched values, whether they are new or stored."""
        # A given point may spell out a constant, which makes no other config.
        values = {
            name: value
            for name, value in varied.items()
            if name not in self._constants or not is_same(self._constants[name], value)
        }
        return value_key(values) + Marks(values).text

    def take_up(self, state: RunState) -> None:
        """Take account of the trials of earlier drivers."""
        for trial in state.trials.values():
            self._keys.add(self.key_of(as_matchable(trial.created.varied)))

    def add(self, varied: dict[str, Any]) -> bool:
        """Note a config, and return whether it is new."""
        known = len(self._keys)
        self._keys.add(self.key_of(varied))
        return len(self._keys) > known

    def cap(self, planned: int | None) -> int | None:
        """The planned number of configs, lowered to what the space has if that is known."""
        size = count_configs(self.space)
        if size is None:
            return planned
        size = max(size, len(self._keys))
        return size if planned is None else min(planned, size)

    def covers(self, config: dict[Any, Any], varied: dict[str, Any]) -> bool:
        """Whether the space has all that a searcher chose, so that it can give other configs."""
        if not self._can_draw:
            return False
        _, fits = place(self.space, config)
        return fits and self.space._varied(config).keys() == varied.keys()

    @property
    def is_used_up(self) -> bool:
        return len(self._spent) == self.space.size

    def another(self, point: int, near: dict[Any, Any] | None = None) -> Variant | None:
        """Note and return a new config at a grid point, unless it has none left.

        `near` is a config that a model chose. Those that differ little from it are tried first.
        """
        if point in self._spent:
            return None
        rng = random.Random(f"{self._seed}/distinct/{len(self._keys)}/{point}")
        answers = {} if near is None else place(self.space, near)[0]
        if point not in self._walks:
            self._walks[point] = Walk(self.space, point, rng)
        walk = self._walks[point]
        found = self._first_new(self._draws(point, answers, _QUICK_DRAWS, rng))
        found = found or self._first_new(walk)
        if not found and not walk.is_exact:
            found = self._first_new(self._draws(point, {}, _LAST_DRAWS, rng))
        if not found:
            self._spend(point)
        return found

    def _first_new(self, variants: Iterable[Variant]) -> Variant | None:
        return next((variant for variant in variants if self.add(variant.varied)), None)

    def _draws(
        self, point: int, answers: dict[str, Any], count: int, rng: random.Random
    ) -> Iterator[Variant]:
        """Random configs, of which each keeps fewer of the `answers` than the one before."""
        if count_configs(self.space) == self.space.size:
            return  # a grid point has one config, which the walk gives
        for number in range(count):
            changes = math.ceil(len(answers) * (number + 1) / count)
            kept = dict(rng.sample(list(answers.items()), len(answers) - changes))

            def choose(name: str, domain: Domain, kept: dict[str, Any] = kept) -> Any:
                if name not in kept:
                    draw = domain.draw_index if isinstance(domain, Categorical) else domain.draw
                    kept[name] = draw(rng)
                return kept[name]

            yield from self.space.variants(point, choose, str(rng.getrandbits(64)))

    def _spend(self, point: int) -> None:
        self._spent.add(point)
        self._is_sure &= self._walks.pop(point).is_exact
        if self.is_used_up and not self._is_sure:
            log.warning(
                "skip_duplicates ends the search after %d configs: %d draws in a row gave no new "
                "one. The space has values that cannot be listed, so a rare one may be left.",
                len(self._keys),
                _LAST_DRAWS,
            )
