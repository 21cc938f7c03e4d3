"""A continuous controller run on samples."""

from typing import NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.numerics import extended as xp
from vipc.numerics.continuous import ContinuousSystem


class Sampled(NamedTuple):
    """With inputs w, each sample does: state = ahead + present w, then ahead = transition state + past w.

    The continuous system's own state is `to_original @ state`. `at_rest @ w` is the state for inputs that
    have always been w, with nothing stored in any integrator.
    """

    transition: Array
    past: Array
    present: Array
    output: Array
    at_rest: Array
    to_original: Array
    from_original: Array


@xp.extended
def sample(system: ContinuousSystem, dt: float) -> Sampled:
    """Exact for inputs that run straight from one sample to the next.

    A held input would not do, since its derivative is zero whenever it is sampled. The states are
    changed to ones of similar size, without which high gains would not survive rounding to float64.
    """
    A, B, C, _ = system
    n, inputs = B.shape
    shift = 1e-3 / dt
    while (covariances := xp.stationary_covariances(A - shift * np.eye(n), B)) is None:
        shift *= 10
    factor = xp.cholesky(covariances[0] + np.diag(1e-40 * np.diag(covariances[0]) + 1e-60))
    whiten = xp.inverse(factor)
    A, B = xp.product(whiten, A, factor), xp.product(whiten, B)
    ramp = np.vstack([np.hstack([A * dt, B * dt, 0 * B]), np.eye(2 * inputs, n + 2 * inputs, k=n + inputs)])
    transition, held, present = np.split(xp.exponential(ramp)[:n], [n, n + inputs], axis=1)
    # An integrator's infinite response has opposite signs on the two sides of s = 0.
    above, below = (xp.product(xp.inverse(s * np.eye(n) - A), B) for s in (1e-21 / dt, -1e-21 / dt))
    at_rest = (above + below) / 2
    matrices = transition, held - present, present, xp.product(C, factor), at_rest, factor, whiten
    return Sampled(*(matrix.astype(float) for matrix in matrices))
