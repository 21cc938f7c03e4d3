"""The states and inputs with which a linear plant follows a reference exactly."""

from math import factorial
from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.errors import DesignError
from vipc.models.linear import LinearModel
from vipc.references.base import Reference
from vipc.references.grid import sample_grid, worth_keeping

ORDER = 3  # the highest derivative of the reference that is used


class Targets:
    """Solves the regulator equations of a discrete plant as a series in the reference's derivatives.

    For a `second_order` plant the series is exact up to dt^2. For any other, sinusoids are solved
    exactly instead. The series diverges on motion that is faster than a zero of the plant, so with
    a zero slower than `fastest`, in rad/s, only its first term is kept.
    """

    def __init__(self, plant: LinearModel, second_order: bool, fastest: float = 0.0) -> None:
        assert plant.dt is not None
        self.plant, self.dt, self.second_order = plant, plant.dt, second_order
        self._kept: tuple[Any, Array] = None, np.empty(0)
        n, inverse = plant.states, self._inverse(0.0).real
        terms = [inverse[:, n:]]
        for order in range(1, ORDER + 1):
            rate = sum(self.dt ** (j - 1) / factorial(j) * terms[order - j][:n] for j in range(1, order + 1))
            terms.append(inverse[:, :n] @ rate)
        self.series = np.array(terms)  # (derivative, states + inputs, joints)
        # From one term to the next, the series grows by the time constant of the slowest zero.
        self.truncated = not second_order and np.abs(np.linalg.eigvals(inverse[:n, :n])).max() * fastest > 1
        self.series[1:] *= not self.truncated
        self.series[np.abs(self.series) < 1e-15 * np.abs(self.series).max(axis=(1, 2), keepdims=True)] = 0

    def _inverse(self, frequency: float) -> Array:
        plant = self.plant
        shifted = (plant.A - np.exp(1j * frequency * self.dt) * np.eye(plant.states)) / self.dt
        outputs = [plant.C[plant.tracked], np.zeros((plant.joints, plant.inputs))]
        return np.linalg.pinv(
            np.block([[shifted, plant.B / self.dt], outputs]), rtol=1e-14 if self.second_order else 1e-11
        )

    def _series_gain(self, frequency: float) -> Array:
        s = 1j * frequency
        return np.tensordot([1, s, s**2, s**2 * np.expm1(s * self.dt) / self.dt], self.series, 1)

    def gain(self, frequency: float) -> Array:
        """The state and input, stacked, per unit of a sinusoidal reference."""
        return (
            self._series_gain(frequency)
            if self.second_order
            else self._inverse(frequency)[:, self.plant.states :]
        )

    def check(self, reference: Reference) -> None:
        """Refuse a reference at a frequency that a zero of the plant blocks."""
        plant, spectrum = self.plant, reference.spectrum()
        if (
            self.second_order or plant.joints > plant.inputs
        ):  # with too few inputs, least squares is the best there is
            return
        for frequency, amplitude in zip(*spectrum, strict=True) if spectrum else [(0.0, np.ones(1))]:
            wanted = amplitude * np.ones(plant.joints)
            state, action = np.split(self.gain(frequency) @ wanted, [plant.states])
            drift = (plant.A @ state + plant.B @ action - np.exp(1j * frequency * self.dt) * state) / self.dt
            if (
                np.abs([*drift, *(plant.C[plant.tracked] @ state - wanted)]).max()
                > 1e-3 * np.abs(wanted).max()
            ):
                motion = f"a sinusoid of {abs(frequency):g} rad/s" if frequency else "a constant"
                raise DesignError(
                    f"No input makes the tracked outputs follow {motion}, "
                    f"which the reference {reference} needs: "
                    "the plant has a zero there. Change the reference, or track another output."
                )

    def along(self, reference: Reference, first: int, count: int) -> Array:
        """The state and input, stacked, with one column per sample. Do not write to it."""
        key, kept = self._kept
        if key != (reference, first, count):
            kept = self._along(reference, first, count)
            if worth_keeping(reference, count):  # runs over many seeds ask for the same block
                self._kept = (reference, first, count), kept
        return kept

    def _along(self, reference: Reference, first: int, count: int) -> Array:
        joints = self.plant.joints
        rows = np.broadcast_to(sample_grid(reference, self.dt, first, count + 1), (3, joints, count + 1))
        derivatives = np.concatenate([*rows[..., :-1], np.diff(rows[2]) / self.dt])
        targets = np.concatenate(list(self.series), axis=1) @ derivatives
        spectrum = None if self.second_order else reference.spectrum()
        for frequency, amplitude in zip(*spectrum, strict=True) if spectrum else ():
            missing = (self.gain(frequency) - self._series_gain(frequency)) @ (amplitude * np.ones(joints))
            targets += np.outer(
                missing, np.exp(1j * frequency * self.dt * np.arange(first, first + count))
            ).real
        return targets
