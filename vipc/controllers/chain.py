"""The minimum of F over a chain of future states and bounded actions.

    F = sum over k of |u[k] - mean[k]|^2_R + |x[k+1] - A x[k] - B u[k]|^2_P + |x[k+1] - goal[k]|^2_Q, halved

For a fixed set of actions at their bounds, one backward pass of Gaussian messages (a Riccati
recursion) and one forward pass give the minimum, in time linear in the horizon. The set is
warm-started from the last plan, and only stages before a change are factored again.
"""

from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.numerics.jit import inlined, kernel, size_of, sized
from vipc.numerics.small import dot, invert, is_single_joint

GREEDY_PASSES = 8  # these may change many bounds at once; later ones change few, and must converge


class Chain(NamedTuple):
    states: Any  # sizes, for `size_of`
    inputs: Any
    A: Array
    B: Array
    Q: Array
    R: Array
    slack: Array  # the inverse of P; empty if transitions are exact
    goal: Array
    mean: Array
    low: Array
    high: Array
    path: Array  # x[0] is given, the rest is the result
    plan: Array
    bound: Array  # -1 or 1 where an action is at a bound, else 0
    factored: Array  # `bound` as it was when each stage was factored
    cost: Array  # quadratic cost-to-go of each state
    slope: Array  # its linear part
    softening: Array  # inverse(I + cost slack)
    curvature: Array  # of each stage's cost in u
    coupling: Array  # its mixed derivative in u and x
    inverse: Array  # of the curvature among the free actions
    gain: Array
    pull: Array  # the stage's slope in u at zero
    offset: Array
    trial: Array
    work: Array


def new_chain(
    A: Array, B: Array, Q: Array, final: Array, R: Array, slack: Array | None, horizon: int
) -> Chain:
    n, m = B.shape
    small = is_single_joint(B)

    def stages(*shape: int) -> Array:
        return np.zeros((horizon, *shape))

    cost = np.zeros((horizon + 1, n, n))
    cost[-1] = final
    return Chain(
        sized(n, small),
        sized(m, small),
        *(np.array(each, order="C") for each in (A, B, Q, R, np.zeros((0, 0)) if slack is None else slack)),
        goal=stages(n),
        mean=stages(m),
        low=stages(m) - np.inf,
        high=stages(m) + np.inf,
        path=np.zeros((horizon + 1, n)),
        plan=stages(m),
        bound=stages(m),
        factored=stages(m) + np.nan,
        cost=cost,
        slope=np.zeros((horizon + 1, n)),
        softening=stages(n, n),
        curvature=stages(m, m),
        coupling=stages(m, n),
        inverse=stages(m, m),
        gain=stages(m, n),
        pull=stages(m),
        offset=stages(m),
        trial=stages(m),
        work=np.zeros((3, max(n, m), max(n, m))),
    )  # type: ignore[misc]


def prior_gains(c: Chain) -> Array:
    """How the first action follows each stage's `mean`, in a factored chain with no bound active."""
    gains, through = [c.inverse[0] @ c.R], -c.inverse[0] @ c.B.T
    for k in range(1, len(c.plan)):
        through = through @ c.softening[k - 1] if len(c.slack) else through
        gains.append(through @ c.gain[k].T @ c.R)
        through = through @ (c.A - c.B @ c.gain[k]).T
    return np.array(gains)


@inlined
def _product(left: Array, right: Array, out: Array, rows: int, inner: int, columns: int) -> None:
    """out += left right. Model matrices are mostly zeros, which are skipped."""
    for i in range(rows):
        for k in range(inner):
            if columns < 4 or left[i, k] != 0:
                for j in range(columns):
                    out[i, j] += left[i, k] * right[k, j]


@inlined
def _set(source: Array, scale: float, out: Array, rows: int, columns: int) -> None:
    for i in range(rows):
        for j in range(columns):
            out[i, j] = scale * source[i, j] if scale else 0.0


@kernel
def factor(c: Chain, top: int) -> None:
    """The quadratic part of the backward pass, from stage `top` down."""
    n, m = size_of(c.states), size_of(c.inputs)
    W, AW, BW = c.work[0], c.work[1], c.work[2]
    for k in range(top, -1, -1):
        S, inverse = c.cost[k + 1], c.inverse[k]
        _set(S, 0.0 if len(c.slack) else 1.0, W, n, n)
        if len(c.slack):
            T = c.softening[k]
            for i in range(n):
                for j in range(n):
                    T[i, j] = i == j
            _product(S, c.slack, T, n, n, n)
            invert(T, n)
            _product(T, S, W, n, n, n)
        _set(W, 0.0, AW, n, n)
        _set(W, 0.0, BW, m, n)
        _product(c.A.T, W, AW, n, n, n)
        _product(c.B.T, W, BW, m, n, n)
        _set(c.R, 1.0, c.curvature[k], m, m)
        _product(BW, c.B, c.curvature[k], m, n, m)
        _set(W, 0.0, c.coupling[k], m, n)
        _product(c.A.T, BW.T, c.coupling[k].T, n, n, m)
        for i in range(m):
            c.factored[k, i] = c.bound[k, i]
            for j in range(m):
                inverse[i, j] = (i == j) if c.bound[k, i] or c.bound[k, j] else c.curvature[k, i, j]
        invert(inverse, m)
        for i in range(m):
            if c.bound[k, i]:
                inverse[i, i] = 0
        _set(W, 0.0, c.gain[k], m, n)
        _product(inverse, c.coupling[k], c.gain[k], m, m, n)
        if k:
            S = c.cost[k]
            _set(c.Q, 1.0, S, n, n)
            _product(c.A.T, AW.T, S, n, n, n)
            for i in range(n):
                for j in range(i + 1):
                    value = (S[i, j] + S[j, i]) / 2
                    for u in range(m):
                        value -= c.coupling[k, u, i] * c.gain[k, u, j]
                    S[i, j] = S[j, i] = value


