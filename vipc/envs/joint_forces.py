"""Damping, friction and gravity compensation: what acts on an arm's joints beside the command.

PyBullet takes damping at the velocity before a step, which explodes once the step exceeds twice
inertia over damping. Here it is taken at a velocity within the step, which is stable for any step.
"""

import math
from typing import NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.models.rigid_body import RigidBodyModel
from vipc.models.rigid_body_kernels import FRICTION_SPEED, Body, composite_bodies, newton_euler
from vipc.numerics.jit import implements, kernel
from vipc.numerics.stepper import Stepper, tick

_SWEEPS = 200
_SETTLED = 1e-10  # rad/s: a sweep that changes no velocity by more ends the search


class Joints(NamedTuple):
    body: Body
    theta: Array  # the true model's
    step: float
    compensated: bool
    grip: Array  # the Coulomb friction that also holds a joint at rest
    holding: Array  # its present force, from which the next step's search starts
    mass: Array  # (joints, joints) scratch
    mobility: Array  # (joints, joints) scratch: the change of velocity per force
    vectors: Array  # (4, joints) scratch


def joint_forces(model: RigidBodyModel, grip: Array, step: float) -> Stepper:
    """Takes the command, the positions and the velocities, and gives the total force on each joint."""
    n = model.joints
    scratch = np.zeros(n), np.zeros((n, n)), np.zeros((n, n)), np.zeros((4, n))
    core = Joints(model.body(), model.theta.copy(), step, model.gravity_compensation, grip, *scratch)
    return Stepper(core, 3 * n, (0, 0), n)


@implements(tick, Joints)
@kernel
def _total_force(core: Joints, incoming: Array, table: Array, column: int, outgoing: Array) -> None:
    n, theta, mass = len(outgoing), core.theta, core.mass
    q, v = incoming[n : 2 * n], incoming[2 * n :]
    zero, force, lagging, change = core.vectors[0], core.vectors[1], core.vectors[2], core.vectors[3]
    if core.compensated:  # PyBullet then runs without gravity, so an unknown payload's weight enters here
        newton_euler(core.body, theta, q, zero, zero, force)
    composite_bodies(core.body, theta, q, v, mass)
    for i in range(n):
        drag, coulomb = theta[1 + i], theta[1 + n + i]
        if coulomb:
            drag += coulomb * (math.tanh(v[i] / FRICTION_SPEED) / v[i] if v[i] else 1 / FRICTION_SPEED)
        outgoing[i] = incoming[i] - drag * v[i] - (force[i] if core.compensated else 0.0)
        # How far into the step to take the velocity so that a lone joint decays exponentially: 1/2 to 1.
        decay = core.step * drag / mass[i, i]
        lagging[i] = drag * (6 + decay * (3 + decay)) / (12 + decay * (4 + decay))
        mass[i, i] += core.step * lagging[i]
    _factor(mass)
    newton_euler(core.body, theta, q, v, zero, force)
    for i in range(n):
        change[i] = core.step * (incoming[i] - force[i] - core.holding[i])
    _solve(mass, change)
    for i in range(n):
        if core.grip[i]:
            for j in range(n):
                core.mobility[i, j] = core.step * (i == j)
            _solve(mass, core.mobility[i])
    _hold(core.grip, core.holding, core.mobility, v, change)
    for i in range(n):
        outgoing[i] -= lagging[i] * change[i] + core.holding[i]


@kernel
def _hold(grip: Array, holding: Array, mobility: Array, v: Array, change: Array) -> None:
    """Find the forces that would stop the joints, as far as each grip reaches, by Gauss-Seidel sweeps."""
    for _ in range(_SWEEPS):
        largest = 0.0
        for i in range(len(grip)):
            if grip[i]:
                more = (
                    min(max(holding[i] + (v[i] + change[i]) / mobility[i, i], -grip[i]), grip[i]) - holding[i]
                )
                holding[i] += more
                largest = max(largest, abs(more) * mobility[i, i])
                for j in range(len(grip)):
                    change[j] -= mobility[i, j] * more
        if largest < _SETTLED:
            return


@kernel
def _factor(matrix: Array) -> None:
    """L D L' of a positive definite matrix, in place: L below the diagonal, 1 / D on it, D L' above."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            value = matrix[i, j]
            for k in range(j):
                value -= matrix[j, k] * matrix[k, i]
            matrix[j, i] = value
            matrix[i, j] = value * matrix[j, j] if j < i else 1 / value


@kernel
def _solve(factors: Array, vector: Array) -> None:
    for i in range(len(vector)):
        value = vector[i]
        for k in range(i):
            value -= factors[i, k] * vector[k]
        vector[i] = value
    for i in range(len(vector) - 1, -1, -1):
        value = vector[i] * factors[i, i]
        for k in range(len(vector) - 1, i, -1):
            value -= factors[k, i] * vector[k]
        vector[i] = value
