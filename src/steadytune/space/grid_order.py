"""Which grid point comes next, given the trials that exist.

A run is a row of slots: each of `points_to_evaluate` over the grids it leaves open, and then the
whole grid once per remaining sample. Existing trials, oldest first, each claim the first free slot
whose values they have. In an unchanged space that is the slot a trial was made for, even where
options repeat or overlap. In a changed one, the free slots are the points still missing.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from steadytune.experiment.values import flatten
from steadytune.space.compiled import Space
from steadytune.space.dimensions import grid_names
from steadytune.space.matching import value_key


class Slot(NamedTuple):
    """The place of one trial in a run: a grid point, in one pass over the grid."""

    space: Space  # the run's space, or a copy that has one of `points_to_evaluate` set
    point: int
    sample: int  # how many passes over a grid come before this one


@dataclass
class _Stretch:
    """Consecutive passes over one space's grid."""

    space: Space
    first_sample: int
    samples: int | None  # None for no end
    # How many existing trials each grid point has. They fill its earliest passes.
    claims: dict[int, int] = field(default_factory=dict)
    walked: int = 0  # how many of its slots `next` has given or passed over

    def claim_walked(self) -> None:
        passes, points = divmod(self.walked, self.space.size)
        for point in range(self.space.size if passes else points):
            self.claims[point] = max(self.claims.get(point, 0), passes + (point < points))

    @property
    def unclaimed(self) -> int:
        samples = self.samples or 0
        return self.space.size * samples - sum(min(each, samples) for each in self.claims.values())


class GridPlan:
    """The slots of a run. Claim those of the existing trials, then take the rest with `next`."""

    def __init__(
        self, space: Space, num_samples: int, points: Sequence[Mapping[Any, Any]] = ()
    ) -> None:
        self.warnings: list[str] = []
        self._stretches = []  # one for each given point, and then one for the rest of the run
        for index, point in enumerate(points):
            fixed = space.fixing(point, f"points_to_evaluate[{index}]", self.warnings)
            self._stretches.append(_Stretch(fixed, first_sample=index, samples=1))
        samples = None if num_samples == -1 else max(num_samples - len(points), 0)
        if points and samples == 0:
            self._check_coverage(space, points, num_samples)
        self._stretches.append(_Stretch(space, len(points), samples))
        self._free = self._walk()
        self._surplus: list[Any] = []  # the configs of existing trials that have no slot
        # Without a grid or a given point, any config fits any slot, so `claim` ignores it.
        self.is_pinned = any(stretch.space.is_pinned for stretch in self._stretches)

    def _check_coverage(
        self, space: Space, points: Sequence[Mapping[Any, Any]], num_samples: int
    ) -> None:
        """Warn if the points, which use up all samples, leave out values of a grid."""
        names = grid_names(space)
        covered = {}
        for point, stretch in zip(points, self._stretches, strict=True):
            pinned = {key: value for key, value in flatten(point).items() if _touches(key, names)}
            outside: list[str] = []
            space.fixing(_only(point, pinned), "", outside)
            if not outside:  # A value that the grid lacks covers none of the grid's own.
                covered[value_key(pinned if any(names) else point)] = stretch.space.size
        if sum(covered.values()) < space.size:
            self.warnings.append(
                f"points_to_evaluate use up num_samples={num_samples}, so some values of the "
                f"grid_search of {', '.join(repr(name or 'param_space') for name in names)} are "
                f"never tried. For the whole grid as well, set num_samples={len(points) + 1}."
            )

    @property
    def points_left(self) -> int:
        """How many slots of `points_to_evaluate` no existing trial has claimed."""
        return sum(each.space.size - sum(each.claims.values()) for each in self._stretches[:-1])

    @property
    def unclaimed(self) -> int | None:
        """How many slots no existing trial has claimed, or None if they never end."""
        if self._stretches[-1].samples is None:
            return None
        return sum(stretch.unclaimed for stretch in self._stretches)

    def set_num_samples(self, num_samples: int) -> None:
        """Change the number of passes. The slots that were taken count as claimed from here on."""
        *points, rest = self._stretches
        rest.samples = None if num_samples == -1 else max(num_samples - len(points), 0)
        for stretch in self._stretches:
            stretch.claim_walked()
        surplus = self._surplus
        self._surplus = []
        for config in surplus:
            self.claim(config)
        self._free = self._walk()

    def claim(self, config: Any) -> Slot | None:
        """Give an existing trial's decoded config its slot, if the run still has one for it."""
        for stretch in self._stretches:
            claims = stretch.claims
            points = stretch.space.locate(config) if self.is_pinned else [0]
            if points:
                sample, point = min((claims.get(point, 0), point) for point in points)
                if stretch.samples is None or sample < stretch.samples:
                    claims[point] = sample + 1
                    return Slot(stretch.space, point, stretch.first_sample + sample)
        self._surplus.append(config)
        return None

    def next(self) -> Slot | None:
        """The first slot that is neither claimed nor taken."""
        return next(self._free, None)

    def _walk(self) -> Iterator[Slot]:
        for stretch in self._stretches:
            samples = itertools.count() if stretch.samples is None else range(stretch.samples)
            for sample in samples:
                for point in range(stretch.space.size):
                    if stretch.claims.get(point, 0) <= sample:
                        stretch.walked = sample * stretch.space.size + point + 1
                        yield Slot(stretch.space, point, stretch.first_sample + sample)


def _touches(key: str, names: Collection[str]) -> bool:
    """Whether a flat key is one of the names, lies within one, or contains one."""
    return any(f"{key}/".startswith(f"{name}/") or name.startswith(f"{key}/") for name in names)


def _only(point: Mapping[Any, Any], names: Collection[str], prefix: str = "") -> dict[Any, Any]:
    """The part of a nested point that has these flat names."""
    part = {}
    for key, value in point.items():
        if f"{prefix}{key}" in names:
            part[key] = value
        elif isinstance(value, dict) and (inner := _only(value, names, f"{prefix}{key}/")):
            part[key] = inner
    return part
