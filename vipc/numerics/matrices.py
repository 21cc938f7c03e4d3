"""Square matrices from users' values, and their square roots."""

from typing import Any

import numpy as np

from vipc.checks import Array, Sign, numbers
from vipc.errors import InputError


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
        scale = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1))
        unit = matrix / np.outer(scale, scale)
        lowest = np.linalg.eigvalsh(unit)[0]
        if abs(unit - unit.T).max() > 1e-8 or lowest <= (0 if sign == "positive" else -1e-12):
            kind = "definite" if sign == "positive" else "semidefinite"
            raise InputError(f"{name} must be symmetric and positive {kind}, got {matrix.tolist()}.")
    return matrix


def symmetric_power(matrix: Array, power: float, floor: float = 0.0) -> Array:
    """A power of a positive semidefinite matrix, with eigenvalues raised to `floor` times the largest."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, floor * values[-1]).clip(0) ** power) @ vectors.T
