"""Continuous LQG under white noise, and the optimal cost under colored noise (thesis, section 2-2)."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag, null_space, solve_continuous_are

from vipc.checks import Array
from vipc.errors import DesignError
from vipc.generalized.quadratic_cost import QuadraticProblem
from vipc.models.linear import LinearModel
from vipc.numerics.continuous import ContinuousSystem


class Regulator(NamedTuple):
    """u = -gain x is optimal, and x' cost_to_go x is what a state x still costs."""

    gain: Array
    cost_to_go: Array


class OptimalFilter(NamedTuple):
    """The optimal filter, where some combinations of the state may be measured without noise.

    The estimation error is `basis @ e`, with de/dt = dynamics e + noise v and covariance `covariance`.
    `gain` multiplies the innovation of the first derivative of each output that holds white noise.
    """

    gain: Array
    covariance: Array
    basis: Array
    dynamics: Array
    noise: Array


class LQGDesign:
    """The optimal controller of a `QuadraticProblem`. Its state is the plant's, then its noise filters'.

    Attributes:
        regulator, estimator: the two Riccati solutions.
        cost: the least stationary mean of x'Qx + u'Ru that any causal controller reaches.
    """

    def __init__(self, problem: QuadraticProblem) -> None:
        self.problem = problem
        self.regulator, self.estimator = _regulator(problem), _estimator(problem)
        (K, S), noise = self.regulator, problem.state_noise
        lost = problem.input_weight @ K @ self.estimator.basis
        self.cost = float(np.trace(noise.T @ S @ noise) + np.trace(lost @ self.estimator.covariance @ lost.T))

    def closed_loop(self) -> ContinuousSystem:
        """From the noise to the weighted signals, with states (x, e). It exists for a singular filter too."""
        problem, K, estimator = self.problem, self.regulator.gain, self.estimator
        action = np.hstack([-K, K @ estimator.basis])
        actuated = np.vstack([problem.B, np.zeros((len(estimator.dynamics), len(K)))])
        noise = np.vstack([problem.state_noise, estimator.noise])
        weighted = problem.state_weight @ np.eye(*action.shape[1:])[: len(problem.A)]
        return ContinuousSystem(
            block_diag(problem.A, estimator.dynamics) + actuated @ action,
            noise,
            weighted + problem.input_weight @ action,
            np.zeros((len(weighted), noise.shape[1])),
        )

    def feedback(self) -> ContinuousSystem:
        """The controller from y to u."""
        A, B, C, D = self.problem[:4]
        if self.estimator.basis.shape[1] < len(A):
            raise DesignError(
                "Without white noise on every output, the optimal controller differentiates y and has no "
                "state-space form. Use its cost or closed_loop(), or add a small measurement_intensity."
            )
        K, L = self.regulator.gain, self.estimator.gain
        return ContinuousSystem(A - L @ C - (B - L @ D) @ K, L, -K, np.zeros(D.T.shape))

    def controller(self) -> ContinuousSystem:
        """The controller from (y, prior) to u. Under a constant prior, the mean of u settles at it."""
        A, B, _, D = self.problem[:4]
        if np.linalg.matrix_rank(A) < len(A):
            raise DesignError("A is singular, so a constant input has no steady state. Use feedback().")
        feedback = self.feedback()
        forward = np.eye(B.shape[1]) + feedback.C @ np.linalg.solve(A, B)
        inputs = np.hstack([feedback.B, (B - feedback.B @ D) @ forward])
        return ContinuousSystem(feedback.A, inputs, feedback.C, np.hstack([feedback.D, forward]))


def continuous_lqg(
    plant: LinearModel, Q: Any, R: Any, *, process_intensity: Any = 0.0, measurement_intensity: Any = 0.0
) -> LQGDesign:
    """LQG for the plant's own noise, plus white noise with these spectral densities (not variances)."""
    return LQGDesign(QuadraticProblem.of(plant, Q, R, process_intensity, measurement_intensity))


