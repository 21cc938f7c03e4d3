"""Matrices from users' values, and matrix algebra that does not depend on the units of rows and columns."""

from typing import Any

import numpy as np
from scipy.linalg.lapack import dgebal

from vipc.checks import Array, Sign, numbers
from vipc.errors import InputError

ROUND_OFF = 1e-14  # relative to the diagonal, what is left of a direction that should be null


def square_matrix(name: str, value: Any, size: int, sign: Sign = "any") -> Array:
    """A matrix from itself, its diagonal or one number. A `sign` asks for symmetry and definiteness."""
    matrix = numbers(name, value)
    if matrix.shape in ((), (size,)):
        matrix = np.diag(np.full(size, matrix))
    if matrix.shape != (size, size):
        raise InputError(
            f"{name} must be a number, a diagonal of {size} or a {size} by {size} matrix, "
            f"got shape {matrix.shape}."
        )
    if sign != "any":
        check_definite(name, matrix, sign)
    return matrix


def check_definite(name: str, matrices: Array, sign: Sign) -> None:
    """Refuse all but symmetric matrices that are positive definite or, if `sign` allows, semidefinite."""
    unit = _unit_diagonal(matrices)[0]
    lowest = np.linalg.eigvalsh(unit).min()
    negative = (np.diagonal(matrices, axis1=-2, axis2=-1) < 0).any()
    if negative or abs(unit - unit.mT).max() > 1e-6 or lowest <= (0 if sign == "positive" else -1e-9):
        kind = "definite" if sign == "positive" else "definite or positive semidefinite"
        raise InputError(f"{name} must be symmetric and positive {kind}, got {matrices.tolist()}.")


def _unit_diagonal(matrix: Array) -> tuple[Array, Array]:
    """The matrix with rows and columns scaled alike to a diagonal of ones, and that scale as a column."""
    entries = np.diagonal(matrix, axis1=-2, axis2=-1)
    scale = np.sqrt(np.where(entries > 0, entries, 1))[..., None]
    return matrix / scale / scale.mT, scale


def solve_semidefinite(matrix: Array, right: Array) -> Array:
    """A solution of `matrix` x = `right`. Along a null direction, x stays as small as `right` allows."""
    unit, scale = _unit_diagonal(matrix)
    return np.linalg.solve(unit + ROUND_OFF * np.eye(unit.shape[-1]), right / scale) / scale


def invert_semidefinite(matrix: Array) -> Array:
    """A covariance's precision, or the reverse. What has no spread gets the most that float64 can hold."""
    unit, scale = _unit_diagonal(matrix)
    values, vectors = np.linalg.eigh(unit)
    root = vectors / scale / np.sqrt(np.maximum(values, 100 * ROUND_OFF))[..., None, :]
    return root @ root.mT


def pseudo_inverse(matrix: Array) -> Array:
    """The inverse of a semidefinite matrix, leaving out its null directions."""
    unit, scale = _unit_diagonal(matrix)
    return np.linalg.pinv(unit, hermitian=True) / scale / scale.mT


def rank(matrix: Array) -> int:
    """The rank, in whatever units the rows and the columns are."""
    rows, columns = natural_units(matrix)
    return int(np.linalg.matrix_rank(matrix * columns / rows[:, None]))


def log_determinant(matrix: Array) -> Array:
    """Of a semidefinite matrix, leaving out its null directions."""
    unit, scale = _unit_diagonal(matrix)
    values = np.linalg.eigvalsh(unit)
    return np.log(np.where(values > ROUND_OFF, values, 1)).sum(axis=-1) + 2 * np.log(scale).sum(axis=(-2, -1))


def natural_units(matrix: Array) -> tuple[Array, Array]:
    """Units for the rows and for the columns, in which the entries that are not zero are nearest to 1.

    An entry is about its row's unit over its column's. This is least squares on the logarithms
    (Curtis and Reid, 1972), so it undoes any change of units exactly.
    """
    present = matrix != 0
    logarithms = np.log(np.abs(matrix), where=present, out=np.zeros(matrix.shape))
    normal = np.block(
        [[np.diag(present.sum(axis=1)), -1.0 * present], [-1.0 * present.T, np.diag(present.sum(axis=0))]]
    )
    sums = np.concatenate([logarithms.sum(axis=1), -logarithms.sum(axis=0)])
    units = np.exp(np.linalg.lstsq(normal, sums, rcond=1e-10)[0])
    return units[: len(matrix)], units[len(matrix) :]


def balance(change: Array) -> tuple[Array, Array]:
    """The matrix of a state's change per sample, in states of similar size, and those sizes.

    A companion form spans too many digits without this.
    """
    # LAPACK skips a row or column of zeros, such as an integrator's, so each gets a diagonal.
    sizes = dgebal(np.abs(change) + 1e-3 * np.eye(len(change)), scale=1)[3]
    return change * sizes / sizes[:, None], sizes


def unit_rows(matrix: Array) -> tuple[Array, Array]:
    """The matrix with each row divided by its largest entry, and those entries as a column."""
    largest = np.abs(matrix).max(axis=1, keepdims=True)
    largest[largest == 0] = 1
    return matrix / largest, largest


def symmetric_power(matrix: Array, power: float, floor: float = 0.0) -> Array:
    """A power of a positive semidefinite matrix, with eigenvalues raised to `floor` times the largest."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, floor * values[-1]).clip(0) ** power) @ vectors.T


def diagonal(entries: Array) -> Array:
    """Diagonal matrices from the last axis."""
    return entries[..., None] * np.eye(entries.shape[-1])
