"""Stabilizing controllers of limited order, from cautious to nearly optimal, for the rates to imitate."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_continuous_lyapunov

from vipc.checks import Array
from vipc.errors import DesignError
from vipc.generalized.continuous_lqg import LQGDesign
from vipc.generalized.quadratic_cost import QuadraticProblem, stationary_cost
from vipc.generalized.tuning.affine import AffineCost, Gain, UnstableError
from vipc.numerics.continuous import ContinuousSystem
from vipc.numerics.matrices import symmetric_power

_EVALUATIONS = 100


class Teacher(NamedTuple):
    """A strictly proper controller from y to u, and its cost."""

    controller: ContinuousSystem
    cost: float


def teachers(problem: QuadraticProblem, states: int, noise_levels: Array) -> Iterator[Teacher]:
    """For each row of `noise_levels`, a good controller with at most `states` states, if one is found.

    Each is LQG with that much added white measurement noise, reduced and then refined.
    """
    # Feedthrough changes no cost, only how fragile a controller is, so it comes back in last.
    plain = problem._replace(D=0 * problem.D)
    previous: list[ContinuousSystem] = []
    for level in noise_levels:
        noisy, candidates = plain.with_noise(problem.B[:, :0], np.diag(level)), previous
        with suppress(DesignError):
            candidates = previous + _reductions(noisy, LQGDesign(noisy).feedback(), states)
        costs = [stationary_cost(noisy.close(candidate)) for candidate in candidates]
        if min(costs, default=np.inf) == np.inf:
            continue
        previous = [candidates[np.argmin(costs)]]
        with suppress(UnstableError):
            previous = [_refined(noisy, previous[0])]
        A, B, C, D = controller = previous[0]
        yield Teacher(
            ContinuousSystem(A - B @ problem.D @ C, B, C, D), stationary_cost(plain.close(controller))
        )


def _gramian_roots(problem: QuadraticProblem, controller: ContinuousSystem) -> list[Array]:
    """How far noise moves the controller's states within the loop, and what they cost."""
    (A, B, C, _), n = problem.close(controller).rounded(), len(problem.A)
    gramians = solve_continuous_lyapunov(A, -B @ B.T), solve_continuous_lyapunov(A.T, -C.T @ C)
    return [symmetric_power(gramian[n:, n:], 0.5, floor=1e-18) for gramian in gramians]


def _reductions(
    problem: QuadraticProblem, controller: ContinuousSystem, states: int
) -> list[ContinuousSystem]:
    """Truncations of the controller in the coordinates that balance it within the loop."""
    reach, effect = _gramian_roots(problem, controller)
    left, values, right = np.linalg.svd(effect @ reach)
    useful = min(states, int(np.sum(values > 1e-7 * values[0])))
    A, B, C, D = controller
    result = []
    for kept in range(useful, max(useful - 2, 0), -1):
        scale = values[:kept] ** -0.5
        into, out_of = (effect @ left[:, :kept] * scale).T, reach @ right[:kept].T * scale
        result.append(ContinuousSystem(into @ A @ out_of, into @ B, C @ out_of, D))
    return result


def _refined(problem: QuadraticProblem, controller: ContinuousSystem) -> ContinuousSystem:
    """Minimize the cost over A and B. A change of coordinates does whatever a change of C could."""
    A, B, C, D = controller
    (states, q), costs = B.shape, len(problem.state_weight)
    reads = np.vstack([np.eye(states + q), np.hstack([C, D])])
    loop = problem.close(ContinuousSystem(A, B, reads[:, :states], reads[:, states:]))
    gain = Gain(np.eye(len(loop.A))[:, -states:], slice(costs, None), np.hstack([A, B]))
    cost = AffineCost(loop, costs, [gain], barrier=1e-4)
    change = cost.changes(cost.descend(_EVALUATIONS)[-1])[0].astype(float)
    return ContinuousSystem(A + change[:, :states], B + change[:, states:], C, D)
