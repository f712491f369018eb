"""Chooses the next point to try, from the points that were tried and their order of merit.

The model learns ranks, so the metric's scale and its outliers do not matter. It learns the
logarithm of the rank, because telling the best from the good matters most.
"""

from collections.abc import Container, Mapping

import numpy as np
from numpy.typing import NDArray

from steadytune.search.guided.algebra import Array
from steadytune.search.guided.cube import Cube
from steadytune.search.guided.gaussian_process import GaussianProcess, typical_settings

_MOST_POINTS = 128  # that the model is fitted to: the best half, and a sample of the others
_FIRST_FITTING_STEPS = 5
_CANDIDATES = 256
_PARENTS = 8  # how many of the best points half of the candidates are drawn around
_SPREADS = (0.04, 0.1, 0.15, 0.25)  # a candidate's standard deviation around its parent is one
_FRESH_SHARE = 0.25  # of such a candidate's axes, which are drawn anew instead
# How far a candidate's luck reaches, in the model's standard deviations. Each suggestion draws its
# own between these, so some refine the best region and others look for a better one.
_BOLDNESS = (0.25, 2.0)


def key_of(point: Array) -> bytes:
    """The same for the points of one config, despite rounding errors."""
    return point.round(9).tobytes()


class Proposal:
    """One suggestion. Making it fits the model, and leaves its new `settings` for the next one.

    `ranks` count from 1 for the best of `points`.
    """

    def __init__(
        self,
        cube: Cube,
        points: Array,
        ranks: Array,
        settings: Array | None,
        rng: np.random.Generator,
    ) -> None:
        self._cube = cube
        self._rng = rng
        # Equal ranks are shuffled, or a run of ties would always favour its oldest points.
        order = np.lexsort((rng.random(len(ranks)), ranks))
        self._parents = points[order[:_PARENTS]]
        merit = -np.log(ranks)
        merit = (merit - merit.mean()) / (merit.std() or 1)
        used = self._sample(order)

        def fit(settings: Array) -> GaussianProcess:
            return GaussianProcess(points[used], merit[used], settings, cube.is_unordered)

        if settings is None:
            settings = typical_settings(len(cube.axes))
            for _ in range(_FIRST_FITTING_STEPS):
                settings = fit(settings).improved_settings()
        self._model = fit(settings)
        self.settings = self._model.improved_settings()

    def _sample(self, order: NDArray[np.intp]) -> NDArray[np.intp]:
        if len(order) <= _MOST_POINTS:
            return order
        half = _MOST_POINTS // 2
        return np.append(order[:half], self._rng.choice(order[half:], half, replace=False))

    def choose(self, fixed: Mapping[str, int], tried: Container[bytes]) -> Array:
        """The candidate with the best draw from the model, and if possible one not `tried` yet.

        Each candidate's draw is independent. So the choices spread over all that looks promising,
        and many workers can be given points before any of their results is known.
        """
        candidates = self._candidates()
        self._cube.snap(candidates, fixed)
        mean, deviation = self._model.predict(candidates)
        boldness = self._rng.uniform(*_BOLDNESS)
        draws = mean + boldness * deviation * self._rng.standard_normal(_CANDIDATES)
        ranked = candidates[np.argsort(-draws)]
        point: Array = next((each for each in ranked if key_of(each) not in tried), ranked[0])
        return point

    def _candidates(self) -> Array:
        """Random points, half of them near the best ones."""
        rng = self._rng
        candidates = rng.random((_CANDIDATES, len(self._cube.axes)))
        local = candidates[: _CANDIDATES // 2]
        parents = self._parents[rng.integers(len(self._parents), size=len(local))]
        spreads = rng.choice(_SPREADS, size=(len(local), 1))
        steps = rng.normal(0, spreads, local.shape) * ~self._cube.is_unordered
        reflected = np.clip(1 - np.abs(1 - np.abs(parents + steps)), 0, 1)
        np.copyto(local, reflected, where=rng.random(local.shape) >= _FRESH_SHARE)
        return candidates
