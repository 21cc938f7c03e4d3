"""Linear algebra in 256-bit arithmetic, on NumPy object arrays.

Loops that differentiate a signal five times hold gains of 1e20 that cancel, and float64 then
reports costs below the optimum. Arithmetic on these arrays belongs inside an `@extended` function.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np
from flint import arb, arb_mat, ctx

from vipc.checks import Array

BITS = 256
_DOUBLINGS = 90
P = ParamSpec("P")
R = TypeVar("R")
_precision = threading.RLock()  # python-flint has one precision for the whole process


def extended(function: Callable[P, R]) -> Callable[P, R]:
    """Run a function at the extended working precision."""

    @functools.wraps(function)
    def run(*arguments: P.args, **keywords: P.kwargs) -> R:
        with _precision, ctx.workprec(BITS):
            return function(*arguments, **keywords)

    return run


def widen(array: Any) -> Array:
    """The same values as extended numbers. `astype(float)` rounds them back."""
    return np.frompyfunc(arb, 1, 1)(array)


def _pack(array: Array) -> arb_mat:
    # Only midpoints are kept: error bounds grow far faster than errors, and FLINT would drop digits.
    return arb_mat(len(array), array.shape[1], array.ravel().tolist()).mid()


def _unpack(matrix: arb_mat) -> Array:
    return np.array(matrix.mid().entries(), dtype=object).reshape(matrix.nrows(), matrix.ncols())


@extended
def product(*factors: Array) -> Array:
    return _unpack(functools.reduce(lambda left, right: (left * right).mid(), map(_pack, factors)))


@extended
def inverse(matrix: Array) -> Array:
    """Raises ZeroDivisionError for a singular matrix."""
    return _unpack(_pack(matrix).solve(_pack(np.eye(len(matrix))), algorithm="approx"))


@extended
def exponential(matrix: Array) -> Array:
    return _unpack(_pack(matrix).exp())


@extended
def cholesky(matrix: Array) -> Array:
    """The lower factor of a positive semidefinite matrix. Pivots lost in rounding are kept just positive."""
    factor = widen(np.zeros(matrix.shape))
    for j in range(len(matrix)):
        column = widen(matrix[j:, j]) - factor[j:, :j] @ factor[j, :j]
        floor = 1e-60 * abs(float(matrix[j, j])) + 1e-200
        if float(column[0]) > floor:
            factor[j:, j] = [entry.mid() for entry in column / column[0].mid().sqrt()]
        else:
            factor[j, j] = arb(floor**0.5)
    return factor


@extended
def whitener(rows: Array) -> Array:
    """The matrix that makes these rows orthonormal. Dependent rows come out near zero."""
    gram = product(rows, rows.T)
    return inverse(cholesky(gram + np.diag(1e-55 * np.diag(gram))))


@extended
def stationary_covariances(A: Array, *noise_inputs: Array) -> list[Array] | None:
    """For each B, the X with A X + X A' + B B' = 0. None unless every pole of A is stable.

    A Cayley transform makes the system discrete, and repeated squaring sums its series. The powers
    vanish only if A is stable, so the same pass decides stability.
    """
    identity = _pack(np.eye(len(A)))
    dynamics = _pack(A)
    determinant = abs(dynamics.det().mid())
    if not determinant > 0:
        return None
    shift = (1.1 * determinant.root(len(A))).mid()  # near the geometric mean of the poles, but on none
    resolvent = (identity * shift - dynamics).solve(identity, algorithm="approx")
    powers = [(resolvent * (2 * shift) - identity).mid()]
    for _ in range(_DOUBLINGS):
        square = (powers[-1] * powers[-1]).mid()
        trace = abs(float(square.trace()))
        if not trace <= len(A):
            return None
        if trace < 1e-60 and np.abs(_unpack(square).astype(float)).max() < 1e-40:
            break
        powers.append(square)
    else:
        return None
    covariances = []
    for noise_input in noise_inputs:
        start = (resolvent * _pack(noise_input)).mid()
        total = (start * start.transpose() * (2 * shift)).mid()
        for power in powers:
            total = (total + (power * total).mid() * power.transpose()).mid()
        covariances.append(_unpack(total))
    return covariances
