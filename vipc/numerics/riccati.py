"""The discrete Riccati equation, for a whole batch of settings at once.

SciPy solves one equation in about a millisecond, which would be most of a sweep's time. The
doubling algorithm (Anderson, 1978) needs only matrix products, so NumPy can batch it.
"""

import numpy as np

from vipc.checks import Array
from vipc.errors import DesignError


def solve_riccati(A: Array, B: Array, Q: Array, R: Array, failure: str) -> tuple[Array, Array]:
    """The cost-to-go S and the gain K for which u = -K x minimizes the sum of x'Qx + u'Ru.

    Raises a `DesignError` that says `failure` unless the residual is small and A - B K is stable.
    """
    identity = np.eye(A.shape[-1])
    transition, reach, S = A, B @ np.linalg.solve(R, B.mT), Q
    with np.errstate(all="ignore"):
        try:
            for _ in range(60):
                inverse = np.linalg.inv(identity + reach @ S)
                step = inverse @ transition
                increase = transition.mT @ S @ step
                reach = reach + transition @ inverse @ reach @ transition.mT
                transition, S = transition @ step, S + (increase + increase.mT) / 2
                if not (_trace_entries(increase) > 1e-15 * _trace_entries(S)).any():
                    break
            K = np.linalg.solve(R + B.mT @ S @ B, B.mT @ S @ A)
            closed = A - B @ K
            residual = closed.mT @ S @ closed + K.mT @ R @ K + Q - S
            accurate = (_trace_entries(residual).sum(-1) <= 1e-6 * _trace_entries(S).sum(-1)).all()
            if accurate and np.abs(np.linalg.eigvals(closed)).max() < 1:
                return S, K
        except np.linalg.LinAlgError:
            pass
    raise DesignError(failure)


def _trace_entries(matrix: Array) -> Array:
    return np.abs(np.diagonal(matrix, axis1=-2, axis2=-1))
