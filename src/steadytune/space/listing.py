"""Counts the configs of a finite space, and goes through them."""

import functools
import math
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

from steadytune.experiment.values import flatten
from steadytune.space.compiled import Space, Variant
from steadytune.space.compiler import join
from steadytune.space.dimensions import options_of
from steadytune.space.domains import Categorical, Domain, Float, Integer, count_options
from steadytune.space.nodes import Chosen, Computed, Container, Drawn, Grid, Node


class _Answers(NamedTuple):
    """All that a `Chooser` may answer for one domain."""

    size: int
    at: Callable[[int], Any]


def _answers(domain: Domain) -> _Answers | None:
    """None for a domain whose values cannot be listed."""
    if isinstance(domain, Categorical):
        return _Answers(count_options(domain.categories), int)
    if isinstance(domain, Integer):
        values = range(domain.lowest, domain.highest + 1, domain.q)
        return _Answers(count_options(values), values.__getitem__)
    if not isinstance(domain, Float):
        return None
    width = domain.highest - domain.lowest
    step = domain.q or 0.0
    if width == 0:
        return _Answers(1, lambda _: domain.lowest)
    if not step or math.isinf(width / step):
        return None
    return _Answers(
        round(width / step) + 1, lambda index: domain.clip(domain.lowest + index * step)
    )


@functools.lru_cache(1)
def count_configs(space: Space) -> int | None:
    """How many configs a space has, or None if that is endless or unknown.

    Options that are equal count once each, so it may have fewer.
    """
    return _count(space._root)


def _count(node: Node) -> int | None:
    if isinstance(node, Computed):
        return None
    if isinstance(node, Drawn):
        answers = _answers(node.domain)
        return answers.size if answers else None
    if not isinstance(node, Container | Chosen | Grid):
        return 1
    holder = node if isinstance(node, Container) else options_of(node)
    below = [_count(inner) for inner in holder.nodes.values()]
    counts = [count for count in below if count is not None]
    if len(counts) < len(below):
        return None
    if isinstance(holder, Container):
        return math.prod(counts)
    return count_options(holder.values) - len(counts) + sum(counts)


def constants_of(space: Space) -> dict[str, Any]:
    """The values that all configs have, by the flat names that a given point sets them under."""

    def below(node: Node, prefix: str) -> Iterator[tuple[str, Any]]:
        if not isinstance(node, Container):
            return
        for key in Container._keys(node.items):
            name = join(prefix, key)
            if key in node.nodes:
                yield from below(node.nodes[key], name)
            else:
                yield from flatten({name: node.items[key]}).items()

    return dict(below(space._root, ""))


class Walk:
    """An iterator over the configs at one grid point.

    It counts through the answers to the questions that the space asks, so it follows choices into
    their options. A value that cannot be listed is drawn, and `is_exact` is then False.
    """

    def __init__(self, space: Space, point: int, rng: random.Random) -> None:
        self.is_exact = not space.has_function
        self._rng = rng
        # For each question of the current config, in order: its answer's index, and how many exist.
        self._digits: dict[str, tuple[int, int]] = {}
        self._drawn: dict[str, Any] = {}
        self._variants = self._all(space, point)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Variant:
        return next(self._variants)

    def _all(self, space: Space, point: int) -> Iterator[Variant]:
        has_more = True
        while has_more:
            self._drawn.clear()
            yield from space.variants(point, self._choose, "walk")
            has_more = self._advance()

    def _choose(self, name: str, domain: Domain) -> Any:
        answers = _answers(domain)
        if answers is None:
            self.is_exact = False
            return self._drawn.setdefault(name, domain.draw(self._rng))
        index, _ = self._digits.setdefault(name, (0, answers.size))
        return answers.at(min(index, answers.size - 1))

    def _advance(self) -> bool:
        while self._digits:
            name, (index, size) = self._digits.popitem()
            if index + 1 < size:
                self._digits[name] = index + 1, size
                return True
        return False
