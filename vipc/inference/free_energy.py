"""A free energy is named prediction errors and their precisions: F = sum of (e' P e - ln det P) / 2."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.numerics.linear_map import LinearMap
from vipc.numerics.matrices import log_determinant
from vipc.numerics.solvers import Factors


class Precision(NamedTuple):
    """A fixed matrix. It may be semidefinite, and its null directions then count for nothing."""

    matrix: Array
    log_determinant: Any

    @classmethod
    def of(cls, matrix: Array) -> "Precision":
        return cls(matrix, np.asarray(log_determinant(matrix)))

    def __matmul__(self, error: Any) -> Any:
        return self.matrix @ error


class Diagonal(NamedTuple):
    """One precision for each entry of an error. An entry whose precision is zero counts for nothing."""

    entries: Any

    def __matmul__(self, error: Any) -> Any:
        return self.entries * error

    @property
    def log_determinant(self) -> Any:
        return np.sum(np.log(np.where(self.entries > 0, self.entries, 1.0)))


class InverseOf(NamedTuple):
    """A precision that is known by its covariance's factors."""

    covariance: Factors

    def __matmul__(self, error: Any) -> Any:
        return self.covariance.solve(error)

    @property
    def log_determinant(self) -> Any:
        return -self.covariance.log_determinant()


class Term(NamedTuple):
    error: Any
    precision: Any

    @property
    def weighted(self) -> Any:
        return self.precision @ self.error

    @property
    def energy(self) -> Any:
        return (self.error @ self.weighted - self.precision.log_determinant) / 2

    def precision_slope(self, variance: Any = 0.0, scale: Any = 1.0) -> Any:
        """dF / d(ln p) = (p E[e^2] - 1) / 2 for a diagonal precision.

        Args:
            variance: the error's, under the belief.
            scale: a factor on its square.
        """
        return (scale * self.precision.entries * (self.error * self.error + variance) - 1) / 2


Terms = Mapping[str, Term]


def shown(terms: Terms) -> dict[str, Any]:
    """The errors and F, as a controller shows them."""
    return {
        "errors": {name: term.error for name, term in terms.items()},
        "free_energy": sum(term.energy for term in terms.values()),
    }


@dataclass(frozen=True)
class QuadraticEnergy:
    """Terms whose errors are linear maps of `variables`, which have these sizes. It serves for design."""

    variables: Mapping[str, int]
    terms: Terms

    def gradient(self, name: str) -> LinearMap:
        parts = (
            term.error.terms[name].mT @ term.weighted
            for term in self.terms.values()
            if name in term.error.terms
        )
        return sum(parts, LinearMap(self.variables[name]))

    def curvature(self, name: str) -> Array:
        """The Hessian in one variable."""
        return self.gradient(name).matrix(name, self.variables[name])

    def without(self, *names: str) -> "QuadraticEnergy":
        return QuadraticEnergy(
            self.variables, {name: term for name, term in self.terms.items() if name not in names}
        )
