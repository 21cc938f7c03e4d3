"""Remove modes that never show: no output sees them, or nothing excites them.

A factor that is common to a transfer function's numerator and denominator is one, and so is the
angle of a motor whose speed alone is measured. One that decays does no harm and stays. One that
does not decay would leave the Riccati equations without a solution.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import qr, schur

from vipc.checks import Array

HIDDEN = 1e-9  # a coupling this much weaker than the others is round-off


def without_hidden_modes(
    A: Array, B: Array, C: Array, sizes: Array, lasting: Callable[[complex], bool]
) -> tuple[Array, Array, Array]:
    """The same response from a subset of the states, without the hidden modes whose pole is `lasting`.

    `sizes` are the states' typical magnitudes.
    """
    for _ in ("unseen", "unexcited"):  # the second is the first, on the transposed system
        unseen = _unseen(A * sizes / sizes[:, None], C * sizes, lasting)
        if count := unseen.shape[1]:
            order = qr(unseen.T, pivoting=True)[2]
            dropped, kept = order[:count], np.sort(order[count:])
            unseen = sizes[:, None] * unseen
            project = np.eye(len(A))[kept]
            project[:, dropped] = -unseen[kept] @ np.linalg.inv(unseen[dropped])
            A, B, C, sizes = project @ A[:, kept], project @ B, C[:, kept], sizes[kept]
        A, B, C, sizes = A.T, C.T, B.T, 1 / sizes
    return A, B, C


def _unseen(A: Array, C: Array, lasting: Callable[[complex], bool]) -> Array:
    """A basis of the largest subspace of lasting modes that A keeps within the null space of C."""
    _, vectors, count = schur(A, sort=lambda real, imaginary: lasting(complex(real, imaginary)))
    lengths = np.linalg.norm(C, axis=1)
    basis, seen = vectors[:, :count], C[lengths > 0] / lengths[lengths > 0, None]
    if count == len(A) and not len(seen):  # nothing would be left
        return basis[:, :0]
    while basis.shape[1]:
        leaving = (A @ basis - basis @ (basis.T @ A @ basis)) / (np.linalg.norm(A) or 1.0)
        _, strengths, directions = np.linalg.svd(np.vstack([seen @ basis, leaving]), full_matrices=False)
        still = directions[strengths < HIDDEN].T
        if still.shape[1] == basis.shape[1]:
            break
        basis = basis @ still
    return basis
