"""One tick of the controllers that plan or learn: believe, look past the delay, plan, act, predict."""

from typing import NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.controllers.actuation import Actuation, limit_force, step_force, step_mass
from vipc.controllers.belief import Belief, advance_mean, correct, predict
from vipc.controllers.chain import Chain, plan_energy, solve
from vipc.controllers.fitting import Fit, estimate, observe, remember
from vipc.numerics.jit import implements, inlined, internal, size_of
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
    """On a mechanical model: `planner` works in accelerations,
    and `bounded` in forces where a limit is in the way.
    """

    planner: Planner
    bounded: Chain
    model: Actuation
    learns_model: bool
    fit: Fit
    acceleration: Array


@inlined
def _prepare(p: Planner, measurement: Array, table: Array, column: int) -> float:
    b, c, n, depth = p.belief, p.chain, size_of(p.chain.states), len(p.past)
    m, size = size_of(c.inputs), size_of(b.size)
    energy = correct(b, measurement)
    copy(b.mean, p.ahead, size)
    for age in range(depth - 1, 0, -1):
        advance_mean(b, p.ahead, p.past[(p.clock[0] - age) % depth])
    copy(p.ahead, c.path[0], n)
    copy(p.ahead[n:], p.disturbance, size - n)
    for k in range(len(c.plan)):
        for i in range(n):
            c.goal[k, i] = table[i, column + k + 1]
        for u in range(m if len(table) > n else 0):
            c.mean[k, u] = table[n + u, column + k]
    return energy


@inlined
def _show(p: Planner, energy: float, outgoing: Array) -> None:
    """In the order of `shown_sizes`."""
    b, noises = p.belief, p.belief.noises
    m, outputs, size = size_of(noises.inputs), size_of(noises.outputs), size_of(b.size)
    for k in range(len(p.forces)):
        copy(p.forces[k], outgoing[k * m :], m)
    rest = outgoing[p.forces.size :]
    rest[0] = energy
    copy(b.mean, rest[1:], size)
    copy(b.innovation, rest[1 + size :], outputs)
    copy(noises.sensor, rest[1 + size + outputs :], outputs)
    for scale in range(2):
        copy(noises.model[scale], rest[1 + size + 2 * outputs + scale * m :], m)


def shown_sizes(p: Planner, parameters: int) -> dict[str, int]:
    b, m, outputs = p.belief, len(p.limit), len(p.belief.C)
    sizes = {
        "plan": p.forces.size,
        "energy": 1,
        "belief": len(p.chain.A),
        "disturbance": len(b.mean) - len(p.chain.A),
    }
    sizes |= {"innovation": outputs, "sensor": outputs, "force": m, "rate": m}
    return sizes | {"parameters": parameters, "variances": parameters}


@implements(tick, Planner)
@inlined
def _tick_linear(core: Planner, incoming: Array, table: Array, column: int, outgoing: Array) -> None:
    c, limit, now = core.chain, core.limit, core.clock[0]
    energy = _prepare(core, incoming, table, column)
    for k in range(len(c.plan)):
        for u in range(size_of(c.inputs)):
            c.low[k, u], c.high[k, u] = core.disturbance[u] - limit[u], core.disturbance[u] + limit[u]
    solve(c)
    for k in range(len(c.plan)):
        for u in range(size_of(c.inputs)):
            core.forces[k, u] = limited(c.plan[k, u] - core.disturbance[u], -limit[u], limit[u])
    _show(core, energy + plan_energy(c), outgoing)
    copy(core.forces[0], core.past[now % len(core.past)], size_of(c.inputs))
    core.clock[0] += 1
    predict(core.belief, core.past[(now + 1) % len(core.past)])


@internal
def _plan_within_limits(core: ModelPlanner) -> None:
    """Plan again in forces, with the present mass matrix and the other forces of the free plan."""
    p, free, c, model = core.planner, core.planner.chain, core.bounded, core.model
    n, m, mobility = size_of(c.states), size_of(c.inputs), model.mobility
    step_mass(model, p.ahead)
    for u in range(m):
        for i in range(n):
            c.B[i, u] = dot(free.B[i], mobility[:, u], m)
        for v in range(m):
            core.acceleration[v] = dot(free.R[v], mobility[:, u], m)
        for v in range(m):
            c.R[v, u] = dot(mobility[:, v], core.acceleration, m)
    c.factored[-1, 0] = np.nan
    copy(free.path[0], c.path[0], n)
    for k in range(len(c.plan)):
        copy(free.goal[k], c.goal[k], n)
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


@implements(tick, ModelPlanner)
@inlined
def _tick_mechanical(core: ModelPlanner, incoming: Array, table: Array, column: int, outgoing: Array) -> None:
    p, free, model, b = core.planner, core.planner.chain, core.model, core.planner.belief
    energy = _prepare(p, incoming, table, column)
    now, m = p.clock[0], size_of(free.inputs)
    if core.learns_model:
        observe(core.fit, model, b.mean[:m], incoming[m:], b.noises.sensor[m:], table[: 2 * m, column])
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
    if core.learns_model:
        remember(core.fit, p.forces[0])
        count = size_of(core.fit.count)
        for k in range(count):
            outgoing[k - 2 * count], outgoing[k - count] = estimate(core.fit, k), core.fit.covariance[k, k]
    for u in range(m):
        p.past[now % len(p.past), u] = free.plan[0, u] - p.disturbance[u]
    p.clock[0] += 1
    predict(b, p.past[(now + 1) % len(p.past)])
