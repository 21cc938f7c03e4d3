"""Masses, springs and dampers that were given as state-space matrices, in any realization."""

from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.models.linear import LinearModel
from vipc.models.mechanical import MechanicalModel

ROUND_OFF = 1e-10  # of an entry that should be zero, relative to the terms that it sums


class Impedance(NamedTuple):
    stiffness: Array
    damping: Array
    inertia: Array

    def force(self, theta: Any, q: Any, v: Any, a: Any) -> Any:
        return self.stiffness @ q + self.damping @ v + self.inertia @ a

    def mass(self, theta: Any, q: Any, v: Any) -> Any:
        return self.inertia

    def regressor(self, theta: Any, q: Any, v: Any, a: Any) -> Any:
        return np.zeros((0, len(q)))


class LinearMechanics(MechanicalModel):
    """mass q'' + damping q' + stiffness q = force, where q' is `velocity_unit` times what is measured."""

    is_linear = True

    def __init__(self, matrices: Impedance, velocity_unit: Array) -> None:
        super().__init__(len(velocity_unit), [])
        self._matrices, self.velocity_unit = matrices, velocity_unit

    @property
    def dynamics(self) -> Impedance:
        return self._matrices

    def impedance(self, position: Array, velocity: Array, acceleration: Array) -> tuple[Array, Array, Array]:
        return self._matrices


def mechanics_of(model: LinearModel) -> LinearMechanics | None:
    """None unless the outputs are positions, then a multiple of the rate of each, with one force for each."""
    n = model.joints
    shaped = (model.states, model.outputs, model.inputs) == (2 * n, 2 * n, n)
    if not shaped or model.dt or model.D.any() or model.tracked != list(range(n)):
        return None
    position, other = model.C[:n], model.C[n:]
    rate, terms = position @ model.A, np.abs(position) @ np.abs(model.A)
    joints, surest = np.arange(n), np.abs(rate * other).argmax(axis=1)
    with np.errstate(all="ignore"):
        unit = rate[joints, surest] / other[joints, surest]
        measures_rate = (np.abs(rate - unit[:, None] * other) <= ROUND_OFF * terms).all() and unit.all()
    pushes_position = (np.abs(position @ model.B) > ROUND_OFF * np.abs(position) @ np.abs(model.B)).any()
    if not measures_rate or pushes_position:
        return None
    try:
        mass = np.linalg.inv(rate @ model.B)
        forces = -mass @ np.linalg.solve(np.vstack([position, rate]).T, (rate @ model.A).T).T
    except np.linalg.LinAlgError:
        return None
    return LinearMechanics(Impedance(*map(np.ascontiguousarray, (forces[:, :n], forces[:, n:], mass))), unit)
