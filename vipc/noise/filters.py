"""Noise made by passing white noise through a rational filter."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from vipc.checks import Array, integer, number, numbers
from vipc.errors import InputError
from vipc.frozen import read_only
from vipc.numerics import extended as xp

MAX_POLES = 24


@read_only("numerator", "denominator", "deviation")
class NoiseFilter:
    """White noise of unit intensity through the stable filter numerator(s) / denominator(s).

    Coefficients descend in s. The noise has `relative_degree - 1` derivatives of finite variance.

    Attributes:
        A, B, C: a realization whose stationary state has unit covariance.
        deviation: the stationary standard deviation of the noise.
    """

    def __init__(self, numerator: Any, denominator: Any) -> None:
        self.numerator = _polynomial("numerator", numerator)
        self.denominator = _polynomial("denominator", denominator)
        self.relative_degree = len(self.denominator) - len(self.numerator)
        if self.relative_degree < 1:
            raise InputError(
                f"A noise filter needs more poles than zeros, or its variance is infinite; got "
                f"{len(self.denominator) - 1} poles and {len(self.numerator) - 1} zeros. Add a fast pole."
            )
        integer("the number of poles of a noise filter", len(self.denominator) - 1, 1, MAX_POLES)
        self._exact = _unit_covariance_form(self.numerator, self.denominator)
        self.A, self.B, self.C = (matrix.astype(float) for matrix in self._exact)
        self.deviation = float(np.linalg.norm(self.C))

    @classmethod
    def from_zeros_poles(cls, zeros: Any, poles: Any, gain: float = 1.0) -> NoiseFilter:
        """The filter gain * prod(s - zero) / prod(s - pole)."""
        return cls(number("gain", gain) * _from_roots("zeros", zeros), _from_roots("poles", poles))

    @classmethod
    def from_state_space(cls, A: Any, B: Any, C: Any) -> NoiseFilter:
        """The filter C (sI - A)^-1 B, with one input and one output."""
        A, B, C = np.atleast_2d(numbers("A", A)), numbers("B", B).ravel(), numbers("C", C).ravel()
        size = integer("the number of states of a noise filter", len(A), 1, MAX_POLES)
        if A.shape != (size, size) or len(B) != size or len(C) != size:
            raise InputError(
                f"A noise filter has one input and one output: A must be square, and B and C must have "
                f"one entry per state. Got A of shape {A.shape}, {len(B)} entries in B and {len(C)} in C."
            )
        powers = [np.linalg.matrix_power(A, k) for k in range(size)]
        markov = np.array([C @ power @ B for power in powers])
        # Rounding must not pass for a zero of the filter, which would lower its relative degree.
        rounding = 1e-13 * np.array([abs(C) @ abs(power) @ abs(B) for power in powers])
        markov[np.logical_and.accumulate(abs(markov) <= rounding)] = 0
        denominator = np.poly(A)
        return cls(np.convolve(denominator, markov)[:size], denominator)

    def scaled(self, factor: float) -> NoiseFilter:
        """The same noise, multiplied by `factor`."""
        return NoiseFilter(number("factor", factor, "positive") * self.numerator, self.denominator)

    def as_filter(self) -> NoiseFilter:
        return self

    @xp.extended
    def derivative_covariance(self, order: int) -> Array:
        """The covariance of the noise and its first `order` derivatives, in extended precision."""
        if order >= self.relative_degree:
            raise InputError(
                f"order={order} is more than the noise allows: {self!r} has relative degree "
                f"{self.relative_degree}, so derivative {self.relative_degree} has infinite variance. "
                f"Use order={self.relative_degree - 1} or lower, or a filter with more poles."
            )
        A, _, row = self._exact
        rows = [row]
        for _ in range(order):
            rows.append(xp.product(rows[-1], A))
        return xp.product(np.vstack(rows), np.vstack(rows).T)

    @xp.extended
    def stream(self, dt: float, rng: np.random.Generator) -> Callable[[int], Array]:
        """A function `draw(count)` for the next samples, `dt` apart, exact for any `dt`."""
        from vipc.noise.recursion import Recursion  # loads the compiler

        transition = xp.exponential(self._exact[0] * number("dt", dt, "positive"))
        shock = xp.cholesky(np.eye(len(self.A)) - xp.product(transition, transition.T))
        return Recursion(transition.astype(float), shock.astype(float), self.C[0], rng)

    def __reduce__(self) -> tuple[Any, ...]:
        return NoiseFilter, (self.numerator, self.denominator)

    def __repr__(self) -> str:
        return f"NoiseFilter({self.numerator.tolist()}, {self.denominator.tolist()})"


def _polynomial(name: str, coefficients: Any) -> Array:
    values = np.atleast_1d(numbers(name, coefficients))
    if values.ndim > 1 or not values.any():
        raise InputError(f"{name} must be a list of coefficients, not all zero, got {values.tolist()}.")
    return np.trim_zeros(values, "f")


def _from_roots(name: str, roots: Any) -> Array:
    try:
        coefficients = np.poly(np.array(roots, dtype=complex).ravel())
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a list of real or complex numbers, got {roots!r}.") from None
    if np.iscomplexobj(coefficients):
        raise InputError(f"Complex {name} must come in conjugate pairs, got {roots!r}.")
    return coefficients


@xp.extended
def _unit_covariance_form(numerator: Array, denominator: Array) -> tuple[Array, Array, Array]:
    """The companion form in states of unit covariance, where it is tridiagonal and well conditioned."""
    size = len(denominator) - 1
    A = xp.widen(np.eye(size, k=1))
    A[-1] = -xp.widen(denominator[:0:-1]) / denominator[0]
    B = np.eye(size)[:, -1:]
    C = xp.widen(np.pad(numerator[::-1], (0, size - len(numerator))))[None] / denominator[0]
    covariances = xp.stationary_covariances(A, B)
    if covariances is None:
        worst = max(np.roots(denominator), key=np.real)
        raise InputError(
            f"The noise filter is unstable: denominator {denominator.tolist()} has a pole at {worst:.4g}. "
            "Every pole needs a negative real part, or the noise has no stationary variance."
        )
    factor = xp.cholesky(covariances[0])
    whiten = xp.inverse(factor)
    # The masks restore exact zeros, from which relative degrees are read.
    return np.tril(xp.product(whiten, A, factor), 1), xp.product(whiten, B) * B, xp.product(C, factor)