@inlined
def _backward(c: Chain, top: int) -> None:
    """The linear part, so that u[k] = offset[k] - gain[k] x[k]."""
    n, m = size_of(c.states), size_of(c.inputs)
    w, fixed, residual = c.work[0, 0], c.work[1, 0], c.work[2, 0]
    for k in range(top, -1, -1):
        for i in range(n):
            w[i] = dot(c.softening[k, i], c.slope[k + 1], n) if len(c.slack) else c.slope[k + 1, i]
        for u in range(m):
            c.pull[k, u] = dot(c.B[:, u], w, n) - dot(c.R[u], c.mean[k], m)
            fixed[u] = c.plan[k, u] if c.bound[k, u] else 0.0
        for u in range(m):
            residual[u] = c.pull[k, u] + dot(c.curvature[k, u], fixed, m)
        for u in range(m):
            c.offset[k, u] = fixed[u] - dot(c.inverse[k, u], residual, m)
        for i in range(n if k else 0):
            carried = dot(c.A[:, i], w, n) + dot(c.coupling[k, :, i], c.offset[k], m)
            c.slope[k, i] = carried - dot(c.Q[i], c.goal[k - 1], n)


@inlined
def _forward(c: Chain, greedy: bool) -> float:
    """Roll the law out into `trial`, and return how far the plan can move toward it within the bounds.

    A greedy pass instead stops each action at its bound and marks it.
    """
    n, m, reach, z = size_of(c.states), size_of(c.inputs), 1.0, c.work[0, 0]
    for k in range(len(c.plan)):
        for u in range(m):
            value = c.offset[k, u] - dot(c.gain[k, u], c.path[k], n)
            edge = min(max(value, c.low[k, u]), c.high[k, u])
            if edge != value and greedy:
                c.bound[k, u], value, reach = np.sign(value - edge), edge, 0.0
            elif edge != value:
                reach = min(reach, (edge - c.plan[k, u]) / (value - c.plan[k, u]))
            c.trial[k, u] = value
        for i in range(n):
            z[i] = dot(c.A[i], c.path[k], n) + dot(c.B[i], c.trial[k], m)
            if len(c.slack):
                z[i] -= dot(c.slack[i], c.slope[k + 1], n)
        for i in range(n):
            c.path[k + 1, i] = dot(c.softening[k, :, i], z, n) if len(c.slack) else z[i]
    return reach


@inlined
def _release(c: Chain) -> bool:
    """Free the actions that F pulls away from their bounds."""
    n, m, released = size_of(c.states), size_of(c.inputs), False
    for k in range(len(c.plan)):
        for u in range(m):
            if c.bound[k, u]:
                slope = (
                    c.pull[k, u] + dot(c.curvature[k, u], c.plan[k], m) + dot(c.coupling[k, u], c.path[k], n)
                )
                if slope * c.bound[k, u] > 1e-11 * abs(c.pull[k, u]):
                    c.bound[k, u], released = 0, True
    return released


@inlined
def solve(c: Chain) -> None:
    """Minimize F from `path[0]`, starting from the last plan moved on by one step."""
    n, m, last = size_of(c.states), size_of(c.inputs), len(c.plan) - 1
    for k in range(last + 1):
        for u in range(m):
            side, value = c.bound[min(k + 1, last), u], c.plan[min(k + 1, last), u]
            c.bound[k, u] = side
            c.plan[k, u] = min(max(side * np.inf if side else value, c.low[k, u]), c.high[k, u])
    for i in range(n):
        c.slope[last + 1, i] = -dot(c.cost[last + 1, i], c.goal[last], n)
    for attempt in range(GREEDY_PASSES + 10 * c.plan.size):
        changed = -1
        for k in range(last + 1):
            for u in range(m):
                if c.bound[k, u] != c.factored[k, u]:
                    changed = k
        if changed >= 0:
            factor(c, changed)
        _backward(c, changed if attempt else last)
        greedy = attempt < GREEDY_PASSES
        reach = _forward(c, greedy)
        for k in range(last + 1):
            for u in range(m):
                old, value = c.plan[k, u], c.trial[k, u]
                edge = min(max(value, c.low[k, u]), c.high[k, u])
                if edge != value and (edge - old) / (value - old) <= reach:
                    c.plan[k, u], c.bound[k, u] = edge, np.sign(value - edge)
                else:
                    c.plan[k, u] = value if greedy or reach == 1 else old + reach * (value - old)
        if not reach < 1 and not _release(c):
            return


@inlined
def plan_energy(c: Chain) -> float:
    """F at the plan."""
    n, m, total, miss = size_of(c.states), size_of(c.inputs), 0.0, c.work[0, 0]
    for k in range(len(c.plan)):
        weight = c.cost[k + 1] if k == len(c.plan) - 1 else c.Q
        for i in range(n):
            miss[i] = c.path[k + 1, i] - c.goal[k, i]
        for i in range(n):
            total += miss[i] * dot(weight[i], miss, n)
        for u in range(m):
            miss[u] = c.plan[k, u] - c.mean[k, u]
        for u in range(m):
            total += miss[u] * dot(c.R[u], miss, m)
        for i in range(len(c.slack)):  # the transition error is the slack times this gradient
            miss[i] = c.slope[k + 1, i] + dot(c.cost[k + 1, i], c.path[k + 1], n)
        for i in range(len(c.slack)):
            total += miss[i] * dot(c.slack[i], miss, n)
    return total / 2
