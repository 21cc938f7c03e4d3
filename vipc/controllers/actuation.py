"""Turn accelerations into forces through a mechanical model, and back."""

from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.controllers.frame import Frame
from vipc.models.dynamics import inverse_dynamics, mass_matrix
from vipc.models.mechanical import MechanicalModel
from vipc.numerics.jit import implements, inlined, size_of, sized
from vipc.numerics.machine import Machine, advance
from vipc.numerics.small import copy, dot, invert, limited
from vipc.numerics.stepper import tick


class Actuation(NamedTuple):
    """A model over one step. Position is taken at mid-step, and damping adds `armature` to the mass."""

    joints: Any  # for `size_of`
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
        sized(n, n == 1),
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


@inlined
def mid_step(model: Actuation, state: Array) -> None:
    n = size_of(model.joints)
    for joint in range(n):
        model.middle[joint] = state[joint] + model.dt / 2 * state[n + joint]


@inlined
def step_force(model: Actuation, state: Array, acceleration: Array, force: Array) -> None:
    """The held force that changes the velocity by `acceleration` times dt."""
    mid_step(model, state)
    inverse_dynamics(
        model.body, model.theta, model.middle, state[size_of(model.joints) :], acceleration, force
    )
    for joint in range(size_of(model.joints)):
        force[joint] += model.armature[joint] * acceleration[joint]


@inlined
def step_mass(model: Actuation, state: Array) -> None:
    mid_step(model, state)
    mass_matrix(model.body, model.theta, model.middle, state[size_of(model.joints) :], model.mass)
    for joint in range(size_of(model.joints)):
        model.mass[joint, joint] += model.armature[joint]
        copy(model.mass[joint], model.mobility[joint], size_of(model.joints))
    invert(model.mobility, size_of(model.joints))


@inlined
def limit_force(model: Actuation, force: Array) -> bool:
    """Clip the force, keep what was cut in `model.excess`, and say whether anything was."""
    cut = False
    for joint in range(size_of(model.joints)):
        allowed = limited(force[joint], -model.limit[joint], model.limit[joint])
        model.excess[joint], force[joint] = force[joint] - allowed, allowed
        cut |= model.excess[joint] != 0
    return cut


class ThroughModel(NamedTuple):
    """Equations whose outputs begin with an acceleration and the state from which it acts."""

    machine: Machine
    model: Actuation


@implements(tick, ThroughModel)
@inlined
def tick_through_model(
    core: ThroughModel, incoming: Array, table: Array, column: int, outgoing: Array
) -> None:
    machine, model, n = core.machine, core.model, size_of(core.model.joints)
    force, acceleration, state = outgoing[:n], outgoing[n : 2 * n], outgoing[2 * n : 4 * n]
    advance(machine, incoming, table, column, 1, outgoing[n:])
    step_force(model, state, acceleration, force)
    if limit_force(model, force):  # the equations must remember the acceleration that was really given
        step_mass(model, state)
        for joint in range(n):
            acceleration[joint] -= dot(model.mobility[joint], model.excess, n)
            cell = machine.clock[0] - machine.width + machine.outputs[joint]
            machine.tape[cell & (len(machine.tape) - 1)] = acceleration[joint]
