"""Linear functions of named vectors, for algebra at design time.

Matrices may be in extended precision, and may carry leading batch axes with one entry per run of a sweep.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from vipc.checks import Array


class LinearMap:
    """A sum of matrices times named vectors. Supports `+`, `-`, slicing and `matrix @ map`."""

    __array_ufunc__ = None  # makes NumPy hand `array @ map` to this class

    def __init__(self, size: int, terms: Mapping[str, Array] | None = None) -> None:
        self.size = size
        self.terms = dict(terms or {})

    def _map(self, size: int, change: Callable[[Array], Array]) -> LinearMap:
        return LinearMap(size, {name: change(matrix) for name, matrix in self.terms.items()})

    def transformed(self, function: Callable[[Array], Array]) -> LinearMap:
        """Apply a linear function that keeps the size, such as solving a system of equations."""
        return self._map(self.size, function)

    def __add__(self, other: LinearMap) -> LinearMap:
        assert other.size == self.size
        terms = dict(self.terms)
        for name, matrix in other.terms.items():
            terms[name] = terms[name] + matrix if name in terms else matrix
        return LinearMap(self.size, terms)

    def __neg__(self) -> LinearMap:
        return self._map(self.size, np.negative)

    def __sub__(self, other: LinearMap) -> LinearMap:
        return self + -other

    def __rmatmul__(self, left: Array) -> LinearMap:
        return self._map(left.shape[-2], lambda matrix: left @ matrix)

    def __getitem__(self, rows: slice) -> LinearMap:
        return self._map(len(range(self.size)[rows]), lambda matrix: matrix[..., rows, :])

    def substitute(self, values: Mapping[str, LinearMap]) -> LinearMap:
        """Put other maps in the place of the named vectors."""
        parts = (
            matrix @ values[name] if name in values else LinearMap(self.size, {name: matrix})
            for name, matrix in self.terms.items()
        )
        return sum(parts, LinearMap(self.size))

    def matrix(self, name: str, size: int) -> Array:
        """The coefficient of a named vector of the given size; zero where it is not read."""
        return self.terms.get(name, np.zeros((self.size, size)))


def applied(terms: Mapping[str, Any], values: Mapping[str, Any]) -> Any:
    """A map's value from its `terms`. This also works in a step."""
    return sum(matrix @ values[name] for name, matrix in terms.items())


def symbol(name: str, size: int) -> LinearMap:
    return LinearMap(size, {name: np.eye(size)})


def stack(*maps: LinearMap) -> LinearMap:
    place = np.eye(sum(each.size for each in maps))
    result, row = LinearMap(len(place)), 0
    for each in maps:
        result += place[:, row : row + each.size] @ each
        row += each.size
    return result
