"""Turn accelerations into forces through a mechanical model, and back."""

from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.controllers.frame import Frame
from vipc.models.dynamics import inverse_dynamics, mass_matrix
from vipc.models.mechanical import MechanicalModel
from vipc.numerics.jit import implements, kernel
from vipc.numerics.machine import Machine, advance
from vipc.numerics.small import copy, dot, invert, limited
from vipc.numerics.stepper import tick


class Actuation(NamedTuple):
    """A model over one step. Position is taken at mid-step, and damping adds `armature` to the mass."""

    body: Any
    theta: Array
    dt: float
    armature: Array
    limit: Array
    middle: Array  # scratch
    excess: Array  # scratch
    mass: Array  # written by `step_mass`
    mobility: Array  # its inverse, likewise


def actuation_for(frame: Frame) -> Actuation:
    task, n = frame.task, frame.task.joints
    assert isinstance(task.model, MechanicalModel)
    body, theta = task.model.body(), task.model.theta.copy()
    return Actuation(
        body,
        theta,
        task.dt,
        frame.armature,
        task.action_limit,
        np.zeros(n),
        np.zeros(n),
        np.zeros((n, n)),
        np.zeros((n, n)),
    )


@kernel
def mid_step(model: Actuation, state: Array) -> None:
    n = len(model.middle)
    for joint in range(n):
        model.middle[joint] = state[joint] + model.dt / 2 * state[n + joint]


@kernel
def step_force(model: Actuation, state: Array, acceleration: Array, force: Array) -> None:
    """The held force that changes the velocity by `acceleration` times dt."""
    mid_step(model, state)
    inverse_dynamics(model.body, model.theta, model.middle, state[len(force) :], acceleration, force)
    for joint in range(len(force)):
        force[joint] += model.armature[joint] * acceleration[joint]


@kernel
def step_mass(model: Actuation, state: Array) -> None:
    mid_step(model, state)
    mass_matrix(model.body, model.theta, model.middle, state[len(model.mass) :], model.mass)
    for joint in range(len(model.mass)):
        model.mass[joint, joint] += model.armature[joint]
        copy(model.mass[joint], model.mobility[joint])
    invert(model.mobility, len(model.mass))


@kernel
def limit_force(model: Actuation, force: Array) -> bool:
    """Clip the force, keep what was cut in `model.excess`, and say whether anything was."""
    cut = False
    for joint in range(len(force)):
        allowed = limited(force[joint], -model.limit[joint], model.limit[joint])
        model.excess[joint], force[joint] = force[joint] - allowed, allowed
        cut |= model.excess[joint] != 0
    return cut


class ThroughModel(NamedTuple):
    """Equations whose outputs begin with an acceleration and the state from which it acts."""

    machine: Machine
    model: Actuation


@implements(tick, ThroughModel)
@kernel
def tick_through_model(
    core: ThroughModel, incoming: Array, table: Array, column: int, outgoing: Array
) -> None:
    machine, model, n = core.machine, core.model, len(core.model.limit)
    force, acceleration, state = outgoing[:n], outgoing[n : 2 * n], outgoing[2 * n : 4 * n]
    advance(machine, incoming, table, column, 1, outgoing[n:])
    step_force(model, state, acceleration, force)
    if limit_force(model, force):  # the equations must remember the acceleration that was really given
        step_mass(model, state)
        for joint in range(n):
            acceleration[joint] -= dot(model.mobility[joint], model.excess, n)
            cell = machine.clock[0] - machine.width + machine.outputs[joint]
            machine.tape[cell & (len(machine.tape) - 1)] = acceleration[joint]