def optimal_cost(plant: LinearModel, Q: Any, R: Any) -> float:
    """The least stationary mean of x'Qx + u'Ru under the plant's noise, over all causal controllers."""
    return continuous_lqg(plant, Q, R).cost


def _regulator(problem: QuadraticProblem) -> Regulator:
    _require_reach(problem.A, problem.B, "The plant is not stabilizable: no input reaches", "an actuator")
    cause = "Q must weight every mode on the imaginary axis."
    return Regulator(*_riccati(problem.A, problem.B, problem.state_weight, problem.input_weight, cause))


def _estimator(problem: QuadraticProblem) -> OptimalFilter:
    A, noise = problem.A, problem.state_noise
    _require_reach(A.T, problem.C.T, "The plant is not detectable: no output shows", "a sensor")
    # Differentiate each output until white noise appears. All that came before is known exactly.
    exact: list[Array] = []
    rows, noise_rows = [], []
    for row, noise_row in zip(problem.C, problem.output_noise, strict=True):
        rounding = np.zeros_like(noise_row)
        while (abs(noise_row) <= rounding).all() and row.any() and len(exact) <= len(A):
            row = row / np.linalg.norm(row)
            exact.append(row)
            row, noise_row, rounding = row @ A, row @ noise, 1e-13 * abs(row) @ abs(noise)
        rows.append(row)
        noise_rows.append(noise_row)
    H, D = np.array(rows), np.array(noise_rows)
    sizes = np.linalg.norm(D, axis=1, keepdims=True)
    if len(exact) > len(A) or not sizes.all() or np.linalg.matrix_rank(D / sizes) < len(D):
        raise DesignError(
            "The outputs do not each carry noise of their own, so the optimal filter is not defined. "
            "Give every output measurement noise that is no smoother than the rest of that output."
        )
    basis = null_space(np.array(exact), rcond=0) if exact else np.eye(len(A))
    dynamics, noise, H = basis.T @ A @ basis, basis.T @ noise, H @ basis
    cause = "Process noise must reach every mode on the imaginary axis, and no noise filter has a zero there."
    gain, covariance = _riccati(dynamics.T, H.T, noise.T, D.T, cause)
    return OptimalFilter(gain.T, covariance, basis, dynamics - gain.T @ H, noise - gain.T @ D)


def _riccati(A: Array, B: Array, C: Array, D: Array, cause: str) -> tuple[Array, Array]:
    """The gain and cost-to-go that minimize |C x + D u|^2, with the residual and the poles checked."""
    if not len(A):
        return B.T, A
    whiten = np.linalg.inv(np.linalg.qr(D, mode="r"))
    B, D = B @ whiten, D @ whiten
    try:
        S = solve_continuous_are(A, B, C.T @ C, np.eye(B.shape[1]), s=C.T @ D)
        K = B.T @ S + D.T @ C
        closed, weight = A - B @ K, C - D @ K
        residual = closed.T @ S + S @ closed + weight.T @ weight
        size = np.linalg.norm(abs(S) @ abs(closed)) + np.linalg.norm(C) ** 2
        if np.linalg.norm(residual) <= 1e-7 * size and np.linalg.eigvals(closed).real.max() < 0:
            return whiten @ K, S
    except (np.linalg.LinAlgError, ValueError):
        pass
    raise DesignError(f"The Riccati equation has no stabilizing solution that float64 can resolve. {cause}")


def _require_reach(A: Array, B: Array, failure: str, remedy: str) -> None:
    """The Popov-Belevitch-Hautus test on the modes that do not decay."""
    scale = np.linalg.norm(A) or 1.0
    for pole in np.linalg.eigvals(A):
        pencil = np.hstack([(A - pole * np.eye(len(A))) / scale, B / (np.linalg.norm(B) or 1.0)])
        if pole.real >= 0 and np.linalg.svd(pencil, compute_uv=False)[-1] < 1e-13:
            mode = pole if pole.imag else pole.real
            raise DesignError(f"{failure} its mode at {mode:.4g}, which does not decay. Add {remedy} for it.")
