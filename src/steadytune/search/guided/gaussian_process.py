"""A small Gaussian process with a Matérn 5/2 kernel, and a length scale for each axis.

Its settings are the logarithms of the length scales, of the signal's variance and of the noise's.
They are never fitted to convergence: `improved_settings` takes one step, and each suggestion goes
on from the last one's. That is quick, and keeps up with data that grows a trial at a time.
"""

import numpy as np
from numpy.typing import NDArray

from steadytune.search.guided.algebra import Array, inverse, product

_TYPICAL_LENGTH = 0.6
_TYPICAL_SIGNAL = 1.0
_TYPICAL_NOISE = 0.2
_JITTER = 1e-3  # keeps the kernel's matrix invertible when points coincide
_MEAN_VARIANCE = 1.0  # of the unknown constant that all values share
_RATE = 0.1
_LONGEST_STEP = 0.15
_FURTHEST = 4.0  # how far a setting may move from its typical value


def typical_settings(axes: int) -> Array:
    """The centre of the prior, which is a standard normal for each setting."""
    return np.log([_TYPICAL_LENGTH] * axes + [_TYPICAL_SIGNAL, _TYPICAL_NOISE])


class GaussianProcess:
    """The posterior, given `values` at `points`. The values should have about unit variance.

    On an axis that `is_unordered`, two points are a unit apart unless they are equal.
    """

    def __init__(
        self, points: Array, values: Array, settings: Array, is_unordered: NDArray[np.bool_]
    ) -> None:
        self._points = points
        self._settings = settings
        self._is_unordered = is_unordered
        self._lengths = np.exp(settings[:-2])
        self._signal, self._noise = np.exp(settings[-2:])
        self._distances = self._distances_from(points)
        self._decay = np.exp(-self._distances)
        self._kernel = self._matern(self._distances, self._decay)
        diagonal = (self._noise + _JITTER) * np.eye(len(values))
        self._inverse = inverse(self._kernel + _MEAN_VARIANCE + diagonal)
        self._weights = product(self._inverse, values)

    def _scaled(self, points: Array) -> Array:
        """The ordered axes of the points, each in units of its length scale."""
        scaled: Array = (points / self._lengths)[:, ~self._is_unordered]
        return scaled

    def _differs(self, points: Array, axis: int) -> Array:
        """The squared distances from `points` to the known points, along an unordered axis."""
        is_different = points[:, axis, None] != self._points[:, axis]
        squares: Array = is_different / self._lengths[axis] ** 2
        return squares

    def _distances_from(self, points: Array) -> Array:
        """The distances to the known points, times the square root of 5 as the kernel has them."""
        new = self._scaled(points)
        known = self._scaled(self._points)
        squares = (new**2).sum(axis=1)[:, None] + (known**2).sum(axis=1)
        squares -= 2 * product(new, known.T)
        for axis in np.flatnonzero(self._is_unordered).tolist():
            squares += self._differs(points, axis)
        distances: Array = np.sqrt(5 * np.maximum(squares, 0))
        return distances

    def _matern(self, distances: Array, decay: Array) -> Array:
        kernel: Array = self._signal * (1 + distances * (1 + distances / 3)) * decay
        return kernel

    def predict(self, points: Array) -> tuple[Array, Array]:
        """The mean and the standard deviation at each point."""
        distances = self._distances_from(points)
        covariance = self._matern(distances, np.exp(-distances)) + _MEAN_VARIANCE
        explained = np.einsum("ij,ij->i", product(covariance, self._inverse), covariance)
        variance = self._signal + _MEAN_VARIANCE - explained
        return product(covariance, self._weights), np.sqrt(np.maximum(variance, 0))

    def gradient(self) -> Array:
        """Of the logarithm of the settings' posterior density."""
        # The log likelihood's derivative is half the sum of `surprise` times the kernel's.
        surprise = np.outer(self._weights, self._weights) - self._inverse
        # The kernel's derivative by a log length is this factor times that axis's squared distance.
        factor = 5 / 3 * self._signal * (1 + self._distances) * self._decay
        weighted = surprise * factor
        scaled = self._scaled(self._points)
        by_length = np.zeros(len(self._lengths))
        cross_terms = (product(weighted, scaled) * scaled).sum(axis=0)
        by_length[~self._is_unordered] = product(scaled.T**2, weighted.sum(axis=1)) - cross_terms
        for axis in np.flatnonzero(self._is_unordered).tolist():
            by_length[axis] = (weighted * self._differs(self._points, axis)).sum() / 2
        by_signal = (surprise * self._kernel).sum() / 2
        by_noise = np.trace(surprise) * self._noise / 2
        of_likelihood = np.append(by_length, [by_signal, by_noise])
        of_prior = typical_settings(len(self._lengths)) - self._settings
        return of_likelihood + of_prior

    def improved_settings(self) -> Array:
        """The settings after one step up their posterior density."""
        step = np.clip(_RATE * self.gradient(), -_LONGEST_STEP, _LONGEST_STEP)
        typical = typical_settings(len(self._lengths))
        settings: Array = np.clip(self._settings + step, typical - _FURTHEST, typical + _FURTHEST)
        return settings
