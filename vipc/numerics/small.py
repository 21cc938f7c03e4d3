"""Linear algebra for kernels. On matrices this small, a call to LAPACK costs more than the work."""

import numpy as np

from vipc.checks import Array
from vipc.numerics.jit import inlined


@inlined
def copy(source: Array, target: Array, size: int) -> None:
    for index in range(size):
        target[index] = source[index]


@inlined
def dot(left: Array, right: Array, size: int) -> float:
    total = 0.0
    for index in range(size):
        total += left[index] * right[index]
    return total


@inlined
def invert(matrix: Array, size: int) -> None:
    """Gauss-Jordan in place, with the pivots on the diagonal, as suits mass and covariance matrices."""
    for pivot in range(size):
        scale = 1 / matrix[pivot, pivot]
        matrix[pivot, pivot] = 1.0
        for column in range(size):
            matrix[pivot, column] *= scale
        for row in range(size):
            if row != pivot:
                factor, matrix[row, pivot] = matrix[row, pivot], 0.0
                for column in range(size):
                    matrix[row, column] -= factor * matrix[pivot, column]


@inlined
def limited(value: float, low: float, high: float) -> float:
    """The nearest value in the range. NaN gives the value in it that is nearest to zero."""
    return min(max(0.0 if np.isnan(value) else value, low), high)


def is_single_joint(B: Array) -> bool:
    """Two states and one input are common enough to be worth kernels compiled for that size."""
    return B.shape == (2, 1)
