"""One tick of the controllers that plan or learn: believe, look past the delay, plan, act, predict."""

from typing import NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.controllers.actuation import Actuation, limit_force, step_force, step_mass
from vipc.controllers.belief import Belief, advance_mean, correct, predict
from vipc.controllers.chain import Chain, plan_energy, solve
from vipc.models.dynamics import regressor
from vipc.numerics.jit import implements, kernel
from vipc.numerics.small import copy, dot, limited
from vipc.numerics.stepper import tick


class Planner(NamedTuple):
    """On a linear model. The chain's action is the command plus the disturbance."""

    belief: Belief
    chain: Chain
    limit: Array
    past: Array  # a ring of the commands that have not yet shown in a measurement
    clock: Array
    ahead: Array
    disturbance: Array
    forces: Array  # the plan as it would be applied


class ModelPlanner(NamedTuple):
    """On a mechanical model: `planner` works in accelerations, and `bounded` in forces where a limit is in the way."""

    planner: Planner
    bounded: Chain
    model: Actuation
    past_forces: Array
    acceleration: Array


@kernel
def _prepare(p: Planner, measurement: Array, table: Array, column: int) -> float:
    b, c, n, depth = p.belief, p.chain, p.belief.states, len(p.past)
    energy = correct(b, measurement)
    copy(b.mean, p.ahead)
    for age in range(depth - 1, 0, -1):
        advance_mean(b, p.ahead, p.past[(p.clock[0] - age) % depth])
    copy(p.ahead, c.path[0])
    if len(p.ahead) > n:
        copy(p.ahead[n:], p.disturbance)
    for k in range(len(c.plan)):
        for i in range(n):
            c.goal[k, i] = table[i, column + k + 1]
        for u in range(len(table) - n):
            c.mean[k, u] = table[n + u, column + k]
    return energy


@kernel
def _show(p: Planner, energy: float, outgoing: Array) -> None:
    """In the order of `shown_sizes`."""
    b, noises, m, at = p.belief, p.belief.noises, len(p.limit), 0
    for k in range(len(p.forces)):
        copy(p.forces[k], outgoing[k * m : (k + 1) * m])
    at = p.forces.size
    outgoing[at] = energy
    at += 1
    for values in (b.mean, b.innovation, noises.sensor, noises.model[0], noises.model[1]):
        copy(values, outgoing[at : at + len(values)])
        at += len(values)
    for k in range(len(b.transition), len(b.mean)):
        outgoing[at] = b.covariance[k, k]
        at += 1


def shown_sizes(p: Planner) -> dict[str, int]:
    b, m = p.belief, len(p.limit)
    known, outputs = len(b.transition), len(b.C)
    sizes = {"plan": p.forces.size, "energy": 1, "belief": b.states, "disturbance": known - b.states}
    sizes |= {
        "parameters": len(b.mean) - known,
        "innovation": outputs,
        "sensor": outputs,
        "force": m,
        "rate": m,
    }
    return sizes | {"variances": len(b.mean) - known}


@implements(tick, Planner)
@kernel
def _tick_linear(core: Planner, incoming: Array, table: Array, column: int, outgoing: Array) -> None:
    c, limit, now = core.chain, core.limit, core.clock[0]
    energy = _prepare(core, incoming, table, column)
    for k in range(len(c.plan)):
        for u in range(len(limit)):
            c.low[k, u], c.high[k, u] = core.disturbance[u] - limit[u], core.disturbance[u] + limit[u]
    solve(c)
    for k in range(len(c.plan)):
        for u in range(len(limit)):
            core.forces[k, u] = limited(c.plan[k, u] - core.disturbance[u], -limit[u], limit[u])
    _show(core, energy + plan_energy(c), outgoing)
    copy(core.forces[0], core.past[now % len(core.past)])
    core.clock[0] += 1
    predict(core.belief, core.past[(now + 1) % len(core.past)])


@kernel
def _plan_within_limits(core: ModelPlanner) -> None:
    """Plan again in forces, with the present mass matrix and the other forces of the free plan."""
    p, free, c, model = core.planner, core.planner.chain, core.bounded, core.model
    m, mobility = len(p.limit), model.mobility
    step_mass(model, p.ahead)
    for u in range(m):
        for i in range(len(c.B)):
            c.B[i, u] = dot(free.B[i], mobility[:, u], m)
        for v in range(m):
            core.acceleration[v] = dot(free.R[v], mobility[:, u], m)
        for v in range(m):
            c.R[v, u] = dot(mobility[:, v], core.acceleration, m)
    c.factored[-1, 0] = np.nan
    copy(free.path[0], c.path[0])
    for k in range(len(c.plan)):
        copy(free.goal[k], c.goal[k])
        for u in range(m):
            p.forces[k, u] -= dot(model.mass[u], free.plan[k], m)
            c.mean[k, u] = dot(model.mass[u], free.mean[k], m)
            c.low[k, u], c.high[k, u] = -p.limit[u] - p.forces[k, u], p.limit[u] - p.forces[k, u]
    solve(c)
    for k in range(len(c.plan)):
        for u in range(m):
            p.forces[k, u] = c.bound[k, u] * p.limit[u] if c.bound[k, u] else p.forces[k, u] + c.plan[k, u]
    for u in range(m):
        free.plan[0, u] = dot(mobility[u], c.plan[0], m)


@kernel
def _believed_acceleration(core: ModelPlanner, force: Array) -> None:
    """What the force does to the believed state under the believed parameters, and its slopes in them."""
    b, model, acceleration, m = core.planner.belief, core.model, core.acceleration, len(force)
    for u in range(m):
        acceleration[u] = 0.0
    step_force(model, b.mean, acceleration, model.excess)
    step_mass(model, b.mean)
    for u in range(m):
        model.excess[u] = force[u] - model.excess[u]
    for u in range(m):
        acceleration[u] = dot(model.mobility[u], model.excess, m)
    slopes = b.parameters.slopes
    regressor(model.body, model.theta, model.middle, b.mean[m : 2 * m], acceleration, slopes)
    for k in range(len(slopes)):
        copy(slopes[k], model.excess)
        for u in range(m):
            slopes[k, u] = -dot(model.mobility[u], model.excess, m)


@implements(tick, ModelPlanner)
@kernel
def _tick_mechanical(core: ModelPlanner, incoming: Array, table: Array, column: int, outgoing: Array) -> None:
    p, free, model, b = core.planner, core.planner.chain, core.model, core.planner.belief
    energy = _prepare(p, incoming, table, column)
    learns_model, now, m = len(b.mean) > len(b.transition), p.clock[0], len(p.limit)
    if learns_model:
        copy(b.mean[len(b.transition) :], model.theta)
    solve(free)
    within = True
    for k in range(len(free.plan)):
        for u in range(m):
            core.acceleration[u] = free.plan[k, u] - p.disturbance[u]
        step_force(model, free.path[k], core.acceleration, p.forces[k])
        for u in range(m):
            within &= abs(p.forces[k, u]) <= p.limit[u]
    if not within:
        _plan_within_limits(core)
    limit_force(model, p.forces[0])
    _show(p, energy + plan_energy(free if within else core.bounded), outgoing)
    newest, oldest = now % len(p.past), (now + 1) % len(p.past)
    for u in range(m):
        p.past[newest, u], core.past_forces[newest, u] = free.plan[0, u] - p.disturbance[u], p.forces[0, u]
    p.clock[0] += 1
    if learns_model:
        _believed_acceleration(core, core.past_forces[oldest])
    predict(b, core.acceleration if learns_model else p.past[oldest])
