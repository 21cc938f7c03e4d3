"""Frequency responses of a closed loop, and the margins at the plant's input."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import schur, solve_triangular
from scipy.optimize import brentq, minimize_scalar

from vipc.checks import Array
from vipc.numerics.state_space import StateSpace

SCHUR_FROM = 32  # states; past this, one decomposition beats one solve per frequency


class Sensitivity(ABC):
    """From a disturbance at the plant's input to that input, at frequencies in rad/s."""

    dt: float
    largest_gain = 1e7  # where the loop gain is higher, errors decide its phase

    @abstractmethod
    def matrix(self, frequencies: Array) -> Array:
        """Shape (*batch, frequencies, inputs, inputs)."""

    @abstractmethod
    def grid(self, points: int) -> Array:
        """Increasing frequencies up to Nyquist's."""

    def sensitivity(self, frequencies: Array) -> Array:
        """How much a disturbance at the plant's input is amplified there: on the worst input,
        or on all together.

        Unlike the largest singular value, neither depends on the units of the inputs.
        """
        S = self.matrix(frequencies)
        single = np.abs(np.diagonal(S, axis1=-2, axis2=-1)).max(axis=-1)
        return single if S.shape[-1] == 1 else np.maximum(single, np.abs(np.linalg.eigvals(S)).max(axis=-1))

    def sensitivity_peak(self, points: int = 60) -> Array:
        """The best of a grid, refined twice around it. Works on a batch."""
        frequencies = self.grid(points)
        values = self.sensitivity(frequencies)
        peak, spacing = values.max(axis=-1), np.log(frequencies[..., -1:] / frequencies[..., :1]) / points
        for width in (spacing, spacing / 4):
            center = np.take_along_axis(frequencies, values.argmax(axis=-1)[..., None], axis=-1)
            frequencies = np.minimum(center * np.exp(width * np.linspace(-1, 1, 9)), np.pi / self.dt)
            values = self.sensitivity(frequencies)
            peak = np.maximum(peak, values.max(axis=-1))
        return peak

    def loop_gain(self, frequencies: Array) -> Array:
        """Of each input with the other loops closed, shape (frequencies, inputs)."""
        with np.errstate(all="ignore"):
            return 1 / np.diagonal(self.matrix(frequencies), axis1=-2, axis2=-1) - 1


class Response(Sensitivity):
    """A state-space form's transfer matrices at frequencies in rad/s."""

    def __init__(self, form: StateSpace, dt: float) -> None:
        self.form, self.dt, self.poles = form, dt, form.poles()
        self._triangular = form.A.ndim == 2 and len(form.A) > SCHUR_FROM
        self._A, self._B, self._C = form.A, form.B, form.C
        if self._triangular:
            self._A, basis = schur(form.A, output="complex")
            self._B, self._C = basis.conj().T @ form.B, form.C @ basis

    def __call__(self, frequencies: Array, output: str, source: str) -> Array:
        """Shape (*batch, frequencies, outputs, inputs)."""
        rows, columns = self.form.outputs[output], self.form.inputs[source]
        z, identity = np.exp(1j * frequencies * self.dt), np.eye(self._A.shape[-1])
        B = self._B[..., None, :, columns]
        if self._triangular:
            states = np.array(
                [solve_triangular(each * identity - self._A, B[0], check_finite=False) for each in z]
            )
        else:
            states = np.linalg.solve(z[..., None, None] * identity - self._A[..., None, :, :], B)
        return self._C[..., None, rows, :] @ states + self.form.D[..., None, rows, columns]

    def grid(self, points: int) -> Array:
        """Frequencies up to Nyquist's, with those of the poles, where sharp peaks lie."""
        rates = np.log(self.poles + 1e-300j) / self.dt
        slowest = np.clip(np.abs(rates).min(initial=np.inf), 1e-7 / self.dt, 0.1 / self.dt)
        spread = np.geomspace(slowest / 30, np.pi / self.dt, points)
        spread = np.broadcast_to(spread, (*rates.shape[:-1], points))
        return np.sort(np.concatenate([spread, np.maximum(np.abs(rates.imag), slowest)], axis=-1))

    def matrix(self, frequencies: Array) -> Array:
        return self(frequencies, "plant_input", "disturbance")


class Margins(NamedTuple):
    """Each is the worst over the inputs, broken one at a time. Infinite where nothing limits it."""

    gain_increase: float  # the factor by which the gain may rise
    gain_decrease: float  # the factor, below 1, to which it may fall
    phase: float  # degrees
    delay: float  # seconds
    crossover: float  # rad/s, where the phase margin is least
    sensitivity_peak: float


def margins(response: Sensitivity) -> Margins:
    grid = np.unique(response.grid(1200))
    grid = grid[grid < np.pi / response.dt * (1 - 1e-9)]
    gains, increase, decrease, phase, delay, crossover = (
        response.loop_gain(grid),
        np.inf,
        0.0,
        np.inf,
        np.inf,
        np.nan,
    )
    for index, samples in enumerate(gains.T):

        def gain(frequency: float, index: int = index) -> complex:
            return response.loop_gain(np.array([frequency]))[0, index]

        clear = np.abs(samples) < response.largest_gain
        real_axis = crossings(lambda w: gain(w).imag, grid[clear], samples[clear].imag)
        for value in map(gain, [*real_axis, np.pi / response.dt]):
            if value.real < 0 and abs(value.imag) < 1e-3 * -value.real:
                factor = -1 / value.real
                increase, decrease = (
                    (min(increase, factor), decrease) if factor > 1 else (increase, max(decrease, factor))
                )
        for frequency in crossings(lambda w: abs(gain(w)) - 1, grid, np.abs(samples) - 1):
            angle = float(np.angle(-gain(frequency)))
            delay = min(delay, angle % (2 * np.pi) / frequency)
            if abs(np.degrees(angle)) < phase:
                phase, crossover = abs(np.degrees(angle)), frequency
    values = response.sensitivity(grid)
    top = int(values.argmax())
    bounds = grid[max(top - 1, 0)], grid[top + 1] if top + 1 < len(grid) else np.pi / response.dt
    refined = minimize_scalar(
        lambda w: -response.sensitivity(np.array([w]))[0], bounds=bounds, options={"xatol": 1e-6 * bounds[0]}
    )
    return Margins(increase, decrease, phase, delay, crossover, max(values[top], -refined.fun))


def crossings(function: Callable[[float], float], grid: Array, values: Array) -> list[float]:
    """The zeros of a function, from the sign changes of its values on a grid."""
    pairs = [grid[index : index + 2] for index in np.flatnonzero(values[:-1] * values[1:] < 0)]
    return [
        brentq(function, low, high, xtol=1e-12 * low)
        for low, high in pairs
        if function(low) * function(high) < 0
    ]
