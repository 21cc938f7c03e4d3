"""Linear time-invariant models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import expm

from vipc import limits
from vipc.checks import Array, integer, number, numbers
from vipc.errors import InputError
from vipc.frozen import altered, read_only
from vipc.models.transfer import matrices_of
from vipc.numerics.matrices import balance, unit_rows

if TYPE_CHECKING:
    from vipc.noise import NoiseFilter

AROUND = np.exp(0.25j * np.pi)  # times a frequency: leaving the imaginary axis smooths over resonances


@read_only("A", "B", "C", "D", "dt", "tracked", "process_noise", "measurement_noise")
class LinearModel:
    """dx/dt = A x + B u + w and y = C x + D u + z; with `dt`, x[k+1] takes the place of dx/dt.

    Args:
        A, B, C, D: shapes (n, n), (n, m), (q, n) and (q, m). C defaults to the identity, D to zero.
        dt: the sample time in seconds of a discrete model.
        tracked: indices of the outputs that follow the reference. Default: the first ones, as many
            as there are inputs.
        process_noise: the filter that colors w, one per state.
        measurement_noise: the filter that colors z, one per output.
    """

    def __init__(
        self,
        A: Any,
        B: Any,
        C: Any = None,
        D: Any = None,
        *,
        dt: float | None = None,
        tracked: Sequence[int] | None = None,
        process_noise: Sequence[NoiseFilter] | None = None,
        measurement_noise: Sequence[NoiseFilter] | None = None,
    ) -> None:
        self.states = integer("the number of states", len(np.atleast_2d(numbers("A", A))), 1, limits.STATES)
        self.A = _matrix("A", A, self.states, self.states)
        self.B = _matrix("B", B, self.states, None)
        self.C = np.eye(self.states) if C is None else _matrix("C", C, None, self.states)
        self.inputs, self.outputs = self.B.shape[1], len(self.C)
        zero = D is None or (numbers("D", D).ndim == 0 and D == 0)
        self.D = np.zeros((self.outputs, self.inputs)) if zero else _matrix("D", D, self.outputs, self.inputs)
        self.dt = None if dt is None else number("dt", dt, "positive")
        indices = range(min(self.inputs, self.outputs)) if tracked is None else np.ravel(tracked).tolist()
        self.tracked = [integer("an entry of tracked", index, 0, self.outputs - 1) for index in indices]
        self.joints = integer("the number of tracked outputs", len(self.tracked), 1, self.outputs)
        self.process_noise = _filters("process_noise", process_noise, self.states, "state")
        self.measurement_noise = _filters("measurement_noise", measurement_noise, self.outputs, "output")

    @classmethod
    def from_system(cls, system: Any, *, tracked: Sequence[int] | None = None) -> LinearModel:
        """Convert a python-control or SciPy state-space model, transfer function or zeros and poles."""
        if not hasattr(system, "to_ss"):
            raise InputError(f"system must be a python-control or SciPy linear system, got {system!r}.")
        try:
            matrices = matrices_of(system)
        except (ValueError, NotImplementedError) as error:
            raise InputError(
                f"The system has no state-space form ({error}). Give matrices or a proper system."
            ) from None
        if system.dt is True:
            raise InputError("The discrete system has no sample time (dt=True). Give its dt in seconds.")
        return cls(*matrices, dt=system.dt or None, tracked=tracked)

    def discretize(self, dt: float) -> LinearModel:
        """The exact model for an input that is held over each step."""
        if self.dt is not None:
            if not np.isclose(self.dt, dt, rtol=1e-9, atol=0):
                raise InputError(
                    f"dt={dt:g} differs from the discrete model's dt={self.dt:g}. Use the model's."
                )
            return self
        n, (A, sizes) = self.states, balance(self.A * dt)
        B, strengths = unit_rows(self.B.T * dt / sizes)
        with np.errstate(all="ignore"):
            held = sizes[:, None] * expm(np.block([[A, B.T], [np.zeros((self.inputs, n + self.inputs))]]))[:n]
        if not np.isfinite(held).all():
            raise InputError(f"The model grows past the range of float64 within dt={dt:g}. Use a smaller dt.")
        return altered(self, A=held[:, :n] / sizes, B=held[:, n:] * strengths.T, dt=dt)

    def state_response(self, s: Any, excitation: Array | None = None) -> Array:
        """Of a discrete model: from the inputs, or the columns of `excitation`, to the states.

        The result has one matrix for each complex frequency in `s`.
        """
        change, sizes = balance(self.A - np.eye(self.states))
        shifted = np.expm1(np.asarray(s) * self.dt)[..., None, None] * np.eye(self.states) - change
        excitation = self.B if excitation is None else excitation
        return sizes[:, None] * np.linalg.solve(shifted, excitation / sizes[:, None])

    def response(self, s: Any) -> Array:
        """The transfer matrix of a discrete model without feedthrough, at each complex frequency in `s`."""
        return self.C @ self.state_response(s)

    def gain(self, frequency: Any) -> Array:
        """The magnitude of that response around each frequency, in rad/s."""
        return np.abs(self.response(frequency * AROUND))

    def __repr__(self) -> str:
        return (
            f"LinearModel(states={self.states}, inputs={self.inputs}, outputs={self.outputs}, dt={self.dt})"
        )


def _matrix(name: str, value: Any, rows: int | None, columns: int | None) -> Array:
    matrix = numbers(name, value)
    if matrix.ndim < 2:
        matrix = matrix.reshape((1, -1) if rows in (None, 1) else (-1, 1))
    if matrix.size == 0 or matrix.shape != (rows or len(matrix), columns or matrix.shape[1]):
        raise InputError(f"{name} must have shape ({rows or 'any'}, {columns or 'any'}), got {matrix.shape}.")
    return matrix


def _filters(name: str, filters: Sequence[NoiseFilter] | None, count: int, per: str) -> list[NoiseFilter]:
    if filters is not None and (not isinstance(filters, Sequence) or len(filters) != count):
        raise InputError(f"{name} must be a list of {count} noise filters, one per {per}, got {filters!r}.")
    return list(filters or [])
