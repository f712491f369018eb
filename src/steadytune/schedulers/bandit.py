"""PB2's model: a Gaussian process that forgets, and an upper confidence bound for batches.

An input is a time in perturbation intervals, the metric then, and a config in the unit cube. The
kernel is a squared exponential over all but the time, multiplied by (1 - forgetting) to the power
of half the difference in time. Its settings are the likeliest of a small grid, so nothing is
carried from one choice to the next, and a resumed run chooses the same.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]

_LENGTHS = (0.1, 0.2, 0.4, 0.8, 1.6)
_FORGETTINGS = (0.02, 0.1, 0.4)
_NOISES = (0.01, 0.1, 0.5)
_OUTLIER = 2.0  # in standard deviations
_CANDIDATES = 256
_RADII = (0.1, 0.02)  # of the rounds that refine the best candidate


class _Kernel(NamedTuple):
    length: float
    forgetting: float

    def of(self, squares: Array, ages: Array) -> Array:
        exponent = ages / 2 * math.log(1 - self.forgetting) - squares / (2 * self.length**2)
        covariance: Array = np.exp(exponent)
        return covariance

    def between(self, left: Array, right: Array) -> Array:
        return self.of(*_distances(left, right))


def _distances(left: Array, right: Array) -> tuple[Array, Array]:
    """For each pair of inputs: the squared distance without the time, and the time between."""
    squares = np.zeros((len(left), len(right)))
    for axis in range(1, left.shape[1]):
        squares += (left[:, axis, None] - right[:, axis]) ** 2
    return squares, np.abs(left[:, 0, None] - right[:, 0])


def _standardized(rates: Array) -> Array:
    """The rates in standard deviations. One that diverged counts as the worst outlier."""
    finite = rates[np.isfinite(rates)]
    if len(finite):
        rates = (rates - finite.mean()) / (finite.std() or 1.0)
    return np.clip(rates, -_OUTLIER, _OUTLIER)


def _likeliest(known: Array, values: Array) -> tuple[_Kernel, float]:
    """The kernel and the noise's variance with the greatest marginal likelihood."""
    squares, ages = _distances(known, known)
    identity = np.eye(len(known))
    costs = {}
    for length, forgetting in itertools.product(_LENGTHS, _FORGETTINGS):
        kernel = _Kernel(length, forgetting)
        covariance = kernel.of(squares, ages)
        for noise in _NOISES:
            noisy = covariance + noise * identity
            misfit = values @ np.linalg.solve(noisy, values)
            costs[kernel, noise] = misfit + np.linalg.slogdet(noisy)[1]
    return min(costs, key=lambda settings: costs[settings])


def choose(
    inputs: Sequence[Sequence[float]],
    rates: Sequence[float],
    start: tuple[float, float],
    pending: Sequence[Sequence[float]],
    seed: int,
) -> list[float]:
    """The config with the highest bound on its rate of gain, for weights at this time and metric.

    `pending` are configs whose rates are not known yet. They lower the variance around them and
    leave the mean alone, so the choices of one batch spread out (Desautels et al. 2014).
    """
    known = np.array(inputs, dtype=float)
    axes = known.shape[1] - 2
    time, score = start
    scores = np.append(known[:, 1], float(score))
    scores = (scores - scores.min()) / (np.ptp(scores) or 1.0)
    known[:, 1] = scores[:-1]

    def at_start(configs: Array) -> Array:
        return np.hstack([np.tile([time, scores[-1]], (len(configs), 1)), configs])

    values = _standardized(np.array(rates, dtype=float))
    kernel, noise = _likeliest(known, values)
    count = len(known)
    tried = np.vstack([known, at_start(np.array(pending, dtype=float).reshape(-1, axes))])
    noisy = kernel.between(tried, tried) + noise * np.eye(len(tried))
    weights = np.linalg.solve(noisy[:count, :count], values)
    inverse = np.linalg.inv(noisy)
    beta = 0.2 + max(0.0, math.log(0.4 * count))

    def best_of(configs: Array) -> Array:
        covariance = kernel.between(at_start(configs), tried)
        mean = covariance[:, :count] @ weights
        variance = 1 - np.einsum("ij,ij->i", covariance @ inverse, covariance)
        best: Array = configs[np.argmax(mean + np.sqrt(beta * np.maximum(variance, 0)))]
        return best

    rng = np.random.default_rng(seed)
    earlier = np.clip(known[:, 2:], 0, 1)
    best = best_of(np.vstack([rng.random((_CANDIDATES, axes)), earlier]))
    for radius in _RADII:
        nearby = np.clip(rng.normal(best, radius, (_CANDIDATES // 2, axes)), 0, 1)
        best = best_of(np.vstack([best, nearby]))
    return [float(share) for share in best]
