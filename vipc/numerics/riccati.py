"""The discrete Riccati equation, for a whole batch of settings at once.

SciPy solves one equation in about a millisecond, which would be most of a sweep's time. The
doubling algorithm (Anderson, 1978) needs only matrix products, so NumPy can batch it.
"""

from contextlib import suppress

import numpy as np

from vipc.checks import Array
from vipc.errors import DesignError


def solve_riccati(A: Array, B: Array, Q: Array, R: Array, failure: str) -> tuple[Array, Array]:
    """The cost-to-go S and the gain K for which u = -K x minimizes the sum of x'Qx + u'Ru.

    Raises a `DesignError` that says `failure` unless the residual is small and A - B K is stable.
    """
    identity = np.eye(A.shape[-1])

    def step(S: Array) -> tuple[Array, Array, Array]:
        """The gain for a cost-to-go, its closed loop, and the cost-to-go one sample earlier."""
        K = np.linalg.solve(R + B.mT @ S @ B, B.mT @ S @ A)
        closed = A - B @ K
        return K, closed, closed.mT @ S @ closed + K.mT @ R @ K + Q

    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        # Doubling inverts R, which a precise sensor makes tiny. For what S adds to Q,
        # R + B'QB takes its place.
        _, transition, earlier = step(Q)
        reach, added = B @ np.linalg.solve(R + B.mT @ Q @ B, B.mT), earlier - Q
        for _ in range(60):
            inverse = np.linalg.inv(identity + reach @ added)
            increase = transition.mT @ added @ inverse @ transition
            reach = reach + transition @ inverse @ reach @ transition.mT
            transition, added = transition @ inverse @ transition, added + (increase + increase.mT) / 2
            if not (_trace_entries(increase) > 1e-15 * _trace_entries(Q + added)).any():
                break
        S = Q + added
        K, closed, earlier = step(S)
        accurate = (_trace_entries(earlier - S).sum(-1) <= 1e-6 * _trace_entries(S).sum(-1)).all()
        if accurate and np.abs(np.linalg.eigvals(closed)).max() < 1:
            return S, K
    raise DesignError(failure)


def _trace_entries(matrix: Array) -> Array:
    return np.abs(np.diagonal(matrix, axis1=-2, axis2=-1))
