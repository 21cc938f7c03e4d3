"""The discrete Riccati equation, for a whole batch of settings at once.

SciPy solves one equation in about a millisecond, which would be most of a sweep's time. The
doubling algorithm (Anderson, 1978) needs only matrix products, so NumPy can batch it.
"""

import warnings
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_discrete_are

from vipc.checks import Array
from vipc.errors import DesignError
from vipc.numerics.matrices import solve_semidefinite
from vipc.numerics.state_space import UNIT_CIRCLE


class Regulation(NamedTuple):
    """x+ = A x + B u at a cost of x'Qx + u'Ru per sample. Q and R may have a batch axis."""

    A: Array
    B: Array
    Q: Array
    R: Array

    def step(self, S: Array) -> tuple[Array, Array, Array]:
        """The gain for a cost-to-go, its closed loop, and the cost-to-go one sample earlier."""
        A, B, Q, R = self
        K = solve_semidefinite(R + B.mT @ S @ B, B.mT @ S @ A)
        closed = A - B @ K
        return K, closed, closed.mT @ S @ closed + K.mT @ R @ K + Q

    def solves(self, S: Array, radius: float) -> Array:
        """Whether the residual is small, with the closed loop's poles inside `radius`."""
        _, closed, earlier = self.step(S)
        accurate = _diagonal(earlier - S).sum(-1) <= 1e-6 * _diagonal(S).sum(-1)
        return accurate & (np.abs(np.linalg.eigvals(np.nan_to_num(closed))).max(axis=-1) < radius)


def solve_riccati(
    A: Array, B: Array, Q: Array, R: Array, failure: str, sizes: Array | float = 1.0
) -> tuple[Array, Array]:
    """The cost-to-go S and the gain K of the u = -K x that minimizes the sum of x'Qx + u'Ru.

    Q may be semidefinite: a growing mode that costs nothing is stabilized all the same, and one that
    neither grows nor costs is left alone. `sizes` are the states' typical magnitudes, in which the
    work is done. Where there is no solution, a `DesignError` says `failure`.
    """
    sizes = sizes * np.ones(len(A))
    area = np.outer(sizes, sizes)
    problem = Regulation(A * sizes / sizes[:, None], B / sizes[:, None], Q * area, R)
    with np.errstate(all="ignore"):
        S = _doubling(problem)
        for index in map(tuple, np.argwhere(~problem.solves(S, UNIT_CIRCLE))):
            Q, R = (np.broadcast_to(each, S.shape[:-2] + each.shape[-2:])[index] for each in problem[2:])
            S[index] = _by_schur(problem._replace(Q=Q, R=R), failure)
        return S / area, problem.step(S)[0] / sizes


def _doubling(problem: Regulation) -> Array:
    """The least cost over an endless horizon; NaN where that does not converge."""
    _, B, Q, R = problem
    # Doubling inverts R, which a precise sensor makes tiny. For what S adds to Q, R + B'QB takes its place.
    _, transition, earlier = problem.step(Q)
    reach, added = B @ solve_semidefinite(R + B.mT @ Q @ B, B.mT), earlier - Q
    converged: Any = np.zeros(added.shape[:-2], bool)
    with suppress(np.linalg.LinAlgError):
        for _ in range(60):
            inverse = np.linalg.inv(np.eye(len(B)) + reach @ added)
            increase = transition.mT @ added @ inverse @ transition
            reach = reach + transition @ inverse @ reach @ transition.mT
            transition, added = transition @ inverse @ transition, added + (increase + increase.mT) / 2
            converged = ~(_diagonal(increase) > 1e-15 * _diagonal(Q + added)).any(axis=-1)
            if converged.all():
                break
    return np.where(converged[..., None, None], Q + added, np.nan)


def _by_schur(problem: Regulation, failure: str) -> Array:
    """The least cost among the gains that stabilize, which is more where a growing mode costs nothing."""
    A, B, Q, R = problem
    with suppress(ValueError), warnings.catch_warnings(action="ignore"):
        S = solve_discrete_are(A, B, (Q + Q.T) / 2, (R + R.T) / 2)
        if problem.solves(S, 1 - 1e-12):
            return S
    raise DesignError(failure)


def _diagonal(matrix: Array) -> Array:
    return np.abs(np.diagonal(matrix, axis1=-2, axis2=-1))
