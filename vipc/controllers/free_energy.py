"""The declaration that a variational controller is derived from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.numerics.matrices import log_determinant
from vipc.numerics.signals import Signal


class Term(NamedTuple):
    """A prediction error and its precision: a matrix, or a signal holding the diagonal if it is learned."""

    error: Signal
    precision: Array | Signal

    @property
    def weighted(self) -> Signal:
        precision = self.precision
        return precision * self.error if isinstance(precision, Signal) else precision @ self.error

    def precision_slope(self, variance: Signal | float = 0.0, scale: Array | float = 1.0) -> Signal:
        """dF / d(ln p) = (p E[e^2] - 1) / 2, given the error's posterior variance and a factor on its
        square.
        """
        assert isinstance(self.precision, Signal)
        return (scale * self.precision * (self.error * self.error + variance) - 1) / 2


@dataclass(frozen=True)
class FreeEnergy:
    """F = sum over the terms of (e' P e - ln det P) / 2.

    The errors are signals of the named `variables`, whose sizes are given here.
    """

    variables: Mapping[str, int]
    terms: Mapping[str, Term]

    def gradient(self, name: str) -> Signal:
        size = self.variables[name]
        parts = (term.error.pull_back(name, term.weighted, size) for term in self.terms.values())
        return sum(parts, Signal(size))

    def curvature(self, name: str) -> Array:
        """The Hessian in one variable, where errors are linear and precisions fixed."""
        return self.gradient(name).matrix(name, self.variables[name])

    def without(self, *names: str) -> "FreeEnergy":
        return FreeEnergy(
            self.variables, {name: term for name, term in self.terms.items() if name not in names}
        )

    def errors(self, values: Mapping[str, Any]) -> dict[str, Array]:
        return {name: term.error.evaluate(values) for name, term in self.terms.items()}

    def value(self, values: Mapping[str, Any], *, log_terms: bool = True) -> Array:
        """F at the given values, which may have leading axes such as time."""
        total = np.zeros(())
        for term in self.terms.values():
            total = total + np.sum(term.error.evaluate(values) * term.weighted.evaluate(values), axis=-1)
            if log_terms:
                precision = term.precision
                if isinstance(precision, Signal):
                    total = total - np.log(precision.evaluate(values)).sum(axis=-1)
                else:
                    total = total - log_determinant(precision)
        return total / 2
