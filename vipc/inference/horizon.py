"""The minimum of F over a horizon of future states and bounded actions.

    F = sum over k of |u[k] - prior[k]|^2_R + |x[k+1] - A x[k] - B u[k]|^2_P + |x[k+1] - goal[k]|^2_Q, halved

For a fixed set of actions at their bounds, one backward pass of Gaussian messages (a Riccati
recursion) and one forward pass give the minimum, in time linear in the horizon. The set is
warm-started from the last plan, and only stages before a change are factored again.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.inference.free_energy import QuadraticEnergy
from vipc.numerics.flow import loop, number_of, until, variable, when, zeros
from vipc.numerics.matrices import invert_semidefinite
from vipc.numerics.solvers import inverse

GREEDY_PASSES = 8  # these may change many bounds at once; later ones change few, and must converge
UNFACTORED = 2.0  # in place of a bound


class Plan(NamedTuple):
    """Tables with a row for each stage, which `Horizon.solve` changes in place."""

    goal: Any
    prior: Any  # of the action
    path: Any  # the first state is given
    actions: Any
    bound: Any  # -1 or 1 where an action is at a bound, else 0
    factored: Any  # `bound` as it was when the stage's tables below were made
    cost: Any  # the quadratic cost-to-go of each state
    softening: Any  # inverse(I + cost slack)
    curvature: Any  # of the stage's cost in u
    coupling: Any  # its mixed derivative in u and x
    inverse: Any  # of the curvature among the free actions
    gain: Any


class _Pass(NamedTuple):
    """Under u[k] = offset[k] - gain[k] x[k], the actions are `trial`."""

    slope: Any  # the linear part of the cost-to-go
    pull: Any  # the stage's slope in u at zero
    offset: Any
    trial: Any


class Horizon(NamedTuple):
    A: Array
    B: Array
    Q: Array
    final: Array  # in the place of Q at the last state
    R: Array
    slack: Array | None  # the inverse of P; None if transitions are exact
    stages: int

    @classmethod
    def of(cls, stage: QuadraticEnergy, final: Array, stages: int) -> "Horizon":
        """From the terms "transition", "goal" and "action" of one stage, in its "state" and its "action"."""
        transition, goal, action = (stage.terms[name] for name in ("transition", "goal", "action"))
        A, B = (-transition.error.terms[name] for name in ("state", "action"))
        slack = None if transition.precision is None else invert_semidefinite(transition.precision)
        return cls(A, B, goal.precision, final, action.precision, slack, stages)

    def start(self) -> Plan:
        (n, m), soft = self.B.shape, self.slack is not None

        def table(*shape: int, more: int = 0) -> Array:
            return np.zeros((self.stages + more, *shape))

        (cost := table(n, n, more=1))[-1] = self.final
        return Plan(
            goal=table(n),
            prior=table(m),
            path=table(n, more=1),
            actions=table(m),
            bound=table(m),
            factored=table(m) + UNFACTORED,
            cost=cost,
            softening=table(n * soft, n),
            curvature=table(m, m),
            coupling=table(m, n),
            inverse=table(m, m),
            gain=table(m, n),
        )

    def first_gain(self) -> Array:
        """Of the first action, with no bound active."""
        plan = self.start()
        for k in reversed(range(self.stages)):
            self._factor(plan, k)
        return plan.gain[0]

    def solve(self, plan: Plan, low: Any = None, high: Any = None) -> None:
        """Minimize F from `plan.path[0]`, starting from the last plan moved on by one step."""
        (n, m), H = self.B.shape, self.stages
        work = _Pass(zeros(H + 1, n), zeros(H, m), zeros(H, m), plan.actions if low is None else zeros(H, m))
        work.slope[H] = -(self.final @ plan.goal[H - 1])
        if low is None:
            self._backward(plan, work, True)
            self._forward(plan, work)
            return
        for k in loop(H - 1):
            plan.bound[k], plan.actions[k] = plan.bound[k + 1], plan.actions[k + 1]
        for k in loop(H):
            inside = np.clip(plan.actions[k], low[k], high[k])
            plan.actions[k] = np.where(
                plan.bound[k] > 0, high[k], np.where(plan.bound[k] < 0, low[k], inside)
            )

        @until(GREEDY_PASSES + 10 * H * m)
        def _(attempt: Any) -> Any:
            greedy, reach, released = attempt < GREEDY_PASSES, variable(1.0), variable(0.0)

            def stop_at_bounds(k: Any) -> None:
                """A greedy pass stops each action at its bound. Another finds how far the plan can move."""
                value = work.trial[k].copy()
                edge, beyond = np.clip(value, low[k], high[k]), (value < low[k]) | (value > high[k])

                @when(np.any(beyond))
                def _() -> None:
                    share = np.where(greedy, 0.0, (edge - plan.actions[k]) / (value - plan.actions[k]))
                    reach[...] = np.minimum(reach, np.min(np.where(beyond, share, 1.0)))
                    plan.bound[k] = np.where(beyond & greedy, np.sign(value - edge), plan.bound[k])
                    work.trial[k] = np.where(greedy, edge, value)

            self._backward(plan, work, attempt == 0)
            self._forward(plan, work, stop_at_bounds)
            when(~greedy & (reach < 1), partial(_move_part_way, plan, work.trial, low, high, reach))
            when(greedy | (reach >= 1), partial(plan.actions.__setitem__, ..., work.trial))
            when(reach >= 1, partial(_release, plan, work.pull, released))
            return (reach >= 1) & ~released

    def _factor(self, plan: Plan, k: Any) -> None:
        """The quadratic part of a message."""
        A, B, W = self.A, self.B, plan.cost[k + 1]
        if self.slack is not None:
            plan.softening[k] = inverse(np.eye(len(A)) + W @ self.slack)
            W = plan.softening[k] @ W
        WB = (B.T @ W).T  # the sparse matrix goes on the left, where its zeros are skipped
        plan.curvature[k], plan.coupling[k] = self.R + B.T @ WB, (A.T @ WB).T
        free = np.outer(plan.bound[k] == 0, plan.bound[k] == 0)
        plan.inverse[k] = free * inverse(np.where(free, plan.curvature[k], np.eye(len(free))))
        plan.gain[k], plan.factored[k] = plan.inverse[k] @ plan.coupling[k], plan.bound[k]

        @when(number_of(k) > 0)
        def _() -> None:
            kept = A.T @ (A.T @ W).T - plan.coupling[k].T @ plan.gain[k]
            plan.cost[k] = self.Q + (kept + kept.T) / 2

    def _backward(self, plan: Plan, work: _Pass, anew: Any) -> None:
        changed = variable(0.0)
        for back in loop(self.stages):
            k = self.stages - 1 - back
            changed[...] = np.logical_or(changed, np.any(plan.bound[k] != plan.factored[k]))
            when(changed, partial(self._factor, plan, k))
            when(np.logical_or(changed, anew), partial(self._pass_back, plan, work, k))

    def _pass_back(self, plan: Plan, work: _Pass, k: Any) -> None:
        """The linear part of a message."""
        slope = work.slope[k + 1] if self.slack is None else plan.softening[k] @ work.slope[k + 1]
        work.pull[k] = self.B.T @ slope - self.R @ plan.prior[k]
        if work.trial is plan.actions:
            work.offset[k] = -(plan.inverse[k] @ work.pull[k])
        else:
            fixed = np.where(plan.bound[k], plan.actions[k], 0.0)
            work.offset[k] = fixed - plan.inverse[k] @ (plan.curvature[k] @ fixed + work.pull[k])

        @when(number_of(k) > 0)
        def _() -> None:
            work.slope[k] = self.A.T @ slope - self.Q @ plan.goal[k - 1] + work.offset[k] @ plan.coupling[k]

    def _forward(self, plan: Plan, work: _Pass, limit: Any = None) -> None:
        for k in loop(self.stages):
            work.trial[k] = work.offset[k] - plan.gain[k] @ plan.path[k]
            if limit:
                limit(k)
            moved = self.A @ plan.path[k] + self.B @ work.trial[k]
            soft = self.slack is not None
            plan.path[k + 1] = (moved - self.slack @ work.slope[k + 1]) @ plan.softening[k] if soft else moved


def _move_part_way(plan: Plan, trial: Any, low: Any, high: Any, reach: Any) -> None:
    """Toward `trial`, until the first action meets its bound."""
    for k in loop(len(trial)):
        old, value = plan.actions[k].copy(), trial[k]
        edge = np.clip(value, low[k], high[k])
        meets = (edge != value) & ((edge - old) / (value - old) <= reach)
        plan.actions[k] = np.where(meets, edge, old + reach * (value - old))
        plan.bound[k] = np.where(meets, np.sign(value - edge), plan.bound[k])


def _release(plan: Plan, pull: Any, released: Any) -> None:
    """Free the actions that F pulls away from their bounds."""

    def release(k: Any) -> None:
        slope = pull[k] + plan.curvature[k] @ plan.actions[k] + plan.coupling[k] @ plan.path[k]
        leaves = slope * plan.bound[k] > 1e-11 * np.abs(pull[k])
        plan.bound[k], released[...] = np.where(leaves, 0.0, plan.bound[k]), released | np.any(leaves)

    for k in loop(len(pull)):
        when(np.any(plan.bound[k]), partial(release, k))
