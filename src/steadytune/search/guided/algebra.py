"""Products and inverses of small matrices, on the calling thread alone.

NumPy's own would start BLAS's threads. While trials keep every core busy, those wait for each
other, and a suggestion takes ten times as long.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]

_SMALL = 64  # OpenBLAS inverts a matrix with so many rows without threads


def product(matrix: Array, other: Array) -> Array:
    """`matrix @ other`, for another matrix or a vector."""
    outcome: Array = np.einsum("ij,j...->i...", matrix, np.ascontiguousarray(other))
    return outcome


def inverse(matrix: Array) -> Array:
    """Of a symmetric, positive definite matrix: by halves, through the Schur complement."""
    if len(matrix) <= _SMALL:
        return np.linalg.inv(matrix).astype(float)
    half = len(matrix) // 2
    corner = matrix[:half, half:]
    upper = inverse(matrix[:half, :half])
    solved = product(upper, corner)
    lower = inverse(matrix[half:, half:] - product(corner.T, solved))
    side = -product(solved, lower)
    return np.block([[upper - product(side, solved.T), side], [side.T, lower]])
