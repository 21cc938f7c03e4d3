"""A Gaussian belief over the state, a disturbance and the model's parameters.

Each sample takes one Newton step on the sensory and prior terms of F, and the curvature at the
minimum becomes the next prior's precision (the Laplace approximation; an extended Kalman filter).
Without learning, that curvature is constant and the step is the steady Kalman gain.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from vipc.checks import Array
from vipc.controllers.estimator import Estimator
from vipc.controllers.noise_learning import (
    Noises,
    disturbance_variance,
    force_variance,
    weigh_model,
    weigh_sensors,
)
from vipc.controllers.parameters import Parameters, watch_motion
from vipc.numerics.jit import kernel
from vipc.numerics.small import copy, dot, limited

DRIFT = 3e-4  # of a parameter, per square root of a second, as a share of its prior spread
PAUSE = 5.0  # over the bandwidth: seconds after a surprise in which parameters stay put


class Belief(NamedTuple):
    """`mean` holds the state, the disturbance if any, and the parameters that are learned."""

    learns: bool
    states: int
    transition: Array  # its last columns, the slopes in the parameters, change every sample
    B: Array
    C: Array
    gain: Array
    leak: Array
    noises: Noises
    parameters: Parameters
    mean: Array
    covariance: Array
    innovation: Array
    predicted: Array
    pause: Array  # seconds left; whether the changing parameters must reopen after them
    work: Array


def new_belief(
    kalman: Estimator, learns: bool, noises: Noises, parameters: Parameters, spread: Array
) -> Belief:
    known, count = len(kalman.A), len(spread)
    return Belief(
        learns,
        kalman.frame.plant.states,
        np.hstack([kalman.A, np.zeros((known, count))]),
        *(np.array(each, order="C") for each in (kalman.B, kalman.C, kalman.gain, kalman.leak)),
        noises,
        parameters,
        np.zeros(known + count),
        np.ascontiguousarray(block_diag(kalman.prior_covariance, np.diag(spread**2))),
        np.zeros(len(kalman.C)),
        np.diag(kalman.C @ kalman.prior_covariance @ kalman.C.T).copy(),
        np.zeros(2),
        np.zeros((known + count + 1, known + count)),
    )  # type: ignore[call-arg,arg-type,misc]


@kernel
def correct(b: Belief, measurement: Array) -> float:
    """Take in a measurement. Returns the sensory and prior terms of F at their minimum, with the state integrated out."""
    known, P, seen, energy = len(b.transition), b.covariance, b.work[-1], 0.0
    for i in range(len(b.C)):
        b.innovation[i] = measurement[i] - dot(b.C[i], b.mean, known)
    if not b.learns:
        for k in range(known):
            b.mean[k] += dot(b.gain[k], b.innovation, len(b.C))
        for i in range(len(b.C)):
            variance = b.predicted[i] + b.noises.sensor[i]
            energy += (b.innovation[i] ** 2 / variance + np.log(variance)) / 2
        return energy
    for i in range(len(b.C)):
        _combine(b.C[i], P, seen)
        b.predicted[i] = max(dot(b.C[i], seen, known), 0.0)
    weigh_sensors(b.noises, measurement, b.innovation, b.predicted)
    if weigh_model(b.noises, b.innovation, b.predicted):
        b.pause[0], b.pause[1] = PAUSE / b.noises.bandwidth, 1.0
    b.pause[0] -= b.noises.dt
    # At rest, or held by an obstacle, the signals say nothing of the parameters and noise would make them drift.
    learning = (
        len(b.mean) > known and watch_motion(b.parameters, measurement, b.noises.sensor) and b.pause[0] < 0
    )
    free = len(b.mean) if learning else known
    if learning:
        _reopen(b)
    for i in range(len(b.C)):
        if np.isfinite(b.noises.used[i]):
            _combine(b.C[i], P, seen)
            variance = max(dot(b.C[i], seen, known), 0.0) + b.noises.used[i]
            error = measurement[i] - dot(b.C[i], b.mean, known)
            energy += (error**2 / variance + np.log(variance)) / 2
            for k in range(len(b.mean)):
                gain, row = seen[k] / variance, P[k]
                if k < free:
                    b.mean[k] += gain * error
                for other in range(len(row) if k < free else known):
                    row[other] -= gain * seen[other]
    for k in range(len(b.mean) - known):
        b.mean[known + k] = limited(b.mean[known + k], b.parameters.low[k], b.parameters.high[k])
    return energy


@kernel
def _reopen(b: Belief) -> None:
    """Let the parameters drift, and after a surprise let the changing ones take over what the disturbance took."""
    known, P, parameters, direction = len(b.transition), b.covariance, b.parameters, b.work[-1]
    for k in range(len(parameters.spread)):
        room = parameters.spread[k] ** 2 - P[known + k, known + k]
        P[known + k, known + k] += max(0.0, min(room, (DRIFT * parameters.spread[k]) ** 2 * b.noises.dt))
        if b.pause[1] and parameters.changing[k] and room > 0:
            for i in range(len(direction)):
                direction[i] = (
                    -parameters.slopes[k, i - b.states] if b.states <= i < known else i == known + k
                )
            for i in range(len(direction)):
                for j in range(len(direction)):
                    P[i, j] += room * direction[i] * direction[j]
    b.pause[1] = 0.0


@kernel
def _combine(weights: Array, rows: Array, out: Array) -> None:
    """out = weights' rows, skipping the many zeros among the weights."""
    for j in range(len(out)):
        out[j] = 0.0
    for k in range(len(weights)):
        weight, row = weights[k], rows[k]
        if weight:
            for j in range(len(out)):
                out[j] += weight * row[j]


@kernel
def advance_mean(b: Belief, mean: Array, command: Array) -> None:
    """Move the state and the disturbance in `mean` one step under a command."""
    known, moved = len(b.transition), b.work[-1]
    for i in range(known):
        moved[i] = dot(b.transition[i], mean, known) + dot(b.B[i], command, len(command))
    copy(moved, mean[:known])


@kernel
def predict(b: Belief, command: Array) -> None:
    """Form the next prior. `parameters.slopes` holds the command's slopes in the parameters."""
    advance_mean(b, b.mean, command)
    if not b.learns:
        return
    known, P, F, product = len(b.transition), b.covariance, b.transition, b.work
    for i in range(known):
        for k in range(len(P) - known):
            F[i, known + k] = dot(b.B[i], b.parameters.slopes[k], len(command))
        _combine(F[i], P, product[i])
    for i in range(known):
        for j in range(len(P)):
            P[j, i] = product[i, j]
    for i in range(known):
        _combine(F[i], P, product[i, :known])
    for i in range(known):
        for j in range(i + 1):
            P[i, j] = P[j, i] = product[i, j] + b.leak[i, j]
        for j in range(known, len(P)):
            P[i, j] = P[j, i]
    for u in range(len(command)):
        variance = force_variance(b.noises, u)
        for i in range(b.states):
            for j in range(b.states if b.B[i, u] else 0):
                P[i, j] += variance * b.B[i, u] * b.B[j, u]
        if known > b.states:
            P[b.states + u, b.states + u] += disturbance_variance(b.noises, u)
