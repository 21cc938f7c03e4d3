"""Turn accelerations into forces through a mechanical model, and back."""

from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.controllers.frame import Frame
from vipc.models.dynamics import inverse_dynamics, mass_matrix
from vipc.numerics.jit import implements, inlined, size_of, sized
from vipc.numerics.machine import Machine, advance
from vipc.numerics.small import copy, invert, limited
from vipc.numerics.stepper import tick

SWEEPS = 200


class Actuation(NamedTuple):
    """A model over one step. Position is taken at mid-step, and damping adds `armature` to the mass."""

    joints: Any  # for `size_of`
    body: Any
    theta: Array
    dt: float
    armature: Array
    limit: Array
    middle: Array  # scratch
    change: Array  # scratch
    mass: Array  # written by `step_mass`
    mobility: Array  # its inverse, likewise


def actuation_for(frame: Frame) -> Actuation:
    task, n = frame.task, frame.task.joints
    assert task.mechanics is not None
    body, theta = task.mechanics.body(), task.mechanics.theta.copy()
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
def limit_force(model: Actuation, force: Array) -> None:
    for joint in range(size_of(model.joints)):
        force[joint] = limited(force[joint], -model.limit[joint], model.limit[joint])


@inlined
def _give_way(model: Actuation, acceleration: Array, force: Array) -> None:
    """Let saturated joints accelerate less, and redo the others' forces for that.

    Plain clipping would throw the other joints off, as their forces count on the full
    accelerations. This is projected Gauss-Seidel on the least change in the mass matrix's norm.
    """
    n, change = size_of(model.joints), model.change
    for joint in range(n):
        change[joint] = 0.0
    for _ in range(SWEEPS):
        largest = 0.0
        for joint in range(n):
            unchanged = force[joint] - model.mass[joint, joint] * change[joint]
            allowed = limited(unchanged, -model.limit[joint], model.limit[joint])
            largest = max(largest, abs(allowed - force[joint]) / model.limit[joint])
            step = (allowed - force[joint]) / model.mass[joint, joint]
            change[joint] += step
            acceleration[joint] += step
            for other in range(n):
                force[other] += model.mass[other, joint] * step
            force[joint] = allowed
        if largest < 1e-9:
            return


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
    within = True
    for joint in range(n):
        within &= abs(force[joint]) <= model.limit[joint]
    if not within:
        step_mass(model, state)
        _give_way(model, acceleration, force)
        limit_force(model, force)
        for joint in range(n):  # the equations must remember the acceleration that was really given
            cell = machine.clock[0] - machine.width + machine.outputs[joint]
            machine.tape[cell & (len(machine.tape) - 1)] = acceleration[joint]
