"""The maps between an LQG design and the reduced controller that equals it (thesis, Table 4-2)."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigvalsh

from vipc.checks import Array, number
from vipc.errors import DesignError, InputError
from vipc.generalized.continuous_lqg import continuous_lqg
from vipc.generalized.equations import continuous_plant, held_state_gain
from vipc.generalized.reduced import ReducedTuning
from vipc.models.linear import LinearModel
from vipc.numerics.matrices import square_matrix


class EquivalentWeights(NamedTuple):
    """Table 4-2 for one forward model: u = -gain x solves the Riccati equation of Q and R with `cost_to_go`.

    `is_lq_problem` says whether that is a real LQ problem, with symmetric weights, R positive definite,
    Q semidefinite and a stabilizing gain. It seldom is.
    """

    Q: Array
    R: Array
    cost_to_go: Array
    gain: Array
    input_precision: Array
    is_lq_problem: bool


def equivalent_weights(
    plant: LinearModel, forward_dynamics: Any, measurement_precision: Any
) -> EquivalentWeights:
    """The LQ weights that a reduced controller with this forward model minimizes, formally."""
    A, B, C = continuous_plant(plant).A, plant.B, plant.C
    Pz = square_matrix("measurement_precision", measurement_precision, plant.outputs, "positive")
    sensed = C @ held_state_gain(plant, forward_dynamics)
    S = -sensed.T @ Pz @ C
    R = (sensed @ B).T @ Pz @ sensed @ B + B.T @ S @ B
    if np.linalg.matrix_rank(R) < plant.inputs:
        raise DesignError(f"This forward model gives the singular R = {R.tolist()}. Change forward_dynamics.")
    K = np.linalg.solve(R, B.T @ S)
    Q = S.T @ B @ K - A.T @ S - S.T @ A
    try:
        for weight, sign in (Q, "nonnegative"), (S, "nonnegative"), (R, "positive"):
            square_matrix("a weight", weight, len(weight), sign)  # type: ignore[arg-type]
        real = bool(np.linalg.eigvals(A - B @ K).real.max() < 0)
    except InputError:
        real = False
    return EquivalentWeights(Q, R, S, K, B.T @ S @ B, real)


def equivalent_tuning(
    plant: LinearModel,
    Q: Any,
    R: Any,
    *,
    process_intensity: Any,
    measurement_intensity: Any,
    scale: float | None = None,
) -> ReducedTuning:
    """The tuning whose reduced controller has the feedback of LQG under this white noise.

    Its forward model is in general unstable, and no model of the plant.

    Args:
        scale: the curvature of F in the action is `scale` times R. Default: half of the largest value
            for which the input precision is positive definite.
    """
    n, B, C = continuous_plant(plant).states, plant.B, plant.C
    W = square_matrix("process_intensity", process_intensity, n, "positive")
    V = square_matrix("measurement_intensity", measurement_intensity, plant.outputs, "positive")
    R, Pz = square_matrix("R", R, plant.inputs, "positive"), np.linalg.inv(V)
    bare = LinearModel(plant.A, B, C, plant.D)
    lqg = continuous_lqg(bare, Q, R, process_intensity=W, measurement_intensity=V)
    (K, S), measured = lqg.regulator, np.linalg.pinv(C) @ C
    if not K.any() or np.linalg.norm(K - K @ measured) > 1e-8 * np.linalg.norm(K):
        raise DesignError(
            "No reduced controller equals this LQG: its action reads the belief only through C, so the "
            "regulator gain must be nonzero and use only measured states. Measure every state."
        )
    inverse = np.linalg.pinv(C.T @ Pz @ C) @ S
    if np.linalg.matrix_rank(inverse) < n:  # only C inverse B is fixed, so fill in the rest
        free = np.random.default_rng(0).standard_normal((n, n)) * np.linalg.norm(inverse)
        inverse = inverse + free - measured @ free @ B @ np.linalg.pinv(B)
    if np.linalg.matrix_rank(inverse) < n:
        raise DesignError("No invertible forward model gives this regulator gain. Make Q positive definite.")
    curvature = (C @ inverse @ B).T @ Pz @ C @ inverse @ B
    scale = 0.5 / eigvalsh(curvature, R)[-1] if scale is None else number("scale", scale, "positive")
    input_precision = scale * R - scale**2 * curvature
    return ReducedTuning(
        lqg.estimator.covariance, np.linalg.inv(scale * inverse), input_precision, np.linalg.inv(W), Pz
    )
