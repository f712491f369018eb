"""BOHB's model: Algorithm 2 of Falkner et al. (2018), on points of the unit cube.

`levels` gives each axis's number of unordered options, or 0 if it is ordered. Option `i` of `n`
lies at `(i + 0.5) / n`. A coordinate is NaN where a config lacks that axis.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from steadytune.errors import check_number, did_you_mean
from steadytune.search.guided.algebra import Array


@dataclass(frozen=True)
class Settings:
    """The keys of `bohb_config`, with the names and defaults of the authors' HpBandSter."""

    min_points_in_model: int | None = None
    top_n_percent: float = 15
    num_samples: int = 64
    random_fraction: float = 1 / 3
    bandwidth_factor: float = 3
    min_bandwidth: float = 1e-3

    @classmethod
    def of(cls, given: Mapping[str, Any] | None) -> "Settings":
        if not isinstance(given, Mapping | None):
            raise TypeError(f"bohb_config must be a dict, not {given!r}.")
        known = [field.name for field in fields(cls)]
        for key in given or ():
            if key not in known:
                raise ValueError(
                    f"bohb_config has no key {key!r}.{did_you_mean(str(key), known)} "
                    f"The keys are: {', '.join(known)}."
                )
        return cls(**given or {})

    def __post_init__(self) -> None:
        if self.min_points_in_model is not None:
            check_number("min_points_in_model", self.min_points_in_model, least=1, whole=True)
        check_number("top_n_percent", self.top_n_percent, least=1, most=99)
        check_number("num_samples", self.num_samples, least=1, most=100_000, whole=True)
        check_number("random_fraction", self.random_fraction, least=0, most=1)
        check_number("bandwidth_factor", self.bandwidth_factor, above=0, most=100)
        check_number("min_bandwidth", self.min_bandwidth, above=0, most=1)

    def least_points(self, axes: int) -> int:
        """The paper's N_min: how many points each density needs."""
        return int(self.min_points_in_model or axes + 1)


class Density:
    """A product of Gaussian and Aitchison-Aitken kernels, with bandwidths by Scott's rule."""

    def __init__(
        self, points: Array, levels: Array, min_bandwidth: float, rng: np.random.Generator
    ) -> None:
        self._levels = levels
        self._points = _imputed(points, levels, rng)
        count, axes = points.shape
        spread = self._points.std(axis=0) * np.maximum(levels, 1)
        widths = np.maximum(1.06 * spread * count ** (-1 / (axes + 4)), min_bandwidth)
        # At this bandwidth all options are equally likely. A greater one would shun those seen.
        widest = 1 - 1 / np.maximum(levels, 2)
        self._widths = np.where(levels > 0, np.minimum(widths, widest), widths)

    def log_density(self, point: Array) -> float:
        gaps = self._points - point
        widths = self._widths
        levels = self._levels
        ordered = -0.5 * (gaps / widths) ** 2 - np.log(widths * math.sqrt(2 * math.pi))
        is_same = np.abs(gaps) * levels < 0.5
        shares = np.where(is_same & (levels > 0), 1 - widths, widths / np.maximum(levels - 1, 1))
        logs = np.where(levels > 0, np.log(shares), ordered).sum(axis=1)
        return float(np.logaddexp.reduce(logs)) - math.log(len(logs))

    def sample(self, count: int, widening: float, rng: np.random.Generator) -> Array:
        """Draws within the cube, with the ordered axes' bandwidths multiplied by `widening`."""
        centres = self._points[rng.integers(len(self._points), size=count)]
        widths = np.broadcast_to(self._widths * widening, centres.shape)
        moved = rng.normal(centres, widths)
        while (is_outside := (moved < 0) | (moved > 1)).any():
            moved[is_outside] = rng.normal(centres[is_outside], widths[is_outside])
        is_redrawn = rng.random(centres.shape) < self._widths
        options = np.where(is_redrawn, _uniform(count, self._levels, rng), centres)
        return np.where(self._levels > 0, options, moved)


def _uniform(count: int, levels: Array, rng: np.random.Generator) -> Array:
    points = rng.random((count, len(levels)))
    return np.where(levels > 0, (np.floor(points * levels) + 0.5) / np.maximum(levels, 1), points)


def _imputed(points: Array, levels: Array, rng: np.random.Generator) -> Array:
    """The points, with each missing coordinate taken from another point, or else at random."""
    filled = np.where(np.isnan(points), _uniform(len(points), levels, rng), np.clip(points, 0, 1))
    for column, is_missing in enumerate(np.isnan(points).T):
        if is_missing.any() and not is_missing.all():
            filled[is_missing, column] = rng.choice(filled[~is_missing, column], is_missing.sum())
    return filled


def candidates(
    points: Array, losses: Array, levels: Array, settings: Settings, rng: np.random.Generator
) -> list[Array]:
    """Draws near the good points, from the highest ratio of good to bad density to the lowest."""
    ranked = points[np.argsort(losses, kind="stable")]
    least = settings.least_points(len(levels))
    good_count = max(least, int(settings.top_n_percent * len(ranked) / 100))
    bad_count = max(least, len(ranked) - good_count)
    good = Density(ranked[:good_count], levels, settings.min_bandwidth, rng)
    bad = Density(ranked[-bad_count:], levels, settings.min_bandwidth, rng)
    drawn = good.sample(int(settings.num_samples), settings.bandwidth_factor, rng)
    return sorted(drawn, key=lambda point: bad.log_density(point) - good.log_density(point))
