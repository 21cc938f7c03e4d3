"""The states and inputs with which a linear plant follows a reference exactly."""

from math import factorial

import numpy as np

from vipc.checks import Array
from vipc.errors import DesignError
from vipc.models.linear import LinearModel
from vipc.models.scales import Scales
from vipc.numerics.matrices import unit_rows
from vipc.references.base import Reference
from vipc.references.grid import sample_grid

ORDER = 3  # the highest derivative of the reference that is used
BLOCKED = 1e-11  # a direction this much weaker than the strongest is a zero of the plant


class Targets:
    """Solves the regulator equations of a discrete plant as a series in the reference's derivatives.

    For a `second_order` plant the series is exact up to dt^2. For any other, sinusoids are solved
    exactly instead. The series diverges on motion that is faster than a zero of the plant, so with
    a zero slower than `fastest`, in rad/s, only its first term is kept.
    """

    def __init__(self, plant: LinearModel, scales: Scales, second_order: bool, fastest: float = 0.0) -> None:
        assert plant.dt is not None
        self.plant, self.dt, self.second_order, self._scales = plant, plant.dt, second_order, scales
        n, inverse = plant.states, self._inverse(0.0).real
        terms = [inverse[:, n:]]
        for order in range(1, ORDER + 1):
            rate = sum(self.dt ** (j - 1) / factorial(j) * terms[order - j][:n] for j in range(1, order + 1))
            terms.append(inverse[:, :n] @ rate)
        self.series = np.array(terms)  # (derivative, states + inputs, joints)
        # From one term to the next, the series grows by the time constant of the slowest zero.
        self.truncated = not second_order and self._slowest_zero(inverse[:n, :n]) * fastest > 1
        self.series[1:] *= not self.truncated

    def _slowest_zero(self, inverse: Array) -> float:
        """Its time constant. One that cancels a pole does not count."""
        constants = np.linalg.eigvals(inverse)
        rates = np.linalg.eigvals(self.plant.A - np.eye(self.plant.states)) / self.dt
        canceled = (np.abs(np.outer(constants, rates) - 1) < 1e-7).any(axis=1)
        return float(np.abs(constants[~canceled]).max(initial=0))

    def _inverse(self, frequency: float) -> Array:
        """From an added rate of the state, then the tracked outputs, to the state and input of that motion.

        The dynamics hold exactly. With too few inputs the outputs are as near as can be, and with
        spare ones the inputs are as small as can be, each relative to its own scale.
        """
        plant, scales, n = self.plant, self._scales, self.plant.states
        sizes = np.concatenate([scales.states, scales.actions])
        shifted = plant.A - np.eye(n) - np.expm1(1j * frequency * self.dt) * np.eye(n)
        dynamics = np.hstack([shifted, plant.B]) / self.dt
        dynamics, rows = unit_rows(dynamics * sizes)
        outputs = np.pad(plant.C[plant.tracked], ((0, 0), (0, plant.inputs))) * sizes / scales.size[:, None]
        some, free = _solve_and_null(dynamics)
        solution = np.hstack([some / rows.T, np.zeros((len(sizes), plant.joints))])
        wanted = np.hstack([np.zeros((plant.joints, n)), np.diag(1 / scales.size)])
        steer, spare = _solve_and_null(outputs @ free, float(np.linalg.norm(outputs)))
        solution += free @ steer @ (wanted - outputs @ solution)
        if spare.size:
            spare = free @ spare
            solution -= spare @ _solve_and_null(spare[n:], 1.0)[0] @ solution[n:]
        return sizes[:, None] * solution

    def _series_gain(self, frequency: float) -> Array:
        s = 1j * frequency
        return self.series.transpose(1, 2, 0) @ np.array([1, s, s**2, s**2 * np.expm1(s * self.dt) / self.dt])

    def gain(self, frequency: float) -> Array:
        """The state and input, stacked, per unit of a sinusoidal reference."""
        return (
            self._series_gain(frequency)
            if self.second_order
            else self._inverse(frequency)[:, self.plant.states :]
        )

    def check(self, reference: Reference) -> None:
        """Refuse a reference at a frequency that a zero of the plant blocks."""
        plant, size, spectrum = self.plant, self._scales.size, reference.waves or reference.spectrum()
        if (
            self.second_order or plant.joints > plant.inputs
        ):  # with too few inputs, least squares is the best there is
            return
        for frequency, amplitude in zip(*spectrum, strict=True) if spectrum else [(0.0, np.ones(1))]:
            wanted = amplitude * np.ones(plant.joints)
            reached = plant.C[plant.tracked] @ (self.gain(frequency) @ wanted)[: plant.states]
            if np.abs((reached - wanted) / size).max() > 1e-3 * np.abs(wanted / size).max():
                motion = f"a sinusoid of {abs(frequency):g} rad/s" if frequency else "a constant"
                raise DesignError(
                    f"No input makes the tracked outputs follow {motion}, "
                    f"which the reference {reference} needs: "
                    "the plant has a zero there. Change the reference, or track another output."
                )

    def along(self, reference: Reference, first: int, count: int) -> Array:
        """The state and input, stacked, with one column per sample."""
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


def _solve_and_null(matrix: Array, largest: float | None = None) -> tuple[Array, Array]:
    """The pseudo-inverse and a basis of the null space. Weak is what lies far below `largest`."""
    left, strengths, right = np.linalg.svd(matrix)
    rank = int((strengths > BLOCKED * (largest or strengths[0])).sum())
    return (right[:rank].conj().T / strengths[:rank]) @ left[:, :rank].conj().T, right[rank:].conj().T
